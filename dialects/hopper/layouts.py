"""The global-memory layouts of a GEMM's operands and output, in the form that a TMA tensor map needs."""

import math
from typing import NamedTuple

from accy.dialects.hopper.designs import TMA_ALIGNMENT
from accy.dialects.kernel.compute import Computation
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div, round_up

MAX_TMA_RANK = 5
# In `Layout.axes`, the key of the matrix's non-contiguous axis. Batch axes have their indices as keys.
STRIDED_AXIS = -1


class Axis(NamedTuple):
    size: int
    stride: int


class Layout(NamedTuple):
    """Contiguous runs of `length` elements, repeated along `axes`, with strides in bytes. Two i4 count as one u8."""

    dtype: DType
    offset: int
    length: int
    # Keyed by axis index, in order of increasing stride.
    axes: dict[int, Axis]
    # True for an MN-major operand or a column-major output.
    transposed: bool


def k_axis(record: Computation, source: Source) -> Axis | None:
    """The reduction axes merged into one K axis, or None if their strides do not allow it."""
    strides = source.strides[len(record.shape) :]
    length, step = 1, 0
    for size, stride in zip(reversed(record.reduce), reversed(strides), strict=True):
        step = stride if length == 1 else step
        if size > 1 and stride != length * step:
            return None
        length *= size
    return Axis(length, step)


def source_layout(record: Computation, side: int) -> Layout | None:
    """The layout of A (side 0) as M x K, or of B (side 1) as N x K. None if TMA cannot load the operand."""
    source, axis = record.sources[side], len(record.shape) - 2 + side
    if source.windows or (k := k_axis(record, source)) is None:
        return None
    return _layout(record, source, Axis(record.shape[axis], source.strides[axis]), k)


def output_layout(record: Computation) -> Layout | None:
    """The output's layout, or None if TMA cannot store it.

    TMA clips a stored row only at a multiple of 16 bytes, so each row must end at such a multiple.
    """
    view, size = record.output, record.output.dtype.size
    layout = _layout(record, view, *map(Axis, record.shape[-2:], view.strides[-2:]))
    return (
        layout if layout and not layout.transposed and size > 1 and layout.length * size % TMA_ALIGNMENT == 0 else None
    )


def batch_axes(record: Computation, view: View) -> dict[int, Axis]:
    """The batch axes along which `view` is not broadcast."""
    axes = enumerate(map(Axis, record.shape[:-2], view.strides))
    return {index: axis for index, axis in axes if axis.size > 1 and axis.stride}


def _layout(record: Computation, view: View, rows: Axis, columns: Axis) -> Layout | None:
    size, packed = view.dtype.size, view.dtype.units_per_byte
    transposed = columns.size > 1 and columns.stride != size
    strided, contiguous = (columns, rows) if transposed else (rows, columns)
    axes = batch_axes(record, view) | ({STRIDED_AXIS: strided} if strided.size > 1 else {})
    if math.gcd(view.offset, *(axis.stride for axis in axes.values())) % (TMA_ALIGNMENT * packed):
        return None
    if (contiguous.size > 1 and contiguous.stride != size) or len(axes.keys() | {STRIDED_AXIS}) >= MAX_TMA_RANK:
        return None
    length, ordered = ceil_div(contiguous.size, packed), {}
    covered = length * size
    for index, (count, stride) in sorted(axes.items(), key=lambda each: each[1].stride):
        if (stride := stride // packed) < covered:
            return None
        ordered[index], covered = Axis(count, stride), count * stride
    ordered.setdefault(STRIDED_AXIS, Axis(1, round_up(covered, TMA_ALIGNMENT)))
    dtype = DType.U8 if size == 1 else view.dtype
    return Layout(dtype, view.offset // packed, length, ordered, transposed)
