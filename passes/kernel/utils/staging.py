"""How a block holds a product's operands in shared memory, and how its threads copy them there.

Each operand has a row for each of its outputs' rows or columns, which runs along the last reduced axis.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from accy.dialects.kernel.compute import Computation, Schedule
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.views import View
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div, powers_of_two

# The output axis along which the left source changes, and the right one.
SIDE_AXES = (-2, -1)


def staged_dtypes(record: Computation) -> list[DType]:
    """A float product's operands become f32 as they are copied, not each time that they are read."""
    return [DType.F32 if record.accumulator_dtype.is_float else view.dtype.unpacked for view in record.sources]


def pitch_bytes(dtype: DType, depth: int) -> int:
    """An odd number of words, so that neighbouring rows start in different banks."""
    return WORD_BYTES * (ceil_div(depth * dtype.size, WORD_BYTES) | 1)


def shared_bytes(record: Computation, schedule: Schedule) -> int:
    """For a product's operands, or for the totals of a spread reduction."""
    if not schedule.depth:
        return WORD_BYTES * schedule.held * schedule.threads * (schedule.spread > 1)
    sides = zip(staged_dtypes(record), SIDE_AXES, strict=True)
    return sum(schedule.axes[axis].tile * pitch_bytes(dtype, schedule.depth) for dtype, axis in sides)


def comes_in_words(view: View, axis: int) -> bool:
    """Whether a view's bytes can be moved four at a time along `axis`. Four of i4 come as two bytes."""
    return view.dtype.size == 1 and comes_in_fours(view, axis)


def comes_in_fours(view: View, axis: int) -> bool:
    """Whether its bytes, or its words, can."""
    axis, size = axis % len(view.strides), view.dtype.size
    others = math.gcd(view.offset, *view.strides[:axis], *view.strides[axis + 1 :])
    return view.moves == view.strides and size == view.strides[axis] != 2 and others % (4 * size) == 0


class Cover(NamedTuple):
    """A copy of `counts` rows and groups of `width` elements, from element `first` of each row on."""

    first: int
    width: int
    counts: tuple[int, int]
    threads: tuple[int, int]
    # Which of the two is contiguous in the source, and so gets neighbouring threads.
    near: int

    @property
    def trips(self) -> int:
        return math.prod(map(ceil_div, self.counts, self.threads))


def covers(record: Computation, side: int, rows: int, depth: int, threads: int) -> list[Cover]:
    view = record.sources[side]
    across, along = record.stride(side, SIDE_AXES[side]), view.moves[-1]
    near = int(rows == 1 or (depth > 1 and along <= across))
    words = depth // WORD_BYTES if comes_in_words(view, -1) else 0
    parts = (0, WORD_BYTES, words), (words * WORD_BYTES, 1, depth - words * WORD_BYTES)
    bytes_of = view.dtype.packed_bytes
    return [
        Cover(first, width, (rows, count), _arrangement(rows, count, threads, near, bytes_of(width)), near)
        for first, width, count in parts
        if count
    ]


@lru_cache(maxsize=1 << 14)
def _arrangement(rows: int, groups: int, threads: int, near: int, size: int) -> tuple[int, int]:
    """The threads along each axis that need the fewest trips, keeping to runs of some length in memory."""
    length, other = (groups, rows) if near else (rows, groups)
    widths = {width for power in powers_of_two(threads) for width in (power, ceil_div(length, ceil_div(length, power)))}

    def cost(width: int) -> tuple[float, int]:
        trips = ceil_div(length, width) * ceil_div(other, min(threads // width, other))
        return trips * max(1, 16 / (width * size)), -width

    width = min((width for width in widths if width <= length), key=cost)
    height = min(threads // width, other)
    return (height, width) if near else (width, height)
