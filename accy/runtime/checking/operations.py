"""Compares each inexact operation with ref on the operands that it really got, so that no error compounds.

The target runs the program again, with the result of each such operation as a further output. All other operations
have one right result, so ref can follow the target bit for bit through any rounding, argmax or quantisation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.interpreter import apply, output_values, outputs_of
from accy.dialects.tiny.tolerance import enclose
from accy.runtime.checking.conditioning import is_well_conditioned
from accy.runtime.checking.rounding import NoiseLevel, accumulation_noise, is_accumulation, is_inexact
from accy.runtime.checking.sampling import Sample
from accy.runtime.checking.tolerances import ElementError, Tolerance
from accy.runtime.checking.verdict import Comparison, Status
from accy.support.comparison import Enclosure, FloatMode, difference
from accy.support.dtypes import Array, DType

# Runs another module on the same inputs, just as the program was run.
Rerun = Callable[[ModuleOp], Mapping[str, Array]]


class _WrongResultError(Exception):
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def compare_operations(
    module: ModuleOp, inputs: Mapping[str, Array], outputs: Mapping[str, Array], float_mode: FloatMode, rerun: Rerun
) -> Comparison | None:
    """None if this settles nothing: the second run does not explain `outputs`, or the program amplifies errors."""
    observed = _observed(module, rerun)
    errors: list[ElementError] = []

    def step(op: tiny.TinyOp, *operands: Enclosure) -> Enclosure:
        if op not in observed:
            return enclose(float_mode, op, *operands)
        got = DType.F32.widened(observed.pop(op))
        tolerance = _tolerance(op, operands, float_mode)
        errors.append(worst := tolerance.worst_element(got))
        if problem := difference(got, tolerance.expected, tolerance.allowed):
            message = f"the first operation that is wrong on its own operands is this {op.name.removeprefix('tiny.')}"
            failed = Comparison("ref", Status.FAILED, message, None, worst.error, worst.allowed, span_of(op))
            raise _WrongResultError(replace(failed, notes=[f"its result: {problem}"]))
        return Enclosure.exactly(got)

    try:
        with np.errstate(all="ignore"):
            allowed = output_values(module, inputs, Enclosure.exactly, step)
    except _WrongResultError as wrong:
        return wrong.comparison
    is_explained = all((each.holds(outputs[name]) & ~each.is_unbounded).all() for name, each in allowed.items())
    if not (is_explained and is_well_conditioned(module, inputs, float_mode)):
        return None
    message = "each operation is within rounding error of ref on the operands that it got"
    return Comparison("ref", Status.PASSED, message, None, *max(errors))


def _tolerance(op: tiny.TinyOp, operands: Sequence[Enclosure], float_mode: FloatMode) -> Tolerance:
    """The language's bound, narrowed for an accumulation to what the noise model accepts."""
    bound, arrays = enclose(float_mode, op, *operands), [operand.low for operand in operands]
    tolerance = Tolerance(op.spec.dtype, expected := apply(op, *arrays), bound, float_mode)
    if is_accumulation(op):
        error = accumulation_noise(op, *arrays, float_mode=float_mode, level=NoiseLevel.HIGH).largest_error
        bound = Enclosure(expected - error, expected + error)
    tolerance.admit(Sample(expected, bound))
    return tolerance


def _observed(module: ModuleOp, rerun: Rerun) -> dict[Operation, Array]:
    copy, names = module.clone(), {}
    # Longer than any output's name, so that none clashes.
    prefix = max((port.name for port in outputs_of(module)), key=len) + "_"
    for number, (op, twin) in enumerate(zip(list(module.ops), list(copy.ops), strict=True)):
        if is_inexact(op):
            names[op] = f"{prefix}{number}"
            copy.body.block.add_op(tiny.Output.of(tiny.OutputName(names[op]), twin.results, location=op.location))
    results = rerun(copy)
    return {op: results[name] for op, name in names.items()}
