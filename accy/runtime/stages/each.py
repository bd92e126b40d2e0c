"""Runs a compiled program on every sample of a data set: in this process, on local processes or on a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from accy.backends.base import Result
from accy.backends.reports import Report
from accy.support.collector import gc_resumed
from accy.support.datasets import DataSet, naming_sample
from accy.support.diagnostics import CheckError, UsageError
from accy.support.dtypes import Array
from accy.support.jobs import Idle, WorkerDied, Workers, check_workers, workers
from accy.support.progress import progress

if TYPE_CHECKING:
    from accy.runtime.stages.artifact import Compiled

Sample = dict[str, Array]
# The device that ran a sample, and the result.
Run = tuple[str, Result]
# A job has enough samples to be worth sending, but there are enough jobs to keep the workers evenly busy.
JOB_BYTES, JOB_SAMPLES, JOBS_PER_WORKER = 1 << 22, 256, 64
# Jobs that are in memory at once, for each worker.
QUEUED_JOBS = 3


class DataSetResult(NamedTuple):
    # Each has one more leading axis than the program's output.
    outputs: dict[str, Array]
    # The device and the report of the first sample.
    device: str
    report: Report
    # Over all samples, on a core.
    total_cycles: int


def run_each(
    compiled: "Compiled",
    data: DataSet,
    jobs: int | None = None,
    cluster: str | None = None,
    inspect: Callable[[Sample, Result], None] | None = None,
) -> DataSetResult:
    """Runs on `jobs` local processes or on `cluster`, or else in this process. `inspect` sees each sample's result."""
    check_workers(jobs, cluster)
    data.check(compiled.inputs)
    with gc_resumed(), ExitStack() as stack:
        _check_samples(compiled, data)
        outputs = {
            port.name: np.empty((len(data), *port.spec.shape), port.spec.dtype.portable) for port in compiled.outputs
        }
        update, done, total_cycles = stack.enter_context(progress("running samples", len(data))), 0, 0
        if cluster is None and min(jobs or 1, len(data)) == 1:
            results: Iterator[Run] = (_run_job(compiled, (index, [sample]))[0] for index, sample in enumerate(data))
        else:
            results = _on_workers(stack.enter_context(workers(jobs, cluster)), compiled, data, lambda: update(done))
        samples = iter(data)
        for index, (device, result) in enumerate(results):
            if inspect:
                with naming_sample(index):
                    inspect(next(samples), result)
            if not index:
                first = device, result.report
            for name, array in outputs.items():
                array[index] = result.outputs[name]
            total_cycles += result.report.get("cycles", 0)
            update(done := index + 1)
    return DataSetResult(outputs, *first, total_cycles)


def _check_samples(compiled: "Compiled", data: DataSet) -> None:
    """Refuses a bad sample before any runs, since that can take hours."""
    with progress("reading samples", len(data)) as update:
        for index, sample in enumerate(data):
            with naming_sample(index):
                compiled.conformed(sample)
            update(index + 1)


def _run_job(compiled: "Compiled", job: tuple[int, list[Sample]]) -> list[Run]:
    """Runs consecutive samples. A job is the number of the first, and the samples."""
    first, samples = job
    device, results = compiled.device, []
    for index, sample in enumerate(samples, first):
        with naming_sample(index):
            results.append((device, compiled.measure(sample)))
    return results


def _on_workers(pool: Workers, compiled: "Compiled", data: DataSet, idle: Idle) -> Iterator[Run]:
    try:
        pickle.dumps(compiled.backend)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(f"this backend cannot be sent to other processes: {error}") from None
    sample_bytes = sum(port.stored_size for port in (*compiled.inputs, *compiled.outputs))
    size = max(1, min(JOB_BYTES // sample_bytes, JOB_SAMPLES, len(data) // (JOBS_PER_WORKER * pool.count)))
    starts, samples = range(0, len(data), size), iter(data)
    jobs = ((first, list(islice(samples, size))) for first in starts)
    answers = pool.map(partial(_run_job, compiled), jobs, QUEUED_JOBS * pool.count, idle)
    for first, results in zip(starts, answers, strict=True):
        if isinstance(results, WorkerDied):
            last = min(first + size, len(data)) - 1
            raise CheckError(
                f"each process that ran {f'sample {first}' if first == last else f'samples {first} to {last}'} died",
                notes=[
                    "it may have run out of memory; try fewer jobs",
                    'a Python script that starts jobs must do so under `if __name__ == "__main__":`',
                ],
            )
        yield from results
