"""The maximum over a window that slides along any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accy.dialects.records import Operand
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.base import Known, TinyOp, require
from accy.dialects.tiny.convolution import SpatialAxis, WindowDim, checked_output_size
from accy.support import ieee
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec


@dataclass(frozen=True)
class PoolParams:
    sizes: Shape
    slides: tuple[WindowDim, ...]


class MaxPool(TinyOp[PoolParams]):
    """Pools the spatial axes of [N, C, ...]. Padding is ignored, so every window must cover an input element."""

    name = "tiny.max_pool"
    record_type = PoolParams
    input = Operand(0)
    takes_narrow = True

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: PoolParams, dtype: DType, shape: Shape) -> TensorSpec:
        (x,), rank = operands, len(record.slides) + 2
        require(
            rank > 2 and len(x.shape) == len(record.sizes) + 2 == rank, f"takes [N, C, ...] of {rank} axes, not {x}"
        )
        require(min(record.sizes) > 0, "needs a window with sizes of at least 1")
        outputs = tuple(map(checked_output_size, record.slides, x.shape[2:], record.sizes))
        for window, size, taps, count in zip(record.slides, x.shape[2:], record.sizes, outputs, strict=True):
            require(window.input_dilation == 1, "cannot dilate its input")
            # Windows that start in the padding repeat their first elements, so size + 1 of them and the last suffice.
            starts = np.append(np.arange(min(count, size + 1)), count - 1) * window.stride - window.low
            first = np.where(starts < 0, starts % window.dilation, starts)
            require(
                bool((first < np.minimum(size, starts + window.dilated_size(taps))).all()), "has a window of only pads"
            )
        return TensorSpec(x.dtype, (*x.shape[:2], *outputs))

    @property
    def axes(self) -> list[SpatialAxis]:
        sizes = spec_of(self.input).shape[2:]
        return list(map(SpatialAxis, self.record.slides, sizes, self.record.sizes, self.spec.shape[2:]))

    def evaluate(self, *operands: Array) -> Array:
        (maxima,) = operands
        for axis, (window, size, taps, outputs) in enumerate(self.axes, 2):
            starts, x = np.arange(outputs) * window.stride - window.low, maxima
            # A tap in the padding rereads the window's first element, which cannot change the maximum.
            first = np.where(starts < 0, starts % window.dilation, starts)
            maxima = x.take(first, axis)
            for positions in (starts + tap * window.dilation for tap in range(1, taps)):
                maxima = ieee.maximum(
                    maxima, x.take(np.where((positions >= 0) & (positions < size), positions, first), axis)
                )
        return maxima

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range
