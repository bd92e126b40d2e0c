"""The consumer warpgroups: the `wgmma` mainloop over a tile's pipeline stages, and then its epilogue."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from accy.dialects.hopper.async_ops import (
    AsyncGroup,
    CommitGroup,
    Fence,
    FenceKind,
    FenceSpec,
    GroupKind,
    PendingGroups,
    WaitGroup,
)
from accy.dialects.hopper.designs import WGMMA_K_BYTES, WGMMA_M
from accy.dialects.hopper.matmul import is_widened
from accy.dialects.hopper.wgmma import Accumulator, AccumulatorShape, MatrixDescriptor, MmaSpec, Wgmma
from accy.passes.hopper.utils.context import GemmContext, StagedOperand
from accy.passes.hopper.utils.epilogue import Epilogue
from accy.passes.hopper.utils.pipeline import PipelineState
from accy.passes.hopper.utils.widening import Widening
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear


class Consumer:
    def __init__(self, gemm: GemmContext, emit: Emitter, epilogue: Epilogue) -> None:
        self.gemm, self.design, self.epilogue = gemm, (design := gemm.design), epilogue
        self.k_blocks = design.swizzle // WGMMA_K_BYTES
        rows = design.tile_m // design.consumers
        # The first row of each of this warpgroup's 64-row blocks of the tile. Each block has an accumulator.
        self.row_blocks = [gemm.warpgroup * rows + first for first in range(0, rows, WGMMA_M)]
        self.accumulators = [
            emit.effect_op(Accumulator, AccumulatorShape(design.tile_n)).result for _ in self.row_blocks
        ]
        self.is_signalling_thread = gemm.pipeline.is_signalling_thread(emit, gemm.lane, gemm.cta_in_cluster)
        self.widening = Widening(gemm, emit) if is_widened(gemm.record, 0, design.dtype) else None
        gemm.for_each_tile(emit, self._tile, gemm.pipeline.start_state(emit, producing=False))
        epilogue.finish(emit)

    def _tile(self, emit: Emitter, origin: list[Linear], state: PipelineState) -> PipelineState:
        def mainloop(emit: Emitter, k_tile: Linear, carried: Sequence[SSAValue]) -> PipelineState:
            state = PipelineState.of(carried)
            if self.widening:
                self._from_registers(emit, self.widening, origin, k_tile, state)
            else:
                self._from_shared(emit, k_tile, state)
            return self.gemm.pipeline.advance(emit, state)

        state = PipelineState.of(emit.loop(self.gemm.k_tiles, mainloop, state))
        emit.effect_op(WaitGroup, PendingGroups(GroupKind.WGMMA))
        self._release_previous(emit, state)
        self.epilogue.write(emit, origin, self.row_blocks, self.accumulators)
        return state

    def _from_shared(self, emit: Emitter, k_tile: Linear, state: PipelineState) -> None:
        """One k-tile with A in shared memory. Its `wgmma`s overlap the previous stage's release and the next's wait."""
        gemm = self.gemm
        gemm.pipeline.consumer_wait(emit, state)
        emit.effect_op(Fence, FenceSpec(FenceKind.WGMMA))
        for k_block in range(self.k_blocks):
            a_operands = [self._smem_tile(gemm.lhs, state, row, k_block) for row in self.row_blocks]
            self._issue_wgmma(emit, k_tile, state, k_block, a_operands)
        emit.effect_op(CommitGroup, AsyncGroup(GroupKind.WGMMA))
        emit.effect_op(WaitGroup, PendingGroups(GroupKind.WGMMA, 1))
        self._release_unless_first(emit, k_tile, state)

    def _from_registers(
        self, emit: Emitter, widening: Widening, origin: list[Linear], k_tile: Linear, state: PipelineState
    ) -> None:
        """One k-tile with A in registers. Each k-block is widened while the previous one's `wgmma` runs.

        A k-block's fragment registers were last read one k-tile ago, so the wait before it has freed them.
        """
        in_flight = min(1, self.k_blocks - 1)
        scales = [
            [widening.scales(emit, origin, row, k_tile, k_block) for row in self.row_blocks]
            for k_block in range(self.k_blocks)
        ]
        self.gemm.pipeline.consumer_wait(emit, state)
        for k_block in range(self.k_blocks):
            words = [widening.load(emit, state, row, k_tile, k_block) for row in self.row_blocks]
            emit.effect_op(WaitGroup, PendingGroups(GroupKind.WGMMA, in_flight))
            if k_block == in_flight:
                self._release_unless_first(emit, k_tile, state)
            a_operands = [widening.fragment(emit, *each) for each in zip(words, scales[k_block], strict=True)]
            emit.effect_op(Fence, FenceSpec(FenceKind.WGMMA))
            self._issue_wgmma(emit, k_tile, state, k_block, a_operands)
            emit.effect_op(CommitGroup, AsyncGroup(GroupKind.WGMMA))

    def _issue_wgmma(
        self,
        emit: Emitter,
        k_tile: Linear,
        state: PipelineState,
        k_block: int,
        a_operands: Sequence[Sequence[SSAValue | Linear]],
    ) -> None:
        gemm = self.gemm
        record = MmaSpec(
            self.design.dtype, self._descriptor(gemm.rhs), None if self.widening else self._descriptor(gemm.lhs)
        )
        scale_d = emit.compare("ne", emit.index(Linear() + 1 if k_block else k_tile), emit.index(Linear()))
        if gemm.k_tiles == 1 and not k_block:
            # If ptxas can see that scale-d is false, it moves the accumulator's first use above its wait, and warns.
            scale_d = emit.is_below(Linear.of(state.stage), 0)
        for accumulator, a in zip(self.accumulators, a_operands, strict=True):
            emit.effect_op(
                Wgmma, record, accumulator, scale_d, *self._smem_tile(gemm.rhs, state, Linear(), k_block), *a
            )

    def _descriptor(self, operand: StagedOperand) -> MatrixDescriptor:
        swizzle = self.design.swizzle
        return MatrixDescriptor(swizzle, self.design.tile_k * swizzle * operand.tma.layout.transposed)

    def _smem_tile(
        self, operand: StagedOperand, state: PipelineState, first: Linear, k_block: int
    ) -> tuple[SSAValue, Linear]:
        """The buffer and byte offset of a k-block of `operand`, from row `first` of M or N on.

        In an MN-major operand, the blocks before `first` take as many bytes as `first` K-major rows would.
        """
        rows = WGMMA_K_BYTES // self.design.dtype.size
        k_offset = k_block * (rows * operand.row_bytes if operand.tma.layout.transposed else WGMMA_K_BYTES)
        return operand.memory, Linear.of(state.stage) * operand.stage_bytes + first * operand.row_bytes + k_offset

    def _release_unless_first(self, emit: Emitter, k_tile: Linear, state: PipelineState) -> None:
        if self.gemm.k_tiles > 1:
            self._release_previous(emit.when(emit.compare("ne", emit.index(k_tile), emit.index(Linear()))), state)

    def _release_previous(self, emit: Emitter, state: PipelineState) -> None:
        pipeline, emit = self.gemm.pipeline, emit.when(self.is_signalling_thread)
        pipeline.consumer_release(emit, pipeline.previous_stage(emit, state.stage), self.gemm.lane)
