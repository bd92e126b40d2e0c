"""Lowers the `kernel` dialect to `simt`."""

import math
from dataclasses import asdict, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects.kernel import memory
from accy.dialects.kernel.compute import BodyKernel
from accy.dialects.kernel.launch import Dispatch, Launch, Relaunch, is_read_back, require_disjoint
from accy.dialects.kernel.work import CODE
from accy.dialects.locations import span_of
from accy.dialects.simt import ops
from accy.dialects.simt.hardware import Hardware
from accy.passes.simt.utils.selection import select
from accy.support.diagnostics import Error


@dataclass(frozen=True)
class LowerToSimt(ModulePass):
    """Select the core's instructions for each launch, on as many virtual registers as that takes.

    Constants become immediates, offsets go into addresses, and a word of shared memory is read by the
    instruction that needs it. A kernel that is relaunched takes its buffers' addresses as arguments.
    """

    name = "lower-to-simt"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (device := memory.device_of(op)) is None:
            return
        lowered = Block([ops.Core.of(Hardware(**asdict(device)))])
        kernels: dict[Launch, ops.Kernel] = {}
        for each in op.ops:
            if (new := _lowered(each, kernels)) is not None:
                new.location = each.location
                lowered.add_op(new)
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(lowered)


def _address_range(buffer: SSAValue) -> range:
    op = memory.buffer_of(buffer)
    if op.record.address is None:
        raise Error("this buffer has no address; it needs kernel-plan-memory", span_of(op))
    return range(op.record.address, op.record.address + memory.memory_bytes(buffer))


def _lowered(op: Operation, kernels: dict[Launch, ops.Kernel]) -> Operation | None:
    match op:
        case memory.Target():
            return None
        case memory.Buffer():
            if any(isinstance(use.operation, memory.HostOp) for use in op.result.uses):
                return None
            return ops.Scratch.of(
                ops.ScratchSpace(len(extent := _address_range(op.result)), extent.start, op.result.name_hint or "")
            )
        case memory.PortOp():
            binding = ops.Binding(**asdict(op.record), address=_address_range(op.operands[0]).start)
            return (ops.Input if isinstance(op, memory.Input) else ops.Output).of(binding)
        case memory.Constant():
            buffer = op.operands[0]
            return ops.Constant.of(
                ops.ConstantData(op.record.values, _address_range(buffer).start, buffer.name_hint or "")
            )
        case Launch():
            return kernels.setdefault(op, _kernel(op))
        case Relaunch():
            return ops.Relaunch.of(ops.Call(arguments=_addresses(op), **op.record.work), kernels[op.launch].results)
    hint = "; it needs kernel-expand" if isinstance(op, BodyKernel) else ""
    raise Error(f"{op.name} cannot run on gpu{hint}", span_of(op))


def _addresses(dispatch: Dispatch) -> tuple[int, ...]:
    require_disjoint(dispatch, extents := [_address_range(buffer) for buffer in dispatch.buffers])
    return tuple(extent.start for extent in extents)


def _kernel(launch: Launch) -> ops.Kernel:
    geometry, addresses, is_relaunched = launch.record, _addresses(launch), bool(launch.results)
    header = ops.Header(
        blocks=math.prod(geometry.grid),
        threads=math.prod(geometry.block),
        shared_bytes=launch.shared_bytes,
        disjoint=not any(map(is_read_back, launch.body.args)),
        plan=launch.plan if geometry.schedule else None,
        arguments=addresses if is_relaunched else (),
        **geometry.work,
    )
    kernel = ops.Kernel.of(header, result_type=CODE if is_relaunched else None)
    kernel.lines = select(launch, None if is_relaunched else addresses)
    for result in kernel.results:
        result.name_hint = launch.result.name_hint
    return kernel
