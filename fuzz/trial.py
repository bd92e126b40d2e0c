"""Tries one case on every configuration, and says what it exercised or how it failed."""

import signal
import tempfile
import threading
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import numpy as np

from accy.backends.base import LEVELS
from accy.fuzz.cases import Case
from accy.fuzz.check import check, check_recognition, has_tiny_floats
from accy.fuzz.source import STEM
from accy.fuzz.subjects import check_verdict, subject_of
from accy.fuzz.targets import TARGETS, Run
from accy.passes.rewrites import counting_rewrites
from accy.runtime.checking.checker import Checker
from accy.runtime.programs import Program, load
from accy.support.diagnostics import CheckError, Error, ToolError

REF = Run("ref", 0)
STALL_PERCENT = 35
STALLED_SHARE = 1 / 8
RERUN_SHARE = 1 / 4
# Bases are multiples of the widest bus, and leave room for any program below 4 GiB.
BASES = range(0, 3 << 30, 64)
ROUND_TRIP_SHARE = 1 / 60
SAVED_SHARE = 1 / 12
# The time limit of one run, which includes waiting for Verilator to build a core.
RUN_SECONDS = 900


@dataclass(frozen=True)
class Failure:
    # The run that failed, or None if that is not known.
    run: Run | None
    # "kind: details".
    message: str

    @property
    def kind(self) -> str:
        return self.message.partition(":")[0]

    @property
    def run_suffix(self) -> str:
        return f" ({self.run})" if self.run else ""

    @staticmethod
    def of(error: Exception, run: Run) -> "Failure":
        if isinstance(error, Error):
            message = error.message if isinstance(error, CheckError) else f"refused: {error.message}"
            return Failure(run, message + (f", at line {error.span.line} of the case" if error.span else ""))
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(run, f"internal error: {error!r}, in {frame.name} at {Path(frame.filename).name}:{frame.lineno}")


@dataclass
class Outcome:
    # The number of runs. Each is a compilation for one target at one level, and its execution.
    runs: int = 0
    # The coverage counts, by the title of their table.
    exercised: dict[str, Counter[str]] = field(default_factory=dict)
    failure: Failure | None = None


def planned_runs(seed: int, number: int, targets: Sequence[str]) -> list[Run]:
    """The runs of one program. Its configuration on one target does not depend on which other targets are fuzzed."""
    runs = []
    for target in (name for name in targets if name in TARGETS):
        random = Random(f"{seed} {number} {target}")
        hw = random.choice(TARGETS[target].hardware)
        for level in LEVELS:
            stalls = STALL_PERCENT * (random.random() < STALLED_SHARE)
            runs.append(Run(target, level, hw, random.getrandbits(24), stalls, random.random() < ROUND_TRIP_SHARE))
        runs[-1] = runs[-1]._replace(schedule=random.choice(TARGETS[target].schedules_for(hw)))
        runs[-len(LEVELS) :] = (run._replace(saved=random.random() < SAVED_SHARE) for run in runs[-len(LEVELS) :])
        runs[-len(LEVELS) :] = (_with_random_host(run, random) for run in runs[-len(LEVELS) :])
    return runs


def _with_random_host(run: Run, random: Random) -> Run:
    """`run` at a random base, and sometimes after an earlier run. One in three of those is left to finish."""
    earlier_share = random.uniform(0, 1.5) if random.random() < RERUN_SHARE else None
    return run._replace(base=random.choice(BASES), earlier_share=earlier_share)


def loaded(case: Case) -> Program:
    if case.path:
        return load(case.path)
    with tempfile.TemporaryDirectory(prefix="accy-") as folder:
        np.savez(Path(folder, f"{STEM}.npz"), allow_pickle=False, **case.constants)
        (path := Path(folder, f"{STEM}.tiny")).write_text(case.source, "utf-8")
        return load(path)


def try_case(case: Case, runs: Sequence[Run]) -> Outcome:
    """Tries the case on ref and then on each of `runs`, until one fails."""
    outcome, run = Outcome(exercised={"operations": case.operations}), REF
    with counting_rewrites() as outcome.exercised["rewrites"]:
        try:
            with _time_limit():
                subject = subject_of(case, loaded(case))
                check(*subject, REF)
                check_recognition(subject.program, subject.inputs)
            checker, tiny_floats = None, bool(runs) and has_tiny_floats(subject.program, subject.inputs)
            for run in (run for run in runs if run.target in TARGETS):
                outcome.runs += 1
                with _time_limit():
                    executable, result = check(*subject, run, tiny_floats=tiny_floats)
                if case.floats:
                    checker = checker or Checker(subject.program.lower("ref"), subject.inputs)
                    outcome.exercised.setdefault("--check", Counter())[check_verdict(checker, result)] += 1
                executed = outcome.exercised.setdefault(f"{run.target} instructions", Counter())
                executed.update(TARGETS[run.target].executed(executable))
        except (ToolError, MemoryError):
            raise
        except Exception as error:
            outcome.failure = Failure.of(error, run)
    return outcome


@contextmanager
def _time_limit() -> Iterator[None]:
    """Limits the time of a run. Only a main thread can take the signal, so a Dask worker has no limit."""

    def expire(*_: object) -> None:
        raise CheckError(f"no answer: the compiler is not done after {RUN_SECONDS} seconds")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGALRM, expire)
    signal.alarm(RUN_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
