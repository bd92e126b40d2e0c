"""The producer: the one thread of a CTA that issues the TMA loads into the pipeline stages."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.hopper.async_ops import TmaLoad, TmaMulticast
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.context import CHUNK_BYTES, GemmContext, StagedOperand
from accy.passes.hopper.utils.pipeline import PipelineState
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.support.dtypes import DType


def produce(gemm: GemmContext, emit: Emitter) -> None:
    pipeline, design = gemm.pipeline, gemm.design
    # CTA ranks count along M first. A is multicast to the CTAs in one row of the cluster, and B to one column.
    row_mask = sum(1 << design.cluster_m * column for column in range(design.cluster_n))
    starts = (
        (row_mask, gemm.cta_in_cluster[0]),
        ((1 << design.cluster_m) - 1, gemm.cta_in_cluster[1] * design.cluster_m),
    )
    masks = [emit.op(arith.ShLIOp, emit.constant(bits, is_index=True), emit.index(by)) for bits, by in starts]

    def tile(emit: Emitter, origin: list[Linear], state: PipelineState) -> PipelineState:
        def mainloop(emit: Emitter, k_tile: Linear, carried: Sequence[SSAValue]) -> PipelineState:
            state = PipelineState.of(carried)
            pipeline.producer_acquire(emit, state)
            pipeline.producer_expect_tx(emit, state, gemm.lhs.stage_bytes + gemm.rhs.stage_bytes)
            for side, mask in enumerate(masks):
                _load_operand(gemm, emit, side, origin, k_tile, state, mask)
            return pipeline.advance(emit, state)

        return PipelineState.of(emit.loop(gemm.k_tiles, mainloop, state))

    def producer_tail(emit: Emitter, _: Linear, carried: Sequence[SSAValue]) -> PipelineState:
        pipeline.producer_acquire(emit, PipelineState.of(carried))
        return pipeline.advance(emit, PipelineState.of(carried))

    state = gemm.for_each_tile(emit, tile, pipeline.start_state(emit, producing=True))
    if design.cluster > 1:
        # The CTA must not exit before the other CTAs have made their last arrivals at its mbarriers.
        emit.loop(design.stages, producer_tail, state)


def _load_operand(
    gemm: GemmContext,
    emit: Emitter,
    side: int,
    origin: list[Linear],
    k_tile: Linear,
    state: PipelineState,
    mask: SSAValue,
) -> None:
    operand, tile_k = (gemm.lhs, gemm.rhs)[side], gemm.design.tile_k
    part = operand.rows // operand.multicast_ctas
    for first in range(0, part, operand.box_rows):
        row, start = gemm.cta_in_cluster[1 - side] * part + first, origin[side - 2]
        if not operand.tma.layout.transposed:
            contiguous, strided = _k_coordinate(gemm, emit, side, operand, k_tile), start + row
        elif operand.box_rows == tile_k:
            contiguous, strided = start + row, k_tile * tile_k
        else:
            within, mn_block = emit.delinearise(row, [tile_k, operand.rows // tile_k])
            contiguous, strided = start + mn_block * tile_k, k_tile * tile_k + within
        index = Linear.of(state.stage) * operand.stage_bytes + row * operand.row_bytes
        target, box = (
            (operand.memory, index, gemm.pipeline.full, state.stage),
            operand.tma.coordinates(origin, contiguous, strided),
        )
        if operand.multicast_ctas > 1:
            emit.effect_op(TmaMulticast, EMPTY, operand.tma.map, *target, mask, *box)
        else:
            emit.effect_op(TmaLoad, EMPTY, operand.tma.map, *target, *box)


def _k_coordinate(gemm: GemmContext, emit: Emitter, side: int, operand: StagedOperand, k_tile: Linear) -> Linear:
    """A k-tile's K coordinate, in the tensor map's elements. An i4 k-tile of half a chunk loads the whole chunk."""
    if gemm.record.sources[side].dtype is not DType.I4:
        return k_tile * gemm.design.tile_k
    if gemm.design.tile_k // 2 < CHUNK_BYTES:
        k_tile = emit.apply(arith.DivUIOp, k_tile, 2)
    return k_tile * operand.row_bytes
