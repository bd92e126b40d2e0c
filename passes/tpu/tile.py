"""The `tpu-tile` pass: chooses a plan for each kernel, and replaces the kernel by a layer."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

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
from accy.passes.tpu.tiling.conv import ConvPlan
from accy.passes.tpu.tiling.conv_plans import ConvTiler
from accy.passes.tpu.tiling.conv_pool import ConvPool, ConvPoolTiler
from accy.passes.tpu.tiling.loop_nest import LayerWriter
from accy.passes.tpu.tiling.map import MapTiler
from accy.passes.tpu.tiling.matmul import MatmulPlan
from accy.passes.tpu.tiling.matmul_plans import MatmulTiler
from accy.passes.tpu.tiling.pool import PoolTiler
from accy.passes.tpu.tiling.tiler import Plan, Tiler
from accy.support.dtypes import Shape

# Maps a kernel's buffer to the one that its layer should use: itself, or a copy for a trial.
Rebind = Callable[[SSAValue], SSAValue]
K = TypeVar("K", bound=kernels.Kernel)


@dataclass(frozen=True)
class Tile(ModulePass):
    """Cut each kernel into tiles that fit on chip, and write its loops of instructions.

        tpu.matmul   ->   tpu.layer { loop { loop { load, load, matrix }, vector, store } }

    Where a tile size does not divide an axis, the remainder tile runs first, outside the loop. With `search`, an
    estimate shortlists tile sizes and loop orders and the exact cost model picks among them, once for all identical
    kernels. A convolution is then also fused with its pool into one layer, where that is faster.
    """

    name = "tpu-tile"
    search: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        planners: dict[tuple[type, ...], _Planner[Shape] | _Planner[MatmulPlan] | _Planner[ConvPlan]] = {
            (ops.Map,): _Planner(_single_kernel(kernels.Map, MapTiler)),
            (ops.Matmul,): _Planner(_single_kernel(kernels.Matmul, MatmulTiler)),
            (ops.Conv,): _Planner(_single_kernel(kernels.Conv, ConvTiler)),
            (ops.Pool,): _Planner(_single_kernel(kernels.Pool, PoolTiler)),
            (ops.Conv, ops.Pool): _Planner(_conv_pool),
        }
        resident = [
            each.record for each in op.ops if isinstance(each, ops.Buffer) and each.record.bank is Bank.RESIDENT
        ]
        taken = max(((each.address or 0) + each.bytes for each in resident), default=0)
        free, follows_layer = range(taken, hardware.bytes_in(Bank.RESIDENT)), False
        worklist = deque(each for each in op.ops if isinstance(each, ops.KernelOp))
        while worklist:
            group = _Group((worklist.popleft(),), hardware, free, follows_layer)
            if self.search and worklist and (fused := group.fused_with(worklist[0])):
                group, _ = fused, worklist.popleft()
            planners[tuple(map(type, group.kernels))].tile(group, ctx, search=self.search)
            follows_layer = True


class _Group(NamedTuple):
    """The kernels that become one layer: a single kernel, or a convolution and its pool."""

    kernels: tuple[ops.KernelOp, ...]
    hardware: Hardware
    # The address range of the resident bank that no value occupies.
    free: range
    follows_layer: bool

    @property
    def key(self) -> Hashable:
        """Equal for groups that can share a plan."""
        banks = (ops.buffer_of(operand).record.bank for op in self.kernels for operand in op.operands)
        return (*(op.record for op in self.kernels), self.follows_layer, *banks)

    def fused_with(self, pool: ops.KernelOp) -> "_Group | None":
        """This convolution and the next kernel as one group, if that is its pool and fusion is estimated to gain."""
        (conv,) = self.kernels
        if not (
            isinstance(conv, ops.Conv) and isinstance(pool, ops.Pool) and ConvPool(conv.record, pool.record).can_fuse
        ):
            return None
        between = conv.operands[conv.record.output.buffer]
        if between is not pool.operands[pool.record.image.buffer] or between.uses.get_length() > 2:
            return None
        group = self._replace(kernels=(conv, pool))
        fused = _conv_pool(group, lambda buffer: buffer)
        if not (plans := fused.candidates()):
            return None
        first = ConvTiler(conv.record, conv.operands, self.hardware)
        second = PoolTiler(pool.record, pool.operands, self.hardware)
        separate = first.estimate(first.default_plan()) + second.estimate(second.default_plan())
        return group if fused.estimate(plans[0]) < separate else None


def _single_kernel(
    kind: type[K], tiler: Callable[[K, Sequence[SSAValue], Hardware], Tiler[Plan]]
) -> Callable[[_Group, Rebind], Tiler[Plan]]:
    def make(group: _Group, rebind: Rebind) -> Tiler[Plan]:
        (op,) = group.kernels
        assert isinstance(op.record, kind)
        return tiler(op.record, [*map(rebind, op.operands)], group.hardware)

    return make


def _conv_pool(group: _Group, rebind: Rebind) -> ConvPoolTiler:
    conv, pool = group.kernels
    assert isinstance(conv, ops.Conv) and isinstance(pool, ops.Pool)
    conv_buffers, pool_buffers = ([*map(rebind, op.operands)] for op in group.kernels)
    return ConvPoolTiler(ConvPool(conv.record, pool.record), conv_buffers, pool_buffers, group.hardware, group.free)


class _Planner(Generic[Plan]):
    """Tiles the groups of one kind, and caches the plan that it chooses for each."""

    def __init__(self, make_tiler: Callable[[_Group, Rebind], Tiler[Plan]]) -> None:
        self.make_tiler = make_tiler
        self.plans: dict[Hashable, Plan] = {}

    def tile(self, group: _Group, ctx: Context, *, search: bool) -> None:
        """Replace the group's kernels, and any buffer between them, by a layer."""
        if group.key not in self.plans:
            tiler = self.make_tiler(group, lambda buffer: buffer)
            self.plans[group.key] = self._fastest(group, tiler.candidates(), ctx) if search else tiler.default_plan()
        block = group.kernels[-1].parent
        assert block is not None
        block.insert_op_before(self._layer(group, self.plans[group.key], lambda buffer: buffer), group.kernels[-1])
        between = [op.operands[op.record.output.buffer] for op in group.kernels[:-1]]
        for op in (*group.kernels, *map(ops.buffer_of, between)):
            block.erase_op(op)

    def _layer(self, group: _Group, plan: Plan, rebind: Rebind) -> ops.Layer:
        first, last, tiler = group.kernels[0], group.kernels[-1], self.make_tiler(group, rebind)
        if isinstance(first, ops.WindowOp):
            image = ops.buffer_of(rebind(first.operands[first.record.image.buffer]))
            image.record = replace(image.record, margin=max(image.record.margin, tiler.margin()))
        name, start = last.record.name, first.record.first or first.record.name
        info = ops.LayerInfo(name, last.record.line, tiler.macs(plan), start * (start != name))
        layer = ops.Layer.of(info, location=last.location)
        tiler.write(LayerWriter(layer, group.hardware, follows_layer=group.follows_layer), plan)
        return layer

    def _fastest(self, group: _Group, plans: Sequence[Plan], ctx: Context) -> Plan:
        """The plan with the fewest cycles by the exact cost model, when each is compiled as a module of its own."""

        def cycles(plan: Plan) -> int:
            originals = (ops.buffer_of(operand) for op in group.kernels for operand in op.operands)
            buffers = {each.result: ops.Buffer.of(each.record, location=each.location) for each in originals}
            layer = self._layer(group, plan, lambda buffer: buffers[buffer].result)
            trial = ModuleOp([ops.Core.of(group.hardware), *buffers.values(), layer])
            for step in (DoubleBuffer(), PlanMemory(), Synchronise()):
                step.apply(ctx, trial)
            return predict(assemble(trial, group.hardware).stream, group.hardware).cycles

        # Rewrites that fire in a trial are not counted for the program.
        with counting_rewrites():
            return plans[0] if len(plans) == 1 else min(plans, key=cycles)
