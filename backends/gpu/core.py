"""Runs a memory image on the core's RTL, and reads its status registers."""

from dataclasses import dataclass

from accy.backends.verilator.models import Design
from accy.backends.verilator.simulator import PortTiming, simulate
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Cause, Fault
from accy.dialects.simt.timing import Outcome
from accy.dialects.status import Status
from accy.support.dtypes import Array

PACKAGES = ("gpu/gpu_isa_pkg.sv", "gpu/gpu_pkg.sv")


def design(hardware: Hardware) -> Design:
    parameters = {
        "Lanes": hardware.lanes,
        "Warps": hardware.warps,
        "Registers": hardware.registers,
        "SharedKib": hardware.shared_kib,
        "BusBytes": hardware.bus_bytes,
        "Outstanding": hardware.outstanding,
    }
    return Design("gpu/gpu_core.sv", PACKAGES, parameters)


@dataclass(frozen=True)
class Counters:
    outcome: Outcome
    bytes_read: int
    bytes_written: int
    causes: dict[Cause, int]
    fault: Fault
    fault_address: int
    # The cycle by which each kernel had finished.
    finishes: list[int]


def run_core(
    memory: Array,
    boot: tuple[int, int],
    hardware: Hardware,
    port: PortTiming,
    expected_cycles: int,
    *,
    patient: bool,
) -> Counters:
    """`boot` is the first kernel's address and its length in chunks. Changes `memory` as the program does."""
    status, events = simulate(design(hardware), memory, boot, port, expected_cycles, patient=patient)
    return Counters(
        Outcome(status[Status.CYCLES], *status[Status.TALLIES : Status.TALLIES + 3]),
        status[Status.BYTES_READ],
        status[Status.BYTES_WRITTEN],
        {cause: status[Status.CAUSES + cause] for cause in Cause},
        Fault(status[Status.FAULT]),
        status[Status.FAULT_PLACE],
        events[0].tolist(),
    )
