from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.kernel.memory import Buffer, HostOp, Placement, buffer_of, memory_bytes
from accy.passes.arena import plan_device_memory
from accy.support.rounding import round_up


@dataclass(frozen=True)
class PlanBuffers(ModulePass):
    """Give every buffer an address, a multiple of `alignment`.

    Inputs, constants and outputs keep theirs throughout. Other buffers share space when their lives do not
    overlap.
    """

    name = "kernel-plan-memory"
    alignment: int = 64

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        alignment = round_up(max(self.alignment, 1), 4)
        sizes = {each: round_up(memory_bytes(each.result), alignment) for each in op.ops if isinstance(each, Buffer)}
        ends = [each.record.address + size for each, size in sizes.items() if each.record.address is not None]
        sizes = {each: size for each, size in sizes.items() if each.record.address is None}
        lasting = {buffer_of(each.operands[0]) for each in op.ops if isinstance(each, HostOp)}
        start = round_up(max(ends, default=0), alignment)
        for buffer, address in plan_device_memory(op, sizes, lasting, start).items():
            buffer.record = Placement(address)
