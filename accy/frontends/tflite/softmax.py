"""SOFTMAX. Quantised, it is built from steps that give the same bits on every target."""

import math
from itertools import count

import numpy as np

from accy.dialects import tiny
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.tensors import F16, F32, F64, I32, Tensor
from accy.frontends.tflite.elementwise import require_floats
from accy.frontends.tflite.registry import computes
from accy.passes.quantisation.utils.folding import FoldingBuilder, scalar_of
from accy.passes.quantisation.utils.values import Quantised

# A row's largest exponential is about exp(10), which is below this bound and near the top of float16's range.
LARGEST_EXPONENT, EXPONENTIAL_BOUND = 10, 2**15
# The relative error of any target's `exp` is less than this.
EXP_ERROR = 2.0**-20
# What the fixed-point sum of a row may lose, relative to the bound: at most a fifth of a step of 1/256.
SUM_ERROR = 2.0**-11


@computes("SOFTMAX")
def softmax(build: NodeBuilder, x: Tensor, *, beta: float = 0.0) -> Tensor:
    require_floats(x)
    axis = axis_of(x, -1)
    quantised = None if x.is_constant else Quantised.match(build.ssa(x), FoldingBuilder(build.builder))
    scale = quantised and scalar_of(quantised.scale)
    if quantised and scale and quantised.integers.shape == x.shape and 0 <= scale * beta < EXPONENTIAL_BOUND:
        exponentials = _exponentials(build, build.result(quantised.integers), axis, scale * beta)
        return exponentials / _fixed_point_sum(build, exponentials, axis)
    wide, record = build.widened(x), tiny.SoftmaxParams((axis,))
    return build.cast(build.op(tiny.Softmax, wide if beta == 1 else wide * beta, record=record), x.dtype)


def _exponentials(build: NodeBuilder, integers: Tensor, axis: int, step: float) -> Tensor:
    """exp((integers - max) * step + offset), rounded to float16, which hides how targets' `exp` differ."""
    distances = build.cast(integers, F32) - build.cast(build.max(integers, [axis], keep=True), F32)
    return build.cast(build.cast(build.eltwise(tiny.Exp, distances * step + _offset_without_ties(step)), F16), F32)


def _offset_without_ties(step: float) -> float:
    """An offset with which none of the 256 exponentials is near a tie in float16. It cancels out of a softmax."""
    exponents = -np.arange(256, dtype=F32) * np.float32(step)

    def has_no_ties(offset: float) -> bool:
        exact = np.exp((exponents + np.float32(offset)).astype(F64))
        return np.array_equal(*((exact * (1 + error)).astype(F16) for error in (-EXP_ERROR, EXP_ERROR)))

    return next(filter(has_no_ties, (LARGEST_EXPONENT - attempt / 1024 for attempt in count())))


def _fixed_point_sum(build: NodeBuilder, exponentials: Tensor, axis: int) -> Tensor:
    """The sum of each row, in integers, whose order does not matter. A long row takes more than one limb."""
    length = exponentials.shape[axis]
    limb_bits = max(31 - length.bit_length(), 1)
    limbs = math.ceil(math.log2(length / SUM_ERROR) / limb_bits)
    rest, sums = exponentials, list[Tensor]()
    for limb in range(1, limbs + 1):
        unit = EXPONENTIAL_BOUND / 2 ** (limb * limb_bits)
        units = build.cast(rest * (1 / unit), I32)
        sums.append(build.cast(build.sum(units, [axis], keep=True), F32) * unit)
        rest = rest - build.cast(units, F32) * unit
    return sum(sums[1:], sums[0])
