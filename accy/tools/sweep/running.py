"""Works through a sweep's points, on workers and with what the store has from earlier runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from accy.backends.base import Report
from accy.support.diagnostics import Error, ToolError, note
from accy.support.progress import progress
from accy.tools.jobs import WorkerDied, Workers, source_digest
from accy.tools.sweep.points import Point, Settings, mark_front
from accy.tools.sweep.store import Store
from accy.tools.sweep.subject import Subject
from accy.tools.sweep.trial import Trial


class Attempt(NamedTuple):
    answer: Any
    failure: str
    # A local worker starts after the command does, and may find accy edited by then.
    sources: str


class Sweep:
    def __init__(self, subject: Subject, workers: Workers) -> None:
        self._subject, self._workers, self._store = subject, workers, Store(subject.digest)

    def estimate(self, points: Sequence[Point]) -> None:
        legal = [point for point in points if point.core]
        for point, answer in self._answers("costing", "", legal, self._subject.estimate, lambda _, report: report):
            if "reason" in answer:
                point.reason = answer["reason"]
            else:
                point.cycles, point.utilization = tuple(answer["cycles"]), answer["utilization"]
        mark_front(points)

    def confirm(self, points: Sequence[Point], trial: Trial) -> None:
        for point in points:
            point.is_confirmed = False
        job = partial(self._subject.measure, trial.inputs)
        for point, _ in self._answers("confirming", trial.digest, points, job, trial.judged):
            point.is_confirmed = True

    def _answers(
        self,
        title: str,
        inputs: str,
        points: Sequence[Point],
        job: Callable[[Settings], Any],
        judged: Callable[[Point, Any], Report],
    ) -> Iterator[tuple[Point, Report]]:
        """A point whose job or judgement fails is marked so, and has no answer to keep."""
        fresh = []
        for point in points:
            assert point.core
            if (answer := self._store.get((title, inputs, hw := point.core.settings))) is None:
                fresh.append((point, hw))
            else:
                yield point, answer
        if kept := len(points) - len(fresh):
            note(f"{title}: {kept:,} of {len(points):,} points are kept from an earlier run")
        if not fresh:
            return
        with progress(title, len(fresh)) as update:
            attempts = self._workers.map(partial(_attempted, job), [hw for _, hw in fresh])
            for done, ((point, hw), attempt) in enumerate(zip(fresh, attempts, strict=True), 1):
                update(done)
                if isinstance(attempt, WorkerDied) or attempt.failure:
                    point.fail("its process died" if isinstance(attempt, WorkerDied) else attempt.failure)
                    continue
                answer = judged(point, attempt.answer)
                if not point.has_failed:
                    if attempt.sources == source_digest():
                        self._store.put((title, inputs, hw), answer)
                    yield point, answer


def _attempted(job: Callable[[Settings], Any], hw: Settings) -> Attempt:
    """A fault at one point does not cost the others. A missing tool would stop them all."""
    sources = source_digest()
    try:
        return Attempt(job(hw), "", sources)
    except ToolError:
        raise
    except Error as error:
        return Attempt(None, error.message, sources)
    except Exception as error:
        return Attempt(None, f"internal error: {type(error).__name__}: {error}", sources)
