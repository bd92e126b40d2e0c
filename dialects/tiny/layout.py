"""Layout operations, which rearrange or repeat the elements of one operand: broadcast, reshape and transpose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accy.dialects.records import Empty, Operand, R
from accy.dialects.tiny.base import Known, TinyOp, require
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec


@dataclass(frozen=True)
class Axes:
    axes: tuple[int, ...]


class Layout(TinyOp[R]):
    input = Operand(0)
    modular = True
    computes = False

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range


class Broadcast(Layout[Empty]):
    """NumPy's `broadcast_to`."""

    name = "tiny.broadcast"
    takes_space = False

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType, shape: Shape) -> TensorSpec:
        source = operands[0].shape
        fits = all(old in (1, new) for old, new in zip(source[::-1], shape[::-1], strict=False))
        require(fits and len(source) <= len(shape), f"cannot broadcast {list(source)} to {list(shape)}")
        return TensorSpec(operands[0].dtype, shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], self.spec.shape)


class Reshape(Layout[Empty]):
    name = "tiny.reshape"

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType, shape: Shape) -> TensorSpec:
        source = operands[0]
        require(
            source.elements == math.prod(shape),
            f"cannot fit the {source.elements} elements of {source} into {list(shape)}",
        )
        return TensorSpec(source.dtype, shape)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.spec.shape)


class StopGradient(Layout[Empty]):
    """The identity, except that derivatives treat its result as a constant."""

    name = "tiny.stop_gradient"
    has_zero_derivative = True
    takes_space = False

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType, shape: Shape) -> TensorSpec:
        return operands[0]

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]


class Transpose(Layout[Axes]):
    name = "tiny.transpose"
    record_type = Axes

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Axes, dtype: DType, shape: Shape) -> TensorSpec:
        source = operands[0]
        require(
            sorted(record.axes) == list(range(len(source.shape))),
            f"needs each axis of {source} once, not {list(record.axes)}",
        )
        return TensorSpec(source.dtype, tuple(source.shape[axis] for axis in record.axes))

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.record.axes)
