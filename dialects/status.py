"""The registers of hw/common/status.sv, which the host reads after a run of either core."""

from enum import IntEnum


class Status(IntEnum):
    """A core's own tallies follow BYTES_WRITTEN, and its counter for each cause starts at CAUSES."""

    CYCLES = 0
    FAULT = 1
    FAULT_PLACE = 2
    BYTES_READ = 3
    BYTES_WRITTEN = 4
    TALLIES = 5
    CAUSES = 16
