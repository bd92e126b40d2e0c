"""The cycle model: a kernel's cycles and counts, from its code and the hardware parameters alone.

Warps are scheduled round-robin, in an order that no delay changes, so each event starts at the latest of a few
earlier ones. The lower and upper bounds are equal unless data decides an address or a branch.
"""

import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from accy.dialects.simt.binary import Launch
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import CHUNK_BYTES, HELD_CYCLES, QUEUE_DEPTH
from accy.dialects.simt.tracing import Action, Counts, Event, Tracer
from accy.support.limits import UNBOUNDED_LOOP_CYCLES
from accy.support.progress import progress
from accy.support.rounding import ceil_div

# The cycle in which the core is started.
START_CYCLES = 1
# The cycles from a kernel's last beat of code to its first warp's launch.
HEADER_CYCLES = 3
# The cycles from an access's issue to its first beat, and from a load's last response to its writeback.
QUEUE_CYCLES = 3
GATHER_CYCLES = 3
TRACED_THREADS = 1 << 14


class Outcome(NamedTuple):
    cycles: int
    instructions: int
    global_loads: int
    global_stores: int


class Prediction(NamedTuple):
    low: Outcome
    high: Outcome
    # A lower bound on each instruction's execution count, summed over threads.
    runs: tuple[int, ...]
    # Data decides when a loop ends, so `high` is where a run is stopped.
    open_ended: bool = False


@lru_cache(maxsize=256)
def predict(launch: Launch, hardware: Hardware) -> Prediction:
    """Bounds on a kernel's counts, and on its cycles from the start of its fetch to that of the next kernel's."""
    best = _Simulation(launch, hardware, worst=False)
    worst = _Simulation(launch, hardware, worst=True) if best.guessed_address or best.guessed_branch else best
    low, high = best.counts, worst.counts
    if not worst.guessed_branch:
        return Prediction(best.outcome(best.cycles), worst.outcome(worst.cycles), best.runs)
    # A branch changes the order of turns, so only bounds that hold for any order will do.
    issue = 4 + max(hardware.lanes, *HELD_CYCLES.values())
    access = QUEUE_CYCLES + hardware.lanes + hardware.latency + GATHER_CYCLES + 2
    longest = worst.overhead + high.issues * issue + high.accesses * access
    most = worst.outcome(longest)
    if worst.guessed_loop:
        most = Outcome(longest + UNBOUNDED_LOOP_CYCLES, *[(longest + UNBOUNDED_LOOP_CYCLES) * hardware.lanes] * 3)
    return Prediction(best.outcome(best.overhead + low.issues), most, best.runs, worst.guessed_loop)


class _Simulation:
    def __init__(self, launch: Launch, hardware: Hardware, *, worst: bool) -> None:
        self.hardware = hardware
        self.block_warps = hardware.block_warps(launch.threads)
        resident = hardware.resident_blocks(launch.threads, launch.shared_bytes)
        fetch = launch.chunks * CHUNK_BYTES // hardware.bus_bytes + hardware.latency + HEADER_CYCLES
        # A wave takes a cycle to launch each warp, and one to choose the first.
        self.overhead = self.cycles = fetch + launch.blocks * self.block_warps + ceil_div(launch.blocks, resident)
        self.counts, self.runs = Counts(), (0,) * len(launch.code)
        self.guessed_address = self.guessed_branch = self.guessed_loop = False
        batch_blocks = resident * max(1, TRACED_THREADS // hardware.threads)
        with progress("predicting cycles", launch.blocks) as update:
            for first in range(0, launch.blocks, batch_blocks):
                update(first)
                tracer = Tracer(launch, hardware, range(first, min(first + batch_blocks, launch.blocks)), worst=worst)
                self._add_waves(tracer, resident * self.block_warps)
                self.runs = tuple(map(operator.add, self.runs, tracer.executions))
                self.guessed_address |= tracer.guessed_address
                self.guessed_branch |= tracer.guessed_branch
                self.guessed_loop |= tracer.guessed_loop

    def outcome(self, cycles: int) -> Outcome:
        return Outcome(cycles, sum(self.runs), self.counts.global_loads, self.counts.global_stores)

    def _add_waves(self, tracer: Tracer, wave_warps: int) -> None:
        traces = list(tracer.traces())
        self.counts = Counts(*map(sum, zip(*map(astuple, (self.counts, *(t.counts for t in traces))), strict=True)))
        # A warp's row has its entry in each cost table, and last the index of its trace.
        rows = np.stack([*tracer.tables, np.argmax([trace.warps for trace in traces], axis=0)], axis=1)
        # Nothing is in flight between waves, so waves with the same rows take equally long.
        cycles_of_wave: dict[bytes, int] = {}
        for first in range(0, len(rows), wave_warps):
            wave = rows[first : first + wave_warps]
            if (key := wave.tobytes()) not in cycles_of_wave:
                warps = [(traces[row[-1]].events, row) for row in wave.tolist()]
                cycles_of_wave[key] = _wave_cycles(warps, self.block_warps, self.hardware.latency)
            self.cycles += cycles_of_wave[key]


def _wave_cycles(warps: Sequence[tuple[list[Event], list[int]]], block_warps: int, latency: int) -> int:
    """The cycles from a wave's first instruction until all its warps have exited and all stores have completed."""
    streams = [iter(events) for events, _ in warps]
    arrivals: list[list[int]] = [[] for _ in warps]
    runnable, at_barrier = [True] * len(warps), [False] * len(warps)
    # The cycle of the last beat of each of the latest loads, and of the latest stores.
    load_ends, store_ends = (deque([-1] * QUEUE_DEPTH, QUEUE_DEPTH) for _ in range(2))
    now = stores_done = warp = 0
    live = len(warps)
    while True:
        tables, writebacks = warps[warp][1], arrivals[warp]
        for arrival in writebacks:
            now = max(now, arrival) + 1
        writebacks.clear()
        for gap, action, cost in streams[warp]:
            now += gap
            if cost < 0:
                cost = tables[~cost]
            if action is Action.LOAD or action is Action.STORE:
                ends = load_ends if action is Action.LOAD else store_ends
                now = max(now, ends[0] + 1)
                ends.append(end := max(now + QUEUE_CYCLES, ends[-1] + 1) + cost - 1)
                now += 1
                if action is Action.LOAD:
                    writebacks.append(end + latency + GATHER_CYCLES)
                else:
                    stores_done = end + latency + 1
            elif action is Action.HOLD:
                now += cost
            elif action is Action.FENCE:
                now = max(now, stores_done)
            else:
                break
        now += 1
        if action is not Action.SWITCH:
            live -= action is Action.EXIT
            if not live:
                return max(now, stores_done) + 1
            now += 1
            runnable[warp], at_barrier[warp] = False, action is Action.BARRIER
            block = slice(first := warp - warp % block_warps, first + block_warps)
            if not any(runnable[block]):
                runnable[block], at_barrier[block] = at_barrier[block], [False] * block_warps
        while not runnable[warp := (warp + 1) % len(warps)]:
            pass
