"""Convolution and pooling: operators that slide a window over the axes past the second."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.dialects.tiny.convolution import checked_outputs
from accy.onnx.building import NodeBuilder
from accy.onnx.registry import handles
from accy.onnx.tensors import Tensor
from accy.support.dtypes import Shape

Numbers = Sequence[int] | None


def slides_of(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    strides: Numbers = None,
    pads: Numbers = None,
    dilations: Numbers = None,
    ceil_mode: int = 0,
) -> tuple[tiny.Slide, ...]:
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
    slides = []
    for size, taps, stride, low, high, dilation in zip(
        x.shape[2:], kernel, strides, pads[:count], pads[count:], dilations, strict=True
    ):
        slide = tiny.Slide(stride, low, high, dilation)
        if auto_pad.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + slide.reach(taps) - size)
            low = (total + (auto_pad == "SAME_LOWER")) // 2
            slide = tiny.Slide(stride, low, total - low, dilation)
        elif ceil_mode and auto_pad == "NOTSET":
            outputs = -(-(slide.padded(size) - slide.reach(taps)) // stride) + 1
            # A last window that would start in the high pad is left out.
            outputs -= (outputs - 1) * stride >= low + size
            slide = slide.giving(outputs, size, taps) if outputs != slide.outputs(size, taps) else slide
        checked_outputs(slide, size, taps)
        slides.append(slide)
    return tuple(slides)


def conv_slides(
    x: Tensor, w: Tensor, auto_pad: str, kernel_shape: Numbers, strides: Numbers, pads: Numbers, dilations: Numbers
) -> tuple[tiny.Slide, ...]:
    require(not kernel_shape or tuple(kernel_shape) == w.shape[2:], f"has a kernel_shape that is not that of {w}")
    return slides_of(x, w.shape[2:], auto_pad, strides, pads, dilations)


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
    total = build.op(tiny.Conv, x, w, record=tiny.Sliding(slides, group))
    if bias:
        require(bias.shape == w.shape[:1], f"needs a bias for each of {w.shape[0]} channels, not {bias}")
        total = build.each(tiny.Add, total, build.along(build.widened(bias), 1, x.rank))
    return build.cast(total, x.dtype)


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
    return build.op(tiny.MaxPool, x, record=tiny.Pooling(kernel_shape, slides))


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
    totals = build.op(tiny.Conv, planes, ones, record=tiny.Sliding(slides))
    counts = []
    for axis, (slide, size, taps) in enumerate(zip(slides, x.shape[2:], kernel_shape, strict=True)):
        # The places that ceil_mode adds do not count, as in onnxruntime and PyTorch. ONNX's reference counts them.
        # PyTorch has no dilation, so with one there is no majority to follow.
        high = pads[len(slides) + axis] if pads and auto_pad == "NOTSET" else slide.high * (auto_pad != "NOTSET")
        require(
            not (count_include_pad and slide.dilation > 1 and slide.high > high),
            "has a dilation, ceil_mode and count_include_pad, for which onnxruntime and ONNX's reference disagree",
        )
        first, end = (-slide.low, size + high) if count_include_pad else (0, size)
        starts = np.arange(slide.outputs(size, taps)) * slide.stride - slide.low
        before, until = (np.clip(-((starts - edge) // slide.dilation), 0, taps) for edge in (first, end))
        require(bool((until > before).all()), "has a window of only pads")
        counts.append(until - before)
    count = reduce(np.multiply.outer, counts)
    means = build.each(tiny.Div, totals, Tensor.of(count if np.ptp(count) else count.flat[0], totals.dtype))
    return build.reshape(build.cast(means, x.dtype), (*x.shape[:2], *means.shape[2:]))
