"""`kernel-plan-memory`: assigns device addresses to buffers."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.kernel.launch import Launch
from accy.dialects.kernel.memory import Buffer, HostOp, Placement, buffer_of, device_of, element_bytes, memory_bytes
from accy.dialects.locations import span_of
from accy.passes.arena import plan_device_memory
from accy.support.diagnostics import Error
from accy.support.limits import DEVICE_BYTES, TENSOR_ELEMENTS
from accy.support.rounding import round_up

# The capacity for vulkan and cuda, whose devices check that the buffers fit when the program is loaded or run.
ADDRESS_SPACE = 1 << 63


@dataclass(frozen=True)
class PlanBuffers(ModulePass):
    """Give every buffer an address, a multiple of `alignment`.

    Inputs, constants and outputs keep theirs throughout. Other buffers share space when their live ranges do not
    overlap.
    """

    name = "kernel-plan-memory"
    alignment: int = 64

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        alignment = round_up(max(self.alignment, 1), 4)
        sizes = {each: round_up(memory_bytes(each.result), alignment) for each in op.ops if isinstance(each, Buffer)}
        ends = [each.record.address + size for each, size in sizes.items() if each.record.address is not None]
        sizes = {each: size for each, size in sizes.items() if each.record.address is None}
        persistent = {buffer_of(each.operands[0]) for each in op.ops if isinstance(each, HostOp)}
        start = round_up(max(ends, default=0), alignment)
        capacity = DEVICE_BYTES
        if (device := device_of(op)) and device.target != "gpu":
            _check_indices(op, device.target)
            capacity = ADDRESS_SPACE
        for buffer, address in plan_device_memory(op, sizes, persistent, start, capacity).items():
            buffer.record = Placement(address)


def _check_indices(module: ModuleOp, target: str) -> None:
    """Refuse a program for vulkan or cuda if a buffer's elements or a kernel's threads overflow a 32-bit index.

    The SIMT core needs no such check, since its memory is too small to hold such a program.
    """
    for op in module.ops:
        if isinstance(op, Buffer):
            elements = memory_bytes(op.result) // element_bytes(op.result)
            if elements > TENSOR_ELEMENTS:
                limit = f"on {target}, indices have 32 bits, and the limit for one buffer is {TENSOR_ELEMENTS:,}"
                notes = ["a buffer holds a value, an operand's padded copy, or the partial sums of a long reduction"]
                raise Error(f"this needs a buffer of {elements:,} elements; {limit}", span_of(op), notes)
        elif isinstance(op, Launch) and (threads := math.prod(op.record.grid + op.record.block)) >= 1 << 31:
            problem = f"this kernel needs {threads:,} threads; on {target}, their indices must be below 2^31"
            raise Error(problem, span_of(op), ["at -O1, a large kernel has about one thread for each result"])
