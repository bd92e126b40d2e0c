"""The input tile of a convolution or a pool: the pixels under an output tile, with the halo that its windows add.

An input tile is loaded as a plain box, padding included. The padding then holds whatever is next to the image in
memory, but is never read: the units mask it by its coordinates, and use the fill value instead. Along an axis that one
tile spans, the padding is left out.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.kernels import BATCH, DEPTH, GROUP, KH, LANE, H
from accy.dialects.views import View
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tile, Tiles, balanced_size
from accy.passes.tpu.tiling.operand import Operand, line_beats
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, TileBuffer, chip_layout, run_beats
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div

fired = Rewrites("tpu-tile", "padding not loaded")

SPATIAL_DIMS = (0, 1)
# The strides of H and W in the packed coordinate that the units compare with an instruction's bounds.
COORDINATE_STRIDES = (isa.WINDOW_SIDE, 1)


class Extent(NamedTuple):
    """The extent of an input tile along H or W: `size` pixels, which are `step` apart in the image."""

    size: int
    step: int


class PaddingMask(NamedTuple):
    """How an instruction pads on the fly: it steps through `coordinates`, and reads the fill value outside `bounds`."""

    coordinates: TileBuffer
    bounds: isa.Window


def output_tiles(shape: Shape, lanes: Sequence[int], most_pixels: Callable[[int], int]) -> Iterator[Shape]:
    """Candidate output tiles for each number of `lanes`: whole rows to squares, and small ones for small banks."""
    rows, columns = shape[H:LANE]
    for count in lanes:
        most = most_pixels(count)
        widths = {balanced_size(columns, min(most, ceil_div(columns, cuts))) for cuts in (1, 2, 3, 4, 8)}
        widths |= {balanced_size(columns, max(1, most >> shift)) for shift in (1, 2, 4)} | {1}
        shapes = {
            (balanced_size(rows, max(1, most // width >> shift)), width) for width in widths for shift in (0, 1, 2, 9)
        }
        yield from ((1, 1, *pixels, count) for pixels in sorted(shapes))


def window_tiles(kernel: kernels.WindowKernel) -> list[tuple[int, int]]:
    """Candidate (KH, KW) tiles of the window: all of it first, and then ever smaller parts."""
    rows, columns = kernel.reduce[:2]
    halved = [
        [balanced_size(size, max(1, size >> shift)) for shift in range(size.bit_length())] for size in (rows, columns)
    ]
    return [*((each, columns) for each in halved[0]), *((1, each) for each in halved[1][1:])]


def input_extents(kernel: kernels.WindowKernel, sizes: Sequence[int]) -> list[Extent]:
    """The input tile's H and W, for tiles of `sizes`. Unread pixels are skipped where a fixed step allows it."""
    found = []
    for index, dim in enumerate(kernel.window_dims):
        outputs, taps = sizes[H + index] - 1, sizes[KH + index] - 1
        step = math.gcd(dim.stride * bool(outputs), dim.dilation * bool(taps)) or 1
        size = (outputs * dim.stride + taps * dim.dilation) // step + 1
        if step == 1 and _spans_image(kernel, sizes, index):
            size = max(1, min(size - dim.low, kernel.sizes[index]))
        found.append(Extent(size, step))
    return found


def _spans_image(kernel: kernels.WindowKernel, sizes: Sequence[int], index: int) -> bool:
    """Whether one tile has every output and every tap along a spatial axis."""
    return sizes[H + index] == kernel.shape[H + index] and sizes[KH + index] == kernel.reduce[index]


def kernel_strides(kernel: kernels.WindowKernel, units: Sequence[int], channel: int = 0) -> list[int]:
    """A stride for each of the kernel's axes, given the strides of one input row, one column and one channel."""
    strides = [0] * len(kernel.shape + kernel.reduce)
    strides[kernel.channel_axis] = channel
    for index, (dim, unit) in enumerate(zip(kernel.window_dims, units, strict=True)):
        strides[H + index], strides[KH + index] = dim.stride * unit, dim.dilation * unit
    return strides


def window_view(kernel: kernels.WindowKernel, image: View) -> View:
    """An NGHWC `image` as its im2col matrix, with the kernel's axes. It starts in the padding, before the image."""
    *pitches, channel = image.strides[H:]
    strides = kernel_strides(kernel, pitches, channel)
    strides[BATCH], strides[GROUP] = image.strides[:H]
    offset = image.offset - sum(dim.low * pitch for dim, pitch in zip(kernel.window_dims, pitches, strict=True))
    return View(image.buffer, image.dtype, tuple(strides), offset)


def windows(kernel: kernels.WindowKernel, image: View, buffer: SSAValue, full_axes: frozenset[int]) -> TileBuffer:
    """The windows of an NGHWC `image` that lies in `buffer` on chip, without its padding, which the units mask."""
    view = window_view(kernel, image)
    return TileBuffer(view, buffer, buffer, view.strides, view.offset, full_axes)


def padding_mask(kernel: kernels.WindowKernel, backing: SSAValue) -> PaddingMask | None:
    """The mask for a kernel's instructions, or None if no window reaches past the image."""
    padded = [kernel.is_padded(index) for index in SPATIAL_DIMS]
    if not any(padded):
        return None
    (top, bottom), (left, right) = (
        (dim.low, dim.low + size) if is_padded else (0, 1)
        for dim, size, is_padded in zip(kernel.window_dims, kernel.sizes, padded, strict=True)
    )
    units = [unit * is_padded for unit, is_padded in zip(COORDINATE_STRIDES, padded, strict=True)]
    strides = kernel_strides(kernel, units)
    coordinates = TileBuffer.in_place(View(0, kernel.image.dtype, tuple(strides)), backing)
    return PaddingMask(coordinates, isa.Window(left, right, top, bottom))


@dataclass(eq=False, kw_only=True)
class Image(Operand):
    """The image of a window kernel. Its tile is a box of rows, columns and channels, and not of the kernel's axes."""

    kernel: kernels.WindowKernel

    def in_place(self) -> TileBuffer:
        return windows(self.kernel, self.view, self.backing, frozenset(range(DEPTH + 1)))

    def layout(self, sizes: Shape) -> ChipLayout:
        """The on-chip layout of an input tile, with strides for H, W and the channels."""
        box = [*(extent.size for extent in input_extents(self.kernel, sizes)), sizes[self.kernel.channel_axis]]
        return chip_layout(View(0, self.view.dtype, self.view.strides[H:]), box, len(SPATIAL_DIMS), self.hardware)

    def beats(self, sizes: Shape) -> int:
        pixels = math.prod(extent.size for extent in input_extents(self.kernel, sizes))
        return pixels * self.pixel_beats(sizes[self.kernel.channel_axis], self.layout(sizes).strides[1])

    def pixel_beats(self, channels: int, chip_pitch: int) -> int:
        """The beats that load one pixel's `channels`, to a multiple of `chip_pitch` bytes. It need not be aligned."""
        view = self.view
        if view.strides[-1] != view.dtype.size:
            return line_beats(view, -1, channels, self.hardware)
        pitch = math.gcd(view.offset, *view.strides[:-1])
        return run_beats(channels * view.dtype.size, pitch, chip_pitch, self.hardware.bus_bytes)

    def margin(self) -> int:
        if self.on_chip:
            return 0
        kernel = self.kernel
        beyond = [
            max(dim.low, kernel.input_extent(index) - dim.low - kernel.sizes[index])
            for index, dim in enumerate(kernel.window_dims)
        ]
        return sum(size * abs(stride) for size, stride in zip(beyond, self.view.strides[H:], strict=False))

    def declare(self, layer: LayerWriter, sizes: Shape, full_axes: frozenset[int]) -> TileBuffer:
        kernel, view, layout = self.kernel, self.view, self.layout(sizes)
        extents, buffer = input_extents(kernel, sizes), layer.buffer(self.name, self.bank, layout.bytes)
        *chip_pitches, chip_channel = layout.strides
        starts, offset = window_view(kernel, view), 0
        strides = kernel_strides(kernel, chip_pitches, chip_channel)
        for index, (dim, (_, step)) in enumerate(zip(kernel.window_dims, extents, strict=True)):
            for axis in (H + index, KH + index):
                strides[axis] //= step
            if step == 1 and _spans_image(kernel, sizes, index):
                fired("padding not loaded", dim.low > 0)
                full_axes |= {H + index}
                offset -= dim.low * chip_pitches[index]
                starts = replace(starts, offset=starts.offset + dim.low * view.strides[H + index])

        # A load's view has the kernel's axes, which say where the input tile starts, and then the tile's H and W.
        spatial = (step * pitch for (_, step), pitch in zip(extents, view.strides[H:LANE], strict=True))
        loaded = replace(starts, strides=(*starts.strides, *spatial))
        box_strides = *kernel_strides(kernel, (0, 0), chip_channel), *chip_pitches
        box = TileBuffer(loaded, self.backing, buffer, box_strides, full_axes=full_axes)
        staged = View(view.buffer, view.dtype, tuple(strides))
        addressing = staged.strides, offset, full_axes
        return _InputTile(staged, self.backing, buffer, *addressing, kernel=kernel, box=box, extents=extents)


@dataclass(kw_only=True)
class _InputTile(TileBuffer):
    """An input tile on chip, which is loaded as a `box` but addressed by the kernel's axes, as im2col would."""

    kernel: kernels.WindowKernel
    box: TileBuffer
    extents: Sequence[Extent]

    def load(self, writer: LayerWriter, tiles: Tiles, part: Tiles | None = None) -> None:
        """Load the input under `tiles`. A remainder tile fills only a corner of the buffer."""
        tiles = [
            Tile(0, self.kernel.shape[axis]) if axis in self.full_axes and axis < LANE else tile
            for axis, tile in enumerate(tiles)
        ]
        needed = input_extents(self.kernel, [tile.size for tile in tiles])
        spatial = (
            Tile(0, (count - 1) * step // own.step + 1) for (count, step), own in zip(needed, self.extents, strict=True)
        )
        self.box.load(writer, (*tiles, *spatial))
