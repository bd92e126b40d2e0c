"""The state of an mbarrier."""

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import Values

MAX_COUNT = (1 << 20) - 1


class Mbarrier:
    def __init__(self, agent: int, expected: int, init_time: int, clock: Values) -> None:
        if not 1 <= expected <= MAX_COUNT:
            raise Fault("bad mbarrier", f"it cannot expect {expected} arrivals")
        self.agent, self.expected, self.init_time = agent, expected, init_time
        self.valid = True
        self.phase, self.pending, self.bytes = 0, expected, 0
        # The vector clocks that all arrivals so far have released, and that the completed phases have.
        self.arriving, self.completed = clock, clock.copy()

    @property
    def phase_end(self) -> int:
        """The time, on the mbarrier's own entry of a vector clock, at which the current phase completes."""
        return self.init_time + self.phase + 1

    def update(self, arrivals: int = 0, expected_bytes: int = 0) -> None:
        self.pending -= arrivals
        self.bytes += expected_bytes
        if self.pending < 0:
            raise Fault("bad mbarrier", f"more than the {self.expected} arrivals that a phase expects")
        if abs(self.bytes) > MAX_COUNT:
            raise Fault("bad mbarrier", f"it cannot count {self.bytes} bytes")
        if self.pending == self.bytes == 0:
            self.arriving[self.agent] = self.phase_end
            self.completed = self.arriving.copy()
            self.phase, self.pending = self.phase + 1, self.expected
