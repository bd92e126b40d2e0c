"""Fuses a convolution and the pool that is its only consumer into one layer.

The convolution writes a stripe of rows at a time into the resident bank. While the array computes the next stripe, the
vector unit pools this one, and then moves the halo, the rows that the next windows need too, to the top.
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
from accy.passes.tpu.tiling.conv import ConvPlan, ConvWriter
from accy.passes.tpu.tiling.conv_plans import ConvTiler
from accy.passes.tpu.tiling.epilogue import ELEMENTS, Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, balanced_size
from accy.passes.tpu.tiling.pool import max_over_window
from accy.passes.tpu.tiling.tile_buffer import TileBuffer
from accy.passes.tpu.tiling.tiler import Tiler
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "pool fused")

# The numbers of the pool's output rows to try for one stripe.
STRIPE_ROWS = (1, 2, 4, 7)


class ConvPool(NamedTuple):
    conv: kernels.Conv
    pool: kernels.Pool

    @property
    def halo_rows(self) -> int:
        """How many rows of the convolution's output two successive rows of pooling windows have in common."""
        dim = self.pool.window_dims[0]
        return dim.dilated_size(self.pool.reduce[0]) - dim.stride

    @property
    def can_fuse(self) -> bool:
        """Whether the pool can run on stripes of the convolution's output.

        A stripe may include rows outside that output, so no operand of the convolution's epilogue may vary by row.
        """
        conv, pool, dim = self.conv, self.pool, self.pool.window_dims[0]
        is_whole = pool.image == replace(conv.output, buffer=pool.image.buffer)
        is_whole &= (*pool.shape[:H], *pool.sizes, pool.shape[LANE]) == conv.shape
        by_row = any(view.strides[H] for view in conv.stage_views)
        is_short = conv.input_extent(0) + 2 * self.spare_rows * conv.window_dims[0].stride < isa.WINDOW_SIDE
        return is_whole and is_short and not by_row and 0 <= self.halo_rows <= dim.stride + dim.low

    @property
    def spare_rows(self) -> int:
        """How many rows outside the convolution's output are computed, because they lie in the pool's padding."""
        pool = self.pool
        return max(pool.window_dims[0].low, pool.input_extent(0) - pool.window_dims[0].low - pool.sizes[0])


class ConvPoolTiler(Tiler[ConvPlan]):
    def __init__(
        self,
        pair: ConvPool,
        buffers: Sequence[SSAValue],
        pool_buffers: Sequence[SSAValue],
        hardware: Hardware,
        free: range,
    ) -> None:
        """`free` is an unused address range of the resident bank, for the stripe."""
        self.pair, self.hardware, self.free, self.stride = pair, hardware, free, pair.pool.window_dims[0].stride
        self.conv = ConvTiler(pair.conv, buffers, hardware, output_on_chip=True)
        self.epilogue = Epilogue(pair.pool, pool_buffers, hardware)

    def macs(self, plan: ConvPlan) -> int:
        return self.pair.conv.macs

    def margin(self) -> int:
        return halo.margin(self.pair.conv, self.pair.spare_rows)

    def candidates(self) -> list[ConvPlan]:
        """The shortlist. It is empty if the pool's epilogue needs accumulators or operands, or if no stripe fits."""
        conv, pool = self.pair
        if self.epilogue.loaded or len(self.epilogue.passes(from_source=True)) > 1:
            return []
        tiles = [
            (1, 1, rows, balanced_size(conv.shape[W], max(1, self.conv.max_pixels(width) // rows >> shift)), width)
            for rows in (self.stride * each for each in STRIPE_ROWS if pool.shape[H] % each == 0)
            for width in self.conv.widths(conv.shape[LANE])
            for shift in (0, 1)
        ]
        plans = self.conv.plans(filter(self._fits, dict.fromkeys(tiles)), (True,))
        return self.conv.shortlist(plans, self.estimate)

    def _pool_sizes(self, sizes: Shape) -> Shape:
        return 1, 1, sizes[H] // self.stride, self.pair.pool.shape[W], sizes[LANE]

    def _strides(self, sizes: Shape) -> tuple[int, int, int]:
        """The stripe's strides in bytes, along H, W and the channels."""
        size = self.pair.conv.output.dtype.size
        pixel = round_up(sizes[LANE], self.hardware.array) * size
        return pixel * self.pair.conv.shape[W], pixel, size

    def _stripe_bytes(self, sizes: Shape) -> int:
        return round_up((self.pair.halo_rows + sizes[H]) * self._strides(sizes)[0], self.hardware.line_bytes)

    def _fits(self, sizes: Shape) -> bool:
        result, row = self.epilogue.footprint(self._pool_sizes(sizes)).result, self._strides(sizes)[0]
        fits_loop_count = row // self.hardware.array <= isa.MAX_TRIP_COUNT
        return (
            fits_loop_count
            and self._stripe_bytes(sizes) <= len(self.free)
            and 2 * result <= self.hardware.bytes_in(Bank.RESULT)
        )

    def estimate(self, plan: ConvPlan) -> float:
        conv, pool = self.pair
        vectors = math.prod(conv.shape[:H]) * ceil_div(conv.shape[LANE], self.hardware.array)
        moved = pool.shape[H] * self.stride // plan.sizes[H] * self.pair.halo_rows * conv.shape[W]
        pooling = vectors * (math.prod(pool.shape[H:LANE] + pool.reduce) + moved)
        # A stripe's tiles share one loop and so one wait, which for the first tile includes the previous pooling.
        is_hidden = plan.sizes[W] == conv.shape[W]
        return self.conv.estimate(plan, pooling) if is_hidden else self.conv.estimate(plan) + pooling

    def write(self, layer: LayerWriter, plan: ConvPlan) -> None:
        fired("pool fused")
        (conv, pool), sizes, halo_rows = self.pair, plan.sizes, self.pair.halo_rows
        (row, pixel, size), window_dims = self._strides(sizes), pool.window_dims
        stripe = layer.buffer("stripe", Bank.RESIDENT, self._stripe_bytes(sizes), self.free.start)
        writer = ConvWriter(conv, self.conv.buffers, self.conv.epilogue, layer, plan)
        epilogue = self.epilogue.writer(layer, self._pool_sizes(sizes), from_source=True)
        strides = tuple(halo.kernel_strides(pool, (row, pixel), size))
        windows = TileBuffer(View(0, conv.output.dtype, strides), stripe, stripe, strides, -window_dims[1].low * pixel)

        def convolve(outer: tuple[Tile, ...], rows: Tile, filters: Tile, at: int) -> None:
            """Compute `rows` of the convolution into the stripe, starting at its row `at`."""
            addressing = (0, 0, row, pixel, size), at * row, frozenset([W])
            writer.epilogue.output = TileBuffer(conv.output, stripe, stripe, *addressing)
            for columns in layer.tiles(conv.shape[W], sizes[W]):
                writer.tile((*outer, rows, columns, filters))

        for batch in layer.nest(conv.shape[:H], sizes[:H]):
            for filters in layer.tiles(conv.shape[LANE], sizes[LANE]):
                writer.keep_filters(batch, filters)
                if (ahead := halo_rows - window_dims[0].low) > 0:
                    convolve(batch, Tile(0, ahead), filters, window_dims[0].low)
                for rows in layer.tiles(pool.shape[H], sizes[H] // self.stride):
                    conv_rows = rows._replace(start=rows.start * self.stride + ahead, size=sizes[H])
                    convolve(batch, conv_rows, filters, halo_rows)
                    taps = (Tile(0, each) for each in pool.reduce)
                    tiles = (*batch, rows, Tile(0, pool.shape[W]), filters, *taps)
                    epilogue.finish(tiles, max_over_window(pool, windows, tiles))
                    if halo_rows and sizes[H] < pool.shape[H] * self.stride:
                        self._move_halo(layer, stripe, row, sizes[H])

    def _move_halo(self, layer: LayerWriter, stripe: SSAValue, row_bytes: int, rows: int) -> None:
        dtype = self.pair.conv.output.dtype
        strides = self.hardware.array * dtype.size, row_bytes
        job = isa.Vector(
            (row_bytes // strides[0], self.pair.halo_rows),
            stream_at=Address(rows * row_bytes, strides),
            output_at=Address(0, strides),
            from_stream=True,
            stream_bank=Bank.RESIDENT,
            element=ELEMENTS[dtype],
            output_bank=Bank.RESIDENT,
            narrow=dtype.size == 1,
        )
        layer.job(job, [stripe, stripe])
