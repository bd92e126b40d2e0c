"""Race detection where only CTA-wide barriers order threads: in global memory, and in a batch's shared memory.

An access has a stamp: its CTA, the number of barriers that the CTA has passed (its epoch), and its thread. Shadow
memory keeps, for each cell, one stamp for its writers and one for its readers. Unordered accesses merge into a stamp
that stands for several.
"""

from collections.abc import Callable, Hashable
from functools import cache

import numpy as np

from accy.backends.cuda.emulator.faults import Fault, forbid
from accy.backends.cuda.emulator.lanes import UNSIGNED, Mask, Values
from accy.backends.cuda.machine import Bytes

EPOCH_SHIFT, BLOCK_SHIFT = 11, 35
EPOCH_BITS = (1 << BLOCK_SHIFT) - (1 << EPOCH_SHIFT)
SEVERAL_THREADS, SEVERAL_BLOCKS = (1 << EPOCH_SHIFT) - 1, -1
# The stamp of a bulk copy, which is ordered with nothing else in its launch, and is recorded as several CTAs.
BULK_STAMP = -1 << 62
# Reads are only logged, and reach shadow memory at the next write or when the log holds this many.
MAX_LOGGED_READS = 1 << 22


def stamp(blocks: Values, epochs: Values | int, threads: Values) -> Values:
    stamps: Values = (blocks.astype(np.int64) + 1) << BLOCK_SHIFT | epochs << EPOCH_SHIFT | threads
    return stamps


@cache
def chunk(size: int) -> np.dtype:
    """A NumPy type that moves `size` bytes as one element."""
    return UNSIGNED.get(8 * size, np.dtype(f"V{size}"))


def cells_of(offsets: Values, size: int, granularity: int) -> Values:
    """The indices of the shadow cells that the accesses touch, with a row for each access."""
    first = (offsets >> (granularity.bit_length() - 1))[:, None]
    return first if size <= granularity else first + np.arange(size // granularity)


def _unordered(earlier: Values, now: Values) -> Mask:
    difference = (earlier ^ now).view(np.uint64)
    same_epoch = (difference != 0) & (difference < 1 << EPOCH_SHIFT)
    unordered: Mask = same_epoch | ((difference >= 1 << BLOCK_SHIFT) & (earlier != 0))
    return unordered


def _merge(one: Values, other: Values) -> Values:
    return np.where((one ^ other) >> BLOCK_SHIFT == 0, one | SEVERAL_THREADS, SEVERAL_BLOCKS)


def _record(table: Values, cells: Values, stamps: Values) -> None:
    earlier = table[cells]
    recorded = np.where(_unordered(earlier, stamps), _merge(stamps, earlier), stamps)
    table[cells] = recorded
    # When several lanes share a cell, NumPy keeps the stamp of only one.
    kept = table[cells]
    if np.count_nonzero(lost := kept != recorded):
        cells, merged = cells[lost], _merge(recorded[lost], kept[lost])
        table[cells] = merged
        table[cells[merged == SEVERAL_BLOCKS]] = SEVERAL_BLOCKS


def _describe(mark: int) -> str:
    if mark == SEVERAL_BLOCKS:
        return "several blocks or a bulk copy"
    thread = mark & SEVERAL_THREADS
    return (
        f"{'several threads' if thread == SEVERAL_THREADS else f'thread {thread}'} of block {(mark >> BLOCK_SHIFT) - 1}"
    )


class RaceCheckedMemory:
    """Memory with shadow state for race detection. No store is smaller than `granularity`.

    A cell of global memory may have one writer in a launch, whatever the values and the barriers. Several threads may
    store the same value to a cell of shared memory.
    """

    def __init__(self, data: Bytes, granularity: int, space: str) -> None:
        self.data, self.granularity, self.space = data, granularity, space
        self._writers = np.zeros(len(data) // granularity, np.int64)
        self._readers = np.zeros(len(data) // granularity, np.int64)
        self._written = self._read = False
        self._reads: list[tuple[Values, int, Values]] = []
        self._logged = 0
        self._bulk_reads: dict[Hashable, Callable[[], Values]] = {}

    def all_ordered(self) -> None:
        """Forgets all accesses so far, because they happen before every later one."""
        self._written = self._read = False
        self._reads, self._logged = [], 0

    def load(self, offsets: Values, size: int, stamps: Values, coherent: bool = True) -> Values:
        if self._written:
            writers = self._writers[cells_of(offsets, size, self.granularity)]
            self._check(writers, stamps, "reads", "written")
            if not coherent:
                forbid(writers, "race", "the read-only cache may not show what this launch has written")
        self._reads.append((offsets, size, stamps))
        self._logged += len(offsets) + 64
        if self._logged > MAX_LOGGED_READS:
            self._record_reads()
        return self.data.view(chunk(size)).take(offsets >> (size.bit_length() - 1))

    def load_bulk(self, box: Hashable, cell_offsets: Callable[[], Values]) -> None:
        if self._written:
            writers = self._writers[cell_offsets() // self.granularity].reshape(1, -1)
            self._check(writers, np.array([BULK_STAMP]), "reads", "written")
        self._bulk_reads[box] = cell_offsets

    def store(self, offsets: Values, values: Values, stamps: Values) -> bool:
        """Stores the values, and returns True if memory changed."""
        size, granules = values.itemsize, self.data.view(chunk(self.granularity))
        cells = cells_of(offsets, size, self.granularity)
        values = values.view(granules.dtype).reshape(cells.shape)
        self._record_reads()
        if self._read:
            self._check(self._readers[cells], stamps, "writes", "read")
        changed = granules[cells] != values
        if self._written:
            self._check(self._writers[cells] * changed, stamps, "writes another value to", "written")
        granules[cells] = values
        if np.count_nonzero(overwritten := granules[cells] != values):
            reason = f"threads write different values to one address in {self.space} memory"
            raise Fault("race", reason, int(np.nonzero(overwritten)[0][0]))
        if self.space == "global":
            self._claim(cells, stamps[:, None])
        else:
            _record(self._writers, cells, stamps[:, None])
        self._written = True
        return bool(np.count_nonzero(changed))

    def _claim(self, cells: Values, stamps: Values) -> None:
        """Records the writers of `cells`, and raises a fault if a cell has another writer: a thread, or a bulk copy."""
        earlier = self._writers[cells]
        others = earlier * ((earlier ^ stamps) & ~EPOCH_BITS != 0)
        if not np.count_nonzero(others):
            # When several lanes share a cell, NumPy keeps the stamp of only one.
            self._writers[cells] = recorded = np.where(stamps == BULK_STAMP, SEVERAL_BLOCKS, stamps)
            kept = self._writers[cells]
            others = kept * (kept != recorded)
        if np.count_nonzero(others):
            lane, cell = np.argwhere(others)[0]
            reason = f"this is a second writer of global memory that is written by {_describe(int(others[lane, cell]))}"
            raise Fault("race", reason, int(lane))

    def _record_reads(self) -> None:
        for offsets, size, stamps in self._reads:
            _record(self._readers, cells_of(offsets, size, self.granularity), stamps[:, None])
        for cell_offsets in self._bulk_reads.values():
            self._readers[cell_offsets() // self.granularity] = SEVERAL_BLOCKS
        self._read |= bool(self._reads or self._bulk_reads)
        self._reads, self._logged, self._bulk_reads = [], 0, {}

    def _check(self, earlier: Values, stamps: Values, does: str, was: str) -> None:
        if np.count_nonzero(unordered := _unordered(earlier, stamps[:, None])):
            lane, cell = np.argwhere(unordered)[0]
            who = _describe(int(earlier[lane, cell]))
            raise Fault("race", f"this {does} {self.space} memory {was} by {who}, with no barrier between", int(lane))
