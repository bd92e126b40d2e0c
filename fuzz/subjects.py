"""Turns a case into the program under test, and makes the checks that need no run on a target."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from accy.backends.base import Result
from accy.dialects import tiny
from accy.dialects.tiny.interpreter import evaluate, evaluate_float64, inputs_of
from accy.fuzz.cases import CALIBRATION, Answer, Case
from accy.fuzz.check import by_ref, check_values
from accy.passes.manager import PassManager
from accy.passes.quantisation.quantize import Quantize
from accy.passes.quantisation.utils.layers import float_products, layer_name
from accy.passes.registry import parse_passes
from accy.passes.transforms.grad import Grad
from accy.passes.transforms.jvp import Jvp
from accy.runtime.checking.checker import IDENTICAL, Checker
from accy.runtime.checking.verdict import Status
from accy.runtime.programs import Program
from accy.support.arrays import conform_all
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array, DType

# How far the two sides of the dot-product identity may be apart in float64, relative to their terms.
IDENTITY_ERROR = 1e-8


class Subject(NamedTuple):
    program: Program
    inputs: dict[str, Array]
    expected: Mapping[str, Answer]


def subject_of(case: Case, source: Program) -> Subject:
    """The program under test. A derivative or a quantised program is checked here, and later against ref."""
    passes = parse_passes(case.transform)
    if passes and isinstance(passes[0], Quantize):
        return _quantised(case, source, passes[0])
    PassManager().run(passes, module := source.module.clone())
    program = Program(source.source, module)
    inputs = conform_all(case.inputs, inputs_of(module), "input")
    if not passes or not isinstance(passes[0], Jvp | Grad):
        return Subject(program, inputs, case.outputs)
    _check_derivatives(case, source, passes[0].wrt)
    primals = {name: case.outputs[name] for name in source.outputs if isinstance(passes[0], Jvp)}
    return Subject(program, inputs, by_ref(program, inputs) | primals)


def _quantised(case: Case, source: Program, options: Quantize) -> Subject:
    samples = {name: case.inputs[key] for name in source.parameters if (key := CALIBRATION + name) in case.inputs}
    program = source.quantize(samples or None, wide=options.wide, keep_float=options.keep_float, verbose=False)
    if (program.parameters, program.outputs) != (source.parameters, source.outputs):
        raise CheckError(f"wrong quantisation: it turns {source!r} into {program!r}")
    if left := {*map(layer_name, float_products(program.lower("ref")))} - {*options.keep_float}:
        raise CheckError(f"wrong quantisation: it leaves {', '.join(sorted(left))} in floats")
    inputs = conform_all(case.inputs, inputs_of(program.module), "input")
    check_values(evaluate(program.module, inputs), case.outputs, "wrong quantisation")
    return Subject(program, inputs, by_ref(program, inputs))


def _check_derivatives(case: Case, source: Program, wrt: tuple[str, ...]) -> None:
    loss = list(source.outputs)[-1]
    forward, backward = source.jvp(wrt), source.grad(wrt, of=loss)
    tangents = {name: answer for name, answer in case.outputs.items() if name not in source.outputs}
    for kind, derived, types in (
        ("jvp", forward, source.outputs | {name: source.outputs[name.removeprefix("d_")] for name in tangents}),
        ("grad", backward, {name: source.parameters[name] for name in wrt}),
    ):
        if derived.outputs != types:
            raise CheckError(f"wrong {kind}: the outputs are {derived.outputs}, not {types}")
        # The evaluation in float64 would not show an extra rounding.
        if _narrow_floats(derived) - _narrow_floats(source):
            raise CheckError(f"wrong {kind}: it rounds to a type that the source does not have")
    slopes, gradients = (evaluate_float64(each.module, case.inputs) for each in (forward, backward))
    check_values(slopes, tangents, "wrong jvp")
    terms = np.concatenate([np.ravel(gradients[name] * case.inputs[f"d_{name}"]) for name in wrt])
    if not abs(terms.sum() - slopes[f"d_{loss}"]) <= IDENTITY_ERROR * (abs(terms).sum() + 1):
        raise CheckError(f"wrong grad: along the tangents it gives {terms.sum()}, but jvp gives {slopes[f'd_{loss}']}")


def _narrow_floats(program: Program) -> set[DType]:
    return {op.spec.dtype for op in program.module.ops if isinstance(op, tiny.TinyOp)} & {DType.F16, DType.BF16}


def check_verdict(checker: Checker, result: Result) -> str:
    """A right answer must not fail `--check`. Returns the verdict, as a row of the table."""
    found = checker.compare(result.outputs, result.float_mode)
    if found.status is Status.FAILED:
        raise CheckError(f"false alarm: --check fails a right answer: {found.message}")
    return "bit-identical" if found is IDENTICAL else found.status.value
