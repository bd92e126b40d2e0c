"""Runs a memory image on the core's RTL, and reads its status registers."""

from dataclasses import dataclass

from accy.backends.verilator.models import Design
from accy.backends.verilator.simulator import PortTiming, simulate
from accy.dialects.status import Status
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import WORD_BYTES, Cause, Fault, Unit
from accy.dialects.tpu.timing import Stream
from accy.support.dtypes import Array

PACKAGES = ("tpu/tpu_isa_pkg.sv", "tpu/tpu_pkg.sv")


def design(hardware: Hardware) -> Design:
    parameters = {
        "Array": hardware.array,
        "ScratchpadKib": hardware.scratchpad_kib,
        "AccumulatorKib": hardware.accumulator_kib,
        "BusBytes": hardware.bus_bytes,
        "Outstanding": hardware.outstanding,
    }
    return Design("tpu/tpu_core.sv", PACKAGES, parameters)


@dataclass(frozen=True)
class Counters:
    cycles: int
    bytes_read: int
    bytes_written: int
    causes: dict[Cause, int]
    fault: Fault
    fault_word: int
    # For each unit, the cycle by which each of its instructions had finished.
    finishes: dict[Unit, Array]


def run_core(
    memory: Array,
    stream: Stream,
    hardware: Hardware,
    expected_cycles: int,
    *,
    stall_percent: int = 0,
    seed: int = 0,
) -> Counters:
    """Changes `memory` as the program does. With `stall_percent`, the port refuses that share of cycles."""
    port = PortTiming(hardware.latency, stall_percent, seed)
    boot = stream.boot_word * WORD_BYTES, stream.boot_words
    status, events = simulate(design(hardware), memory, boot, port, expected_cycles)
    return Counters(
        status[Status.CYCLES],
        status[Status.BYTES_READ],
        status[Status.BYTES_WRITTEN],
        {cause: status[Status.CAUSES + cause] for cause in Cause},
        Fault(status[Status.FAULT]),
        status[Status.FAULT_PLACE],
        {unit: events[unit] for unit in Unit},
    )
