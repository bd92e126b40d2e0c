"""The differential check: a program's answers and cycle counts on the RTL against what they must be."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from accy.backends.base import Result
from accy.backends.gpu.executable import GpuExecutable
from accy.backends.tpu.executable import TpuExecutable
from accy.dialects.simt import ops as simt
from accy.dialects.tpu import ops as tpu
from accy.fuzz.programs import Case
from accy.program import Program, load
from accy.support.comparison import differences
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array


@contextmanager
def loaded(case: Case, label: str) -> Iterator[Program]:
    """The case's program. Whatever goes wrong with it is annotated with `label` and its source."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "constants.npz"), allow_pickle=False, **case.constants)
        Path(folder, "case.tiny").write_text(case.source)
        try:
            yield load(Path(folder, "case.tiny"))
        except Exception as error:
            error.add_note(f"{label}\n{case.source}")
            raise


def check_outputs(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    types = [{name: (array.dtype, array.shape) for name, array in each.items()} for each in (actual, expected)]
    if types[0] != types[1]:
        raise CheckError(f"the outputs are {types[0]}, not {types[1]}")
    if found := differences(actual, expected):
        raise CheckError("wrong answer", notes=found)


def check_on_rtl(
    program: Program,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Array],
    *,
    target: str = "tpu",
    opt: int = 2,
    hw: Mapping[str, int] | None = None,
    stall_percent: int = 0,
    seed: int = 0,
) -> Result:
    """Run from random memory and registers. Every predicted count must be met, and with no stalls, every cycle."""
    executable = program.compile(target, opt, hw).executable
    assert isinstance(executable, TpuExecutable | GpuExecutable)
    memory = executable.memory_image(inputs, background=seed)
    before = memory.copy()
    result = executable.run_image(memory, stall_percent=stall_percent, seed=seed)
    check_outputs(result.outputs, expected)
    for place in _writable(executable):
        before[place] = memory[place]
    if (memory != before).any():
        raise CheckError("the core wrote outside the buffers that the program stores to")
    report, estimate = result.report, executable.estimate()
    if sum(report["cycles_by_cause"].values()) != report["cycles"]:
        raise CheckError(f"the causes {report['cycles_by_cause']} do not add up to {report['cycles']} cycles")
    predicted = {key: estimate.get(f"predicted_{key}") for key in report if key != "cycles" or not stall_percent}
    wrong = any(bounds and bounds != [report[key]] * 2 for key, bounds in predicted.items())
    if wrong or (not stall_percent and report["layers"] != estimate["layers"]):
        raise CheckError(f"measured {report}, but predicted {estimate}")
    return result


def _writable(executable: TpuExecutable | GpuExecutable) -> Iterator[slice]:
    for op in executable.module.walk():
        if isinstance(op, tpu.Store):
            storage = tpu.buffer_of(op.operands[0]).record
            yield slice(storage.address, (storage.address or 0) + storage.bytes)
        elif isinstance(op, simt.Output | simt.Scratch):
            yield op.place
