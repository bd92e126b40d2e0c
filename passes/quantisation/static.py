"""Quantises convolutions with calibrated scales, by writing the QDQ form that `fuse-qdq` turns into integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.quantised import BYTES
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import Value
from accy.passes.layouts import root_of
from accy.passes.quantisation.movement import Selection
from accy.passes.quantisation.utils import symmetric
from accy.passes.quantisation.utils.folding import FoldingBuilder, like
from accy.passes.quantisation.utils.layers import constant_of, refusal
from accy.passes.quantisation.utils.symmetric import INT8_LIMIT, Scaled
from accy.passes.quantisation.utils.values import Parameters
from accy.support.dtypes import DType

F32, I8 = DType.F32, DType.I8
# No filter's scale is below this share of the largest, so that a dead filter's bias can be expressed in its steps.
LEAST_FILTER_SCALE = 2.0**-24
# A tensor whose calibrated values span less than this counts as zero.
LEAST_SPAN = 2.0**-60


class CalibratedRange(NamedTuple):
    """The least and the greatest value that calibration saw in a tensor, widened to hold zero."""

    low: float
    high: float

    @property
    def is_zero(self) -> bool:
        return self.high - self.low < LEAST_SPAN

    def parameters(self, build: FoldingBuilder) -> Parameters:
        least, greatest = I8.range
        scale = (self.high - self.low) / (greatest - least)
        return Parameters(build.splat(scale, F32), build.splat(round(least - self.low / scale), I8))


def activations_between(module: ModuleOp, convolutions: Sequence[tiny.Conv], ranges: Ranges) -> list[SSAValue]:
    """The values to keep in int8, so that the paths from each of `convolutions` to the next need no floats.

    Whatever leads to no convolution, such as a classifier's head, stays in f32.
    """
    build = FoldingBuilder(Builder(scratch := Block()))
    # Each value that integer arithmetic can compute from convolutions' results, with the operands that it needs as
    # bytes. A selection needs none of its own, since `fuse-qdq` hoists its result's quantisation past it.
    needs: dict[SSAValue, Sequence[SSAValue]] = {op.result: () for op in convolutions}
    selects: dict[SSAValue, Sequence[SSAValue]] = {}
    # For a value that is an elementwise function of one other, that one. The TPU looks such a function up in a table.
    argument: dict[SSAValue, SSAValue] = {}
    inputs = {op.input for op in convolutions}

    def is_integer(value: SSAValue) -> bool:
        return value in needs or value in selects or value in inputs

    for op in module.ops:
        if not isinstance(op, tiny.TinyOp) or op.result in needs:
            continue
        variables = [each for each in op.operands if ranges[each].elements is None]
        if not variables or not all(is_integer(each) or each in argument for each in variables):
            continue
        sources = {argument.get(each, each) for each in variables}
        selection = Selection.of(op.result, build) if op.spec.dtype is F32 else None
        if selection and not any(each in argument for each in selection.sources if isinstance(op, tiny.Elementwise)):
            selects[op.result] = [each for each in selection.sources if is_integer(each)]
        elif isinstance(op, tiny.Add) and len(variables) == 1 and variables[0].owner in convolutions:
            needs[op.result] = ()
        elif isinstance(op, tiny.Div) and isinstance(
            summed := root_of(op.lhs, tiny.Reshape).owner, tiny.Sum | tiny.Conv
        ):
            needs[op.result] = [summed.input]
        elif isinstance(op, tiny.Sum | tiny.Conv):
            selects[op.result] = ()
        elif isinstance(op, tiny.Elementwise) and len(sources) == 1:
            argument[op.result] = source = sources.pop()
            if op.spec.dtype is F32:
                needs[op.result] = [source]
        elif isinstance(op, tiny.Add | tiny.Mul) and op.spec.dtype is F32:
            needs[op.result] = [root_of(each, tiny.Broadcast) for each in variables]
    scratch.drop_all_references()

    kept = {value for value in inputs if value in needs or value in selects}
    pending, seen = list(kept), set[SSAValue]()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            kept.update(needs.get(value, ()))
            # An activation that several selections read is computed once.
            kept.update(
                each for each in selects.get(value, ()) if each in argument and each in needs and not each.has_one_use()
            )
            pending += [*needs.get(value, ()), *selects.get(value, ())]
    return [result for op in module.ops for result in op.results if result in kept and spec_of(result).dtype is F32]


@dataclass
class StaticQuantiser:
    ranges: Ranges
    calibrated: dict[SSAValue, CalibratedRange]

    def convolution(self, op: tiny.Conv, build: FoldingBuilder, copy: SSAValue | None = None, *, wide: bool) -> Value:
        """The convolution on dequantised operands, or with `wide` activations on integers.

        A `copy` of its input is read in place of that.
        """
        if op.depth * 255 * 255 > DType.I32.range.high:
            raise refusal(op, f"a sum of {op.depth:,} products of bytes may overflow the 32-bit accumulator")
        if (seen := self.calibrated[op.input]).is_zero:
            raise refusal(op, "its input is zero in every calibration sample", "calibrate with typical inputs")
        w = self._filters(op, build)
        if wide:
            x, limit = build.value(copy or op.input), symmetric.widest_limit(op.depth)
            scale = max(-seen.low, seen.high) / limit
            product = like(op, symmetric.to_integers(x.cast(F32) * (1 / scale), limit), w.integers)
            return symmetric.dequantised(product, w.scale.reshape(w.scale.shape[:-1]) * scale)
        x = self.rounded(op.input, build, copy)
        return like(op, x, Parameters(w.scale, build.splat(0, I8)).dequantise(w.integers))

    def rounded(self, x: SSAValue, build: FoldingBuilder, copy: SSAValue | None = None) -> Value:
        """dequantise(quantise(x)), or the same of a `copy` of x.

        Bytes that were only converted to floats, such as pixels, keep their values.
        """
        if isinstance(x.owner, tiny.Dequantise):
            return build.value(x)
        source = x
        while isinstance(step := source.owner, tiny.Layout | tiny.Concat):
            source = next((each for each in step.operands if self.ranges[each].elements is None), step.operands[0])
        parameters = self.calibrated[x].parameters(build)
        if isinstance(step, tiny.Convert) and (dtype := spec_of(step.input).dtype) in BYTES:
            low, high = self.calibrated[x]
            if dtype.range.low <= low and high <= dtype.range.high and high - low > INT8_LIMIT:
                parameters = CalibratedRange(*dtype.range).parameters(build)
        return parameters.dequantise(parameters.quantise(build.value(copy or x).cast(F32)))

    def _filters(self, op: tiny.Conv, build: FoldingBuilder) -> Scaled:
        shape = spec_of(op.weights).shape
        if weights := constant_of(op.weights, self.ranges, build):
            rows = build.constant(weights.array.reshape(shape[0], -1), F32)
            largest = float(abs(rows.array).max()) or 1
            least = max(largest / INT8_LIMIT * LEAST_FILTER_SCALE, symmetric.LEAST_SCALE)
            # Neighbouring pixels are alike, and channels share a mean, so errors that cancel do the least harm.
            taps = math.prod(shape[2:])
            integers, scale = symmetric.quantise_weights(rows, 1, least=least, run=taps if taps > 1 else op.depth)
        else:
            integers, scale = symmetric.quantise_rows(
                build.value(op.weights).cast(F32).reshape((shape[0], op.depth)), 1
            )
        return Scaled(integers.reshape(shape), scale.reshape((shape[0], *[1] * (len(shape) - 1))))
