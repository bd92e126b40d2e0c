"""Quantised convolutions and matrix products, with the arithmetic of onnxruntime's integer kernels, to the bit."""

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.dialects.tiny.values import Value
from accy.frontends.graphs.arithmetic import require_multipliable
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.tensors import F32, I32, Tensor
from accy.frontends.onnx.conv_pool import conv_window_dims
from accy.frontends.onnx.matmul import gemm_factors
from accy.frontends.onnx.quantisation import scalar, zero_for
from accy.frontends.onnx.registry import MICROSOFT, handles
from accy.passes.quantisation.utils import arithmetic
from accy.passes.quantisation.utils.values import centred


def _centred(build: NodeBuilder, x: Tensor, zero: Tensor | None) -> Value:
    return centred(build.value(x), build.value(zero_for(zero, x.dtype)))


def _accumulator(build: NodeBuilder, products: Value, bias: Tensor | None) -> Tensor:
    require(not bias or bias.dtype == I32, f"needs an int32 bias, not {bias}")
    return build.result(arithmetic.accumulator(products, build.value(bias) if bias else None))


def _ratio(build: NodeBuilder, first: Tensor, second: Tensor, result: Tensor) -> Tensor:
    for each in (first, second, result):
        require(each.is_float and each.dtype == result.dtype, f"needs scales of one float type, not {each}")
    return build.cast(first * second / result, F32)


def _requantised(build: NodeBuilder, acc: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    operands = acc, build.broadcast(scale, acc.shape), scalar(build, zero_for(zero, zero.dtype))
    return build.result(arithmetic.requantise(*map(build.value, operands)))


def _per_channel(build: NodeBuilder, parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    fits = parameter.size == 1 or parameter.shape == (x.shape[axis],)
    require(fits, f"needs one element, or one for each of {x.shape[axis]} channels, not {parameter}")
    return build.along_axis(parameter, axis, x.rank)


def _per_row(build: NodeBuilder, parameter: Tensor) -> Tensor:
    """Shapes the left operand's scales or zero points for broadcasting: a vector has one for each row."""
    return build.along_axis(parameter, 0, 2) if parameter.rank == 1 else parameter


@handles("ConvInteger")
def conv_integer(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    params = tiny.ConvParams(conv_window_dims(x, w, auto_pad, kernel_shape, strides, pads, dilations), group)
    return _conv_accumulator(build, x, w, x_zero, w_zero, params)


def _conv_accumulator(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    params: tiny.ConvParams,
    bias: Tensor | None = None,
) -> Tensor:
    require(not bias or bias.shape == w.shape[:1], f"needs a bias for each of {w.shape[0]} channels, not {bias}")
    left = _centred(build, x, x_zero and scalar(build, x_zero))
    right = _centred(build, w, w_zero and _per_channel(build, w_zero, w, 0))
    products = left.build.op(tiny.Conv, left, right, record=params)
    return _accumulator(build, products, bias and build.along_axis(bias, 1, x.rank))


@handles("QLinearConv")
def qlinear_conv(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    params = tiny.ConvParams(conv_window_dims(x, w, auto_pad, kernel_shape, strides, pads, dilations), group)
    acc = _conv_accumulator(build, x, w, x_zero, w_zero, params, bias)
    scale = _ratio(build, scalar(build, x_scale), _per_channel(build, w_scale, acc, 1), scalar(build, y_scale))
    return _requantised(build, acc, scale, y_zero)


def _matmul_accumulator(
    build: NodeBuilder, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, bias: Tensor | None = None
) -> Tensor:
    require_multipliable(a, b)
    products = _centred(build, a, a_zero and _per_row(build, a_zero)) @ _centred(build, b, b_zero)
    return _accumulator(build, products, bias)


@handles("MatMulInteger")
def matmul_integer(
    build: NodeBuilder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _matmul_accumulator(build, a, b, a_zero, b_zero)


@handles("QLinearMatMul")
def qlinear_matmul(
    build: NodeBuilder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = _ratio(build, _per_row(build, a_scale), b_scale, scalar(build, y_scale))
    return _requantised(build, _matmul_accumulator(build, a, b, a_zero, b_zero), scale, y_zero)


@handles("QGemm", domain=MICROSOFT)
def qgemm(
    build: NodeBuilder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(bool(y_scale) == bool(y_zero), "needs both a scale and a zero point for its result, or neither")
    if transA or transB:
        a, b = gemm_factors(build, a, b, transA, transB)
    acc = _matmul_accumulator(build, a, b, scalar(build, a_zero), b_zero, bias)
    factor = scalar(build, a_scale) * alpha
    scale = _ratio(build, factor, b_scale, scalar(build, y_scale or Tensor.of(1, F32)))
    return _requantised(build, acc, scale, y_zero) if y_zero else build.cast(acc, F32) * scale
