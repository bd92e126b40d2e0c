"""Softmax, and the normalisations of a network's layers."""

from functools import partial

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, axis_of, require_f32_stash
from accy.frontends.onnx.reductions import Axes, log_of_powers, max_of, mean_of, sum_of
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.tensors import F16, F32, Tensor


@handles("Softmax", "LogSoftmax")
def softmax(build: NodeBuilder, x: Tensor, *, axis: int | None = None) -> Tensor:
    if build.opset < 13:
        axes = range(axis_of(x, 1 if axis is None else axis), x.rank)
    else:
        axes = range(axis := axis_of(x, -1 if axis is None else axis), axis + 1)
    if not x.size:
        return x
    wide = build.widened(x)
    # Taking the maximum off keeps exp from overflowing, and changes neither the result nor its derivative.
    lowered = build.each(tiny.Sub, wide, build.stop_gradient(max_of(build, wide, axes)))
    if build.node.op_type == "LogSoftmax":
        return build.cast(build.each(tiny.Sub, lowered, log_of_powers(build, lowered, axes)), x.dtype)
    # ONNX defines Softmax by steps that each round, and its float16 conformance cases depend on these two roundings.
    step = partial(_with_f16_precision, build) if x.dtype == F16 else lambda exact: exact
    powers = step(build.each(tiny.Exp, lowered))
    return build.cast(build.each(tiny.Div, powers, step(sum_of(build, powers, axes))), x.dtype)


def _with_f16_precision(build: NodeBuilder, x: Tensor) -> Tensor:
    """An f32 rounded to float16's 11 significant bits by Veltkamp's splitting, so it neither overflows nor underflows.

    The derivative is that of `x`.
    """
    scaled = build.each(tiny.Mul, x, 2 ** (24 - 11) + 1)
    rounded = build.each(tiny.Sub, scaled, build.each(tiny.Sub, scaled, x))
    return build.each(tiny.Add, x, build.stop_gradient(build.each(tiny.Sub, rounded, x)))


def _root_mean_square(build: NodeBuilder, x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    return build.each(tiny.Sqrt, build.each(tiny.Add, mean_of(build, build.each(tiny.Mul, x, x), axes), epsilon))


@handles("LayerNormalization")
def layer_normalisation(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    require_f32_stash(stash_type)
    wide, axes = build.widened(x), range(axis_of(x, axis), x.rank)
    centred = build.each(tiny.Sub, wide, mean := mean_of(build, wide, axes))
    deviation = _root_mean_square(build, centred, axes, epsilon)
    result = build.each(tiny.Div, centred, deviation)
    for kind, operand in ((tiny.Mul, scale), (tiny.Add, bias)):
        if operand:
            result = build.each(kind, result, build.broadcast(build.widened(operand), x.shape))
    statistics = [mean, *([build.each(tiny.Div, 1, deviation)] if build.wants(2) else [])]
    # The statistics have the stash type, even those of doubles.
    return [build.cast(result, x.dtype), *(build.cast(each, F32) for each in statistics)]


@handles("RMSNormalization")
def rms_normalisation(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    require_f32_stash(stash_type)
    wide = build.widened(x)
    result = build.each(tiny.Div, wide, _root_mean_square(build, wide, range(axis_of(x, axis), x.rank), epsilon))
    return build.cast(build.each(tiny.Mul, result, build.broadcast(build.widened(scale), x.shape)), scale.dtype)


@handles("BatchNormalization")
def batch_normalisation(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    """Only training uses `momentum`. Before opset 14, further outputs are what asks for training."""
    is_training = training_mode or (build.opset < 14 and len(build.node.outputs) > 1)
    require(not is_training, "is in training mode, which is not supported")
    wide, channels = build.widened(x), x.shape[1:2] or (1,)
    for each in (scale, bias, mean, variance):
        require(each.shape == channels, f"needs a value for each channel of {x}, not {each}")
    scale, bias, mean, variance = (
        build.along(build.cast(each, wide.dtype), 1, x.rank) for each in (scale, bias, mean, variance)
    )
    factor = build.each(tiny.Div, scale, build.each(tiny.Sqrt, build.each(tiny.Add, variance, epsilon)))
    return build.cast(
        build.each(tiny.Add, build.each(tiny.Mul, build.each(tiny.Sub, wide, mean), factor), bias), x.dtype
    )
