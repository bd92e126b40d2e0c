"""Tells a program that amplifies rounding errors from one whose roundings and comparisons merely flip."""

from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from accy.dialects import tiny
from accy.dialects.tiny.interpreter import apply, output_values
from accy.runtime.checking.rounding import MARGIN, NoiseLevel, accumulation_noise, function_noise, is_accumulation
from accy.runtime.checking.sampling import PAIRS, Sample
from accy.runtime.checking.tolerances import Tolerance
from accy.support.comparison import Enclosure, FloatMode
from accy.support.dtypes import Array, DType

# A value in float64 with no noise, and then in each sample that noise has reached.
Values = list[Array]


def is_well_conditioned(module: ModuleOp, inputs: Mapping[str, Array], float_mode: FloatMode) -> bool:
    """Whether rounding noise stays small at each output and each discontinuity, if no discontinuity flips.

    Floats are left unrounded, and a `round`, a comparison or a conversion to an integer passes no noise on.
    """
    random, judged = np.random.default_rng(0), list[bool]()

    def step(op: tiny.TinyOp, *operands: Values) -> Values:
        exact = [values[0] for values in operands]
        if isinstance(op, tiny.Round) or op.spec.dtype.is_integer:
            judged.extend(_is_resolved(values, float_mode) for values in operands)
            return [apply(op, *exact)]
        count = max(map(len, operands), default=1)
        results = [np.asarray(op.evaluate(*(values[k % len(values)] for values in operands))) for k in range(count)]
        if is_accumulation(op):
            noise = accumulation_noise(op, *exact, float_mode=float_mode, level=NoiseLevel.LOW)
        elif isinstance(op, tiny.Transcendental):
            noise = function_noise(op, exact[0], NoiseLevel.LOW)
        else:
            return results
        return [results[0], *(results[(k + 1) % count] + noise.drawn(random) for k in range(PAIRS))]

    with np.errstate(all="ignore"):
        outputs = output_values(module, inputs, lambda array: [array], step)
        return all(judged) and all(_is_resolved(values, float_mode) for values in outputs.values())


def _is_resolved(values: Values, float_mode: FloatMode) -> bool:
    exact, *samples = values
    if not samples:
        return True
    unbounded = Enclosure(np.full(exact.shape, -np.inf), np.full(exact.shape, np.inf))
    tolerance = Tolerance(DType.F32, exact, unbounded, float_mode)
    for sample in samples:
        deviation = np.where(sample == exact, 0, MARGIN * (sample - exact))
        tolerance.admit(Sample(sample, (exact + deviation, exact - deviation)))
    return not tolerance.ill_conditioning(samples[0])
