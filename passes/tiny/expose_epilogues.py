"""Rewrites that let more elementwise operations fuse into a product's epilogue."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.fuse_epilogue import FuseEpilogue
from accy.passes.tiny.rewriting import Pattern, RangePattern, apply_patterns

fired = Rewrites("expose-epilogues", "relu", "transpose", "reshape")


@dataclass(frozen=True)
class ExposeEpilogues(ModulePass):
    """Remove what keeps elementwise operations out of a product's epilogue.

    transpose(A @ B) + c   ->   transpose(A @ B + transpose(c))        where(x <= 0, 0, x)   ->   maximum(x, 0)
    """

    name = "expose-epilogues"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(each, tiny.Product) for each in op.ops):
            apply_patterns(op, [WhereToMaximum(Ranges.of(op)), SinkLayout()])


class WhereToMaximum(RangePattern):
    """where(x <= 0, 0, x) -> maximum(x, 0).

    A float's `relu` has the first form for the sake of its derivative, and the second takes one instruction.
    """

    def rewrite(self, op: tiny.Where, build: Builder) -> SSAValue | None:
        compare, zero, x = op.condition.owner, op.if_true, op.if_false
        if op.spec.dtype.is_integer or not isinstance(compare, tiny.Compare) or not op.condition.has_one_use():
            return None
        if compare.record.relation is not tiny.Relation.LE or compare.lhs is not x:
            return None
        if not self.ranges.uniform_bits(zero) == self.ranges.uniform_bits(compare.rhs) == 0:
            return None
        fired("relu")
        return build.op(tiny.Maximum, x, zero)


class SinkLayout(Pattern):
    """transpose(A @ B) + c -> transpose(A @ B + transpose(c)). Likewise a reshape that adds or drops unit axes."""

    def rewrite(self, op: tiny.Elementwise, build: Builder) -> SSAValue | None:
        # With two products, moving the layout operation off one would only put its inverse after the other.
        following = [each for each in dict.fromkeys(op.operands) if _follows_product(each, op)]
        layout = following[0].owner if len(following) == 1 else None
        if not (isinstance(layout, tiny.Layout) and _is_stride_change(layout)):
            return None
        fired(layout.name.removeprefix("tiny."))

        def inverted(value: SSAValue) -> SSAValue:
            if value is layout.result:
                return layout.input
            if isinstance(layout, tiny.Transpose):
                return build.transpose(value, np.argsort(layout.record.axes).tolist())
            return build.reshape(value, spec_of(layout.input).shape)

        return build.like(layout, build.like(op, *map(inverted, op.operands)))


def _is_stride_change(op: object) -> bool:
    """Whether `op` is a layout operation that a change of strides can always undo."""
    if isinstance(op, tiny.Reshape):
        old, new = ([size for size in spec_of(each).shape if size > 1] for each in (op.input, op.result))
        return old == new
    return isinstance(op, tiny.Transpose)


def _follows_product(value: SSAValue, user: Operation, distance: int = FuseEpilogue.limit) -> bool:
    """Whether `value` comes from a product within `distance` operations, through values with a single user."""
    op = value.owner
    if not distance or not isinstance(op, tiny.TinyOp) or any(use.operation is not user for use in value.uses):
        return False
    if isinstance(op, tiny.Elementwise) or _is_stride_change(op):
        return any(_follows_product(operand, op, distance - 1) for operand in dict.fromkeys(op.operands))
    return isinstance(op, tiny.Product)
