"""Finds the copies that permute each row's bytes, as a channel shuffle does, which the array can do as a product."""

import math
from typing import NamedTuple

import numpy as np

from accy.passes.layouts import Strided, Tensor
from accy.support.dtypes import Array

# The most elements that a permutation matrix may have. Its zero tiles take memory, though no time.
MOST_ELEMENTS = 1 << 20
# Roughly the cycles that a product takes to start and to finish, beyond those of a copy.
PRODUCT_CYCLES = 64


class LanePermutation(NamedTuple):
    """A copy as a product: each row of `target` is the elements at `positions` in that row of `source`."""

    source: Tensor
    target: Tensor
    positions: Array

    @staticmethod
    def of(source: Tensor, target: Tensor) -> "LanePermutation | None":
        """None if the copy, whose last axis is the target's innermost, is not of bytes, or has no short rows."""
        layout, shape = source.layout, source.layout.shape
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        if layout.dtype.size > 1 or not long_axes or layout.strides[long_axes[-1]] in (0, 1):
            return None
        first = next((axis for axis in long_axes if layout.is_contiguous_along(axis)), long_axes[-1])
        inner = list(zip(shape[first:], layout.strides[first:], strict=True))
        span, length = 1 + sum((size - 1) * abs(stride) for size, stride in inner), math.prod(shape[first:])
        rows = target.layout.reshaped((*shape[:first], length))
        if not first or span * length > MOST_ELEMENTS or rows is None or not rows.is_contiguous_along(-1):
            return None
        positions = np.zeros(1, np.int64)
        for size, stride in inner:
            positions = np.add.outer(positions, np.arange(size) * stride).ravel()
        spans, start = Strided(layout.dtype, (*shape[:first], span), (*layout.strides[:first], 1)), int(positions.min())
        source = source._replace(layout=spans, offset=source.offset + start)
        return LanePermutation(source, target._replace(layout=rows), positions - start)

    @staticmethod
    def of_gather(table: Tensor, axis: int, indices: Array, target: Tensor) -> "LanePermutation | None":
        """None unless constant `indices` pick bytes along the axis that is contiguous in the table and the target."""
        size, layouts = table.layout.shape[axis], (table.layout, target.layout)
        if indices.ndim != 1 or len(table.layout.shape) < 2 or size * len(indices) > MOST_ELEMENTS:
            return None
        if table.layout.dtype.size > 1 or not all(each.strides[axis] == each.dtype.size for each in layouts):
            return None
        return LanePermutation(table.reduced_last([axis]), target.reduced_last([axis]), indices % size)

    @property
    def matrix(self) -> Array:
        return np.equal.outer(np.arange(self.source.layout.shape[-1]), self.positions).astype(np.int8)

    def cycles(self, array: int) -> int:
        """Roughly the array's time, in which each row passes each of the matrix's tiles that is not all zeros."""
        tiles = len({(position // array, column // array) for column, position in enumerate(self.positions.tolist())})
        return PRODUCT_CYCLES + tiles * (array + math.prod(self.target.layout.shape[:-1]))
