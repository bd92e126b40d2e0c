"""Fuses a window kernel and its only consumer into one layer, in which they share a loop over stripes of rows.

The producer writes a stripe into a rolling buffer in the resident bank. The consumer reads it there, and the vector
unit then moves the halo, the rows that the next windows need too, to the top. Either may be a convolution or a pool.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.isa import Address, Bank, Unit
from accy.dialects.tpu.kernels import DEPTH, KH, KW, LANE, H, W
from accy.dialects.views import View
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.depthwise import window_row_pitch
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tile, balanced_size
from accy.passes.tpu.tiling.loop_nest import LoopNest, Position
from accy.passes.tpu.tiling.planner import Planner
from accy.passes.tpu.tiling.problem import Plan, Problem
from accy.passes.tpu.tiling.streams import Stream, element_of, instruction
from accy.passes.tpu.tiling.tile_buffer import TileBuffer
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "stripes shared")

# The numbers of the consumer's output rows to try for one stripe.
STRIPE_ROWS = (1, 2, 4, 7)


class Edge(NamedTuple):
    """A kernel, and the one whose image is its output."""

    producer: kernels.WindowKernel
    consumer: kernels.WindowKernel

    @property
    def halo_rows(self) -> int:
        """How many of the producer's rows two successive rows of the consumer's windows have in common."""
        dim = self.consumer.window_dims[0]
        return dim.dilated_size(self.consumer.reduce[0]) - dim.stride

    @property
    def spare_rows(self) -> int:
        """How many rows outside the producer's output are computed, because they lie in the consumer's padding."""
        low = self.consumer.window_dims[0].low
        return max(low, self.consumer.input_extent(0) - low - self.consumer.sizes[0])

    @property
    def can_fuse(self) -> bool:
        """Whether the consumer can run on stripes of the producer's output.

        A stripe may have rows outside that output, so the producer can have no other, nor a read that varies by row.
        """
        (producer, consumer), dim = self, self.consumer.window_dims[0]
        is_whole = consumer.views_with_shapes[0] == (
            replace(producer.output, buffer=consumer.image.buffer),
            producer.shape,
        )
        by_row = any(view.strides[H] for view in producer.reads) or bool(producer.more_outputs)
        is_short = producer.input_extent(0) + 2 * self.spare_rows * producer.window_dims[0].stride < isa.WINDOW_SIDE
        return is_whole and is_short and not by_row and 0 <= self.halo_rows <= dim.stride + dim.low


class StripePlanner(Planner):
    """Plans the producer, with tiles as high as a stripe. The consumer's plan follows from the room that is left."""

    def __init__(self, edge: Edge, producer: Problem, consumer: Problem, resident: int) -> None:
        """The stripe goes after the `resident` bytes that values kept between layers take."""
        # The value between the kernels is neither stored nor loaded.
        producer.epilogue.stored, consumer.operands[0].on_chip = [], True
        if edge.producer.tables and edge.consumer.tables:
            producer.epilogue.keeps_table = consumer.epilogue.keeps_table = False
        super().__init__(producer, resident)
        self.edge, self.resident, self.hardware = edge, resident, producer.hardware
        self.consumer = Planner(consumer, resident)
        self.stride, self.spare_rows = edge.consumer.window_dims[0].stride, edge.spare_rows
        # A consumer that reduces over the channels needs them all in each stripe. Any other shares their loop.
        self.shares_lanes = edge.consumer.channel_axis == LANE
        # Whether the consumer is one vector instruction a tile, and so needs no accumulators.
        self._is_direct = consumer.unit is Unit.VECTOR and not consumer.epilogue.program(from_source=True).slots
        # Whether it then leaves the array and the port to the producer, so that its cost is easy to estimate.
        self.is_independent = self._is_direct and producer.unit is Unit.MATRIX and not consumer.epilogue.loaded
        self.consumer_plan = cache(self._consumer_plan)

    def candidates(self) -> list[Plan]:
        """The shortlist, which is empty if no stripe fits."""
        producer, (columns, lanes) = self.problem, self.problem.shape[W:]
        tiles = [
            (1, 1, rows, balanced_size(columns, max(1, producer.most_rows(width) // rows >> shift)), width)
            for rows in (self.stride * each for each in STRIPE_ROWS if self.edge.consumer.shape[H] % each == 0)
            for width in (producer.widths(lanes) if self.shares_lanes else [lanes])
            for shift in (0, 1)
        ]
        fitting = list(filter(self._stripe_fits, dict.fromkeys(tiles)))
        return self.shortlist(
            fitting, lambda tile: filter(self.consumer_plan, self.plans(tile, [producer.lanes_outer]))
        )

    def _consumer_plan(self, plan: Plan) -> Plan | None:
        planner, consumer = self.consumer, self.consumer.problem
        rows, columns = plan.sizes[H] // self.stride, consumer.shape[W]
        lanes = plan.sizes[LANE] if self.shares_lanes else consumer.shape[LANE]
        if not self._is_direct:
            columns = balanced_size(columns, max(1, consumer.most_rows(lanes) // rows))
        tile, stripe = (1, 1, rows, columns, lanes), {Bank.RESIDENT: self.resident + self._stripe_bytes(plan.sizes)}
        if (taken := self.footprints.needs(plan, self.footprints.taken | stripe)) is None:
            return None
        plans = planner.plans_within(tile, [consumer.lanes_outer], taken)
        if not planner.footprints.fits_accumulators(tile):
            plans = [each for each in plans if self._is_direct and consumer.bypasses_accumulators(each.sizes)]
        return min(plans, key=planner.estimate, default=None)

    def _strides(self, sizes: Shape) -> tuple[int, int, int]:
        """The stripe's strides in bytes, along H, W and the channels."""
        size = self.edge.producer.output.dtype.size
        pixel = round_up(sizes[LANE], self.hardware.array) * size
        return window_row_pitch(self.edge.consumer, pixel * self.problem.shape[W], self.hardware), pixel, size

    def _stripe_bytes(self, sizes: Shape) -> int:
        return round_up((self.edge.halo_rows + sizes[H]) * self._strides(sizes)[0], self.hardware.line_bytes)

    def _stripe_fits(self, sizes: Shape) -> bool:
        fits_loop_count = self._strides(sizes)[0] // self.hardware.array <= isa.MAX_TRIP_COUNT
        return fits_loop_count and self._stripe_bytes(sizes) <= self.hardware.reach_bytes

    def estimate(self, plan: Plan) -> float:
        producer, consumer, second = self.problem, self.consumer.problem, self.consumer_plan(plan)
        assert second is not None
        stripes = math.prod(producer.shape[:H]) * consumer.shape[H] * self.stride // plan.sizes[H]
        moves = stripes * self.edge.halo_rows * producer.shape[W] * ceil_div(producer.shape[LANE], self.hardware.array)
        if consumer.unit is Unit.MATRIX:
            # The array waits for the last tile of each stripe to drain.
            waits = stripes * (self.estimator.tile_work(plan.sizes[:KH]).drain + self.estimator.pipeline[Unit.MATRIX])
            return self.estimator.cycles(plan, moves) + self.consumer.estimate(second) + waits
        # A stripe's tiles share one loop and so one wait, which for the first tile includes the previous stripe's pool.
        if plan.sizes[W] == producer.shape[W]:
            return self.estimator.cycles(plan, consumer.peak_cycles + moves)
        return self.estimator.cycles(plan) + (consumer.peak_cycles + moves)

    def macs(self, plan: Plan) -> int:
        return sum(kernel.macs for kernel in self.edge if isinstance(kernel, kernels.Conv))

    def write(self, layer: LayerWriter, plan: Plan) -> None:
        fired("stripes shared")
        (first, second), halo_rows, sizes = self.edge, self.edge.halo_rows, plan.sizes
        (row, pixel, size), (top, left) = self._strides(sizes), (dim.low for dim in second.window_dims)
        stripe = layer.buffer("stripe", Bank.RESIDENT, self._stripe_bytes(sizes), self.resident)
        strides = tuple(halo.kernel_strides(second, (row, pixel), size))
        view, full_axes = View(0, first.output.dtype, strides), frozenset([W, KH, KW, DEPTH])
        consumer_plan = self.consumer_plan(plan)
        assert consumer_plan is not None
        producer = LoopNest(self.problem, plan, layer)
        windows = TileBuffer(view, stripe, stripe, strides, -left * pixel, full_axes)
        consumer = LoopNest(self.consumer.problem, consumer_plan, layer, windows)

        def produce(outside: Position, rows: Tile, at: int) -> None:
            """Compute the producer's `rows` into the stripe, starting at its row `at`."""
            addressing = (0, 0, row, pixel, size), at * row, frozenset([W])
            producer.buffers.epilogue.outputs[0] = TileBuffer(first.output, stripe, stripe, *addressing)
            producer.write((W,), {**outside, H: rows})

        # Only the vector unit writes the stripe, and it does so after the consumer's epilogue, which has waited for
        # every read of the stripe by the array. So the stripe needs no rotation to be overwritten safely.
        for outside in producer.loops(plan.order[: plan.order.index(H)], {}):
            consumer_outside = outside if self.shares_lanes else {**outside, LANE: Tile(0, second.shape[LANE])}
            producer.before_loop(H, outside)
            consumer.before_loop(H, consumer_outside)
            if (ahead := halo_rows - top) > 0:
                produce(outside, Tile(0, ahead), top)
            for rows in layer.tiles(second.shape[H], sizes[H] // self.stride):
                produce(outside, rows._replace(start=rows.start * self.stride + ahead, size=sizes[H]), halo_rows)
                consumer.write((W,), {**consumer_outside, H: rows})
                if halo_rows and sizes[H] < second.shape[H] * self.stride:
                    self._move_halo(layer, stripe, row, sizes[H])

    def _move_halo(self, layer: LayerWriter, stripe: SSAValue, row_bytes: int, rows: int) -> None:
        dtype = self.edge.producer.output.dtype
        strides = self.hardware.array * dtype.size, row_bytes
        halo_rows, top = (Stream(stripe, Address(at, strides), element_of(dtype)) for at in (rows * row_bytes, 0))
        layer.job(*instruction(isa.Vector((row_bytes // strides[0], self.edge.halo_rows)), [halo_rows], top))
