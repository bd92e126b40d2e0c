"""The `hopper-expand` pass, which generates the warp-specialised persistent kernel of a `hopper.matmul`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.hopper.async_ops import Fence, FenceKind, FenceSpec, SyncCluster
from accy.dialects.hopper.designs import CONSUMER_REGISTERS, PRODUCER_REGISTERS
from accy.dialects.hopper.launch import Launch, RegisterLimit, SetMaxRegisters
from accy.dialects.hopper.matmul import Matmul
from accy.dialects.kernel.launch import Barrier
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.consumer import Consumer
from accy.passes.hopper.utils.context import GemmContext
from accy.passes.hopper.utils.epilogue import Epilogue
from accy.passes.hopper.utils.producer import produce
from accy.passes.kernel.simplify_indices import SimplifyIndices
from accy.passes.kernel.utils.bodies import erase_dead_ops
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.relaunches import expand_kernels


@dataclass(frozen=True)
class ExpandForHopper(ModulePass):
    """Expand each `hopper.matmul` into a persistent, warp-specialised `hopper.launch`.

    One producer thread, in the last warpgroup, fills the pipeline stages with TMA, multicasting within the cluster. The
    consumer warpgroups run the mainloop and then the epilogue, while the next tile's stages fill.
    """

    name = "hopper-expand"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_kernels(op, Matmul, lambda matmul: _launch(GemmContext(matmul)))


def _launch(gemm: GemmContext) -> Launch:
    emit, design, epilogue = gemm.emit, gemm.design, Epilogue(gemm)
    _prologue(gemm, emit)
    consumer, producer = emit.if_else(emit.is_below(gemm.warpgroup, design.consumers))
    # With one consumer warpgroup, every thread can have the most registers that it can address anyway.
    if design.consumers > 1:
        consumer.effect_op(SetMaxRegisters, RegisterLimit(CONSUMER_REGISTERS, increase=True))
        producer.effect_op(SetMaxRegisters, RegisterLimit(PRODUCER_REGISTERS))
    Consumer(gemm, consumer, epilogue)
    produce(gemm, gemm.elect_one(producer))
    SimplifyIndices().rewrite(gemm.launch.body)
    erase_dead_ops(gemm.launch.body)
    return gemm.launch


def _prologue(gemm: GemmContext, emit: Emitter) -> None:
    first_thread = emit.when(emit.is_below(gemm.thread, 1))
    gemm.pipeline.initialise(first_thread)
    first_thread.effect_op(Fence, FenceSpec(FenceKind.MBARRIER_INIT))
    first_thread.effect_op(Fence, FenceSpec(FenceKind.ASYNC_PROXY))
    emit.effect_op(SyncCluster if gemm.design.cluster > 1 else Barrier, EMPTY)
