"""The differential check of one run. Each failed check raises a CheckError that starts with its kind."""

from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from functools import cache, lru_cache
from io import StringIO

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Executable, Result
from accy.backends.ref import Reference
from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.text import parse_module, print_module
from accy.dialects.tiny.interpreter import apply, evaluate, results
from accy.dialects.tiny.ranges import Ranges
from accy.fuzz.cases import Answer
from accy.fuzz.floats import admits
from accy.fuzz.targets import TARGETS, Run, Subnormals
from accy.fuzz.trees import Band, Type
from accy.passes.manager import PassManager
from accy.passes.rewrites import counting_rewrites
from accy.passes.tiny.recognise import RecogniseComposites
from accy.runtime.driver import is_lowered
from accy.runtime.programs import Program
from accy.runtime.stages.artifact import Artifact
from accy.runtime.stages.prepared import Prepared
from accy.support.collector import gc_paused
from accy.support.comparison import STRICT, FloatMode
from accy.support.diagnostics import CheckError, Error, Source
from accy.support.dtypes import Array, DType, Interval, compact

Arrays = Mapping[str, Array]
Answers = Mapping[str, Answer]
# These operations describe the whole module, so they have no source location.
WITHOUT_LOCATION = ("tiny.ranges_checked", "tpu.core", "tpu.synchronised", "kernel.device", "simt.core")
# The product of two floats of this size, and its rounding error, are still normal.
TINY_FLOAT = 2.0**-48


def pipeline(program: Program, run: Run) -> list[ModulePass]:
    return run.backend.pipeline(program.module, run.options)


@gc_paused()
def check(
    program: Program,
    inputs: Arrays,
    expected: Answers,
    run: Run,
    passes: Sequence[ModulePass] | None = None,
    *,
    tiny_floats: bool | None = None,
) -> tuple[Executable, Result]:
    """Compiles with `passes`, by default those of the run's level, then runs the program and checks the result.

    A caller that makes several runs gives `has_tiny_floats` as `tiny_floats`, to save evaluating it for each.
    """
    target = TARGETS.get(run.target)
    module, previous = program.module.clone(), ""
    for step in pipeline(program, run) if passes is None else passes:
        # Lowering narrows values by their ranges, so check those first. The source's ranges are checked on ref.
        if step.name.startswith("lower-to") and "check" not in previous and not is_lowered(module):
            check_ranges(module, inputs)
        # A drawn schedule often has nothing to act on, and the note that says so is for users.
        with redirect_stderr(StringIO()):
            PassManager().run([step], module)
        if run.round_trip:
            check_text(module)
        previous = step.name
    gathers = (
        target is not None
        and target.gathers_vary_cycles
        and any(isinstance(op, tiny.Gather) for op in program.module.ops)
    )
    backend, run = run.backend, run._replace(gathers=gathers)
    artifact = Prepared(backend, run.options, program.source, program.module, module).artifact()
    executable = backend.load(
        replace(through_a_file(artifact, program).image, module=module) if run.saved else artifact.image
    )
    result = target.run(executable, inputs, run) if target else executable.run(inputs)
    float_mode = float_mode_of(run, result)
    if target and target.subnormals is Subnormals.FLUSHED:
        may_flush = has_tiny_floats(program, inputs) if tiny_floats is None else tiny_floats
        float_mode = float_mode._replace(flushes=may_flush)
    check_outputs(result.outputs, by_ref(program, inputs, float_mode) if any(float_mode) else expected)
    if not is_lowered(module):
        check_ranges(module, inputs)
    return executable, result


def through_a_file(artifact: Artifact, program: Program) -> Artifact:
    read = Artifact.from_bytes(bytes(artifact))
    if (read.image, read.kernels, read.fingerprint) != (artifact.image, artifact.kernels, artifact.fingerprint):
        raise CheckError("bad artifact: it changes on its way through a file")
    if not Program(program.source, read).module.is_structurally_equivalent(program.module):
        raise CheckError("bad artifact: its source is not the program")
    return read


def float_mode_of(run: Run, result: Result) -> FloatMode:
    """The relaxed float behaviour of a run. The oracle models none, so where there is any, ref's bounds stand in."""
    if result.float_mode.tf32 and run.options.schedule.get("precision") != "tf32":
        raise CheckError("wrong precision: it uses tf32, which was not asked for")
    return result.float_mode._replace(flushes=flushes_subnormals(run.target))


@cache
def flushes_subnormals(target: str) -> bool:
    subnormals = TARGETS[target].subnormals if target in TARGETS else Subnormals.KEPT
    if subnormals is not Subnormals.PROBED:
        return subnormals is Subnormals.FLUSHED
    square = Source("probe.tiny", "input x : f32[]\ny = x * x\noutput y")
    with counting_rewrites():
        return not Program.of(square).run([1e-20], target)["y"]


def has_tiny_floats(program: Program, inputs: Arrays) -> bool:
    """Whether some value is small enough that it, or a product inside a sum, may be flushed."""
    sizes = (abs(compact(array)) for _, array in results(program.lower("ref"), inputs, np.asarray, apply))
    return any(((each > 0) & (each < TINY_FLOAT)).any() for each in sizes)


def by_ref(program: Program, inputs: Arrays, float_mode: FloatMode = STRICT) -> dict[str, Answer]:
    """Answers from `ref`, each with the worst-case bounds that the language allows."""
    reference = Reference(program.lower("ref"))
    values, allowed = reference.run(inputs).outputs, reference.enclosures(inputs, float_mode)
    return {
        name: Answer(Type(array.dtype.type), Band(*(np.asarray(each, np.float64) for each in (array, *allowed[name]))))
        for name, array in values.items()
    }


def check_outputs(actual: Arrays, expected: Answers) -> None:
    found = {name: f"{Type(array.dtype.type)!r}{list(array.shape)}" for name, array in actual.items()}
    wanted = {name: f"{answer.type!r}{list(answer.band.true.shape)}" for name, answer in expected.items()}
    if found != wanted:
        raise CheckError(f"wrong type: the outputs are {found}, not {wanted}")
    check_values(actual, expected, "wrong answer")


def check_values(actual: Arrays, expected: Answers, kind: str) -> None:
    for name, (_, band) in expected.items():
        if (wrong := np.argwhere(~admits(band, got := DType.F32.widened(actual[name])))).shape[0]:
            at = tuple(wrong[0].tolist())
            allowed = " to ".join(dict.fromkeys(f"{end[at]:.10g}" for end in (band.low, band.high)))
            raise CheckError(
                f"{kind}: {len(wrong)} of the {got.size} elements of '{name}'; the first is at {list(at)}: "
                f"{got[at]:.10g}, where it must be {allowed}"
            )


def check_recognition(program: Program, inputs: Arrays) -> None:
    """Recognising composites must change no bit, both in the program as written and in its decompositions."""
    PassManager().run([RecogniseComposites()], module := program.module.clone())
    if any(isinstance(op, tiny.Composite) for op in module.ops):
        PassManager().run([RecogniseComposites()], again := (plain := program.lower("ref")).clone())
        expected = {name: Answer.exactly(array) for name, array in evaluate(plain, inputs).items()}
        for each in (module, again):
            check_text(each)
            check_values(evaluate(each, inputs), expected, "wrong recognition")


def check_ranges(module: ModuleOp, inputs: Arrays) -> None:
    ranges = Ranges.of(module)
    for op, array in results(module, inputs, np.asarray, apply):
        if op.results and spec_of(op.results[0]).dtype.is_integer:
            proved, reached = ranges[op.results[0]].range, Interval.of(compact(array))
            if not reached.within(proved):
                raise CheckError(f"wrong range: {op.name} reaches {reached}, but {proved} was proved", span_of(op))


@lru_cache(maxsize=1)
def _parsed(text: str) -> ModuleOp:
    """Many passes change nothing, and parsing is the slow part of a round trip."""
    return parse_module(Source("stage.mlir", text))


def check_text(module: ModuleOp) -> None:
    for op in module.body.walk():
        if op.name not in WITHOUT_LOCATION and not span_of(op):
            raise CheckError(f"bad IR: {op.name} has lost its source location")
    text = print_module(module, locations=True)
    try:
        parsed = _parsed(text)
    except Error as error:
        raise CheckError(f"bad IR: {error.message}") from None
    if not parsed.is_structurally_equivalent(module) or print_module(parsed, locations=True) != text:
        raise CheckError("bad IR: it changes on its way through text")
