"""A stage: one kernel of a chain, and the plans worth trying for it at each height of stripe."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from accy.dialects.tpu.isa import Unit
from accy.passes.tpu.tiling.estimate import Estimator, Steady, Work
from accy.passes.tpu.tiling.footprint import Footprints, Needs
from accy.passes.tpu.tiling.problem import Plan, Problem, Reuse, box
from accy.support.dtypes import Shape

# What a cycle of the sequencer costs a plan that the sequencer does not bound.
ISSUE_WEIGHT = 0.02


class Role(NamedTuple):
    """A kernel's place in its chain."""

    reads_stripes: bool
    writes_stripes: bool
    # Whether another kernel of the chain uses the vector unit's one table too.
    shares_table: bool


class Option(NamedTuple):
    """A stage's plan, its cycles in the steady state, and its share of the layer's banks and slot counters."""

    plan: Plan
    work: Work
    steady: Steady
    needs: Needs
    rings: int

    @property
    def cycles(self) -> float:
        """Of plans that are equally fast, the one with the fewest instructions leaves the most slack."""
        return self.steady.cycles + self.work.issue * ISSUE_WEIGHT

    @property
    def bytes(self) -> int:
        return sum(self.needs.values())


class Stage:
    """Stripes are cut along the first of the problem's `rows`, and each tile is as high as its stripe."""

    def __init__(self, problem: Problem, role: Role) -> None:
        self.problem, self.axis, epilogue = problem, problem.rows[0], problem.epilogue
        if role.reads_stripes:
            problem.operands[0].on_chip = True
        if role.writes_stripes:
            epilogue.stored = [view for view in epilogue.stored if view != epilogue.kernel.output]
        epilogue.keeps_table &= not role.shares_table
        self.footprints = Footprints(problem, 0, chained=True)
        self.estimator = Estimator(problem, self.footprints)
        # Whether a tile is one vector instruction, which leaves the accumulators to the array's next tiles.
        self.is_direct = problem.unit is Unit.VECTOR and not epilogue.program(from_source=True).slots
        self.options = cache(self._options)

    @property
    def extent(self) -> int:
        return self.problem.shape[self.axis]

    def _options(self, height: int, lanes: int | None, moved_rows: int) -> list[Option]:
        """The plans for stripes of `height`, fastest first, each of which takes less room than those before it.

        `lanes` is the width of the chain's slices, if it has any. Each stripe also moves a halo of `moved_rows`.
        """
        problem, found = self.problem, []
        order = problem.lanes_outer if lanes else problem.lanes_inner
        for tile in self._tiles(height, lanes):
            for plan, needs in self._plans(tile, order):
                work, steady = self.estimator.work(plan.sizes, False), self.estimator.steady(plan, moved_rows / height)
                found.append(Option(plan, work, steady, needs, self.footprints.rings(plan)))
        options: list[Option] = []
        for each in sorted(found, key=lambda each: (each.cycles, each.bytes)):
            if all(each.bytes < other.bytes or each.rings < other.rings for other in options):
                options.append(each)
        return options

    def _tiles(self, height: int, lanes: int | None) -> list[Shape]:
        problem = self.problem
        extents, tiles = problem.shape[self.axis + 1 : problem.lane], []
        for width in [lanes] if lanes else problem.widths(problem.shape[-1]):
            most = problem.most_rows(width) // height
            boxes = [extents] * self.is_direct + [box(extents, most >> shift) for shift in (0, 1) if most >> shift]
            tiles += [(*[1] * self.axis, height, *sizes, width) for sizes in boxes]
        return list(dict.fromkeys(tiles))

    def _plans(self, tile: Shape, order: Shape) -> list[tuple[Plan, Needs]]:
        """The plans of a tile that fit by themselves, from the first tier of the reduction's tiles that has any."""
        problem, footprints = self.problem, self.footprints
        has_accumulators = footprints.fits_accumulators(tile)
        for tier in problem.reduction_tiles:
            plans = (
                Plan(sizes, order, reuse)
                for sizes in (tile + part for part in _spread(tier))
                if has_accumulators or (self.is_direct and problem.bypasses_accumulators(sizes))
                for reuse in product(*self._reuses(sizes, order))
            )
            if fitting := [(plan, needs) for plan in plans if (needs := footprints.needs(plan))]:
                return fitting
        return []

    def _reuses(self, sizes: Shape, order: Shape) -> Iterator[Sequence[Reuse]]:
        """Weights, which are the same for every stripe, are either kept throughout or streamed for each tile."""
        problem = self.problem
        for operand, usual in zip(problem.operands, problem.reuses(sizes, order), strict=True):
            if operand.on_chip:
                yield [Reuse.NONE]
            elif self.axis in operand.invariant:
                has_all_taps = sizes[problem.rank : -1] == problem.reduce[:-1]
                yield [*[Reuse.PANEL] * has_all_taps, Reuse.NONE]
            else:
                yield usual or [Reuse.NONE]


def _spread(tiles: Sequence[Shape]) -> list[Shape]:
    """The tiles at the ends and in the middle of a tier."""
    return list(dict.fromkeys([tiles[0], tiles[len(tiles) // 2], tiles[-1]]))
