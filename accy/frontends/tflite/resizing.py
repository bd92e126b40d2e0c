"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR."""

from typing import NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs import movement
from accy.frontends.graphs.arithmetic import dequantised
from accy.frontends.graphs.building import NodeBuilder, require_within_limits
from accy.frontends.graphs.tensors import F32, F64, I8, U8, Tensor
from accy.frontends.tflite.elementwise import require_floats
from accy.frontends.tflite.layers import CHANNELS_FIRST, CHANNELS_LAST
from accy.frontends.tflite.movement import image_shape
from accy.frontends.tflite.registry import computes, current, selects
from accy.support.dtypes import Array

# The reference kernel of an int8 RESIZE_BILINEAR holds its scale in steps of 1 / 1024.
FIXED_POINT_ONE = 1 << 10
# The upsampling factors whose coordinates are exact, and whose filters fit a byte: at most 15 x 15.
FILTER_FACTORS = (1, 2, 4, 8)


def _new_sizes(build: NodeBuilder, x: Tensor, size: Tensor) -> dict[int, int]:
    (batch, _, _, channels), sizes = image_shape(x), build.integers(size, "size")
    require(len(sizes) == 2 and min(sizes) > 0, f"needs a height and a width above 0, not {sizes}")
    require_within_limits((batch, *sizes, channels))
    return dict(enumerate(sizes, 1))


def _spans(size: int, count: int, align_corners: bool) -> tuple[int, int]:
    """The lengths of the input and of the output whose ratio is the step between source coordinates."""
    return (size - 1, count - 1) if align_corners and count > 1 else (size, count)


def _coords(size: int, count: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where each output, or its centre, lies in the input, in float32 as in LiteRT."""
    old, new = _spans(size, count, align_corners)
    positions: Array = np.arange(count, dtype=F32) + 0.5 * half_pixel_centers
    return positions * (np.float32(old) / np.float32(new))


@selects("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    build: NodeBuilder, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    for axis, count in _new_sizes(build, x, size).items():
        coords = _coords(x.shape[axis], count, align_corners, half_pixel_centers).astype(F64)
        x = movement.resized_nearest(build, x, axis, np.floor(coords + 0.5 * align_corners))
    return x


@computes("RESIZE_BILINEAR")
def resize_bilinear(
    build: NodeBuilder, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    require_floats(x)
    require(not (align_corners and half_pixel_centers), "has both align_corners and half_pixel_centers")
    result_type, coords = current(build).output_types[0], {}
    for axis, count in _new_sizes(build, x, size).items():
        if result_type.dtype == I8:
            old, new = _spans(x.shape[axis], count, align_corners)
            step = (FIXED_POINT_ONE * old + new // 2) // new
            centres = (np.arange(count) * step + step // 2 * half_pixel_centers) / FIXED_POINT_ONE
        else:
            centres = _coords(x.shape[axis], count, align_corners, half_pixel_centers)
        coords[axis] = centres - 0.5 * half_pixel_centers
    rows, columns = (_Upsampling.of(x.shape[axis], each, half_pixel_centers) for axis, each in coords.items())
    if result_type.quantisation and rows and columns and rows.factor * columns.factor > 1 and not x.is_constant:
        return _filtered(build, x, rows, columns)
    for axis, each in coords.items():
        x = movement.resized_linear(build, x, axis, each)
    return x


class _Upsampling(NamedTuple):
    """Linear interpolation of one axis by a whole `factor`, as a transposed convolution with a triangular filter."""

    factor: int
    # The filter, in integers. Each output meets taps that add up to the same number.
    taps: Array
    # How many copies of its first and of its last element the axis needs, as coordinates are clamped.
    edges: tuple[int, int]
    window: tiny.WindowDim

    @staticmethod
    def of(size: int, coords: Array, half_pixel_centers: bool) -> "_Upsampling | None":
        """The filter that samples an axis of `size` at `coords`, if there is one."""
        positions = np.arange(len(coords)) + 0.5 * half_pixel_centers
        factors = (each for each in FILTER_FACTORS if (coords == positions / each - 0.5 * half_pixel_centers).all())
        # A single element is only repeated.
        if (factor := next(factors, None)) is None or size == 1 < len(coords):
            return None
        is_between_taps = half_pixel_centers and factor > 1
        rising = np.arange(1, 2 * factor, 2) if is_between_taps else np.arange(1, factor + 1)
        taps = np.concatenate([rising, rising[::-1][not is_between_taps :]])
        edges = int(coords[0] < 0), int(coords[-1] > size - 1)
        window = tiny.WindowDim(low=factor // 2 - 1 if is_between_taps else factor - 1, input_dilation=factor)
        return _Upsampling(factor, taps, edges, window.with_output_size(len(coords), size + sum(edges), len(taps)))


def _filtered(build: NodeBuilder, x: Tensor, rows: _Upsampling, columns: _Upsampling) -> Tensor:
    """A quantised image upsampled by a depthwise convolution, which `fuse-qdq` makes integer. Gathers take longer."""
    channels, taps = x.shape[3], np.outer(rows.taps, columns.taps)
    x = movement.padded_with_itself(build, x, [(0, 0), rows.edges, columns.edges], "edge")
    integers = Tensor.of(np.broadcast_to(taps, (channels, 1, *taps.shape)), U8)
    scale = Tensor.of(rows.factor * columns.factor / taps.sum(), F32)
    weights = dequantised(build, integers, scale, Tensor.of(0, U8))
    params = tiny.ConvParams((rows.window, columns.window), channels, useful_macs=0)
    result = build.op(tiny.Conv, build.transpose(x, CHANNELS_FIRST), weights, record=params)
    return build.transpose(result, CHANNELS_LAST)
