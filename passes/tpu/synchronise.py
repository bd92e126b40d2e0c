"""The `tpu-synchronise` pass: finds the hazards between units, and the waits that resolve them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from accy.dialects.locations import span_of
from accy.dialects.records import EMPTY
from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank, Unit
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.handover import LastWrite
from accy.passes.tpu.utils.pacing import pace
from accy.support.diagnostics import Error

fired = Rewrites("tpu-synchronise", "last tile not awaited", "own writes not awaited")

# A vector clock: the sequence number of one instruction of each unit, counting from 1. Zero is none.
Tickets = tuple[int, ...]
NONE: Tickets = (0,) * len(Unit)


@dataclass(frozen=True)
class Synchronise(ModulePass):
    """Set each instruction's waits, so that the four units can run ahead of each other safely.

        tpu.matrix {...}   ->   tpu.matrix {wait = {load = 0, vector = 1}, ...}

    This example starts when every earlier load, and every earlier vector instruction but the last, is done. A read
    waits for the writes to its slot (RAW); a write also waits for whatever used those bytes before (WAR and WAW); and
    units take turns at each port of a scratchpad bank. In a loop, a wait is the strictest that any iteration needs.
    Between layers the array waits for the last write of a resident value only if it reads some of the same bytes.
    """

    name = "tpu-synchronise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None or any(isinstance(each, ops.Synchronised) for each in op.ops):
            return
        tracker = _HazardTracker(hardware)
        for each in op.ops:
            if isinstance(each, ops.KernelOp):
                raise Error("tpu-synchronise needs tpu-tile to run first", span_of(each))
            if isinstance(each, ops.Layer):
                tracker.layer(each)
        pace((each for each in op.ops if isinstance(each, ops.Layer)), hardware)
        op.body.block.add_op(ops.Synchronised.of(EMPTY))


def _latest(first: Tickets, second: Tickets) -> Tickets:
    return tuple(map(max, first, second))


def _with_ticket(tickets: Tickets, unit: int, ticket: int) -> Tickets:
    return (*tickets[:unit], ticket, *tickets[unit + 1 :])


class _Slot(NamedTuple):
    # The last uses of the slot's previous contents, the writes of its current contents, and all uses of either.
    before: Tickets
    writes: Tickets
    uses: Tickets


class _Occupants:
    """Which buffer last occupied each address range of one memory."""

    def __init__(self) -> None:
        self.starts: list[int] = [0]
        self.buffers: list[SSAValue | None] = [None]

    def claim(self, start: int, end: int, buffer: SSAValue) -> list[SSAValue]:
        """Give an address range to `buffer`, and return the buffers that occupied any of it."""
        evicted = self.buffers[bisect_right(self.starts, start) - 1 : bisect_left(self.starts, end)]
        first, last = bisect_left(self.starts, start), bisect_right(self.starts, end)
        self.buffers[first:last] = buffer, self.buffers[last - 1]
        self.starts[first:last] = start, end
        return [each for each in evicted if each is not None]


class _HazardTracker:
    """Runs through the program in order, numbering instructions as the sequencer does, to find their waits."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.issued = [0] * len(Unit)
        # A buffer's slots, the current one first.
        self.slots: dict[SSAValue, list[_Slot]] = {}
        self.occupants: dict[Bank, _Occupants] = defaultdict(_Occupants)
        # The scratchpad banks that a buffer lies in, and the latest users of each bank's read port and write port.
        self.banks: dict[SSAValue, range] = {}
        self.ports = {writes: [NONE] * isa.SCRATCHPAD_BANKS for writes in (False, True)}
        # The tickets that each unit has waited for so far. A unit runs in order, so it need not wait for them again.
        self.awaited = [list(NONE) for _ in Unit]
        self.layer_start = NONE
        self.layer_buffers: list[SSAValue] = []
        # In a `disjoint` layer, the writes to each buffer by earlier layers, which are all that a read must follow.
        self.earlier_writes: dict[SSAValue, Tickets] = {}
        self.lags: dict[ops.JobOp[isa.Job], list[int | None]] = {}
        self.accumulator_ring: SSAValue | None = None
        # For each resident value that a vector instruction wrote last: that instruction, and the writes before it.
        self.last_writes: dict[SSAValue, tuple[ops.Vector, Tickets]] = {}

    def layer(self, layer: ops.Layer) -> None:
        self.layer_start = tuple(self.issued)
        self.lags = {op: [None] * len(Unit) for op in layer.walk() if isinstance(op, ops.JobOp)}
        self.layer_buffers = list(dict.fromkeys(operand for op in layer.walk() for operand in op.operands))
        for buffer in self.layer_buffers:
            if buffer not in self.slots:
                self._claim(ops.buffer_of(buffer))
        shared = (each for each in self.layer_buffers if layer.record.disjoint and not layer.is_ancestor(each.owner))
        self.earlier_writes = {buffer: self.slots[buffer][0].writes for buffer in shared}
        self._run(layer.body)
        for op, lags in self.lags.items():
            op.record = replace(op.record, wait=isa.Wait(*lags))

    def _claim(self, buffer: ops.Buffer) -> None:
        storage = buffer.record
        if storage.address is None:
            raise Error("tpu-synchronise needs tpu-plan-memory to run first", span_of(buffer))
        before, in_scratchpad = NONE, storage.bank.is_virtual
        self.banks[buffer.result] = (
            self.hardware.banks_of(storage.address, storage.footprint) if in_scratchpad else range(0)
        )
        occupants = self.occupants[Bank.B0 if in_scratchpad else storage.bank]
        inherited, continued = [NONE] * storage.slots, None
        if storage.is_accumulator_ring(self.hardware):
            # Each slot is the bank that it was in the last such ring, so it need not wait for the other bank's users.
            continued, self.accumulator_ring = self.accumulator_ring, buffer.result
            inherited = [slot.uses for slot in self.slots[continued]] if continued else inherited
        for evicted in occupants.claim(storage.address, storage.address + storage.footprint, buffer.result):
            for slot in self.slots[evicted] if evicted is not continued else ():
                before = _latest(before, slot.uses)
        users = [_latest(before, uses) for uses in inherited]
        self.slots[buffer.result] = [_Slot(uses, NONE, uses) for uses in users]

    def _run(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.JobOp):
                self._issue(op)
            elif isinstance(op, ops.Rotate):
                slots = self.slots[op.operands[0]]
                oldest = slots.pop().uses
                slots.insert(0, _Slot(oldest, NONE, oldest))
            elif isinstance(op, ops.Loop):
                # A fixed point: once an iteration leaves no ticket younger, no later one needs a stricter wait.
                ages = self._ages()
                for _ in range(op.record.count):
                    self._run(op.body)
                    earlier, ages = ages, self._ages()
                    if all(map(int.__ge__, ages, earlier)):
                        break

    def _ages(self) -> list[int]:
        """How many instructions ago each remembered ticket was issued. A ticket of zero counts as infinitely old."""
        rows = [tickets for buffer in self.layer_buffers for slot in self.slots[buffer] for tickets in slot]
        rows += [self.last_writes.get(buffer, (None, NONE))[1] for buffer in self.layer_buffers]
        return [
            issued - ticket if ticket else 1 << 62
            for tickets in (*rows, *self.ports[False], *self.ports[True])
            for issued, ticket in zip(self.issued, tickets, strict=True)
        ]

    def _writes_seen(self, op: ops.JobOp[isa.Job], access: isa.Access, buffer: SSAValue) -> Tickets:
        """The writes that an access must follow. The array need not wait for a last tile that it does not read."""
        writes = self.slots[buffer][0].writes
        if not access.writes and self.earlier_writes.get(buffer, writes) != writes:
            fired("own writes not awaited")
            return self.earlier_writes[buffer]
        if isinstance(op, ops.Matrix) and access.field == "lhs" and buffer in self.last_writes:
            writer, earlier = self.last_writes[buffer]
            is_pending = writes[Unit.VECTOR] > self.awaited[Unit.MATRIX][Unit.VECTOR]
            if is_pending and writer not in self.lags and not LastWrite(writer, self.hardware).feeds(op):
                fired("last tile not awaited")
                return earlier
        return writes

    def _issue(self, op: ops.JobOp[isa.Job]) -> None:
        unit, needs = op.record.unit, NONE
        ticket = self.issued[unit] + 1
        for access, buffer in zip(op.record.accesses(), op.operands, strict=True):
            before, writes, uses = self.slots[buffer][0]
            needs = _latest(needs, self._writes_seen(op, access, buffer))
            if access.writes:
                self.last_writes.pop(buffer, None)
                if isinstance(op, ops.Vector) and isinstance(ops.buffer_of(buffer).parent_op(), ModuleOp):
                    self.last_writes[buffer] = op, writes
                needs, writes = _latest(needs, before), _with_ticket(writes, unit, ticket)
            ports = self.ports[access.writes]
            for bank in self.banks[buffer]:
                needs, ports[bank] = _latest(needs, ports[bank]), _with_ticket(ports[bank], unit, ticket)
            self.slots[buffer][0] = _Slot(before, writes, _with_ticket(uses, unit, ticket))
        lags, awaited = self.lags[op], self.awaited[unit]
        for other, needed in enumerate(needs):
            # A wait that is redundant now may not be in a later iteration, so drop only waits for earlier layers.
            if other != unit and needed > min(awaited[other], self.layer_start[other]):
                lag, strictest = min(self.issued[other] - needed, isa.MAX_WAIT_COUNT), lags[other]
                lags[other] = lag if strictest is None else min(lag, strictest)
                awaited[other] = max(awaited[other], needed)
        self.issued[unit] = ticket
