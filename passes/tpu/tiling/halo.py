"""The input tile of a convolution or a pool: the pixels under an output tile, with the halo that its windows add.

An input tile is loaded as a plain box, padding included. The padding then holds whatever is next to the image in
memory, but is never read: the units mask it by its coordinates, and use the fill value instead.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.kernels import BATCH, GROUP, KH, LANE, H
from accy.dialects.views import View
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, Tiles, balanced_size
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, TileBuffer, chip_layout
from accy.support.rounding import ceil_div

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


def output_tiles(kernel: kernels.WindowKernel, most: int) -> list[tuple[int, int]]:
    """Candidate (H, W) output tiles of at most `most` pixels: whole rows to squares, and small ones for small banks."""
    rows, columns = kernel.shape[H:LANE]
    widths = {balanced_size(columns, min(most, ceil_div(columns, cuts))) for cuts in (1, 2, 3, 4, 8)}
    widths |= {balanced_size(columns, max(1, most >> shift)) for shift in (1, 2, 4)} | {1}
    heights = {width: most // width for width in widths}
    shapes = {
        (balanced_size(rows, max(1, height >> shift)), width)
        for width, height in heights.items()
        for shift in (0, 1, 2, 9)
    }
    return sorted(shapes)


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
        found.append(Extent((outputs * dim.stride + taps * dim.dilation) // step + 1, step))
    return found


def image_layout(kernel: kernels.WindowKernel, sizes: Sequence[int], hardware: Hardware) -> ChipLayout:
    """The on-chip layout of an input tile, with strides for H, W and the channels."""
    box = [*(extent.size for extent in input_extents(kernel, sizes)), sizes[kernel.channel_axis]]
    return chip_layout(View(0, kernel.image.dtype, kernel.image.strides[H:]), box, len(SPATIAL_DIMS), hardware)


def image_beats(kernel: kernels.WindowKernel, sizes: Sequence[int], hardware: Hardware) -> int:
    """Roughly how many cycles an input tile takes to load."""
    view, channels = kernel.image, sizes[kernel.channel_axis]
    run = ceil_div(channels * view.dtype.size, hardware.bus_bytes) if view.strides[-1] == view.dtype.size else channels
    return math.prod(extent.size for extent in input_extents(kernel, sizes)) * run


def margin(kernel: kernels.WindowKernel, spare_rows: int = 0) -> int:
    """How many bytes outside the image's buffer a halo can reach, if `spare_rows` extra output rows are computed."""
    beyond = [
        max(dim.low, kernel.input_extent(index) - dim.low - kernel.sizes[index])
        for index, dim in enumerate(kernel.window_dims)
    ]
    beyond[0] += spare_rows * kernel.window_dims[0].stride
    return sum(size * abs(stride) for size, stride in zip(beyond, kernel.image.strides[H:], strict=False))


def kernel_strides(kernel: kernels.WindowKernel, units: Sequence[int], channel: int = 0) -> list[int]:
    """A stride for each of the kernel's axes, given the strides of one input row, one column and one channel."""
    strides = [0] * len(kernel.shape + kernel.reduce)
    strides[kernel.channel_axis] = channel
    for index, (dim, unit) in enumerate(zip(kernel.window_dims, units, strict=True)):
        strides[H + index], strides[KH + index] = dim.stride * unit, dim.dilation * unit
    return strides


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


class InputTile:
    """The on-chip buffer of an input tile. `tile_buffer` addresses it by the kernel's axes, as im2col would."""

    def __init__(
        self, kernel: kernels.WindowKernel, backing: SSAValue, layer: LayerWriter, bank: Bank, sizes: Sequence[int]
    ) -> None:
        self.kernel, self.layer, self.steps = kernel, layer, [extent.step for extent in input_extents(kernel, sizes)]
        view, layout = kernel.image, image_layout(kernel, sizes, layer.hardware)
        self.buffer = layer.buffer("image", bank, layout.bytes)
        *pitches, channel = view.strides[H:]
        *chip_pitches, chip_channel = layout.strides

        # A load's view has the kernel's axes, which say where the input tile starts, and then the tile's H and W.
        starts = kernel_strides(kernel, pitches, channel)
        starts[BATCH], starts[GROUP] = view.strides[:H]
        offset = view.offset - sum(dim.low * pitch for dim, pitch in zip(kernel.window_dims, pitches, strict=True))
        spatial = (step * pitch for step, pitch in zip(self.steps, pitches, strict=True))
        loaded = View(view.buffer, view.dtype, (*starts, *spatial), offset)
        chip_strides = (*kernel_strides(kernel, (0, 0), chip_channel), *chip_pitches)
        self._box = TileBuffer(loaded, backing, self.buffer, chip_strides)

        strides = kernel_strides(kernel, chip_pitches, chip_channel)
        for index, step in enumerate(self.steps):
            for axis in (H + index, KH + index):
                strides[axis] //= step
        windows = View(view.buffer, view.dtype, tuple(strides))
        self.tile_buffer = TileBuffer(windows, backing, self.buffer, windows.strides)

    def load(self, tiles: Tiles) -> None:
        """Load the input under `tiles`. A remainder tile fills only a corner of the buffer."""
        needed = input_extents(self.kernel, [tile.size for tile in tiles])
        spatial = (
            Tile(0, (count - 1) * step // own + 1) for (count, step), own in zip(needed, self.steps, strict=True)
        )
        self.layer.rotate(self.buffer)
        self._box.load(self.layer, (*tiles, *spatial))
