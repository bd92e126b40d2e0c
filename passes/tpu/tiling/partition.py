"""Chooses which kernels share a layer: the cut of a sequence into chains that takes the fewest cycles."""

from collections.abc import Callable, Mapping


def partition(run: range, estimates: Mapping[range, float], exact: Callable[[range], float]) -> list[range]:
    """Cut a `run` of kernels into ranges, of which `estimates` has each single kernel and every chain that is possible.

    This is a shortest path with lazy evaluation, since the `exact` cycles are slow to find. They replace the estimates
    only of a chain that is on the best path, and of its kernels apart, until all of that path's chains are exact.
    """
    costs, confirmed = dict(estimates), set[range]()
    while True:
        best = _shortest(run, costs)
        if not (chains := [each for each in best if len(each) > 1 and each not in confirmed]):
            return best
        for chain in chains:
            unknown = {chain, *(range(index, index + 1) for index in chain)} - confirmed
            costs |= {each: exact(each) for each in unknown}
            confirmed |= unknown


def _shortest(run: range, costs: Mapping[range, float]) -> list[range]:
    # For each kernel: the fewest cycles of those before it, and where the last layer then starts.
    reached = {run.start: (0.0, run.start)}
    for each in sorted(costs, key=lambda each: each.stop):
        option = reached[each.start][0] + costs[each], each.start
        reached[each.stop] = min(option, reached.get(each.stop, option))
    path = [range(reached[run.stop][1], run.stop)]
    while (stop := path[-1].start) > run.start:
        path.append(range(reached[stop][1], stop))
    return path[::-1]
