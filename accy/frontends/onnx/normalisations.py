"""Softmax, and layer, RMS and batch normalisation."""

from functools import partial

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, axis_of, require_f32_stash
from accy.frontends.onnx.reductions import Axes, log_sum_exp_of_shifted, max_of, mean_of, sum_of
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
    # Subtracting the maximum keeps exp from overflowing, and changes neither the result nor its derivative.
    shifted = build.eltwise(tiny.Sub, wide, build.stop_gradient(max_of(build, wide, axes)))
    if build.node.op_type == "LogSoftmax":
        return build.cast(build.eltwise(tiny.Sub, shifted, log_sum_exp_of_shifted(build, shifted, axes)), x.dtype)
    # ONNX defines Softmax by steps that each round, and its float16 conformance cases depend on these two roundings.
    step = partial(_with_f16_precision, build) if x.dtype == F16 else lambda exact: exact
    exps = step(build.eltwise(tiny.Exp, shifted))
    return build.cast(build.eltwise(tiny.Div, exps, step(sum_of(build, exps, axes))), x.dtype)


def _with_f16_precision(build: NodeBuilder, x: Tensor) -> Tensor:
    """Rounds an f32 to float16's 11 significant bits by Veltkamp's splitting, with no overflow or underflow.

    The derivative is that of `x`.
    """
    scaled = build.eltwise(tiny.Mul, x, 2 ** (24 - 11) + 1)
    rounded = build.eltwise(tiny.Sub, scaled, build.eltwise(tiny.Sub, scaled, x))
    return build.eltwise(tiny.Add, x, build.stop_gradient(build.eltwise(tiny.Sub, rounded, x)))


def _root_mean_square(build: NodeBuilder, x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    return build.eltwise(
        tiny.Sqrt, build.eltwise(tiny.Add, mean_of(build, build.eltwise(tiny.Mul, x, x), axes), epsilon)
    )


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
    centred = build.eltwise(tiny.Sub, wide, mean := mean_of(build, wide, axes))
    deviation = _root_mean_square(build, centred, axes, epsilon)
    result = build.eltwise(tiny.Div, centred, deviation)
    for kind, operand in ((tiny.Mul, scale), (tiny.Add, bias)):
        if operand:
            result = build.eltwise(kind, result, build.broadcast(build.widened(operand), x.shape))
    statistics = [mean, *([build.eltwise(tiny.Div, 1, deviation)] if build.is_output_used(2) else [])]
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
    result = build.eltwise(tiny.Div, wide, _root_mean_square(build, wide, range(axis_of(x, axis), x.rank), epsilon))
    return build.cast(build.eltwise(tiny.Mul, result, build.broadcast(build.widened(scale), x.shape)), scale.dtype)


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
    """Inference only, so `momentum` is unused. Before opset 14, a node asks for training by having more outputs."""
    is_training = training_mode or (build.opset < 14 and len(build.node.outputs) > 1)
    require(not is_training, "is in training mode, which is not supported")
    wide, channels = build.widened(x), x.shape[1:2] or (1,)
    for each in (scale, bias, mean, variance):
        require(each.shape == channels, f"needs a value for each channel of {x}, not {each}")
    scale, bias, mean, variance = (
        build.along_axis(build.cast(each, wide.dtype), 1, x.rank) for each in (scale, bias, mean, variance)
    )
    factor = build.eltwise(tiny.Div, scale, build.eltwise(tiny.Sqrt, build.eltwise(tiny.Add, variance, epsilon)))
    return build.cast(
        build.eltwise(tiny.Add, build.eltwise(tiny.Mul, build.eltwise(tiny.Sub, wide, mean), factor), bias), x.dtype
    )
