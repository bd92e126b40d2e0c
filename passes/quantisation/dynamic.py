"""Quantises matmuls, attention and embedding tables. Activations get a scale for each row at run time."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import Value
from accy.passes.layouts import root_of
from accy.passes.quantisation.utils import symmetric
from accy.passes.quantisation.utils.folding import FoldingBuilder, unbroadcast, with_rank
from accy.passes.quantisation.utils.layers import constant_of, refusal
from accy.passes.quantisation.utils.symmetric import BLOCK, INT8_LIMIT, Scaled
from accy.passes.tiny.equivalence import number_of
from accy.passes.tiny.recognise import without_nans
from accy.support.dtypes import DType, Shape

F32 = DType.F32
UINT8_LIMIT = 255


class Format(NamedTuple):
    # The largest magnitude of an activation's integers. Weights are always int8.
    limit: int = INT8_LIMIT
    rotated: bool = False


class Probabilities(NamedTuple):
    """An operand that is a softmax along the product's reduction axis."""

    scores: SSAValue
    nan_to_zero: bool


@dataclass
class DynamicQuantiser:
    """Builds integer forms of float operations. Products that read one value share its quantisation."""

    ranges: Ranges
    forms: dict[tuple[SSAValue, int, Format], tuple[SSAValue, SSAValue]] = field(default_factory=dict)

    def can_rotate(self, op: tiny.Matmul) -> bool:
        return op.depth % BLOCK == 0 and [self._is_constant(each) for each in op.operands].count(True) == 1

    def matmul(self, op: tiny.Matmul, build: FoldingBuilder, *, wide: bool, rotated: bool) -> Value:
        """f32(integers @ integers) * the left operand's row scales * the right one's column scales."""
        if op.depth * UINT8_LIMIT * (INT8_LIMIT + 1) > DType.I32.range.high:
            raise refusal(op, f"a sum of {op.depth:,} products of bytes may overflow the 32-bit accumulator")
        has_weights, last = any(map(self._is_constant, op.operands)), len(op.spec.shape) - 1
        widest = symmetric.widest_limit(op.depth) if has_weights else symmetric.widest_limit(op.depth, None)
        form = Format(widest if wide else INT8_LIMIT, rotated)
        if not has_weights and (probabilities := self._probabilities(op.lhs)):
            return self._weighted_values(op, probabilities, form, build)
        left, right = self.operand(op.lhs, last, form, build), self.operand(op.rhs, last - 1, form, build)
        return symmetric.dequantised(left.integers @ right.integers, left.scale, right.scale)

    def embedding(self, op: tiny.Gather, build: FoldingBuilder) -> Value:
        """Gathers int8 rows and their scales."""
        table, indices = self.operand(op.input, 1, Format(), build), build.value(op.indices)
        rows, scales = (each.apply(tiny.Gather, indices, record=op.record) for each in table)
        return symmetric.dequantised(rows, scales).cast(op.spec.dtype)

    def operand(self, x: SSAValue, axis: int, form: Format, build: FoldingBuilder) -> Scaled:
        """`x` quantised along `axis`, at its source: before any rearrangement that keeps those vectors whole."""
        if known := self.forms.get((x, axis, form)):
            return Scaled(*map(build.value, known))
        if moved := self._before_layout(x, axis, form, build):
            return moved
        if weights := constant_of(x, self.ranges, build):
            return symmetric.quantise_weights(weights, axis, rotated=form.rotated)
        floats = build.value(x).cast(F32)
        if form.rotated:
            swap = [*range(len(floats.shape))]
            swap[axis], swap[-1] = swap[-1], axis
            result = symmetric.quantise_rotated_rows(floats.transpose(swap), form.limit).transpose(tuple(swap))
        else:
            result = symmetric.quantise_rows(floats, axis, form.limit)
        self.forms[x, axis, form] = result.integers.ssa, result.scale.ssa
        return result

    def _before_layout(self, x: SSAValue, axis: int, form: Format, build: FoldingBuilder) -> Scaled | None:
        op, shape = x.owner, spec_of(x).shape
        scale_shape = (*shape[:axis], 1, *shape[axis + 1 :])
        match op:
            case tiny.Transpose():
                return self.operand(op.input, op.record.axes[axis], form, build).transpose(op.record.axes)
            case tiny.Broadcast():
                source = spec_of(op.input).shape
                if (own := axis - len(shape) + len(source)) >= 0 and source[own] == shape[axis]:
                    integers, scale = self.operand(op.input, own, form, build)
                    return Scaled(integers.broadcast(shape), with_rank(scale, len(shape)).broadcast(scale_shape))
            case tiny.Reshape() if (kept := _kept_axis(shape, axis, spec_of(op.input).shape)) is not None:
                integers, scale = self.operand(op.input, kept, form, build)
                return Scaled(integers.reshape(shape), scale.reshape(scale_shape))
            case tiny.Convert() if op.spec.dtype is F32 and spec_of(op.input).dtype.is_float:
                return self.operand(op.input, axis, form, build)
            case tiny.Mul() if 0 < (factor := number_of(self.ranges, op.rhs) or 0) < math.inf:
                integers, scale = self.operand(op.lhs, axis, form, build)
                return Scaled(integers, scale * factor)
        return None

    def _is_constant(self, x: SSAValue) -> bool:
        return self.ranges[root_of(x)].elements is not None

    def _probabilities(self, x: SSAValue) -> Probabilities | None:
        def source(value: SSAValue) -> SSAValue:
            return root_of(value, tiny.Reshape | tiny.Convert)

        unguarded = without_nans(self.ranges, source(x))
        softmax = source(unguarded).owner
        if not isinstance(softmax, tiny.Softmax) or softmax.record.axes != (len(softmax.spec.shape) - 1,):
            return None
        # A conversion to integers on the way would have rounded the probabilities to nothing.
        if softmax.spec.shape[-1] != spec_of(x).shape[-1] or not _stays_float(x) or not _stays_float(unguarded):
            return None
        return Probabilities(softmax.input, nan_to_zero=unguarded is not source(x))

    def _weighted_values(self, op: tiny.Matmul, weights: Probabilities, form: Format, build: FoldingBuilder) -> Value:
        """softmax(s) @ v -> (quantised(e * v's row scales) @ v's integers) / sum(e), with e = exp(s - max(s)).

        A masked key's e is zero, so neither its score nor its value has a part in any other row's scale.
        """
        last = len(op.spec.shape) - 1
        scores, values = (
            build.value(weights.scores).reshape(spec_of(op.lhs).shape),
            self.operand(op.rhs, last, form, build),
        )
        exponentials = array_functions.minus_max(build, scores, [last]).apply(tiny.Exp)
        folded = exponentials * unbroadcast(values.scale).mT
        integers, scale = symmetric.quantise_rows(folded, last, max(form.limit, UINT8_LIMIT), signed=False)
        scale = scale / build.sum(exponentials, [last], keep=True)
        if weights.nan_to_zero:
            scale = scale.compare(tiny.Relation.NE, scale).select(0, scale)
        return symmetric.dequantised(integers @ values.integers, scale)


def _stays_float(x: SSAValue) -> bool:
    while isinstance(op := x.owner, tiny.Reshape | tiny.Convert) and op.spec.dtype.is_float:
        x = op.input
    return spec_of(x).dtype.is_float


def _kept_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    """The axis of `other` that a reshape from `shape` leaves `axis` as, if it neither splits nor merges it."""
    before = math.prod(shape[:axis])
    return next(
        (own for own, size in enumerate(other) if (math.prod(other[:own]), size) == (before, shape[axis])), None
    )
