"""The schedules that suit each kind of device whose cycles we cannot count."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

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


@lru_cache(maxsize=256)
def for_a_cpu(record: Computation, device: Device, most_held: int) -> Schedule:
    """Loads and barriers are dear, so a thread keeps a large tile and shares nothing."""
    threads, costed = min(CPU_THREADS, device.threads), []
    for helds, step, unrolled in _cpu_tiles(record, most_held):
        work, code = _thread_cost(record, helds, step, unrolled)
        for total, across in {
            (total, min(total, across)) for total in (threads, CPU_LANES) for across in (1, 8, threads)
        }:
            splits = [split(record.shape[-1], across, helds[-1], adjacent=True)]
            for size in record.shape[-2:-1]:
                splits.insert(0, split(size, total // splits[0].threads, helds[-2], adjacent=True))
            schedule = Schedule(_filled(record.shape, splits, total), step=step, unrolled=unrolled)
            blocks = math.prod(map(ceil_div, record.shape, (each.span for each in schedule.axes)))
            block = CPU_START + ceil_div(schedule.threads, CPU_LANES) * (CPU_START + work)
            if record.is_matrix_product and 4 * record.shape[-1] * math.prod(record.reduce) > CPU_CACHE:
                block += CPU_MISS * splits[-1].tile * math.prod(record.reduce)
            # Lanes that lie apart along memory miss the cache more.
            scattered = 1.05 if splits[-1].threads < CPU_LANES else 1
            costed.append(((blocks + CPU_IDLE_CORES) * block * scattered + CPU_CODE * code, total, -across, schedule))
    return min(costed, key=lambda each: each[:-1])[-1]


def _cpu_tiles(record: Computation, most_held: int) -> Iterator[tuple[Shape, int, bool]]:
    """What a thread holds along each axis, its step, and whether that takes all the taps."""
    *others, columns = (
        sorted({min(held, size) for held in (1, 2, 4, 8, 16)} | {ceil_div(size, ceil_div(size, 8))})
        for size in record.shape
    )
    rows = others[-1:] if record.combine is Combine.PRODUCT else [[1]] * bool(others)
    taps, steps = math.prod(record.reduce[:-1]), (1, VECTOR_LANES) if record.reduce else (1,)
    for helds, step, unrolled in product(
        product(*rows, columns), steps, (False, True)[: 1 + (1 < taps <= MOST_UNROLLED)]
    ):
        held = math.prod(helds)
        if (
            held <= min(most_held, CPU_HELD if record.combine is Combine.PRODUCT else 8)
            and held * step * taps**unrolled <= CPU_STEP_OPS
            and step <= (*record.reduce[-1:], 1)[0]
        ):
            yield (1,) * (len(others) - len(rows)) + helds, step, unrolled


def _thread_cost(record: Computation, helds: Shape, step: int, unrolled: bool) -> tuple[float, float]:
    """The work of one thread, and the size of its code."""
    loads = sum(_accesses(view, record.shape, helds) for view in record.operands)
    finish = CPU_LOAD * loads + CPU_STORE * _accesses(record.output, record.shape, helds) + 4 * math.prod(helds)
    if not record.reduce:
        return finish, finish / CPU_LOAD
    taken = (*(size if unrolled else 1 for size in record.reduce[:-1]), step)
    loads = sum(_accesses(view, record.shape + record.reduce, helds + taken) for view in record.sources)
    # Going round the loop costs about as much for each total as a multiply-add does.
    each = math.prod(helds + taken) + math.prod(helds) + CPU_LOAD * (loads + 1)
    return finish + each * math.prod(record.reduce) / math.prod(taken), finish / CPU_LOAD + each


def _accesses(view: View, sizes: Shape, counts: Shape) -> float:
    """How many single accesses it is worth to reach `counts` neighbours along each axis."""
    windows, size = view.windows if isinstance(view, Source) else (), view.dtype.size
    reached = {0}
    for axis, count in enumerate(counts):
        # Places in different windows are different elements.
        move = view.strides[axis] // size + sum(each.steps[axis] << 32 * (n + 1) for n, each in enumerate(windows))
        reached = {start + move * offset for start in reached for offset in range(count)}
    starts = (
        stride * math.gcd(count, whole)
        for stride, count, whole in zip(view.strides, counts, sizes, strict=True)
        if count < whole
    )
    if windows or size == 2 or math.gcd(view.offset, *starts) % (VECTOR_LANES * size):
        return len(reached)
    fours = sum(not each % VECTOR_LANES and reached.issuperset(range(each, each + VECTOR_LANES)) for each in reached)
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
