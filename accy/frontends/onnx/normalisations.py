"""Softmax and the normalisations."""

from functools import partial, reduce

from accy.dialects import tiny
from accy.dialects.tiny import Relation, array_functions
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import log_sum_exp_of_shifted
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.movement import padded, sliced
from accy.frontends.graphs.tensors import F16, F32, Tensor
from accy.frontends.onnx.powers import power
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


@handles("GroupNormalization")
def group_normalisation(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    require_f32_stash(stash_type)
    require(
        x.rank >= 2 and num_groups > 0 and x.shape[1] % num_groups == 0, f"cannot split {x} into {num_groups} groups"
    )
    for each in (scale, bias):
        require(each.shape == x.shape[1:2], f"needs a value for each channel of {x}, not {each}")
    if not x.size:
        return x
    groups = build.reshape(build.widened(x), (x.shape[0], num_groups, x.size // (x.shape[0] * num_groups)))
    result = build.reshape(build.op(tiny.LayerNorm, groups, record=tiny.LayerNormParams((2,), epsilon)), x.shape)
    scale, bias = (build.along_axis(build.widened(each), 1, x.rank) for each in (scale, bias))
    return build.cast(result * scale + bias, x.dtype)


@handles("InstanceNormalization")
def instance_normalisation(
    build: NodeBuilder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return group_normalisation(build, x, scale, bias, num_groups=x.shape[axis_of(x, 1)], epsilon=epsilon)


@handles("LpNormalization")
def lp_normalisation(build: NodeBuilder, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """A vector of zeros stays as it is."""
    require(p in (1, 2), f"needs a p of 1 or 2, not {p}")
    axes, wide = [axis_of(x, axis)], build.widened(x)
    # Dividing by the largest magnitude changes no result, and keeps the sum from overflowing or underflowing.
    largest = build.stop_gradient(build.max(build.eltwise(tiny.Abs, wide), axes, keep=True))
    is_zero = build.compare(largest, Relation.EQ, 0)
    scaled = wide / build.where(is_zero, 1, largest)
    total = build.sum(scaled * scaled if p == 2 else build.eltwise(tiny.Abs, scaled), axes, keep=True)
    total = build.where(is_zero, 1, total)
    return build.cast(scaled / (build.eltwise(tiny.Sqrt, total) if p == 2 else total), x.dtype)


@handles("LRN")
def local_response_normalisation(
    build: NodeBuilder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size > 0, f"needs a size above 0, not {size}")
    channels, wide = x.shape[axis_of(x, 1)], build.widened(x)
    if not x.size:
        return x
    below, above = min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)
    squares = padded(build, wide * wide, [(0, 0), (below, above), *[(0, 0)] * (x.rank - 2)], Tensor.of(0, wide.dtype))
    shifted = (sliced(build, squares, {1: range(first, first + channels)}) for first in range(below + above + 1))
    base = reduce(partial(build.eltwise, tiny.Add), shifted) * (alpha / size) + bias
    return build.cast(wide * power(build, base, Tensor.of(-beta, F32)), x.dtype)
