"""An analytical cost model, from a kernel's declaration. It only has to rank plans well enough to shortlist them."""

import math
from functools import cache, partial
from typing import NamedTuple

from accy.dialects.tpu.isa import WORD_BYTES, Unit
from accy.dialects.tpu.latencies import pipeline_cycles
from accy.passes.tpu.double_buffer import USUAL_SLOTS
from accy.passes.tpu.tiling.footprint import Footprints
from accy.passes.tpu.tiling.operand import line_beats
from accy.passes.tpu.tiling.problem import Plan, Problem, Reuse
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div

# Roughly the cycles that the sequencer takes to issue a vector instruction.
VECTOR_WORDS = 8


class TileWork:
    """The cycles that follow from the sizes of an output tile alone, however the reduction is cut."""

    def __init__(self, estimator: "Estimator", sizes: Shape) -> None:
        problem = estimator.problem
        hardware, epilogue, lane, first_row = problem.hardware, problem.epilogue, problem.lane, len(problem.batch)
        counts, rows = [*map(ceil_div, problem.shape, sizes)], math.prod(sizes[:lane])
        self.count, self.filled = math.prod(counts), math.prod(problem.shape) / math.prod(sizes)
        self.batch, self.vectors = math.prod(problem.shape[:first_row]), rows * ceil_div(sizes[lane], hardware.array)
        # For each operand, how many tiles use each part of it.
        self.uses = [math.prod(counts[axis] for axis in operand.invariant) for operand in problem.operands]

        # The number of tiles of each height. None passes a tile of weights faster than the array can load those.
        heights = [(1.0, self.batch)]
        for axis in problem.rows:
            whole, short = divmod(problem.shape[axis], sizes[axis])
            lead = problem.lead if axis == problem.rows[-1] else 0
            parts = (lead + sizes[axis], whole), (lead + short, short > 0)
            heights = [(height * size, count * more) for height, count in heights for size, more in parts]
        self.array_cycles = problem.passes * sum(max(height, hardware.array) * count for height, count in heights)

        self.loads = sum(
            line_beats(view, lane, sizes[lane], hardware) * (rows if any(view.strides[first_row:lane]) else 1)
            for view in epilogue.loaded
        )
        # How long the epilogue keeps the vector unit busy, and how long it takes to finish.
        self.passes = epilogue.cycles(sizes)
        self.drain = self.passes + estimator.pipeline[Unit.VECTOR]
        self.store = rows * sum(line_beats(view, lane, sizes[lane], hardware) for view in epilogue.stored)


class Work:
    """The cycles that each unit spends. A tile is an output tile, and a step is one tile of the reduction within it."""

    def __init__(self, estimator: "Estimator", sizes: Shape, sparse: bool) -> None:
        problem, extents = estimator.problem, estimator.problem.extents
        self.tile = tile = estimator.tile_work(sizes[: problem.rank])
        self.counts, live = [*map(ceil_div, extents, sizes)], problem.live if sparse else None
        self.steps = steps = math.prod(self.counts[problem.rank :])
        if problem.unit is Unit.MATRIX:
            self.compute = tile.array_cycles * (live.share if live else 1)
        else:
            self.compute = tile.count * steps * max(problem.step_cycles(sizes, tile.vectors), VECTOR_WORDS)
        self.step = self.compute / tile.count / steps

        # For each operand: the beats of one step's load, and those that load all of it for one batch.
        self.step_loads: list[int] = []
        self.whole_loads: list[float] = []
        for index, (operand, beats) in enumerate(zip(problem.operands, estimator.footprints.beats, strict=True)):
            self.step_loads.append(0 if operand.on_chip else beats(sizes))
            whole: float = self.step_loads[-1]
            for axis in range(len(problem.batch), len(extents)):
                if axis not in operand.invariant:
                    whole = whole * extents[axis] / sizes[axis]
            self.whole_loads.append(whole * live.share if live and index != live.lhs else whole)
        self.step_load = sum(self.step_loads)

        # Each run of live tiles has its own load and its own instructions.
        runs, (load_words, instruction_words, self.epilogue_words) = 1.0, problem.words
        if live:
            runs = (live.runs + (steps - 1) * len(live.groups) * live.share**2) / (tile.uses[live.lhs] * steps)
        self.step_words = load_words + runs * (load_words + problem.products * instruction_words)
        self.issue = tile.count * (steps * self.step_words + self.epilogue_words)
        # The two accumulator banks ping-pong: one is filled while the other is drained.
        self.ping_pong = (self.compute + tile.count * (tile.drain + estimator.pipeline[Unit.MATRIX])) / 2


class Steady(NamedTuple):
    """The bounds on a plan's cycles while its pipeline is full."""

    # The cycles if no load is ever late, and those in which the vector unit works.
    busy: float
    vector: float
    # The port's beats, and the latency bound of two slots that are each loaded and then used.
    loads: float
    round_trips: float

    @property
    def cycles(self) -> float:
        """The tightest bound, with a slight preference for fewer loads."""
        return max(self.busy, self.loads, self.round_trips) + self.loads / 1000


class Estimator:
    def __init__(self, problem: Problem, footprints: Footprints) -> None:
        self.problem, self.footprints, self.pipeline = problem, footprints, pipeline_cycles(problem.hardware)
        # Plans that differ only in loop order and reuse share their `Work`.
        self.work, self.tile_work = cache(partial(Work, self)), cache(partial(TileWork, self))

    def bound(self, sizes: Shape, share: float) -> float:
        """A lower bound on the estimate of any plan with this output tile, which computes `share` of the products."""
        tile = self.tile_work(sizes)
        compute = tile.array_cycles * share if self.problem.unit is Unit.MATRIX else self.problem.peak_cycles
        return max(compute + tile.store, tile.filled * tile.store) + tile.drain

    def cycles(self, plan: Plan) -> float:
        overlap = self._roofline if self.problem.by_roofline else self._critical_path
        return overlap(self.work(plan.sizes, plan.sparse), plan)

    def steady(self, plan: Plan, other: float = 0) -> Steady:
        """A plan's steady state, if the vector unit spends `other` cycles on each tile besides."""
        work = self.work(plan.sizes, plan.sparse)
        tile, latency = work.tile, self.pipeline[Unit.LOAD] + self.pipeline[self.problem.unit]
        shared = zip(work.step_loads, tile.uses, plan.reuse, strict=True)
        step_load = sum(beats / (1 if reuse is Reuse.NONE else uses) for beats, uses, reuse in shared)
        loads = tile.count * (work.steps * step_load + tile.loads)
        round_trips = (work.compute + loads + tile.count * work.steps * latency) / 2
        is_direct = self.problem.bypasses_accumulators(plan.sizes)
        vector = (work.compute if is_direct else tile.count * tile.passes) + tile.count * other
        busy = max(work.compute, vector, tile.count * tile.store, work.issue, work.ping_pong)
        return Steady(busy, vector, loads, round_trips)

    def _roofline(self, work: Work, plan: Plan) -> float:
        """The steady state, with the pipeline's fill and drain."""
        words = (work.step_words + work.epilogue_words) * (1 << sum(count > 1 for count in work.counts))
        fetch, (image, weights) = words * WORD_BYTES / self.problem.hardware.bus_bytes, work.step_loads
        steady = self.steady(plan)
        # The unit waits while a panel comes in for the first time, unless the loads are the bound anyway.
        warm = steady.busy + self._warm_up(work, plan, work.steps * work.step_load) if Reuse.PANEL in plan.reuse else 0
        return max(steady.cycles, warm) + image + weights / 2 + work.tile.drain + work.tile.store + fetch / 4

    def _critical_path(self, work: Work, plan: Plan) -> float:
        """Instruction fetch, plus the longest of the paths through the kernel's unit, the loads and the stores."""
        tile, first_tile = work.tile, work.steps * max(work.step_load, work.step)
        last_tile = tile.drain + tile.store
        busy = max(
            work.compute + self._warm_up(work, plan, first_tile),
            work.issue,
            work.ping_pong,
            self._round_trips(work, plan),
        )
        shared = zip(work.whole_loads, tile.uses, plan.reuse, strict=True)
        loads = tile.batch * sum(beats * (uses if reuse is Reuse.NONE else 1) for beats, uses, reuse in shared)
        loads += tile.count * tile.loads
        outputs = max(tile.filled * tile.store, (tile.count - 1) * tile.passes + tile.store)
        longest = max(
            work.step_load + busy + last_tile,
            loads + work.step + last_tile,
            first_tile + min(work.step, work.step_load) + tile.drain + outputs,
        )
        fetch = self._code_words(work, plan) * WORD_BYTES / self.problem.hardware.bus_bytes
        return fetch + longest

    def _warm_up(self, work: Work, plan: Plan, first_tile: float) -> float:
        """How long the unit waits while its operands come in for the first time."""
        tile, first_pass = work.tile, 0.0
        for index, (operand, reuse) in enumerate(zip(self.problem.operands, plan.reuse, strict=True)):
            # The first iteration of the outermost loop loads all of a panel that is invariant in it.
            if reuse is Reuse.PANEL and plan.order[len(self.problem.batch)] in operand.invariant:
                others = sum(work.whole_loads[:index] + work.whole_loads[index + 1 :]) - work.compute / tile.batch
                first_pass = work.whole_loads[index] + others / tile.uses[index]
        return max(0, first_pass, first_tile - work.compute / tile.count)

    def _round_trips(self, work: Work, plan: Plan) -> float:
        """The latency bound: each slot is loaded and then used, and only a few slots are in flight at once."""
        if Reuse.NONE not in plan.reuse:
            return 0
        slots, footprints = USUAL_SLOTS, self.footprints
        for operand, reuse, bytes_of in zip(self.problem.operands, plan.reuse, footprints.bytes, strict=True):
            if reuse is Reuse.NONE and not operand.on_chip:
                # A bank is lent for a second slot, but not for a third.
                slots = min(slots, max(2, self.problem.hardware.bytes_in(operand.bank) // bytes_of(plan.sizes)))
        trip = work.step_load + self.pipeline[Unit.LOAD] + work.step + self.pipeline[self.problem.unit]
        return work.tile.count * work.steps * trip / slots

    def _code_words(self, work: Work, plan: Plan) -> float:
        """The size of the layer's code, in which each peeled or unrolled loop duplicates its body."""
        problem, copies = self.problem, 1
        for index, (operand, reuse) in enumerate(zip(problem.operands, plan.reuse, strict=True)):
            for axis in operand.invariant:
                if plan.sparse and problem.live and index == problem.live.lhs:
                    copies *= work.counts[axis]
                elif reuse in (Reuse.PEELED, Reuse.PANEL) or problem.extents[axis] % plan.sizes[axis]:
                    copies *= min(work.counts[axis], 2)
        steps = work.steps if plan.sparse else min(work.steps, 2)
        return copies * (steps * work.step_words + work.epilogue_words)
