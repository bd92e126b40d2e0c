"""Checks of the RTL itself: `lint` with Verilator; `synth`, `costs` and `cells [SIZE ...]` with Yosys."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from accy.backends.gpu import core as gpu
from accy.backends.tpu import core as tpu
from accy.backends.verilator.models import Design
from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.tpu.hardware import FPGA
from accy.dialects.tpu.hardware import Hardware as Tpu

LINTED = (
    Tpu(),
    FPGA,
    Tpu(array=4, scratchpad_kib=4, accumulator_kib=1, bus_bytes=64),
    Tpu(array=8, scratchpad_kib=19, accumulator_kib=3, bus_bytes=4, latency=1000),
    Tpu(
        array=32, scratchpad_kib=4096, accumulator_kib=1024, bus_bytes=32, depthwise=0, vector_cycles=2, vector_ports=2
    ),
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
)
# Enough to tell constants, and too little to take a bit out of a memory.
ELABORATION_STEPS = ("opt_expr", "opt_clean", "memory_collect")
# Modules whose instances are all alike.
REPEATED = ("tpu_pe", "tpu_lane")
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
        cells, memories = _yosys(hardware, YOSYS_STEPS, "stat", "dump t:$mem_v2")
        print(cells)
        for name, setting in _memories(memories).items():
            print(f"{name}: {setting['SIZE']} x {setting['WIDTH']} bits")
            ports = setting["RD_PORTS"], setting["WR_PORTS"], setting["RD_CLK_ENABLE"]
            if int(setting["SIZE"]) > REGISTER_FILE_WORDS and ports != ("1", "1", "1'1"):
                sys.exit(f"error: {name} does not have one synchronous read port and one write port")
        print(f"Yosys synthesised {design(hardware).top}, {hardware.settings}, with no latch.", flush=True)


def costs() -> None:
    """Checks accy-sweep's counts of multipliers and memory bits against what the RTL instantiates."""
    for hardware in LINTED:
        products, memories = _yosys(hardware, ELABORATION_STEPS, "dump t:$mul", "dump t:$mem_v2")
        # An operand that names no wire is a constant.
        operands = (re.findall(r"connect \\[AB] (.*)", cell) for cell in products.split("cell $mul ")[1:])
        multipliers = sum(all(re.search(r"[$\\]", operand) for operand in pair) for pair in operands)
        bits = sum(
            int(setting["SIZE"]) * int(setting["WIDTH"])
            for name, setting in _memories(memories).items()
            if name.endswith(("lines_q", "entries_q"))
        )
        print(f"{multipliers:,} multipliers and {bits:,} bits in SRAMs and FIFOs: {hardware.settings}", flush=True)
        if (multipliers, bits) != (hardware.multipliers, hardware.memory_bits):
            sys.exit(f"error: hardware.py counts {hardware.multipliers:,} and {hardware.memory_bits:,}")


def cells(*sizes: str) -> None:
    """Prints the table of cell counts in docs/SWEEPS.md."""
    print("| `array` | Multipliers | Cells | Flip-flops among them |\n|---|---|---|---|", flush=True)
    for size in sizes or Tpu.legal["array"]:
        hardware = Tpu(array=int(size))
        # The front end makes a module for each instance. One of each kind is enough to synthesise.
        modules = _yosys(hardware, (), "ls", flat=False)[0].split()
        firsts = {kind: next(name for name in modules if name.startswith(f"{kind}$")) for kind in REPEATED}
        steps = [f"chtype -set {first} t:{kind}$*" for kind, first in firsts.items()]
        (stat,) = _yosys(hardware, [*steps, *YOSYS_STEPS], "stat -json", flat=False)
        counts = json.loads(stat)["design"]["num_cells_by_type"]
        gates = sum(count for kind, count in counts.items() if kind.startswith("$_"))
        flops = sum(count for kind, count in counts.items() if "DFF" in kind)
        print(f"| {size} | {hardware.multipliers:,} | {gates:,} | {flops:,} |", flush=True)


def _yosys(hardware: Tpu | Gpu, steps: Sequence[str], *queries: str, flat: bool = True) -> list[str]:
    """Runs the Yosys commands `steps` on the core, and returns what each of `queries` then prints."""
    core, log = design(hardware), Path("build/yosys.log").resolve()
    log.parent.mkdir(exist_ok=True)
    modules = [str(path.relative_to(core.root)) for path in core.sources() if path.suffix == ".sv"]
    files = dict.fromkeys([*core.packages, *modules])
    settings = " ".join(f"-G {name}={value}" for name, value in core.parameters.items())
    flags = "--ignore-assertions" + " --keep-hierarchy" * (not flat)
    read = f"read_slang {flags} --top {Path(core.top).stem} {settings} {' '.join(files)}"
    with tempfile.TemporaryDirectory() as folder:
        asked = [f"tee -q -o {folder}/{number} {query}" for number, query in enumerate(queries)]
        subprocess.run(["yosys", "-q", "-l", log, "-p", "; ".join([read, *steps, *asked])], cwd=core.root, check=True)
        return [Path(folder, str(number)).read_text() for number in range(len(queries))]


def _memories(dump: str) -> dict[str, dict[str, str]]:
    """The parameters of each memory in a Yosys dump, by the memory's name."""
    return {
        cell.split()[0]: dict(re.findall(r"parameter (?:signed )?\\(\w+) (\S+)", cell))
        for cell in dump.split("cell $mem_v2 ")[1:]
    }


if __name__ == "__main__":
    checks: dict[str, Callable[..., None]] = {"lint": lint, "synth": synth, "costs": costs, "cells": cells}
    try:
        checks[sys.argv[1]](*sys.argv[2:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
