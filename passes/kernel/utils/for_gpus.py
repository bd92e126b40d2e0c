"""Heuristic schedules for a real GPU, for which there is no cycle model."""

import math
from functools import lru_cache
from itertools import product

from accy.dialects.kernel.compute import Computation, Schedule
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES
from accy.passes.kernel.utils.splits import product_schedule, split, step_of, with_outer_splits
from accy.passes.kernel.utils.staging import is_vectorisable, shared_bytes
from accy.support.rounding import ceil_div, powers_of_two

# About how many threads keep a GPU busy, and the shortest side of a product that repays sharing its operands.
BUSY_THREADS, SHARED_SIDE = 1 << 15, 4
# With fewer results than this, a deep product's threads are better spent along its depth.
FEW_POINTS = 1 << 12


@lru_cache(maxsize=256)
def gpu_schedule(record: Computation, device: Device, max_per_thread: int) -> Schedule:
    """The schedule for a GPU: products are staged in shared memory, and adjacent threads take adjacent elements."""
    return _staged(record, device, max_per_thread) or _direct(record, device, max_per_thread)


def _staged(record: Computation, device: Device, max_per_thread: int) -> Schedule | None:
    """The shared-memory schedule with the largest tile that fits and still fills the device. None if staging loses."""
    if not record.is_matrix_product or min(*record.shape[-2:], record.reduce[-1]) < SHARED_SIDE:
        return None
    if record.points < FEW_POINTS and record.reduce[-1] >= device.threads:
        return None
    rows, columns = record.shape[-2:]
    for per_thread, depth in product((8, 4, 2, 1), (32, 16, 8, 4)):
        if per_thread**2 <= max_per_thread and (
            per_thread <= 2 or record.points // per_thread**2 >= BUSY_THREADS * per_thread // 8
        ):
            column_split = split(
                columns, max(math.isqrt(device.threads), device.threads // ceil_div(rows, per_thread)), per_thread
            )
            row_split = split(rows, device.threads // column_split.threads, per_thread)
            schedule = product_schedule(record, row_split, column_split, depth=depth)
            # With few threads, each would loop long over its share of the copying.
            copies = (row_split.tile + column_split.tile) / schedule.threads
            if shared_bytes(record, schedule) <= device.shared_bytes and copies <= 1.5:
                return schedule
    return None


def _direct(record: Computation, device: Device, max_per_thread: int) -> Schedule:
    """A schedule without staging. Threads share a reduced axis if it is contiguous, or if there are too few results."""
    spread, columns, step = 1, record.shape[-1], step_of(record)
    can_share = bool(record.reduce) and WORD_BYTES * device.threads <= device.shared_bytes
    if can_share and (record.spreads_across_lanes or record.points < BUSY_THREADS):
        room = device.threads if record.spreads_across_lanes else device.threads // min(columns, device.lanes)
        spread = powers_of_two(max(1, min(room, record.reduce[-1] // (4 * step))))[-1]
    vectorisable = any(is_vectorisable(view, len(record.shape) - 1) for view in (*record.operands, *record.outputs))
    is_wide = vectorisable and not record.reduce and columns % VECTOR_LANES == 0 and max_per_thread >= VECTOR_LANES
    threads = device.threads // spread
    last = split(columns, threads, VECTOR_LANES if is_wide else 1, adjacent=True)
    return Schedule(with_outer_splits(record.shape, [last], threads), spread, step)
