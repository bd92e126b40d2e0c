"""Moves zero points out of the operands of integer matmuls and convolutions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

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
from accy.passes.tiny.canonicalise import MergeConstants
from accy.passes.tiny.rewriting import RangePattern, apply_patterns
from accy.support.dtypes import Array, DType, Interval, compact

fired = Rewrites("fold-zero-points", "offset", "correction", "negated", "centred", "fill")

# The axis that a product sums over, in its left and in its right operand.
DEPTH_AXES = (-1, -2)


class _Shifted(NamedTuple):
    value: SSAValue
    shift: Array
    # Whether the operand is -(value + shift), and not value + shift.
    negated: bool


@dataclass(frozen=True)
class FoldZeroPoints(ModulePass):
    """Take a zero point off a product's 8-bit operand, so that the operand stays 8 bits wide.

    A scalar zero point becomes the matmul's own offset, if the shifted operand fits `bits` signed bits:

        (A - 128) @ B   ->   matmul A, B {lhs_offset = -128}

    Any other constant that is uniform along the reduction axis moves after the product, where it is a
    bias if the other operand is constant:

        (A + c) @ B     ->   A @ B + c * sum(B, axis=-2)

    An operand whose range is narrow enough, but too far from zero, is centred with the same correction. A
    convolution's input loses a scalar zero point likewise, which becomes its padding value:

        conv(x - 3, w)  ->   conv(x, w) {fill = 3} - 3 * sum(w)

    The resulting bias merges with any bias that follows.
    """

    name = "fold-zero-points"
    bits: int = 9

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(each, tiny.Product) for each in op.ops):
            ranges = Ranges.of(op)
            limit = 1 << min(max(self.bits, 1), 32) - 1
            fitting, matmul = Interval(-limit, limit - 1), (MatmulZeroPoint, CentreMatmulOperand)
            operands = [pattern(ranges, side, fitting) for side in (0, 1) for pattern in matmul]
            apply_patterns(op, [*operands, ConvZeroPoint(ranges), MergeConstants(ranges)])


@dataclass
class MatmulOperandPattern(RangePattern):
    """A pattern on one operand of an integer matmul."""

    side: int
    # The values that the target's multiplier takes.
    fitting: Interval

    def with_offset(self, op: tiny.Matmul, build: Builder, operand: SSAValue, offset: int) -> SSAValue:
        """A copy of `op` with this operand and its offset on this side."""
        operands, offsets = list(op.operands), list(op.offsets)
        operands[self.side], offsets[self.side] = operand, offset
        return build.op(tiny.Matmul, *operands, record=tiny.Offsets(*offsets, moves_only=op.record.moves_only))


class MatmulZeroPoint(MatmulOperandPattern):
    """(A + c) @ B -> a matmul with the offset c, if A + c fits, or else A @ B + c * sum(B, axis=-2)."""

    def rewrite(self, op: tiny.Matmul, build: Builder) -> SSAValue | None:
        if op.spec.dtype.is_float or op.offsets[self.side]:
            return None
        first_along_depth = partial(np.take, indices=[0], axis=DEPTH_AXES[self.side])
        if not (found := _split_shift(op.operands[self.side], self.ranges, build, first_along_depth)):
            return None
        low, high = Interval.of(found.shift)
        if low == high and self.ranges[found.value].range.plus(low).within(self.fitting):
            fired("offset")
            product = self.with_offset(op, build, found.value, low)
        else:
            fired("correction")
            product = self.with_offset(op, build, found.value, 0)
            product = build.op(tiny.Add, product, _correction(op, self.side, found.shift, build))
        fired("negated", found.negated)
        return build.op(tiny.Neg, product) if found.negated else product


class CentreMatmulOperand(MatmulOperandPattern):
    """A @ B -> (A - c) @ B + c * sum(B, axis=-2), if A - c fits and A does not."""

    def rewrite(self, op: tiny.Matmul, build: Builder) -> SSAValue | None:
        if op.spec.dtype.is_float or op.offsets[self.side]:
            return None
        values, fitting = self.ranges[operand := op.operands[self.side]].range, self.fitting
        if values.within(fitting) or not 0 < values.high - values.low <= fitting.high - fitting.low:
            return None
        fired("centred")
        middle = values.high - fitting.high
        product = self.with_offset(op, build, operand, -middle)
        return build.op(tiny.Add, product, _correction(op, self.side, np.array([[middle]]), build))


class ConvZeroPoint(RangePattern):
    """conv(x + c, w) -> conv(x, w) {fill = -c} + c * sum(w), on integers."""

    def rewrite(self, op: tiny.Conv, build: Builder) -> SSAValue | None:
        if op.spec.dtype.is_float:
            return None
        w = op.weights
        found = _split_shift(op.input, self.ranges, build, lambda shift: np.array(shift.flat[0]))
        if not found:
            return None
        sign, shift = -1 if found.negated else 1, int(found.shift)
        fill = sign * op.record.fill - shift
        if not Interval.around(fill).within(spec_of(found.value).dtype.range):
            return None
        fired("fill")
        product = build.op(tiny.Conv, found.value, w, record=replace(op.record, fill=fill))
        filters, *summed = spec_of(w).shape
        sums = build.op(tiny.Sum, w, record=tiny.Axes(tuple(range(1, 1 + len(summed)))))
        bias = build.op(tiny.Mul, sums, build.constant(np.broadcast_to(found.shift, (filters,)), DType.I32))
        bias = build.broadcast(build.reshape(bias, (filters, *[1] * (len(summed) - 1))), op.spec.shape)
        biased = build.op(tiny.Add, product, bias)
        return build.op(tiny.Neg, biased) if found.negated else biased


def _split_shift(operand: SSAValue, ranges: Ranges, build: Builder, part: Callable[[Array], Array]) -> _Shifted | None:
    """Matches `operand` as an 8-bit value plus a constant, looking through layout operations and casts.

    The constant must be a broadcast of `part(constant)`.
    """
    layouts: list[tiny.Layout] = []
    while isinstance(operand.owner, tiny.Layout | tiny.Cast):
        if isinstance(operand.owner, tiny.Layout):
            layouts.insert(0, operand.owner)
        operand = operand.owner.input
    op = operand.owner
    if not isinstance(op, tiny.Add | tiny.Sub):
        return None
    value, addend = op.lhs, op.rhs
    if swapped := ranges[addend].constant is None:
        value, addend = addend, value
    shift = ranges[addend].constant
    if shift is None or DType.narrowest(ranges[value].range) is DType.I32:
        return None
    for layout in layouts:
        shift = layout.evaluate(shift)
    shift = compact(shift)
    first = part(shift)
    if (shift != first).any():
        return None
    for layout in layouts:
        value = build.like(layout, value)
    subtracts = isinstance(op, tiny.Sub)
    return _Shifted(value, -first if subtracts else first, negated=subtracts and swapped)


def _correction(op: tiny.Matmul, side: int, shift: Array, build: Builder) -> SSAValue:
    """The term that adding `shift` to one operand adds to the product: `shift` times the other operand's sums."""
    other = op.operands[1 - side]
    while isinstance(other.owner, tiny.Broadcast) and len(spec_of(other.owner.input).shape) >= 2:
        if spec_of(other.owner.input).shape[-2:] != spec_of(other).shape[-2:]:
            break
        other = other.owner.input
    shape = list(spec_of(other).shape)
    axis = DEPTH_AXES[1 - side] % len(shape)
    depth, shape[axis] = shape[axis], 1
    sums = build.reshape(build.op(tiny.Sum, other, record=tiny.Axes((axis,))), tuple(shape))
    if offset := op.offsets[1 - side]:
        sums = build.op(tiny.Add, sums, build.constant(np.broadcast_to(np.array(offset * depth), shape), DType.I32))
    joint = np.broadcast_shapes(tuple(shape), shift.shape)
    factor = build.constant(np.broadcast_to(shift, joint), DType.I32)
    return build.broadcast(build.op(tiny.Mul, build.broadcast(sums, joint), factor), op.spec.shape)
