"""onnxruntime's own operators on quantised tensors that are no products, with its arithmetic, to the bit."""

import math

import numpy as np
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.onnx.building import NodeBuilder, axis_of, broadcast_shape, kept_shape
from accy.onnx.integer_products import MICROSOFT
from accy.onnx.quantisation import dequantised, quantised
from accy.onnx.registry import handles
from accy.onnx.requantising import Accumulator, equivalent_scale, ratio, requantised, scalar, zero_for
from accy.onnx.tensors import F32, I32, Tensor


def _are_known(*tensors: Tensor) -> bool:
    return all(each.array is not None for each in tensors)


def _distances(build: NodeBuilder, zero: Tensor) -> Tensor:
    """Of every byte from a known zero point."""
    limits = np.iinfo(zero.dtype)
    return Tensor.of(np.arange(limits.min, limits.max + 1) - build.known(zero, "zero point"), I32)


@handles("QLinearAdd", domain=MICROSOFT)
def qlinear_add(
    build: NodeBuilder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    if not (b and b_scale and y_scale):
        raise VerifyException("needs two operands and three scales")
    shape = broadcast_shape(a.shape, b.shape)
    # The two operands round differently. One that is repeated along the innermost axis is the second in onnxruntime.
    innermost = max((axis for axis in range(-len(shape), 0) if shape[axis] > 1), default=None)
    if innermost is None or a.rank < -innermost or a.shape[innermost] == 1:
        (a, a_scale, a_zero), (b, b_scale, b_zero) = (b, b_scale, b_zero), (a, a_scale, a_zero)
    scales = [build.known(scalar(build, each), "scale").item() for each in (a_scale, b_scale, y_scale)]
    zeros = [build.known(zero_for(build, each, a.dtype), "zero point").item() for each in (a_zero, b_zero, y_zero)]
    return build.each(tiny.RequantAdd, a, b, record=tiny.Weights.of(scales, zeros))


@handles("QLinearMul", domain=MICROSOFT)
def qlinear_mul(
    build: NodeBuilder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    if not (b and b_scale and y_scale):
        raise VerifyException("needs two operands and three scales")
    a_zero, b_zero, zero = (zero_for(build, each, a.dtype) for each in (a_zero, b_zero, y_zero))
    scale, sums = ratio(build, scalar(build, a_scale), scalar(build, b_scale), y_scale), Accumulator.within(build)
    shape = broadcast_shape(a.shape, b.shape)
    total = sums.op(tiny.Mul, *(sums.broadcast(sums.centred(*side), shape) for side in ((a, a_zero), (b, b_zero))))

    def in_floats(products: Tensor) -> Tensor:
        """Here the zero point is added before the rounding."""
        steps = build.each(tiny.Add, build.each(tiny.Mul, build.cast(products, F32), scale), build.cast(zero, F32))
        return build.cast(build.each(tiny.Round, steps), a.dtype)

    if _are_known(a_zero, b_zero, scale, zero):
        every = build.each(tiny.Mul, build.along(_distances(build, a_zero), 0, 2), _distances(build, b_zero))
        if near := equivalent_scale(build, every, in_floats(every), scale, zero):
            return requantised(build, total, near, zero)
    return in_floats(total)


@handles("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    require(x.rank > 2, f"needs a batch, channels and spatial axes, not {x}")
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    count, sums = math.prod(x.shape[axis] for axis in axes), Accumulator.within(build)
    offset = build.each(tiny.Mul, build.cast(zero_for(build, x_zero, x.dtype), I32), -count)
    scale = ratio(build, scalar(build, x_scale), Tensor.of(1, F32), build.each(tiny.Mul, y_scale, count))
    means = requantised(build, sums.total(sums.reduce(tiny.Sum, x, axes), offset), scale, y_zero)
    return build.reshape(means, kept_shape(x, axes))


def _rescaled(build: NodeBuilder, x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """What dequantising and quantising again gives."""
    x_scale, x_zero = scalar(build, x_scale), zero_for(build, x_zero, x.dtype)
    if _are_known(x_scale, x_zero, scale, zero):
        if x.dtype == zero.dtype and x_scale.array == scale.array and x_zero.array == zero.array:
            return x
        every = _distances(build, x_zero)
        wanted = quantised(build, dequantised(build, every, x_scale, Tensor.of(0, I32)), scale, zero)
        if near := equivalent_scale(build, every, wanted, ratio(build, x_scale, Tensor.of(1, F32), scale), zero):
            return requantised(build, Accumulator.within(build).centred(x, x_zero), near, zero)
    return quantised(build, dequantised(build, x, x_scale, x_zero), scale, zero)


@handles("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(build: NodeBuilder, y_scale: Tensor, y_zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    require(bool(parts) and len(parts) % 3 == 0, "needs a scale and a zero point with each tensor")
    scale, zero = scalar(build, y_scale), zero_for(build, y_zero, y_zero.dtype)
    first, *others = (
        _rescaled(build, x, x_scale, x_zero, scale, zero)
        for x, x_scale, x_zero in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    )
    return build.op(tiny.Concat, first, *others, record=tiny.Along(axis_of(first, axis))) if others else first
