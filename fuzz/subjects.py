"""From a case to the program that the targets run, with the checks that need no run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from accy.arrays import conform
from accy.dialects.tiny.interpreter import inputs_of, unrounded
from accy.fuzz.cases import Answer, Case
from accy.fuzz.check import by_ref, check_values
from accy.fuzz.targets import Run
from accy.passes.manager import PassManager
from accy.passes.registry import parse_passes
from accy.passes.transforms.grad import Grad
from accy.passes.transforms.jvp import Jvp
from accy.programs import Program
from accy.support.diagnostics import CheckError, Error
from accy.support.dtypes import Array

# How far the two sides of the dot-product identity may be apart in float64, relative to their terms.
IDENTITY_ERROR = 1e-8


class Subject(NamedTuple):
    program: Program
    inputs: dict[str, Array]
    expected: Mapping[str, Answer]


def subject_of(case: Case, source: Program) -> Subject:
    """A derivative is checked in float64 for being the right program, and then on the targets against ref."""
    passes = parse_passes(case.transform)
    PassManager().run(passes, module := source.module.clone())
    program = replace(source, module=module)
    inputs = {port.name: conform(case.inputs[port.name], port, f"input '{port.name}'") for port in inputs_of(module)}
    if passes and isinstance(passes[0], Jvp | Grad):
        _check_derivatives(case, source, passes[0].wrt)
        return Subject(program, inputs, by_ref(program, inputs))
    return Subject(program, inputs, case.outputs)


def _check_derivatives(case: Case, source: Program, wrt: tuple[str, ...]) -> None:
    slopes, total = unrounded(source.jvp(wrt).module, case.inputs), list(source.outputs)[-1]
    check_values(slopes, case.outputs, "wrong jvp")
    gradients = unrounded(source.grad(wrt, of=total).module, case.inputs)
    terms = np.concatenate([np.ravel(gradients[name] * case.inputs[f"d_{name}"]) for name in wrt])
    if not abs(terms.sum() - slopes[f"d_{total}"]) <= IDENTITY_ERROR * (abs(terms).sum() + 1):
        raise CheckError(f"wrong grad: along the tangents it gives {terms.sum()}, but jvp gives {slopes[f'd_{total}']}")


def check_refusal(program: Program, run: Run) -> None:
    try:
        program.compile(run.target, run.opt, run.hw)
    except Error as error:
        if error.span and f"cannot run on {run.target}" in error.message:
            return
        raise
    raise CheckError(f"not refused: {run.target} takes a program with floats or bools")


def check_bounds(subject: Subject, outputs: Mapping[str, Array]) -> None:
    """The product has error bounds of its own, which a right answer must meet too."""
    check_values(outputs, by_ref(subject.program, subject.inputs), "outside the bounds of --check")
