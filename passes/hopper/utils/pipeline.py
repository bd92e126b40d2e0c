"""The multistage pipeline between the producer and the consumers: a circular buffer guarded by mbarriers."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.hopper.async_ops import Arrive, ArriveExpectTx, ArriveRemote, InitBarrier, Wait
from accy.dialects.hopper.designs import WARP, WARPGROUP, Design
from accy.dialects.hopper.launch import Barriers, Count
from accy.dialects.records import EMPTY
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear


class PipelineState(NamedTuple):
    """A position in the pipeline: the stage's index, and the parity of the mbarrier phase to wait for."""

    stage: SSAValue
    parity: SSAValue

    @staticmethod
    def of(carried: Sequence[SSAValue]) -> "PipelineState":
        return PipelineState(*carried[:2])


class Pipeline:
    """Each stage has a full mbarrier and an empty mbarrier, as in CUTLASS's `PipelineTmaAsync`.

    A CTA multicasts to its row and its column of the cluster, so every consumer warp of those CTAs arrives at its empty
    mbarrier.
    """

    def __init__(self, emit: Emitter, design: Design) -> None:
        self.design = design
        self.full, self.empty = (emit.effect_op(Barriers, Count(design.stages)).result for _ in range(2))

    def initialise(self, emit: Emitter) -> None:
        design = self.design
        consumer_warps = (design.cluster_m + design.cluster_n - 1) * design.consumers * (WARPGROUP // WARP)
        for stage in range(design.stages):
            emit.effect_op(InitBarrier, Count(1), self.full, Linear() + stage)
            emit.effect_op(InitBarrier, Count(consumer_warps), self.empty, Linear() + stage)

    def start_state(self, emit: Emitter, *, producing: bool) -> PipelineState:
        """The initial state. The producer starts with the opposite parity, and so finds every stage empty."""
        return PipelineState(*(emit.constant(number, is_index=True) for number in (0, int(producing))))

    def advance(self, emit: Emitter, state: PipelineState) -> PipelineState:
        zero, one, last = (emit.constant(number, is_index=True) for number in (0, 1, self.design.stages - 1))
        wraps, flipped = emit.compare("eq", state.stage, last), emit.op(arith.XOrIOp, state.parity, one)
        stage = emit.op(arith.SelectOp, wraps, zero, emit.op(arith.AddiOp, state.stage, one))
        return PipelineState(stage, emit.op(arith.SelectOp, wraps, flipped, state.parity))

    def previous_stage(self, emit: Emitter, stage: SSAValue) -> SSAValue:
        zero, one, last = (emit.constant(number, is_index=True) for number in (0, 1, self.design.stages - 1))
        return emit.op(arith.SelectOp, emit.compare("eq", stage, zero), last, emit.op(arith.SubiOp, stage, one))

    def producer_acquire(self, emit: Emitter, state: PipelineState) -> None:
        emit.effect_op(Wait, EMPTY, self.empty, *state)

    def producer_expect_tx(self, emit: Emitter, state: PipelineState, size: int) -> None:
        emit.effect_op(ArriveExpectTx, Count(size), self.full, state.stage)

    def consumer_wait(self, emit: Emitter, state: PipelineState) -> None:
        emit.effect_op(Wait, EMPTY, self.full, *state)

    def is_signalling_thread(self, emit: Emitter, lane: Linear, cta_in_cluster: Sequence[Linear]) -> SSAValue:
        """True in lane r if this CTA must signal the CTA of rank r. `cta_in_cluster` is this CTA's (m, n) position."""
        is_rank = emit.is_below(lane, self.design.cluster)
        if 1 in (self.design.cluster_m, self.design.cluster_n):
            return is_rank
        theirs = emit.delinearise(lane, [self.design.cluster_m, self.design.cluster_n])
        shared = (emit.compare("eq", emit.index(a), emit.index(b)) for a, b in zip(theirs, cta_in_cluster, strict=True))
        return emit.op(arith.AndIOp, is_rank, emit.op(arith.OrIOp, *shared))

    def consumer_release(self, emit: Emitter, stage: SSAValue, lane: Linear) -> None:
        if self.design.cluster > 1:
            emit.effect_op(ArriveRemote, EMPTY, self.empty, stage, lane)
        else:
            emit.effect_op(Arrive, EMPTY, self.empty, stage)
