"""Softmax, and layer, RMS and batch normalisation."""

from functools import partial

from accy.dialects import tiny
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import log_sum_exp_of_shifted
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.tensors import F16, F32, Tensor
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.shapes import require_f32_stash


def softmax_axes(build: NodeBuilder, x: Tensor, axis: int | None) -> range:
    """The axes of a Softmax, LogSoftmax or Hardmax. In older opsets they are `axis` and all after it."""
    if build.node.opset < 13:
        return range(axis_of(x, 1 if axis is None else axis), x.rank)
    return range(axis := axis_of(x, -1 if axis is None else axis), axis + 1)


@handles("Softmax", "LogSoftmax")
def softmax(build: NodeBuilder, x: Tensor, *, axis: int | None = None) -> Tensor:
    axes = softmax_axes(build, x, axis)
    if not x.size:
        return x
    wide = build.widened(x)
    if build.node.op_type == "LogSoftmax":
        return build.cast(log_softmax(build, wide, axes), x.dtype)
    record = tiny.SoftmaxParams(tuple(axes))
    if x.dtype == F16:
        # ONNX defines Softmax by steps that each round, and its float16 conformance cases depend on two of them.
        return build.cast(tiny.Softmax.decompose(build, record, wide, rounded=partial(_with_f16_precision, build)), F16)
    return build.cast(build.op(tiny.Softmax, wide, record=record), x.dtype)


def log_softmax(build: NodeBuilder, x: Tensor, axes: range) -> Tensor:
    shifted = array_functions.minus_max(build, x, axes)
    return shifted - log_sum_exp_of_shifted(build, shifted, axes)


def _with_f16_precision(build: NodeBuilder, x: Tensor) -> Tensor:
    """Rounds an f32 to float16's 11 significant bits by Veltkamp's splitting, with no overflow or underflow.

    The derivative is that of `x`.
    """
    scaled = x * (2 ** (24 - 11) + 1)
    rounded = scaled - (scaled - x)
    return x + build.stop_gradient(rounded - x)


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
    wide, record = build.widened(x), tiny.LayerNormParams(tuple(range(axis_of(x, axis), x.rank)), epsilon)
    result = build.op(tiny.LayerNorm, wide, record=record)
    for kind, operand in ((tiny.Mul, scale), (tiny.Add, bias)):
        if operand:
            result = build.eltwise(kind, result, build.broadcast(build.widened(operand), x.shape))
    statistics = []
    if build.is_output_used(1) or build.is_output_used(2):
        deviation = tiny.LayerNorm.centred_and_deviation(build, record, wide)[1]
        statistics = [array_functions.mean(build, wide, record.axes, keep=True), 1 / deviation]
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
    record = tiny.LayerNormParams(tuple(range(axis_of(x, axis), x.rank)), epsilon, rms=True)
    result = build.op(tiny.LayerNorm, build.widened(x), record=record)
    return build.cast(result * build.broadcast(build.widened(scale), x.shape), scale.dtype)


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
    is_training = training_mode or (build.node.opset < 14 and len(build.node.outputs) > 1)
    require(not is_training, "is in training mode, which is not supported")
    wide, channels = build.widened(x), x.shape[1:2] or (1,)
    for each in (scale, bias, mean, variance):
        require(each.shape == channels, f"needs a value for each channel of {x}, not {each}")
    scale, bias, mean, variance = (
        build.along_axis(build.cast(each, wide.dtype), 1, x.rank) for each in (scale, bias, mean, variance)
    )
    factor = scale / build.eltwise(tiny.Sqrt, variance + epsilon)
    return build.cast((wide - mean) * factor + bias, x.dtype)
