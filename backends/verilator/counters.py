"""What the host reads after a run of either core: the registers of hw/common/status.sv, and the harness's logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from accy.backends.probes import Steps
from accy.backends.reports import KernelReport, Report
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array

STATUS_REGISTERS = 32
FIRST_CORE_COUNTER, FIRST_CAUSE = 5, 16
LOGS = 10
ACTIVITY_BITS, CAUSE_BITS = 16, 4
# The faults that hw/common/device_shell.sv raises, by their name in either core's `Fault`.
HOST_FAULTS = {
    "BAD_BASE": "the core refused its memory, which must be whole bus beats at an aligned base, and end within 4 GiB",
    "ABORTED": "the run was aborted",
}


@dataclass(frozen=True)
class Counters:
    cycles: int
    fault: int
    fault_address: int
    bytes_read: int
    bytes_written: int
    # The core-specific counters, and the cycle count of each cause.
    core_counters: Sequence[int]
    causes: Sequence[int]
    # An array for each bit of `events_o`: the cycle count at each of its pulses.
    events: Sequence[Array]
    # The last two are logged only for a timeline. Each change of `activity_o`, as cycle << ACTIVITY_BITS | value.
    activity: Array
    # A row for each cycle with an event: the cycle, and the bytes read and written by then.
    traffic: Array

    @staticmethod
    def of(status: Sequence[int], logs: Sequence[Array]) -> "Counters":
        cycles, fault, fault_address, read, written = status[:FIRST_CORE_COUNTER]
        core_counters, causes = status[FIRST_CORE_COUNTER:FIRST_CAUSE], status[FIRST_CAUSE:]
        *events, activity, traffic = logs
        return Counters(
            cycles, fault, fault_address, read, written, core_counters, causes, events, activity, traffic.reshape(-1, 3)
        )

    def require_no_host_fault(self, faults: type[IntEnum]) -> None:
        """Raises the fault, if it is the host's doing and no instruction's."""
        if message := HOST_FAULTS.get(faults(self.fault).name):
            raise CheckError(message)

    def cause_steps(self) -> Steps:
        return self._steps(self.activity % (1 << CAUSE_BITS))

    def activity_steps(self) -> Steps:
        """The bits of `activity_o` above the cause, over time. The SIMT core reports its running warp there."""
        return self._steps(self.activity % (1 << ACTIVITY_BITS) >> CAUSE_BITS)

    def _steps(self, values: Array) -> Steps:
        return Steps(np.append(self.activity >> ACTIVITY_BITS, self.cycles), values).merged()

    def with_breakdown(self, report: Report, causes: type[IntEnum]) -> Report:
        """Adds to each layer of `report` the bytes moved and the cycles by cause during that layer."""
        boundaries = np.cumsum([0, *(layer["cycles"] for layer in report["layers"])])
        steps = self.cause_steps()
        by_cause = {cause.name.lower(): np.diff(steps.cycles_before(cause, boundaries)) for cause in causes}
        traffic = np.vstack([[0, 0, 0], self.traffic, [self.cycles, self.bytes_read, self.bytes_written]])
        read, written = np.diff(traffic[np.searchsorted(traffic[:, 0], boundaries, "right") - 1, 1:], axis=0).T.tolist()
        shares = (
            KernelReport(
                bytes_read=read[index],
                bytes_written=written[index],
                cycles_by_cause={name: int(cycles[index]) for name, cycles in by_cause.items()},
            )
            for index in range(len(read))
        )
        return report | {"layers": [layer | share for layer, share in zip(report["layers"], shares, strict=True)]}

    def report(self, causes: type[IntEnum]) -> Report:
        return {
            "cycles": self.cycles,
            "bytes_read": self.bytes_read,
            "bytes_written": self.bytes_written,
            "cycles_by_cause": {cause.name.lower(): self.causes[cause] for cause in causes},
        }
