"""Checks of the RTL itself: `lint` with Verilator, or `synth` with Yosys."""

import re
import subprocess
import sys
from pathlib import Path

from accy.backends.gpu import core as gpu
from accy.backends.tpu import core as tpu
from accy.backends.verilator.models import Design
from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.tpu.hardware import Hardware as Tpu

LINTED = (
    Tpu(),
    Tpu(array=4, scratchpad_kib=4, accumulator_kib=1, bus_bytes=64),
    Tpu(array=8, scratchpad_kib=19, accumulator_kib=3, bus_bytes=4, latency=1000),
    Tpu(array=32, scratchpad_kib=4096, accumulator_kib=1024, bus_bytes=32),
    Gpu(),
    Gpu(lanes=4, warps=1, registers=12, shared_kib=1, bus_bytes=64),
    Gpu(lanes=8, warps=7, registers=19, shared_kib=3, bus_bytes=4, latency=1000),
    Gpu(lanes=32, warps=32, registers=64, shared_kib=256, bus_bytes=8),
)
SYNTHESISED = (Tpu(array=4), Gpu(lanes=4, warps=4, registers=16, shared_kib=1))
# Memories stay whole, as they would go to an SRAM compiler. Everything else becomes gates.
YOSYS_STEPS = (
    # Looking for arithmetic to share across the float units is very slow, and does not bear on these checks.
    "synth -noshare -run begin:fine",
    # Yosys reads a decoder's case statement as a ROM.
    "memory_map -rom-only",
    "opt -fast -full",
    "techmap",
    "opt -fast",
    "abc",
    "opt_clean",
    "check -assert",
    "select -assert-none t:$*latch* t:$_*LATCH* t:$sr t:$_SR_*",
    "tee -o {folder}/cells.txt stat",
    "tee -q -o {folder}/memories.txt dump t:$mem_v2",
)
# Anything deeper than a register file has to be a real SRAM.
REGISTER_FILE_WORDS = 16


def design(hardware: Tpu | Gpu) -> Design:
    return tpu.design(hardware) if isinstance(hardware, Tpu) else gpu.design(hardware)


def lint() -> None:
    for hardware in LINTED:
        core = design(hardware)
        print("verilator --lint-only -Wall:", hardware, flush=True)
        subprocess.run(
            ["verilator", "--lint-only", "-Wall", *core.verilator_arguments(), core.top],
            cwd=core.root,
            check=True,
        )


def synth() -> None:
    for hardware in SYNTHESISED:
        _synthesise(hardware)


def _synthesise(hardware: Tpu | Gpu) -> None:
    core, folder = design(hardware), Path("build").resolve()
    folder.mkdir(exist_ok=True)
    modules = [str(path.relative_to(core.root)) for path in core.sources() if path.suffix == ".sv"]
    files = dict.fromkeys([*core.packages, *modules])
    settings = " ".join(f"-G {name}={value}" for name, value in core.parameters.items())
    read = f"read_slang --ignore-assertions --top {Path(core.top).stem} {settings} {' '.join(files)}"
    script = "; ".join([read, *(step.format(folder="../build") for step in YOSYS_STEPS)])
    subprocess.run(["yosys", "-q", "-l", str(folder / "yosys.log"), "-p", script], cwd=core.root, check=True)
    print((folder / "cells.txt").read_text())
    for cell in (folder / "memories.txt").read_text().split("cell $mem_v2 ")[1:]:
        name, setting = cell.split()[0], dict(re.findall(r"parameter (?:signed )?\\(\w+) (\S+)", cell))
        print(f"{name}: {setting['SIZE']} x {setting['WIDTH']} bits")
        ports = setting["RD_PORTS"], setting["WR_PORTS"], setting["RD_CLK_ENABLE"]
        if int(setting["SIZE"]) > REGISTER_FILE_WORDS and ports != ("1", "1", "1'1"):
            sys.exit(f"error: {name} does not have one synchronous read port and one write port")
    print(f"Yosys synthesised {core.top}, {hardware.settings}, with no latch.")


if __name__ == "__main__":
    try:
        {"lint": lint, "synth": synth}[sys.argv[1]]()
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
