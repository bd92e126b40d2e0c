"""Writes the loops of a matrix product, for a given plan."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling.blocks import Block, ChipLayout, Step, is_resident, lay_out
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, Tiles
from accy.support.rounding import ceil_div, round_up

fired = Rewrites(
    "tpu-tile",
    "columns outermost",
    "left operand kept",
    "right operand kept",
    "zero tiles left out",
    "sums only cleared",
)


class Plan(NamedTuple):
    """Tile sizes, which of rows and columns is the outer loop, and what stays on chip.

    A kept operand is loaded only during the first lap of the loop that it does not depend on. With `sparse`,
    loops over the constant operand are unrolled, to leave its zero tiles out.
    """

    rows: int
    columns: int
    depth: int
    columns_outer: bool = False
    keep_lhs: bool = False
    keep_rhs: bool = False
    sparse: bool = False


class MatmulShape:
    """What planning and writing both need to know of a kernel."""

    def __init__(self, kernel: kernels.Matmul, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        self.kernel, self.buffers, self.hardware = kernel, buffers, hardware
        self.epilogue = Epilogue(kernel, buffers, hardware)
        self.extents = kernel.shape + kernel.reduce
        self.row, self.column, self.depth = range(len(self.extents) - 3, len(self.extents))
        self.lhs_resident = is_resident(buffers[kernel.lhs.buffer])

    def sizes(self, plan: Plan) -> tuple[int, ...]:
        return (*[1] * self.row, plan.rows, plan.columns, plan.depth)

    def whole_axes(self, plan: Plan, *, lhs: bool) -> frozenset[int]:
        if not (plan.keep_lhs if lhs else plan.keep_rhs):
            return frozenset()
        is_inner = plan.columns_outer == lhs
        return frozenset([self.depth, self.row if lhs else self.column] if is_inner else [self.depth])

    def layout(self, plan: Plan, *, lhs: bool) -> ChipLayout:
        whole = self.whole_axes(plan, lhs=lhs)
        sizes = [self.extents[axis] if axis in whole else size for axis, size in enumerate(self.sizes(plan))]
        if lhs:
            return lay_out(self.kernel.lhs, sizes, self.depth, self.hardware)
        # The array always takes a full set of weight vectors.
        lane, other = (self.depth, self.column) if self.kernel.transposed else (self.column, self.depth)
        sizes[other] = round_up(sizes[other], self.hardware.array)
        return lay_out(self.kernel.rhs, sizes, lane, self.hardware)

    def slots(self, plan: Plan, *, lhs: bool) -> int:
        """How many of an operand's blocks fit its bank. A resident one is as good as fully buffered."""
        if lhs and self.lhs_resident:
            return 3
        return self.hardware.bytes_in(Bank.LHS if lhs else Bank.RHS) // self.layout(plan, lhs=lhs).bytes


class MatmulWriter:
    def __init__(self, shape: MatmulShape, layer: LayerWriter, plan: Plan) -> None:
        self.shape, self.layer, self.plan = shape, layer, plan
        self.kernel, self.array = shape.kernel, shape.hardware.array
        self.live = self.kernel.live if plan.sparse else None
        self.lhs, self.rhs = self._block(lhs=True), self._block(lhs=False)
        self.epilogue = shape.epilogue.writer(layer, shape.sizes(plan), from_source=False)
        assert self.epilogue.sums is not None
        self.sums = self.epilogue.sums

    def _block(self, *, lhs: bool) -> Block:
        view, bank = (self.kernel.lhs, Bank.LHS) if lhs else (self.kernel.rhs, Bank.RHS)
        home = self.shape.buffers[view.buffer]
        if lhs and self.shape.lhs_resident:
            return Block.in_place(view, home)
        layout = self.shape.layout(self.plan, lhs=lhs)
        buffer = self.layer.buffer(bank.name.lower(), bank, layout.bytes)
        return Block(view, home, buffer, layout.strides, whole=self.shape.whole_axes(self.plan, lhs=lhs))

    def write(self) -> None:
        plan, batch_shape = self.plan, self.kernel.shape[:-2]
        fired("columns outermost", plan.columns_outer)
        fired("left operand kept", plan.keep_lhs)
        fired("right operand kept", plan.keep_rhs)
        fired("zero tiles left out", plan.sparse)
        outer_block, inner_block = (self.rhs, self.lhs) if plan.columns_outer else (self.lhs, self.rhs)
        for batch in self.layer.nest(batch_shape, [1] * len(batch_shape)):
            self._rotate_if_kept(inner_block)
            for outer in self._tiles(rows=not plan.columns_outer):
                self._rotate_if_kept(outer_block)
                for inner in self._tiles(rows=plan.columns_outer):
                    self._output_tile((*batch, inner, outer) if plan.columns_outer else (*batch, outer, inner))

    def _rotate_if_kept(self, block: Block) -> None:
        if block.moves and block.whole:
            self.layer.rotate(block.buffer)

    def _tiles(self, *, rows: bool) -> Iterator[Tile]:
        plan = self.plan
        extent, size = (self.kernel.shape[-2], plan.rows) if rows else (self.kernel.shape[-1], plan.columns)
        unroll = self.live is not None and self.live.lhs == rows
        return self.layer.tiles(extent, size, peel=plan.keep_rhs if rows else plan.keep_lhs, unroll=unroll)

    def _output_tile(self, outer: tuple[Tile, ...]) -> None:
        *_, rows, columns = outer
        self.layer.rotate(self.sums.buffer)
        started: set[tuple[Tile, ...]] = set()
        for depth in self.layer.tiles(self.kernel.reduce[0], self.plan.depth, peel=True, unroll=bool(self.live)):
            tiles = (*outer, depth)
            parts = list(self._live_parts(tiles))
            # Weights first: they seldom wait for the layer before, and loads run in order.
            self._load(self.rhs, tiles, parts, first_lap=rows.first)
            self._load(self.lhs, tiles, parts, first_lap=columns.first)
            for part in parts:
                for lhs_format, rhs_format in self.kernel.products:
                    self._matrix(tiles, part, lhs_format, rhs_format, accumulate=part[:-1] in started)
                    started.add(part[:-1])
        for block in (self.rhs, self.lhs):
            if not started and block.moves and not block.whole:
                # Clearing reads the operands' buffers too, and one that was never rotated has no valid slot.
                self.layer.rotate(block.buffer)
        tiles = (*outer, Tile(0, 1))
        for group in self._groups(tiles):
            if group[:-1] not in started:
                fired("sums only cleared")
                self._matrix(tiles, group, *self.kernel.products[0], accumulate=False, clears=True)
        self.epilogue.finish(outer)

    def _load(self, block: Block, tiles: Tiles, parts: Sequence[Tiles], *, first_lap: bool) -> None:
        if not block.moves or not (first_lap if block.whole else parts):
            return
        if not block.whole:
            self.layer.rotate(block.buffer)
        is_sparse = self.live is not None and self.live.lhs == (block is self.lhs)
        for part in parts if is_sparse else [tiles]:
            block.load(self.layer, tiles, part)

    def _groups(self, tiles: tuple[Tile, ...]) -> Iterator[tuple[Tile, ...]]:
        """`tiles`, cut into the strips that each have their own pattern of zero tiles."""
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
        walk = [
            Step(shape.row, rows.size),
            Step(shape.depth, ceil_div(depth.size, array), array),
            Step(shape.column, ceil_div(columns.size, array), array),
        ]
        while len(walk) > 1 and walk[-1].count == 1:
            walk.pop()
        job = isa.Matrix(
            tuple(step.count for step in walk),
            lhs=self.lhs.address(tiles, walk, part),
            rhs=self.rhs.address(tiles, walk, part),
            accumulator=self.sums.address(tiles, walk, part),
            accumulate=accumulate,
            masked_lanes=array if clears else -depth.size % array,
            lhs_bank=self.lhs.bank,
            lhs_format=lhs_format,
            rhs_format=rhs_format,
            rhs_pitch=self.rhs.strides[shape.column if self.kernel.transposed else shape.depth],
            transposed=self.kernel.transposed,
        )
        self.layer.job(job, [self.lhs.buffer, self.rhs.buffer, self.sums.buffer])
