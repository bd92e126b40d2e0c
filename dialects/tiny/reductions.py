"""Operations that combine elements along axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accy.dialects.tensors import spec_of
from accy.dialects.tiny.base import Known, TinyOp, require, require_integers
from accy.dialects.tiny.layout import Axes
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec, compact


class Reduction(TinyOp[Axes]):
    record_type = Axes
    operand_count = 1

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Axes, dtype: DType, shape: Shape) -> TensorSpec:
        require_integers(operands)
        source = operands[0]
        require(
            list(record.axes) == [axis for axis in range(len(source.shape)) if axis in record.axes],
            f"needs distinct axes of {source} in rising order, not {list(record.axes)}",
        )
        kept = tuple(size for axis, size in enumerate(source.shape) if axis not in record.axes)
        return TensorSpec(DType.I32 if cls.modular else source.dtype, kept)


class Sum(Reduction):
    name = "tiny.sum"
    modular = True

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0].sum(self.record.axes))

    def bounds(self, *operands: Known) -> Interval:
        shape = spec_of(self.operands[0]).shape
        return operands[0].range.times(Interval.around(math.prod(shape[axis] for axis in self.record.axes)))


class Max(Reduction):
    name = "tiny.max"

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0].max(self.record.axes))

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range


@dataclass(frozen=True)
class Offsets:
    lhs_offset: int = 0
    rhs_offset: int = 0


class Matmul(TinyOp[Offsets]):
    """(lhs + lhs_offset) @ (rhs + rhs_offset), on operands of rank 2 or more with the same batch axes."""

    name = "tiny.matmul"
    record_type = Offsets
    operand_count = 2
    modular = True

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Offsets, dtype: DType, shape: Shape) -> TensorSpec:
        require_integers(operands)
        left, right = (operand.shape for operand in operands)
        require(
            len(left) == len(right) >= 2 and left[:-2] == right[:-2] and left[-1] == right[-2],
            f"cannot multiply {list(left)} by {list(right)}",
        )
        require(Interval.around(record.lhs_offset, record.rhs_offset).within(DType.I32.range), "needs i32 offsets")
        return TensorSpec(DType.I32, (*left[:-1], right[-1]))

    @property
    def offsets(self) -> tuple[int, int]:
        return self.record.lhs_offset, self.record.rhs_offset

    def evaluate(self, *operands: Array) -> Array:
        # NumPy multiplies integers with a plain dot loop, which is fast only along contiguous memory.
        rows, columns = (
            np.ascontiguousarray(compact(operand, keep=2) + offset)
            for operand, offset in zip((operands[0], operands[1].mT), self.offsets, strict=True)
        )
        return np.broadcast_to(np.einsum("...mk,...nk->...mn", rows, columns), self.spec.shape)

    def bounds(self, *operands: Known) -> Interval:
        ranges = [known.range.plus(offset) for known, offset in zip(operands, self.offsets, strict=True)]
        depth = spec_of(self.operands[0]).shape[-1]
        low, high = ranges[0].times(ranges[1]).times(Interval.around(depth))
        for side, axis in ((0, -1), (1, -2)):
            if (constant := operands[side].constant) is not None:
                tighter = _dot_bounds(compact(constant, keep=2) + self.offsets[side], axis, ranges[1 - side])
                low, high = max(low, tighter.low), min(high, tighter.high)
        return Interval(low, high)


def _dot_bounds(weights: Array, axis: int, other: Interval) -> Interval:
    """The range of dot products with known weights: each weight meets the end of `other` that suits it."""
    positive = np.maximum(weights, 0).sum(axis).astype(object)
    negative = np.minimum(weights, 0).sum(axis).astype(object)
    return Interval(
        (positive * other.low + negative * other.high).min(),
        (positive * other.high + negative * other.low).max(),
    )
