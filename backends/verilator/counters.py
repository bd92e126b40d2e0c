"""What the host reads after a run of either core: the registers of hw/common/status.sv, and its events."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from accy.backends.base import Report
from accy.support.dtypes import Array

STATUS_REGISTERS = 32
FIRST_TALLY, FIRST_CAUSE = 5, 16


@dataclass(frozen=True)
class Counters:
    cycles: int
    fault: int
    fault_place: int
    bytes_read: int
    bytes_written: int
    # Counters of the core's own.
    tallies: Sequence[int]
    causes: Sequence[int]
    # For each kind of event, the cycles by which it had happened.
    events: Sequence[Array]

    @staticmethod
    def of(status: Sequence[int], events: Sequence[Array]) -> "Counters":
        cycles, fault, place, read, written = status[:FIRST_TALLY]
        tallies, causes = status[FIRST_TALLY:FIRST_CAUSE], status[FIRST_CAUSE:]
        return Counters(cycles, fault, place, read, written, tallies, causes, events)

    def report(self, causes: type[IntEnum]) -> Report:
        return {
            "cycles": self.cycles,
            "bytes_read": self.bytes_read,
            "bytes_written": self.bytes_written,
            "cycles_by_cause": {cause.name.lower(): self.causes[cause] for cause in causes},
        }
