from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from accy.dialects.hopper.copies import Fence, Hazard, Ordered, SyncCluster
from accy.dialects.hopper.designs import CONSUMER_REGISTERS, PRODUCER_REGISTERS
from accy.dialects.hopper.launch import Budget, Launch, Registers
from accy.dialects.hopper.matmul import Matmul
from accy.dialects.kernel.launch import Barrier
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.consumer import Consumer
from accy.passes.hopper.utils.epilogue import Epilogue
from accy.passes.hopper.utils.frame import Frame
from accy.passes.hopper.utils.producer import produce
from accy.passes.kernel.simplify_indices import SimplifyIndices
from accy.passes.kernel.utils.bodies import erase_dead_ops
from accy.passes.kernel.utils.emitter import Emitter


@dataclass(frozen=True)
class ExpandForHopper(ModulePass):
    """Write out each `hopper.matmul` as a persistent `hopper.launch`.

    One thread of the last warpgroup has the copy engine fill a ring of stages, sharing its loads with the cluster.
    The other warpgroups multiply, apply the body to their totals, and store, while the next tile's stages fill.
    """

    name = "hopper-expand"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for matmul in list(op.ops):
            if isinstance(matmul, Matmul):
                Rewriter.replace_op(matmul, _launch(Frame(matmul)), [])


def _launch(frame: Frame) -> Launch:
    emit, design, epilogue = frame.emit, frame.design, Epilogue(frame)
    _set_up(frame, emit)
    consuming, producing = emit.if_else(emit.is_below(frame.warpgroup, design.consumers))
    # With one consumer, every thread can have all the registers that it can name.
    if design.consumers > 1:
        consuming.effect_op(Registers, Budget(CONSUMER_REGISTERS, grows=True))
        producing.effect_op(Registers, Budget(PRODUCER_REGISTERS))
    Consumer(frame, consuming, epilogue)
    produce(frame, frame.leader(producing))
    SimplifyIndices().rewrite(frame.launch.body)
    erase_dead_ops(frame.launch.body)
    return frame.launch


def _set_up(frame: Frame, emit: Emitter) -> None:
    first = emit.when(emit.is_below(frame.thread, 1))
    frame.ring.initialise(first)
    first.effect_op(Fence, Ordered(Hazard.BARRIERS))
    first.effect_op(Fence, Ordered(Hazard.SHARED))
    emit.effect_op(SyncCluster if frame.design.cluster > 1 else Barrier, EMPTY)
