"""Schedules for a real GPU, whose cycles we cannot count."""

import math
from functools import lru_cache
from itertools import product

from accy.dialects.kernel.compute import Computation, Schedule
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.passes.kernel.utils.splits import filled, product_schedule, split, step_of
from accy.passes.kernel.utils.staging import comes_in_fours, shared_bytes
from accy.support.rounding import ceil_div, powers_of_two

# About how many threads keep a GPU busy, and the shortest side of a product that repays sharing its operands.
BUSY_THREADS, SHARED_SIDE = 1 << 15, 4
# With fewer results than this, a deep product's threads are better spent along its depth.
FEW_POINTS = 1 << 12


@lru_cache(maxsize=256)
def for_a_gpu(record: Computation, device: Device, most_held: int) -> Schedule:
    """Products go through shared memory, and neighbouring threads take neighbouring elements."""
    return _staged(record, device, most_held) or _direct(record, device, most_held)


def _staged(record: Computation, device: Device, most_held: int) -> Schedule | None:
    """The largest tile that still leaves work for the whole device, and fits."""
    if not record.is_matrix_product or min(*record.shape[-2:], record.reduce[-1]) < SHARED_SIDE:
        return None
    if record.points < FEW_POINTS and record.reduce[-1] >= device.threads:
        return None
    rows, columns = record.shape[-2:]
    for held, depth in product((8, 4, 2, 1), (32, 16, 8, 4)):
        if held**2 <= most_held and (held <= 2 or record.points // held**2 >= BUSY_THREADS * held // 8):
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
    spread, columns, step = 1, record.shape[-1], step_of(record)
    can_share = bool(record.reduce) and WORD_BYTES * device.threads <= device.shared_bytes
    if can_share and (record.spreads_across_lanes or record.points < BUSY_THREADS):
        room = device.threads if record.spreads_across_lanes else device.threads // min(columns, device.lanes)
        spread = powers_of_two(max(1, min(room, record.reduce[-1] // (4 * step))))[-1]
    in_fours = any(comes_in_fours(view, len(record.shape) - 1) for view in (*record.operands, record.output))
    is_wide = in_fours and not record.reduce and columns % VECTOR_LANES == 0 and most_held >= VECTOR_LANES
    threads = device.threads // spread
    last = split(columns, threads, VECTOR_LANES if is_wide else 1, adjacent=True)
    return Schedule(filled(record.shape, [last], threads), spread, step)
