"""Chooses how to tile a matrix product: the plans that fit, ranked by a quick estimate of their cycles."""

import heapq
import math
from collections.abc import Iterator
from itertools import product

from accy.dialects.tpu.isa import AXIS_COUNT, Bank, Unit
from accy.dialects.tpu.kernels import View
from accy.dialects.tpu.timing import pipeline_cycles
from accy.passes.tpu.tiling.matmul import MatmulShape, MatmulWriter, Plan
from accy.passes.tpu.tiling.nest import LayerWriter, balanced
from accy.support.rounding import ceil_div, round_up

# How many of the best plans by the estimate go on to the exact model.
FINALISTS = 5
SPARSE_FINALISTS = 2
# Tile sizes to try, in vectors.
VECTORS = (1, 2, 3, 4, 6, 8, 16, 32, 64)
# Roughly the words of code for a load, for one matrix instruction, and for a tile's epilogue.
LOAD_WORDS, MATRIX_WORDS, EPILOGUE_WORDS = 6, 7, 14


class MatmulTiler(MatmulShape):
    def write(self, layer: LayerWriter, plan: Plan) -> None:
        MatmulWriter(self, layer, plan).write()

    def default_plan(self) -> Plan:
        """Four vectors each way, with the longest side halved until two of each tile fit."""
        array = self.hardware.array
        sizes = [min(extent, 4 * array) for extent in self.extents[self.row :]]
        while True:
            plan = Plan(sizes[0], sizes[1], sizes[2])
            floors = (1, array, array)
            shrinkable = [axis for axis in range(3) if sizes[axis] > floors[axis]]
            if not shrinkable or (
                self._sums_fit(plan) and self._slots(plan, lhs=True) > 1 and self._slots(plan, lhs=False) > 1
            ):
                return plan._replace(sparse=self._can_skip(plan))
            axis = max(shrinkable, key=lambda axis: sizes[axis])
            sizes[axis] = round_up(sizes[axis] // 2, floors[axis])

    def candidates(self) -> list[Plan]:
        plans = list(self._plans()) or [self.default_plan()._replace(sparse=False)]
        sparse = [plan._replace(sparse=True) for plan in plans if self._can_skip(plan)]
        return heapq.nsmallest(FINALISTS, plans, self._estimate) + heapq.nsmallest(
            SPARSE_FINALISTS, sparse, self._estimate
        )

    def _can_skip(self, plan: Plan) -> bool:
        live = self.kernel.live
        if live is None or not live.lhs:
            return live is not None
        return plan.rows % self.hardware.array == 0 or plan.rows == self.extents[self.row]

    def _sums_fit(self, plan: Plan) -> bool:
        needs, capacity = self.epilogue.needs(self.sizes(plan)), self.hardware.bytes_in
        return (
            needs.accumulator <= capacity(Bank.ACCUMULATOR)
            and 2 * needs.operand <= capacity(Bank.OPERAND)
            and 2 * needs.result <= capacity(Bank.RESULT)
        )

    def _slots(self, plan: Plan, *, lhs: bool) -> int:
        if lhs and self.lhs_resident:
            return 3
        return self.hardware.bytes_in(Bank.LHS if lhs else Bank.RHS) // self.layout(plan, lhs=lhs).bytes

    def _plans(self) -> Iterator[Plan]:
        array = self.hardware.array
        rows, columns, depth = self.extents[self.row :]
        batched = math.prod(self.extents[: self.row]) > 1

        def options(extent: int) -> list[int]:
            return sorted({balanced(extent, min(vectors * array, AXIS_COUNT), array) for vectors in VECTORS})

        row_options = {*options(rows), *(balanced(rows, size) for size in (*options(rows), 2, array // 2))}
        for tile_rows, tile_columns in product(sorted(row_options), options(columns)):
            if not self._sums_fit(Plan(tile_rows, tile_columns, array)):
                continue
            many_rows, many_columns = tile_rows < rows, tile_columns < columns
            for columns_outer in (False, True)[: 1 + (many_rows and many_columns)]:
                base = Plan(tile_rows, tile_columns, array, columns_outer, keep_lhs=True, keep_rhs=True)
                # A kept block that is filled again must leave room for its successor.
                refills_lhs = batched or (many_rows and not columns_outer)
                refills_rhs = batched or (many_columns and columns_outer)
                can_keep_lhs = (
                    many_columns and not self.lhs_resident and self._slots(base, lhs=True) > refills_lhs
                )
                can_keep_rhs = many_rows and self._slots(base, lhs=False) > refills_rhs
                for tile_depth in options(depth):
                    streamed = Plan(tile_rows, tile_columns, tile_depth, columns_outer)
                    for keep_lhs, keep_rhs in product(
                        [False] * (self._slots(streamed, lhs=True) > 1) + [True] * can_keep_lhs,
                        [False] * (self._slots(streamed, lhs=False) > 1) + [True] * can_keep_rhs,
                    ):
                        yield streamed._replace(keep_lhs=keep_lhs, keep_rhs=keep_rhs)

    def _beats(self, view: View, lines: int, length: int) -> int:
        """The cycles to move `lines` runs of `length` elements."""
        return lines * ceil_div(length * view.dtype.size, self.hardware.bus_bytes)

    def _estimate(self, plan: Plan) -> float:
        """The busiest unit's work, plus the time before it can start and after it has ended."""
        kernel, array = self.kernel, self.hardware.array
        batch = math.prod(self.extents[: self.row])
        rows, columns, depth = self.extents[self.row :]
        row_tiles, column_tiles = ceil_div(rows, plan.rows), ceil_div(columns, plan.columns)
        depth_tiles, tiles = ceil_div(depth, plan.depth), batch * row_tiles * column_tiles
        live = kernel.live if plan.sparse else None
        share = live.share if live else 1.0
        pipeline, limbs = pipeline_cycles(self.hardware), len(kernel.products)

        whole, short = divmod(rows, plan.rows)
        row_cycles = whole * max(plan.rows, array) + (max(short, array) if short else 0)
        matrix = batch * share * limbs * row_cycles * ceil_div(columns, array) * ceil_div(depth, array)

        lhs_tile = 0 if self.lhs_resident else self._beats(kernel.lhs, plan.rows, plan.depth)
        rhs_tile = self._beats(
            kernel.rhs, *((plan.columns, plan.depth) if kernel.transposed else (plan.depth, plan.columns))
        )
        lhs_once = lhs_tile * rows / plan.rows * depth / plan.depth * (share if live and live.lhs else 1)
        rhs_once = (
            rhs_tile * columns / plan.columns * depth / plan.depth * (share if live and not live.lhs else 1)
        )
        operands = sum(
            self._beats(view, plan.rows if view.strides[-2] else 1, plan.columns if view.strides[-1] else 1)
            for view in self.epilogue.loaded
        )
        loads = batch * (
            lhs_once * (1 if plan.keep_lhs else column_tiles) + rhs_once * (1 if plan.keep_rhs else row_tiles)
        )
        loads += tiles * operands

        drain = len(self.epilogue.drain) * (plan.rows * ceil_div(plan.columns, array) + pipeline[Unit.VECTOR])
        store = self._beats(kernel.output, plan.rows, plan.columns) if self.epilogue.stored else 0
        filled = rows * columns / (plan.rows * plan.columns) * batch

        step_words = 2 * LOAD_WORDS + limbs * MATRIX_WORDS * (
            ceil_div(plan.rows if live.lhs else plan.columns, array) if live else 1
        )
        issue = tiles * (depth_tiles * step_words + EPILOGUE_WORDS)
        row_copies = (
            row_tiles if live and live.lhs else 1 + (row_tiles > 1 and (plan.keep_rhs or bool(short)))
        )
        column_copies = (
            column_tiles
            if live and not live.lhs
            else 1 + (column_tiles > 1 and (plan.keep_lhs or columns % plan.columns > 0))
        )
        code = (
            row_copies
            * column_copies
            * ((depth_tiles if live else min(depth_tiles, 2)) * step_words + EPILOGUE_WORDS)
        )

        # While an operand is still coming in for the first time, loads may be what holds the array up.
        first_lap = (
            rhs_once + lhs_once / row_tiles if plan.keep_rhs and not plan.columns_outer else 0
        ) - matrix / batch / row_tiles
        if plan.keep_lhs and plan.columns_outer:
            first_lap = lhs_once + rhs_once / column_tiles - matrix / batch / column_tiles
        first_tile = max((lhs_tile + rhs_tile) * depth_tiles, matrix / tiles)
        step = matrix / tiles / depth_tiles
        # With too little in flight, each hand-over between units shows as a gap.
        lead = min(
            3,
            *(
                3 if keep else self._slots(plan, lhs=lhs)
                for lhs, keep in ((True, plan.keep_lhs), (False, plan.keep_rhs))
            ),
        )
        round_trip = (
            tiles
            * depth_tiles
            * (lhs_tile + rhs_tile + step + pipeline[Unit.LOAD] + pipeline[Unit.MATRIX])
            / lead
        )
        hand_over = tiles * (matrix / tiles + drain + pipeline[Unit.MATRIX]) / 2
        busy = max(
            matrix + max(0, first_lap, first_tile - matrix / tiles),
            issue,
            hand_over,
            0 if plan.keep_lhs and plan.keep_rhs else round_trip,
        )
        return code * 16 / self.hardware.bus_bytes + max(
            lhs_tile + rhs_tile + busy + drain + store,
            loads + step + drain + store,
            first_tile
            + min(step, lhs_tile + rhs_tile)
            + drain
            + max(filled * store, (tiles - 1) * drain + store),
        )
