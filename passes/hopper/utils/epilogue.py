"""The epilogue: applies the fused elementwise body to a warpgroup's accumulators, and stores the output tile."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from accy.dialects.hopper.async_ops import (
    AsyncGroup,
    CommitGroup,
    Fence,
    FenceKind,
    FenceSpec,
    GroupKind,
    PendingGroups,
    SyncWarpgroup,
    TmaStore,
    WaitGroup,
)
from accy.dialects.hopper.designs import EPILOGUE_STAGES, SUBTILE_ROW_BYTES, WGMMA_M
from accy.dialects.hopper.layouts import output_layout
from accy.dialects.hopper.wgmma import AccumulatorElement, Pack, PackedType
from accy.dialects.kernel.launch import WORD_BYTES, Number, StoreWord
from accy.dialects.kernel.memory import STORED_AS
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.context import (
    CHUNK_BYTES,
    COLUMN_GROUP,
    FRAGMENT_ROW_OFFSETS,
    GemmContext,
    TmaTensor,
    swizzled,
)
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.rewrites import Rewrites
from accy.support.rounding import ceil_div

fired = Rewrites("hopper-expand", "stored by TMA", "stored by threads")

# Emits the output element at a row and a column offset from the thread's first element.
Results = Callable[[Emitter, int, int], SSAValue]


class Epilogue:
    def __init__(self, gemm: GemmContext) -> None:
        self.gemm, self.record, self.output = gemm, gemm.record, gemm.record.output
        layout = output_layout(gemm.record)
        self.tma = gemm.tma_tensor(self.output, layout, WGMMA_M, SUBTILE_ROW_BYTES) if layout else None
        fired("stored by TMA" if layout else "stored by threads")
        # Columns of the tile beyond N are never computed or stored.
        self.columns = min(gemm.design.tile_n, self.record.shape[-1])

    def write(
        self, emit: Emitter, tile_origin: list[Linear], rows: Sequence[Linear], accumulators: Sequence[SSAValue]
    ) -> None:
        """Emits one tile's epilogue. Each of `accumulators` holds the 64 rows that start at its entry of `rows`."""
        row, quad_lane = self.gemm.fragment_position(emit)
        width = SUBTILE_ROW_BYTES // self.output.dtype.size if self.tma else self.columns
        subtiles = list(product(zip(rows, accumulators, strict=True), range(0, self.columns, width)))
        for subtile_index, ((first, accumulator), start) in enumerate(subtiles):
            origin = [*tile_origin[:-2], tile_origin[-2] + first, tile_origin[-1]]
            thread_origin = [*origin[:-2], origin[-2] + row, origin[-1] + quad_lane * 2]
            results = partial(self._result, accumulator, thread_origin)
            if self.tma:
                # With an odd number of subtiles, a tile's last subtile and the next tile's first use the same buffer.
                pending = 0 if len(subtiles) % EPILOGUE_STAGES and not subtile_index else EPILOGUE_STAGES - 1
                self._store_subtile(
                    emit, self.tma, results, origin, range(start, start + width), subtile_index, pending
                )
            else:
                self._store_from_registers(emit, results, thread_origin)

    def finish(self, emit: Emitter) -> None:
        """Waits for the last TMA stores, since the CTA's shared memory must outlive them."""
        if self.tma:
            self.gemm.elect_one(emit).effect_op(WaitGroup, PendingGroups(GroupKind.TMA_STORE))

    def _store_subtile(
        self,
        emit: Emitter,
        tma: TmaTensor,
        results: Results,
        origin: list[Linear],
        columns: range,
        subtile_index: int,
        pending: int,
    ) -> None:
        """Stages one subtile in swizzled shared memory, and stores it with TMA."""
        gemm, size = self.gemm, self.output.dtype.size
        row, quad_lane = gemm.fragment_position(emit)
        tile = (gemm.warpgroup * EPILOGUE_STAGES + subtile_index % EPILOGUE_STAGES) * (WGMMA_M * SUBTILE_ROW_BYTES)
        gemm.elect_one(emit).effect_op(WaitGroup, PendingGroups(GroupKind.TMA_STORE, pending))
        emit.effect_op(SyncWarpgroup, EMPTY, gemm.warpgroup + 1)
        # The element pairs of a quad's four lanes fill one 16-byte chunk, or two.
        within, part = emit.delinearise(quad_lane, [CHUNK_BYTES // (2 * size), size // 2])
        groups = range(columns.start, min(columns.stop, self.columns), COLUMN_GROUP)
        for column_offset, row_offset in product(groups, FRAGMENT_ROW_OFFSETS):
            chunk = part + (column_offset - columns.start) * size // CHUNK_BYTES
            index = swizzled(emit, row, chunk, SUBTILE_ROW_BYTES) + tile + within * (2 * size)
            index += row_offset * SUBTILE_ROW_BYTES
            pair = [results(emit, row_offset, column_offset + each) for each in (0, 1)]
            for offset, word in enumerate(self._words(emit, pair)):
                emit.effect_op(StoreWord, EMPTY, word, gemm.epilogue_buffer, index + offset * WORD_BYTES)
        emit.effect_op(Fence, FenceSpec(FenceKind.ASYNC_PROXY))
        emit.effect_op(SyncWarpgroup, EMPTY, gemm.warpgroup + 1)
        emit, box = gemm.elect_one(emit), tma.coordinates(origin, origin[-1] + columns.start, origin[-2])
        emit.effect_op(TmaStore, EMPTY, tma.map, gemm.epilogue_buffer, tile, *box)
        emit.effect_op(CommitGroup, AsyncGroup(GroupKind.TMA_STORE))

    def _words(self, emit: Emitter, values: Sequence[SSAValue]) -> list[SSAValue]:
        dtype = self.output.dtype
        if dtype.size == WORD_BYTES:
            return [emit.op(arith.BitcastOp, each, result=i32) if each.type == f32 else each for each in values]

        def unrounded(value: SSAValue) -> SSAValue:
            match value.owner:
                case arith.ExtFOp(input=SSAValue(owner=arith.TruncFOp(input=wide)) as narrow):
                    return wide if narrow.type == STORED_AS[dtype] else value
            return value

        return [emit.pure_op(Pack, PackedType(dtype), *map(unrounded, values))]

    def _store_from_registers(self, emit: Emitter, results: Results, thread_origin: list[Linear]) -> None:
        output = self.gemm.tensor_ref(self.output).at(thread_origin)
        groups = range(ceil_div(self.columns, COLUMN_GROUP))
        for group, row_offset, element in product(groups, FRAGMENT_ROW_OFFSETS, (0, 1)):
            offsets = row_offset, group * COLUMN_GROUP + element
            value = results(emit, *offsets)
            in_bounds = [
                emit.is_below(thread_origin[axis] + offsets[axis], self.record.shape[axis]) for axis in self._ragged
            ]
            inside = emit.when(reduce(partial(emit.op, arith.AndIOp), in_bounds)) if in_bounds else emit
            inside.store(value, output.memory, output.along(-2, -1).position(offsets))

    @property
    def _ragged(self) -> list[int]:
        """The axes along which the last tiles extend past the output, and so need predication."""
        design = self.gemm.design
        spans = design.tile_m * design.cluster_m, design.tile_n * design.cluster_n
        return [axis for axis in (-2, -1) if self.record.shape[axis] % spans[axis]]

    def _result(
        self, accumulator: SSAValue, thread_origin: list[Linear], emit: Emitter, row_offset: int, column_offset: int
    ) -> SSAValue:
        point = [*thread_origin[:-2], thread_origin[-2] + row_offset, thread_origin[-1] + column_offset]
        for axis in self._ragged:
            point[axis] = emit.apply(arith.MinSIOp, point[axis], self.record.shape[axis] - 1)
        register = column_offset // COLUMN_GROUP * 4 + row_offset // 4 + column_offset % 2
        arguments = [emit.effect_op(AccumulatorElement, Number(register), accumulator).result]
        for view in self.record.operands:
            ref = self.gemm.tensor_ref(view).at(point)
            arguments.append(emit.load_once(ref.memory, ref.position(()), ref.dtype))
        return emit.inline(self.gemm.matmul.body, arguments)[0]
