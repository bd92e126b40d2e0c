"""A formula for the cycles that a schedule will take. It only has to rank schedules.

A kernel is a series of phases. Each lasts as long as its instructions, its transfers or its waits for memory,
whichever is longest.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from accy.dialects.kernel.compute import Combine, Computation, Schedule
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.dialects.views import View
from accy.passes.kernel.expand import FAN_IN
from accy.passes.kernel.utils.staging import SIDE_AXES, comes_in_words, covers, shared_bytes, staged_dtypes
from accy.support.dtypes import DType
from accy.support.rounding import ceil_div

# A load takes a slot to issue, and another to write its result back.
LOAD_SLOTS = 2
LOOP_SLOTS = 6
SET_UP_SLOTS = 4
# For each element that is read through a window, rounded or scaled as it is read, or taken from half of a byte.
WINDOW_SLOTS, ROUNDING_SLOTS, SCALING_SLOTS, NIBBLE_SLOTS = 3, 2, 2, 2
# Loads that a thread has under way at once, and the cycles that each wait takes beyond the latency.
LOADS_AT_ONCE = 6
WAIT_CYCLES = 10
# The share of a phase's other needs that does not hide behind its longest.
EXPOSED = 1 / 6
# Registers for indices and passing values. More are needed if totals wait while a chunk is copied.
DIRECT_REGISTERS = 10
STAGED_REGISTERS = 8
CHUNK_REGISTERS = 5


class Phase(NamedTuple):
    """For one warp."""

    slots: float = 0
    loads: float = 0
    load_beats: float = 0
    store_beats: float = 0

    def plus(self, other: "Phase") -> "Phase":
        return Phase(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def times(self, count: float) -> "Phase":
        return Phase(*(each * count for each in self))


def _extra_slots(view: View) -> int:
    return WINDOW_SLOTS * len(view.windows) + ROUNDING_SLOTS * bool(view.read_as) if isinstance(view, Source) else 0


def _widening_slots(view: View) -> int:
    """For each element, even of those that come in words."""
    is_scaled = isinstance(view, Source) and view.scale is not None
    return SCALING_SLOTS * is_scaled + NIBBLE_SLOTS * (view.dtype is DType.I4)


@dataclass(frozen=True)
class Costs:
    record: Computation
    device: Device
    body_ops: int
    # An instruction can take one of its operands straight from shared memory.
    shared_operands: bool

    @property
    def point_ops(self) -> int:
        """The operations that are written out for each of a thread's points."""
        return 2 + self.body_ops + 3 * len(self.record.operands)

    def blocks(self, schedule: Schedule) -> int:
        return math.prod(map(ceil_div, self.record.shape, (split.span for split in schedule.axes)))

    def registers(self, schedule: Schedule) -> int:
        if not self.record.is_matrix_product:
            return schedule.held + DIRECT_REGISTERS
        rows, columns = (split.held for split in schedule.axes[-2:])
        if not schedule.depth:
            return schedule.held + (rows + columns if schedule.step > 1 else min(rows, columns)) + DIRECT_REGISTERS
        chunks = schedule.depth < math.prod(self.record.reduce)
        return schedule.held + min(rows, columns) + STAGED_REGISTERS + CHUNK_REGISTERS * chunks

    def fits(self, schedule: Schedule) -> bool:
        enough = schedule.held == 1 or self.registers(schedule) <= self.device.registers
        return enough and shared_bytes(self.record, schedule) <= self.device.shared_bytes

    def cycles(self, schedule: Schedule) -> float:
        device, blocks = self.device, self.blocks(schedule)
        block_warps = device.block_warps(schedule.threads)
        resident = min(blocks, device.resident_blocks(schedule.threads, shared_bytes(self.record, schedule)))
        warps, waves, wait = blocks * block_warps, ceil_div(blocks, resident), device.latency + WAIT_CYCLES
        rounds = math.prod(split.rounds for split in schedule.axes)
        set_up = SET_UP_SLOTS * (1 + sum(split.threads > 1 for split in schedule.axes) + 2 * bool(schedule.depth))
        total: float = warps * (set_up + LOOP_SLOTS * (rounds - 1) * bool(self.record.sources)) + 2 * waves * wait
        for phase in self._phases(schedule):
            slots, loads, load_beats, store_beats = phase.times(rounds)
            waits = rounds * math.ceil(phase.loads / LOADS_AT_ONCE) if self.record.sources else loads / LOADS_AT_ONCE
            # A warp's own instructions and beats do not overlap with its waits.
            alone = waves * (waits * wait + slots + load_beats)
            *shorter, longest = sorted((warps * slots, warps * load_beats, warps * store_beats, alone))
            total += longest + sum(shorter) * EXPOSED
        return total

    def _phases(self, schedule: Schedule) -> Iterable[Phase]:
        if schedule.depth:
            yield from self._staged(schedule)
        elif self.record.sources:
            yield self._reduction(schedule)
        count, gathers = schedule.spread, 0
        while count > 1:
            gathers += schedule.held * (min(count, FAN_IN) + 1) + 2 * LOOP_SLOTS
            count //= FAN_IN
        finish = Phase(slots=schedule.held * self.body_ops + gathers)
        for view in self.record.operands:
            finish = finish.plus(self._loads(view, schedule, 1)[0])
        (slots, stores, beats, _), words = self._loads(self.record.output, schedule, 1)
        yield finish.plus(Phase(slots - stores * (1 + words), 0, 0, beats))

    def _reduction(self, schedule: Schedule) -> Phase:
        def steps(step: int, count: int) -> Phase:
            phase, in_words = Phase(), []
            for view in self.record.sources:
                loads, words = self._loads(view, schedule, step)
                phase = phase.plus(loads)
                if view.scale:
                    phase = phase.plus(self._loads(view.scale, schedule, step if view.scale.moves[-1] else 1)[0])
                # A dot product takes whole bytes, as they lie.
                words = words and not _widening_slots(view)
                in_words.append(words and (step > 1 or combine is Combine.SUM) and (step == 1 or view.moves[-1] == 1))
            packed = combine is not Combine.MAX and all(in_words)
            arithmetic = schedule.held - phase.loads * WORD_BYTES if packed else schedule.held * step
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
        # A warp that wraps round a row of threads reads two sets of columns, which can meet in a bank.
        wraps = (
            lanes / columns.threads if rows.threads > 1 and columns.threads > lanes and columns.threads % lanes else 0
        )
        separate = rows.held + columns.held * (1 + wraps)
        fused = schedule.held * (1 + wraps * (rows.held <= columns.held)) + min(rows.held, columns.held)
        narrow = any(dtype.size == 1 for dtype in staged_dtypes(record))
        for depth, count in ((schedule.depth, whole * outer), (rest, outer)):
            if not depth:
                continue
            copying = Phase(2 * LOOP_SLOTS)
            for side, (view, axis) in enumerate(zip(record.sources, SIDE_AXES, strict=True)):
                for cover in covers(record, side, schedule.axes[axis].tile, depth, schedule.threads):
                    strides = record.stride(side, axis), view.moves[-1] * cover.width
                    order = [(cover.threads[each], strides[each]) for each in (cover.near, 1 - cover.near)]
                    beats = self._beats(order, cover.width * view.dtype.size) / view.dtype.units_per_byte
                    loads = len(view.views) + (view.dtype is DType.I4 and cover.width > 1)
                    slots = loads * LOAD_SLOTS + 1.3 + _extra_slots(view) + cover.width * _widening_slots(view)
                    trip = Phase(slots, loads, beats)
                    copying = copying.plus(trip.times(cover.trips)).plus(Phase(SET_UP_SLOTS))
            yield copying.times(count)
            steps, singles = divmod(depth, schedule.step)
            in_words = self.shared_operands and (schedule.step > 1 or not narrow)
            each = fused if in_words else schedule.held + separate
            yield Phase(count * (steps * (each + 0.5 + each / 24) + singles * (schedule.held + separate)))

    def _loads(self, view: View, schedule: Schedule, step: int) -> tuple[Phase, bool]:
        """What a thread's elements of `view` cost for one step, and whether they come four to a word."""
        record, rank = self.record, len(self.record.shape)
        splits = list(zip(schedule.axes, view.moves, strict=False))
        count = step * math.prod(split.held for split, stride in splits if stride)
        wide = schedule.axes[-1].width > 1 and record.shape[-1] % WORD_BYTES == 0 and comes_in_words(view, rank - 1)
        words = wide or (step > 1 and comes_in_words(view, -1))
        order = [(split.threads, stride * split.width) for split, stride in reversed(splits)]
        lane = schedule.spread, view.moves[-1] * step if len(view.moves) > rank else 0
        order.insert(0 if schedule.spread > 1 and record.spreads_across_lanes else rank, lane)
        size = WORD_BYTES if words else view.dtype.size
        loads = count / WORD_BYTES if words else count
        beats = loads * self._beats(order, size) / view.dtype.units_per_byte
        loads *= view.dtype.units_per_byte if words else 1
        slots = loads * (LOAD_SLOTS + _extra_slots(view)) + count * (words + _widening_slots(view))
        return Phase(slots, loads, beats), words

    def _beats(self, order: list[tuple[int, int]], size: int) -> float:
        """For one warp's access. `order` has the threads and the stride along each axis, the fastest first."""
        bus, lanes = self.device.bus_bytes, float(self.device.lanes)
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
