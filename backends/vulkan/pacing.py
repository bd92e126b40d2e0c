"""Cuts a run's dispatches and copies into submissions of bounded duration.

Python sees Ctrl-C only between submissions, and a driver's watchdog resets a GPU after one of about two seconds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

SUBMISSION_SECONDS = 0.2
# About as much as a slow bus copies in that time.
SUBMISSION_BYTES = 256 << 20
# The throughput of a slow device of each kind, in `kernel` operations a second. It sizes a dispatch's first slice.
OPERATIONS_PER_SECOND, OTHER_OPERATIONS_PER_SECOND = {"CPU": 5e8, "discrete GPU": 2e10}, 2e9
# A timestamp query can give a short slice no time at all.
CLOCK_RESOLUTION_SECONDS = 1e-6


class Load(NamedTuple):
    """The work of one dispatch."""

    workgroups: int
    operations_per_workgroup: int


class Slice(NamedTuple):
    """Consecutive workgroups of the dispatch with this number."""

    dispatch: int
    workgroups: range


class Pacer:
    """Predicts a workgroup's time from its operations at first, and then from the latest slice of its dispatch."""

    def __init__(self, loads: Sequence[Load], device_kind: str) -> None:
        rate = OPERATIONS_PER_SECOND.get(device_kind, OTHER_OPERATIONS_PER_SECOND)
        self.workgroups = [load.workgroups for load in loads]
        self.workgroup_seconds = [load.operations_per_workgroup / rate for load in loads]

    def submissions(self) -> Iterator[list[Slice]]:
        """Submissions that cover every workgroup once, in order. Each is planned from the times observed so far."""
        slices, room = list[Slice](), SUBMISSION_SECONDS
        for number, total in enumerate(self.workgroups):
            # A dispatch that fits one submission is not cut, since a short slice leaves much of the device idle.
            if slices and total * self.workgroup_seconds[number] > room:
                yield slices
                slices, room = [], SUBMISSION_SECONDS
            first = 0
            while first + (count := math.ceil(SUBMISSION_SECONDS / self.workgroup_seconds[number])) < total:
                yield [Slice(number, range(first, first := first + count))]
            slices.append(Slice(number, range(first, total)))
            room -= (total - first) * self.workgroup_seconds[number]
        yield slices

    def observe(self, done: Slice, seconds: float) -> None:
        self.workgroup_seconds[done.dispatch] = max(seconds, CLOCK_RESOLUTION_SECONDS) / len(done.workgroups)


def cut_at_multiples(span: range, period: int) -> Iterator[tuple[int, range]]:
    """Cut `span` at the multiples of `period`. Yields each period's number, and the part of `span` relative to it."""
    for number in range(span.start // period, (span.stop - 1) // period + 1):
        yield number, range(max(span.start - number * period, 0), min(span.stop - number * period, period))


def copy_batches(regions: Sequence[tuple[int, int, int]]) -> list[list[tuple[int, int, int]]]:
    """Cut copy regions, each (source offset, target offset, size), into batches of at most SUBMISSION_BYTES."""
    batches, done = defaultdict(list), 0
    for source, target, size in regions:
        for number, part in cut_at_multiples(range(done, done + size), SUBMISSION_BYTES):
            offset = number * SUBMISSION_BYTES + part.start - done
            batches[number].append((source + offset, target + offset, len(part)))
        done += size
    return list(batches.values())
