from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.timing import predict
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.double_buffer import DoubleBuffer
from accy.passes.tpu.plan_memory import PlanMemory
from accy.passes.tpu.synchronise import Synchronise
from accy.passes.tpu.tiling.conv_plans import ConvTiler
from accy.passes.tpu.tiling.conv_pool import Pair, PooledConvTiler
from accy.passes.tpu.tiling.loop_nest import LayerWriter
from accy.passes.tpu.tiling.map import MapTiler
from accy.passes.tpu.tiling.matmul_plans import MatmulTiler
from accy.passes.tpu.tiling.pool import PoolTiler

TILERS: dict[type, Callable[..., Any]] = {
    kernels.Map: MapTiler,
    kernels.Matmul: MatmulTiler,
    kernels.Conv: ConvTiler,
    kernels.Pool: PoolTiler,
}


@dataclass(frozen=True)
class Tile(ModulePass):
    """Cut each kernel into tiles that fit on chip, and write its loops of instructions.

        tpu.matmul   ->   tpu.layer { loop { loop { load, load, matrix }, vector, store } }

    Where a tile size does not divide an axis, the short tile runs first, outside the loop. With `search`,
    an estimate shortlists tile sizes and loop orders and the exact cost model picks among them, once for
    all kernels that are alike. A convolution then also shares its layer with a pool, where that gains.
    """

    name = "tpu-tile"
    search: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        plans: dict[Hashable, Any] = {}
        resident = [
            each.record for each in op.ops if isinstance(each, ops.Buffer) and each.record.bank is Bank.RESIDENT
        ]
        taken = max(((each.address or 0) + each.bytes for each in resident), default=0)
        free, follows_layer = range(taken, hardware.bytes_in(Bank.RESIDENT)), False
        waiting = deque(each for each in op.ops if isinstance(each, ops.KernelOp))
        while waiting:
            work = _Work((waiting.popleft(),), hardware, free, follows_layer)
            if self.search and waiting and (both := work.with_pool(waiting[0])):
                work, _ = both, waiting.popleft()
            if work.key not in plans:
                tiler = work.tiler(lambda buffer: buffer)
                plans[work.key] = work.fastest(tiler.candidates() if self.search else [tiler.default_plan()], ctx)
            work.replace(plans[work.key])
            follows_layer = True


class _Work(NamedTuple):
    """What becomes one layer: a kernel, or a convolution and its pool."""

    kernels: tuple[ops.KernelOp, ...]
    hardware: Hardware
    free: range
    follows_layer: bool

    @property
    def key(self) -> Hashable:
        banks = (ops.buffer_of(operand).record.bank for op in self.kernels for operand in op.operands)
        return (*(op.record for op in self.kernels), self.follows_layer, *banks)

    def tiler(self, stand_in: Callable[[SSAValue], SSAValue]) -> Any:
        records, buffers = [op.record for op in self.kernels], [[*map(stand_in, op.operands)] for op in self.kernels]
        if len(records) > 1:
            conv, pool = records
            assert isinstance(conv, kernels.Conv) and isinstance(pool, kernels.Pool)
            return PooledConvTiler(Pair(conv, pool), buffers[0], buffers[1], self.hardware, self.free)
        return TILERS[type(records[0])](records[0], buffers[0], self.hardware)

    def with_pool(self, pool: ops.KernelOp) -> "_Work | None":
        (conv,) = self.kernels
        if not (isinstance(conv, ops.Conv) and isinstance(pool, ops.Pool) and Pair(conv.record, pool.record).can_fuse):
            return None
        between = conv.operands[conv.record.output.buffer]
        if between is not pool.operands[pool.record.image.buffer] or between.uses.get_length() > 2:
            return None
        choices = [self._replace(kernels=each) for each in ((conv, pool), (conv,), (pool,))]
        tilers = (choice.tiler(lambda buffer: buffer) for choice in choices)
        together, *apart = ([*map(tiler.estimate, tiler.candidates()[:1])] for tiler in tilers)
        return choices[0] if together and together[0] < sum(cycles for (cycles,) in apart) else None

    def layer(self, plan: Any, stand_in: Callable[[SSAValue], SSAValue]) -> ops.Layer:
        first, last, tiler, macs = self.kernels[0], self.kernels[-1], self.tiler(stand_in), 0
        if isinstance(first, ops.Matmul):
            macs = (first.record if plan.sparse else replace(first.record, live=None)).macs(self.hardware.array)
        elif isinstance(first, ops.Conv):
            macs = first.record.macs
        if isinstance(first, ops.WindowOp):
            image = ops.buffer_of(stand_in(first.operands[first.record.image.buffer]))
            image.record = replace(image.record, margin=max(image.record.margin, tiler.margin(plan)))
        name, start = last.record.name, first.record.first or first.record.name
        layer = ops.Layer.of(
            ops.LayerInfo(name, last.record.line, macs, start * (start != name)), location=last.location
        )
        tiler.write(LayerWriter(layer, self.hardware, follows_layer=self.follows_layer), plan)
        return layer

    def replace(self, plan: Any) -> None:
        block = self.kernels[-1].parent
        assert block is not None
        block.insert_op_before(self.layer(plan, lambda buffer: buffer), self.kernels[-1])
        between = [op.operands[op.record.output.buffer] for op in self.kernels[:-1]]
        for op in (*self.kernels, *map(ops.buffer_of, between)):
            block.erase_op(op)

    def fastest(self, plans: Sequence[Any], ctx: Context) -> Any:
        def cycles(plan: Any) -> int:
            originals = (ops.buffer_of(operand) for op in self.kernels for operand in op.operands)
            buffers = {each.result: ops.Buffer.of(each.record, location=each.location) for each in originals}
            layer = self.layer(plan, lambda buffer: buffers[buffer].result)
            alone = ModuleOp([ops.Core.of(self.hardware), *buffers.values(), layer])
            for step in (DoubleBuffer(), PlanMemory(), Synchronise()):
                step.apply(ctx, alone)
            return predict(assemble(alone, self.hardware).stream, self.hardware).cycles

        # Trials are no part of the program.
        with counting_rewrites():
            return plans[0] if len(plans) == 1 else min(plans, key=cycles)
