"""Convolution and pooling, in ONNX's NCHW layout: a window slides over the axes after batch and channels."""

import math
from collections.abc import Sequence
from dataclasses import replace

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.dialects.tiny.convolution import checked_output_size
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.graphs.windows import convolved, same_padded, window_means
from accy.frontends.onnx.registry import OWN, handles
from accy.support.dtypes import Shape


def _stated_dims(
    x: Tensor, kernel: Sequence[int], auto_pad: str, strides: Numbers, pads: Numbers, dilations: Numbers
) -> list[tiny.WindowDim]:
    """The window dimensions as the attributes state them, before `auto_pad` and `ceil_mode` change the pads."""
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


def window_dims(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    strides: Numbers = None,
    pads: Numbers = None,
    dilations: Numbers = None,
    ceil_mode: int = 0,
) -> tuple[tiny.WindowDim, ...]:
    dims = []
    stated_dims = _stated_dims(x, kernel, auto_pad, strides, pads, dilations)
    for size, kernel_size, dim in zip(x.shape[2:], kernel, stated_dims, strict=True):
        stride, low = dim.stride, dim.low
        if auto_pad.startswith("SAME"):
            dim = same_padded(dim, size, kernel_size, odd_before=auto_pad == "SAME_LOWER")
        elif ceil_mode and auto_pad == "NOTSET":
            outputs = -(-(dim.padded_size(size) - dim.dilated_size(kernel_size)) // stride) + 1
            # A last window that would start in the high pad is left out.
            outputs -= (outputs - 1) * stride >= low + size
            if outputs != dim.output_size(size, kernel_size):
                dim = dim.with_output_size(outputs, size, kernel_size)
        checked_output_size(dim, size, kernel_size)
        dims.append(dim)
    return tuple(dims)


def conv_window_dims(
    x: Tensor, w: Tensor, auto_pad: str, kernel_shape: Numbers, strides: Numbers, pads: Numbers, dilations: Numbers
) -> tuple[tiny.WindowDim, ...]:
    return window_dims(x, _kernel_of(w, kernel_shape), auto_pad, strides, pads, dilations)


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
    dims = conv_window_dims(x, w, auto_pad, kernel_shape, strides, pads, dilations)
    return convolved(build, x, w, bias, tiny.ConvParams(dims, group))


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
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    """A convolution with a flipped kernel over the input dilated by the strides. The pads crop the result."""
    kernel = _kernel_of(w, kernel_shape)
    stated_dims = _stated_dims(x, kernel, auto_pad, strides, pads, dilations)
    extras = output_padding or [0] * len(kernel)
    require(len(extras) == len(kernel) and min(extras) >= 0, "needs an output_padding of 0 or more for each axis")
    require(group > 0 and w.shape[0] % group == 0, f"cannot split {w} into {group} groups")
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape or [size * dim.stride for size, dim in zip(x.shape[2:], stated_dims, strict=True)]
        require(
            len(wanted) == len(kernel) and min(wanted) > 0, "needs an output_shape with a size for each spatial axis"
        )
        excesses = [
            (size - 1) * dim.stride + dim.dilated_size(taps) + extra - length
            for dim, size, taps, extra, length in zip(stated_dims, x.shape[2:], kernel, extras, wanted, strict=True)
        ]
        # There, ONNX's text gives a longer result than its shape inference and onnxruntime do.
        require(
            bool(output_shape) or min(excesses) >= 0,
            f"has {auto_pad} and a stride past its kernel, which leaves its size ambiguous; give it an output_shape",
        )
        stated_dims = [_cropped(*each, auto_pad == "SAME_UPPER") for each in zip(stated_dims, excesses, strict=True)]
    overlaps = (each.dilated_size(kernel_size) - 1 for each, kernel_size in zip(stated_dims, kernel, strict=True))
    dims = tuple(
        tiny.WindowDim(1, overlap - each.low, overlap - each.high + extra, each.dilation, each.stride)
        for each, overlap, extra in zip(stated_dims, overlaps, extras, strict=True)
    )
    channels, filters = w.shape[0] // group, w.shape[1]
    w = build.transpose(build.reshape(w, (group, channels, filters, math.prod(kernel))), (0, 2, 1, 3))
    w = build.reshape(w, (group * filters, channels, *kernel))
    return convolved(build, x, w, bias, tiny.ConvParams(dims, group, flip=True))


def _cropped(dim: tiny.WindowDim, excess: int, odd_after: bool) -> tiny.WindowDim:
    """`dim` with pads that take `excess` elements off a transposed convolution. A shortfall is made up at the end."""
    low = (max(excess, 0) + (not odd_after)) // 2
    return replace(dim, low=low, high=excess - low)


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
    """`storage_order` affects only the output of indices, which is refused."""
    dims = window_dims(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    return build.op(tiny.MaxPool, x, record=tiny.PoolParams(kernel_shape, dims))


@handles("AveragePool")
@handles("AveragePool", domain=OWN)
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
    dims = window_dims(x, kernel_shape, auto_pad, strides, pads, dilations, ceil_mode)
    # The positions that ceil_mode adds do not count, as in onnxruntime and PyTorch. ONNX's reference counts them.
    # PyTorch has no dilation, so with one there is no majority to follow.
    counted = [(0, 0)] * len(dims)
    if count_include_pad:
        stated = (pads or [0] * 2 * len(dims))[len(dims) :]
        highs = stated if auto_pad == "NOTSET" and build.node.domain != OWN else [dim.high for dim in dims]
        counted = [(dim.low, high) for dim, high in zip(dims, highs, strict=True)]
        require(
            all(dim.dilation == 1 or dim.high <= high for dim, high in zip(dims, highs, strict=True)),
            "has a dilation, ceil_mode and count_include_pad, for which onnxruntime and ONNX's reference disagree",
        )
    return window_means(build, x, kernel_shape, dims, counted)
