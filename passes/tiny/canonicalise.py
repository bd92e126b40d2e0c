"""Canonicalisation of `tiny` IR."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import rewrite
from accy.support.dtypes import DType, Interval, compact

fired = Rewrites(
    "canonicalise",
    "needless add",
    "needless sub",
    "needless mul",
    "needless div",
    "needless shl",
    "needless shr",
    "needless abs",
    "needless maximum",
    "needless minimum",
    "needless wrap",
    "needless cast",
    "needless layout",
    "needless sum",
    "needless max",
    "needless neg",
    "needless pad",
    "needless concat",
    "times zero",
    "minus itself",
    "constant last",
    "subtraction to addition",
    "constants merged",
    "transposes merged",
    "slices merged",
    "reshapes, broadcasts or casts merged",
)
FLOAT_ONE = 0x3F80_0000


@dataclass(frozen=True)
class Canonicalise(ModulePass):
    """Apply algebraic identities, and put equivalent expressions in one form.

        3 + x             ->  x + 3           x * 1, x + 0, x >> 0, --x        ->  x
        x - c             ->  x + (-c)        x * 0, x - x                     ->  0
        (x + 1) + 2       ->  x + 3           relu(x), where x is not negative ->  x
        two transposes, reshapes, broadcasts, slices or casts  ->  one, or none

    A result keeps its type, so `x + 0` on i8 becomes a cast to i32. Floats get only the identities that hold for
    every value: those of layouts, `--x`, and `x * 1`.
    """

    name = "canonicalise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite(op, _Simplifier(Ranges.of(op)).simplify)


@dataclass
class _Simplifier:
    ranges: Ranges

    def simplify(self, op: tiny.TinyOp, build: Builder) -> SSAValue | None:
        if (same := self._unchanged_operand(op)) is not None:
            is_layout = isinstance(op, tiny.Layout | tiny.Slice)
            fired("needless layout" if is_layout else f"needless {op.name.removeprefix('tiny.')}")
            return build.cast(same, op.spec.dtype)
        if isinstance(op, tiny.Layout | tiny.Slice | tiny.Cast):
            return _merge_with_producer(op, build)
        if isinstance(op, tiny.Add | tiny.Sub | tiny.Mul | tiny.Maximum | tiny.Minimum) and op.spec.dtype.is_integer:
            return self._binary(op, build)
        return None

    def _unchanged_operand(self, op: tiny.TinyOp) -> SSAValue | None:
        """An existing value with the same elements as the result of `op`, if there is one."""
        if not op.operands:
            return None
        first, last = op.operands[0], op.operands[-1]
        match op:
            case tiny.Mul() | tiny.Div() if op.spec.dtype.is_float:
                unchanged = self.ranges.uniform_bits(last) == FLOAT_ONE
            case tiny.Add() | tiny.Sub() | tiny.Abs() | tiny.Maximum() | tiny.Minimum() if op.spec.dtype.is_float:
                # -0 + 0 is not -0, and floats have no ranges.
                unchanged = False
            case tiny.Add() | tiny.Sub():
                unchanged = self._is(last, 0)
            case tiny.Mul():
                unchanged = self._is(last, 1)
            case tiny.Shl() | tiny.Shr():
                unchanged = op.record.amount == 0
            case tiny.Abs():
                unchanged = self.ranges[first].range.low >= 0
            case tiny.Maximum():
                unchanged = first is last or self.ranges[first].range.low >= self.ranges[last].range.high
            case tiny.Minimum():
                unchanged = first is last or self.ranges[first].range.high <= self.ranges[last].range.low
            case tiny.Wrap():
                unchanged = self.ranges[first].range.within(op.spec.dtype.range)
            case tiny.Cast() | tiny.Reshape() | tiny.Broadcast():
                unchanged = spec_of(first) == op.spec
            case tiny.Slice():
                unchanged = op.ranges == [*map(range, spec_of(first).shape)]
            case tiny.Pad() | tiny.Concat():
                unchanged = spec_of(first).shape == op.spec.shape
            case tiny.Transpose():
                unchanged = list(op.record.axes) == sorted(op.record.axes)
            case tiny.Reduction():
                unchanged = not op.record.axes
            case tiny.Neg() if isinstance(first.owner, tiny.Neg):
                return first.owner.operands[0]
            case _:
                unchanged = False
        return first if unchanged else None

    def _binary(self, op: tiny.Elementwise, build: Builder) -> SSAValue | None:
        left, right = op.operands
        if (isinstance(op, tiny.Mul) and self._is(right, 0)) or (isinstance(op, tiny.Sub) and left is right):
            fired("times zero" if isinstance(op, tiny.Mul) else "minus itself")
            return build.broadcast(build.splat(0, DType.I32), op.spec.shape)
        constant = self.ranges[right].constant
        if constant is None:
            if not op.commutative or self.ranges[left].constant is None:
                return None
            fired("constant last")
            return build.op(type(op), right, left)
        if isinstance(op, tiny.Sub):
            fired("subtraction to addition")
            return build.op(
                tiny.Add,
                left,
                build.broadcast(build.constant(np.asarray(-compact(constant)), DType.I32), op.spec.shape),
            )
        return merge_constants(op, build, self.ranges)

    def _is(self, value: SSAValue, number: int) -> bool:
        return self.ranges[value].range == Interval(number, number)


def merge_constants(op: tiny.TinyOp, build: Builder, ranges: Ranges) -> SSAValue | None:
    """(x + a) + b -> x + (a + b), and the same for multiplication, on integers."""
    if not isinstance(op, tiny.Add | tiny.Mul) or op.spec.dtype.is_float:
        return None
    (left, right), inner = op.operands, op.operands[0].owner
    if not (isinstance(inner, tiny.TinyOp) and type(inner) is type(op) and left.has_one_use()):
        return None
    earlier, later = ranges[inner.operands[1]].constant, ranges[right].constant
    if earlier is None or later is None:
        return None
    parts = compact(earlier), compact(later)
    # Two constants along different axes would merge into one as large as both together.
    if parts[0].shape != parts[1].shape and min(part.size for part in parts) > 1:
        return None
    fired("constants merged")
    merged = build.constant(np.asarray(op.evaluate(*parts)), DType.I32)
    return build.op(type(op), inner.operands[0], build.broadcast(merged, op.spec.shape))


def _merge_with_producer(op: tiny.TinyOp, build: Builder) -> SSAValue | None:
    inner = op.operands[0].owner
    if not isinstance(inner, tiny.TinyOp) or type(inner) is not type(op):
        return None
    source, spec = inner.operands[0], op.spec
    if isinstance(op, tiny.Transpose) and isinstance(inner, tiny.Transpose):
        fired("transposes merged")
        return build.op(
            tiny.Transpose,
            source,
            record=tiny.Axes(tuple(inner.record.axes[axis] for axis in op.record.axes)),
        )
    if isinstance(op, tiny.Slice) and isinstance(inner, tiny.Slice):
        fired("slices merged")
        pairs = zip(inner.ranges, op.ranges, strict=True)
        return build.slice(source, [first[then.start :: then.step][: len(then)] for first, then in pairs])
    fired("reshapes, broadcasts or casts merged")
    return build.op(type(op), source, dtype=spec.dtype, shape=spec.shape)
