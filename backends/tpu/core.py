"""Runs a memory image on the core's RTL, and reads its status registers."""

from accy.backends.base import PLAIN_HOST, Host
from accy.backends.probes import NO_PROBES, Probes
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.models import Design
from accy.backends.verilator.simulator import jobs_for, simulate
from accy.dialects.tpu.hardware import FPGA, Hardware
from accy.dialects.tpu.isa import WORD_BYTES
from accy.dialects.tpu.timing import InstructionStream
from accy.support.dtypes import Array

PACKAGES = ("common/float_pkg.sv", "common/function_tables_pkg.sv", "tpu/tpu_isa_pkg.sv", "tpu/tpu_pkg.sv")


def design(hardware: Hardware) -> Design:
    parameters = {
        "Array": hardware.array,
        "ScratchpadKib": hardware.scratchpad_kib,
        "AccumulatorKib": hardware.accumulator_kib,
        "Depthwise": hardware.depthwise,
        "VectorCycles": hardware.vector_cycles,
        "VectorPorts": hardware.vector_ports,
        "BusBytes": hardware.bus_bytes,
        "Outstanding": hardware.outstanding,
    }
    # The FPGA's core is simulated as it is synthesised, without the RTL's shortcuts for the simulator.
    return Design("tpu/tpu_core.sv", PACKAGES, parameters, defines=("SYNTHESIS",) * (hardware == FPGA))


def run_core(
    memory: Array,
    stream: InstructionStream,
    hardware: Hardware,
    expected_cycles: int,
    host: Host = PLAIN_HOST,
    *,
    probes: Probes = NO_PROBES,
) -> Counters:
    """Runs the core on `memory`.

    The result's `events` are the finish times of each unit's instructions, followed by each unit's start times.
    """
    boot = stream.boot_word * WORD_BYTES, stream.boot_words
    jobs = jobs_for(host, memory, boot, expected_cycles)
    return simulate(design(hardware), jobs, hardware.latency, host, probes=probes)
