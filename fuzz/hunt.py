"""Tries programs until one fails, in the order that is likely to cost least.

`plant` runs this module in a faulty copy of accy. It prints each attempt before making it, so that `plant` knows
which one killed the process, and then the failure.
"""

import json
import sys
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

from accy.fuzz.corner_strategies import CORNER_PERIOD
from accy.fuzz.faults import Fault
from accy.fuzz.search import drawn
from accy.fuzz.targets import TARGETS
from accy.fuzz.trial import Failure, planned_runs, try_case

MAX_PROGRAMS = 500
# Corners are quick to try, and most faults show at the highest level. So in the order of attempts the corners lead the
# other programs, and the lower levels lag, by these factors.
CORNERS_LEAD, LOWER_LEVELS_LAG = 4, 6


class Attempt(NamedTuple):
    """Some of the runs that `accy-fuzz` makes of one program."""

    program: int
    lower_levels: bool = False

    def failure(self, fault: Fault, seed: int) -> Failure | None:
        runs = planned_runs(seed, self.program, [fault.target])
        return try_case(drawn(seed, self.program).case(), runs[:-1] if self.lower_levels else runs[-1:]).failure


def attempts(fault: Fault, seed: int) -> list[Attempt]:
    order = dict[Attempt, float]()
    for rank, program in enumerate(islice(_programs(fault, seed), MAX_PROGRAMS), 1):
        order[Attempt(program)] = place = rank if program % CORNER_PERIOD else rank / CORNERS_LEAD
        if fault.target in TARGETS:
            order[Attempt(program, lower_levels=True)] = place * LOWER_LEVELS_LAG
    return sorted(order, key=order.__getitem__)


def _programs(fault: Fault, seed: int) -> Iterator[int]:
    """The programs to try. For a fault in the RTL they are those of one configuration, so that one core is built."""
    for number in count(1):
        runs = planned_runs(seed, number, [fault.target])
        if not fault.is_in_rtl or runs[0].hw == TARGETS[fault.target].hardware[fault.configuration]:
            yield number


def main(fault: Fault, seed: int, limit: int | None, first: list[Attempt]) -> None:
    for attempt in dict.fromkeys([*first, *attempts(fault, seed)[:limit]]):
        print(json.dumps({"attempt": attempt}), flush=True)
        if failure := attempt.failure(fault, seed):
            print(json.dumps({"attempt": attempt, "check": failure.kind, "message": failure.message}), flush=True)
            return


if __name__ == "__main__":
    row, seed, limit, first = json.loads(sys.argv[1])
    main(Fault(*row), seed, limit, [Attempt(*each) for each in first])
