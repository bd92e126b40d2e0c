"""A convolution and the pool that alone reads it, as one layer.

The convolution is drained a band of rows at a time into the resident bank. While the array makes the next band, the
vector unit pools this one, and moves the rows that the next windows share with it to the top.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Address, Bank
from accy.dialects.tpu.kernels import LANE, H, W
from accy.dialects.views import View
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.blocks import Block
from accy.passes.tpu.tiling.conv import ConvWriter, Plan
from accy.passes.tpu.tiling.conv_plans import ConvTiler
from accy.passes.tpu.tiling.epilogue import ELEMENTS, Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, balanced
from accy.passes.tpu.tiling.pool import pooled
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "pool in the drain")

# How many rows of the pool a band may make.
BANDS = (1, 2, 4, 7)


class Pair(NamedTuple):
    conv: kernels.Conv
    pool: kernels.Pool

    @property
    def shared_rows(self) -> int:
        """Of the convolution, between one row of windows and the next."""
        slide = self.pool.window_dims[0]
        return slide.dilated_size(self.pool.reduce[0]) - slide.stride

    @property
    def can_fuse(self) -> bool:
        """A band may have rows that the convolution does not, which only operands that ignore the row can take."""
        conv, pool, slide = self.conv, self.pool, self.pool.window_dims[0]
        is_whole = pool.image == replace(conv.output, buffer=pool.image.buffer)
        is_whole &= (*pool.shape[:H], *pool.sizes, pool.shape[LANE]) == conv.shape
        by_row = any(view.strides[H] for view in conv.stage_views)
        is_short = conv.input_extent(0) + 2 * self.spare_rows * conv.window_dims[0].stride < isa.WINDOW_SIDE
        return is_whole and is_short and not by_row and 0 <= self.shared_rows <= slide.stride + slide.low

    @property
    def spare_rows(self) -> int:
        pool = self.pool
        return max(pool.window_dims[0].low, pool.input_extent(0) - pool.window_dims[0].low - pool.sizes[0])


class PooledConvTiler:
    def __init__(
        self, pair: Pair, buffers: Sequence[SSAValue], pool_buffers: Sequence[SSAValue], hardware: Hardware, free: range
    ) -> None:
        """`free` is a stretch of the resident bank that nothing else has."""
        self.pair, self.hardware, self.free, self.stride = pair, hardware, free, pair.pool.window_dims[0].stride
        self.conv = ConvTiler(pair.conv, buffers, hardware, kept=True)
        self.epilogue = Epilogue(pair.pool, pool_buffers, hardware)

    def margin(self, plan: Plan) -> int:
        return halo.margin(self.pair.conv, self.pair.spare_rows)

    def candidates(self) -> list[Plan]:
        """None if the pool has work of its own for the accumulators or the operand bank, or if no band fits."""
        conv, pool = self.pair
        if self.epilogue.loaded or len(self.epilogue.passes(from_source=True)) > 1:
            return []
        tiles = [
            (1, 1, rows, balanced(conv.shape[W], max(1, self.conv.most_pixels(width) // rows >> shift)), width)
            for rows in (self.stride * each for each in BANDS if pool.shape[H] % each == 0)
            for width in self.conv.widths(conv.shape[LANE])
            for shift in (0, 1)
        ]
        plans = self.conv.plans(filter(self._fits, dict.fromkeys(tiles)), (True,))
        return self.conv.finalists(plans, self.estimate)

    def _pool_sizes(self, sizes: Shape) -> Shape:
        return 1, 1, sizes[H] // self.stride, self.pair.pool.shape[W], sizes[LANE]

    def _strides(self, sizes: Shape) -> tuple[int, int, int]:
        """Of the band: down, across, and from one channel to the next."""
        size = self.pair.conv.output.dtype.size
        pixel = round_up(sizes[LANE], self.hardware.array) * size
        return pixel * self.pair.conv.shape[W], pixel, size

    def _band_bytes(self, sizes: Shape) -> int:
        return round_up((self.pair.shared_rows + sizes[H]) * self._strides(sizes)[0], self.hardware.line_bytes)

    def _fits(self, sizes: Shape) -> bool:
        result, row = self.epilogue.needs(self._pool_sizes(sizes)).result, self._strides(sizes)[0]
        is_walkable = row // self.hardware.array <= isa.MAX_TRIP_COUNT
        return (
            is_walkable
            and self._band_bytes(sizes) <= len(self.free)
            and 2 * result <= self.hardware.bytes_in(Bank.RESULT)
        )

    def estimate(self, plan: Plan) -> float:
        conv, pool = self.pair
        vectors = math.prod(conv.shape[:H]) * ceil_div(conv.shape[LANE], self.hardware.array)
        moved = pool.shape[H] * self.stride // plan.sizes[H] * self.pair.shared_rows * conv.shape[W]
        pooling = vectors * (math.prod(pool.shape[H:LANE] + pool.reduce) + moved)
        # The tiles of a band share one loop, and so one wait, which for the first of them includes the last pool.
        is_hidden = plan.sizes[W] == conv.shape[W]
        return self.conv.estimate(plan, pooling) if is_hidden else self.conv.estimate(plan) + pooling

    def write(self, layer: LayerWriter, plan: Plan) -> None:
        fired("pool in the drain")
        (conv, pool), sizes, shared = self.pair, plan.sizes, self.pair.shared_rows
        (row, pixel, size), slides = self._strides(sizes), pool.window_dims
        band = layer.buffer("band", Bank.RESIDENT, self._band_bytes(sizes), self.free.start)
        writer = ConvWriter(conv, self.conv.buffers, self.conv.epilogue, layer, plan)
        epilogue = self.epilogue.writer(layer, self._pool_sizes(sizes), from_source=True)
        strides = tuple(halo.walk_strides(pool, (row, pixel), size))
        windows = Block(View(0, conv.output.dtype, strides), band, band, strides, -slides[1].low * pixel)

        def make(outer: tuple[Tile, ...], rows: Tile, filters: Tile, at: int) -> None:
            """Some of the convolution's rows, from row `at` of the band on."""
            place = (0, 0, row, pixel, size), at * row, frozenset([W])
            writer.epilogue.output = Block(conv.output, band, band, *place)
            for columns in layer.tiles(conv.shape[W], sizes[W]):
                writer.tile((*outer, rows, columns, filters))

        for batch in layer.nest(conv.shape[:H], sizes[:H]):
            for filters in layer.tiles(conv.shape[LANE], sizes[LANE]):
                writer.keep_filters(batch, filters)
                if (ahead := shared - slides[0].low) > 0:
                    make(batch, Tile(0, ahead), filters, slides[0].low)
                for rows in layer.tiles(pool.shape[H], sizes[H] // self.stride):
                    make(batch, rows._replace(start=rows.start * self.stride + ahead, size=sizes[H]), filters, shared)
                    taps = (Tile(0, each) for each in pool.reduce)
                    tiles = (*batch, rows, Tile(0, pool.shape[W]), filters, *taps)
                    epilogue.finish(tiles, pooled(pool, windows, tiles))
                    if shared and sizes[H] < pool.shape[H] * self.stride:
                        self._move_up(layer, band, row, sizes[H])

    def _move_up(self, layer: LayerWriter, band: SSAValue, row_bytes: int, rows: int) -> None:
        dtype = self.pair.conv.output.dtype
        strides = self.hardware.array * dtype.size, row_bytes
        job = isa.Vector(
            (row_bytes // strides[0], self.pair.shared_rows),
            stream_at=Address(rows * row_bytes, strides),
            output_at=Address(0, strides),
            from_stream=True,
            stream_bank=Bank.RESIDENT,
            element=ELEMENTS[dtype],
            output_bank=Bank.RESIDENT,
            narrow=dtype.size == 1,
        )
        layer.job(job, [band, band])
