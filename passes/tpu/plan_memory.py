"""The `tpu-plan-memory` pass: static allocation of memory and of the banks on chip."""

from collections import Counter
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.locations import span_of
from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.passes.arena import plan_device_memory
from accy.passes.rewrites import Rewrites
from accy.support.diagnostics import Error
from accy.support.rounding import round_up

fired = Rewrites("tpu-plan-memory", "bank wrapped around")


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Give every buffer an address.

    In memory, inputs, constants and outputs keep their addresses throughout, and other values share space when their
    live ranges do not overlap. On chip, each layer starts where the one before it ended, if it fits there, so that its
    first loads need not wait for that layer.
    """

    name = "tpu-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        _plan_memory(op, hardware)
        ends: Counter[Bank] = Counter()
        for layer in op.ops:
            if isinstance(layer, ops.Layer):
                _plan_layer(layer, ends, hardware)


def _plan_memory(module: ModuleOp, hardware: Hardware) -> None:
    buffers = [op for op in module.ops if isinstance(op, ops.Buffer) and op.record.bank is Bank.MEMORY]
    end = max((op.record.address + op.record.bytes for op in buffers if op.record.address is not None), default=0)
    end = max(end, *(round_up(op.record.margin, hardware.line_bytes) for op in buffers), 0)
    sizes = {buffer: buffer.record.bytes for buffer in buffers if buffer.record.address is None}
    lasting = {ops.buffer_of(op.operands[0]) for op in module.ops if isinstance(op, ops.HostOp)}
    for buffer, address in plan_device_memory(module, sizes, lasting, end).items():
        buffer.record = replace(buffer.record, address=address)


def _plan_layer(layer: ops.Layer, ends: Counter[Bank], hardware: Hardware) -> None:
    buffers = [buffer for buffer in layer.buffers if buffer.record.address is None]
    needs: Counter[Bank] = Counter()
    for buffer in buffers:
        needs[buffer.record.bank] += buffer.record.footprint
    for bank, size in needs.items():
        if size > hardware.capacity(bank):
            raise Error(
                f"this layer needs {size} bytes of the {bank.name.lower()} bank, which has {hardware.capacity(bank)}",
                span_of(layer),
            )
        if ends[bank] + size > hardware.capacity(bank):
            fired("bank wrapped around")
            ends[bank] = 0
    for buffer in buffers:
        buffer.record = replace(buffer.record, address=ends[buffer.record.bank])
        ends[buffer.record.bank] += buffer.record.footprint
