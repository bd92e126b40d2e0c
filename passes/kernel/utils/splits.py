"""Building blocks of the heuristic schedules, for any kind of device."""

import math

from accy.dialects.kernel.compute import Computation, Schedule, Split
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.passes.kernel.utils.staging import is_vectorisable
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div


def split(size: int, threads: int, per_thread: int, *, adjacent: bool = False) -> Split:
    """Split an axis within the given limits, with the fewest threads that cover it in as few blocks."""
    per_thread = min(per_thread, size)
    units = ceil_div(size, per_thread)
    threads = min(ceil_div(units, ceil_div(units, threads)), size // per_thread)
    return Split(threads, width=per_thread) if adjacent else Split(threads, copies=per_thread)


def product_schedule(record: Computation, *splits: Split, depth: int) -> Schedule:
    """A product's schedule, given the splits of its rows and columns. Each block works on one matrix of the batch."""
    step = step_of(record)
    if depth:
        step = (
            WORD_BYTES
            if record.accumulator_dtype.is_integer and all(view.dtype.size == 1 for view in record.sources)
            else 1
        )
    return Schedule((Split(),) * (len(record.shape) - 2) + splits, step=step, depth=min(depth, record.reduce[-1]))


def with_outer_splits(shape: Shape, splits: list[Split], threads: int) -> tuple[Split, ...]:
    """Extend `splits`, which are those of the last axes, by giving their spare threads to the outer axes."""
    for size in reversed(shape[: len(shape) - len(splits)]):
        splits = [split(size, max(1, threads // math.prod(each.threads for each in splits)), 1), *splits]
    return tuple(splits)


def step_of(record: Computation) -> int:
    """The vector width along the last reduced axis: 4, or 8 for i4, or 1 if no source can be vectorised."""
    units = [view.dtype.units_per_byte for view in record.sources if is_vectorisable(view, -1)]
    return max((VECTOR_LANES * each for each in units if VECTOR_LANES * each <= record.reduce[-1]), default=1)
