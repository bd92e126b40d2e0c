"""Runs a memory image on the core's RTL, and reads its status registers."""

from accy.backends.probes import NO_PROBES, Probes
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.models import Design
from accy.backends.verilator.simulator import PortTiming, simulate
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import WORD_BYTES
from accy.dialects.tpu.timing import InstructionStream
from accy.support.dtypes import Array

PACKAGES = ("common/float_pkg.sv", "common/function_tables_pkg.sv", "tpu/tpu_isa_pkg.sv", "tpu/tpu_pkg.sv")


def design(hardware: Hardware) -> Design:
    parameters = {
        "Array": hardware.array,
        "ScratchpadKib": hardware.scratchpad_kib,
        "AccumulatorKib": hardware.accumulator_kib,
        "BusBytes": hardware.bus_bytes,
        "Outstanding": hardware.outstanding,
    }
    return Design("tpu/tpu_core.sv", PACKAGES, parameters)


def run_core(
    memory: Array,
    stream: InstructionStream,
    hardware: Hardware,
    expected_cycles: int,
    *,
    stall_percent: int = 0,
    seed: int = 0,
    probes: Probes = NO_PROBES,
) -> Counters:
    """Runs the core on `memory`, with the port stalled in `stall_percent` of cycles.

    The result's `events` are the finish times of each unit's instructions, followed by each unit's start times.
    """
    port = PortTiming(hardware.latency, stall_percent, seed)
    boot = stream.boot_word * WORD_BYTES, stream.boot_words
    return simulate(design(hardware), memory, boot, port, expected_cycles, probes=probes)
