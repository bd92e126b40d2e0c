"""Quantised means and average pools: an exact integer sum, then one requantisation."""

import math

from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.tiny.array_builder import kept_shape
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder
from accy.frontends.onnx.conv_pool import window_counts, window_dims
from accy.frontends.onnx.reductions import Axes, reduced_axes
from accy.frontends.onnx.registry import MICROSOFT, OWN, Numbers, handles
from accy.frontends.onnx.requantising import AccumulatorBuilder, Quantised, ratio, requantised, scalar, zero_for
from accy.frontends.onnx.tensors import F32, I8, I32, Tensor
from accy.support.dtypes import Array, Shape


def _divided(build: NodeBuilder, acc: Tensor, x: Quantised, count: Array | int, scale: Tensor, zero: Tensor) -> Tensor:
    divisor = scalar(build, scale) * Tensor.of(count, scale.dtype)
    return requantised(build, acc, ratio(build, x.scale, Tensor.of(1, F32), divisor), zero)


def _mean(build: NodeBuilder, x: Quantised, axes: Axes, scale: Tensor, zero: Tensor, *, keep: bool = True) -> Tensor:
    count, sums = math.prod(x.integers.shape[axis] for axis in axes), AccumulatorBuilder.within(build)
    offset = build.cast(x.zero, I32) * -count
    means = _divided(build, sums.finish(sums.reduce(tiny.Sum, x.integers, axes), offset), x, count, scale, zero)
    return build.reshape(means, kept_shape(x.integers, axes)) if keep else means


@handles("QLinearReduceMean", domain=OWN)
def qlinear_reduce_mean(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    axes_input: Tensor | None = None,
    *,
    axes: Numbers = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = reduced_axes(build, x, axes_input, axes, noop_with_empty_axes)
    return _mean(build, Quantised.of(build, x, x_scale, x_zero), chosen, y_scale, y_zero, keep=bool(keepdims))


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
    return _mean(build, Quantised.of(build, x, x_scale, x_zero), axes, y_scale, y_zero)


@handles("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    if not y_scale:
        raise VerifyException("needs a scale for its result")
    x = build.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))) if channels_last else x
    source, zero = Quantised.of(build, x, x_scale, x_zero), zero_for(build, y_zero, x.dtype)
    dims = window_dims(x, kernel_shape, auto_pad, strides, pads, ceil_mode=ceil_mode)
    if kernel_shape == x.shape[2:] and not any(dim.has_padding for dim in dims):
        means = _mean(build, source, range(2, x.rank), y_scale, zero)
    else:
        sums, channels = AccumulatorBuilder.within(build), x.shape[1]
        ones = build.broadcast(Tensor.of(1, I8), (channels, 1, *kernel_shape))
        params = tiny.ConvParams(dims, channels, useful_macs=0)
        acc = sums.op(tiny.Conv, sums.centred(x, source.zero), ones, record=params)
        # Unlike onnxruntime's float operator, this one counts the positions that ceil_mode adds as padding.
        counted = [(dim.low, dim.high) if count_include_pad else (0, 0) for dim in dims]
        means = _divided(build, sums.finish(acc), source, window_counts(x, kernel_shape, dims, counted), y_scale, zero)
    return build.transpose(means, (0, *range(2, x.rank), 1)) if channels_last else means
