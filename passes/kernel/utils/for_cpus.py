"""Schedules for a Vulkan driver that runs on a CPU, ranked by a formula that is fitted to lavapipe."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from accy.dialects.kernel.compute import MOST_UNROLLED, Combine, Computation, Schedule
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.passes.kernel.utils.splits import filled, split
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, powers_of_two

# The driver runs LANES threads as one vector, and a block of up to THREADS on one core.
LANES, THREADS = 8, 128
# About this many cores wait for the last blocks.
IDLE_CORES = 4
# What lavapipe spends, in a vector's multiply-adds: on a load, a store, and starting a vector or a block.
LOAD, STORE, START = 14, 40, 150
# Four at once cost about as much as this many alone.
VECTOR_ACCESS = 2
# Compiling an operation takes far longer than this, but happens once. It keeps small kernels' code small.
CODE = 60
# The most outputs for a thread, and the most multiply-adds and loads in a step, past which compiling takes seconds.
HELD, STEP_OPS, STEP_LOADS = 128, 2048, 192
# A product's operand of more bytes than this leaves the cache between blocks, and each element then costs some more.
CACHE, MISS = 1 << 20, 2


class _Tile(NamedTuple):
    """What one thread of a CPU does: how many neighbours it holds along each axis, and its steps."""

    helds: Shape
    step: int
    unrolled: bool


@lru_cache(maxsize=256)
def for_a_cpu(record: Computation, device: Device, most_held: int) -> Schedule:
    """Loads and barriers are dear, so a thread keeps a large tile and shares nothing."""
    threads, depth, costed = min(THREADS, device.threads), math.prod(record.reduce), []
    is_uncached = record.is_matrix_product and WORD_BYTES * record.shape[-1] * depth > CACHE
    for tile in _tiles(record, min(most_held, HELD)):
        work, code = _thread_cost(record, tile)
        for schedule in _blocks(record, tile, threads):
            blocks = math.prod(map(ceil_div, record.shape, (each.span for each in schedule.axes)))
            block = START + ceil_div(schedule.threads, LANES) * (START + work)
            block += is_uncached * MISS * schedule.axes[-1].tile * depth
            # Lanes that lie apart in memory miss the cache more.
            scattered = 1.05 if schedule.axes[-1].threads < LANES else 1
            costed.append(((blocks + IDLE_CORES) * block * scattered + CODE * code, schedule))
    return min(costed, key=itemgetter(0))[1]


def _tiles(record: Computation, most_held: int) -> Iterator[_Tile]:
    is_product, (*others, columns) = record.combine is Combine.PRODUCT, record.shape

    def helds(size: int) -> list[int]:
        """Powers of two, and what covers the axis with less overlap than the largest of them."""
        powers = powers_of_two(16 if is_product else 8)
        return sorted({min(held, size) for held in powers} | {ceil_div(size, ceil_div(size, powers[-1]))})

    taps, rows = math.prod(record.reduce[:-1]), helds(others[-1]) if others and is_product else [1]
    # It takes eight of i4 to make a word.
    wide = {VECTOR_LANES * view.dtype.units_per_byte for view in record.sources}
    steps = [1, *sorted(step for step in wide if step <= record.reduce[-1])]
    ways = (False, True) if 1 < taps <= MOST_UNROLLED else (False,)
    for row, column, step, unrolled in product(rows, helds(columns), steps, ways):
        if row * column <= most_held and row * column * step * taps**unrolled <= STEP_OPS:
            yield _Tile((*[1] * len(others), row, column)[1:], step, unrolled)


def _blocks(record: Computation, tile: _Tile, threads: int) -> Iterator[Schedule]:
    """One vector of threads or many, along the last axis or across it."""
    lanes = min(LANES, threads)
    for across, total in ((lanes, lanes), (1, lanes), (threads, threads), (lanes, threads), (1, threads)):
        last = split(record.shape[-1], across, tile.helds[-1], adjacent=True)
        rows = [split(size, total // last.threads, tile.helds[-2], adjacent=True) for size in record.shape[-2:-1]]
        yield Schedule(filled(record.shape, [*rows, last], total), step=tile.step, unrolled=tile.unrolled)


def _thread_cost(record: Computation, tile: _Tile) -> tuple[float, float]:
    """The work of one thread, and the size of its code."""
    helds, held = tile.helds, math.prod(tile.helds)
    loads = sum(_accesses(view, record.shape, helds) for view in record.operands)
    finish = LOAD * loads + STORE * _accesses(record.output, record.shape, helds) + 4 * held
    if not record.reduce:
        return finish, finish / LOAD
    taken = (*(size if tile.unrolled else 1 for size in record.reduce[:-1]), tile.step)
    views = (view for source in record.sources for view in source.views)
    loads = sum(_accesses(view, record.shape + record.reduce, helds + taken) for view in views)
    # Going round the loop costs about as much for each total as a multiply-add does.
    each = held * (math.prod(taken) + 1) + LOAD * (loads + 1)
    return (finish if loads <= STEP_LOADS else math.inf) + each * math.prod(record.reduce) / math.prod(
        taken
    ), finish / LOAD + each


def _accesses(view: View, sizes: Shape, counts: Shape) -> float:
    """How many single accesses it is worth to reach `counts` neighbours along each axis."""
    windows, size = view.windows if isinstance(view, Source) else (), view.dtype.size
    reached, alignment = {sum(each.start * each.stride for each in windows) + view.offset}, 0
    for axis, (whole, count) in enumerate(zip(sizes, counts, strict=True)):
        move = view.strides[axis] + sum(each.steps[axis] * each.stride for each in windows)
        reached = {start + move * offset for start in reached for offset in range(count)}
        alignment = math.gcd(alignment, move * math.gcd(count, whole) * (count < whole))
    units, vector = view.dtype.units_per_byte, VECTOR_LANES * size
    if not alignment % units:
        # Both halves of a byte come in one load.
        reached = {each // units for each in reached}
    apart = (alignment, *(each.size * each.stride for each in windows))
    if size == 2 or any(each % (vector * units) for each in apart) or any(each.gap > 1 for each in windows):
        return len(reached)
    fours = sum(not each % vector and reached.issuperset(range(each, each + vector, size)) for each in reached)
    return len(reached) - (VECTOR_LANES - VECTOR_ACCESS) * fours
