"""Tries programs until one fails, in the order that is likely to cost least.

`plant` runs this module in a faulty copy of accy. It prints each attempt before making it, so that `plant` knows
which one killed the process, and then the failure.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

from accy.fuzz.corner_strategies import CORNERS, corner_of
from accy.fuzz.faults import Fault
from accy.fuzz.search import drawn
from accy.fuzz.targets import TARGETS
from accy.fuzz.trial import Failure, planned_runs, try_case

MAX_PROGRAMS = 500
# The corners are quick to try, so each gets another turn for every so many of the other programs.
CORNER_TURN = 20
# Most faults show at the highest level, so the lower levels' runs lag behind by this factor.
LOWER_LEVELS_LAG = 6


class Attempt(NamedTuple):
    """Some of the runs that `accy-fuzz` makes of one program."""

    program: int
    lower_levels: bool = False

    def failure(self, fault: Fault, seed: int) -> Failure | None:
        runs = planned_runs(seed, self.program, [fault.target])
        return try_case(drawn(seed, self.program).case(), runs[:-1] if self.lower_levels else runs[-1:]).failure


def attempts(fault: Fault, seed: int) -> list[Attempt]:
    order, turns = dict[Attempt, float](), Counter[int | None]()
    for program in islice(_programs(fault, seed), MAX_PROGRAMS):
        turn = turns[corner := corner_of(seed, program)]
        turns[corner] += 1
        order[Attempt(program)] = place = turn if corner is None else (turn + corner / len(CORNERS)) * CORNER_TURN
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
