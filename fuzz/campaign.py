"""A fuzzing campaign: tries many programs on many workers, and collects their failures and coverage."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from hypothesis.configuration import set_hypothesis_home_dir

from accy.fuzz.blame import culprit
from accy.fuzz.cases import Case
from accy.fuzz.failures import Finding
from accy.fuzz.search import drawn, shrunk
from accy.fuzz.targets import Run
from accy.fuzz.trial import Failure, Outcome, planned_runs, try_case
from accy.support.files import cache_folder
from accy.support.jobs import WorkerDied, Workers
from accy.support.progress import progress

CRASH = Failure(None, "crash: the process died")
# The kinds of failure that are not shrunk, since another try could crash or hang too.
FATAL = (CRASH.kind, "no answer")


@dataclass
class Campaign:
    seed: int
    targets: Sequence[str]
    programs: int = 0
    runs: int = 0
    failures: dict[int, Failure] = field(default_factory=dict)
    exercised: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def refused(self) -> int:
        return sum(failure.kind == "refused" for failure in self.failures.values())

    def run(self, workers: Workers, numbers: range, *, fail_fast: bool) -> None:
        with progress("fuzzing", len(numbers)) as update:
            outcomes = workers.map(partial(try_program, self.seed, self.targets), numbers)
            for number, answer in zip(numbers, outcomes, strict=True):
                outcome = Outcome(failure=CRASH) if isinstance(answer, WorkerDied) else answer
                self.programs += 1
                self.runs += outcome.runs
                for title, counts in outcome.exercised.items():
                    self.exercised[title].update(counts)
                update(self.programs)
                if outcome.failure:
                    self.failures[number] = outcome.failure
                    if fail_fast:
                        return

    def first_finding(self, workers: Workers) -> Finding:
        number, failure = next(iter(self.failures.items()))
        if failure.kind not in FATAL:
            finding = next(workers.map(partial(shrink, self.seed, self.targets, number), [failure]))
            if not isinstance(finding, WorkerDied):
                return finding
        runs = [failure.run] if failure.run else planned_runs(self.seed, number, self.targets)
        why = "It is not shrunk, since another try could end the same way."
        return Finding(self.seed, number, drawn(self.seed, number).case(), runs, failure, why)


def try_program(seed: int, targets: Sequence[str], number: int) -> Outcome:
    return try_case(drawn(seed, number).case(), planned_runs(seed, number, targets))


def replay(workers: Workers, case: Case, runs: Sequence[Run]) -> tuple[Outcome, list[str]]:
    """Runs a saved case again. If it fails, the notes name the first pass after which it goes wrong."""
    outcome = next(workers.map(partial(try_case, case), [runs]))
    if isinstance(outcome, WorkerDied):
        return Outcome(failure=CRASH), []
    if outcome.failure is None or outcome.failure.kind in FATAL:
        return outcome, []
    return outcome, [each for each in workers.map(partial(culprit, case), [outcome.failure]) if isinstance(each, str)]


def shrink(seed: int, targets: Sequence[str], number: int, failure: Failure) -> Finding:
    assert failure.run is not None
    found, runs = dict[object, Failure](), [failure.run]

    def fails(case: Case) -> bool:
        again = try_case(case, runs).failure
        if again and (again.kind, again.run) == (failure.kind, failure.run):
            found[case.key] = again
        return case.key in found

    # By default Hypothesis leaves its caches in the working folder.
    set_hypothesis_home_dir(cache_folder("hypothesis"))
    case = shrunk(seed, number, fails)
    failure = found.get(case.key, failure)
    return Finding(seed, number, case, runs, failure, culprit(case, failure))
