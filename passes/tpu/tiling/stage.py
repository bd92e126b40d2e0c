"""A stage: one kernel of a chain, and the plans worth trying for it at each height of stripe."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from accy.dialects.tpu.isa import Bank, Unit
from accy.passes.tpu.tiling.estimate import Estimator, Steady, Work
from accy.passes.tpu.tiling.footprint import Footprints, Needs
from accy.passes.tpu.tiling.problem import Plan, Problem, Reuse, box
from accy.passes.tpu.tiling.stripes import Pipeline, Stripes, Window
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
    """The plans of a stage and of any follower, their cycles, and their share of the banks and the slot counters."""

    plans: tuple[Plan, ...]
    work: Work
    steady: Steady
    # From the array's last step of a tile until the vector unit has finished with that tile.
    drain: float
    needs: Counter[Bank]
    rings: int

    @property
    def cycles(self) -> float:
        """Of plans that are equally fast, the one with the fewest instructions leaves the most slack."""
        return self.steady.cycles + self.work.issue * ISSUE_WEIGHT

    @property
    def bytes(self) -> int:
        return self.needs.total()


class Follower(NamedTuple):
    """A stage on the vector unit that runs in step with the array's: after each tile, on what that tile completes."""

    stage: "Stage"
    # The height of its stripes, and the rows of halo that it moves for each.
    height: int
    halo_rows: int
    columns: Window

    def pipeline(self, leader: Problem, width: int) -> Pipeline:
        """The columns of the leader's tiles and of the follower's, of which the latter are `width` wide."""
        extents = [each.shape[each.rows[-1]] for each in (leader, self.stage.problem)]
        if width == extents[-1]:
            return Pipeline([Stripes(extent, extent) for extent in extents], (0, 0))
        return Pipeline.of(extents, [self.columns], width, (0, 0))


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

    def _options(self, height: int, halo_rows: int, lanes: int | None, follower: Follower | None) -> list[Option]:
        """The plans for stripes of `height`, fastest first, each of which takes less room than those before it.

        `lanes` is the width of the chain's slices, if it has any.
        """
        order, found = self.problem.lanes_outer if lanes else self.problem.lanes_inner, []
        for tile in self._tiles(height, lanes):
            if follower is None:
                found += self._options_of(tile, order, halo_rows)
            elif followed := self._followed(tile, order, follower):
                found += self._options_of(followed[0], order, halo_rows, followed[1])
        options: list[Option] = []
        for each in sorted(found, key=lambda each: (each.cycles, each.bytes)):
            if all(each.bytes < other.bytes or each.rings < other.rings for other in options):
                options.append(each)
        return options

    def _options_of(self, tile: Shape, order: Shape, halo_rows: int, follower: Option | None = None) -> list[Option]:
        estimator, tile_work, found = self.estimator, self.estimator.tile_work(tile), []
        # Moving the halo and following the array both read what a drain has just written, and so wait for it.
        turn = estimator.pipeline[Unit.VECTOR]
        halo = tile_work.vectors * halo_rows / tile[self.axis] + turn if halo_rows else 0
        followed = follower.steady.vector / tile_work.count + turn if follower else 0
        for plan, needs in self._plans(tile, order):
            work, steady = estimator.work(plan.sizes, False), estimator.steady(plan, halo + followed)
            own = Option((plan,), work, steady, tile_work.drain, Counter(needs), self.footprints.rings(plan))
            if follower:
                steady = steady._replace(loads=steady.loads + follower.steady.loads)
                both, rings = own.needs + follower.needs, own.rings + follower.rings
                own = Option((plan, *follower.plans), work, steady, own.drain + followed, both, rings)
            found.append(own)
        return found

    def _followed(self, tile: Shape, order: Shape, follower: Follower) -> tuple[Shape, Option] | None:
        """The tile, narrowed to a whole number of its follower's strides, and the follower's plan for it."""
        (stage, height, halo_rows, _), column = follower, self.problem.rows[-1]
        width, extent = tile[column] // follower.columns.stride, stage.problem.shape[column]
        width = extent if tile[column] == self.problem.shape[column] else min(width, extent - 1)
        if not (width and (columns := follower.pipeline(self.problem, width)).is_compact):
            return None
        sizes = *tile[: self.axis], height, width, tile[-1]
        options = stage._options_of(sizes, order, halo_rows)
        whole = next((each for each in options if stage.problem.bypasses_accumulators(each.plans[0].sizes)), None)
        return whole and ((*tile[:column], columns.stripes[0].largest, tile[-1]), whole)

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
