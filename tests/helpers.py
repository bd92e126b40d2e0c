import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import accy
from accy.fuzz.check import by_ref, check, flushes_subnormals
from accy.fuzz.subjects import check_verdict
from accy.fuzz.targets import TARGETS, Run
from accy.runtime.checking.checker import Checker
from accy.support.diagnostics import Source
from accy.support.sampling import sample_inputs
from accy.tools.cli import opt, run

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

HARDWARE_OF = {name: target.hardware for name, target in TARGETS.items()}
HARDWARE, GPU_HARDWARE = HARDWARE_OF["tpu"], HARDWARE_OF["gpu"]
SMALL, SMALL_GPU = HARDWARE[1], GPU_HARDWARE[1]


def program(text, name="test.tiny"):
    return accy.Program.of(Source(name, text))


def matmul(rows, depth, columns, expression="A @ B", types=("i8", "i8")):
    return program(
        f"input A : {types[0]}[{rows}, {depth}]\ninput B : {types[1]}[{depth}, {columns}]\nC = {expression}\noutput C"
    )


def backend_of(target):
    """cuda is emulated, unless the tests are told to use a GPU."""
    return Run(target).backend


def cycles(program, opt=2, hw=None, target="tpu"):
    return program.compile(target, opt, hw).estimate()["predicted_cycles"][0]


def agrees_with_ref(program, *, extremes=False, **settings):
    """Runs on the RTL with every check that the fuzzer makes, and returns the report."""
    inputs = sample_inputs(program.compile("ref").inputs, 0, extremes=extremes)
    result = check(program, inputs, by_ref(program, inputs), Run(**settings))[1]
    check_verdict(Checker(program.lower("ref"), inputs), result)
    return result.report


def at_the_devices_mercy(target, *arrays):
    """Where one of them is subnormal, if this machine's device flushes those."""
    return np.any([(each != 0) & (abs(each) <= 2.0**-126) for each in arrays], 0) & flushes_subnormals(target)


def interruptible_process(command, **settings):
    """A child that SIGINT stops. A shell's background job ignores that signal, and its children inherit that."""
    # exec resets a signal that has a handler to its default.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, **settings)
    finally:
        signal.signal(signal.SIGINT, inherited)


def accy_run(*words):
    return CliRunner().invoke(run.app, [str(word) for word in words], catch_exceptions=False)


def accy_opt(*words, stdin=None):
    return CliRunner().invoke(opt.app, [str(word) for word in words], input=stdin, catch_exceptions=False)
