"""Chooses how to tile a matmul: enumerates the plans that fit, and ranks them by their estimated cycles."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from accy.dialects.tpu.isa import MAX_TRIP_COUNT
from accy.passes.tpu.tiling.loop_nest import LayerWriter, balanced_size
from accy.passes.tpu.tiling.matmul import MatmulPlan, MatmulShape, MatmulWriter
from accy.passes.tpu.tiling.matmul_estimate import estimate
from accy.passes.tpu.tiling.tiler import Tiler
from accy.support.rounding import round_up

# How many of the best plans by the estimate go on to the exact model.
SHORTLIST = 5
SPARSE_SHORTLIST = 2
# Tile sizes to try, in vectors.
VECTORS = (1, 2, 3, 4, 6, 8, 16, 32, 64)


class MatmulTiler(MatmulShape, Tiler[MatmulPlan]):
    def write(self, layer: LayerWriter, plan: MatmulPlan) -> None:
        MatmulWriter(self, layer, plan).write()

    def macs(self, plan: MatmulPlan) -> int:
        return (self.kernel if plan.sparse else replace(self.kernel, live=None)).macs(self.hardware.array)

    def default_plan(self) -> MatmulPlan:
        """A tile of four vectors along each axis, whose longest side is halved until it can be double-buffered."""
        array = self.hardware.array
        sizes = [min(extent, 4 * array) for extent in self.extents[self.row :]]
        while True:
            plan = MatmulPlan(sizes[0], sizes[1], sizes[2])
            floors = (1, array, array)
            shrinkable = [axis for axis in range(3) if sizes[axis] > floors[axis]]
            if not shrinkable or (
                self._accumulator_fits(plan) and self.slots(plan, lhs=True) > 1 and self.slots(plan, lhs=False) > 1
            ):
                return min(plan, plan._replace(sparse=self._can_skip(plan)), key=partial(estimate, self))
            axis = max(shrinkable, key=lambda axis: sizes[axis])
            sizes[axis] = round_up(sizes[axis] // 2, floors[axis])

    def candidates(self) -> list[MatmulPlan]:
        plans, rank = list(self._plans()), partial(estimate, self)
        sparse = [plan._replace(sparse=True) for plan in plans if self._can_skip(plan)]
        best = heapq.nsmallest(SHORTLIST, plans, rank) + heapq.nsmallest(SPARSE_SHORTLIST, sparse, rank)
        return list(dict.fromkeys([*best, self.default_plan()]))

    def _can_skip(self, plan: MatmulPlan) -> bool:
        live = self.kernel.live
        if live is None or not live.lhs:
            return live is not None
        return plan.rows % self.hardware.array == 0 or plan.rows == self.extents[self.row]

    def _accumulator_fits(self, plan: MatmulPlan) -> bool:
        return self.epilogue.fits(self.sizes(plan), slots=2)

    def _plans(self) -> Iterator[MatmulPlan]:
        array = self.hardware.array
        rows, columns, depth = self.extents[self.row :]
        batched = math.prod(self.extents[: self.row]) > 1

        def options(extent: int) -> list[int]:
            return sorted({balanced_size(extent, min(vectors * array, MAX_TRIP_COUNT), array) for vectors in VECTORS})

        row_options = {*options(rows), *(balanced_size(rows, size) for size in (*options(rows), 2, array // 2))}
        for tile_rows, tile_columns in product(sorted(row_options), options(columns)):
            if not self._accumulator_fits(MatmulPlan(tile_rows, tile_columns, array)):
                continue
            many_rows, many_columns = tile_rows < rows, tile_columns < columns
            for columns_outer in (False, True)[: 1 + (many_rows and many_columns)]:
                base = MatmulPlan(tile_rows, tile_columns, array, columns_outer, keep_lhs=True, keep_rhs=True)
                # A kept operand that is loaded more than once needs a second slot, for its next contents.
                refills_lhs = batched or (many_rows and not columns_outer)
                refills_rhs = batched or (many_columns and columns_outer)
                can_keep_lhs = many_columns and not self.lhs_resident and self.slots(base, lhs=True) > refills_lhs
                can_keep_rhs = many_rows and self.slots(base, lhs=False) > refills_rhs
                for tile_depth in options(depth):
                    streamed = MatmulPlan(tile_rows, tile_columns, tile_depth, columns_outer)
                    for keep_lhs, keep_rhs in product(
                        [False] * (self.slots(streamed, lhs=True) > 1) + [True] * can_keep_lhs,
                        [False] * (self.slots(streamed, lhs=False) > 1) + [True] * can_keep_rhs,
                    ):
                        yield streamed._replace(keep_lhs=keep_lhs, keep_rhs=keep_rhs)
