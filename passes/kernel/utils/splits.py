"""The pieces of a schedule that is chosen by rule, for any kind of device."""

import math

from accy.dialects.kernel.compute import Computation, Schedule, Split
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.passes.kernel.utils.staging import comes_in_fours
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div


def split(size: int, threads: int, held: int, *, adjacent: bool = False) -> Split:
    """With no more than those, and no more threads than it takes to cover the axis in as few blocks."""
    held = min(held, size)
    units = ceil_div(size, held)
    threads = min(ceil_div(units, ceil_div(units, threads)), size // held)
    return Split(threads, width=held) if adjacent else Split(threads, copies=held)


def product_schedule(record: Computation, *splits: Split, depth: int) -> Schedule:
    """A block takes one matrix."""
    step = step_of(record)
    if depth:
        step = (
            WORD_BYTES
            if record.accumulator_dtype.is_integer and all(view.dtype.size == 1 for view in record.sources)
            else 1
        )
    return Schedule((Split(),) * (len(record.shape) - 2) + splits, step=step, depth=min(depth, record.reduce[-1]))


def filled(shape: Shape, splits: list[Split], threads: int) -> tuple[Split, ...]:
    """The splits of the last axes, with the threads that they leave over on the others."""
    for size in reversed(shape[: len(shape) - len(splits)]):
        splits = [split(size, max(1, threads // math.prod(each.threads for each in splits)), 1), *splits]
    return tuple(splits)


def step_of(record: Computation) -> int:
    """Four neighbours, or the eight of i4 that make a word."""
    units = [view.dtype.units_per_byte for view in record.sources if comes_in_fours(view, -1)]
    return max((VECTOR_LANES * each for each in units if VECTOR_LANES * each <= record.reduce[-1]), default=1)
