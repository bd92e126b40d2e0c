"""A block is the part of a view that is on chip at one time: how it lies there, and how it gets there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Address, Bank
from accy.dialects.views import View
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tiles
from accy.support.rounding import ceil_div, round_up


@dataclass(frozen=True)
class Step:
    """One axis of an instruction's walk: `count` steps of `by` indices along the kernel's `axis`."""

    axis: int
    count: int
    by: int = 1


class ChipLayout(NamedTuple):
    strides: tuple[int, ...]
    bytes: int


def is_resident(buffer: SSAValue) -> bool:
    return ops.buffer_of(buffer).record.bank is Bank.RESIDENT


def lay_out(view: View, sizes: Sequence[int], lane: int | None, hardware: Hardware) -> ChipLayout:
    """Rows of whole vectors along `lane`, or with None packed elements. Repeated axes take no room."""
    strides, size = [0] * len(view.strides), view.dtype.size
    if lane is not None:
        strides[lane] = size
        size = hardware.row_pitch(round_up(sizes[lane], hardware.array) * size)
    for stride, axis in sorted((stride, axis) for axis, stride in enumerate(view.strides)):
        if stride and axis != lane:
            strides[axis] = size
            size *= sizes[axis]
    return ChipLayout(tuple(strides), round_up(size, hardware.line_bytes))


def splat_or(view: View, lane: int) -> int | None:
    """`lane`, unless the view repeats along it: the vector unit then spreads one element over its lanes."""
    return lane if view.strides[lane] else None


@dataclass
class Block:
    view: View
    # The buffer that the view is of, and the one on chip. For a resident value they are the same.
    home: SSAValue
    buffer: SSAValue
    strides: tuple[int, ...]
    offset: int = 0
    # The axes that the block spans from end to end. Along the others it holds just the current tile.
    whole: frozenset[int] = frozenset()

    @staticmethod
    def in_place(view: View, home: SSAValue) -> "Block":
        return Block(view, home, home, view.strides, view.offset, frozenset(range(len(view.strides))))

    @property
    def bank(self) -> Bank:
        return ops.buffer_of(self.buffer).record.bank

    @property
    def moves(self) -> bool:
        return self.home is not self.buffer

    def address(self, tiles: Tiles, walk: Sequence[Step], part: Tiles | None = None) -> Address:
        """Where `walk` goes on chip, from the start of the current `tiles` or of a `part` of them."""
        part = part or tiles
        starts = [
            inner if axis in self.whole else inner._replace(start=inner.start - outer.start, counter=None)
            for axis, (outer, inner) in enumerate(zip(tiles, part, strict=True))
        ]
        strides = [self.strides[step.axis] * step.by if step.axis < len(self.strides) else 0 for step in walk]
        return _address(self.offset, self.strides, starts, strides)

    def load(self, writer: LayerWriter, tiles: Tiles, part: Tiles | None = None) -> None:
        self._transfer(isa.Load, writer, tiles, part or tiles)

    def store(self, writer: LayerWriter, tiles: Tiles) -> None:
        self._transfer(isa.Store, writer, tiles, tiles)

    def _transfer(self, kind: type[isa.Transfer], writer: LayerWriter, tiles: Tiles, part: Tiles) -> None:
        run, walk = self.view.dtype.size, list[Step]()
        for stride, axis in sorted((stride, axis) for axis, stride in enumerate(self.strides) if stride):
            if part[axis].size > 1:
                if not walk and stride == self.view.strides[axis] == run:
                    run *= part[axis].size
                else:
                    walk.append(Step(axis, part[axis].size))
        memory = _address(self.view.offset, self.view.strides, part, [self.view.strides[step.axis] for step in walk])
        chip, bus = self.address(tiles, walk, part), writer.hardware.bus_bytes
        source, target = (memory, chip) if kind is isa.Load else (chip, memory)
        beats = _beats(run, _alignments(source, bus), _alignments(target, bus), bus)
        job = kind(tuple(step.count for step in walk), memory, chip, self.bank, run, beats)
        writer.job(job, [self.home, self.buffer])


def _address(offset: int, strides: Sequence[int], tiles: Tiles, walk_strides: Sequence[int]) -> Address:
    terms = []
    for stride, tile in zip(strides, tiles, strict=False):
        offset += stride * tile.start
        if stride and tile.counter is not None:
            terms.append((tile.counter, stride * tile.size))
    return Address(offset, tuple(walk_strides) if any(walk_strides) else (), tuple(sorted(terms)))


def _alignments(address: Address, bus: int) -> range:
    """The positions within a beat at which a run may start."""
    grain = math.gcd(bus, *address.strides, *(stride for _, stride in address.terms))
    return range(address.offset % grain, bus, grain)


@lru_cache(maxsize=4096)
def _beats(run: int, sources: range, targets: range, bus: int) -> int:
    """The cycles that the worst-aligned run needs. hw/tpu/tpu_beat_splitter.sv says why."""
    if max(sources[-1], targets[-1]) + run <= bus:
        return 1
    return max(ceil_div((target - source) % bus + source + run, bus) for source in sources for target in targets)
