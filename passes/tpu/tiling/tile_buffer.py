"""Tile buffers: the on-chip layout of one tile of a view, its addresses, and the loads and stores that move it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Address, Bank
from accy.dialects.views import View
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tiles
from accy.support.rounding import ceil_div, round_up


@dataclass(frozen=True)
class HardwareLoop:
    """One loop of an instruction's address generator: `count` steps of `step` indices along a kernel's `axis`."""

    axis: int
    count: int
    step: int = 1


class ChipLayout(NamedTuple):
    strides: tuple[int, ...]
    bytes: int


def is_resident(buffer: SSAValue) -> bool:
    return ops.buffer_of(buffer).record.bank is Bank.RESIDENT


def chip_layout(view: View, sizes: Sequence[int], lane: int | None, hardware: Hardware) -> ChipLayout:
    """The on-chip layout of a tile: whole vectors along axis `lane`, or packed if None. Broadcast axes take no room."""
    strides, size = [0] * len(view.strides), view.dtype.size
    if lane is not None:
        strides[lane] = size
        size = hardware.row_pitch(round_up(sizes[lane], hardware.array) * size)
    for stride, axis in sorted((stride, axis) for axis, stride in enumerate(view.strides)):
        if stride and axis != lane:
            strides[axis] = size
            size *= sizes[axis]
    return ChipLayout(tuple(strides), round_up(size, hardware.line_bytes))


def vector_axis(view: View, lane: int) -> int | None:
    """The axis to vectorise: `lane`, or None if the view is broadcast along it, when the vector unit splats instead."""
    return lane if view.strides[lane] else None


@dataclass
class TileBuffer:
    """The part of a view that is on chip at one time."""

    view: View
    # The buffer that holds the whole view, and the one on chip. For a resident value they are the same.
    backing: SSAValue
    buffer: SSAValue
    strides: tuple[int, ...]
    offset: int = 0
    # The axes that the buffer holds in full. Along the others it holds only the current tile.
    full_axes: frozenset[int] = frozenset()

    @staticmethod
    def in_place(view: View, backing: SSAValue) -> "TileBuffer":
        return TileBuffer(view, backing, backing, view.strides, view.offset, frozenset(range(len(view.strides))))

    @property
    def bank(self) -> Bank:
        return ops.buffer_of(self.buffer).record.bank

    @property
    def is_staged(self) -> bool:
        return self.backing is not self.buffer

    def address(self, tiles: Tiles, loops: Sequence[HardwareLoop], part: Tiles | None = None) -> Address:
        """The on-chip address pattern of `loops`, from the start of the current `tiles` or of a `part` of them."""
        part = part or tiles
        starts = [
            inner if axis in self.full_axes else inner._replace(start=inner.start - outer.start, counter=None)
            for axis, (outer, inner) in enumerate(zip(tiles, part, strict=True))
        ]
        strides = [self.strides[loop.axis] * loop.step if loop.axis < len(self.strides) else 0 for loop in loops]
        return _address(self.offset, self.strides, starts, strides)

    def memory_address(self, tiles: Tiles, loops: Sequence[HardwareLoop]) -> Address:
        return _address(self.view.offset, self.view.strides, tiles, [self.view.strides[loop.axis] for loop in loops])

    def from_index(self, axis: int, index: int) -> "TileBuffer":
        """The same buffer, for the part of its tile that starts at `index` along `axis`."""
        return self if axis in self.full_axes else replace(self, offset=self.offset + index * self.strides[axis])

    def load(self, writer: LayerWriter, tiles: Tiles, part: Tiles | None = None) -> None:
        job, _ = self.transfer(isa.Load, tiles, part or tiles, writer.hardware.bus_bytes)
        writer.job(job, [self.backing, self.buffer])

    def store(self, writer: LayerWriter, tiles: Tiles) -> None:
        job, _ = self.transfer(isa.Store, tiles, tiles, writer.hardware.bus_bytes)
        writer.job(job, [self.backing, self.buffer])

    def transfer(
        self, kind: type[isa.Transfer], tiles: Tiles, part: Tiles, bus: int, pitch: int = 0
    ) -> tuple[isa.Transfer, list[HardwareLoop]]:
        """The instruction that moves `part`, and its loops. An index may move each run by a multiple of `pitch`."""
        run, loops = self.view.dtype.size, list[HardwareLoop]()
        for stride, axis in sorted((stride, axis) for axis, stride in enumerate(self.strides) if stride):
            if part[axis].size > 1:
                if not loops and stride == self.view.strides[axis] == run:
                    run *= part[axis].size
                else:
                    loops.append(HardwareLoop(axis, part[axis].size))
        memory, chip = self.memory_address(part, loops), self.address(tiles, loops, part)
        ends = _alignments(memory, bus, pitch), _alignments(chip, bus)
        source, target = ends if kind is isa.Load else ends[::-1]
        counts = tuple(loop.count for loop in loops)
        return kind(counts, memory, chip, self.bank, run, _beats(run, source, target, bus)), loops


def _address(offset: int, strides: Sequence[int], tiles: Tiles, loop_strides: Sequence[int]) -> Address:
    terms = []
    for stride, tile in zip(strides, tiles, strict=False):
        offset += stride * tile.start
        if stride and tile.counter is not None:
            terms.append((tile.counter, stride * (tile.whole or tile.size)))
    return Address(offset, tuple(loop_strides) if any(loop_strides) else (), tuple(sorted(terms)))


def _alignments(address: Address, bus: int, pitch: int = 0) -> range:
    """The byte offsets within a beat at which a contiguous run may start."""
    grain = math.gcd(bus, pitch, *address.strides, *(stride for _, stride in address.terms))
    return range(address.offset % grain, bus, grain)


def run_beats(run: int, source_pitch: int, target_pitch: int, bus: int) -> int:
    """The cycles that each run of `run` bytes takes, if the runs start at multiples of these pitches."""
    sources, targets = (range(0, bus, math.gcd(pitch, bus)) for pitch in (source_pitch, target_pitch))
    return _beats(run, sources, targets, bus)


@lru_cache(maxsize=4096)
def _beats(run: int, sources: range, targets: range, bus: int) -> int:
    """The cycles that the worst-aligned run needs. hw/tpu/tpu_beat_splitter.sv says why."""
    if max(sources[-1], targets[-1]) + run <= bus:
        return 1
    return max(ceil_div((target - source) % bus + source + run, bus) for source in sources for target in targets)
