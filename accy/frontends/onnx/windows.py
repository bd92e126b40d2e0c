"""Convolution and pooling: operators that slide a window over the axes past the second."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.dialects.tiny.convolution import checked_output_size
from accy.frontends.onnx.building import NodeBuilder
from accy.frontends.onnx.registry import Numbers, handles
from accy.frontends.onnx.tensors import Tensor
from accy.support.dtypes import Array, Shape


def _written_slides(
    x: Tensor, kernel: Sequence[int], auto_pad: str, strides: Numbers, pads: Numbers, dilations: Numbers
) -> list[tiny.WindowDim]:
    """As the attributes have them, before `auto_pad` and `ceil_mode` change the pads."""
    count = x.rank - 2
    require(count > 0 and len(kernel) == count, f"cannot slide a kernel of {list(kernel)} over {x}")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"has the unknown auto_pad {auto_pad!r}")
    require(auto_pad == "NOTSET" or not any(pads or ()), "has both pads and auto_pad")
    strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
    require(
        len(strides) == len(dilations) == count and len(pads) == 2 * count,
        f"needs a stride, a dilation and two pads for each of {count} spatial axes",
    )
    require(min(*kernel, *strides, *dilations) > 0 <= min(pads), "needs sizes and steps above 0, and no negative pad")
    return list(map(tiny.WindowDim, strides, pads[:count], pads[count:], dilations))


def slides_of(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    strides: Numbers = None,
    pads: Numbers = None,
    dilations: Numbers = None,
    ceil_mode: int = 0,
) -> tuple[tiny.WindowDim, ...]:
    slides = []
    written = _written_slides(x, kernel, auto_pad, strides, pads, dilations)
    for size, taps, slide in zip(x.shape[2:], kernel, written, strict=True):
        stride, low = slide.stride, slide.low
        if auto_pad.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + slide.dilated_size(taps) - size)
            low = (total + (auto_pad == "SAME_LOWER")) // 2
            slide = tiny.WindowDim(stride, low, total - low, slide.dilation)
        elif ceil_mode and auto_pad == "NOTSET":
            outputs = -(-(slide.padded_size(size) - slide.dilated_size(taps)) // stride) + 1
            # A last window that would start in the high pad is left out.
            outputs -= (outputs - 1) * stride >= low + size
            slide = slide.with_output_size(outputs, size, taps) if outputs != slide.output_size(size, taps) else slide
        checked_output_size(slide, size, taps)
        slides.append(slide)
    return tuple(slides)


def conv_slides(
    x: Tensor, w: Tensor, auto_pad: str, kernel_shape: Numbers, strides: Numbers, pads: Numbers, dilations: Numbers
) -> tuple[tiny.WindowDim, ...]:
    return slides_of(x, _kernel_of(w, kernel_shape), auto_pad, strides, pads, dilations)


def _kernel_of(w: Tensor, kernel_shape: Numbers) -> Shape:
    require(not kernel_shape or tuple(kernel_shape) == w.shape[2:], f"has a kernel_shape that is not that of {w}")
    return w.shape[2:]


@handles("Conv")
def conv(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    slides = conv_slides(x, w, auto_pad, kernel_shape, strides, pads, dilations)
    return _with_bias(build, x, w, bias, tiny.ConvParams(slides, group))


def _with_bias(build: NodeBuilder, x: Tensor, w: Tensor, bias: Tensor | None, sliding: tiny.ConvParams) -> Tensor:
    total = build.op(tiny.Conv, x, w, record=sliding)
    if bias:
        require(bias.shape == w.shape[:1], f"needs a bias for each of {w.shape[0]} channels, not {bias}")
        total = build.each(tiny.Add, total, build.along(build.widened(bias), 1, x.rank))
    return build.cast(total, x.dtype)


@handles("ConvTranspose")
def conv_transpose(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    """A flipped convolution of the input with its elements a stride apart. Its pads take places off the result."""
    require(auto_pad in ("NOTSET", "VALID"), f"has the auto_pad {auto_pad!r}, which is not supported")
    kernel = _kernel_of(w, kernel_shape)
    written = _written_slides(x, kernel, auto_pad, strides, pads, dilations)
    extras = output_padding or [0] * len(kernel)
    require(len(extras) == len(kernel) and min(extras) >= 0, "needs an output_padding of 0 or more for each axis")
    require(group > 0 and w.shape[0] % group == 0, f"cannot split {w} into {group} groups")
    overlaps = (each.dilated_size(taps) - 1 for each, taps in zip(written, kernel, strict=True))
    slides = tuple(
        tiny.WindowDim(1, overlap - each.low, overlap - each.high + extra, each.dilation, each.stride)
        for each, overlap, extra in zip(written, overlaps, extras, strict=True)
    )
    channels, filters = w.shape[0] // group, w.shape[1]
    w = build.transpose(build.reshape(w, (group, channels, filters, math.prod(kernel))), (0, 2, 1, 3))
    w = build.reshape(w, (group * filters, channels, *kernel))
    return _with_bias(build, x, w, bias, tiny.ConvParams(slides, group, flip=True))


@handles("MaxPool")
def max_pool(
    build: NodeBuilder,
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> Tensor:
    """`storage_order` only numbers the indices, which are refused."""
    slides = slides_of(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    return build.op(tiny.MaxPool, x, record=tiny.PoolParams(kernel_shape, slides))


@handles("AveragePool")
def average_pool(
    build: NodeBuilder,
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    slides = slides_of(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    planes = build.reshape(x, (x.shape[0] * x.shape[1], 1, *x.shape[2:]))
    ones = build.broadcast(Tensor.of(1, x.dtype), (1, 1, *kernel_shape))
    totals = build.op(tiny.Conv, planes, ones, record=tiny.ConvParams(slides, useful_macs=0))
    # The places that ceil_mode adds do not count, as in onnxruntime and PyTorch. ONNX's reference counts them.
    # PyTorch has no dilation, so with one there is no majority to follow.
    counted = [(0, 0)] * len(slides)
    if count_include_pad:
        stated = (pads or [0] * 2 * len(slides))[len(slides) :]
        highs = stated if auto_pad == "NOTSET" else [slide.high for slide in slides]
        counted = [(slide.low, high) for slide, high in zip(slides, highs, strict=True)]
        require(
            all(slide.dilation == 1 or slide.high <= high for slide, high in zip(slides, highs, strict=True)),
            "has a dilation, ceil_mode and count_include_pad, for which onnxruntime and ONNX's reference disagree",
        )
    counts = window_counts(x, kernel_shape, slides, counted)
    means = build.each(tiny.Div, totals, Tensor.of(counts, totals.dtype))
    return build.reshape(build.cast(means, x.dtype), (*x.shape[:2], *means.shape[2:]))


def window_counts(x: Tensor, kernel: Shape, slides: Sequence[tiny.WindowDim], pads: Sequence[tuple[int, int]]) -> Array:
    """How many taps of each window meet `x` or that much of its pads. It is one number if all are alike."""
    counts = []
    for slide, size, taps, (low, high) in zip(slides, x.shape[2:], kernel, pads, strict=True):
        starts = np.arange(slide.output_size(size, taps)) * slide.stride - slide.low
        before, until = (np.clip(-((starts - edge) // slide.dilation), 0, taps) for edge in (-low, size + high))
        require(bool((until > before).all()), "has a window of only pads")
        counts.append(until - before)
    count: Array = reduce(np.multiply.outer, counts)
    return count if np.ptp(count) else np.asarray(count.flat[0])
