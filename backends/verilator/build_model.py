"""Builds one model with pyverilator, in the current folder.

The script runs in a process of its own, so that an interrupt can end it together with every compiler that it started.
"""

import json
import os
import sys
from pathlib import Path

from pyverilator import PyVerilator

SPEED = ["-O3", "--x-assign", "fast", "--x-initial", "unique"]
# Short functions are quick to optimise, but each file parses the model's header, of a megabyte, again.
SPLIT = ["--output-split-cfuncs", "12000", "--output-split", "60000"]
WAVES = ["--trace-structs", "--no-trace-params", "--trace-max-width", "1024"]
# conda-forge's Verilator brings a compiler whose libstdc++ is newer than the system's, which NumPy has already
# loaded. A model therefore links libstdc++ statically, if the compiler has a static one.
STATIC_LIBSTDCXX = (
    "$(if $(wildcard $(shell $(CXX) -print-file-name=libstdc++.a)),-static-libstdc++ -Xlinker --exclude-libs=ALL)"
)


def build(top: str, harness: str, arguments: list[str], library: str, wave: str | None) -> None:
    # pyverilator names the C++ class after the top file, and the harness knows every core as Vcore.
    Path("core.sv").write_text(f'`include "{top}"\n')
    os.environ["MAKEFLAGS"] = f"-j{os.cpu_count()} OPT_FAST=-O2 OPT_GLOBAL=-O1"
    # A compiler that is killed leaves its temporary files, so they go where they will be removed.
    os.environ["TMPDIR"] = str(Path.cwd())
    traced = [*WAVES, "sim/waves.vlt"] if wave else ["sim/no_trace.vlt"]
    PyVerilator.build(
        "core.sv",
        preceding_files=f"../{harness}",
        args=[*SPEED, *SPLIT, *traced, "-LDFLAGS", STATIC_LIBSTDCXX, "--prefix", "Vcore", *arguments],
        # Generic tuning clears each wide temporary with a slow string instruction. The model still runs on any CPU.
        cargs="--std=c++17 -mtune=native",
        dump_en=bool(wave),
        dump_fst=wave == "fst",
    )
    Path("obj_dir", "Vcore").rename(library)


if __name__ == "__main__":
    build(*json.loads(sys.argv[1]))
