"""The tiling problem of a depthwise convolution, in the array's depthwise mode.

One pass of the array covers a few rows and columns of the filter. It reads a pixel of each of those rows in every
cycle, and slides along W, so its columns must be as far apart in the image as its successive outputs are. A stride or a
dilation along W is therefore split into phases (a polyphase decomposition), and a larger filter takes several passes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.kernels import KH, KW, LANE, H, W
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.conv import FilterProblem
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.layer_writer import Tiles
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Buffers, Reuse
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, HardwareLoop
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "depthwise taps in phases", "depthwise outputs in phases")


class Chunks(NamedTuple):
    """`repeats` equal chunks of an axis, of which the first begins at `start`."""

    start: int
    size: int
    repeats: int


def _chunks(extent: int, size: int) -> list[Chunks]:
    """An axis in chunks of `size`, and a shorter one for any remainder."""
    whole, rest = divmod(extent, size)
    return [each for each in (Chunks(0, size, whole), Chunks(whole * size, rest, 1)) if each.size and each.repeats]


def _phases(extent: int, period: int) -> list[Chunks]:
    """The phases of an axis, each of which is every `period`th index from its start. The first ones may be longer."""
    size, longer = divmod(extent, period)
    options = Chunks(0, size + 1, longer), Chunks(longer, size, period - longer)
    return [each for each in options if each.size and each.repeats]


def window_row_pitch(kernel: kernels.WindowKernel, row_bytes: int, hardware: Hardware) -> int:
    """The pitch for image rows of `row_bytes`: an odd number of vectors, if the array is to read several at once."""
    gathers = isinstance(kernel, kernels.Depthwise) and kernel.reduce[0] > 1 and kernel.image.dtype.size == 1
    return row_bytes | hardware.array if gathers else row_bytes


def _rows_at_once(kernel: kernels.Conv, pitch: int, hardware: Hardware) -> int:
    """How many rows that are `pitch` bytes apart lie in different columns of a scratchpad line."""
    if kernel.image.dtype.size > 1:
        return 1
    return min(isa.DEPTHWISE_ROWS, hardware.line_bytes // math.gcd(pitch, hardware.line_bytes))


def is_faster_loaded(kernel: kernels.Depthwise, hardware: Hardware) -> bool:
    """Whether loading each window's rows beats reading them in place, where a dilation puts them in one column."""
    (rows, columns), (down, across) = kernel.reduce, kernel.window_dims
    in_place, loaded = (
        ceil_div(rows, _rows_at_once(kernel, pitch, hardware)) * ceil_div(columns, hardware.array // isa.DEPTHWISE_ROWS)
        for pitch in (down.dilation * hardware.array, hardware.array)
    )
    return in_place > max(loaded, rows * across.stride * ceil_div(hardware.array, hardware.bus_bytes))


@dataclass(eq=False, kw_only=True)
class _Image(halo.Image):
    def layout(self, sizes: Shape) -> ChipLayout:
        (rows, _), (columns, _) = halo.input_extents(self.kernel, sizes)
        hardware, size = self.hardware, self.view.dtype.size
        pixel = hardware.row_pitch(round_up(sizes[LANE], hardware.array) * size)
        row = window_row_pitch(self.kernel, columns * pixel, hardware)
        return ChipLayout((row, pixel, size), round_up(rows * row, hardware.line_bytes))


class DepthwiseProblem(FilterProblem):
    def __init__(self, kernel: kernels.Depthwise, epilogue: Epilogue) -> None:
        hardware, (down, across) = epilogue.hardware, kernel.window_dims
        image, weights = (epilogue.buffers[view.buffer] for view in (kernel.image, kernel.weights))
        operands = (
            _Image("image", Bank.LHS, kernel.image, image, hardware, lane=LANE, kernel=kernel),
            Operand("weights", Bank.RHS, kernel.weights, weights, hardware, lane=LANE, invariant=(H, W)),
        )
        # A pass takes every `tap_period`th tap, for every `output_period`th output.
        self.columns, common = hardware.array // isa.DEPTHWISE_ROWS, math.gcd(across.stride, across.dilation)
        self.tap_period, self.output_period = across.stride // common, across.dilation // common
        if self.columns == 1 or kernel.reduce[1] <= self.tap_period:
            self.columns = self.tap_period = self.output_period = 1
        super().__init__(kernel, epilogue, operands)
        self.reduction_tiles = [[taps] for taps in halo.window_tiles(kernel)]

        # A tile that is loaded leaves out the rows that no window reads.
        pitch = kernel.image.strides[H] if operands[0].on_chip else hardware.array
        skipped = 1 if operands[0].on_chip else math.gcd(down.stride, down.dilation)
        rows = _rows_at_once(kernel, down.dilation // skipped * pitch, hardware)
        widths = [chunks.size for chunks in self._column_chunks(kernel.reduce[1]) for _ in range(chunks.repeats)]
        self.set_passes(ceil_div(kernel.reduce[0], rows) * len(widths))
        self.lead = self.output_period * (sum(widths) / len(widths) - 1)

    @property
    def vector_axes(self) -> set[int]:
        return {LANE}

    def orders(self, tile: Shape) -> Sequence[Shape]:
        return [self.lanes_outer]

    def reuses(self, sizes: Shape, order: Shape) -> Sequence[Sequence[Reuse]]:
        is_stationary = order == self.lanes_outer and sizes[KH:] == self.reduce
        return [Reuse.NONE], [Reuse.HOISTED if is_stationary else Reuse.NONE]

    def _column_chunks(self, taps: int) -> Iterator[Chunks]:
        """The filter's columns, in the chunks that a pass takes. Those of one chunk are `tap_period` apart."""
        for phase in range(min(self.tap_period, taps)):
            for chunks in _chunks(ceil_div(taps - phase, self.tap_period), self.columns):
                yield chunks._replace(start=phase + chunks.start * self.tap_period)

    def instruction(self, buffers: Buffers, tiles: Tiles, part: Tiles, *, accumulate: bool) -> None:
        fired("depthwise taps in phases", self.tap_period > 1)
        fired("depthwise outputs in phases", self.output_period > 1)
        row_chunks = _chunks(tiles[KH].size, _rows_at_once(self.kernel, buffers.operands[0].strides[KH], self.hardware))
        for number, (rows, columns) in enumerate(product(row_chunks, self._column_chunks(tiles[KW].size))):
            for outputs in _phases(tiles[W].size, self.output_period):
                self._passes(buffers, tiles, outputs, rows, columns, accumulate=accumulate or number > 0)

    def _passes(
        self, buffers: Buffers, tiles: Tiles, outputs: Chunks, rows: Chunks, columns: Chunks, *, accumulate: bool
    ) -> None:
        (image, weights), array, lead = buffers.operands, self.hardware.array, columns.size - 1
        starts = {W: outputs.start, KH: rows.start, KW: columns.start}
        part = [tile._replace(start=tile.start + starts.get(axis, 0)) for axis, tile in enumerate(tiles)]
        pixels, reduced, channels = (
            [loop for loop in loops if loop.count > 1]
            for loops in (
                [HardwareLoop(W, outputs.repeats), HardwareLoop(H, tiles[H].size)],
                [
                    HardwareLoop(KW, columns.repeats, columns.size * self.tap_period),
                    HardwareLoop(KH, rows.repeats, rows.size),
                ],
                [HardwareLoop(LANE, ceil_div(tiles[LANE].size, array), array)],
            )
        )
        slide = HardwareLoop(W, lead + outputs.size, self.output_period)
        job = self.matrix(buffers, tiles, part, [slide, *pixels], reduced, channels)
        # The steps that fill the window come before the first output, and write nothing.
        first_step = job.accumulator.offset - lead * self.output_period * buffers.accumulator.strides[W]
        job = replace(
            job,
            accumulator=job.accumulator._replace(offset=first_step),
            depthwise=True,
            filter_rows=rows.size,
            filter_columns=columns.size,
        )
        if lead:
            # The same distance as between outputs, but a tile of one output has no stride for those.
            taps = HardwareLoop(KW, slide.count, self.tap_period)
            lhs = image.address(tiles, [taps, *pixels, *reduced, *channels], part)
            job = replace(job, lhs=lhs, rhs_pitch=weights.strides[KW] * self.tap_period)
        if rows.size > 1:
            step = self.kernel.window_dims[0].dilation * self.kernel.is_padded(0)
            job = replace(job, lhs_row_pitch=image.strides[KH], rhs_row_pitch=weights.strides[KH], window_row_step=step)
        self.emit(buffers, job, accumulate=accumulate)
