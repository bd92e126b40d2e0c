"""What a layer would gain if a cause of its lost cycles were removed.

The RTL's counters blame each idle cycle on one cause, even where a second one would idle the core just as long. So a
cause's count says little of what its removal gains.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from accy.dialects.tpu.bottlenecks import Bottleneck
from accy.tools.report.losses import USEFUL

# Any gain but the largest is listed only if it is over this share of a layer's lost cycles.
NOTABLE = 0.1
# Two causes mask each other if removing both gains this many times the sum of what removing each gains.
MASKING = 2
# The SIMT core's port is saturated if it moves bytes in this share of a kernel's cycles.
SATURATED = 0.9
PORT_WAITS = ("load", "queue", "store")


class Gain(NamedTuple):
    """The cycles that a layer saves without one cause, or without both of two that mask each other."""

    causes: tuple[str, ...]
    cycles: int
    # For two causes, the cycles saved without only the first, and without only the second.
    alone: tuple[int, ...] = ()


class WhatIfs:
    """Measures gains on `tpu`. `cycles_without` is its cost model: each layer's cycles, with some causes removed."""

    def __init__(self, cycles_without: Callable[[Collection[str]], Sequence[int]]) -> None:
        self.cycles_without = cache(cycles_without)

    def gains(self, layer: int, lost: int) -> list[Gain]:
        """The gains of the layer with that number, the largest first."""

        def saved(*causes: str) -> int:
            # A change also moves the layer's overlap with its neighbours, which is no gain or loss of its own.
            return min(max(self.cycles_without(())[layer] - self.cycles_without(causes)[layer], 0), lost)

        found = [Gain((cause,), saved(cause)) for cause in Bottleneck]
        if MASKING * (best := max(gain.cycles for gain in found)) < lost:
            pairs = (Gain(pair, saved(*pair), tuple(map(saved, pair))) for pair in combinations(Bottleneck, 2))
            masked = (gain for gain in pairs if gain.cycles > max(best, MASKING * sum(gain.alone)))
            if joint := max(masked, key=lambda gain: gain.cycles, default=None):
                found = [joint, *(gain for gain in found if gain.causes[0] not in joint.causes)]
        return _notable(found, lost)


def bounded_gains(parts: Mapping[str, int], port_share: float, lost: int) -> list[Gain]:
    """Upper bounds on the gains of a kernel on `gpu`, from its cycles by cause, the largest first.

    The issue stage does one thing at a time, so a cause's removal saves up to its count. But no saving in the issue
    stage makes a kernel shorter than the `port_share` of its cycles in which the port moves its bytes.
    """
    slack = round(sum(parts.values()) * (1 - port_share))
    waits = {cause: parts[cause] for cause in PORT_WAITS}
    if port_share > SATURATED:
        waits = {"port": sum(waits.values())}
    others = {cause: min(cycles, slack) for cause, cycles in parts.items() if cause not in (USEFUL, *PORT_WAITS)}
    return _notable([Gain((cause,), cycles) for cause, cycles in (waits | others).items()], lost)


def _notable(gains: Sequence[Gain], lost: int) -> list[Gain]:
    largest, *rest = sorted(gains, key=lambda gain: -gain.cycles)
    return [largest, *(gain for gain in rest if gain.cycles > NOTABLE * lost)] if largest.cycles else []
