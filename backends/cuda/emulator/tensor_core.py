"""Tracks the registers that a warpgroup's in-flight `wgmma`s use, and converts between fragments and matrices."""

from dataclasses import dataclass

import numpy as np

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.floats import canonical
from accy.backends.cuda.emulator.lanes import WARPGROUP, Values

ROWS = 64


def _stacked(registers: list[Values], slots: tuple[int, ...]) -> Values:
    stack = np.empty((len(slots), WARPGROUP), np.uint32)
    for row, slot in enumerate(slots):
        stack[row] = registers[slot]
    return stack


def a_fragment(registers: list[Values], slots: tuple[int, ...]) -> Values:
    """The A matrix, 64 rows of eight words, from its fragments. A warp has 16 rows, and a quad of lanes shares one."""
    # The axes before the transpose: (right half, lower rows, warp, row, lane).
    return _stacked(registers, slots).reshape(2, 2, 4, 8, 4).transpose(2, 1, 3, 0, 4).reshape(ROWS, 8)


@dataclass
class Accumulator:
    """An accumulator as a matrix. Its registers are stale until the matrix is written back to them."""

    slots: tuple[int, ...]
    matrix: Values
    # The time of the last `wgmma` on the accumulator.
    time: int = 0


class TensorCore:
    """One warpgroup's `wgmma` state. Time counts the `wgmma`s issued."""

    def __init__(self) -> None:
        self.issued = self.finished = 0
        self.commits: list[int] = []
        self._accumulators: dict[int, Accumulator] = {}
        self._operand_until: dict[int, int] = {}
        self._ever_fenced = False
        self._read_since_fence: set[int] = set()
        self._written_since_fence: set[int] = set()

    def fence(self) -> None:
        self._ever_fenced = True
        self._read_since_fence.clear()
        self._written_since_fence.clear()

    def wait(self, pending: int) -> None:
        if len(self.commits) > pending:
            self.finished = self.commits[-pending - 1]
            del self.commits[: len(self.commits) - pending]

    def touch(self, registers: list[Values], reads: list[int], writes: list[int]) -> None:
        """Checks for hazards, and writes accumulators back, before another instruction uses these registers."""
        for slot in reads:
            self._write_back(registers, slot, "read before completion")
        for slot in writes:
            self._write_back(registers, slot, "race")
            if self._operand_until.get(slot, 0) > self.finished:
                raise Fault("race", "this writes a register that an unfinished wgmma reads as A")
        self._read_since_fence.update(reads)
        self._written_since_fence.update(writes)

    def issue(self, registers: list[Values], slots: tuple[int, ...], operand: tuple[int, ...]) -> Values:
        """Issues a `wgmma` with accumulator registers `slots` and A registers `operand`.

        Returns the matrix to add to.
        """
        if not self._ever_fenced:
            raise Fault("missing wgmma fence", "no wgmma.fence comes before the first wgmma")
        written, read = self._written_since_fence, self._read_since_fence
        if not (written.isdisjoint(operand) and (not (written or read) or (written | read).isdisjoint(slots))):
            raise Fault("missing wgmma fence", "a register of this wgmma has been used since the last wgmma.fence")
        self.issued += 1
        for slot in operand:
            self._write_back(registers, slot, "read before completion")
            self._operand_until[slot] = self.issued
        accumulator = self._accumulators.get(slots[0])
        if not accumulator or accumulator.slots != slots:
            self.touch(registers, [], list(slots))
            written.difference_update(slots)
            # The axes before the transpose: (eight columns, lower rows, odd column, warp, row, lane).
            fragments = _stacked(registers, slots).view(np.float32).reshape(-1, 2, 2, 4, 8, 4)
            accumulator = Accumulator(slots, fragments.transpose(3, 1, 4, 0, 5, 2).reshape(ROWS, -1))
            self._accumulators.update(dict.fromkeys(slots, accumulator))
        accumulator.time = self.issued
        return accumulator.matrix

    def _write_back(self, registers: list[Values], slot: int, kind: str) -> None:
        if not (accumulator := self._accumulators.get(slot)):
            return
        if accumulator.time > self.finished:
            raise Fault(kind, "this uses the accumulator of a wgmma that no wgmma.wait_group has waited for")
        fragments = canonical(accumulator.matrix).reshape(4, 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4)
        for held, values in zip(accumulator.slots, fragments.reshape(-1, WARPGROUP), strict=True):
            registers[held] = values
            del self._accumulators[held]
