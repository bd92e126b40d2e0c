"""SIMT execution: threads run as one vector under an active mask, and reconverge by running the lowest PC first."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.syntax import Entry
from accy.support.dtypes import Array

Values = Array
Mask = NDArray[np.bool_]
UNSIGNED: dict[int, np.dtype] = {1: np.dtype(bool)} | {bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
WARP, WARPGROUP = 32, 128
# Targets of a continuation that are not instructions.
EXIT, PARKED = -1, -2
# Every so many iterations, a loop's state is compared with an earlier one. After so many, it counts as endless.
ITERATIONS_PER_CHECK, MAX_ITERATIONS = 256, 1 << 22


class Continuation(NamedTuple):
    """Where some lanes continue, if not at the next instruction. With `until`, they block until it returns true."""

    lanes: Mask
    target: int
    until: Callable[[], bool] | None = None
    awaited: str = ""


Step = Callable[[Any], Sequence[Continuation] | None]


class Lanes:
    def __init__(self, entry: Entry, steps: list[Step], blocks: Values, threads: Values, live: Mask) -> None:
        self.entry, self.steps, self.blocks, self.threads, self.live = entry, steps, blocks, threads, live
        self.width = len(live)
        self.registers: list[Values] = []
        self.pc = 0
        # The active mask, its number of lanes, and whether it holds every live lane.
        self.active, self.count, self.all_active = live, 0, True
        self.ready: dict[int, Mask] = {0: live}
        self.waiting: list[Continuation] = []
        # Lanes that wait, at an instruction, for the rest of their warp or warpgroup.
        self.reconverging: dict[int, Mask] = {}
        # Counts changes outside the registers. Without any, a loop that repeats its register state never ends.
        self.side_effects = 0
        self._iterations = 0
        self._earlier: tuple[tuple[int, int], list[Values]] = (-1, -1), []

    def load_shared(self, addresses: Values, size: int) -> Values:
        raise NotImplementedError

    def store_shared(self, addresses: Values, values: Values) -> None:
        raise NotImplementedError

    def stamps(self) -> Values:
        """The race detector's stamp of each active lane: see `epochs`."""
        raise NotImplementedError

    def exited(self) -> None:
        """Called after some lanes have exited."""
        raise NotImplementedError

    def of_active(self, values: Values) -> Values:
        """The elements of `values` that belong to the active lanes."""
        if len(values) == 1:
            return values.repeat(self.count)
        return values if self.count == self.width else values[self.active]

    def get(self, slot: int) -> Values:
        return self.of_active(self.registers[slot])

    def uniform(self, slot: int) -> int:
        values = self.registers[slot]
        if len(values) > 1:
            values = self.of_active(values)
            if np.count_nonzero(values != values[0]):
                raise Fault("divergence", "an operand differs between threads that must agree on it")
        return int(values[0])

    def set(self, slot: int, values: Values) -> None:
        """Writes a register in the active lanes. `values` has an element for each lane, or one for all."""
        self.registers[slot] = values if self.all_active else np.where(self.active, values, self.registers[slot])

    def set_active(self, slot: int, values: Values) -> None:
        """Writes a register in the active lanes. `values` has an element for each active lane only."""
        if self.count < self.width:
            merged = np.empty(self.width, values.dtype)
            merged[:] = self.registers[slot]
            merged[self.active] = values
            values = merged
        self.registers[slot] = values

    def location(self, pc: int, lane: int) -> str:
        instruction = self.entry.instructions[min(pc, len(self.entry.instructions) - 1)]
        return f"{self.entry.name}, block {self.blocks[lane]}, thread {self.threads[lane]}, {instruction}"

    def blocked(self) -> list[str]:
        """Describes what each group of blocked lanes waits for."""
        waits = [(continuation.awaited, continuation.target - 1, continuation.lanes) for continuation in self.waiting]
        waits += [("the rest of its warp or warpgroup", pc, lanes) for pc, lanes in self.reconverging.items()]
        return [f"{self.location(pc, int(lanes.argmax()))}\n    waits for {what}" for what, pc, lanes in waits]

    def schedule(self, pc: int, lanes: Mask) -> None:
        self.ready[pc] = self.ready[pc] | lanes if pc in self.ready else lanes

    def wake(self) -> bool:
        """Unblocks the lanes whose conditions hold, and returns True if any lane can run."""
        for index in reversed(range(len(self.waiting))):
            continuation = self.waiting[index]
            if continuation.until and continuation.until():
                del self.waiting[index]
                self.schedule(continuation.target, continuation.lanes)
        return bool(self.ready)

    def run(self) -> None:
        """Runs until every lane has exited or blocked."""
        try:
            while self.ready:
                self._run_lowest_pc()
        except Fault as fault:
            raise fault.at(self.location(self.pc, int(np.flatnonzero(self.active)[fault.lane]))) from None

    def _run_lowest_pc(self) -> None:
        pc, steps = min(self.ready), self.steps
        active = self.active = self.ready.pop(pc)
        self.count = int(np.count_nonzero(active))
        self.all_active = self.count == np.count_nonzero(self.live)
        reconvergence_pc = min(self.ready, default=len(steps))
        while pc < reconvergence_pc:
            self.pc = pc
            continuations = steps[pc](self)
            if continuations is None:
                pc += 1
                continue
            first = continuations[0]
            if 0 <= first.target <= pc:
                self._count_iteration()
            if first.lanes is not active or first.target < 0 or first.until:
                self._split(continuations)
                return
            pc = first.target
        self.schedule(pc, active)

    def _split(self, continuations: Sequence[Continuation]) -> None:
        rest = self.active
        for continuation in continuations:
            rest = rest & ~continuation.lanes
            if continuation.until:
                self.waiting.append(continuation)
            elif continuation.target == EXIT:
                self.live = self.live & ~continuation.lanes
                while self.reconverging:
                    self.schedule(*self.reconverging.popitem())
                self.exited()
            elif continuation.target != PARKED:
                self.schedule(continuation.target, continuation.lanes)
        if np.count_nonzero(rest):
            self.schedule(self.pc + 1, rest)

    def _count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations % ITERATIONS_PER_CHECK:
            return
        if self._iterations >= MAX_ITERATIONS:
            raise Fault("endless loop", f"the threads have branched back {MAX_ITERATIONS} times")
        moment, state = (self.pc, self.side_effects), [self.active, *self.registers]
        then, earlier = self._earlier
        if moment == then and all(a is b or np.array_equal(a, b) for a, b in zip(state, earlier, strict=True)):
            raise Fault("endless loop", "the threads are back in a state that they were in before")
        # Brent's algorithm: keeping each state twice as long as the last finds a cycle of any length.
        if self._iterations.bit_count() == 1:
            self._earlier = moment, state


def guarded(step: Step, predicate: int, negated: bool) -> Step:
    def guarded_step(lanes: Lanes) -> Sequence[Continuation] | None:
        holds = lanes.registers[predicate]
        if len(holds) == 1:
            return step(lanes) if bool(holds[0]) != negated else None
        before = lanes.active, lanes.count, lanes.all_active
        chosen = lanes.active > holds if negated else lanes.active & holds
        count = int(np.count_nonzero(chosen))
        if count in (0, lanes.count):
            return step(lanes) if count else None
        lanes.active, lanes.count, lanes.all_active = chosen, count, False
        continuations = step(lanes)
        lanes.active, lanes.count, lanes.all_active = before
        return continuations

    return guarded_step


def _incomplete(present: Mask, live: Mask, converged_lanes: int) -> Mask:
    """The lanes of `present` whose warp, or warpgroup, has live lanes that are not present."""
    return present & np.repeat((live > present).reshape(-1, converged_lanes).any(axis=1), converged_lanes)


def converging(step: Step, converged_lanes: int) -> Step:
    """Wraps `step` so that lanes wait until the rest of their warp, or warpgroup, reaches the instruction."""

    def converging_step(lanes: Lanes) -> Sequence[Continuation] | None:
        if lanes.all_active:
            return step(lanes)
        if not _incomplete(lanes.active, lanes.live, converged_lanes).any():
            return step(lanes)
        present = lanes.active | lanes.reconverging.pop(lanes.pc, False)
        early = _incomplete(present, lanes.live, converged_lanes)
        if early.any():
            lanes.reconverging[lanes.pc] = early
        if (present > early).any():
            lanes.schedule(lanes.pc, present > early)
        return [Continuation(lanes.active, PARKED)]

    return converging_step


def uniformly_guarded(step: Step, converged_lanes: int) -> Step:
    """Wraps `step` so that it faults unless a whole warp, or warpgroup, agrees on its guard predicate."""

    def uniform_step(lanes: Lanes) -> Sequence[Continuation] | None:
        if not lanes.all_active and _incomplete(lanes.active, lanes.live, converged_lanes).any():
            raise Fault("divergence", f"only some of {converged_lanes} threads that must execute this together do so")
        return step(lanes)

    return uniform_step
