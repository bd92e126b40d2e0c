"""The schedules that suit each kind of device whose cycles we cannot count."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from accy.dialects.kernel.compute import MOST_UNROLLED, Combine, Computation, Schedule, Split
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.passes.kernel.staging import comes_in_fours, shared_bytes
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, powers_of_two

# A CPU's driver runs this many threads as one vector, and each block on one core, of which about half idle at the end.
CPU_LANES, CPU_THREADS, CPU_IDLE_CORES = 8, 128, 4
# What lavapipe spends, in a vector's multiply-adds: on a load, a store, and starting a vector or a block.
CPU_LOAD, CPU_STORE, CPU_START = 14, 40, 150
# Four at once cost about as much as this many alone.
CPU_FOUR = 2
# Compiling an operation takes far longer than this, but happens once. It keeps small kernels' code small.
CPU_CODE = 60
CPU_HELD, CPU_STEP_OPS = 128, 2048
# A product's operand of more bytes than this leaves the cache between blocks, and each element then costs some more.
CPU_CACHE, CPU_MISS = 1 << 20, 2
# About how many threads keep a GPU busy, and the shortest side of a product that repays sharing its operands.
GPU_BUSY_THREADS, GPU_SHARED_SIDE = 1 << 15, 4


def split(size: int, threads: int, held: int, *, adjacent: bool = False) -> Split:
    """With no more than those, and no more threads than it takes to cover the axis in as few blocks."""
    held = min(held, size)
    units = ceil_div(size, held)
    threads = min(ceil_div(units, ceil_div(units, threads)), size // held)
    return Split(threads, width=held) if adjacent else Split(threads, copies=held)


def product_schedule(record: Computation, *splits: Split, depth: int) -> Schedule:
    """A block takes one matrix."""
    step = _step(record)
    if depth:
        step = WORD_BYTES if record.total.is_integer and all(view.dtype.size == 1 for view in record.sources) else 1
    return Schedule((Split(),) * (len(record.shape) - 2) + splits, step=step, depth=min(depth, record.reduce[-1]))


def _filled(shape: Shape, splits: list[Split], threads: int) -> tuple[Split, ...]:
    """The splits of the last axes, with the threads that they leave over on the others."""
    for size in reversed(shape[: len(shape) - len(splits)]):
        splits = [split(size, max(1, threads // math.prod(each.threads for each in splits)), 1), *splits]
    return tuple(splits)


def _step(record: Computation) -> int:
    in_fours = any(comes_in_fours(view, -1) for view in record.sources)
    return VECTOR_LANES if in_fours and record.reduce[-1] >= VECTOR_LANES else 1


# ---- A CPU ----


class _Tile(NamedTuple):
    """What one thread of a CPU does: how many neighbours it holds along each axis, and its steps."""

    helds: Shape
    step: int
    unrolled: bool


@lru_cache(maxsize=256)
def for_a_cpu(record: Computation, device: Device, most_held: int) -> Schedule:
    """Loads and barriers are dear, so a thread keeps a large tile and shares nothing."""
    threads, depth, costed = min(CPU_THREADS, device.threads), math.prod(record.reduce), []
    is_uncached = record.is_matrix_product and WORD_BYTES * record.shape[-1] * depth > CPU_CACHE
    for tile in _cpu_tiles(record, min(most_held, CPU_HELD)):
        work, code = _thread_cost(record, tile)
        for schedule in _cpu_blocks(record, tile, threads):
            blocks = math.prod(map(ceil_div, record.shape, (each.span for each in schedule.axes)))
            block = CPU_START + ceil_div(schedule.threads, CPU_LANES) * (CPU_START + work)
            block += is_uncached * CPU_MISS * schedule.axes[-1].tile * depth
            # Lanes that lie apart in memory miss the cache more.
            scattered = 1.05 if schedule.axes[-1].threads < CPU_LANES else 1
            costed.append(((blocks + CPU_IDLE_CORES) * block * scattered + CPU_CODE * code, schedule))
    return min(costed, key=itemgetter(0))[1]


def _cpu_tiles(record: Computation, most_held: int) -> Iterator[_Tile]:
    is_product, (*others, columns) = record.combine is Combine.PRODUCT, record.shape

    def helds(size: int) -> list[int]:
        """Powers of two, and what covers the axis with less overlap than the largest of them."""
        powers = powers_of_two(16 if is_product else 8)
        return sorted({min(held, size) for held in powers} | {ceil_div(size, ceil_div(size, powers[-1]))})

    taps, rows = math.prod(record.reduce[:-1]), helds(others[-1]) if others and is_product else [1]
    steps = (1, VECTOR_LANES) if record.reduce and record.reduce[-1] >= VECTOR_LANES else (1,)
    ways = (False, True) if 1 < taps <= MOST_UNROLLED else (False,)
    for row, column, step, unrolled in product(rows, helds(columns), steps, ways):
        if row * column <= most_held and row * column * step * taps**unrolled <= CPU_STEP_OPS:
            yield _Tile((*[1] * len(others), row, column)[1:], step, unrolled)


def _cpu_blocks(record: Computation, tile: _Tile, threads: int) -> Iterator[Schedule]:
    """One vector of threads or many, along the last axis or across it."""
    lanes = min(CPU_LANES, threads)
    for across, total in ((lanes, lanes), (1, lanes), (threads, threads), (lanes, threads), (1, threads)):
        last = split(record.shape[-1], across, tile.helds[-1], adjacent=True)
        rows = [split(size, total // last.threads, tile.helds[-2], adjacent=True) for size in record.shape[-2:-1]]
        yield Schedule(_filled(record.shape, [*rows, last], total), step=tile.step, unrolled=tile.unrolled)


def _thread_cost(record: Computation, tile: _Tile) -> tuple[float, float]:
    """The work of one thread, and the size of its code."""
    helds, held = tile.helds, math.prod(tile.helds)
    loads = sum(_accesses(view, record.shape, helds) for view in record.operands)
    finish = CPU_LOAD * loads + CPU_STORE * _accesses(record.output, record.shape, helds) + 4 * held
    if not record.reduce:
        return finish, finish / CPU_LOAD
    taken = (*(size if tile.unrolled else 1 for size in record.reduce[:-1]), tile.step)
    loads = sum(_accesses(view, record.shape + record.reduce, helds + taken) for view in record.sources)
    # Going round the loop costs about as much for each total as a multiply-add does.
    each = held * (math.prod(taken) + 1) + CPU_LOAD * (loads + 1)
    return finish + each * math.prod(record.reduce) / math.prod(taken), finish / CPU_LOAD + each


def _accesses(view: View, sizes: Shape, counts: Shape) -> float:
    """How many single accesses it is worth to reach `counts` neighbours along each axis."""
    windows, size = view.windows if isinstance(view, Source) else (), view.dtype.size
    reached, alignment = {sum(each.start * each.stride for each in windows) + view.offset}, 0
    for axis, (whole, count) in enumerate(zip(sizes, counts, strict=True)):
        move = view.strides[axis] + sum(each.steps[axis] * each.stride for each in windows)
        reached = {start + move * offset for start in reached for offset in range(count)}
        alignment = math.gcd(alignment, move * math.gcd(count, whole) * (count < whole))
    vector = VECTOR_LANES * size
    if size == 2 or alignment % vector or any(each.gap > 1 or each.size * each.stride % vector for each in windows):
        return len(reached)
    fours = sum(not each % vector and reached.issuperset(range(each, each + vector, size)) for each in reached)
    return len(reached) - (VECTOR_LANES - CPU_FOUR) * fours


# ---- A GPU ----


@lru_cache(maxsize=256)
def for_a_gpu(record: Computation, device: Device, most_held: int) -> Schedule:
    """Products go through shared memory, and neighbouring threads take neighbouring elements."""
    return _staged(record, device, most_held) or _direct(record, device, most_held)


def _staged(record: Computation, device: Device, most_held: int) -> Schedule | None:
    """The largest tile that still leaves work for the whole device, and fits."""
    if not record.is_matrix_product or min(*record.shape[-2:], record.reduce[-1]) < GPU_SHARED_SIDE:
        return None
    rows, columns = record.shape[-2:]
    for held, depth in product((8, 4, 2, 1), (32, 16, 8, 4)):
        if held**2 <= most_held and (held <= 2 or record.points // held**2 >= GPU_BUSY_THREADS * held // 8):
            across = split(columns, max(math.isqrt(device.threads), device.threads // ceil_div(rows, held)), held)
            down = split(rows, device.threads // across.threads, held)
            schedule = product_schedule(record, down, across, depth=depth)
            # With few threads, each would loop long over its share of the copying.
            copies = (down.tile + across.tile) / schedule.threads
            if shared_bytes(record, schedule) <= device.shared_bytes and copies <= 1.5:
                return schedule
    return None


def _direct(record: Computation, device: Device, most_held: int) -> Schedule:
    """Threads share a reduced axis if that is the one along memory, or if there are too few results."""
    spread, columns, step = 1, record.shape[-1], _step(record)
    can_share = bool(record.reduce) and WORD_BYTES * device.threads <= device.shared_bytes
    if can_share and (record.spreads_across_lanes or record.points < GPU_BUSY_THREADS):
        room = device.threads if record.spreads_across_lanes else device.threads // min(columns, device.lanes)
        spread = powers_of_two(max(1, min(room, record.reduce[-1] // (4 * step))))[-1]
    in_fours = any(comes_in_fours(view, len(record.shape) - 1) for view in (*record.operands, record.output))
    is_wide = in_fours and not record.reduce and columns % VECTOR_LANES == 0 and most_held >= VECTOR_LANES
    threads = device.threads // spread
    last = split(columns, threads, VECTOR_LANES if is_wide else 1, adjacent=True)
    return Schedule(_filled(record.shape, [last], threads), spread, step)


KINDS = {"cpu": for_a_cpu, "gpu": for_a_gpu}
