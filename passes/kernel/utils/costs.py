"""The analytical cost model of a schedule on the SIMT core. It only has to rank schedules.

A kernel is a series of phases. Each lasts as long as its instructions, its transfers or its waits for memory,
whichever is longest.
"""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.math import RoundEvenOp
from xdsl.ir import Operation

from accy.dialects.kernel.compute import Combine, Computation, Schedule
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.passes.kernel.utils.reductions import FAN_IN
from accy.passes.kernel.utils.staging import OPERAND_AXES, is_word_packable, shared_bytes, staged_dtypes, tiled_copies
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div

# A load takes a slot to issue, and another to write its result back.
LOAD_SLOTS = 2
LOOP_SLOTS = 6
SET_UP_SLOTS = 4
# Issue slots for each element that is read through a window, rounded, scaled, or unpacked from half of a byte.
WINDOW_SLOTS, ROUNDING_SLOTS, SCALING_SLOTS, NIBBLE_SLOTS = 3, 2, 2, 2
# Loads that a thread has in flight at once, and the cycles that each wait takes beyond the latency.
LOADS_IN_FLIGHT = 6
WAIT_CYCLES = 10
# The fraction of a phase's other costs that does not overlap with its largest.
EXPOSED = 1 / 6
# Registers for indices and temporaries. More are needed if accumulators stay live while a chunk is copied.
DIRECT_REGISTERS = 10
STAGED_REGISTERS = 8
CHUNK_REGISTERS = 5


def instructions(op: Operation) -> int:
    """How many instructions an operation of a kernel's body becomes."""
    return {arith.ConstantOp: 0, RoundEvenOp: 7}.get(type(op), 1)


class Phase(NamedTuple):
    """The cost of one phase for one warp: issue slots, loads, and beats on the memory bus."""

    slots: float = 0
    loads: float = 0
    load_beats: float = 0
    store_beats: float = 0

    def plus(self, other: "Phase") -> "Phase":
        return Phase(*map(operator.add, self, other))

    def times(self, count: float) -> "Phase":
        return Phase(self.slots * count, self.loads * count, self.load_beats * count, self.store_beats * count)

    def cycles(self, warps: int, waves: int, waiting: float) -> float:
        """The cycles in which `warps` run this phase, in `waves`, if each is `waiting` that long for its loads."""
        # A warp's own instructions and beats do not overlap with its waits.
        latency_bound = waves * (waiting + self.slots + self.load_beats)
        *shorter, longest = sorted(
            (warps * self.slots, warps * self.load_beats, warps * self.store_beats, latency_bound)
        )
        return longest + sum(shorter) * EXPOSED


def _extra_slots(view: View) -> int:
    return WINDOW_SLOTS * len(view.windows) + ROUNDING_SLOTS * bool(view.read_as) if isinstance(view, Source) else 0


def _widening_slots(view: View) -> int:
    """The issue slots to widen each element of `view`, even where four are loaded as a word."""
    is_scaled = isinstance(view, Source) and view.scale is not None
    return SCALING_SLOTS * is_scaled + NIBBLE_SLOTS * (view.dtype is DType.I4)


@dataclass(frozen=True)
class Costs:
    """Estimates the cycles and the registers of any schedule for one kernel."""

    record: Computation
    device: Device
    body_ops: int
    # Whether an instruction can take one of its operands straight from shared memory.
    shared_operands: bool

    @property
    def point_ops(self) -> int:
        """The number of operations that are emitted for each of a thread's outputs."""
        return 2 + self.body_ops + 3 * len(self.record.operands + self.record.more_outputs)

    def blocks(self, schedule: Schedule) -> int:
        return math.prod(map(ceil_div, self.record.shape, (split.span for split in schedule.axes)))

    def registers(self, schedule: Schedule) -> int:
        if not self.record.is_matrix_product:
            return schedule.per_thread + DIRECT_REGISTERS
        rows, columns = (split.per_thread for split in schedule.axes[-2:])
        if not schedule.depth:
            return (
                schedule.per_thread + (rows + columns if schedule.step > 1 else min(rows, columns)) + DIRECT_REGISTERS
            )
        chunks = schedule.depth < math.prod(self.record.reduce)
        return schedule.per_thread + min(rows, columns) + STAGED_REGISTERS + CHUNK_REGISTERS * chunks

    def fits(self, schedule: Schedule) -> bool:
        enough = schedule.per_thread == 1 or self.registers(schedule) <= self.device.registers
        return enough and shared_bytes(self.record, schedule) <= self.device.shared_bytes

    def cycles(self, schedule: Schedule) -> float:
        device, blocks = self.device, self.blocks(schedule)
        block_warps = device.block_warps(schedule.threads)
        resident = min(blocks, device.resident_blocks(schedule.threads, shared_bytes(self.record, schedule)))
        warps, waves, wait = blocks * block_warps, ceil_div(blocks, resident), device.latency + WAIT_CYCLES
        iterations = math.prod(split.iterations for split in schedule.axes)
        set_up = SET_UP_SLOTS * (1 + sum(split.threads > 1 for split in schedule.axes) + 2 * bool(schedule.depth))
        total: float = warps * (set_up + LOOP_SLOTS * (iterations - 1) * bool(self.record.sources)) + 2 * waves * wait
        for phase in self._phases(schedule):
            whole = phase.times(iterations)
            each = iterations * math.ceil(phase.loads / LOADS_IN_FLIGHT)
            total += whole.cycles(warps, waves, wait * (each if self.record.sources else whole.loads / LOADS_IN_FLIGHT))
        return total

    def _phases(self, schedule: Schedule) -> Iterable[Phase]:
        if schedule.depth:
            yield from self._staged(schedule)
        elif self.record.sources:
            yield self._reduction(schedule)
        count, tree_slots = schedule.spread, 0
        while count > 1:
            tree_slots += schedule.per_thread * (min(count, FAN_IN) + 1) + 2 * LOOP_SLOTS
            count //= FAN_IN
        epilogue = Phase(slots=schedule.per_thread * self.body_ops + tree_slots)
        for view in self.record.operands:
            epilogue = epilogue.plus(self._loads(view, schedule, 1)[0])
        for view in self.record.outputs:
            (slots, stores, beats, _), words = self._loads(view, schedule, 1)
            epilogue = epilogue.plus(Phase(slots - stores * (1 + words), 0, 0, beats))
        yield epilogue

    def _reduction(self, schedule: Schedule) -> Phase:
        def steps(step: int, count: int) -> Phase:
            phase, in_words = Phase(), []
            for view in self.record.sources:
                loads, words = self._loads(view, schedule, step)
                phase = phase.plus(loads)
                if view.scale:
                    phase = phase.plus(
                        self._loads(view.scale, schedule, step if view.scale.effective_strides[-1] else 1)[0]
                    )
                # A dot product takes whole bytes, as they lie.
                words = words and not _widening_slots(view)
                in_words.append(
                    words and (step > 1 or combine is Combine.SUM) and (step == 1 or view.effective_strides[-1] == 1)
                )
            packed = combine is not Combine.MAX and all(in_words)
            arithmetic = schedule.per_thread - phase.loads * WORD_BYTES if packed else schedule.per_thread * step
            return phase.plus(Phase(arithmetic + 0.3)).times(count)

        (*outer, length), combine = self.record.reduce, self.record.combine
        whole, rest = divmod(length, schedule.spread * schedule.step)
        tail = steps(1, ceil_div(rest, schedule.spread)).plus(Phase(SET_UP_SLOTS * bool(rest % schedule.spread)))
        return steps(schedule.step, whole).plus(tail).times(math.prod(outer))

    def _staged(self, schedule: Schedule) -> Iterable[Phase]:
        record, lanes = self.record, self.device.lanes
        whole, rest = divmod(record.reduce[-1], schedule.depth)
        outer = math.prod(record.reduce[:-1])
        rows, columns = schedule.axes[-2:]
        # A warp that wraps round a row of threads reads two sets of columns, which can cause bank conflicts.
        wraps = (
            lanes / columns.threads if rows.threads > 1 and columns.threads > lanes and columns.threads % lanes else 0
        )
        separate = rows.per_thread + columns.per_thread * (1 + wraps)
        fused = schedule.per_thread * (1 + wraps * (rows.per_thread <= columns.per_thread)) + min(
            rows.per_thread, columns.per_thread
        )
        narrow = any(dtype.size == 1 for dtype in staged_dtypes(record))
        for depth, count in ((schedule.depth, whole * outer), (rest, outer)):
            if not depth:
                continue
            copying = Phase(2 * LOOP_SLOTS)
            for side, (view, axis) in enumerate(zip(record.sources, OPERAND_AXES, strict=True)):
                for copy in tiled_copies(record, side, schedule.axes[axis].tile, depth, schedule.threads):
                    strides = record.stride(side, axis), view.effective_strides[-1] * copy.width
                    order = [(copy.threads[each], strides[each]) for each in (copy.contiguous, 1 - copy.contiguous)]
                    beats = bus_beats(self.device, order, copy.width * view.dtype.size) / view.dtype.units_per_byte
                    loads = len(view.views) + (view.dtype is DType.I4 and copy.width > 1)
                    slots = loads * LOAD_SLOTS + 1.3 + _extra_slots(view) + copy.width * _widening_slots(view)
                    iteration = Phase(slots, loads, beats)
                    copying = copying.plus(iteration.times(copy.trip_count)).plus(Phase(SET_UP_SLOTS))
            yield copying.times(count)
            steps, singles = divmod(depth, schedule.step)
            in_words = self.shared_operands and (schedule.step > 1 or not narrow)
            each = fused if in_words else schedule.per_thread + separate
            yield Phase(count * (steps * (each + 0.5 + each / 24) + singles * (schedule.per_thread + separate)))

    def _loads(self, view: View, schedule: Schedule, step: int) -> tuple[Phase, bool]:
        """The cost of loading a thread's elements of `view` for one step, and whether they come four to a word."""
        record, rank = self.record, len(self.record.shape)
        splits = list(zip(schedule.axes, view.effective_strides, strict=False))
        count = step * math.prod(split.per_thread for split, stride in splits if stride)
        wide = schedule.axes[-1].width > 1 and record.shape[-1] % WORD_BYTES == 0 and is_word_packable(view, rank - 1)
        words = wide or (step > 1 and is_word_packable(view, -1))
        order = [(split.threads, stride * split.width) for split, stride in reversed(splits)]
        lane = schedule.spread, view.effective_strides[-1] * step if len(view.effective_strides) > rank else 0
        order.insert(0 if schedule.spread > 1 and record.spreads_across_lanes else rank, lane)
        size = WORD_BYTES if words else view.dtype.size
        loads = count / WORD_BYTES if words else count
        beats = loads * bus_beats(self.device, order, size) / view.dtype.units_per_byte
        loads *= view.dtype.units_per_byte if words else 1
        slots = loads * (LOAD_SLOTS + _extra_slots(view)) + count * (words + _widening_slots(view))
        return Phase(slots, loads, beats), words


def bus_beats(device: Device, order: list[tuple[int, int]], size: int) -> float:
    """The bus beats of one warp's access. `order` has the threads and the stride along each axis, fastest first."""
    bus, lanes = device.bus_bytes, float(device.lanes)
    reached = []
    for threads, stride in order:
        if lanes > 1 and threads > 1 and stride:
            reached.append((abs(stride), min(threads, lanes)))
        lanes /= threads
    runs, length, alignment = 1.0, float(size), bus
    for stride, count in sorted(reached):
        if stride <= max(length, bus):
            length += (count - 1) * stride
        else:
            runs *= count
    for threads, stride in order:
        alignment = math.gcd(alignment, stride * threads if abs(stride) <= length else stride)
    return runs * max(1, (length + bus - min(max(alignment, size), length)) / bus)
