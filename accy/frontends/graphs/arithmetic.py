"""Activations, reductions, products and quantisation, as both formats define them."""

from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation, array_functions
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import BYTES, CARRIED, F32, F64, I32, Tensor
from accy.passes.quantisation.utils.values import Parameters
from accy.support import limits

Axes = Sequence[int]


# ---- Elementwise ----


def floor(build: NodeBuilder, x: Tensor) -> Tensor:
    nearest = build.eltwise(tiny.Round, x)
    return build.where(build.compare(nearest, Relation.GT, x), nearest - 1, nearest)


def ceil(build: NodeBuilder, x: Tensor) -> Tensor:
    return -floor(build, -x)


def log1p(build: NodeBuilder, x: Tensor) -> Tensor:
    """log(1 + x), accurate for a small x."""
    summed = x + 1
    # The rounding error of that addition, times the logarithm's derivative. It is NaN where the logarithm is infinite.
    correction = (x - (summed - 1)) / summed
    correction = build.where(build.compare(correction, Relation.EQ, correction), correction, 0)
    # Unlike a plain sum, this keeps the sign of x = -0.
    return correction - (0 - build.eltwise(tiny.Log, summed))


def expm1(build: NodeBuilder, x: Tensor) -> Tensor:
    """exp(x) - 1. For a small x, where that cancels, it is the equal tanh(x / 2) * (exp(x) + 1)."""
    exponential, is_small = build.eltwise(tiny.Exp, x), build.compare(build.eltwise(tiny.Abs, x), Relation.LT, 0.5)
    return build.where(is_small, build.eltwise(tiny.Tanh, x * 0.5) * (exponential + 1), exponential - 1)


def prelu(build: NodeBuilder, x: Tensor, slope: Tensor) -> Tensor:
    sloped = x * build.broadcast(slope, x.shape)
    return build.where(build.compare(x, Relation.LT, 0), sloped, x)


def hard_sigmoid(build: NodeBuilder, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    line = build.widened(x) * alpha + beta
    return build.cast(build.eltwise(tiny.Maximum, build.eltwise(tiny.Minimum, line, 1), 0), x.dtype)


def hard_swish(build: NodeBuilder, x: Tensor) -> Tensor:
    wide = build.widened(x)
    return build.cast(wide * hard_sigmoid(build, wide, alpha=1 / 6, beta=0.5), x.dtype)


# ---- Reductions that keep the reduced axes, with a size of 1 ----


def sum_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    return build.sum(x, axes, keep=True)


def constant_product(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    """A product over axes, of constants only. Exporters use it on shapes."""
    require(x.array is not None, "takes a tensor that is not constant, which is not supported")
    with np.errstate(all="ignore"):
        return Tensor.of(build.known(x, "factors").prod(tuple(axes), F64 if x.is_float else x.dtype, keepdims=True))


def max_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    return build.max(x, axes, keep=True)


def min_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    return _order_reversed(build, max_of(build, _order_reversed(build, x), axes))


def _order_reversed(build: NodeBuilder, x: Tensor) -> Tensor:
    """Reverses the order of values: negates floats, and inverts the bits of integers, whose negation can overflow."""
    if x.is_float:
        return -x
    return Tensor.of(np.invert(np.zeros((), x.dtype))) - x


def log_sum_exp_of_shifted(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    """log(sum(exp(x))) where max(x) is 0. That term, 1, is kept out of the sum, where it would swamp the rest."""
    ones = build.cast(build.compare(x, Relation.EQ, 0), x.dtype)
    others = sum_of(build, build.eltwise(tiny.Exp, x) - ones, axes)
    return log1p(build, others + (sum_of(build, ones, axes) - 1))


# ---- Products ----


def require_multipliable(a: Tensor, b: Tensor) -> None:
    require(a.rank > 0 < b.rank and a.shape[-1] == b.shape[-min(b.rank, 2)], f"cannot multiply {a} by {b}")


def product(build: NodeBuilder, a: Tensor, b: Tensor, offsets: tiny.Offsets | None = None) -> Tensor:
    """NumPy's matmul. The result has the accumulator's type."""
    require_multipliable(a, b)
    if not (a.size and b.size):
        batch, rows, columns = array_functions.matmul_shapes(a.shape, b.shape)
        return build.broadcast(Tensor.of(0, a.dtype if a.dtype.itemsize > 1 else I32), batch + rows + columns)
    return array_functions.matmul(build, a, b, offsets)


# ---- Quantisation ----


def quantised(build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    x = build.cast(build.folded(x), scale.dtype)
    if zero.dtype in CARRIED:
        ends = ml_dtypes.iinfo(zero.dtype)
        steps = build.widened(build.eltwise(tiny.Round, x / scale)) + build.cast(zero, F32)
        steps = build.cast(build.eltwise(tiny.Minimum, build.eltwise(tiny.Maximum, steps, ends.min), ends.max), I32)
        return replace(steps, dtype=zero.dtype) if steps.array is None else Tensor.of(steps.array.astype(zero.dtype))
    if x.size and x.dtype == F32 and x.rank <= limits.RANK:
        return build.result(Parameters(build.value(scale), build.value(zero)).quantise(build.value(x)))
    # The division rounds to the scale's type.
    return build.cast(build.widened(build.eltwise(tiny.Round, x / scale)) + build.cast(zero, F32), zero.dtype)


def dequantised(build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """(x - zero) * scale, in f32."""
    scale = build.cast(scale, F32)
    if x.size and x.dtype in (*BYTES, I32) and x.rank <= limits.RANK:
        floats = build.result(Parameters(build.value(scale), build.value(zero)).dequantise(build.value(x)))
        return replace(floats, is_deferred=all(each.is_constant for each in (x, scale, zero)))
    return (build.cast(x, F32) - build.cast(zero, F32)) * scale
