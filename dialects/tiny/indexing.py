"""Indexing operations: slice, pad, concat and gather."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from accy.dialects.records import Operand, R
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.base import Known, TinyOp, check_shape, require, shared_dtype
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec


class Indexing(TinyOp[R]):
    """An operation that copies each element of its result from one of its operands."""

    modular = True
    computes = False

    def bounds(self, *operands: Known) -> Interval:
        return Interval.around(*(end for operand in operands for end in operand.range))


@dataclass(frozen=True)
class SliceParams:
    starts: tuple[int, ...]
    steps: tuple[int, ...]


def _strided_view(array: Array, record: SliceParams, shape: Shape) -> Array:
    """The part of `array` that a slice selects, as a writable view even if `array` is a scalar."""
    for axis, (start, step, count) in enumerate(zip(record.starts, record.steps, shape, strict=True)):
        array = array.swapaxes(0, axis)[start::step][:count].swapaxes(0, axis)
    return array


class Slice(Indexing[SliceParams]):
    """A strided slice. It begins at `starts`, and takes its sizes from the result's shape. A step may be negative."""

    name = "tiny.slice"
    record_type = SliceParams
    input = Operand(0)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: SliceParams, dtype: DType, shape: Shape) -> TensorSpec:
        (source,) = operands
        ranks = {len(each) for each in (source.shape, shape, record.starts, record.steps)}
        require(len(ranks) == 1, f"needs a start, a step and a size for each axis of {source}")
        for size, start, step, count in zip(source.shape, record.starts, record.steps, shape, strict=True):
            require(0 < abs(step) <= size, f"needs steps that are not 0, and no longer than their axis, not {step}")
            require(0 <= start < size and 0 <= start + (count - 1) * step < size, f"reaches outside {source}")
        return TensorSpec(source.dtype, shape)

    @property
    def ranges(self) -> list[range]:
        """The indices that the slice takes along each axis."""
        axes = zip(self.record.starts, self.record.steps, self.spec.shape, strict=True)
        return [range(start, start + count * step, step) for start, step, count in axes]

    # The released name of `ranges`, which users' passes may rely on.
    places = ranges

    def evaluate(self, *operands: Array) -> Array:
        return _strided_view(operands[0], self.record, self.spec.shape)


class Pad(Indexing[SliceParams]):
    """The inverse of a slice: the first operand at the slice's positions, and the second, a scalar, elsewhere."""

    name = "tiny.pad"
    record_type = SliceParams
    input, padding_value = Operand(0), Operand(1)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: SliceParams, dtype: DType, shape: Shape) -> TensorSpec:
        source, value = operands
        require(not value.shape and min(record.steps, default=1) > 0, "needs a scalar to pad with, and steps above 0")
        padded = TensorSpec(shared_dtype(operands), shape)
        Slice.infer([padded], record, dtype, source.shape)
        return padded

    def evaluate(self, *operands: Array) -> Array:
        source, value = operands
        padded = np.full(self.spec.shape, value)
        _strided_view(padded, self.record, source.shape)[...] = source
        return padded


@dataclass(frozen=True)
class Axis:
    axis: int


class Concat(Indexing[Axis]):
    name = "tiny.concat"
    record_type = Axis
    operand_count = None

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Axis, dtype: DType, shape: Shape) -> TensorSpec:
        axis = record.axis
        require(bool(operands) and all(0 <= axis < len(each.shape) for each in operands), f"has no axis {axis}")
        before, after = operands[0].shape[:axis], operands[0].shape[axis + 1 :]
        for other in operands:
            fits = other.shape == (*before, other.shape[axis], *after)
            require(fits, f"cannot join {operands[0]} and {other} along axis {axis}")
        return TensorSpec(shared_dtype(operands), (*before, sum(each.shape[axis] for each in operands), *after))

    @cached_property
    def boundaries(self) -> list[int]:
        """Where each operand starts along the axis, and where the last one ends."""
        return [*accumulate((spec_of(operand).shape[self.record.axis] for operand in self.operands), initial=0)]

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.record.axis)


class Gather(Indexing[Axis]):
    """NumPy's `take`. The range check proves that the indices, which may count from the end, are on the axis."""

    name = "tiny.gather"
    record_type = Axis
    input, indices = Operand(0), Operand(1)
    modular = False

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Axis, dtype: DType, shape: Shape) -> TensorSpec:
        (source, indices), axis = operands, record.axis
        require(0 <= axis < len(source.shape), f"has no axis {axis} in {source}")
        require(indices.dtype.is_integer and indices.dtype is not DType.BOOL, f"needs integer indices, not {indices}")
        check_shape(shape := (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :]))
        return TensorSpec(source.dtype, shape)

    @property
    def valid_indices(self) -> Interval:
        size = spec_of(self.input).shape[self.record.axis]
        return Interval(-size, size - 1)

    def evaluate(self, *operands: Array) -> Array:
        # The modulo is for constant folding, which runs before the range check has refused bad indices.
        table, indices = operands
        positions = np.asarray(indices, np.int64) % table.shape[self.record.axis]
        return np.asarray(table[(*[slice(None)] * self.record.axis, positions)])

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range
