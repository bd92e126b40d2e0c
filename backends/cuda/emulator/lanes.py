"""Threads that run as one vector. Where they diverge, those furthest back in the text go first, so they meet again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.syntax import Entry

Values = NDArray[Any]
Mask = NDArray[np.bool_]
UNSIGNED: dict[int, np.dtype[Any]] = {1: np.dtype(bool)} | {bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
WARP, WARPGROUP = 32, 128
# Targets of a move that are no instruction.
EXIT, PARKED = -1, -2
# A loop is compared with an earlier state of itself this often, and given up on after this many trips.
TRIPS_PER_LOOK, MOST_TRIPS = 256, 1 << 22


class Move(NamedTuple):
    """Some lanes go elsewhere than the next instruction, or go on only once `until` is true."""

    lanes: Mask
    target: int
    until: Callable[[], bool] | None = None
    awaited: str = ""


Step = Callable[[Any], Sequence[Move] | None]


class Lanes:
    def __init__(self, entry: Entry, steps: list[Step], blocks: Values, threads: Values, live: Mask) -> None:
        self.entry, self.steps, self.blocks, self.threads, self.live = entry, steps, blocks, threads, live
        self.width = len(live)
        self.registers: list[Values] = []
        self.pc = 0
        # The lanes that execute the current instruction, how many they are, and whether no others are live.
        self.active, self.count, self.alone = live, 0, True
        self.ready: dict[int, Mask] = {0: live}
        self.waiting: list[Move] = []
        # Lanes that wait, at an instruction, for the rest of their warp or warpgroup.
        self.gathering: dict[int, Mask] = {}
        # Counts changes outside the registers, without which a loop that repeats its registers never ends.
        self.effects = 0
        self._trips = 0
        self._earlier: tuple[tuple[int, int], list[Values]] = (-1, -1), []

    def load_shared(self, addresses: Values, size: int) -> Values:
        raise NotImplementedError

    def store_shared(self, addresses: Values, values: Values) -> None:
        raise NotImplementedError

    def stamps(self) -> Values:
        """Who the active lanes are and which barriers they have passed: see `epochs`."""
        raise NotImplementedError

    def exited(self) -> None:
        """Some lanes are no longer live."""
        raise NotImplementedError

    def pick(self, values: Values) -> Values:
        """An element for each active lane."""
        if len(values) == 1:
            return values.repeat(self.count)
        return values if self.count == self.width else values[self.active]

    def get(self, slot: int) -> Values:
        return self.pick(self.registers[slot])

    def uniform(self, slot: int) -> int:
        values = self.registers[slot]
        if len(values) > 1:
            values = self.pick(values)
            if np.count_nonzero(values != values[0]):
                raise Fault("divergence", "an operand differs between threads that must agree on it")
        return int(values[0])

    def set(self, slot: int, values: Values) -> None:
        """From an element for each lane, or one for all."""
        self.registers[slot] = values if self.alone else np.where(self.active, values, self.registers[slot])

    def put(self, slot: int, values: Values) -> None:
        """From an element for each active lane."""
        if self.count < self.width:
            merged = np.empty(self.width, values.dtype)
            merged[:] = self.registers[slot]
            merged[self.active] = values
            values = merged
        self.registers[slot] = values

    def place(self, pc: int, lane: int) -> str:
        instruction = self.entry.instructions[min(pc, len(self.entry.instructions) - 1)]
        return f"{self.entry.name}, block {self.blocks[lane]}, thread {self.threads[lane]}, {instruction}"

    def stuck(self) -> list[str]:
        """What the lanes that cannot go on are waiting for."""
        waits = [(move.awaited, move.target - 1, move.lanes) for move in self.waiting]
        waits += [("the rest of its warp or warpgroup", pc, lanes) for pc, lanes in self.gathering.items()]
        return [f"{self.place(pc, int(lanes.argmax()))}\n    waits for {what}" for what, pc, lanes in waits]

    def schedule(self, pc: int, lanes: Mask) -> None:
        self.ready[pc] = self.ready[pc] | lanes if pc in self.ready else lanes

    def wake(self) -> bool:
        """Whether any lanes can run."""
        for index in reversed(range(len(self.waiting))):
            move = self.waiting[index]
            if move.until and move.until():
                del self.waiting[index]
                self.schedule(move.target, move.lanes)
        return bool(self.ready)

    def run(self) -> None:
        """Until all lanes have exited or must wait."""
        try:
            while self.ready:
                self._run_hindmost()
        except Fault as fault:
            raise fault.at(self.place(self.pc, int(np.flatnonzero(self.active)[fault.culprit]))) from None

    def _run_hindmost(self) -> None:
        pc, steps = min(self.ready), self.steps
        active = self.active = self.ready.pop(pc)
        self.count = int(np.count_nonzero(active))
        self.alone = self.count == np.count_nonzero(self.live)
        meeting = min(self.ready, default=len(steps))
        while pc < meeting:
            self.pc = pc
            moves = steps[pc](self)
            if moves is None:
                pc += 1
                continue
            first = moves[0]
            if 0 <= first.target <= pc:
                self._count_trip()
            if first.lanes is not active or first.target < 0 or first.until:
                self._split(moves)
                return
            pc = first.target
        self.schedule(pc, active)

    def _split(self, moves: Sequence[Move]) -> None:
        rest = self.active
        for move in moves:
            rest = rest & ~move.lanes
            if move.until:
                self.waiting.append(move)
            elif move.target == EXIT:
                self.live = self.live & ~move.lanes
                while self.gathering:
                    self.schedule(*self.gathering.popitem())
                self.exited()
            elif move.target != PARKED:
                self.schedule(move.target, move.lanes)
        if np.count_nonzero(rest):
            self.schedule(self.pc + 1, rest)

    def _count_trip(self) -> None:
        self._trips += 1
        if self._trips % TRIPS_PER_LOOK:
            return
        if self._trips >= MOST_TRIPS:
            raise Fault("endless loop", f"the threads have branched back {MOST_TRIPS} times")
        moment, state = (self.pc, self.effects), [self.active, *self.registers]
        then, earlier = self._earlier
        if moment == then and all(a is b or np.array_equal(a, b) for a, b in zip(state, earlier, strict=True)):
            raise Fault("endless loop", "the threads are back in a state that they were in before")
        # Keeping each state twice as long as the last finds a cycle of any length.
        if self._trips.bit_count() == 1:
            self._earlier = moment, state


def guarded(step: Step, predicate: int, negated: bool) -> Step:
    def guarded_step(lanes: Lanes) -> Sequence[Move] | None:
        holds = lanes.registers[predicate]
        if len(holds) == 1:
            return step(lanes) if bool(holds[0]) != negated else None
        before = lanes.active, lanes.count, lanes.alone
        chosen = lanes.active > holds if negated else lanes.active & holds
        count = int(np.count_nonzero(chosen))
        if count in (0, lanes.count):
            return step(lanes) if count else None
        lanes.active, lanes.count, lanes.alone = chosen, count, False
        moves = step(lanes)
        lanes.active, lanes.count, lanes.alone = before
        return moves

    return guarded_step


def _incomplete(present: Mask, live: Mask, together: int) -> Mask:
    """The present lanes of the warps, or warpgroups, that have others missing."""
    return present & np.repeat((live > present).reshape(-1, together).any(axis=1), together)


def gathered(step: Step, together: int) -> Step:
    """Holds lanes back until the rest of their warp, or warpgroup, is at the instruction too."""

    def gathered_step(lanes: Lanes) -> Sequence[Move] | None:
        if lanes.alone:
            return step(lanes)
        if not _incomplete(lanes.active, lanes.live, together).any():
            return step(lanes)
        present = lanes.active | lanes.gathering.pop(lanes.pc, False)
        early = _incomplete(present, lanes.live, together)
        if early.any():
            lanes.gathering[lanes.pc] = early
        if (present > early).any():
            lanes.schedule(lanes.pc, present > early)
        return [Move(lanes.active, PARKED)]

    return gathered_step


def undivided(step: Step, together: int) -> Step:
    """For an instruction under a predicate that a whole warp, or warpgroup, must agree on."""

    def undivided_step(lanes: Lanes) -> Sequence[Move] | None:
        if not lanes.alone and _incomplete(lanes.active, lanes.live, together).any():
            raise Fault("divergence", f"only some of {together} threads that must execute this together do so")
        return step(lanes)

    return undivided_step
