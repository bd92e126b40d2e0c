"""Emits the loop nest of a matmul, for a given plan."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, Tiles
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, HardwareLoop, TileBuffer, chip_layout, is_resident
from accy.support.rounding import ceil_div, round_up

fired = Rewrites(
    "tpu-tile",
    "columns outermost",
    "left operand kept",
    "right operand kept",
    "zero tiles left out",
    "accumulator only cleared",
)


class MatmulPlan(NamedTuple):
    """Tile sizes, whether rows or columns are the outer loop, and which operands stay on chip for reuse.

    A kept operand is loaded only in the first iteration of the loop in which it is invariant. With `sparse`, loops over
    the constant operand are unrolled, to leave its zero tiles out.
    """

    rows: int
    columns: int
    depth: int
    columns_outer: bool = False
    keep_lhs: bool = False
    keep_rhs: bool = False
    sparse: bool = False


class MatmulShape:
    """The axes and on-chip footprints of a matmul, which both the planner and the writer need."""

    def __init__(self, kernel: kernels.Matmul, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        self.kernel, self.buffers, self.hardware = kernel, buffers, hardware
        self.epilogue = Epilogue(kernel, buffers, hardware)
        self.extents = kernel.shape + kernel.reduce
        self.row, self.column, self.depth = range(len(self.extents) - 3, len(self.extents))
        self.lhs_resident = is_resident(buffers[kernel.lhs.buffer])

    def sizes(self, plan: MatmulPlan) -> tuple[int, ...]:
        return (*[1] * self.row, plan.rows, plan.columns, plan.depth)

    def full_axes(self, plan: MatmulPlan, *, lhs: bool) -> frozenset[int]:
        if not (plan.keep_lhs if lhs else plan.keep_rhs):
            return frozenset()
        is_inner = plan.columns_outer == lhs
        return frozenset([self.depth, self.row if lhs else self.column] if is_inner else [self.depth])

    def layout(self, plan: MatmulPlan, *, lhs: bool) -> ChipLayout:
        full_axes = self.full_axes(plan, lhs=lhs)
        sizes = [self.extents[axis] if axis in full_axes else size for axis, size in enumerate(self.sizes(plan))]
        if lhs:
            return chip_layout(self.kernel.lhs, sizes, self.depth, self.hardware)
        # The array always takes a full set of weight vectors.
        lane, other = (self.depth, self.column) if self.kernel.transposed else (self.column, self.depth)
        sizes[other] = round_up(sizes[other], self.hardware.array)
        return chip_layout(self.kernel.rhs, sizes, lane, self.hardware)

    def slots(self, plan: MatmulPlan, *, lhs: bool) -> int:
        """How many tile buffers of an operand fit its bank. A resident operand counts as fully buffered."""
        if lhs and self.lhs_resident:
            return 3
        return self.hardware.bytes_in(Bank.LHS if lhs else Bank.RHS) // self.layout(plan, lhs=lhs).bytes


class MatmulWriter:
    def __init__(self, shape: MatmulShape, layer: LayerWriter, plan: MatmulPlan) -> None:
        self.shape, self.layer, self.plan = shape, layer, plan
        self.kernel, self.array = shape.kernel, shape.hardware.array
        self.live = self.kernel.live if plan.sparse else None
        self.lhs, self.rhs = self._operand_buffer(lhs=True), self._operand_buffer(lhs=False)
        self.epilogue = shape.epilogue.writer(layer, shape.sizes(plan), from_source=False)
        assert self.epilogue.accumulator is not None
        self.accumulator = self.epilogue.accumulator

    def _operand_buffer(self, *, lhs: bool) -> TileBuffer:
        view, bank = (self.kernel.lhs, Bank.LHS) if lhs else (self.kernel.rhs, Bank.RHS)
        backing = self.shape.buffers[view.buffer]
        if lhs and self.shape.lhs_resident:
            return TileBuffer.in_place(view, backing)
        layout = self.shape.layout(self.plan, lhs=lhs)
        buffer = self.layer.buffer(bank.name.lower(), bank, layout.bytes)
        return TileBuffer(view, backing, buffer, layout.strides, full_axes=self.shape.full_axes(self.plan, lhs=lhs))

    def write(self) -> None:
        plan, batch_shape = self.plan, self.kernel.shape[:-2]
        fired("columns outermost", plan.columns_outer)
        fired("left operand kept", plan.keep_lhs)
        fired("right operand kept", plan.keep_rhs)
        fired("zero tiles left out", plan.sparse)
        outer_operand, inner_operand = (self.rhs, self.lhs) if plan.columns_outer else (self.lhs, self.rhs)
        for batch in self.layer.nest(batch_shape, [1] * len(batch_shape)):
            self._rotate_if_kept(inner_operand)
            for outer in self._tiles(rows=not plan.columns_outer):
                self._rotate_if_kept(outer_operand)
                for inner in self._tiles(rows=plan.columns_outer):
                    self._output_tile((*batch, inner, outer) if plan.columns_outer else (*batch, outer, inner))

    def _rotate_if_kept(self, tile_buffer: TileBuffer) -> None:
        if tile_buffer.is_staged and tile_buffer.full_axes:
            self.layer.rotate(tile_buffer.buffer)

    def _tiles(self, *, rows: bool) -> Iterator[Tile]:
        plan = self.plan
        extent, size = (self.kernel.shape[-2], plan.rows) if rows else (self.kernel.shape[-1], plan.columns)
        unroll = self.live is not None and self.live.lhs == rows
        return self.layer.tiles(extent, size, peel=plan.keep_rhs if rows else plan.keep_lhs, unroll=unroll)

    def _output_tile(self, outer: tuple[Tile, ...]) -> None:
        *_, rows, columns = outer
        self.layer.rotate(self.accumulator.buffer)
        started: set[tuple[Tile, ...]] = set()
        for depth in self.layer.tiles(self.kernel.reduce[0], self.plan.depth, peel=True, unroll=bool(self.live)):
            tiles = (*outer, depth)
            parts = list(self._live_parts(tiles))
            # Weights first: they seldom wait for the layer before, and loads run in order.
            self._load(self.rhs, tiles, parts, first_iteration=rows.first)
            self._load(self.lhs, tiles, parts, first_iteration=columns.first)
            for part in parts:
                for lhs_format, rhs_format in self.kernel.products:
                    self._matrix(tiles, part, lhs_format, rhs_format, accumulate=part[:-1] in started)
                    started.add(part[:-1])
        for tile_buffer in (self.rhs, self.lhs):
            if not started and tile_buffer.is_staged and not tile_buffer.full_axes:
                # Clearing reads the operands' buffers too, and one that was never rotated has no valid slot.
                self.layer.rotate(tile_buffer.buffer)
        tiles = (*outer, Tile(0, 1))
        for group in self._groups(tiles):
            if group[:-1] not in started:
                fired("accumulator only cleared")
                self._matrix(tiles, group, *self.kernel.products[0], accumulate=False, clears=True)
        self.epilogue.finish(outer)

    def _load(self, tile_buffer: TileBuffer, tiles: Tiles, parts: Sequence[Tiles], *, first_iteration: bool) -> None:
        if not tile_buffer.is_staged or not (first_iteration if tile_buffer.full_axes else parts):
            return
        if not tile_buffer.full_axes:
            self.layer.rotate(tile_buffer.buffer)
        is_sparse = self.live is not None and self.live.lhs == (tile_buffer is self.lhs)
        for part in parts if is_sparse else [tiles]:
            tile_buffer.load(self.layer, tiles, part)

    def _groups(self, tiles: tuple[Tile, ...]) -> Iterator[tuple[Tile, ...]]:
        """Cut `tiles` into strips as wide as the array, each of which has its own pattern of zero tiles."""
        if self.live is None:
            yield tiles
            return
        axis = self.shape.row if self.live.lhs else self.shape.column
        end = tiles[axis].start + tiles[axis].size
        for start in range(tiles[axis].start, end, self.array):
            yield *tiles[:axis], Tile(start, min(self.array, end - start)), *tiles[axis + 1 :]

    def _live_parts(self, tiles: tuple[Tile, ...]) -> Iterator[tuple[Tile, ...]]:
        if self.live is None:
            yield tiles
            return
        depth, array = tiles[-1], self.array
        for group in self._groups(tiles):
            pattern = self.live.groups[group[self.shape.row if self.live.lhs else self.shape.column].start // array]
            end = depth.start + depth.size
            for run in re.compile("1+").finditer(pattern, depth.start // array, ceil_div(end, array)):
                yield (
                    *group[:-1],
                    Tile(run.start() * array, min(run.end() * array, end) - run.start() * array),
                )

    def _matrix(
        self,
        tiles: Tiles,
        part: Tiles,
        lhs_format: isa.OperandFormat,
        rhs_format: isa.OperandFormat,
        *,
        accumulate: bool,
        clears: bool = False,
    ) -> None:
        shape, array = self.shape, self.array
        *_, rows, columns, depth = part
        loops = [
            HardwareLoop(shape.row, rows.size),
            HardwareLoop(shape.depth, ceil_div(depth.size, array), array),
            HardwareLoop(shape.column, ceil_div(columns.size, array), array),
        ]
        while len(loops) > 1 and loops[-1].count == 1:
            loops.pop()
        job = isa.Matrix(
            tuple(loop.count for loop in loops),
            lhs=self.lhs.address(tiles, loops, part),
            rhs=self.rhs.address(tiles, loops, part),
            accumulator=self.accumulator.address(tiles, loops, part),
            accumulate=accumulate,
            masked_lanes=array if clears else -depth.size % array,
            lhs_bank=self.lhs.bank,
            lhs_format=lhs_format,
            rhs_format=rhs_format,
            rhs_pitch=self.rhs.strides[shape.column if self.kernel.transposed else shape.depth],
            transposed=self.kernel.transposed,
        )
        self.layer.job(job, [self.lhs.buffer, self.rhs.buffer, self.accumulator.buffer])
