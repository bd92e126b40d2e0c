"""The part of an image that a tile of windows meets: how it lies on chip, and how it gets there.

It is loaded as a plain box, pads and all. What the pads bring from the memory around is never read, since the units
bound their walks.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.kernels import BATCH, GROUP, KH, LANE, H
from accy.dialects.views import View
from accy.passes.tpu.tiling.blocks import Block, ChipLayout, lay_out
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, Tiles, balanced
from accy.support.rounding import ceil_div

SIDES = (0, 1)
# What a step down, and a step across, add to a window's coordinates.
WINDOW_UNITS = (isa.WINDOW_SIDE, 1)


class Extent(NamedTuple):
    """Of a box along one side: so many places, `step` apart in the image."""

    places: int
    step: int


def pixel_tiles(kernel: kernels.WindowKernel, most: int) -> list[tuple[int, int]]:
    """Some shapes of at most `most` outputs, from whole rows to squares, and small ones for small banks."""
    rows, columns = kernel.shape[H:LANE]
    widths = {balanced(columns, min(most, ceil_div(columns, cuts))) for cuts in (1, 2, 3, 4, 8)}
    widths |= {balanced(columns, max(1, most >> shift)) for shift in (1, 2, 4)} | {1}
    heights = {width: most // width for width in widths}
    shapes = {
        (balanced(rows, max(1, tall >> shift)), width) for width, tall in heights.items() for shift in (0, 1, 2, 9)
    }
    return sorted(shapes)


def tap_tiles(kernel: kernels.WindowKernel) -> list[tuple[int, int]]:
    """All the taps, and then ever fewer."""
    rows, columns = kernel.reduce[:2]
    halved = [[balanced(size, max(1, size >> shift)) for shift in range(size.bit_length())] for size in (rows, columns)]
    return [*((each, columns) for each in halved[0]), *((1, each) for each in halved[1][1:])]


def extents(kernel: kernels.WindowKernel, sizes: Sequence[int]) -> list[Extent]:
    """For tiles of `sizes`. Places that no window meets are left out where that keeps the box regular."""
    found = []
    for side, slide in enumerate(kernel.window_dims):
        outputs, taps = sizes[H + side] - 1, sizes[KH + side] - 1
        step = math.gcd(slide.stride * bool(outputs), slide.dilation * bool(taps)) or 1
        found.append(Extent((outputs * slide.stride + taps * slide.dilation) // step + 1, step))
    return found


def image_layout(kernel: kernels.WindowKernel, sizes: Sequence[int], hardware: Hardware) -> ChipLayout:
    """With strides for the box's two sides and its channels."""
    box = [*(extent.places for extent in extents(kernel, sizes)), sizes[kernel.channel_axis]]
    return lay_out(View(0, kernel.image.dtype, kernel.image.strides[H:]), box, len(SIDES), hardware)


def image_beats(kernel: kernels.WindowKernel, sizes: Sequence[int], hardware: Hardware) -> int:
    """About how long a box takes to load."""
    view, channels = kernel.image, sizes[kernel.channel_axis]
    run = ceil_div(channels * view.dtype.size, hardware.bus_bytes) if view.strides[-1] == view.dtype.size else channels
    return math.prod(extent.places for extent in extents(kernel, sizes)) * run


def margin(kernel: kernels.WindowKernel, spare_rows: int = 0) -> int:
    """How far outside the image's buffer a box can reach, if that many rows of outputs too many are made."""
    beyond = [
        max(slide.low, kernel.input_extent(side) - slide.low - kernel.sizes[side])
        for side, slide in enumerate(kernel.window_dims)
    ]
    beyond[0] += spare_rows * kernel.window_dims[0].stride
    return sum(places * abs(stride) for places, stride in zip(beyond, kernel.image.strides[H:], strict=False))


def walk_strides(kernel: kernels.WindowKernel, units: Sequence[int], channel: int = 0) -> list[int]:
    """For each of the kernel's axes, from what one place down, one across and one channel are worth."""
    strides = [0] * len(kernel.shape + kernel.reduce)
    strides[kernel.channel_axis] = channel
    for side, (slide, unit) in enumerate(zip(kernel.window_dims, units, strict=True)):
        strides[H + side], strides[KH + side] = slide.stride * unit, slide.dilation * unit
    return strides


def window_of(kernel: kernels.WindowKernel, home: SSAValue) -> tuple[Block | None, dict[str, Any]]:
    """The coordinates that an instruction walks, and the fields that bound them. An image with no pads has neither."""
    padded = [kernel.is_padded(side) for side in SIDES]
    if not any(padded):
        return None, {}
    (top, bottom), (left, right) = (
        (slide.low, slide.low + size) if is_padded else (0, 1)
        for slide, size, is_padded in zip(kernel.window_dims, kernel.sizes, padded, strict=True)
    )
    strides = walk_strides(kernel, [unit * is_padded for unit, is_padded in zip(WINDOW_UNITS, padded, strict=True)])
    window = Block.in_place(View(0, kernel.image.dtype, tuple(strides)), home)
    return window, {"bounded": True, "bounds": isa.Window(left, right, top, bottom)}


class Image:
    def __init__(
        self, kernel: kernels.WindowKernel, home: SSAValue, layer: LayerWriter, bank: Bank, sizes: Sequence[int]
    ) -> None:
        self.kernel, self.layer, self.steps = kernel, layer, [extent.step for extent in extents(kernel, sizes)]
        view, layout = kernel.image, image_layout(kernel, sizes, layer.hardware)
        self.buffer = layer.buffer("image", bank, layout.bytes)
        *pitches, channel = view.strides[H:]
        *chip_pitches, chip_channel = layout.strides

        # A load sees the kernel's axes, which say where the box starts, and then the box's two sides.
        starts = walk_strides(kernel, pitches, channel)
        starts[BATCH], starts[GROUP] = view.strides[:H]
        offset = view.offset - sum(slide.low * pitch for slide, pitch in zip(kernel.window_dims, pitches, strict=True))
        sides = (step * pitch for step, pitch in zip(self.steps, pitches, strict=True))
        loaded = View(view.buffer, view.dtype, (*starts, *sides), offset)
        self._box = Block(loaded, home, self.buffer, (*walk_strides(kernel, (0, 0), chip_channel), *chip_pitches))

        strides = walk_strides(kernel, chip_pitches, chip_channel)
        for side, step in enumerate(self.steps):
            for axis in (H + side, KH + side):
                strides[axis] //= step
        self.block = Block(View(view.buffer, view.dtype, tuple(strides)), home, self.buffer, tuple(strides))

    def load(self, tiles: Tiles) -> None:
        """A short tile's box is a corner of a whole one's."""
        needed = extents(self.kernel, [tile.size for tile in tiles])
        sides = (Tile(0, (count - 1) * step // own + 1) for (count, step), own in zip(needed, self.steps, strict=True))
        self.layer.rotate(self.buffer)
        self._box.load(self.layer, (*tiles, *sides))
