"""The maximum over a window that slides along any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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
    """Over the axes of [N, C, ...] past the second. Pads hold nothing, so every window must meet an element."""

    name = "tiny.max_pool"
    record_type = PoolParams
    operand_count = 1

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: PoolParams, dtype: DType, shape: Shape) -> TensorSpec:
        (x,), rank = operands, len(record.slides) + 2
        require(
            rank > 2 and len(x.shape) == len(record.sizes) + 2 == rank, f"takes [N, C, ...] of {rank} axes, not {x}"
        )
        require(min(record.sizes) > 0, "needs a window with sizes of at least 1")
        outputs = tuple(map(checked_output_size, record.slides, x.shape[2:], record.sizes))
        for slide, size, taps, count in zip(record.slides, x.shape[2:], record.sizes, outputs, strict=True):
            require(slide.input_dilation == 1, "cannot dilate its input")
            # Past that many, the windows that start in the pads meet their first elements in the same order again.
            starts = np.append(np.arange(min(count, size + 1)), count - 1) * slide.stride - slide.low
            first = np.where(starts < 0, starts % slide.dilation, starts)
            require(
                bool((first < np.minimum(size, starts + slide.dilated_size(taps))).all()), "has a window of only pads"
            )
        return TensorSpec(x.dtype, (*x.shape[:2], *outputs))

    @property
    def axes(self) -> list[SpatialAxis]:
        sizes = spec_of(self.operands[0]).shape[2:]
        return list(map(SpatialAxis, self.record.slides, sizes, self.record.sizes, self.spec.shape[2:]))

    def evaluate(self, *operands: Array) -> Array:
        (most,) = operands
        for axis, (slide, size, taps, outputs) in enumerate(self.axes, 2):
            starts, x = np.arange(outputs) * slide.stride - slide.low, most
            # A tap in the pads takes the window's first element again.
            first = np.where(starts < 0, starts % slide.dilation, starts)
            most = x.take(first, axis)
            for places in (starts + tap * slide.dilation for tap in range(1, taps)):
                most = ieee.maximum(most, x.take(np.where((places >= 0) & (places < size), places, first), axis))
        return most

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range
