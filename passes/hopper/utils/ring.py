"""The ring of stages through which a producer hands tiles to the consumers."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.hopper.copies import Arrive, ArriveAt, Expect, InitBarrier, Wait
from accy.dialects.hopper.designs import WARP, WARPGROUP, Design
from accy.dialects.hopper.launch import Barriers, Count
from accy.dialects.records import EMPTY
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear


class Turn(NamedTuple):
    """A stage, and the parity of the phase that its next user waits for."""

    stage: SSAValue
    parity: SSAValue

    @staticmethod
    def of(carried: Sequence[SSAValue]) -> "Turn":
        return Turn(*carried[:2])


class Ring:
    """Each stage has a barrier that says that it is full, and one that says that it is free.

    A block loads for all those in its row and its column of the cluster, so every consuming warp of each frees it.
    """

    def __init__(self, emit: Emitter, design: Design) -> None:
        self.design = design
        self.full, self.free = (emit.effect_op(Barriers, Count(design.stages)).result for _ in range(2))

    def initialise(self, emit: Emitter) -> None:
        design = self.design
        readers = (design.cluster_m + design.cluster_n - 1) * design.consumers * (WARPGROUP // WARP)
        for stage in range(design.stages):
            emit.effect_op(InitBarrier, Count(1), self.full, Linear() + stage)
            emit.effect_op(InitBarrier, Count(readers), self.free, Linear() + stage)

    def first(self, emit: Emitter, *, producing: bool) -> Turn:
        """The producer starts a phase behind, and so finds every stage free."""
        return Turn(*(emit.constant(number, is_index=True) for number in (0, int(producing))))

    def after(self, emit: Emitter, turn: Turn) -> Turn:
        zero, one, last = (emit.constant(number, is_index=True) for number in (0, 1, self.design.stages - 1))
        wraps, flipped = emit.compare("eq", turn.stage, last), emit.op(arith.XOrIOp, turn.parity, one)
        stage = emit.op(arith.SelectOp, wraps, zero, emit.op(arith.AddiOp, turn.stage, one))
        return Turn(stage, emit.op(arith.SelectOp, wraps, flipped, turn.parity))

    def before(self, emit: Emitter, stage: SSAValue) -> SSAValue:
        zero, one, last = (emit.constant(number, is_index=True) for number in (0, 1, self.design.stages - 1))
        return emit.op(arith.SelectOp, emit.compare("eq", stage, zero), last, emit.op(arith.SubiOp, stage, one))

    def await_free(self, emit: Emitter, turn: Turn) -> None:
        emit.effect_op(Wait, EMPTY, self.free, *turn)

    def announce(self, emit: Emitter, turn: Turn, size: int) -> None:
        emit.effect_op(Expect, Count(size), self.full, turn.stage)

    def await_full(self, emit: Emitter, turn: Turn) -> None:
        emit.effect_op(Wait, EMPTY, self.full, *turn)

    def releases(self, emit: Emitter, lane: Linear, place: Sequence[Linear]) -> SSAValue:
        """Whether this lane tells the block that has its number for a rank. `place` is this block's in the cluster."""
        is_rank = emit.is_below(lane, self.design.cluster)
        if 1 in (self.design.cluster_m, self.design.cluster_n):
            return is_rank
        theirs = emit.delinearise(lane, [self.design.cluster_m, self.design.cluster_n])
        shared = (emit.compare("eq", emit.index(a), emit.index(b)) for a, b in zip(theirs, place, strict=True))
        return emit.op(arith.AndIOp, is_rank, emit.op(arith.OrIOp, *shared))

    def release(self, emit: Emitter, stage: SSAValue, lane: Linear) -> None:
        if self.design.cluster > 1:
            emit.effect_op(ArriveAt, EMPTY, self.free, stage, lane)
        else:
            emit.effect_op(Arrive, EMPTY, self.free, stage)
