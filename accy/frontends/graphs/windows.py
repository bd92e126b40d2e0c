"""Convolution and average pooling in the NCHW layout: a window slides over the axes after batch and channels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import Tensor
from accy.support.dtypes import Array, Shape


def same_padded(dim: tiny.WindowDim, size: int, kernel_size: int, *, odd_before: bool = False) -> tiny.WindowDim:
    """`dim` with the pads that give ceil(size / stride) outputs. An odd one goes after the input, or before it."""
    padding = max(0, (size - 1) // dim.stride * dim.stride + dim.dilated_size(kernel_size) - size)
    low = (padding + odd_before) // 2
    return replace(dim, low=low, high=padding - low)


def convolved(build: NodeBuilder, x: Tensor, w: Tensor, bias: Tensor | None, params: tiny.ConvParams) -> Tensor:
    acc = build.op(tiny.Conv, x, w, record=params)
    if bias:
        require(bias.shape == w.shape[:1], f"needs a bias for each of {w.shape[0]} channels, not {bias}")
        acc = acc + build.along_axis(build.widened(bias), 1, x.rank)
    return build.cast(acc, x.dtype)


def window_counts(x: Tensor, kernel: Shape, dims: Sequence[tiny.WindowDim], pads: Sequence[tuple[int, int]]) -> Array:
    """The number of each window's elements that lie in `x` or within `pads` of it, as a scalar if all are equal."""
    counts = []
    for dim, size, kernel_size, (low, high) in zip(dims, x.shape[2:], kernel, pads, strict=True):
        starts = np.arange(dim.output_size(size, kernel_size)) * dim.stride - dim.low
        before, until = (np.clip(-((starts - edge) // dim.dilation), 0, kernel_size) for edge in (-low, size + high))
        require(bool((until > before).all()), "has a window of only pads")
        counts.append(until - before)
    count: Array = reduce(np.multiply.outer, counts)
    return count if np.ptp(count) else np.asarray(count.flat[0])


def window_means(
    build: NodeBuilder, x: Tensor, kernel: Shape, dims: tuple[tiny.WindowDim, ...], pads: Sequence[tuple[int, int]]
) -> Tensor:
    """An average pool, which counts the positions that lie in `x` or within `pads` of it."""
    ones = build.broadcast(Tensor.of(1, x.dtype), (x.shape[1], 1, *kernel))
    sums = build.op(tiny.Conv, x, ones, record=tiny.ConvParams(dims, x.shape[1], useful_macs=0))
    return build.cast(sums / Tensor.of(window_counts(x, kernel, dims, pads), sums.dtype), x.dtype)
