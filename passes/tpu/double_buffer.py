"""The `tpu-double-buffer` pass: overlaps transfers with compute."""

from collections import Counter
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import SLOT_COUNTERS, Bank
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.banks import needs_of, resident_bytes, spare_banks
from accy.support.rounding import round_up

fired = Rewrites("tpu-double-buffer", "second slot", "further slot")

# The slots that hide both a transfer and the port's latency.
USUAL_SLOTS = 3


@dataclass(frozen=True)
class DoubleBuffer(ModulePass):
    """Give a buffer that is filled again and again more slots, so that one fills while another is in use.

        tpu.buffer {bytes = 4096, bank = lhs}   ->   tpu.buffer {bytes = 4096, bank = lhs, slots = 3}

    Two slots hide a transfer. A third, where the bank has room and `slots` allows, hides the port's latency too, and
    more, within half of the bank's share, keep the port busy between layers. A buffer that is filled once, or that only
    one unit uses, gains nothing and stays as it is, unless it is the accumulators of one of several layers.
    """

    name = "tpu-double-buffer"
    slots: int = 4

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        resident = resident_bytes(op)
        layers = [each for each in op.ops if isinstance(each, ops.Layer)]
        several_use_array = sum(any(isinstance(each, ops.Matrix) for each in layer.walk()) for layer in layers) > 1
        for layer in layers:
            self._add_slots(layer, resident[layer], shares_accumulators=several_use_array)

    def _add_slots(self, layer: ops.Layer, resident: int, *, shares_accumulators: bool) -> None:
        hardware, needs = layer.hardware, needs_of(layer.buffers, resident)
        fills = {buffer: _fills(buffer) for buffer in layer.buffers if buffer.record.address is None}
        for buffer, count in fills.items():
            # Other layers' tiles alternate between the same two banks.
            fills[buffer] += shares_accumulators and count == 1 and buffer.record.bank is Bank.ACCUMULATOR
        for slots in range(2, min(self.slots, max(fills.values(), default=0)) + 1):
            for buffer, count in sorted(fills.items(), key=lambda each: -each[1]):
                storage = buffer.record
                rings = sum(each.record.slots > 1 for each in fills if not each.record.is_accumulator_ring(hardware))
                has_counter = storage.slots > 1 or storage.bank is Bank.ACCUMULATOR or rings < len(SLOT_COUNTERS)
                if count >= slots > storage.slots and has_counter and _has_room(storage, needs, hardware):
                    fired("second slot" if slots == 2 else "further slot")
                    needs[storage.bank] += storage.bytes
                    buffer.record = replace(storage, slots=storage.slots + 1)


def _has_room(storage: ops.Storage, needs: Counter[Bank], hardware: Hardware) -> bool:
    """Whether one more slot fits. Only a second slot is worth a bank that another virtual bank usually has."""
    bank, size = storage.bank, needs[storage.bank] + storage.bytes
    if not bank.is_virtual:
        return size <= hardware.capacity(bank)
    if storage.slots >= USUAL_SLOTS:
        # The next layer's first tiles load into the other half.
        return size <= hardware.bytes_in(bank) // 2
    is_owned = size <= max(hardware.bytes_in(bank), round_up(needs[bank], hardware.bank_bytes))
    return (is_owned or storage.slots == 1) and spare_banks({**needs, bank: size}, hardware) >= 0


def _fills(buffer: ops.Buffer) -> int:
    """How many times the buffer is filled by one unit for another to read."""
    users = [use.operation for use in buffer.result.uses]
    if len({op.record.unit for op in users if isinstance(op, ops.JobOp)}) < 2:
        return 0
    return sum(ops.execution_count(op) for op in users if isinstance(op, ops.Rotate))
