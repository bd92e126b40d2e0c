"""The differential check of one run. Each failed check raises a CheckError that starts with its kind."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Executable, Result
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.text import parse_module, print_module
from accy.dialects.tiny.interpreter import results
from accy.dialects.tiny.ranges import Ranges
from accy.fuzz.targets import TARGETS, Run
from accy.passes.manager import PassManager
from accy.program import Program, find_backend
from accy.support.collector import collector_paused
from accy.support.comparison import differences
from accy.support.diagnostics import CheckError, Error, Source
from accy.support.dtypes import Array, Interval, compact

Arrays = Mapping[str, Array]
# They stand for the whole module, and so for no place in the source.
UNPLACED = ("tiny.ranges_checked", "tpu.core", "tpu.synchronised", "kernel.device", "simt.core")


def pipeline(program: Program, run: Run) -> list[ModulePass]:
    return find_backend(run.target, run.opt).pipeline(program.module, run.opt, run.hw or {})


@collector_paused()
def check(
    program: Program, inputs: Arrays, expected: Arrays, run: Run, passes: Sequence[ModulePass] | None = None
) -> tuple[Executable, Result]:
    """Compile with `passes`, by default the level's own, and run."""
    module, previous = program.module.clone(), ""
    for step in pipeline(program, run) if passes is None else passes:
        # Lowering narrows values by their ranges. Those of the source are checked on ref.
        if step.name.startswith("lower-to") and previous != "check-ranges" and is_tiny(module):
            check_ranges(module, inputs)
        PassManager().run([step], module)
        if run.round_trip:
            check_text(module)
        previous = step.name
    executable = find_backend(run.target, run.opt).executable(module)
    result = TARGETS[run.target].run(executable, inputs, run) if run.target in TARGETS else executable.run(inputs)
    check_outputs(result.outputs, expected)
    if is_tiny(module):
        check_ranges(module, inputs)
    return executable, result


def is_tiny(module: ModuleOp) -> bool:
    return all(op.dialect_name() == "tiny" for op in module.ops)


def check_outputs(actual: Arrays, expected: Arrays) -> None:
    types = [{name: f"{array.dtype}{list(array.shape)}" for name, array in each.items()} for each in (actual, expected)]
    if types[0] != types[1]:
        raise CheckError(f"wrong type: the outputs are {types[0]}, not {types[1]}")
    if found := differences(actual, expected, "the oracle"):
        raise CheckError(f"wrong answer: {found[0]}", notes=found[1:])


def check_ranges(module: ModuleOp, inputs: Arrays) -> None:
    ranges = Ranges.of(module)
    for op, array in results(module, inputs):
        if op.results and spec_of(op.results[0]).dtype.is_integer:
            proved, reached = ranges[op.results[0]].range, Interval.of(compact(array))
            if not reached.within(proved):
                raise CheckError(f"wrong range: {op.name} reaches {reached}, but {proved} was proved", span_of(op))


def check_text(module: ModuleOp) -> None:
    for op in module.body.walk():
        if op.name not in UNPLACED and not span_of(op):
            raise CheckError(f"bad IR: {op.name} has lost its place in the source")
    text = print_module(module, locations=True)
    try:
        parsed = parse_module(Source("stage.mlir", text))
    except Error as error:
        raise CheckError(f"bad IR: {error.message}") from None
    if not parsed.is_structurally_equivalent(module) or print_module(parsed, locations=True) != text:
        raise CheckError("bad IR: it changes on its way through text")
