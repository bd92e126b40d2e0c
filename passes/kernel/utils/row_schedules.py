"""The schedules of a `kernel.rows`: by a cost model on the SIMT core, and by heuristics for each kind of device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from xdsl.dialects import arith, math
from xdsl.ir import BlockArgument, OpResult, SSAValue

from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import VECTOR_LANES, WORD_BYTES, Requant
from accy.dialects.kernel.rows import RowComputation, Rows, RowSchedule, Sweeps, backward_slice
from accy.dialects.views import View
from accy.passes.kernel.utils import costs, for_cpus, for_gpus
from accy.passes.kernel.utils.reductions import radices
from accy.passes.kernel.utils.staging import is_vectorisable, is_word_packable
from accy.support.rounding import ceil_div, powers_of_two

# The SIMT core's issue slots for the instructions that take more than one.
SLOTS: dict[type, int] = {arith.DivfOp: 14, math.SqrtOp: 14, Requant: 4}
# The SIMT core's registers for ids, addresses, accumulators and temporaries, beside a held row.
SPARE_REGISTERS = 12
# A held row, or a step, has a copy of the body for each of its elements. Code size and compile time grow with that.
MAX_UNROLLED_OPS = 1200
# A driver's compiler keeps this many values of a row in registers, and a GPU's thread is best given this many elements.
DRIVER_REGISTERS, PER_THREAD = 64, 16
# A row whose sweeps come to more elements than LONG_ROW has at least LONG_ROW_SPREAD threads, to bound their loops.
LONG_ROW, LONG_ROW_SPREAD = 1 << 13, 4


class Stage(NamedTuple):
    """Straight-line code, such as one sweep's for one element: its size, its arithmetic and its accesses."""

    ops: int
    slots: int
    loads: tuple[View, ...]
    stores: tuple[View, ...]


@dataclass(frozen=True)
class RowWork:
    """What the choice of a schedule needs to know about a `kernel.rows`. Kernels that differ only in name are equal."""

    record: RowComputation
    device: Device
    reductions: int
    # Each sweep's work for one element, if the row is read again and if it is held; and the work for each row.
    reread: tuple[Stage, ...]
    held: tuple[Stage, ...]
    per_row: Stage
    # The most values of one element that a held row carries from a sweep to later ones.
    carried: int

    @staticmethod
    def of(kernel: Rows) -> "RowWork":
        record, sweeps = replace(kernel.record, name="", line=0, schedule=None), Sweeps(kernel)

        def stage(values: Sequence[SSAValue], stores: Sequence[tuple[View, SSAValue]]) -> Stage:
            ops = [value.op for value in values if isinstance(value, OpResult)]
            slots = sum(SLOTS.get(type(op), costs.instructions(op)) for op in ops)
            loads = tuple(record.operands[value.index] for value in values if isinstance(value, BlockArgument))
            size = 1 + sum(map(costs.instructions, ops)) + 2 * (len(loads) + len(stores))
            return Stage(size, slots, loads, tuple(view for view, _ in stores))

        reread, held, known, carried = [], [], set[SSAValue](), 0
        for sweep in range(sweeps.count):
            later = [root for each in range(sweep, sweeps.count) for root in sweeps.roots(each)]
            pending = backward_slice(kernel.body, later, known | sweeps.reduced)
            read = (each for value in pending if isinstance(value, OpResult) for each in value.op.operands)
            carried = max(carried, len(known.intersection([*later, *read])))
            values = [value for value in sweeps.needed(sweep) if value in sweeps.varying]
            reread.append(stage(values, sweeps.stores(sweep)))
            held.append(stage([value for value in values if value not in known], sweeps.stores(sweep)))
            known.update(values)
        per_row = stage([value for value in sweeps.values if value not in sweeps.varying], sweeps.row_outputs)
        return RowWork(record, kernel.device, len(sweeps.reduced), tuple(reread), tuple(held), per_row, carried)

    @property
    def least_spread(self) -> int:
        is_long = self.record.length * len(self.reread) > LONG_ROW
        return _at_most(LONG_ROW_SPREAD, self.record.reduce[-1]) if is_long else 1

    @property
    def vector_step(self) -> int:
        """The step that lets some view's bytes or words move four at a time, or else 1."""
        views = (*self.record.operands, *self.record.outputs)
        is_wide = self.record.reduce[-1] % VECTOR_LANES == 0 and any(is_vectorisable(view, -1) for view in views)
        return (
            VECTOR_LANES
            if is_wide and VECTOR_LANES * sum(stage.ops for stage in self.reread) <= MAX_UNROLLED_OPS
            else 1
        )

    def shared_bytes(self, schedule: RowSchedule) -> int:
        return WORD_BYTES * schedule.threads * self.reductions * len(radices(schedule.spread))

    def can_hold(self, schedule: RowSchedule, registers: int) -> bool:
        per_thread, ops = self.record.per_thread(schedule), sum(stage.ops for stage in self.held)
        return 0 < per_thread * self.carried <= registers and per_thread * ops <= MAX_UNROLLED_OPS

    def fitted(self, rows: int, spread: int, step: int = 1) -> RowSchedule:
        """The schedule nearest to the given one that the kernel and the device allow, with rows shared out evenly."""
        record, device = self.record, self.device
        spread = max(self.least_spread, _at_most(spread, record.reduce[-1] // step, device.threads))
        while spread > 1 and self.shared_bytes(RowSchedule(1, spread)) > device.shared_bytes:
            spread //= 2
        room = device.shared_bytes // max(1, self.shared_bytes(RowSchedule(1, spread)))
        rows = max(1, min(rows, room, device.threads // spread))
        return RowSchedule(ceil_div(record.count, ceil_div(record.count, rows)), spread, step)


def _at_most(*limits: int) -> int:
    return powers_of_two(max(1, min(limits)))[-1]


def longest_held_row(device: Device) -> int:
    """The most elements that a block of the SIMT core holds in registers, with one value for each."""
    return device.threads * max(0, device.registers - SPARE_REGISTERS)


def baseline_rows(work: RowWork) -> RowSchedule:
    """The schedule of an untuned kernel: a thread for each row, and more where that would leave a block short."""
    return work.fitted(work.device.threads, work.device.threads // work.record.count)


def gpu_rows(work: RowWork) -> RowSchedule:
    """The schedule for a GPU: accesses coalesce, and a row has enough threads to be held and to fill the device."""
    record, device, step = work.record, work.device, work.vector_step
    spread = 2 * ceil_div(record.length, PER_THREAD) - 1
    spread = max(spread, min(for_gpus.BUSY_THREADS // record.count, record.reduce[-1] // VECTOR_LANES))
    if record.spreads_across_lanes:
        spread = max(spread, device.lanes // step)
    else:
        spread = min(spread, device.threads // min(record.count, device.lanes))
    schedule = work.fitted(device.threads, spread, step)
    return replace(schedule, held=work.can_hold(schedule, DRIVER_REGISTERS))


def cpu_rows(work: RowWork) -> RowSchedule:
    """The schedule for a CPU, where barriers are slow: a row has one thread, or else one vector of them.

    A vector pays if the row then fits its registers, or if the rows are too few to give each core a vector of them.
    """
    record, step, lanes = work.record, work.vector_step, for_cpus.LANES
    vectors = ceil_div(record.count, lanes * 2 * for_cpus.IDLE_CORES)
    schedule = work.fitted(min(lanes * vectors, for_cpus.THREADS // 2), lanes // record.count, step)
    if record.spreads_across_lanes and record.length >= lanes**2:
        shared = work.fitted(1, lanes, step)
        schedule = shared if vectors == 1 or work.can_hold(shared, DRIVER_REGISTERS) else schedule
    return replace(schedule, held=work.can_hold(schedule, DRIVER_REGISTERS))


@lru_cache(maxsize=256)
def best_rows(work: RowWork) -> RowSchedule:
    """The cheapest schedule on the SIMT core."""
    return min(_simt_schedules(work), key=lambda schedule: _simt_cycles(work, schedule))


def _simt_schedules(work: RowWork) -> Iterator[RowSchedule]:
    record, device = work.record, work.device
    has_bytes = any(is_word_packable(view, -1) for view in (*record.operands, *record.outputs))
    for spread, step in product(powers_of_two(device.threads), sorted({1, work.vector_step if has_bytes else 1})):
        yield (schedule := work.fitted(device.threads, spread, step))
        # Whole warps of adjacent rows keep their accesses aligned.
        yield (aligned := replace(schedule, rows=_at_most(schedule.rows)))
        if work.can_hold(schedule, device.registers - SPARE_REGISTERS):
            yield from (replace(each, held=True) for each in (schedule, aligned))


def _simt_cycles(work: RowWork, schedule: RowSchedule) -> float:
    record, device, rank = work.record, work.device, len(work.record.shape)

    def accesses(view: View, count: int) -> tuple[float, float]:
        """The instructions and the beats with which a warp moves `count` adjacent elements of `view` for each lane."""
        in_words = count > 1 and is_word_packable(view, -1)
        order = [(schedule.spread, view.strides[-1] * count), (schedule.rows, view.strides[rank - 1])]
        size, number = (WORD_BYTES, 1) if in_words else (view.dtype.size, count)
        return number, number * costs.bus_beats(device, order if record.spreads_across_lanes else order[::-1], size)

    def phase(stage: Stage, count: int) -> costs.Phase:
        total = costs.Phase(count * stage.slots)
        for number, beats in (accesses(view, count) for view in stage.loads):
            total = total.plus(costs.Phase(number * costs.LOAD_SLOTS + count * (number < count), number, beats))
        for number, beats in (accesses(view, count) for view in stage.stores):
            total = total.plus(costs.Phase(number + count * (number < count), 0, 0, beats))
        return total

    steps, looping = record.per_thread(schedule) // schedule.step, costs.Phase(0 if schedule.held else 1)
    phases = [
        phase(stage, schedule.step).plus(looping).times(steps) for stage in (work.reread, work.held)[schedule.held]
    ]
    rounds = sum(radix + costs.LOOP_SLOTS for radix in radices(schedule.spread))
    overhead = work.reductions * (steps * schedule.step + rounds) + costs.SET_UP_SLOTS * (rank + len(phases))
    phases.append(phase(work.per_row, 1).plus(costs.Phase(overhead)))
    blocks, wait = ceil_div(record.count, schedule.rows), device.latency + costs.WAIT_CYCLES
    waves = ceil_div(blocks, device.resident_blocks(schedule.threads, work.shared_bytes(schedule)))
    warps = blocks * device.block_warps(schedule.threads)
    return 2 * waves * wait + sum(
        each.cycles(warps, waves, wait * each.loads / costs.LOADS_IN_FLIGHT) for each in phases
    )
