import os
import sys
from pathlib import Path

from typer.testing import CliRunner

import accy
from accy.cli import opt, run
from accy.fuzz.check import check_on_rtl
from accy.support.diagnostics import Source
from accy.support.sampling import sample_inputs

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

# Each distinct set of parameters costs a Verilator build, so all tests share these. Between them they have
# every array size, banks at their smallest and of odd sizes, and a bus narrower and wider than a vector.
SMALL = {"array": 4, "scratchpad_kib": 4, "accumulator_kib": 1, "bus_bytes": 32, "latency": 3}
HARDWARE = [
    {},
    SMALL,
    {"array": 8, "scratchpad_kib": 19, "accumulator_kib": 3, "bus_bytes": 4, "latency": 1},
    {"array": 32, "scratchpad_kib": 16, "accumulator_kib": 2, "bus_bytes": 64, "latency": 200},
]
# These have the fewest registers, a count of warps that is no power of two, and a single warp.
SMALL_GPU = {"lanes": 4, "warps": 3, "registers": 12, "shared_kib": 1, "bus_bytes": 32, "latency": 3}
GPU_HARDWARE = [
    {},
    SMALL_GPU,
    {"lanes": 8, "warps": 32, "registers": 16, "shared_kib": 5, "bus_bytes": 4, "latency": 1},
    {"lanes": 32, "warps": 1, "registers": 64, "shared_kib": 64, "bus_bytes": 64, "latency": 200},
]
HARDWARE_OF = {"tpu": HARDWARE, "gpu": GPU_HARDWARE}


def program(text, name="test.tiny"):
    return accy.Program.of(Source(name, text))


def matmul(rows, depth, columns, expression="A @ B", types=("i8", "i8")):
    return program(
        f"input A : {types[0]}[{rows}, {depth}]\ninput B : {types[1]}[{depth}, {columns}]\nC = {expression}\noutput C"
    )


def cycles(program, opt=2, hw=None, target="tpu"):
    return program.compile(target, opt, hw).estimate()["predicted_cycles"][0]


def agrees_with_ref(program, *, extremes=False, **settings):
    """Runs on the RTL with every check that the fuzzer makes, and returns the report."""
    reference = program.compile("ref")
    inputs = sample_inputs(reference.inputs, 0, extremes=extremes)
    return check_on_rtl(program, inputs, reference.run(inputs), **settings).report


def accy_run(*words):
    return CliRunner().invoke(run.app, [str(word) for word in words], catch_exceptions=False)


def accy_opt(*words, stdin=None):
    return CliRunner().invoke(opt.app, [str(word) for word in words], input=stdin, catch_exceptions=False)
