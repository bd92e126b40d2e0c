"""What a GEMM's producer and consumers share: its launch, tensor maps, shared memory and tile scheduler."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.hopper.designs import WARP, WARPGROUP
from accy.dialects.hopper.launch import (
    ClusterGeometry,
    Elect,
    Launch,
    ReadSpecialRegister,
    SpecialRegister,
    SpecialRegisterSpec,
    TensorMap,
    TensorMapSpec,
)
from accy.dialects.hopper.layouts import STRIDED_AXIS, Layout, source_layout
from accy.dialects.hopper.matmul import Matmul
from accy.dialects.kernel.launch import GridAxis, Shared, ThreadId
from accy.dialects.kernel.memory import memory_type
from accy.dialects.records import EMPTY
from accy.dialects.views import View
from accy.passes.hopper.utils.pipeline import Pipeline, PipelineState
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.tensor_refs import TensorRef
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div

# More clusters than any GPU keeps resident.
MAX_CLUSTERS = 1024
# A swizzle permutes 16-byte chunks, by an XOR with the index of the 128-byte line that holds them.
CHUNK_BYTES, LINE_BYTES = 16, 128
# The fragment layout: a quad of four lanes shares a row, and each lane holds two adjacent elements in every eight
# columns. A lane also holds the row eight below its first, and a warp holds 16 rows.
QUAD, COLUMN_GROUP, FRAGMENT_ROW_OFFSETS, WARP_ROWS = 4, 8, (0, 8), 16


class TmaTensor(NamedTuple):
    """A matrix in global memory, and the tensor map through which TMA moves it."""

    layout: Layout
    map: SSAValue

    def coordinates(self, batch: Sequence[Linear], contiguous: Linear, strided: Linear) -> list[Linear]:
        return [contiguous, *(strided if axis == STRIDED_AXIS else batch[axis] for axis in self.layout.axes)]


class StagedOperand(NamedTuple):
    """A or B in the pipeline. A stage holds `rows` rows, of which each of `multicast_ctas` CTAs loads a share."""

    tma: TmaTensor
    memory: SSAValue
    rows: int
    row_bytes: int
    multicast_ctas: int
    box_rows: int

    @property
    def stage_bytes(self) -> int:
        return self.rows * self.row_bytes


def swizzled(emit: Emitter, row: Linear, chunk: Linear, row_bytes: int) -> Linear:
    """The byte offset of a row's chunk in a tile whose swizzle width is `row_bytes`.

    The pattern repeats every 8 rows.
    """
    phase = emit.apply(arith.DivUIOp, row, LINE_BYTES // row_bytes)
    phase = emit.apply(arith.RemUIOp, phase, row_bytes // CHUNK_BYTES)
    return row * row_bytes + Linear.of(emit.op(arith.XOrIOp, emit.index(phase), emit.index(chunk))) * CHUNK_BYTES


class GemmContext:
    def __init__(self, matmul: Matmul) -> None:
        self.matmul, self.record, self.design = matmul, (record := matmul.record), (design := matmul.design)
        *self.batch, m, n = record.shape
        self.k = math.prod(record.reduce)
        self.k_tiles = ceil_div(self.k, design.tile_k)
        # The number of cluster-sized tiles along M and along N.
        self.tiles_m = ceil_div(m, design.tile_m * design.cluster_m)
        self.tiles_n = ceil_div(n, design.tile_n * design.cluster_n)
        self.tiles = math.prod(self.batch) * self.tiles_m * self.tiles_n
        grid, block = (min(self.tiles, MAX_CLUSTERS) * design.cluster, 1, 1), (design.threads, 1, 1)
        geometry = ClusterGeometry(grid=grid, block=block, schedule="wgmma", design=design, **record.work)
        self.launch = Launch.of(geometry, matmul.operands, location=matmul.location)
        for buffer in matmul.operands:
            self.launch.body.insert_arg(buffer.type, len(self.launch.body.args)).name_hint = buffer.name_hint

        self.emit = emit = Emitter(self.launch.body, matmul.location)
        self.lhs = self._operand(0, design.tile_m, design.cluster_n)
        self.rhs = self._operand(1, design.tile_n, design.cluster_m)
        self.epilogue_buffer = self.shared(design.epilogue_bytes)
        self.pipeline = Pipeline(emit, design)
        self.thread = Linear.of(emit.pure_op(ThreadId, GridAxis()))
        self.lane = emit.apply(arith.RemUIOp, self.thread, WARP)
        # The warp's index in its warpgroup, and the warpgroup's index in the CTA.
        self.warp, self.warpgroup = emit.delinearise(
            self.special_register(emit, SpecialRegister.WARP_ID), [WARPGROUP // WARP, design.consumers + 1]
        )
        rank = self.special_register(emit, SpecialRegister.CTA_RANK) if design.cluster > 1 else Linear()
        self.cta_in_cluster = emit.delinearise(rank, [design.cluster_m, design.cluster_n])

    def special_register(self, emit: Emitter, register: SpecialRegister) -> Linear:
        return Linear.of(emit.pure_op(ReadSpecialRegister, SpecialRegisterSpec(register)))

    def fragment_position(self, emit: Emitter) -> tuple[Linear, Linear]:
        """The thread's first row among its warpgroup's 64, and its lane within the quad that shares that row."""
        quad_lane, row = emit.delinearise(self.lane, [QUAD, COLUMN_GROUP])
        return Linear.of(emit.index(self.warp * WARP_ROWS + row)), quad_lane

    def elect_one(self, emit: Emitter) -> Emitter:
        """An emitter for code that only one thread of the warpgroup runs."""
        emit = emit.when(emit.is_below(self.warp, 1))
        return emit.when(emit.effect_op(Elect, EMPTY).result)

    def tensor_ref(self, view: View) -> TensorRef:
        return TensorRef.of(self.launch.body.args, view)

    def shared(self, size: int) -> SSAValue:
        return self.emit.add(Shared.of(EMPTY, result_type=memory_type(DType.U8, size))).results[0]

    def tma_tensor(self, view: View, layout: Layout, rows: int, row_bytes: int) -> TmaTensor:
        spec = TensorMapSpec(
            layout.dtype,
            (layout.length, *(axis.size for axis in layout.axes.values())),
            tuple(axis.stride for axis in layout.axes.values()),
            (row_bytes // layout.dtype.size, *(rows if axis == STRIDED_AXIS else 1 for axis in layout.axes)),
            row_bytes * (row_bytes > CHUNK_BYTES),
            layout.offset,
        )
        return TmaTensor(layout, self.emit.effect_op(TensorMap, spec, self.launch.body.args[view.buffer]).result)

    def _operand(self, side: int, rows: int, multicast_ctas: int) -> StagedOperand:
        """Allocates an operand's stages. An MN-major one is blocks of `tile_k` rows, and has as many rows in all."""
        source, layout = self.record.sources[side], source_layout(self.record, side)
        assert layout is not None
        row_bytes = self.design.row_bytes(source.dtype)
        box_rows = min(rows // multicast_ctas, self.design.tile_k if layout.transposed else rows)
        memory = self.shared(self.design.stages * rows * row_bytes)
        return StagedOperand(
            self.tma_tensor(source, layout, box_rows, row_bytes), memory, rows, row_bytes, multicast_ctas, box_rows
        )

    def for_each_tile(
        self, emit: Emitter, body: Callable[[Emitter, list[Linear], PipelineState], PipelineState], state: PipelineState
    ) -> PipelineState:
        """The persistent tile scheduler: clusters take tiles round-robin.

        `body` gets the origin of the CTA's tile, which in a partial cluster may lie outside the output.
        """

        def visit(emit: Emitter, tile: Linear, carried: Sequence[SSAValue]) -> PipelineState:
            return body(emit, self._tile_origin(emit, tile), PipelineState.of(carried))

        first, step = (
            self.special_register(emit, SpecialRegister.CLUSTER_ID),
            self.special_register(emit, SpecialRegister.CLUSTER_COUNT),
        )
        return PipelineState.of(emit.loop_from(first, self.tiles, step, visit, state))

    def _tile_origin(self, emit: Emitter, tile: Linear) -> list[Linear]:
        """Rasterises tiles row by row in panels `grid_tile_n` wide, so that concurrent CTAs share operands in L2."""
        design, width = self.design, min(self.design.grid_tile_n, self.tiles_n)
        tile, *batch = emit.delinearise(tile, [self.tiles_m * self.tiles_n, *self.batch[::-1]])
        tile, panel = emit.delinearise(tile, [self.tiles_m * width, ceil_div(self.tiles_n, width)])
        if self.tiles_n % width:
            panel_width = emit.index(emit.apply(arith.MinSIOp, panel * -width + self.tiles_n, width))
            column, row = (
                Linear.of(emit.op(op, emit.index(tile), panel_width)) for op in (arith.RemUIOp, arith.DivUIOp)
            )
        else:
            column, row = emit.delinearise(tile, [width, self.tiles_m])
        row, column = (
            row * design.cluster_m + self.cta_in_cluster[0],
            (panel * width + column) * design.cluster_n + self.cta_in_cluster[1],
        )
        return [*batch[::-1], Linear.of(emit.index(row * design.tile_m)), Linear.of(emit.index(column * design.tile_n))]
