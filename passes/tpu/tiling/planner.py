"""The planner: enumerates a kernel's plans, keeps those that fit on chip, and shortlists them by estimated cycles."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

from accy.passes.tpu.tiling.estimate import Estimator
from accy.passes.tpu.tiling.footprint import Footprints
from accy.passes.tpu.tiling.problem import Plan, Problem, Reuse
from accy.support.dtypes import Shape

# How many plans that leave zero tiles out go on to the exact model, besides the problem's own shortlist.
SPARSE_SHORTLIST = 2


class Planner:
    def __init__(self, problem: Problem, resident: int) -> None:
        """`resident` is the bytes of the scratchpad that values kept between layers take."""
        self.problem, self.footprints = problem, Footprints(problem, resident)
        self.estimator = Estimator(problem, self.footprints)

    def candidates(self) -> list[Plan]:
        """The shortlist for the exact cost model, which starts with the best plan by the estimate."""
        problem = self.problem
        tiles = list(problem.output_tiles())

        def dense(tile: Shape) -> Iterable[Plan]:
            return self.plans(tile, problem.orders(tile))

        def sparse(tile: Shape) -> Iterable[Plan]:
            return (plan._replace(sparse=True) for plan in dense(tile) if problem.can_skip(plan))

        best = self._best(tiles, dense, problem.shortlist)
        if best and self.estimate(best[0]) < problem.near_peak * problem.peak_cycles:
            del best[1:]
        if problem.live:
            best += self._best(tiles, sparse, SPARSE_SHORTLIST, problem.live.share)
        return list(dict.fromkeys([*best, *self._fixed_plans()])) or [self._smallest()]

    def default_plan(self) -> Plan:
        """The plan to use without a search."""
        return next(self._fixed_plans(), None) or self.candidates()[0]

    def plans(self, tile: Shape, orders: Sequence[Shape]) -> Iterable[Plan]:
        """The plans for one output tile that fit with every buffer double-buffered."""
        if not self.footprints.fits_accumulators(tile):
            return []

        def plans_of(tier: Sequence[Shape]) -> Iterator[Plan]:
            for order, part in product(orders, tier):
                for reuse in product(*self.problem.reuses(tile + part, order)):
                    if self.footprints.needs(plan := Plan(tile + part, order, reuse)):
                        yield plan

        return next(filter(None, (list(plans_of(tier)) for tier in self.problem.reduction_tiles)), [])

    def estimate(self, plan: Plan) -> float:
        return self.estimator.cycles(plan)

    def _best(
        self, tiles: Sequence[Shape], plans: Callable[[Shape], Iterable[Plan]], count: int, share: float = 1
    ) -> list[Plan]:
        """The best `count` plans of all the tiles, by branch and bound. They compute `share` of the products."""
        best: list[tuple[float, int, int, Plan]] = []
        for bound, index in sorted((self.estimator.bound(tile, share), index) for index, tile in enumerate(tiles)):
            if len(best) == count and bound > best[-1][0]:
                break
            found = ((self.estimate(plan), index, number, plan) for number, plan in enumerate(plans(tiles[index])))
            best = sorted([*best, *found])[:count]
        return [plan for *_, plan in best]

    def _fixed_plans(self) -> Iterator[Plan]:
        return (
            min(plan, plan._replace(sparse=True), key=self.estimate) if self.problem.can_skip(plan) else plan
            for plan in self.problem.fixed_plans(self.footprints.fit)
        )

    def _smallest(self) -> Plan:
        """The plan of one vector at a time, for banks so small that no other can be double-buffered."""
        problem, vectors = self.problem, self.problem.vector_axes
        sizes = tuple(
            min(extent, problem.hardware.array) if axis in vectors else 1 for axis, extent in enumerate(problem.extents)
        )
        reuse = tuple(next(iter(options), Reuse.NONE) for options in problem.reuses(sizes, problem.lanes_inner))
        return Plan(sizes, problem.lanes_inner, reuse)
