"""A kernel's epilogue as the planner sees it: its passes, and the room and the cycles that they take for a tile."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.dag import ROW_REDUCTIONS, Kind
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.views import View
from accy.passes.tpu.tiling.float_sums import TURNAROUND, partial_count
from accy.passes.tpu.tiling.packing import Domain, Packing, pack
from accy.passes.tpu.tiling.temporaries import Slot, allocate
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, chip_layout, is_resident, vector_axis
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

TEMPORARY_BANKS = Bank.TEMP0, Bank.TEMP1
# The partial sums that only serve to hide the adders' latency take at most this share of their bank.
PARTIAL_SUM_SHARE = 4
# A read that is held throughout a layer takes at most this share of a bank.
HELD_READ_SHARE = 16


class Program(NamedTuple):
    """An epilogue's passes, and the slot of each value that one of them leaves for another."""

    packing: Packing
    slots: dict[int, Slot]


class Temporary(NamedTuple):
    """Where a slot is in its bank's buffer, for tiles of one size. It has `partials` copies, `pitch` bytes apart."""

    offset: int
    strides: tuple[int, ...]
    pitch: int
    partials: int

    @property
    def end(self) -> int:
        return self.offset + self.pitch * self.partials


class Footprint(NamedTuple):
    """The bytes that the epilogue of one tile takes in each bank."""

    # These two may be double-buffered.
    operand: int
    result: int
    accumulator: int
    # One for each of `TEMPORARY_BANKS`.
    temporaries: tuple[int, ...]
    # The tables and the held reads, in the operand bank.
    held: int


class Epilogue:
    def __init__(self, kernel: kernels.Kernel, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        """Plans `kernel`'s epilogue. `buffers` back its views; if there are none, every view counts as off chip."""
        self.kernel, self.buffers, self.hardware = kernel, buffers, hardware
        self.lane = len(kernel.shape) - 1
        in_memory = [view for view in dict.fromkeys(kernel.reads) if self._is_in_memory(view)]
        # The reads that are loaded whole, once for the layer, such as a bias, and those that each tile loads a part of.
        self.held = {view: self.layout(view, kernel.shape) for view in in_memory if self._can_hold(view)}
        self.loaded = [view for view in in_memory if view not in self.held]
        self.reads_in_place = len(in_memory) < len(set(kernel.reads))
        # If an output is not stored although its buffer is in memory, the caller sets it in the writer's `outputs`.
        self.stored = [view for view in kernel.outputs if self._is_in_memory(view)]
        # Whether the unit's one table is filled once for the layer, and not before each pass that needs it.
        self.keeps_table = len(kernel.tables) == 1
        # The partial sums of a reduction of floats, which come before the epilogue itself.
        self.sum_slot = None
        if isinstance(kernel, kernels.Map) and kernel.sums_floats:
            self.sum_slot = Slot(TEMPORARY_BANKS[-1], Domain(range(len(kernel.shape))), partial_sums=True, number=-1)
        self.program = cache(self._program)

    def _is_in_memory(self, view: View) -> bool:
        return not self.buffers or not is_resident(self.buffers[view.buffer])

    def _can_hold(self, view: View) -> bool:
        """Whether a read is small, and the same for each row. A map's tiles have their bank's room for themselves."""
        kernel = self.kernel
        if isinstance(kernel, kernels.Map) or not self.lane or any(view.strides[: self.lane][-2:]):
            return False
        return self.layout(view, kernel.shape).bytes <= self.hardware.bank_bytes // HELD_READ_SHARE

    def _program(self, *, from_source: bool) -> Program:
        """The source node is streamed in, and reduced if the kernel says so, or else it is in the accumulators."""
        packing = pack(self.kernel, reduces_source=from_source and bool(self.kernel.reduce))
        # Whole rows need more room than the accumulators have. Other tiles can be as small as those are.
        banks = TEMPORARY_BANKS if self.kernel.reduces_rows else (Bank.ACCUMULATOR, *TEMPORARY_BANKS)
        return Program(packing, allocate(self.kernel.nodes, packing, banks, in_accumulators=not from_source))

    def layout(self, view: View, sizes: Sequence[int]) -> ChipLayout:
        """The layout of a tile that is loaded."""
        return chip_layout(view, sizes, vector_axis(view, self.lane), self.hardware)

    def output_layout(self, view: View, sizes: Sequence[int]) -> ChipLayout:
        """The layout of a tile that is stored. The unit writes whole vectors, even of a value that is one for a row."""
        if view.strides[self.lane]:
            return chip_layout(view, sizes, self.lane, self.hardware)
        strides, size = chip_layout(view, (*sizes[: self.lane], 1), self.lane, self.hardware)
        return ChipLayout((*strides[: self.lane], 0), size)

    def temporaries(self, sizes: Sequence[int], *, from_source: bool) -> dict[Slot, Temporary]:
        slots = [*dict.fromkeys(self.program(from_source=from_source).slots.values()), *filter(None, [self.sum_slot])]
        ends, found, vector = Counter[Bank](), {}, self.hardware.wide_bytes
        for slot in slots:
            strides, pitch = [0] * (self.lane + 1), vector
            if slot is self.sum_slot and isinstance(self.kernel, kernels.Map) and self.kernel.cross_lane:
                # Each element of the output has a vector of partial sums, and `array` of those are read in turn.
                lanes = sizes[self.lane]
                strides[self.lane] = vector
                pitch *= lanes if lanes < self.hardware.array else round_up(lanes, self.hardware.array)
            elif self.lane in slot.domain:
                strides[self.lane] = 4
                pitch *= ceil_div(sizes[self.lane], self.hardware.array)
            for axis in sorted(slot.domain - {self.lane}, reverse=True):
                strides[axis] = pitch
                pitch *= sizes[axis]
            partials = self._partials(slot, pitch // vector) if slot.partial_sums else 1
            found[slot] = Temporary(ends[slot.bank], tuple(strides), pitch, partials)
            ends[slot.bank] = found[slot].end
        return found

    def _partials(self, slot: Slot, outputs: int) -> int:
        kernel, array = self.kernel, self.hardware.array
        room = self.hardware.bytes_in(slot.bank)
        terms = max(kernel.reduce) if slot is self.sum_slot else kernel.shape[-1] // array
        return partial_count(outputs, terms, room // self.hardware.wide_bytes // PARTIAL_SUM_SHARE)

    def footprint(self, sizes: Shape) -> Footprint:
        """`sizes` are the output's. A reduction is in the accumulators only if it is tiled, so both ways count."""
        is_streamed, ends = isinstance(self.kernel, kernels.Map | kernels.Pool | kernels.Gather), Counter[Bank]()
        for from_source in {is_streamed, is_streamed and not self.kernel.reduce}:
            temporaries = self.temporaries(sizes, from_source=from_source)
            ends |= Counter({slot.bank: each.end for slot, each in temporaries.items()})
        return Footprint(
            sum(self.layout(view, sizes).bytes for view in self.loaded),
            sum(self.output_layout(view, sizes).bytes for view in self.stored),
            ends[Bank.ACCUMULATOR],
            tuple(round_up(ends[bank], self.hardware.line_bytes) for bank in TEMPORARY_BANKS),
            len(self.kernel.tables) * isa.TABLE_BYTES + sum(layout.bytes for layout in self.held.values()),
        )

    def cycles(self, sizes: Shape) -> int:
        """Roughly how long the unit takes to issue the passes of a tile, each of which waits for the one before it."""
        passes, domains = self.program(from_source=False).packing
        extents, steps = (*sizes[: self.lane], ceil_div(sizes[self.lane], self.hardware.array)), []
        for root, *_ in passes:
            op = self.kernel.nodes[root].op
            steps.append(
                math.prod(extents[axis] for axis in domains[root]) * (extents[-1] if op in ROW_REDUCTIONS else 1)
            )
            steps += [0] * isa.tree_cycles(self.hardware.array) * (op is Kind.ROW_FSUM)
        *earlier, last = (each * self.hardware.vector_cycles for each in steps)
        return sum(max(each, TURNAROUND) for each in earlier) + last


def _fewest_lanes(kernel: kernels.Kernel, hardware: Hardware) -> int:
    """The length of a kernel's smallest tile: one vector, or one row if the kernel reduces rows."""
    if isinstance(kernel, kernels.Map) and kernel.cross_lane:
        return 1
    return kernel.shape[-1] if kernel.reduces_rows else min(kernel.shape[-1], hardware.array)


def smallest_footprint(kernel: kernels.Kernel, hardware: Hardware) -> Footprint:
    """The footprint of the epilogue of a kernel's smallest tile, if every operand is in memory."""
    epilogue = Epilogue(kernel, (), hardware)
    return epilogue.footprint((*[1] * epilogue.lane, _fewest_lanes(kernel, hardware)))


def fits_on_chip(kernel: kernels.Kernel, hardware: Hardware) -> bool:
    """Whether the epilogue of the smallest tile fits its banks. If not, the lowering must split the DAG."""
    needs = smallest_footprint(kernel, hardware)
    source = round_up(4 * _fewest_lanes(kernel, hardware), hardware.line_bytes) * isinstance(
        kernel, kernels.Map | kernels.Pool | kernels.Gather
    )
    largest = max(source + needs.operand + needs.held, needs.result, *needs.temporaries)
    return largest <= hardware.bank_bytes and needs.accumulator <= hardware.bytes_in(Bank.ACCUMULATOR)
