"""The decomposition of `quantise` and `dequantise` whose parameters are operands, which no target has to know."""

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.values import Value
from accy.passes.quantisation.utils.folding import FoldingBuilder
from accy.passes.quantisation.utils.values import Parameters, Quantised
from accy.passes.tiny.rewriting import Pattern
from accy.support.dtypes import DType


class ExpandQuantisation(Pattern):
    """Per-axis or run-time quantisation -> primitives that give the same bits. Constant weights stay integers."""

    def rewrite(self, op: tiny.QuantisationOp, builder: Builder) -> SSAValue | None:
        if op.is_per_tensor:
            return None
        build = FoldingBuilder(builder)
        x, parameters = Value(op.input, build), Parameters.of(op, build)
        if isinstance(op, tiny.Dequantise):
            return Quantised(x, parameters).floats().ssa
        steps = (x / parameters.scale).apply(tiny.Round) + parameters.zero.cast(DType.F32)
        is_nan = build.compare(steps, tiny.Relation.NE, steps)
        return build.where(is_nan, op.spec.dtype.range.low, steps).cast(op.spec.dtype).ssa
