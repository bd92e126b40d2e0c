"""Evaluates a sweep's points on workers, reusing the cached results of earlier runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from accy.support.diagnostics import Error, ToolError, note
from accy.support.jobs import WorkerDied, Workers, source_digest
from accy.support.progress import progress
from accy.tools.sweep.cache import PointResult, ResultCache
from accy.tools.sweep.confirmation import Confirmation
from accy.tools.sweep.points import Point, Settings, mark_front
from accy.tools.sweep.workload import Workload

T = TypeVar("T")


class Attempt(NamedTuple, Generic[T]):
    result: T | None
    failure: str
    # The worker's `source_digest`. A local worker starts after the command does, and may find accy edited by then.
    sources: str


class Sweep:
    def __init__(self, workload: Workload, workers: Workers) -> None:
        self._workload, self._workers, self._cache = workload, workers, ResultCache(workload.digest)

    def estimate(self, points: Sequence[Point]) -> None:
        legal = [point for point in points if point.core]
        for point, result in self._results("costing", "", legal, self._workload.estimate, lambda _, report: report):
            if "reason" in result:
                point.reason = result["reason"]
            else:
                low, high = result["cycles"]
                point.cycles, point.utilization = (low, high), result["utilization"]
        mark_front(points)

    def confirm(self, points: Sequence[Point], confirmation: Confirmation) -> None:
        for point in points:
            point.is_confirmed = False
        job = partial(self._workload.measure, confirmation.inputs)
        for point, _ in self._results("confirming", confirmation.digest, points, job, confirmation.judge):
            point.is_confirmed = True

    def _results(
        self,
        title: str,
        inputs: str,
        points: Sequence[Point],
        job: Callable[[Settings], T],
        judge: Callable[[Point, T], PointResult],
    ) -> Iterator[tuple[Point, PointResult]]:
        """Each point with its cached or fresh result. One whose job or check fails is marked, and not yielded."""
        fresh = []
        for point in points:
            assert point.core
            if (result := self._cache.get((title, inputs, hw := point.core.settings))) is None:
                fresh.append((point, hw))
            else:
                yield point, result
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
                assert attempt.result is not None
                result = judge(point, attempt.result)
                if not point.has_failed:
                    if attempt.sources == source_digest():
                        self._cache.put((title, inputs, hw), result)
                    yield point, result


def _attempted(job: Callable[[Settings], T], hw: Settings) -> Attempt[T]:
    """Runs a job, catching its failure so that other points go on. A missing tool would fail them all, so it raises."""
    sources = source_digest()
    try:
        return Attempt(job(hw), "", sources)
    except ToolError:
        raise
    except Error as error:
        return Attempt(None, error.message, sources)
    except Exception as error:
        return Attempt(None, f"internal error: {type(error).__name__}: {error}", sources)
