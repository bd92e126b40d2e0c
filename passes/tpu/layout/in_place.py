"""Lays a value out so that its kernels can read and write it in place in the scratchpad, if any layout allows that."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.views import View
from accy.passes.tpu.tiling.depthwise import is_faster_loaded, window_row_pitch
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up


class Padding(NamedTuple):
    """Padding after each `period` bytes of a buffer, which moves those runs `pitch` bytes apart."""

    period: int
    pitch: int

    def address(self, address: int) -> int:
        return address // self.period * self.pitch + address % self.period

    def view(self, view: View, shape: Shape) -> View | None:
        """The same elements in the padded buffer, or None if a step within a run can cross into another."""
        within = [(size - 1) * stride for size, stride in zip(shape, view.strides, strict=True) if stride % self.period]
        first, last = (view.offset % self.period + sum(end(reach, 0) for reach in within) for end in (min, max))
        if first < 0 or last + view.dtype.size > self.period:
            return None
        strides = tuple(stride if stride % self.period else self.address(stride) for stride in view.strides)
        return replace(view, strides=strides, offset=self.address(view.offset))


class ChipValue(NamedTuple):
    """A value's layout on chip: its size, and the view there for each that its kernels have of it in memory."""

    bytes: int
    views: Mapping[tuple[View, Shape], View]
    paddings: int = 0

    def padded(self, period: int, pitch: int) -> "ChipValue | None":
        if period == pitch:
            return self
        views = {}
        for (old, shape), view in self.views.items():
            if (moved := Padding(period, pitch).view(view, shape)) is None:
                return None
            views[old, shape] = moved
        return ChipValue(ceil_div(self.bytes, period) * pitch, views, self.paddings + 1)

    def kernel(self, kernel: kernels.Kernel, buffer: int) -> kernels.Kernel:
        """`kernel`, with this layout for its operand number `buffer`."""
        if not self.paddings:
            return kernel
        moved = {view: self.views[view, shape] for view, shape in kernel.views_with_shapes if view.buffer == buffer}
        changes: dict[str, Any] = {}
        for name, value in ((field.name, getattr(kernel, field.name)) for field in fields(kernel)):
            if isinstance(value, View):
                changes[name] = moved.get(value, value)
            elif name in ("reads", "more_outputs"):
                changes[name] = tuple(moved.get(view, view) for view in value)
        return replace(kernel, **changes)


class Use(NamedTuple):
    """A kernel, and the number of its operand that holds the value."""

    kernel: kernels.Kernel
    buffer: int


def chip_value(buffer: ops.Buffer, hardware: Hardware) -> ChipValue | None:
    """The layout on chip of a buffer's value, or None if the host or some kernel needs it in memory."""
    uses = [
        Use(use.operation.record, use.index) for use in buffer.result.uses if isinstance(use.operation, ops.KernelOp)
    ]
    writes = [(kernel, view) for kernel, number in uses for view in kernel.outputs if view.buffer == number]
    if len(uses) < buffer.result.uses.get_length() or not writes:
        return None
    # A kernel writes whole vectors on chip, so a partial one could overwrite what another view has written.
    if len(writes) > 1 and any(kernel.shape[-1] % hardware.array for kernel, _ in writes):
        return None
    views = {each: each[0] for use in uses for each in use.kernel.views_with_shapes if each[0].buffer == use.buffer}
    value = _with_whole_vectors(ChipValue(buffer.record.bytes, views), writes[0][1], hardware)
    value = value and _with_row_pitch(value, uses, hardware)
    if value is None:
        return None
    uses = [Use(value.kernel(*use), use.buffer) for use in uses]
    if not all(_is_in_place(*use, hardware) for use in uses):
        return None
    size = value.bytes + max(_overrun(*use, hardware) for use in uses)
    return value._replace(bytes=round_up(size, hardware.line_bytes))


def _with_whole_vectors(value: ChipValue, view: View, hardware: Hardware) -> ChipValue | None:
    """Pad each run along the lanes of the `view` that is written, such as a pixel's channels, to whole vectors."""
    period = min((abs(stride) for stride in view.strides[:-1] if stride), default=0)
    return value.padded(period, round_up(period, hardware.array * view.dtype.size))


def _with_row_pitch(value: ChipValue, uses: Sequence[Use], hardware: Hardware) -> ChipValue | None:
    """Pad an image's rows so that the depthwise mode can read several in one cycle, if that is possible."""
    for kernel, buffer in uses:
        if isinstance(kernel, kernels.Depthwise) and kernel.image.buffer == buffer:
            if is_faster_loaded(kernel, hardware):
                return None
            row = abs(value.views[kernel.views_with_shapes[0]].strides[kernels.H])
            if row and (pitch := window_row_pitch(kernel, row, hardware)) != row:
                return value.padded(row, pitch)
    return value


def _weight_axes(kernel: kernels.Matmul) -> tuple[int, int]:
    """The axis of the right operand that the array reads vectors along, and the one that it takes `array` of."""
    column, depth = len(kernel.shape) - 1, len(kernel.shape)
    return (depth, column) if kernel.transposed else (column, depth)


def _overrun(kernel: kernels.Kernel, buffer: int, hardware: Hardware) -> int:
    """How far past operand number `buffer` the array reads, to fill the last tile of weights."""
    if not isinstance(kernel, kernels.Matmul) or kernel.rhs.buffer != buffer:
        return 0
    axis = _weight_axes(kernel)[1]
    return -(kernel.shape + kernel.reduce)[axis] % hardware.array * kernel.rhs.strides[axis]


def _is_in_place(kernel: kernels.Kernel, buffer: int, hardware: Hardware) -> bool:
    """Whether `kernel` could use every view of its operand number `buffer` directly from the resident bank."""
    array, sizes = hardware.array, kernel.shape + kernel.reduce
    last = len(kernel.shape) - 1

    def is_aligned(view: View, lane: int, *, or_splat: bool = False, shape: Shape = sizes) -> bool:
        if view.buffer != buffer or (or_splat and not view.strides[lane]):
            return True
        others = (view.offset, *view.strides[:lane], *view.strides[lane + 1 :])
        contiguous = shape[lane] == 1 or view.strides[lane] == view.dtype.size
        return contiguous and all(step % (array * view.dtype.size) == 0 for step in others)

    if isinstance(kernel, kernels.WindowKernel):
        image, shape = kernel.views_with_shapes[0]
        loaded = (*kernel.sources, image) if isinstance(kernel, kernels.Conv) and kernel.gathered else kernel.sources
        sources = is_aligned(image, kernels.LANE, shape=shape) and all(view.buffer != buffer for view in loaded)
    elif isinstance(kernel, kernels.FloatProduct | kernels.Gather):
        sources = all(view.buffer != buffer for view in kernel.sources)
    elif isinstance(kernel, kernels.Matmul):
        lane, other = _weight_axes(kernel)
        is_forward = kernel.rhs.buffer != buffer or kernel.rhs.strides[other] >= 0
        sources = is_forward and is_aligned(kernel.lhs, len(sizes) - 1) and is_aligned(kernel.rhs, lane)
    elif isinstance(kernel, kernels.Map) and kernel.cross_lane:
        # A small operand bank makes tiles narrower than a vector, and a partial last vector reads rows past the end.
        has_room = hardware.operand_lines >= array + len(kernel.reads)
        overruns = kernel.source.buffer == buffer and sizes[last] > array and sizes[last] % array
        sources = has_room and not overruns and is_aligned(kernel.source, len(sizes) - 1, or_splat=True)
    else:
        sources = all(is_aligned(view, last, or_splat=True) for view in kernel.sources)
    return (
        sources
        and all(view.buffer != buffer for view in kernel.tables)
        and all(is_aligned(view, last) for view in kernel.outputs)
        and all(is_aligned(view, last, or_splat=True) for view in kernel.reads)
    )
