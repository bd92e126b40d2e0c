"""The state of an mbarrier."""

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import Values

MOST_COUNT = (1 << 20) - 1


class Mbarrier:
    def __init__(self, agent: int, expected: int, born: int, clock: Values) -> None:
        if not 1 <= expected <= MOST_COUNT:
            raise Fault("bad mbarrier", f"it cannot expect {expected} arrivals")
        self.agent, self.expected, self.born = agent, expected, born
        self.valid = True
        self.phase, self.pending, self.bytes = 0, expected, 0
        # What all arrivals so far have released, and what those of completed phases have.
        self.arriving, self.completed = clock, clock.copy()

    @property
    def phase_end(self) -> int:
        """The time, of the mbarrier as an agent, at which the current phase is over."""
        return self.born + self.phase + 1

    def update(self, arrivals: int = 0, expected_bytes: int = 0) -> None:
        self.pending -= arrivals
        self.bytes += expected_bytes
        if self.pending < 0:
            raise Fault("bad mbarrier", f"more than the {self.expected} arrivals that a phase expects")
        if abs(self.bytes) > MOST_COUNT:
            raise Fault("bad mbarrier", f"it cannot count {self.bytes} bytes")
        if self.pending == self.bytes == 0:
            self.arriving[self.agent] = self.phase_end
            self.completed = self.arriving.copy()
            self.phase, self.pending = self.phase + 1, self.expected
