"""Quantised convolutions and matrix products, with the arithmetic of onnxruntime's integer kernels, to the bit."""

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder
from accy.frontends.onnx.conv_pool import conv_window_dims
from accy.frontends.onnx.matmul import gemm_factors, product
from accy.frontends.onnx.registry import MICROSOFT, Numbers, handles
from accy.frontends.onnx.requantising import AccumulatorBuilder, ratio, requantised, scalar
from accy.frontends.onnx.tensors import F32, Tensor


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
    sums = AccumulatorBuilder.within(build)
    x = sums.centred(x, x_zero and scalar(build, x_zero))
    w = sums.centred(w, w_zero and _per_channel(build, w_zero, w, 0))
    return sums.finish(sums.op(tiny.Conv, x, w, record=params), bias and build.along_axis(bias, 1, x.rank))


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
    scale = ratio(build, scalar(build, x_scale), _per_channel(build, w_scale, acc, 1), scalar(build, y_scale))
    return requantised(build, acc, scale, y_zero)


def _matmul_accumulator(
    build: NodeBuilder, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, bias: Tensor | None = None
) -> Tensor:
    sums = AccumulatorBuilder.within(build)
    return sums.finish(
        product(sums, sums.centred(a, a_zero and _per_row(build, a_zero)), sums.centred(b, b_zero)), bias
    )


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
    scale = ratio(build, _per_row(build, a_scale), b_scale, scalar(build, y_scale))
    return requantised(build, _matmul_accumulator(build, a, b, a_zero, b_zero), scale, y_zero)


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
    """Without transposes, QGemm takes any operands that MatMul does, so that a MatMul and its bias can fuse into it."""
    require(bool(y_scale) == bool(y_zero), "needs both a scale and a zero point for its result, or neither")
    if transA or transB:
        a, b = gemm_factors(build, a, b, transA, transB)
    acc = _matmul_accumulator(build, a, b, scalar(build, a_zero), b_zero, bias)
    factor = scalar(build, a_scale) * alpha
    scale = ratio(build, factor, b_scale, scalar(build, y_scale or Tensor.of(1, F32)))
    return requantised(build, acc, scale, y_zero) if y_zero else build.cast(acc, F32) * scale
