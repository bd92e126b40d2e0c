"""The points of a sweep, what is known of each, and the Pareto front."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.tpu.hardware import Hardware as Tpu
from accy.runtime.driver import CORES
from accy.support.diagnostics import UsageError

MAX_POINTS = 10_000

Core = Tpu | Gpu
Settings = Mapping[str, int]


@dataclass
class Point:
    # The values of the swept keys only.
    settings: Settings
    # None if the settings are illegal.
    core: Core | None = None
    # The lower and upper bounds, which differ only for a hand-written kernel.
    cycles: tuple[int, int] | None = None
    utilization: float | None = None
    is_on_front: bool = False
    # None if the point was not run on the RTL.
    is_confirmed: bool | None = None
    # Why the point is impossible, or what went wrong.
    reason: str = ""
    # The reason is a fault in accy, not a fact about the point.
    has_failed: bool = False

    def __str__(self) -> str:
        return format_settings(self.settings)

    def has(self, settings: Settings) -> bool:
        return settings.items() <= self.settings.items()

    def fail(self, reason: str) -> None:
        self.reason, self.has_failed = reason, True


def format_settings(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def core_of(target: str) -> Core:
    if target not in CORES:
        raise UsageError(f"only {' and '.join(CORES)} have hardware to sweep, not {target}")
    return CORES[target]


def check_keys(keys: Iterable[str], core: Core) -> None:
    core.with_settings({key: core.settings.get(key, 0) for key in keys})


def check_count(choices: Mapping[str, Sequence[int]]) -> None:
    if (count := math.prod(map(len, choices.values()))) > MAX_POINTS:
        raise UsageError(f"these values make {count:,} points, and a sweep has at most {MAX_POINTS:,}")


def all_points(choices: Mapping[str, Sequence[int]], base: Core) -> list[Point]:
    """The product of `choices`, with the last key changing fastest. Keys that are not swept are as in `base`."""
    points = [Point(dict(zip(choices, values, strict=True))) for values in product(*choices.values())]
    for point in points:
        try:
            point.core = base.with_settings(point.settings)
        except UsageError as error:
            point.reason = error.message
    return points


def mark_front(points: Sequence[Point]) -> None:
    """Marks the Pareto front over cycles, multipliers and memory bits.

    A point is dominated by one that is no worse in all three, and better in one.
    """
    costed = [
        ((point.cycles[0], point.core.multipliers, point.core.memory_bits), point)
        for point in points
        if point.cycles and point.core
    ]
    front = np.empty((0, 3), np.int64)
    # In sorted order, no point is dominated by a later one.
    for costs, point in sorted(costed, key=lambda each: each[0]):
        point.is_on_front = not ((front <= costs).all(1) & (front < costs).any(1)).any()
        if point.is_on_front:
            front = np.vstack([front, costs])
