"""Schedules for a Vulkan driver that runs on a CPU, ranked by a formula that is fitted to lavapipe."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from accy.dialects.kernel.compute import MAX_UNROLLED_TAPS, Combine, Computation, Schedule
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.passes.kernel.utils.splits import split, with_outer_splits
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, powers_of_two

# The driver runs LANES threads as one vector, and a block of up to THREADS on one core.
LANES, THREADS = 8, 128
# About this many cores wait for the last blocks.
IDLE_CORES = 4
# Lavapipe's costs, in units of one vector multiply-add: a load, a store, and starting a vector or a block.
LOAD, STORE, START = 14, 40, 150
# An access of four words costs about as much as this many scalar ones.
VECTOR_ACCESS = 2
# The cost of each emitted operation, which keeps small kernels' code small. Compiling takes far longer, but only once.
CODE = 60
# The most outputs for a thread, and the most multiply-adds and loads in a step, past which compiling takes seconds.
MAX_PER_THREAD, MAX_STEP_OPS, MAX_STEP_LOADS = 128, 2048, 192
# A product's operand of more bytes than this leaves the cache between blocks, and each element then costs some more.
CACHE, MISS = 1 << 20, 2


class _Tile(NamedTuple):
    """One thread's register tile: its adjacent outputs along each axis, and its step along the reduced axes."""

    shape: Shape
    step: int
    unrolled: bool


@lru_cache(maxsize=256)
def cpu_schedule(record: Computation, device: Device, max_per_thread: int) -> Schedule:
    """The best schedule for a CPU. Loads and barriers are slow, so threads keep large tiles and share nothing."""
    threads, depth, costed = min(THREADS, device.threads), math.prod(record.reduce), []
    is_uncached = record.is_matrix_product and WORD_BYTES * record.shape[-1] * depth > CACHE
    for tile in _tiles(record, min(max_per_thread, MAX_PER_THREAD)):
        work, code = _thread_cost(record, tile)
        for schedule in _blocks(record, tile, threads):
            blocks = math.prod(map(ceil_div, record.shape, (each.span for each in schedule.axes)))
            block = START + ceil_div(schedule.threads, LANES) * (START + work)
            block += is_uncached * MISS * schedule.axes[-1].tile * depth
            # Lanes that lie apart in memory miss the cache more.
            scattered = 1.05 if schedule.axes[-1].threads < LANES else 1
            costed.append(((blocks + IDLE_CORES) * block * scattered + CODE * code, schedule))
    return min(costed, key=itemgetter(0))[1]


def _tiles(record: Computation, max_per_thread: int) -> Iterator[_Tile]:
    is_product, (*others, columns) = record.combine is Combine.PRODUCT, record.shape

    def tile_sizes(size: int) -> list[int]:
        """An axis's tile sizes: powers of two, and a size that covers it with less overlap than the largest."""
        powers = powers_of_two(16 if is_product else 8)
        return sorted({min(per_thread, size) for per_thread in powers} | {ceil_div(size, ceil_div(size, powers[-1]))})

    taps, rows = math.prod(record.reduce[:-1]), tile_sizes(others[-1]) if others and is_product else [1]
    # It takes eight of i4 to make a word.
    wide = {VECTOR_LANES * view.dtype.units_per_byte for view in record.sources}
    steps = [1, *sorted(step for step in wide if step <= record.reduce[-1])]
    ways = (False, True) if 1 < taps <= MAX_UNROLLED_TAPS else (False,)
    for row, column, step, unrolled in product(rows, tile_sizes(columns), steps, ways):
        if row * column <= max_per_thread and row * column * step * taps**unrolled <= MAX_STEP_OPS:
            yield _Tile((*[1] * len(others), row, column)[1:], step, unrolled)


def _blocks(record: Computation, tile: _Tile, threads: int) -> Iterator[Schedule]:
    """The block shapes to try for `tile`: one vector of threads or many, along the last axis or across it."""
    lanes = min(LANES, threads)
    for across, block_threads in ((lanes, lanes), (1, lanes), (threads, threads), (lanes, threads), (1, threads)):
        last = split(record.shape[-1], across, tile.shape[-1], adjacent=True)
        rows = [
            split(size, block_threads // last.threads, tile.shape[-2], adjacent=True) for size in record.shape[-2:-1]
        ]
        yield Schedule(
            with_outer_splits(record.shape, [*rows, last], block_threads), step=tile.step, unrolled=tile.unrolled
        )


def _thread_cost(record: Computation, tile: _Tile) -> tuple[float, float]:
    """The work of one thread, and the size of its code."""
    tile_shape, per_thread = tile.shape, math.prod(tile.shape)
    loads = sum(_accesses(view, record.shape, tile_shape) for view in record.operands)
    stores = sum(_accesses(view, record.shape, tile_shape) for view in record.outputs)
    epilogue = LOAD * loads + STORE * stores + 4 * per_thread
    if not record.reduce:
        return epilogue, epilogue / LOAD
    taken = (*(size if tile.unrolled else 1 for size in record.reduce[:-1]), tile.step)
    views = (view for source in record.sources for view in source.views)
    loads = sum(_accesses(view, record.shape + record.reduce, tile_shape + taken) for view in views)
    # Each iteration's overhead is about one multiply-add for each accumulator.
    each = per_thread * (math.prod(taken) + 1) + LOAD * (loads + 1)
    reduction = each * math.prod(record.reduce) / math.prod(taken)
    return (epilogue if loads <= MAX_STEP_LOADS else math.inf) + reduction, epilogue / LOAD + each


def _accesses(view: View, sizes: Shape, counts: Shape) -> float:
    """The cost, in scalar accesses, of loading or storing `counts` adjacent elements along each axis of `view`."""
    windows, size = view.windows if isinstance(view, Source) else (), view.dtype.size
    reached, alignment = {sum(each.start * each.stride for each in windows) + view.offset}, 0
    for axis, (whole, count) in enumerate(zip(sizes, counts, strict=True)):
        stride = view.strides[axis] + sum(each.steps[axis] * each.stride for each in windows)
        reached = {start + stride * offset for start in reached for offset in range(count)}
        alignment = math.gcd(alignment, stride * math.gcd(count, whole) * (count < whole))
    units, vector = view.dtype.units_per_byte, VECTOR_LANES * size
    if not alignment % units:
        # Both halves of a byte come in one load.
        reached = {each // units for each in reached}
    apart = (alignment, *(each.size * each.stride for each in windows))
    if size == 2 or any(each % (vector * units) for each in apart) or any(each.dilation > 1 for each in windows):
        return len(reached)
    vectors = sum(not each % vector and reached.issuperset(range(each, each + vector, size)) for each in reached)
    return len(reached) - (VECTOR_LANES - VECTOR_ACCESS) * vectors
