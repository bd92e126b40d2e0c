"""A matrix of a product as the copy engine sees it."""

import math
from typing import NamedTuple

from accy.dialects.hopper.designs import COPY_BYTES
from accy.dialects.kernel.compute import Computation
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div, round_up

MOST_AXES = 5
# Stands for the matrix's own second axis among the numbers of the batch axes.
ACROSS = -1


class Axis(NamedTuple):
    size: int
    stride: int


class Layout(NamedTuple):
    """Runs of `length` elements, and the axes along which they repeat, with strides in bytes. Two i4 are one u8."""

    dtype: DType
    offset: int
    length: int
    # By their numbers, in the order of their strides.
    axes: dict[int, Axis]
    # The runs go down the matrix's columns.
    transposed: bool


def depth_of(record: Computation, source: Source) -> Axis | None:
    """The reduced axes as one, if they are."""
    strides = source.strides[len(record.shape) :]
    length, step = 1, 0
    for size, stride in zip(reversed(record.reduce), reversed(strides), strict=True):
        step = stride if length == 1 else step
        if size > 1 and stride != length * step:
            return None
        length *= size
    return Axis(length, step)


def source_layout(record: Computation, side: int) -> Layout | None:
    """Either operand has a row for each of its rows or columns of the output, which runs along the depth."""
    source, axis = record.sources[side], len(record.shape) - 2 + side
    if source.windows or (depth := depth_of(record, source)) is None:
        return None
    return _layout(record, source, Axis(record.shape[axis], source.strides[axis]), depth)


def output_layout(record: Computation) -> Layout | None:
    """A store is cut off at the end of a row only to the next 16 bytes, so rows must be made of those."""
    view, size = record.output, record.output.dtype.size
    layout = _layout(record, view, *map(Axis, record.shape[-2:], view.strides[-2:]))
    return layout if layout and not layout.transposed and size > 1 and layout.length * size % COPY_BYTES == 0 else None


def batch_axes(record: Computation, view: View) -> dict[int, Axis]:
    """Those along which it changes."""
    axes = enumerate(map(Axis, record.shape[:-2], view.strides))
    return {number: axis for number, axis in axes if axis.size > 1 and axis.stride}


def _layout(record: Computation, view: View, rows: Axis, columns: Axis) -> Layout | None:
    size, packed = view.dtype.size, view.dtype.units_per_byte
    transposed = columns.size > 1 and columns.stride != size
    across, along = (columns, rows) if transposed else (rows, columns)
    axes = batch_axes(record, view) | ({ACROSS: across} if across.size > 1 else {})
    if math.gcd(view.offset, *(axis.stride for axis in axes.values())) % (COPY_BYTES * packed):
        return None
    if (along.size > 1 and along.stride != size) or len(axes.keys() | {ACROSS}) >= MOST_AXES:
        return None
    length, ordered = ceil_div(along.size, packed), {}
    covered = length * size
    for number, (count, stride) in sorted(axes.items(), key=lambda each: each[1].stride):
        if (stride := stride // packed) < covered:
            return None
        ordered[number], covered = Axis(count, stride), count * stride
    ordered.setdefault(ACROSS, Axis(1, round_up(covered, COPY_BYTES)))
    dtype = DType.U8 if size == 1 else view.dtype
    return Layout(dtype, view.offset // packed, length, ordered, transposed)
