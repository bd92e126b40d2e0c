"""The `tpu-fill-lanes` pass: space-to-depth and group merging, for convolutions with few channels."""

import math
from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.convolution import SpatialAxis
from accy.dialects.tiny.ranges import Ranges
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import rewrite
from accy.passes.tpu.utils.host import host_input
from accy.passes.tpu.utils.window_builder import is_depthwise
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div

fired = Rewrites("tpu-fill-lanes", "space to depth", "groups merged")


@dataclass(frozen=True)
class FillLanes(ModulePass):
    """Give a convolution with few channels more of them, so that it fills an array of side `array`.

    Space-to-depth folds a stride into the channel axis, which only permutes the input:

        7 x 7 taps of 3 channels, stride 2   ->   4 x 4 taps of 12 channels, stride 1

    Narrow groups with constant weights are merged into wider ones, whose weights are block-diagonal. The multiply-adds
    that either rewrite adds are with zeros, and are not counted as useful. With `depthwise`, a depthwise convolution is
    left for the array's depthwise mode.
    """

    name = "tpu-fill-lanes"
    array: int = 16
    depthwise: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(each, tiny.Conv) for each in op.ops):
            ranges = Ranges.of(op)
            rewrite(op, lambda each, build: self._rewrite(each, build, ranges))

    def _rewrite(self, op: tiny.TinyOp, build: Builder, ranges: Ranges) -> SSAValue | None:
        if not isinstance(op, tiny.Conv) or op.spec.dtype.is_float or op.record.flip or len(op.axes) > 2:
            return None
        record = replace(op.record, useful_macs=op.macs)
        if self.depthwise and is_depthwise(op):
            return None
        if record.groups > 1:
            return self._merge_groups(op, record, build, ranges)
        return self._fold_stride(op, record, build)

    def _vectors(self, count: int) -> int:
        return ceil_div(count, max(1, self.array))

    def _merge_groups(self, op: tiny.Conv, record: tiny.ConvParams, build: Builder, ranges: Ranges) -> SSAValue | None:
        (x, w), groups = op.operands, record.groups
        filters, channels, *taps = spec_of(w).shape
        each = filters // groups

        def tiles(merged: int) -> int:
            return groups // merged * self._vectors(merged * channels) * self._vectors(merged * each)

        merged = min((count for count in range(1, min(groups, 2 * self.array) + 1) if groups % count == 0), key=tiles)
        if merged == 1 or (weights := ranges[w].constant) is None:
            return None
        fired("groups merged")
        blocks, numbers = np.zeros((filters, merged, channels, *taps), spec_of(w).dtype.numpy), np.arange(filters)
        blocks[numbers, numbers // each % merged] = weights
        w = build.constant(blocks.reshape(filters, -1, *taps), spec_of(w).dtype)
        return build.op(tiny.Conv, x, w, record=replace(record, groups=groups // merged))

    def _fold_stride(self, op: tiny.Conv, record: tiny.ConvParams, build: Builder) -> SSAValue | None:
        (x, w), axes = op.operands, op.axes
        filters, channels, *old_taps = spec_of(w).shape
        if any(dim.dilation > 1 or dim.input_dilation > 1 or dim.low < 0 for dim in record.slides):
            return None
        strides = tuple(dim.stride for dim in record.slides)
        # Blocks are aligned to the start of the input, not of its padding, so the filter gains leading zero taps.
        leads = tuple(-dim.low % dim.stride for dim in record.slides)
        taps = tuple(map(ceil_div, map(sum, zip(leads, old_taps, strict=True)), strides))
        depth = channels * math.prod(strides)
        saved = math.prod(old_taps) * self._vectors(channels) - math.prod(taps) * self._vectors(depth)
        # The host permutes an input at no cost. On the core it takes a cycle an element, and as much again to pad.
        divides_evenly = all(axis.size % axis.window.stride == 0 for axis in axes)
        if saved * self._vectors(filters) <= (0 if divides_evenly and host_input(x) else 2 * depth):
            return None
        fired("space to depth")
        blocks = tuple(ceil_div(axis.size, axis.window.stride) for axis in axes)
        window_dims = tuple(map(_blocked_dimension, axes, leads, blocks, taps))
        x = _space_to_depth(build, x, (0,) * len(axes), blocks, strides, record.fill)
        return build.op(
            tiny.Conv, x, _space_to_depth(build, w, leads, taps, strides, 0), record=replace(record, slides=window_dims)
        )


def _blocked_dimension(axis: SpatialAxis, lead: int, blocks: int, taps: int) -> tiny.WindowDim:
    """The window dimension after space-to-depth: stride 1, with padding counted in blocks."""
    low = (axis.window.low + lead) // axis.window.stride
    return tiny.WindowDim(low=low).with_output_size(axis.outputs, blocks, taps)


def _space_to_depth(
    build: Builder, value: SSAValue, leads: Shape, blocks: Shape, block_shape: Shape, fill: int
) -> SSAValue:
    """Space-to-depth of [N, C, ...], after padding it to `blocks` blocks with `leads` positions in front."""
    (first, channels, *sizes), dtype = spec_of(value).shape, spec_of(value).dtype
    if (padded := [*map(math.prod, zip(blocks, block_shape, strict=True))]) != sizes:
        interior = tiny.SliceParams((0, 0, *leads), (1,) * (2 + len(block_shape)))
        value = build.op(tiny.Pad, value, build.splat(fill, dtype), record=interior, shape=(first, channels, *padded))
    value = build.reshape(
        value, (first, channels, *(size for pair in zip(blocks, block_shape, strict=True) for size in pair))
    )
    outer = range(2, 2 + 2 * len(block_shape), 2)
    value = build.transpose(value, [0, 1, *(axis + 1 for axis in outer), *outer])
    return build.reshape(value, (first, channels * math.prod(block_shape), *blocks))
