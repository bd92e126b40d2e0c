"""The SIMT core's RTL design, with the Verilog parameters for some `--hw` settings."""

from accy.backends.verilator.models import Design
from accy.dialects.simt.hardware import Hardware

PACKAGES = ("common/float_pkg.sv", "gpu/gpu_isa_pkg.sv", "gpu/gpu_pkg.sv", "gpu/gpu_float_pkg.sv")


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
