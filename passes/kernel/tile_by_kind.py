"""`kernel-tile-by-kind`: heuristic schedules for vulkan and cuda, and the `--schedule` keys that override them."""

import math
from dataclasses import dataclass, replace
from itertools import product

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from accy.dialects.kernel.compute import Compute, Schedule, Split
from accy.dialects.kernel.rows import Rows
from accy.dialects.locations import span_of
from accy.passes.kernel.utils.for_cpus import cpu_schedule
from accy.passes.kernel.utils.for_gpus import gpu_schedule
from accy.passes.kernel.utils.row_schedules import RowWork, cpu_rows, gpu_rows
from accy.passes.kernel.utils.schedule_keys import KeyedPass
from accy.passes.kernel.utils.schedules import costs_of, needs_schedule
from accy.passes.kernel.utils.splits import product_schedule, split
from accy.passes.kernel.utils.staging import shared_bytes
from accy.passes.rewrites import Rewrites
from accy.support.diagnostics import Error, UsageError
from accy.support.rounding import powers_of_two

fired = Rewrites("kernel-tile-by-kind", "registers", "shared", "spread", "taps unrolled")

KINDS = {"cpu": cpu_schedule, "gpu": gpu_schedule}
ROW_KINDS = {"cpu": cpu_rows, "gpu": gpu_rows}
LARGEST = {"tile_m": 1024, "tile_n": 1024, "tile_k": 1024, "thread_m": 16, "thread_n": 16}
# The body is unrolled for each of a thread's outputs, and the driver's compile time grows with it.
MAX_UNROLLED_OPS = 1500


@dataclass(frozen=True)
class TileByKind(KeyedPass):
    """Give each kernel the schedule that suits a `kind` of device that has no exact cost model: `cpu` or `gpu`.

    On a CPU, loads and barriers are expensive, so a thread keeps a large register tile and shares nothing. A GPU
    stages its products in shared memory, and coalesces its accesses.

    The other options set a product's schedule: a block's rows and columns, a thread's, and how much of the depth
    is staged at a time, with 0 for none. Each shrinks to fit a smaller product.
    """

    name = "kernel-tile-by-kind"
    kind: str = "gpu"
    tile_m: int | None = None
    tile_n: int | None = None
    tile_k: int | None = None
    thread_m: int | None = None
    thread_n: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in list(KINDS):
            raise UsageError(f"schedule key kind cannot be {self.kind!r}; it takes {' or '.join(KINDS)}")
        for key, largest in LARGEST.items():
            value, least = getattr(self, key), int(key != "tile_k")
            if value is not None and (type(value) is not int or not least <= value <= largest):
                raise UsageError(f"schedule key {key} cannot be {value!r}; it takes {least} to {largest}")
        for axis, tile, per_thread in (("m", self.tile_m, self.thread_m), ("n", self.tile_n, self.thread_n)):
            if tile and per_thread and tile % per_thread:
                raise UsageError(f"tile_{axis}={tile} must be a multiple of thread_{axis}={per_thread}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for compute in op.ops:
            if isinstance(compute, Rows) and not compute.record.schedule:
                compute.record = replace(compute.record, schedule=ROW_KINDS[self.kind](RowWork.of(compute)))
            elif isinstance(compute, Compute) and needs_schedule(compute):
                costs = costs_of(compute, shared_operands=False)
                max_per_thread = max(1, MAX_UNROLLED_OPS // costs.point_ops)
                schedule = KINDS[self.kind](costs.record, costs.device, max_per_thread)
                if costs.record.is_matrix_product and self != type(self)(self.kind):
                    schedule = self._overridden(schedule, compute)
                fired(schedule.name)
                fired("taps unrolled", schedule.unrolled)
                compute.record = replace(compute.record, schedule=schedule)

    def _overridden(self, chosen: Schedule, compute: Compute) -> Schedule:
        """The schedule closest to `chosen` among those that the keys allow and that fit the device."""
        record, device = compute.record, compute.device
        asked = (self.tile_m, self.thread_m), (self.tile_n, self.thread_n)
        depths = [self.tile_k] if self.tile_k is not None else [chosen.depth, *powers_of_two(chosen.depth)]
        allowed = []
        for depth in depths:
            sides = [
                _splits(size, *keys, adjacent=not depth) for size, keys in zip(record.shape[-2:], asked, strict=True)
            ]
            allowed += [product_schedule(record, *splits, depth=depth) for splits in product(*sides)]

        def excess(schedule: Schedule) -> float:
            return max(1, schedule.threads / device.threads, shared_bytes(record, schedule) / device.shared_bytes)

        best = min(allowed, key=lambda schedule: (excess(schedule), _distance(schedule, chosen)))
        for what, needed, available, key in (
            ("threads in a block", best.threads, device.threads, "threads"),
            ("bytes of shared memory", shared_bytes(record, best), device.shared_bytes, "shared_kib"),
        ):
            if needed > available:
                problem = f"this schedule needs {needed:,} {what}, but {available:,} are available"
                notes = [f"give smaller tiles or leave some keys open; or on a device that has more, raise --hw {key}"]
                raise Error(problem, span_of(compute), notes)
        return best


def _splits(size: int, tile: int | None, per_thread: int | None, *, adjacent: bool) -> list[Split]:
    options = [per_thread] if per_thread else [each for each in range(1, 17) if (tile or 16) % each == 0]
    pairs = [(threads, each) for each in options for threads in ([tile // each] if tile else powers_of_two(128))]
    return list(dict.fromkeys(split(size, *pair, adjacent=adjacent) for pair in pairs))


def _distance(one: Schedule, other: Schedule) -> float:
    """How many doublings apart two schedules' sizes are."""

    def sizes(schedule: Schedule) -> list[int]:
        m, n = schedule.axes[-2:]
        return [m.threads, m.per_thread, n.threads, n.per_thread, schedule.threads, schedule.depth or 1]

    return sum(abs(math.log2(mine / theirs)) for mine, theirs in zip(sizes(one), sizes(other), strict=True))
