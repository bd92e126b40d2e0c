"""Abstract execution of a kernel for many warps at once, recording each warp's scheduler and memory events.

Warps share a trace for as long as they branch alike. Where loaded data decides an address or a branch, a trace takes
the best or the worst case, as asked.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from accy.dialects.simt import isa, lanes
from accy.dialects.simt.binary import Launch
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Instruction, Kind, Mode, Opcode
from accy.dialects.simt.lanes import KnownValue
from accy.support.diagnostics import Error
from accy.support.dtypes import Array
from accy.support.limits import LOOP_ITERATIONS

CACHED_ACCESSES = 512
COMPUTING = (Kind.ALU, Kind.SHARED_LOAD, Kind.SHARED_STORE, *isa.HELD_CYCLES)


class Action(IntEnum):
    LOAD = auto()
    STORE = auto()
    FENCE = auto()
    # A stall for bank conflicts whose length differs from warp to warp.
    HOLD = auto()
    SWITCH = auto()
    BARRIER = auto()
    EXIT = auto()


class Event(NamedTuple):
    # Cycles of the issue stage since the event before.
    gap: int
    action: Action
    # Beats or cycles. A negative cost varies by warp, and ~cost is then an index into `Tracer.tables`.
    cost: int = 0


@dataclass
class Counts:
    """Loads and stores summed over threads, and issued instructions and memory accesses summed over warps."""

    global_loads: int = 0
    global_stores: int = 0
    issues: int = 0
    accesses: int = 0


class Decoded(NamedTuple):
    """A predecoded instruction, with the registers that it reads and writes as bit sets."""

    instruction: Instruction
    kind: Kind
    touches: int
    early_reads: int
    writes: int
    sources: tuple[int | KnownValue, ...]
    uses_shared: bool
    target: int


def _predecode(code: tuple[Instruction, ...]) -> list[Decoded]:
    decoded, targets = [], isa.branch_targets(code)
    for index, each in enumerate(code):
        kind, writes = each.form.kind, 0 if each.written is None else 1 << each.written
        # Stores, barriers and exits wait for every outstanding load.
        touches = -1 if kind in (Kind.STORE, Kind.BARRIER, Kind.EXIT) else isa.bit_set(each.reads) | writes
        sources = tuple(
            KnownValue(each.immediate) if name == "b" and each.mode is Mode.IMMEDIATE else getattr(each, name)
            for name in each.form.operands.lstrip("d")
        )
        early_reads = isa.bit_set(each.early_reads)
        decoded.append(
            Decoded(each, kind, touches, early_reads, writes, sources, each.uses_shared, targets.get(index, 0))
        )
    return decoded


class _StackEntry(NamedTuple):
    """An entry of the reconvergence stack: the mask to restore, and the index of the `if` or `loop`."""

    mask: Array
    start: int
    # Data decides which lanes run.
    data_dependent: bool = False


@dataclass
class Trace:
    """The state and events of the warps that take one path through the kernel. `warps` is a mask of them."""

    warps: Array
    mask: Array
    # The values by register number, None where unknown. A spill slot counts as a register.
    registers: dict[int, KnownValue | None]
    events: list[Event] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    stack: list[_StackEntry] = field(default_factory=list)
    pc: int = 0
    gap: int = 0
    bank_stalls: Array | None = None
    # The registers that this turn's loads write, in order.
    loaded: list[int] = field(default_factory=list)
    iterations: int = 0
    barriers: int = 0

    def fork(self, warps: Array) -> "Trace":
        other = copy.copy(self)
        for name in ("registers", "events", "stack", "loaded"):
            setattr(other, name, copy.copy(getattr(self, name)))
        other.warps, other.counts = warps, Counts()
        return other


class Tracer:
    def __init__(self, launch: Launch, hardware: Hardware, blocks: range, *, worst: bool) -> None:
        self.hardware, self.worst = hardware, worst
        self.code = _predecode(launch.code)
        self.tables: list[Array] = []
        # Each instruction's execution count, summed over threads.
        self.executions = [0] * len(self.code)
        self.guessed_address = self.guessed_branch = self.guessed_loop = False
        block_warps = hardware.block_warps(launch.threads)
        thread = np.tile(np.arange(block_warps * hardware.lanes).reshape(block_warps, -1), (len(blocks), 1))
        block = np.broadcast_to(np.repeat(np.array(blocks), block_warps)[:, None], thread.shape)
        self._launched = thread < launch.threads
        resident = hardware.resident_blocks(launch.threads, launch.shared_bytes)
        self._spill_lanes = KnownValue(0, block % resident * block_warps * hardware.lanes + thread)
        # Each lane's global index.
        self.threads = block * launch.threads + thread
        self._indices = KnownValue(0), KnownValue(0, block), KnownValue(0, thread), KnownValue(0, self.threads)
        self._arithmetic = lanes.Arithmetic()
        self._table_numbers: dict[bytes, int] = {}
        self._costs: dict[tuple[int, ...], tuple[int, object]] = {}

    def traces(self) -> Iterator[Trace]:
        registers: dict[int, KnownValue | None] = dict(zip(isa.READ_ONLY, self._indices, strict=True))
        worklist = [Trace(np.ones(len(self._launched), bool), self._launched, registers)]
        while worklist:
            self._costs.clear()
            self._execute(trace := worklist.pop(), worklist)
            yield trace

    def _execute(self, trace: Trace, worklist: list[Trace]) -> None:
        counts, executions, scoreboard, in_flight = trace.counts, self.executions, isa.bit_set(trace.loaded), 0
        counted, threads, warps = (trace.mask, trace.warps), *_active(trace)
        while True:
            step = self.code[trace.pc]
            kind = step.kind
            if step.touches & scoreboard or (kind is Kind.LOAD and len(trace.loaded) == isa.LOADS_PER_TURN):
                self._emit(trace, Action.SWITCH)
                scoreboard, in_flight, trace.loaded = 0, 1 << trace.loaded[-1], []
            trace.gap += bool(step.early_reads & in_flight)
            in_flight = step.writes
            executions[trace.pc] += threads
            counts.issues += warps
            trace.pc += 1
            if kind in COMPUTING:
                self._compute(trace, step)
            elif kind is Kind.LOAD:
                self._access(trace, step, Action.LOAD)
                counts.global_loads += threads
                counts.accesses += warps
                trace.loaded.append(step.instruction.d)
                scoreboard, in_flight = scoreboard | step.writes, 0
            elif kind is Kind.STORE:
                self._access(trace, step, Action.STORE)
                counts.global_stores += threads
                counts.accesses += warps
            elif kind in (Kind.FENCE, Kind.BARRIER, Kind.EXIT):
                self._emit(trace, Action[kind.name])
                trace.gap += kind is Kind.FENCE
                trace.barriers += kind is Kind.BARRIER
                if kind is Kind.EXIT:
                    return
            else:
                self._branch(trace, step, worklist)
                if trace.mask is not counted[0] or trace.warps is not counted[1]:
                    counted, threads, warps = (trace.mask, trace.warps), *_active(trace)

    def _emit(self, trace: Trace, action: Action, cost: int = 0) -> None:
        if trace.bank_stalls is not None:
            trace.events.append(Event(0, Action.HOLD, self._cost(trace, trace.bank_stalls)))
        trace.events.append(Event(trace.gap, action, cost))
        trace.gap, trace.bank_stalls = 0, None

    def _cost(self, trace: Trace, each_warp: Array) -> int:
        if (costs := each_warp[trace.warps]).min() == costs.max():
            return int(costs[0])
        number = self._table_numbers.setdefault(each_warp.tobytes(), len(self.tables))
        if number == len(self.tables):
            self.tables.append(each_warp)
        return ~number

    # ---- Registers ----

    def _read(self, trace: Trace, source: int | KnownValue) -> KnownValue | None:
        known = source if isinstance(source, KnownValue) else trace.registers.get(source)
        if known is None or known.valid is None:
            return known
        if known.valid is not trace.mask and (trace.mask & ~known.valid)[trace.warps].any():
            return None
        return KnownValue(known.offset, known.lanes)

    def _write(self, trace: Trace, register: int, known: KnownValue | None) -> None:
        if trace.mask is not self._launched:
            known = lanes.masked_write(trace.registers.get(register), known, trace.mask)
        trace.registers[register] = known

    def _invalidate(self, trace: Trace, start: int, end: int) -> None:
        """Marks as unknown all that the instructions from `start` to `end` write."""
        for step in self.code[start:end]:
            if step.instruction.opcode is Opcode.SPILL:
                trace.registers[_slot(step.instruction)] = None
            elif step.writes:
                trace.registers[step.instruction.d] = None

    def _compute(self, trace: Trace, step: Decoded) -> None:
        instruction, result = step.instruction, None
        trace.gap += isa.HELD_CYCLES.get(step.kind, 1)
        if step.uses_shared:
            cycles = self.access_cost(trace, step, self._read(trace, instruction.b))
            if cycles < 0:
                trace.bank_stalls = self.tables[~cycles] - 1 + (0 if trace.bank_stalls is None else trace.bank_stalls)
            else:
                trace.gap += cycles - 1
        elif all(operands := [self._read(trace, source) for source in step.sources]):
            result = self._arithmetic.compute(instruction.opcode, [operand for operand in operands if operand])
        if step.writes:
            self._write(trace, instruction.d, result)

    # ---- Memory ----

    def _access(self, trace: Trace, step: Decoded, action: Action) -> None:
        instruction = step.instruction
        if instruction.opcode is Opcode.RELOAD:
            self._emit(trace, Action.FENCE)
        base = self._spill_lanes if instruction.mode is Mode.IMMEDIATE else self._read(trace, instruction.b)
        self._emit(trace, action, self.access_cost(trace, step, base))
        if instruction.opcode is Opcode.SPILL:
            self._write(trace, _slot(instruction), self._read(trace, instruction.a))
        elif action is Action.LOAD:
            reloads = instruction.opcode is Opcode.RELOAD
            self._write(trace, instruction.d, self._read(trace, _slot(instruction)) if reloads else None)

    def access_cost(self, trace: Trace, step: Decoded, base: KnownValue | None) -> int:
        """The beats of a global access, or the cycles of a shared one."""
        if base is None:
            self.guessed_address = True
            return self._cost(trace, trace.mask.sum(axis=1)) if self.worst else 1
        if base.lanes is None:
            return 1
        scale = 1 if step.instruction.mode is Mode.ADDRESS else 4
        # The cost is the same if all lanes move by a whole word of shared memory, or a whole line of the bus.
        shift = (scale * base.offset + step.instruction.immediate) % (
            4 if step.uses_shared else self.hardware.bus_bytes
        )
        key = id(base.lanes), id(trace.mask), scale, shift, step.uses_shared
        if key not in self._costs:
            if len(self._costs) > CACHED_ACCESSES:
                self._costs.clear()
            addresses = scale * base.lanes + shift
            if step.uses_shared:
                each_warp = lanes.bank_cycles(addresses, trace.mask)
            else:
                each_warp = lanes.beats(addresses, trace.mask, self.hardware.bus_bytes)
            # The key holds ids, so the entry keeps the arrays alive to stop those from being reused.
            self._costs[key] = self._cost(trace, each_warp), (base.lanes, trace.mask)
        return self._costs[key][0]

    # ---- Control flow ----

    def _branch(self, trace: Trace, step: Decoded, worklist: list[Trace]) -> None:
        kind, here = step.kind, trace.pc - 1
        trace.gap += 2 if kind in (Kind.IF, Kind.WHILE) else 1
        if kind is Kind.LOOP:
            trace.stack.append(_StackEntry(trace.mask, here))
        elif kind in (Kind.ELSE, Kind.END):
            entry = trace.stack[-1]
            if entry.data_dependent:
                self._invalidate(trace, entry.start, here)
            if kind is Kind.END:
                trace.mask = trace.stack.pop().mask
            elif not entry.data_dependent:
                self._diverge(trace, step, entry.mask & ~trace.mask, worklist)
            elif not self.worst:
                trace.pc = step.target
        else:
            mask = self._lanes_that_pass(trace, step)
            self.guessed_branch |= mask is None
            if kind is Kind.IF:
                trace.stack.append(_StackEntry(trace.mask, here, mask is None))
            if mask is not None:
                self._diverge(trace, step, mask, worklist)
            elif kind is Kind.WHILE:
                self.guessed_loop = True
                self._invalidate(trace, step.target, here)
                trace.mask = trace.stack.pop().mask
            elif not self.worst:
                # No lane is active at the `else` or `end` that this jumps to.
                self.executions[step.target] -= _active(trace)[0]
                trace.pc = step.target

    def _lanes_that_pass(self, trace: Trace, step: Decoded) -> Array | None:
        left, right = (self._read(trace, source) for source in step.sources)
        if left is None or right is None:
            return None
        is_less = step.instruction.opcode in (Opcode.IF_LT, Opcode.WHILE_LT)
        passes = left.value < right.value if is_less else left.value != right.value
        if passes is True:
            return trace.mask
        mask: Array = trace.mask & passes
        return trace.mask if np.array_equal(mask[trace.warps], trace.mask[trace.warps]) else mask

    def _diverge(self, trace: Trace, step: Decoded, mask: Array, worklist: list[Trace]) -> None:
        """Takes a branch: warps with a lane in `mask` go one way, and the others fork into a trace of their own."""
        if mask is trace.mask:
            self._apply_branch(trace, step, mask, has_lanes=True)
            return
        busy = trace.warps & mask.any(axis=1)
        if busy.any() and not np.array_equal(busy, trace.warps):
            worklist.append(other := trace.fork(trace.warps & ~busy))
            self._apply_branch(other, step, mask, has_lanes=False)
            trace.warps = busy
        self._apply_branch(trace, step, mask, has_lanes=bool(busy.any()))

    def _apply_branch(self, trace: Trace, step: Decoded, mask: Array, *, has_lanes: bool) -> None:
        loops = step.kind is Kind.WHILE
        trace.mask = trace.stack.pop().mask if loops and not has_lanes else mask
        if loops == has_lanes:
            trace.pc = step.target
            trace.iterations += loops
            if trace.iterations > LOOP_ITERATIONS:
                raise Error(f"runs more than {LOOP_ITERATIONS:,} loop iterations in one thread, which is the limit")


def _active(trace: Trace) -> tuple[int, int]:
    return int(trace.mask[trace.warps].sum()), int(trace.warps.sum())


def _slot(instruction: Instruction) -> int:
    return isa.VIRTUAL + instruction.immediate % (1 << 32)
