"""Finds races where only barriers of a whole block order threads: in global memory, and in a batch's shared memory.

An access has a stamp: its block, how many barriers that has passed (its epoch), and its thread. Each cell of memory
keeps one stamp for its writers and one for its readers, which stands for several if they were not ordered.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from accy.backends.cuda.emulator.faults import Fault, forbid
from accy.backends.cuda.emulator.lanes import UNSIGNED, Mask, Values
from accy.backends.cuda.machine import Bytes

EPOCH_SHIFT, BLOCK_SHIFT = 11, 35
EPOCH_BITS = (1 << BLOCK_SHIFT) - (1 << EPOCH_SHIFT)
SEVERAL_THREADS, SEVERAL_BLOCKS = (1 << EPOCH_SHIFT) - 1, -1
# Of a bulk copy. It is ordered with nothing else in its launch, and is noted as several blocks.
BULK_STAMP = -1 << 62
# Reads are only listed until something is written, or the list holds this many.
MOST_LISTED = 1 << 22


def stamp(blocks: Values, epochs: Values | int, threads: Values) -> Values:
    stamps: Values = (blocks.astype(np.int64) + 1) << BLOCK_SHIFT | epochs << EPOCH_SHIFT | threads
    return stamps


@cache
def chunk(size: int) -> np.dtype[Any]:
    """A type that moves so many bytes as one."""
    return UNSIGNED.get(8 * size, np.dtype(f"V{size}"))


def cells_of(offsets: Values, size: int, grain: int) -> Values:
    """A row for each access."""
    first = (offsets >> (grain.bit_length() - 1))[:, None]
    return first if size <= grain else first + np.arange(size // grain)


def _unordered(earlier: Values, now: Values) -> Mask:
    difference = (earlier ^ now).view(np.uint64)
    same_epoch = (difference != 0) & (difference < 1 << EPOCH_SHIFT)
    unordered: Mask = same_epoch | ((difference >= 1 << BLOCK_SHIFT) & (earlier != 0))
    return unordered


def _both(one: Values, other: Values) -> Values:
    return np.where((one ^ other) >> BLOCK_SHIFT == 0, one | SEVERAL_THREADS, SEVERAL_BLOCKS)


def _note(table: Values, cells: Values, stamps: Values) -> None:
    earlier = table[cells]
    noted = np.where(_unordered(earlier, stamps), _both(stamps, earlier), stamps)
    table[cells] = noted
    # Of lanes that share a cell, only one has left its stamp.
    kept = table[cells]
    if np.count_nonzero(lost := kept != noted):
        cells, merged = cells[lost], _both(noted[lost], kept[lost])
        table[cells] = merged
        table[cells[merged == SEVERAL_BLOCKS]] = SEVERAL_BLOCKS


def _who(mark: int) -> str:
    if mark == SEVERAL_BLOCKS:
        return "several blocks or a bulk copy"
    thread = mark & SEVERAL_THREADS
    return (
        f"{'several threads' if thread == SEVERAL_THREADS else f'thread {thread}'} of block {(mark >> BLOCK_SHIFT) - 1}"
    )


class Watched:
    """Memory in which no store is smaller than `grain`.

    A cell of global memory may have one writer in a launch, whatever the values and the barriers. Threads may store the
    same value to a cell of shared memory.
    """

    def __init__(self, data: Bytes, grain: int, space: str) -> None:
        self.data, self.grain, self.space = data, grain, space
        self._writers = np.zeros(len(data) // grain, np.int64)
        self._readers = np.zeros(len(data) // grain, np.int64)
        self._written = self._read = False
        self._reads: list[tuple[Values, int, Values]] = []
        self._listed = 0
        self._bulk_reads: dict[Hashable, Callable[[], Values]] = {}

    def all_ordered(self) -> None:
        """Everything so far comes before everything to come."""
        self._written = self._read = False
        self._reads, self._listed = [], 0

    def load(self, offsets: Values, size: int, stamps: Values, coherent: bool = True) -> Values:
        if self._written:
            writers = self._writers[cells_of(offsets, size, self.grain)]
            self._check(writers, stamps, "reads", "written")
            if not coherent:
                forbid(writers, "race", "the read-only cache may not show what this launch has written")
        self._reads.append((offsets, size, stamps))
        self._listed += len(offsets) + 64
        if self._listed > MOST_LISTED:
            self._note_reads()
        return self.data.view(chunk(size)).take(offsets >> (size.bit_length() - 1))

    def load_bulk(self, box: Hashable, cell_offsets: Callable[[], Values]) -> None:
        if self._written:
            writers = self._writers[cell_offsets() // self.grain].reshape(1, -1)
            self._check(writers, np.array([BULK_STAMP]), "reads", "written")
        self._bulk_reads[box] = cell_offsets

    def store(self, offsets: Values, values: Values, stamps: Values) -> bool:
        """Whether that changed anything."""
        size, grains = values.itemsize, self.data.view(chunk(self.grain))
        cells = cells_of(offsets, size, self.grain)
        values = values.view(grains.dtype).reshape(cells.shape)
        self._note_reads()
        if self._read:
            self._check(self._readers[cells], stamps, "writes", "read")
        changed = grains[cells] != values
        if self._written:
            self._check(self._writers[cells] * changed, stamps, "writes another value to", "written")
        grains[cells] = values
        if np.count_nonzero(overwritten := grains[cells] != values):
            reason = f"threads write different values to one place in {self.space} memory"
            raise Fault("race", reason, int(np.nonzero(overwritten)[0][0]))
        if self.space == "global":
            self._claim(cells, stamps[:, None])
        else:
            _note(self._writers, cells, stamps[:, None])
        self._written = True
        return bool(np.count_nonzero(changed))

    def _claim(self, cells: Values, stamps: Values) -> None:
        """Notes the writers of `cells`, and raises a fault if one has another: a thread, or a bulk copy."""
        earlier = self._writers[cells]
        others = earlier * ((earlier ^ stamps) & ~EPOCH_BITS != 0)
        if not np.count_nonzero(others):
            # Of lanes that share a cell, only one leaves its stamp.
            self._writers[cells] = noted = np.where(stamps == BULK_STAMP, SEVERAL_BLOCKS, stamps)
            kept = self._writers[cells]
            others = kept * (kept != noted)
        if np.count_nonzero(others):
            lane, cell = np.argwhere(others)[0]
            reason = f"this is a second writer of global memory that is written by {_who(int(others[lane, cell]))}"
            raise Fault("race", reason, int(lane))

    def _note_reads(self) -> None:
        for offsets, size, stamps in self._reads:
            _note(self._readers, cells_of(offsets, size, self.grain), stamps[:, None])
        for cell_offsets in self._bulk_reads.values():
            self._readers[cell_offsets() // self.grain] = SEVERAL_BLOCKS
        self._read |= bool(self._reads or self._bulk_reads)
        self._reads, self._listed, self._bulk_reads = [], 0, {}

    def _check(self, earlier: Values, stamps: Values, does: str, was: str) -> None:
        if np.count_nonzero(unordered := _unordered(earlier, stamps[:, None])):
            lane, cell = np.argwhere(unordered)[0]
            who = _who(int(earlier[lane, cell]))
            raise Fault("race", f"this {does} {self.space} memory {was} by {who}, with no barrier between", int(lane))
