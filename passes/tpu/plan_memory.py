"""The `tpu-plan-memory` pass: static allocation of memory and of the banks on chip."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.locations import span_of
from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import SCRATCHPAD_BANKS, Bank
from accy.passes.arena import plan_device_memory
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.banks import divide, needs_of, resident_bytes, spare_banks, within_shares
from accy.support.diagnostics import Error
from accy.support.rounding import round_up

fired = Rewrites("tpu-plan-memory", "bank wrapped around", "bank lent")


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Give every buffer an address.

    In memory, inputs, constants and outputs keep their addresses throughout, and other values share space when their
    live ranges do not overlap. On chip, each layer divides the scratchpad's banks among its virtual banks by need. In
    each, it starts where the layer before it ended, if it fits there, so that its first loads need not wait.
    """

    name = "tpu-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        _plan_memory(op, hardware)
        resident, ends = resident_bytes(op), dict[Bank, int]()
        for layer in op.ops:
            if isinstance(layer, ops.Layer):
                _plan_layer(layer, resident[layer], ends, hardware)


def _plan_memory(module: ModuleOp, hardware: Hardware) -> None:
    buffers = [op for op in module.ops if isinstance(op, ops.Buffer) and op.record.bank is Bank.MEMORY]
    end = max((op.record.address + op.record.bytes for op in buffers if op.record.address is not None), default=0)
    end = max(end, *(round_up(op.record.margin, hardware.line_bytes) for op in buffers), 0)
    sizes = {buffer: buffer.record.bytes for buffer in buffers if buffer.record.address is None}
    lasting = {ops.buffer_of(op.operands[0]) for op in module.ops if isinstance(op, ops.HostOp)}
    for buffer, address in plan_device_memory(module, sizes, lasting, end).items():
        buffer.record = replace(buffer.record, address=address)


def _plan_layer(layer: ops.Layer, resident: int, ends: dict[Bank, int], hardware: Hardware) -> None:
    """`resident` bytes are taken by values kept between layers, and `ends` is where each bank's last buffer ended."""
    buffers = [buffer for buffer in layer.buffers if buffer.record.address is None]
    needs = needs_of(layer.buffers, resident)
    if spare_banks(needs, hardware) < 0:
        listed = ", ".join(
            f"{size} for {bank.name.lower()}" for bank, size in needs.items() if size and bank.is_virtual
        )
        raise Error(
            f"this layer needs more than the scratchpad's {SCRATCHPAD_BANKS} banks of {hardware.bank_bytes} bytes",
            span_of(layer),
            notes=[f"its bytes are {listed}, and no two of those share a bank"],
        )
    shares = divide(needs, hardware)
    fired("bank lent", not within_shares(needs, hardware))
    for bank in dict.fromkeys(buffer.record.bank for buffer in buffers):
        share, size = shares[bank] if bank.is_virtual else range(hardware.capacity(bank)), needs[bank]
        if size > len(share):
            raise Error(
                f"this layer needs {size} bytes of the {bank.name.lower()} bank, which has {len(share)}", span_of(layer)
            )
        if bank is Bank.RESIDENT:
            ends[bank] = size - sum(each.record.footprint for each in buffers if each.record.bank is bank)
        elif not share.start <= ends.setdefault(bank, share.start) <= share.stop - size:
            fired("bank wrapped around")
            ends[bank] = share.start
    for buffer in buffers:
        buffer.record = replace(buffer.record, address=ends[buffer.record.bank])
        ends[buffer.record.bank] += buffer.record.footprint
