"""onnxruntime's quantised elementwise operators, Concat and Softmax, from the com.microsoft domain."""

from dataclasses import replace

import numpy as np
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder
from accy.frontends.onnx.indexing import concat
from accy.frontends.onnx.normalisations import softmax
from accy.frontends.onnx.quantisation import dequantised, quantised
from accy.frontends.onnx.registry import MICROSOFT, handles
from accy.frontends.onnx.requantising import (
    AccumulatorBuilder,
    Quantised,
    equivalent_scale,
    ratio,
    requantised,
    scalar,
    zero_for,
)
from accy.frontends.onnx.tensors import F32, I32, Tensor


def _are_known(*tensors: Tensor) -> bool:
    return all(each.array is not None for each in tensors)


def _centred_bytes(build: NodeBuilder, zero: Tensor) -> Tensor:
    """Each of the 256 byte values minus the zero point, which must be a constant."""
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
    # The two operands round differently. onnxruntime puts one that is broadcast along the innermost axis second.
    innermost = max((axis for axis in range(-len(shape), 0) if shape[axis] > 1), default=None)
    if innermost is None or a.rank < -innermost or a.shape[innermost] == 1:
        (a, a_scale, a_zero), (b, b_scale, b_zero) = (b, b_scale, b_zero), (a, a_scale, a_zero)
    scales = [build.known(scalar(build, each), "scale").item() for each in (a_scale, b_scale, y_scale)]
    zeros = [build.known(zero_for(build, each, a.dtype), "zero point").item() for each in (a_zero, b_zero, y_zero)]
    return build.eltwise(tiny.RequantAdd, a, b, record=tiny.RequantAddParams.of(scales, zeros))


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
    scale, sums = (
        ratio(build, *(scalar(build, each) for each in (a_scale, b_scale, y_scale))),
        AccumulatorBuilder.within(build),
    )
    shape = broadcast_shape(a.shape, b.shape)
    products = sums.op(tiny.Mul, *(sums.broadcast(sums.centred(*side), shape) for side in ((a, a_zero), (b, b_zero))))

    def in_floats(integers: Tensor) -> Tensor:
        """Requantises in floats. Unlike the other operators, QLinearMul adds the zero point before it rounds."""
        steps = build.cast(integers, F32) * scale + build.cast(zero, F32)
        return build.cast(build.eltwise(tiny.Round, steps), a.dtype)

    if _are_known(a_zero, b_zero, scale, zero):
        all_values = build.along_axis(_centred_bytes(build, a_zero), 0, 2) * _centred_bytes(build, b_zero)
        if exact_scale := equivalent_scale(build, all_values, in_floats(all_values), scale, zero):
            return requantised(build, products, exact_scale, zero)
    return in_floats(products)


def _rescaled(build: NodeBuilder, x: Quantised, scale: Tensor, zero: Tensor, factor: float = 1) -> Tensor:
    """The result of dequantising `x`, multiplying by `factor` and quantising again, in integers where possible."""

    def in_floats(source: Quantised) -> Tensor:
        floats = dequantised(build, *source)
        return quantised(build, floats if factor == 1 else floats * factor, scale, zero)

    if x.integers.size and _are_known(x.scale, x.zero, scale, zero):
        if factor == 1 and x.zero.dtype == zero.dtype and x.scale.array == scale.array and x.zero.array == zero.array:
            return x.integers
        all_values = _centred_bytes(build, x.zero)
        wanted = in_floats(Quantised(all_values, x.scale, Tensor.of(0, I32)))
        if exact_scale := equivalent_scale(
            build, all_values, wanted, ratio(build, x.scale, Tensor.of(factor, F32), scale), zero
        ):
            return requantised(build, AccumulatorBuilder.within(build).centred(x.integers, x.zero), exact_scale, zero)
    return in_floats(x)


@handles("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(build: NodeBuilder, y_scale: Tensor, y_zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    require(bool(parts) and len(parts) % 3 == 0, "needs a scale and a zero point with each tensor")
    scale, zero = scalar(build, y_scale), zero_for(build, y_zero, y_zero.dtype)
    first, *others = (
        _rescaled(build, Quantised.of(build, *parts[start : start + 3]), scale, zero)
        for start in range(0, len(parts), 3)
    )
    return concat(build, first, *others, axis=axis) if others else first


@handles("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    build: NodeBuilder,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale, zero = scalar(build, y_scale), zero_for(build, y_zero, a.dtype)
    sides = Quantised.of(build, a, a_scale, a_zero), Quantised.of(build, b, b_scale, b_zero)
    return build.eltwise(tiny.Where, condition, *(_rescaled(build, side, scale, zero) for side in sides))


# ---- Activations ----


def _unary_operands(
    build: NodeBuilder, x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor | None, y_zero: Tensor | None
) -> tuple[Quantised, Tensor, Tensor]:
    """The quantised operand, and the result's scale and zero point."""
    if not y_scale:
        raise VerifyException("needs a scale for its result")
    return Quantised.of(build, x, x_scale, x_zero), scalar(build, y_scale), zero_for(build, y_zero, x.dtype)


@handles("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    """LeakyRelu is the max or min of x and alpha * x. Rounding is monotonic, so each is requantised first."""
    operands = _unary_operands(build, x, x_scale, x_zero, y_scale, y_zero)
    return build.eltwise(
        tiny.Maximum if alpha <= 1 else tiny.Minimum, *(_rescaled(build, *operands, by) for by in (1, alpha))
    )


@handles("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    source, scale, zero = _unary_operands(build, x, x_scale, x_zero, y_scale, y_zero)
    return quantised(build, build.eltwise(tiny.Sigmoid, dequantised(build, *source)), scale, zero)


@handles("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """`opset` is that of the float Softmax that this node replaces. The default axis is the last in any opset."""
    source, scale, zero = _unary_operands(build, x, x_scale, x_zero, y_scale, y_zero)
    return quantised(build, softmax(replace(build, opset=opset), dequantised(build, *source), axis=axis), scale, zero)
