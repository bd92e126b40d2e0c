"""What the producer and the consumers of a pipelined product share: its memory, and the order of its tiles."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.hopper.designs import WARP, WARPGROUP
from accy.dialects.hopper.launch import Clustered, Elect, Launch, Number, Role, TensorMap, Tiling, Which
from accy.dialects.hopper.layouts import ACROSS, Layout, source_layout
from accy.dialects.hopper.matmul import Matmul
from accy.dialects.kernel.launch import GridAxis, Shared, ThreadId
from accy.dialects.kernel.memory import memory_type
from accy.dialects.records import EMPTY
from accy.dialects.views import View
from accy.passes.hopper.utils.ring import Ring, Turn
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.tensor_refs import TensorRef
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div

# More than any device runs at once.
MOST_CLUSTERS = 1024
# A swizzle trades chunks of this many bytes, by the number of the line of this many that they are in.
CHUNK_BYTES, LINE_BYTES = 16, 128
# Four lanes share a row, with two neighbours each in every eight columns. Each has the row eight further down too.
QUAD, COLUMN_GROUP, ROW_HALVES, WARP_ROWS = 4, 8, (0, 8), 16


class Boxes(NamedTuple):
    """A matrix that the copy engine moves."""

    layout: Layout
    map: SSAValue

    def corner(self, batch: Sequence[Linear], along: Linear, across: Linear) -> list[Linear]:
        return [along, *(across if axis == ACROSS else batch[axis] for axis in self.layout.axes)]


class Operand(NamedTuple):
    """A stage holds `lines` of it, one after another. Each of `sharers` blocks loads a part of them for all."""

    boxes: Boxes
    memory: SSAValue
    lines: int
    line_bytes: int
    sharers: int
    box_lines: int

    @property
    def stage_bytes(self) -> int:
        return self.lines * self.line_bytes


def swizzled(emit: Emitter, row: Linear, chunk: Linear, row_bytes: int) -> Linear:
    """Where a row's chunk lies, in a tile that is swizzled as widely as its rows are long. It repeats every 8 rows."""
    phase = emit.apply(arith.DivUIOp, row, LINE_BYTES // row_bytes)
    phase = emit.apply(arith.RemUIOp, phase, row_bytes // CHUNK_BYTES)
    return row * row_bytes + Linear.of(emit.op(arith.XOrIOp, emit.index(phase), emit.index(chunk))) * CHUNK_BYTES


class Frame:
    def __init__(self, matmul: Matmul) -> None:
        self.matmul, self.record, self.design = matmul, (record := matmul.record), (design := matmul.design)
        *self.batch, rows, columns = record.shape
        self.depth = math.prod(record.reduce)
        self.trips = ceil_div(self.depth, design.tile_k)
        # In clusters.
        self.down = ceil_div(rows, design.tile_m * design.cluster_m)
        self.across = ceil_div(columns, design.tile_n * design.cluster_n)
        self.tiles = math.prod(self.batch) * self.down * self.across
        grid, block = (min(self.tiles, MOST_CLUSTERS) * design.cluster, 1, 1), (design.threads, 1, 1)
        geometry = Clustered(grid=grid, block=block, schedule="wgmma", design=design, **record.work)
        self.launch = Launch.of(geometry, matmul.operands, location=matmul.location)
        for buffer in matmul.operands:
            self.launch.body.insert_arg(buffer.type, len(self.launch.body.args)).name_hint = buffer.name_hint

        self.emit = emit = Emitter(self.launch.body, matmul.location)
        self.lhs = self._operand(0, design.tile_m, design.cluster_n)
        self.rhs = self._operand(1, design.tile_n, design.cluster_m)
        self.pieces = self.shared(design.piece_bytes)
        self.ring = Ring(emit, design)
        self.thread = Linear.of(emit.pure_op(ThreadId, GridAxis()))
        self.lane = emit.apply(arith.RemUIOp, self.thread, WARP)
        # The warp's number in its warpgroup, and that one's in the block.
        self.warp, self.warpgroup = emit.delinearise(
            self.number(emit, Role.WARP), [WARPGROUP // WARP, design.consumers + 1]
        )
        rank = self.number(emit, Role.RANK) if design.cluster > 1 else Linear()
        self.place = emit.delinearise(rank, [design.cluster_m, design.cluster_n])

    def number(self, emit: Emitter, role: Role) -> Linear:
        return Linear.of(emit.pure_op(Number, Which(role)))

    def thread_in_tile(self, emit: Emitter) -> tuple[Linear, Linear]:
        """Its first row among a warpgroup's 64, and its place among the lanes that share that."""
        quad, row = emit.delinearise(self.lane, [QUAD, COLUMN_GROUP])
        return Linear.of(emit.index(self.warp * WARP_ROWS + row)), quad

    def leader(self, emit: Emitter) -> Emitter:
        """The code of one thread of the warpgroup."""
        emit = emit.when(emit.is_below(self.warp, 1))
        return emit.when(emit.effect_op(Elect, EMPTY).result)

    def place_of(self, view: View) -> TensorRef:
        return TensorRef.of(self.launch.body.args, view)

    def shared(self, size: int) -> SSAValue:
        return self.emit.add(Shared.of(EMPTY, result_type=memory_type(DType.U8, size))).results[0]

    def boxes(self, view: View, layout: Layout, lines: int, line_bytes: int) -> Boxes:
        tiling = Tiling(
            layout.dtype,
            (layout.length, *(axis.size for axis in layout.axes.values())),
            tuple(axis.stride for axis in layout.axes.values()),
            (line_bytes // layout.dtype.size, *(lines if axis == ACROSS else 1 for axis in layout.axes)),
            line_bytes * (line_bytes > CHUNK_BYTES),
            layout.offset,
        )
        return Boxes(layout, self.emit.effect_op(TensorMap, tiling, self.launch.body.args[view.buffer]).result)

    def _operand(self, side: int, lines: int, sharers: int) -> Operand:
        """A transposed one has slabs of a line for each place along the depth, which makes as many lines in all."""
        source, layout = self.record.sources[side], source_layout(self.record, side)
        assert layout is not None
        line_bytes = self.design.row_bytes(source.dtype)
        box_lines = min(lines // sharers, self.design.tile_k if layout.transposed else lines)
        memory = self.shared(self.design.stages * lines * line_bytes)
        return Operand(self.boxes(source, layout, box_lines, line_bytes), memory, lines, line_bytes, sharers, box_lines)

    def for_each_tile(self, emit: Emitter, body: Callable[[Emitter, list[Linear], Turn], Turn], turn: Turn) -> Turn:
        """`body` gets the corner of the block's tile, which in a ragged cluster may be outside the product."""

        def visit(emit: Emitter, number: Linear, carried: Sequence[SSAValue]) -> Turn:
            return body(emit, self._corner(emit, number), Turn.of(carried))

        first, step = self.number(emit, Role.CLUSTER), self.number(emit, Role.CLUSTERS)
        return Turn.of(emit.loop_from(first, self.tiles, step, visit, turn))

    def _corner(self, emit: Emitter, number: Linear) -> list[Linear]:
        """Row by row down a panel of `grid_tile_n` columns, so that what runs at once shares its operands in L2."""
        design, width = self.design, min(self.design.grid_tile_n, self.across)
        number, *batch = emit.delinearise(number, [self.down * self.across, *self.batch[::-1]])
        number, panel = emit.delinearise(number, [self.down * width, ceil_div(self.across, width)])
        if self.across % width:
            left = emit.index(emit.apply(arith.MinSIOp, panel * -width + self.across, width))
            column, row = (Linear.of(emit.op(op, emit.index(number), left)) for op in (arith.RemUIOp, arith.DivUIOp))
        else:
            column, row = emit.delinearise(number, [width, self.down])
        row, column = (
            row * design.cluster_m + self.place[0],
            (panel * width + column) * design.cluster_n + self.place[1],
        )
        return [*batch[::-1], Linear.of(emit.index(row * design.tile_m)), Linear.of(emit.index(column * design.tile_n))]
