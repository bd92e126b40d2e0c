"""Constant folding."""

from collections.abc import Container
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.mixed_inputs import widening_ops
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import RangePattern, apply_patterns

fired = Rewrites("fold", "constant result")


@dataclass(frozen=True)
class Fold(ModulePass):
    """Replace operations on constants by their results.

        transpose(W) * 2   ->   one constant

    A broadcast stays a broadcast of a small constant, and a result much larger than its operands, such as
    an outer product, is left for the device to compute. So are the cast and the scaling of a matmul's narrow weights.
    """

    name = "fold"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, [FoldConstant(Ranges.of(op), widening_ops(op))])


@dataclass
class FoldConstant(RangePattern):
    """An operation whose elements the range analysis knows -> a constant."""

    kept: Container[Operation]

    def rewrite(self, op: tiny.TinyOp, build: Builder) -> SSAValue | None:
        stays = isinstance(op, tiny.Constant | tiny.Broadcast) or op in self.kept
        if stays or (value := self.ranges[op.result].elements) is None:
            return None
        fired("constant result")
        return build.constant(value, op.spec.dtype)
