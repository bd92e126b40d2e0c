"""Plans a chain: kernels that share one layer, and pass stripes of rows to each other through rolling buffers.

The loop over stripes is software-pipelined. Its body runs the array's even stages and then its odd ones, each on the
latest stripe that is ready, so that the array never turns to a stripe that is still being drained. A stage on the
vector unit follows its producer tile by tile, and so runs while the array computes the next tile.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from accy.dialects.tpu import isa
from accy.dialects.tpu.isa import Bank, Unit
from accy.dialects.tpu.latencies import pipeline_cycles
from accy.passes.tpu.tiling.layer_writer import balanced_size
from accy.passes.tpu.tiling.problem import Plan
from accy.passes.tpu.tiling.stage import Follower, Option, Stage
from accy.passes.tpu.tiling.stripes import Link, Pipeline, lead
from accy.passes.tpu.utils.banks import spare_banks
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

# How many of the best plans by the estimate go on to the exact model, if they are within this factor of the best.
SHORTLIST, CLOSE = 3, 1.03
# The numbers of steps to try, besides stripes of 1 to `LOW_STRIPES` rows.
STEPS, LOW_STRIPES = (1, 2, 3, 4, 6, 8, 16), 4
# How many tiles of a stage's next stripe are loaded by the time it starts.
PREFETCHED_SLOTS = 2
# The slot counters that are left beside the accumulators' own.
RINGS = isa.COUNTERS - isa.LOOP_COUNTERS - 1


class ChainPlan(NamedTuple):
    # The rows of the last kernel's stripes.
    height: int
    # If not None, the whole chain runs on one slice of this many lanes after another.
    lanes: int | None
    plans: tuple[Plan, ...]


class Rolling(NamedTuple):
    """A rolling buffer in the resident bank. A chain of one step keeps whole tensors, and so has no halo."""

    address: int
    bytes: int
    strides: Shape
    halo_rows: int


class Geometry(NamedTuple):
    """What follows from the height of a chain's stripes and the width of its slices."""

    rows: Pipeline
    buffers: list[Rolling]
    # For each stage: the height of its tiles, and the rows of halo that it moves for each stripe.
    tiles: list[tuple[int, int]]

    @property
    def end(self) -> int:
        return self.buffers[-1].address + self.buffers[-1].bytes


class ChainPlanner:
    def __init__(self, stages: Sequence[Stage], links: Sequence[Link], resident: int) -> None:
        """The rolling buffers go after the `resident` bytes that values kept between layers take."""
        self.stages, self.links, self.resident = stages, links, resident
        self.problems = [stage.problem for stage in stages]
        self.hardware = self.problems[0].hardware
        self.latency = pipeline_cycles(self.hardware)[Unit.MATRIX]
        self.geometry = cache(self._geometry)
        # The stages that follow the one before them, and the others, which lead.
        self.followers = {
            index
            for index, link in enumerate(links, 1)
            if stages[index].is_direct and link.keeps_lanes and self.problems[index - 1].unit is Unit.MATRIX
        }
        self.leaders = [index for index in range(len(stages)) if index not in self.followers]
        phases = list(accumulate(problem.unit is Unit.MATRIX for problem in self.problems))
        # The stages in the order of the loop's body, and how many iterations each is behind the first.
        self.order = sorted(range(len(stages)), key=lambda index: max(0, phases[index] - 1) % 2)
        positions = map(self.order.index, range(len(stages)))
        self.lags = [0, *accumulate(int(later < earlier) for earlier, later in pairwise(positions))]

    def candidates(self) -> dict[ChainPlan, float]:
        """The shortlist for the exact cost model, with each plan's estimated cycles. It is empty if no stripe fits."""
        found = {}
        for height, lanes in self._shapes():
            if options := self._fitted(geometry := self.geometry(height, lanes), lanes):
                plan = ChainPlan(height, lanes, tuple(own for option in options for own in option.plans))
                found[plan] = self._cycles(geometry, lanes, options)
        ranked = sorted(found, key=found.__getitem__)[:SHORTLIST]
        return {plan: found[plan] for plan in ranked if found[plan] <= CLOSE * found[ranked[0]]}

    def _shapes(self) -> Iterator[tuple[int, int | None]]:
        """The heights of stripe and the widths of slice to try."""
        rows, first = self.stages[-1].extent + lead([link.rows for link in self.links]), self.problems[0]
        heights = {ceil_div(rows, steps) for steps in STEPS}
        heights |= {balanced_size(rows, height + 1) for height in range(LOW_STRIPES)}
        can_slice = all(link.keeps_lanes for link in self.links)
        for lanes in [None, *first.widths(first.shape[-1])[:-1] * can_slice]:
            yield from ((height, lanes) for height in sorted(heights, reverse=True))

    def _geometry(self, height: int, lanes: int | None) -> Geometry:
        extents, windows = [stage.extent for stage in self.stages], [link.rows for link in self.links]
        pipeline = Pipeline.of(extents, windows, height, self.lags)
        hardware, buffers, end, is_pooled = self.hardware, [], self.resident, False
        for index, (link, produced) in enumerate(zip(self.links, pipeline.stripes, strict=False)):
            producer, consumer = self.stages[index : index + 2]
            strides = link.strides(lanes or producer.problem.shape[-1], hardware)
            halo_rows, rows = (link.rows.halo, produced.size) if pipeline.steps > 1 else (0, produced.extent)
            # A bank has one read port, so what the vector unit reads is kept apart from what the array reads meanwhile.
            was_pooled, is_pooled = is_pooled, consumer.problem.unit is Unit.VECTOR
            if was_pooled or ((halo_rows or is_pooled) and producer.problem.operands[0].on_chip):
                end = round_up(end, hardware.bank_bytes)
            elif consumer.problem.epilogue.reads_in_place:
                end = max(end, round_up(self.resident, hardware.bank_bytes))
            size = round_up((halo_rows + rows) * strides[producer.axis], hardware.line_bytes)
            buffers.append(Rolling(end, size, strides, halo_rows))
            end += size
        halos = [*(buffer.halo_rows for buffer in buffers), 0]
        tiles = [(stripes.largest, halo_rows) for stripes, halo_rows in zip(pipeline.stripes, halos, strict=True)]
        return Geometry(pipeline, buffers, tiles)

    def follower(self, leader: int, geometry: Geometry) -> Follower | None:
        if leader + 1 not in self.followers:
            return None
        return Follower(self.stages[leader + 1], *geometry.tiles[leader + 1], self.links[leader].columns)

    def _fitted(self, geometry: Geometry, lanes: int | None) -> list[Option] | None:
        """An option for each leader, such that all fit together. It trades the least speed for room first."""
        # Besides the rolling buffers, any layer needs a bank for its weights or its result.
        if spare_banks({Bank.RESIDENT: geometry.end}, self.hardware) < 1 or not geometry.rows.is_compact:
            return None
        queues = []
        for index in self.leaders:
            queues.append(
                list(self.stages[index].options(*geometry.tiles[index], lanes, self.follower(index, geometry)))
            )
            if not queues[-1]:
                return None
        while (excess := self._excess(geometry, chosen := [queue[0] for queue in queues])) > 0:
            trades = [
                ((option.cycles - queue[0].cycles) / saved, index, number)
                for index, queue in enumerate(queues)
                for number, option in enumerate(queue[1:], 1)
                if (saved := excess - self._excess(geometry, [*chosen[:index], option, *chosen[index + 1 :]])) > 0
            ]
            if not trades:
                return None
            _, index, number = min(trades)
            del queues[index][:number]
        return chosen

    def _excess(self, geometry: Geometry, options: Sequence[Option]) -> float:
        """Zero if the stages fit together. If not, roughly how many banks and slot counters they need, in all."""
        needs = Counter({Bank.RESIDENT: geometry.end})
        for option in options:
            needs.update(option.needs)
        banks, rings = max(0, -spare_banks(needs, self.hardware)), max(0, sum(each.rings for each in options) - RINGS)
        return banks + rings + needs.total() / self.hardware.bank_bytes if banks or rings else 0

    def _cycles(self, geometry: Geometry, lanes: int | None, options: Sequence[Option]) -> float:
        """The leaders' own cycles, less the loads that hide behind another's, plus the array's waits between them."""
        first, head, tail = self.problems[0], options[0].work, options[-1]
        runs = head.tile.batch * ceil_div(first.shape[-1], lanes or first.shape[-1])
        steps, cycles = runs * geometry.rows.steps, 0.0
        for option in options:
            # While other stages run, the port fills this one's slots for its next stripe.
            prefetched = (steps - 1) * PREFETCHED_SLOTS * option.work.step_load * (len(options) > 1)
            cycles += option.cycles - min(prefetched, option.steady.cycles - option.steady.busy)
        # The array waits for a stripe's drain only if it has no other stage to run meanwhile. That is always so for
        # two, and otherwise only while the pipeline fills and empties.
        waits = runs if any(self.lags) else steps
        for producer, index in zip(options, self.leaders[1:], strict=False):
            if self.problems[index].unit is Unit.MATRIX:
                cycles += waits * (producer.drain + self.latency)
        port = sum(option.steady.loads for option in options)
        return max(cycles + head.step_load, port + head.step) + tail.drain + tail.work.tile.store
