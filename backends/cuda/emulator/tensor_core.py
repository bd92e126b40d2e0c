"""Which registers a warpgroup's wgmma operations hold, and how a matrix is spread over its threads."""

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


def left_operand(registers: list[Values], slots: tuple[int, ...]) -> Values:
    """64 rows of eight words. A warp has 16 rows, and four neighbouring lanes share one."""
    # From (right half, lower rows, warp, row, lane).
    return _stacked(registers, slots).reshape(2, 2, 4, 8, 4).transpose(2, 1, 3, 0, 4).reshape(ROWS, 8)


@dataclass
class Accumulator:
    """While it exists, it stands in for its registers."""

    slots: tuple[int, ...]
    matrix: Values
    # The last operation on it.
    time: int = 0


class TensorCore:
    """Times count operations."""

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

    def wait(self, left: int) -> None:
        if len(self.commits) > left:
            self.finished = self.commits[-left - 1]
            del self.commits[: len(self.commits) - left]

    def touch(self, registers: list[Values], reads: list[int], writes: list[int]) -> None:
        """Before any other instruction uses these registers."""
        for slot in reads:
            self._give_back(registers, slot, "read before completion")
        for slot in writes:
            self._give_back(registers, slot, "race")
            if self._operand_until.get(slot, 0) > self.finished:
                raise Fault("race", "this writes a register that an unfinished wgmma reads as A")
        self._read_since_fence.update(reads)
        self._written_since_fence.update(writes)

    def issue(self, registers: list[Values], slots: tuple[int, ...], operand: tuple[int, ...]) -> Values:
        """The matrix to add to, for an operation with these registers as its accumulator and as A."""
        if not self._ever_fenced:
            raise Fault("missing wgmma fence", "no wgmma.fence comes before the first wgmma")
        written, read = self._written_since_fence, self._read_since_fence
        if not (written.isdisjoint(operand) and (not (written or read) or (written | read).isdisjoint(slots))):
            raise Fault("missing wgmma fence", "a register of this wgmma has been used since the last wgmma.fence")
        self.issued += 1
        for slot in operand:
            self._give_back(registers, slot, "read before completion")
            self._operand_until[slot] = self.issued
        accumulator = self._accumulators.get(slots[0])
        if not accumulator or accumulator.slots != slots:
            self.touch(registers, [], list(slots))
            written.difference_update(slots)
            # From (eight columns, lower rows, odd column, warp, row, lane).
            spread = _stacked(registers, slots).view(np.float32).reshape(-1, 2, 2, 4, 8, 4)
            accumulator = Accumulator(slots, spread.transpose(3, 1, 4, 0, 5, 2).reshape(ROWS, -1))
            self._accumulators.update(dict.fromkeys(slots, accumulator))
        accumulator.time = self.issued
        return accumulator.matrix

    def _give_back(self, registers: list[Values], slot: int, kind: str) -> None:
        if not (accumulator := self._accumulators.get(slot)):
            return
        if accumulator.time > self.finished:
            raise Fault(kind, "this uses the accumulator of a wgmma that no wgmma.wait_group has waited for")
        spread = canonical(accumulator.matrix).reshape(4, 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4)
        for held, values in zip(accumulator.slots, spread.reshape(-1, WARPGROUP), strict=True):
            registers[held] = values
            del self._accumulators[held]
