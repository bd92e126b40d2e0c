"""The search for a kernel's schedule."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from xdsl.dialects import arith

from accy.dialects.kernel.compute import Combine, Compute, Schedule, Split
from accy.dialects.kernel.launch import WORD_BYTES
from accy.passes.kernel.utils.costs import LOAD_SLOTS, STAGED_REGISTERS, Costs
from accy.passes.kernel.utils.staging import SIDE_AXES, comes_in_words, staged_dtypes
from accy.support.limits import LOOP_ITERATIONS
from accy.support.rounding import ceil_div, powers_of_two, round_up

COPIES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
# More would gain nothing: a block's start is already a small part of its time.
ROUNDS = 128
# The body is written out for each of a thread's points, and a kernel's code has a limit.
WRITTEN_OPS = 600
# How many of the candidates that look best are costed in full.
COSTED = 120
# About what a thread of a staged product spends before and after its loops.
START_SLOTS = 40


def is_open(compute: Compute) -> bool:
    """A schedule that shares out any axis of the output has been chosen, by a pass or by a person."""
    schedule = compute.record.schedule
    return not schedule or (not schedule.depth and all(split.span == 1 for split in schedule.axes))


def costs_of(compute: Compute, shared_operands: bool) -> Costs:
    """Kernels that differ only in name get equal costs, and so share one search."""
    record = replace(compute.record, name="", line=0, schedule=None)
    body_ops = sum(type(op) is not arith.ConstantOp for op in compute.body.ops) - 1
    return Costs(record, compute.device, body_ops, shared_operands)


@lru_cache(maxsize=256)
def best_direct(costs: Costs) -> Schedule:
    """With operands read straight from their buffers."""
    return min(filter(costs.fits, _direct_schedules(costs)), key=costs.cycles)


@lru_cache(maxsize=256)
def best_staged(costs: Costs, held: tuple[int, ...] | None = None) -> Schedule | None:
    """With operands in shared memory, and if `held` is given, that many rows and columns to a thread."""
    if not costs.record.is_matrix_product or math.prod(costs.record.reduce) > LOOP_ITERATIONS // 2:
        return None
    schedules = [schedule for splits in _promising(costs, held) for schedule in _staged_schedules(costs, splits)]
    return min(schedules, key=costs.cycles, default=None)


def _splits(size: int, threads: int, copies: tuple[int, ...], width: int = 1) -> list[Split]:
    """Powers of two, and the counts of threads that cover the axis in as few tiles with less overlap."""
    splits = []
    for count in copies:
        units, most = ceil_div(size, count * width), min(threads, size // (count * width))
        options = {
            each for power in powers_of_two(2 * most) for each in (power, ceil_div(units, ceil_div(units, power)))
        }
        splits += [Split(each, width, count) for each in sorted(options) if each <= most]
    return splits


def _waste(size: int, split: Split) -> float:
    return round_up(size, split.span) / size


def _most_held(costs: Costs) -> int:
    return min(costs.device.registers, max(1, WRITTEN_OPS // costs.point_ops))


def _direct_schedules(costs: Costs) -> Iterator[Schedule]:
    record, device = costs.record, costs.device
    *_, rows, columns = 1, *record.shape
    views = (*record.sources, *record.operands, record.output)
    wide = columns % WORD_BYTES == 0 and any(comes_in_words(view, len(record.shape) - 1) for view in views)
    copies = (1, 2, 4) if record.combine is Combine.PRODUCT else (1,)
    steps = (1, WORD_BYTES) if any(comes_in_words(view, -1) for view in record.sources) else (1,)
    last = _splits(columns, device.threads, copies) + _splits(columns, device.threads, (1,) * wide, WORD_BYTES)
    candidates = []
    for spread in powers_of_two(min(record.reduce[-1] if record.reduce else 1, device.threads)):
        for column in (split for split in last if split.threads * spread <= device.threads):
            room = device.threads // (column.threads * spread)
            options = _splits(rows, room, copies)
            # Blocks of a few sizes, since smaller ones pay only where they waste less.
            options = [split for split in options if 4 * split.threads > min(room, rows // split.copies)]
            candidates += [(spread, row, column) for row in options if row.held * column.held <= _most_held(costs)]
    for (spread, row, column), step in product(candidates, steps):
        yield _completed(costs, Schedule((row, column)[-len(record.shape) :], spread, step))


def _completed(costs: Costs, schedule: Schedule) -> Schedule:
    """Give any spare threads to the outer axes, and let blocks loop where there would be many."""
    shape, room = costs.record.shape, costs.device.threads // schedule.threads
    splits = list(schedule.axes)
    for size in reversed(shape[: -len(splits)]):
        splits.insert(0, Split(ceil_div(size, ceil_div(size, room))))
        room //= splits[0].threads
    trips = math.prod(costs.record.reduce) // schedule.spread + 1
    rounds = max(1, min(ROUNDS, LOOP_ITERATIONS // 2 // trips))
    # Only the blocks that cannot run at once become rounds.
    rounds = min(rounds, ceil_div(costs.blocks(replace(schedule, axes=tuple(splits))), room))
    for axis in reversed(range(len(shape))):
        tiles, whole = ceil_div(shape[axis], splits[axis].tile), shape[axis] // splits[axis].tile
        count = ceil_div(tiles, ceil_div(tiles, min(rounds, whole)))
        # Rounds that do not divide the tiles repeat some.
        count = next(each for each in range(count, 0, -1) if round_up(tiles, each) <= 1.02 * tiles)
        splits[axis], rounds = replace(splits[axis], rounds=count), rounds // count
    return replace(schedule, axes=tuple(splits))


def _promising(costs: Costs, held: tuple[int, ...] | None) -> list[tuple[Split, Split]]:
    """Splits of the rows and the columns, ranked by the instructions for each multiply-add."""
    record, device = costs.record, costs.device
    rows, columns = (
        [(split, _waste(size, split)) for split in _splits(size, device.threads, (held[axis],) if held else COPIES)]
        for axis, size in enumerate(record.shape[-2:])
    )
    step, most = _staged_step(costs), _most_held(costs)
    copying = [(LOAD_SLOTS + 1) / (WORD_BYTES if comes_in_words(view, -1) else 1) for view in record.sources]
    ranked: list[tuple[float, int, Split, Split]] = []
    for (row, row_waste), (column, column_waste) in product(rows, columns):
        threads, points = row.threads * column.threads, row.copies * column.copies
        reads = min(row.copies, column.copies) if costs.shared_operands else row.copies + column.copies
        fits = points == 1 or points + min(row.copies, column.copies) + STAGED_REGISTERS <= device.registers
        if threads <= device.threads and points <= most and fits:
            slots = (1 + (reads + 1) / points) / step + copying[0] / column.tile + copying[1] / row.tile
            slots += START_SLOTS / (points * math.prod(record.reduce))
            idle = device.block_warps(threads) * device.lanes / threads
            ranked.append((slots * idle * row_waste * column_waste, len(ranked), row, column))
    return [(row, column) for *_, row, column in sorted(ranked)[:COSTED]]


def _staged_step(costs: Costs) -> int:
    return WORD_BYTES if all(view.dtype.size == 1 for view in costs.record.sources) else 1


def _staged_schedules(costs: Costs, splits: tuple[Split, Split]) -> Iterator[Schedule]:
    """The deepest chunks with which one block fits, and with which all the blocks that have threads do."""
    record, device = costs.record, costs.device
    schedule = Schedule((Split(),) * (len(record.shape) - 2) + splits, step=_staged_step(costs))
    sides = [(splits[axis].tile, dtype.size) for axis, dtype in zip(SIDE_AXES, staged_dtypes(record), strict=True)]
    for resident in {1, min(costs.blocks(schedule), device.resident_blocks(schedule.threads, 0))}:
        padding = WORD_BYTES * sum(tile for tile, _ in sides)
        deepest = (device.shared_bytes // resident - padding) // sum(tile * size for tile, size in sides)
        if (deepest := deepest - deepest % WORD_BYTES) > 0:
            length = record.reduce[-1]
            depth = min(length, round_up(ceil_div(length, ceil_div(length, deepest)), WORD_BYTES))
            if costs.fits(staged := replace(schedule, depth=depth)):
                yield staged
