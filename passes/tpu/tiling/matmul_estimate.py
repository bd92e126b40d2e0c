"""An analytical cost model for matmul plans. It only has to rank them well enough to shortlist them."""

import math

from accy.dialects.tpu.isa import WORD_BYTES, Unit
from accy.dialects.tpu.timing import pipeline_cycles
from accy.dialects.views import View
from accy.passes.tpu.tiling.matmul import MatmulPlan, MatmulShape
from accy.support.rounding import ceil_div

# Roughly the words of code for a load, for one matrix instruction, and for a tile's epilogue.
LOAD_WORDS, MATRIX_WORDS, EPILOGUE_WORDS = 6, 7, 14


def estimate(shape: MatmulShape, plan: MatmulPlan) -> float:
    """The cycles of a plan: instruction fetch, plus the busiest unit's work with the pipeline's fill and drain."""
    work = _Work(shape, plan)
    first_loads, last_tile = work.lhs_step + work.rhs_step, work.drain + work.store
    array_bound = first_loads + work.array_time() + last_tile
    load_bound = work.loads() + work.step + last_tile
    outputs = max(work.filled_tiles * work.store, (work.tiles - 1) * work.drain + work.store)
    store_bound = work.first_tile + min(work.step, first_loads) + work.drain + outputs
    return work.code_words() * WORD_BYTES / shape.hardware.bus_bytes + max(array_bound, load_bound, store_bound)


class _Work:
    """The cycles that each unit spends. A tile is an output tile, and a step is one tile of the depth within it."""

    def __init__(self, shape: MatmulShape, plan: MatmulPlan) -> None:
        self.shape, self.plan = shape, plan
        kernel, array = shape.kernel, shape.hardware.array
        self.pipeline = pipeline_cycles(shape.hardware)
        self.live = live = kernel.live if plan.sparse else None
        self.batch = math.prod(shape.extents[: shape.row])
        self.rows, self.columns, depth = rows, columns, _ = shape.extents[shape.row :]
        self.row_tiles, self.column_tiles = ceil_div(rows, plan.rows), ceil_div(columns, plan.columns)
        self.tiles, self.steps = self.batch * self.row_tiles * self.column_tiles, ceil_div(depth, plan.depth)
        self.filled_tiles = self.batch * rows * columns / (plan.rows * plan.columns)

        whole, short = divmod(rows, plan.rows)
        row_cycles = whole * max(plan.rows, array) + (max(short, array) if short else 0)
        passes = len(kernel.products) * ceil_div(columns, array) * ceil_div(depth, array)
        self.matrix = self.batch * row_cycles * passes * (live.share if live else 1)
        self.step = self.matrix / self.tiles / self.steps

        self.lhs_step = 0 if shape.lhs_resident else self._beats(kernel.lhs, plan.rows, plan.depth)
        rhs_lines = (plan.columns, plan.depth) if kernel.transposed else (plan.depth, plan.columns)
        self.rhs_step = self._beats(kernel.rhs, *rhs_lines)
        lhs_share, rhs_share = (1, 1) if live is None else (live.share, 1) if live.lhs else (1, live.share)
        self.lhs_once = self.lhs_step * rows / plan.rows * depth / plan.depth * lhs_share
        self.rhs_once = self.rhs_step * columns / plan.columns * depth / plan.depth * rhs_share
        self.first_tile = self.steps * max(self.lhs_step + self.rhs_step, self.step)

        vectors = plan.rows * ceil_div(plan.columns, array)
        self.drain = len(shape.epilogue.drain) * (vectors + self.pipeline[Unit.VECTOR])
        self.store = self._beats(kernel.output, plan.rows, plan.columns) if shape.epilogue.stored else 0
        # Each run of live tiles has its own load and its own matrix instructions.
        runs = 1.0
        if live:
            cuts = (self.row_tiles if live.lhs else self.column_tiles) * self.steps
            runs = (live.runs + (self.steps - 1) * len(live.groups) * live.share**2) / cuts
        self.step_words = LOAD_WORDS + runs * (LOAD_WORDS + len(kernel.products) * MATRIX_WORDS)

    def _beats(self, view: View, lines: int, length: int) -> int:
        return lines * ceil_div(length * view.dtype.size, self.shape.hardware.bus_bytes)

    def loads(self) -> float:
        plan = self.plan
        lhs = self.lhs_once * (1 if plan.keep_lhs else self.column_tiles)
        rhs = self.rhs_once * (1 if plan.keep_rhs else self.row_tiles)
        operands = sum(
            self._beats(view, plan.rows if view.strides[-2] else 1, plan.columns if view.strides[-1] else 1)
            for view in self.shape.epilogue.loaded
        )
        return self.batch * (lhs + rhs) + self.tiles * operands

    def array_time(self) -> float:
        """The cycles from the array's first row to its last: its own work, or whatever keeps it waiting."""
        issue = self.tiles * (self.steps * self.step_words + EPILOGUE_WORDS)
        # The two accumulator banks ping-pong: one is filled while the other is drained.
        ping_pong = (self.matrix + self.tiles * (self.drain + self.pipeline[Unit.MATRIX])) / 2
        return max(self.matrix + self._warm_up(), issue, ping_pong, self._round_trips())

    def _warm_up(self) -> float:
        """How long the array waits while its operands come in for the first time."""
        plan, first_pass = self.plan, 0.0
        if plan.keep_rhs and not plan.columns_outer:
            first_pass = self.rhs_once + (self.lhs_once - self.matrix / self.batch) / self.row_tiles
        elif plan.keep_lhs and plan.columns_outer:
            first_pass = self.lhs_once + (self.rhs_once - self.matrix / self.batch) / self.column_tiles
        return max(0, first_pass, self.first_tile - self.matrix / self.tiles)

    def _round_trips(self) -> float:
        """The latency bound: each slot is loaded and then used, and only a few slots are in flight at once."""
        plan = self.plan
        streamed = [lhs for lhs, kept in ((True, plan.keep_lhs), (False, plan.keep_rhs)) if not kept]
        if not streamed:
            return 0
        slots = min(3, *(self.shape.slots(plan, lhs=lhs) for lhs in streamed))
        trip = self.lhs_step + self.rhs_step + self.pipeline[Unit.LOAD] + self.step + self.pipeline[Unit.MATRIX]
        return self.tiles * self.steps * trip / slots

    def code_words(self) -> float:
        """The size of the layer's code, in which each peeled or unrolled loop duplicates its body."""
        plan, live = self.plan, self.live
        row_copies = min(self.row_tiles, 1 + (plan.keep_rhs or self.rows % plan.rows > 0))
        column_copies = min(self.column_tiles, 1 + (plan.keep_lhs or self.columns % plan.columns > 0))
        if live is None:
            return row_copies * column_copies * (min(self.steps, 2) * self.step_words + EPILOGUE_WORDS)
        copies = self.row_tiles * column_copies if live.lhs else row_copies * self.column_tiles
        return copies * (self.steps * self.step_words + EPILOGUE_WORDS)
