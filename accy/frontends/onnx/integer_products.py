"""Quantised convolutions and matrix products, with the arithmetic of onnxruntime's integer kernels, to the bit."""

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder
from accy.frontends.onnx.products import gemm_factors, product
from accy.frontends.onnx.registry import MICROSOFT, Numbers, handles
from accy.frontends.onnx.requantising import Accumulator, ratio, requantised, scalar
from accy.frontends.onnx.tensors import F32, Tensor
from accy.frontends.onnx.windows import conv_slides


def _by_channel(build: NodeBuilder, parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    fits = parameter.size == 1 or parameter.shape == (x.shape[axis],)
    require(fits, f"needs one element, or one for each of {x.shape[axis]} channels, not {parameter}")
    return build.along(parameter, axis, x.rank)


def _by_row(build: NodeBuilder, parameter: Tensor) -> Tensor:
    """A left factor's vector of scales or zero points has one for each row."""
    return build.along(parameter, 0, 2) if parameter.rank == 1 else parameter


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
    sliding = tiny.ConvParams(conv_slides(x, w, auto_pad, kernel_shape, strides, pads, dilations), group)
    return _convolved(build, x, w, x_zero, w_zero, sliding)


def _convolved(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    sliding: tiny.ConvParams,
    bias: Tensor | None = None,
) -> Tensor:
    require(not bias or bias.shape == w.shape[:1], f"needs a bias for each of {w.shape[0]} channels, not {bias}")
    sums = Accumulator.within(build)
    x = sums.centred(x, x_zero and scalar(build, x_zero))
    w = sums.centred(w, w_zero and _by_channel(build, w_zero, w, 0))
    return sums.total(sums.op(tiny.Conv, x, w, record=sliding), bias and build.along(bias, 1, x.rank))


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
    sliding = tiny.ConvParams(conv_slides(x, w, auto_pad, kernel_shape, strides, pads, dilations), group)
    total = _convolved(build, x, w, x_zero, w_zero, sliding, bias)
    scale = ratio(build, scalar(build, x_scale), _by_channel(build, w_scale, total, 1), scalar(build, y_scale))
    return requantised(build, total, scale, y_zero)


def _multiplied(
    build: NodeBuilder, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, bias: Tensor | None = None
) -> Tensor:
    sums = Accumulator.within(build)
    return sums.total(product(sums, sums.centred(a, a_zero and _by_row(build, a_zero)), sums.centred(b, b_zero)), bias)


@handles("MatMulInteger")
def matmul_integer(
    build: NodeBuilder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _multiplied(build, a, b, a_zero, b_zero)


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
    scale = ratio(build, _by_row(build, a_scale), b_scale, scalar(build, y_scale))
    return requantised(build, _multiplied(build, a, b, a_zero, b_zero), scale, y_zero)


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
    """Untransposed, it takes what MatMul does, so that a MatMul and its bias can become one."""
    require(bool(y_scale) == bool(y_zero), "needs both a scale and a zero point for its result, or neither")
    if transA or transB:
        a, b = gemm_factors(build, a, b, transA, transB)
    total = _multiplied(build, a, b, scalar(build, a_zero), b_zero, bias)
    factor = build.each(tiny.Mul, scalar(build, a_scale), alpha)
    scale = ratio(build, factor, b_scale, scalar(build, y_scale or Tensor.of(1, F32)))
    return requantised(build, total, scale, y_zero) if y_zero else build.each(tiny.Mul, build.cast(total, F32), scale)
