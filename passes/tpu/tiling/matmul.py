"""The tiling problem of a matmul."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.isa import Bank, OperandFormat, Unit
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.layer_writer import Tile, Tiles, balanced_size
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Buffers, Fits, Plan, Problem, Reuse
from accy.passes.tpu.tiling.tile_buffer import HardwareLoop
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "accumulator only cleared")


class MatmulProblem(Problem):
    unit = Unit.MATRIX
    vectors = 1, 2, 3, 4, 6, 8, 16, 32, 64
    shortlist = 5

    def __init__(self, kernel: kernels.Matmul, epilogue: Epilogue) -> None:
        self.kernel, self.live, hardware = kernel, kernel.live, epilogue.hardware
        self.row, self.column, self.depth = row, column, depth = range(epilogue.lane - 1, epilogue.lane + 2)
        left, right = (epilogue.buffers[view.buffer] for view in kernel.sources)
        lane, other = (depth, column) if kernel.transposed else (column, depth)
        operands = (
            Operand("lhs", Bank.LHS, kernel.lhs, left, hardware, lane=depth, invariant=(column,)),
            Operand("rhs", Bank.RHS, kernel.rhs, right, hardware, lane=lane, invariant=(row,), padded=other),
        )
        super().__init__(epilogue, operands, rows=(row,), products=len(kernel.products))
        self.reduction_tiles = [[(size,) for size in self.widths(kernel.reduce[0])]]

    def output_tiles(self) -> Iterator[Shape]:
        rows, columns = self.shape[self.row :]
        heights = self.widths(rows)
        heights += [balanced_size(rows, size) for size in (*heights, 2, self.hardware.array // 2)]
        return product(*[[1]] * self.row, sorted(set(heights)), self.widths(columns))

    def orders(self, tile: Shape) -> Sequence[Shape]:
        has_two_loops = all(tile[axis] < self.shape[axis] for axis in (self.row, self.column))
        return [self.lanes_inner, self.lanes_outer][: 1 + has_two_loops]

    def reuses(self, sizes: Shape, order: Shape) -> Sequence[Sequence[Reuse]]:
        return [
            [Reuse.NONE, Reuse.PANEL] if sizes[axis] < self.shape[axis] and not operand.on_chip else [Reuse.NONE]
            for operand in self.operands
            for axis in operand.invariant
        ]

    def fixed_plans(self, fits: Fits) -> list[Plan]:
        """A tile of four vectors along each axis, whose longest side is halved until it can be double-buffered."""
        array = self.hardware.array
        sizes, floors = [min(extent, 4 * array) for extent in self.extents[self.row :]], (1, array, array)
        while True:
            plan = self.streamed((*[1] * self.row, *sizes))
            shrinkable = [axis for axis in range(3) if sizes[axis] > floors[axis]]
            if not shrinkable or fits(plan, 2):
                return [plan]
            axis = max(shrinkable, key=lambda axis: sizes[axis])
            sizes[axis] = round_up(sizes[axis] // 2, floors[axis])

    def can_skip(self, plan: Plan) -> bool:
        if self.live is None or not self.live.lhs:
            return self.live is not None
        return plan.sizes[self.row] % self.hardware.array == 0 or plan.sizes[self.row] == self.shape[self.row]

    def macs(self, plan: Plan) -> int:
        return (self.kernel if plan.sparse else replace(self.kernel, live=None)).macs(self.hardware.array)

    def parts(self, plan: Plan, tiles: Tiles) -> Sequence[Tiles]:
        """With `sparse`, each run of live tiles along the depth, for each strip."""
        if self.live is None or not plan.sparse:
            return [tiles]
        array, (start, size, *_) = self.hardware.array, tiles[-1]
        return [
            (*strip[:-1], Tile(run.start() * array, min(run.end() * array, start + size) - run.start() * array))
            for strip, pattern in self._strips(self.live, tiles)
            for run in re.compile("1+").finditer(pattern, start // array, ceil_div(start + size, array))
        ]

    def _strips(self, live: kernels.LiveTiles, tiles: Tiles) -> Iterator[tuple[Tiles, str]]:
        """Cut `tiles` into strips as wide as the array, each with its own pattern of zero tiles."""
        axis, array = self.row if live.lhs else self.column, self.hardware.array
        end = tiles[axis].start + tiles[axis].size
        for start in range(tiles[axis].start, end, array):
            yield (*tiles[:axis], Tile(start, min(array, end - start)), *tiles[axis + 1 :]), live.groups[start // array]

    def instruction(self, buffers: Buffers, tiles: Tiles, part: Tiles, *, accumulate: bool) -> None:
        for number, formats in enumerate(self.kernel.products):
            self._matrix(buffers, tiles, part, formats, accumulate=accumulate or number > 0)

    def finish(self, buffers: Buffers, tiles: Tiles, computed: Collection[Tiles]) -> None:
        """Clear the accumulators of each strip whose tiles are all zeros, and then run the epilogue."""
        for tile_buffer in reversed(buffers.operands):
            if not computed and tile_buffer.is_staged and not tile_buffer.full_axes:
                # Clearing reads the operands' buffers too, and one that was never rotated has no valid slot.
                buffers.layer.rotate(tile_buffer.buffer)
        if self.live and buffers.plan.sparse:
            for strip, _ in self._strips(self.live, one_deep := (*tiles, Tile(0, 1))):
                if strip[:-1] not in computed:
                    fired("accumulator only cleared")
                    self._matrix(buffers, one_deep, strip, self.kernel.products[0], accumulate=False, clears=True)
        buffers.epilogue.finish(tiles)

    def _matrix(
        self,
        buffers: Buffers,
        tiles: Tiles,
        part: Tiles,
        formats: tuple[OperandFormat, OperandFormat],
        *,
        accumulate: bool,
        clears: bool = False,
    ) -> None:
        (lhs, rhs), accumulator, array = buffers.operands, buffers.accumulator, self.hardware.array
        *_, rows, columns, depth = part
        loops = [
            HardwareLoop(self.row, rows.size),
            HardwareLoop(self.depth, ceil_div(depth.size, array), array),
            HardwareLoop(self.column, ceil_div(columns.size, array), array),
        ]
        while len(loops) > 1 and loops[-1].count == 1:
            loops.pop()
        job = isa.Matrix(
            tuple(loop.count for loop in loops),
            lhs=lhs.address(tiles, loops, part),
            rhs=rhs.address(tiles, loops, part),
            accumulator=accumulator.address(tiles, loops, part),
            accumulate=accumulate,
            masked_lanes=array if clears else -depth.size % array,
            lhs_bank=lhs.bank,
            rhs_bank=rhs.bank,
            lhs_format=formats[0],
            rhs_format=formats[1],
            rhs_pitch=rhs.strides[self.column if self.kernel.transposed else self.depth],
            transposed=self.kernel.transposed,
        )
        buffers.layer.job(job, [lhs.buffer, rhs.buffer, accumulator.buffer])
