"""Global memory: the heap, and the ranges of it that one launch may access."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from accy.backends.cuda.emulator.epochs import RaceCheckedMemory, chunk
from accy.backends.cuda.emulator.faults import Fault, check_aligned
from accy.backends.cuda.emulator.lanes import Values
from accy.backends.cuda.machine import Bytes, Pointer

FIRST_ADDRESS = 0x7F12_3400_0000
# The gap between allocations, so that a stray access lands in none.
GAP = 1 << 32


def random_bytes(random: np.random.Generator, size: int) -> Bytes:
    return random.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Heap:
    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._next = random, FIRST_ADDRESS
        self._allocations: dict[int, tuple[int, Bytes]] = {}

    def allocate(self, size: int) -> int:
        address = self._next
        self._next += round_up(size, 256) + GAP + 256
        self._allocations[address] = size, random_bytes(self._random, round_up(size, 16))
        return address

    def free(self, address: int) -> None:
        if self._allocations.pop(address, None) is None:
            raise Fault("out of bounds", f"no allocation starts at {address:#x}")

    def lines(self, address: int, size: int) -> Bytes:
        """The whole 16-byte lines that hold a range."""
        for start, (length, data) in self._allocations.items():
            if start <= address and address + size <= start + length:
                return data[(address - start) // 16 * 16 : round_up(address - start + size, 16)]
        raise Fault("out of bounds", f"no allocation holds {size} bytes at {address:#x}")

    def exactly(self, address: int, size: int) -> Bytes:
        return self.lines(address, size)[address % 16 :][:size]


class Range(NamedTuple):
    start: int
    end: int
    memory: RaceCheckedMemory

    @property
    def origin(self) -> int:
        """The address of the memory's first byte."""
        return self.start // 16 * 16


class ArgumentMemory:
    """The ranges of a launch's arguments. Those that overlap count as one, so that races between them are seen."""

    def __init__(self, heap: Heap, pointers: Iterable[Pointer], granularity: int) -> None:
        spans: list[list[int]] = []
        for address, size in sorted(pointer for pointer in pointers if pointer.size):
            if spans and address < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], address + size)
            else:
                spans.append([address, address + size])
        self._starts = [start for start, _ in spans]
        self._ranges = [
            Range(start, end, RaceCheckedMemory(heap.lines(start, end - start), granularity, "global"))
            for start, end in spans
        ]

    def holding(self, address: int, size: int) -> Range | None:
        index = bisect_right(self._starts, address) - 1
        return self._ranges[index] if index >= 0 and address + size <= self._ranges[index].end else None

    def load(self, addresses: Values, size: int, stamps: Values, coherent: bool) -> Values:
        values = np.empty(len(addresses), chunk(size))
        for memory, lanes, offsets in self._parts(addresses, size):
            values[lanes] = memory.load(offsets, size, stamps[lanes], coherent)
        return values

    def store(self, addresses: Values, values: Values, stamps: Values) -> bool:
        """Stores the values, and returns True if memory changed."""
        changed = False
        for memory, lanes, offsets in self._parts(addresses, values.itemsize):
            changed |= memory.store(offsets, values[lanes], stamps[lanes])
        return changed

    def _parts(self, addresses: Values, size: int) -> Iterator[tuple[RaceCheckedMemory, slice | Values, Values]]:
        check_aligned(addresses, size)
        lowest = int(addresses.min())
        if only := self.holding(lowest, int(addresses.max()) - lowest + size):
            yield only.memory, slice(None), addresses.view(np.int64) - only.origin
            return
        inside = [(addresses >= start) & (addresses <= end - size) for start, end, _ in self._ranges]
        if (outside := np.flatnonzero(sum(inside, np.zeros(len(addresses))) == 0)).size:
            raise Fault("out of bounds", self._describe(int(addresses[outside[0]]), size), int(outside[0]))
        for part, lanes in zip(self._ranges, inside, strict=True):
            if lanes.any():
                yield part.memory, lanes, addresses[lanes].view(np.int64) - part.origin

    def _describe(self, address: int, size: int) -> str:
        reason = f"{size} bytes at {address:#x} lie in none of the arguments"
        if not self._ranges:
            return reason
        start, end, _ = min(self._ranges, key=lambda part: min(abs(address - part.start), abs(address - part.end)))
        return f"{reason}; that is at {address - start} in the nearest, which has {end - start} bytes"
