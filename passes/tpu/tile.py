from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.timing import predict
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.double_buffer import DoubleBuffer
from accy.passes.tpu.plan_memory import PlanMemory
from accy.passes.tpu.synchronise import Synchronise
from accy.passes.tpu.tiling.map import MapTiler
from accy.passes.tpu.tiling.matmul_plans import MatmulTiler
from accy.passes.tpu.tiling.nest import LayerWriter


@dataclass(frozen=True)
class Tile(ModulePass):
    """Cut each kernel into tiles that fit on chip, and write its loops of instructions.

        tpu.matmul   ->   tpu.layer { loop { loop { load, load, matrix }, vector, store } }

    Where a tile size does not divide an axis, the short tile runs first, outside the loop. With `search`,
    an estimate shortlists tile sizes and loop orders and the exact cost model picks among them, once for
    all kernels that are alike.
    """

    name = "tpu-tile"
    search: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        plans: dict[Hashable, Any] = {}
        kernel_ops = [each for each in op.ops if isinstance(each, ops.KernelOp)]
        for index, kernel in enumerate(kernel_ops):
            key = (
                kernel.record,
                index > 0,
                *(ops.buffer_of(operand).record.bank for operand in kernel.operands),
            )
            if key not in plans:
                tiler = _tiler(kernel.record, kernel.operands, hardware)
                candidates = tiler.candidates() if self.search else [tiler.default_plan()]
                plans[key] = _fastest(candidates, kernel, hardware, ctx, follows_layer=index > 0)
            layer = _layer(kernel, kernel.operands, plans[key], hardware, follows_layer=index > 0)
            op.body.block.insert_op_before(layer, kernel)
            op.body.block.erase_op(kernel)


def _tiler(kernel: kernels.Kernel, buffers: Sequence[SSAValue], hardware: Hardware) -> Any:
    if isinstance(kernel, kernels.Matmul):
        return MatmulTiler(kernel, buffers, hardware)
    assert isinstance(kernel, kernels.Map)
    return MapTiler(kernel, buffers, hardware)


def _layer(
    op: ops.KernelOp[Any], buffers: Sequence[SSAValue], plan: Any, hardware: Hardware, *, follows_layer: bool
) -> ops.Layer:
    kernel, macs = op.record, 0
    if isinstance(kernel, kernels.Matmul):
        macs = (kernel if plan.sparse else replace(kernel, live=None)).macs(hardware.array)
    layer = ops.Layer.of(ops.Origin(kernel.name, kernel.line, macs), location=op.location)
    _tiler(kernel, buffers, hardware).write(LayerWriter(layer, hardware, follows_layer=follows_layer), plan)
    return layer


def _fastest(
    plans: Sequence[Any], op: ops.KernelOp[Any], hardware: Hardware, ctx: Context, *, follows_layer: bool
) -> Any:
    def cycles(plan: Any) -> int:
        buffers = [ops.Buffer.of(ops.buffer_of(operand).record, location=op.location) for operand in op.operands]
        layer = _layer(op, [buffer.result for buffer in buffers], plan, hardware, follows_layer=follows_layer)
        alone = ModuleOp([ops.Core.of(hardware), *buffers, layer])
        for step in (DoubleBuffer(), PlanMemory(), Synchronise()):
            step.apply(ctx, alone)
        return predict(assemble(alone, hardware).stream, hardware).cycles

    # Trials are no part of the program.
    with counting_rewrites():
        return plans[0] if len(plans) == 1 else min(plans, key=cycles)
