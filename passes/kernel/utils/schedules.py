"""The search for a kernel's schedule on the SIMT core, ranked by the cost model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from accy.dialects.kernel.compute import Combine, Compute, Schedule, Split
from accy.dialects.kernel.launch import WORD_BYTES
from accy.passes.kernel.utils.costs import LOAD_SLOTS, STAGED_REGISTERS, Costs, instructions
from accy.passes.kernel.utils.staging import OPERAND_AXES, is_word_packable, staged_dtypes
from accy.support.limits import LOOP_ITERATIONS
from accy.support.rounding import ceil_div, powers_of_two, round_up

COPIES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
# More iterations of a block's tile loop would gain nothing: its start is already a small part of its time.
MAX_ITERATIONS = 128
# The body is unrolled for each of a thread's outputs, and a kernel's code size is limited.
MAX_UNROLLED_OPS = 1000
# How many of the candidates that look best are costed in full.
SHORTLIST = 120
# About what a thread of a staged product spends before and after its loops.
START_SLOTS = 40


def needs_schedule(compute: Compute) -> bool:
    """Whether the kernel is still untiled. A schedule that tiles any output axis was chosen by a pass or a person."""
    schedule = compute.record.schedule
    return not schedule or (not schedule.depth and all(split.span == 1 for split in schedule.axes))


def costs_of(compute: Compute, shared_operands: bool) -> Costs:
    """The cost model of a kernel. Kernels that differ only in name get equal models, and so share one search."""
    record = replace(compute.record, name="", line=0, schedule=None)
    body_ops = sum(map(instructions, compute.body.ops)) - 1
    return Costs(record, compute.device, body_ops, shared_operands)


@lru_cache(maxsize=256)
def best_direct(costs: Costs) -> Schedule:
    """The cheapest schedule that reads its operands straight from their buffers."""
    return min(filter(costs.fits, _direct_schedules(costs)), key=costs.cycles)


@lru_cache(maxsize=256)
def best_staged(costs: Costs, per_thread: tuple[int, ...] | None = None) -> Schedule | None:
    """The cheapest schedule with operands in shared memory. `per_thread` fixes a thread's rows and columns."""
    if not costs.record.is_matrix_product or math.prod(costs.record.reduce) > LOOP_ITERATIONS // 2:
        return None
    schedules = [schedule for splits in _shortlist(costs, per_thread) for schedule in _staged_schedules(costs, splits)]
    return min(schedules, key=costs.cycles, default=None)


def _splits(size: int, threads: int, copies: tuple[int, ...], width: int = 1) -> list[Split]:
    """The splits of an axis: powers of two, and thread counts that cover it in as few tiles with less overlap."""
    splits = []
    for count in copies:
        units, limit = ceil_div(size, count * width), min(threads, size // (count * width))
        options = {
            each for power in powers_of_two(2 * limit) for each in (power, ceil_div(units, ceil_div(units, power)))
        }
        splits += [Split(each, width, count) for each in sorted(options) if each <= limit]
    return splits


def _waste(size: int, split: Split) -> float:
    return round_up(size, split.span) / size


def _max_per_thread(costs: Costs) -> int:
    return min(costs.device.registers, max(1, MAX_UNROLLED_OPS // costs.point_ops))


def _direct_schedules(costs: Costs) -> Iterator[Schedule]:
    record, device = costs.record, costs.device
    *_, rows, columns = 1, *record.shape
    views = (*record.sources, *record.operands, *record.outputs)
    wide = columns % WORD_BYTES == 0 and any(is_word_packable(view, len(record.shape) - 1) for view in views)
    copies = (1, 2, 4) if record.combine is Combine.PRODUCT else (1,)
    steps = (1, WORD_BYTES) if any(is_word_packable(view, -1) for view in record.sources) else (1,)
    last = _splits(columns, device.threads, copies) + _splits(columns, device.threads, (1,) * wide, WORD_BYTES)
    candidates = []
    for spread in powers_of_two(min(record.reduce[-1] if record.reduce else 1, device.threads)):
        for column in (split for split in last if split.threads * spread <= device.threads):
            room = device.threads // (column.threads * spread)
            options = _splits(rows, room, copies)
            # Blocks of a few sizes, since smaller ones pay only where they waste less.
            options = [split for split in options if 4 * split.threads > min(room, rows // split.copies)]
            candidates += [
                (spread, row, column) for row in options if row.per_thread * column.per_thread <= _max_per_thread(costs)
            ]
    for (spread, row, column), step in product(candidates, steps):
        yield _completed(costs, Schedule((row, column)[-len(record.shape) :], spread, step))


def _completed(costs: Costs, schedule: Schedule) -> Schedule:
    """Give any spare threads to the outer axes, and let blocks loop where there would be many."""
    shape, room = costs.record.shape, costs.device.threads // schedule.threads
    splits = list(schedule.axes)
    for size in reversed(shape[: -len(splits)]):
        splits.insert(0, Split(ceil_div(size, ceil_div(size, room))))
        room //= splits[0].threads
    trip_count = math.prod(costs.record.reduce) // schedule.spread + 1
    iterations = max(1, min(MAX_ITERATIONS, LOOP_ITERATIONS // 2 // trip_count))
    # Only the blocks that cannot run at once become iterations of a loop.
    iterations = min(iterations, ceil_div(costs.blocks(replace(schedule, axes=tuple(splits))), room))
    for axis in reversed(range(len(shape))):
        tiles, whole = ceil_div(shape[axis], splits[axis].tile), shape[axis] // splits[axis].tile
        count = ceil_div(tiles, ceil_div(tiles, min(iterations, whole)))
        # An iteration count that does not divide the tiles computes some of them twice.
        count = next(each for each in range(count, 0, -1) if round_up(tiles, each) <= 1.02 * tiles)
        splits[axis], iterations = replace(splits[axis], iterations=count), iterations // count
    return replace(schedule, axes=tuple(splits))


def _shortlist(costs: Costs, per_thread: tuple[int, ...] | None) -> list[tuple[Split, Split]]:
    """The best splits of the rows and the columns, ranked by the instructions for each multiply-add."""
    record, device = costs.record, costs.device
    rows, columns = (
        [
            (split, _waste(size, split))
            for split in _splits(size, device.threads, (per_thread[axis],) if per_thread else COPIES)
        ]
        for axis, size in enumerate(record.shape[-2:])
    )
    step, limit = _staged_step(costs), _max_per_thread(costs)
    copying = [(LOAD_SLOTS + 1) / (WORD_BYTES if is_word_packable(view, -1) else 1) for view in record.sources]
    ranked: list[tuple[float, int, Split, Split]] = []
    for (row, row_waste), (column, column_waste) in product(rows, columns):
        threads, points = row.threads * column.threads, row.copies * column.copies
        reads = min(row.copies, column.copies) if costs.shared_operands else row.copies + column.copies
        fits = points == 1 or points + min(row.copies, column.copies) + STAGED_REGISTERS <= device.registers
        if threads <= device.threads and points <= limit and fits:
            slots = (1 + (reads + 1) / points) / step + copying[0] / column.tile + copying[1] / row.tile
            slots += START_SLOTS / (points * math.prod(record.reduce))
            idle = device.block_warps(threads) * device.lanes / threads
            ranked.append((slots * idle * row_waste * column_waste, len(ranked), row, column))
    return [(row, column) for *_, row, column in sorted(ranked)[:SHORTLIST]]


def _staged_step(costs: Costs) -> int:
    return WORD_BYTES if all(view.dtype.size == 1 for view in costs.record.sources) else 1


def _staged_schedules(costs: Costs, splits: tuple[Split, Split]) -> Iterator[Schedule]:
    """Two schedules for `splits`: with the deepest chunks that fit one block, and that fit at full occupancy."""
    record, device = costs.record, costs.device
    schedule = Schedule((Split(),) * (len(record.shape) - 2) + splits, step=_staged_step(costs))
    sides = [(splits[axis].tile, dtype.size) for axis, dtype in zip(OPERAND_AXES, staged_dtypes(record), strict=True)]
    for resident in {1, min(costs.blocks(schedule), device.resident_blocks(schedule.threads, 0))}:
        padding = WORD_BYTES * sum(tile for tile, _ in sides)
        deepest = (device.shared_bytes // resident - padding) // sum(tile * size for tile, size in sides)
        if (deepest := deepest - deepest % WORD_BYTES) > 0:
            length = record.reduce[-1]
            depth = min(length, round_up(ceil_div(length, ceil_div(length, deepest)), WORD_BYTES))
            if costs.fits(staged := replace(schedule, depth=depth)):
                yield staged
