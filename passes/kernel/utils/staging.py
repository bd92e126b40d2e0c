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
OPERAND_AXES = (-2, -1)


def staged_dtypes(record: Computation) -> list[DType]:
    """The operands' types in shared memory. A float product's become f32 once, in the copy, and not at each read."""
    return [DType.F32 if record.accumulator_dtype.is_float else view.dtype.unpacked for view in record.sources]


def pitch_bytes(dtype: DType, depth: int) -> int:
    """The row pitch in shared memory: an odd number of words, so that adjacent rows start in different banks."""
    return WORD_BYTES * (ceil_div(depth * dtype.size, WORD_BYTES) | 1)


def shared_bytes(record: Computation, schedule: Schedule) -> int:
    """The shared memory that a block needs for a product's operands, or for a spread reduction's partial results."""
    if not schedule.depth:
        return WORD_BYTES * schedule.per_thread * schedule.threads * (schedule.spread > 1)
    sides = zip(staged_dtypes(record), OPERAND_AXES, strict=True)
    return sum(schedule.axes[axis].tile * pitch_bytes(dtype, schedule.depth) for dtype, axis in sides)


def is_word_packable(view: View, axis: int) -> bool:
    """Whether a view's bytes can be moved four at a time along `axis`. Four of i4 come as two bytes."""
    return view.dtype.size == 1 and is_vectorisable(view, axis)


def is_vectorisable(view: View, axis: int) -> bool:
    """Whether a view's bytes or words are contiguous and aligned enough to be moved four at a time along `axis`."""
    axis, size = axis % len(view.strides), view.dtype.size
    others = math.gcd(view.offset, *view.strides[:axis], *view.strides[axis + 1 :])
    return view.effective_strides == view.strides and size == view.strides[axis] != 2 and others % (4 * size) == 0


class TiledCopy(NamedTuple):
    """A block's cooperative copy of `counts` = (rows, groups of `width` elements), from element `first` of each row."""

    first: int
    width: int
    counts: tuple[int, int]
    threads: tuple[int, int]
    # Which axis of `counts` is contiguous in the source, and so gets adjacent threads.
    contiguous: int

    @property
    def trip_count(self) -> int:
        return math.prod(map(ceil_div, self.counts, self.threads))


def tiled_copies(record: Computation, side: int, rows: int, depth: int, threads: int) -> list[TiledCopy]:
    view = record.sources[side]
    across, along = record.stride(side, OPERAND_AXES[side]), view.effective_strides[-1]
    contiguous = int(rows == 1 or (depth > 1 and along <= across))
    words = depth // WORD_BYTES if is_word_packable(view, -1) else 0
    parts = (0, WORD_BYTES, words), (words * WORD_BYTES, 1, depth - words * WORD_BYTES)
    bytes_of = view.dtype.packed_bytes
    return [
        TiledCopy(
            first, width, (rows, count), _arrangement(rows, count, threads, contiguous, bytes_of(width)), contiguous
        )
        for first, width, count in parts
        if count
    ]


@lru_cache(maxsize=1 << 14)
def _arrangement(rows: int, groups: int, threads: int, contiguous: int, size: int) -> tuple[int, int]:
    """The threads along rows and groups that need the fewest iterations, while keeping accesses coalesced."""
    length, other = (groups, rows) if contiguous else (rows, groups)
    widths = {width for power in powers_of_two(threads) for width in (power, ceil_div(length, ceil_div(length, power)))}

    def cost(width: int) -> tuple[float, int]:
        trip_count = ceil_div(length, width) * ceil_div(other, min(threads // width, other))
        return trip_count * max(1, 16 / (width * size)), -width

    width = min((width for width in widths if width <= length), key=cost)
    height = min(threads // width, other)
    return (height, width) if contiguous else (width, height)
