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
from accy.passes.tpu.utils.host import input_behind
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div

fired = Rewrites("tpu-fill-lanes", "space to depth", "groups merged")


@dataclass(frozen=True)
class FillLanes(ModulePass):
    """Give a convolution with few channels more of them, so that it fills an array of side `array`.

    With a stride, the places between two windows' starts become channels. That only permutes the input:

        7 x 7 taps of 3 channels, stride 2   ->   4 x 4 taps of 12 channels, stride 1

    Narrow groups with constant weights are merged, with zeros between them. Neither adds a useful multiply-add.
    """

    name = "tpu-fill-lanes"
    array: int = 16

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(each, tiny.Conv) for each in op.ops):
            ranges = Ranges.of(op)
            rewrite(op, lambda each, build: self._widened(each, build, ranges))

    def _widened(self, op: tiny.TinyOp, build: Builder, ranges: Ranges) -> SSAValue | None:
        if not isinstance(op, tiny.Conv) or op.spec.dtype.is_float or op.record.flip or len(op.axes) > 2:
            return None
        record = replace(op.record, useful_macs=op.macs)
        if record.groups > 1:
            return self._merged(op, record, build, ranges)
        return self._deepened(op, record, build)

    def _vectors(self, count: int) -> int:
        return ceil_div(count, max(1, self.array))

    def _merged(self, op: tiny.Conv, record: tiny.ConvParams, build: Builder, ranges: Ranges) -> SSAValue | None:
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

    def _deepened(self, op: tiny.Conv, record: tiny.ConvParams, build: Builder) -> SSAValue | None:
        (x, w), axes = op.operands, op.axes
        filters, channels, *old_taps = spec_of(w).shape
        if any(slide.dilation > 1 or slide.input_dilation > 1 or slide.low < 0 for slide in record.slides):
            return None
        strides = tuple(slide.stride for slide in record.slides)
        # The blocks start where the input does, so the taps start with some zeros.
        leads = tuple(-slide.low % slide.stride for slide in record.slides)
        taps = tuple(map(ceil_div, map(sum, zip(leads, old_taps, strict=True)), strides))
        depth = channels * math.prod(strides)
        saved = math.prod(old_taps) * self._vectors(channels) - math.prod(taps) * self._vectors(depth)
        # The host permutes an input for nothing. The core moves an element a cycle, and as much again to pad.
        is_whole = all(axis.size % axis.window.stride == 0 for axis in axes)
        if saved * self._vectors(filters) <= (0 if is_whole and input_behind(x) else 2 * depth):
            return None
        fired("space to depth")
        blocks = tuple(ceil_div(axis.size, axis.window.stride) for axis in axes)
        slides = tuple(map(_over_blocks, axes, leads, blocks, taps))
        x = _to_depth(build, x, (0,) * len(axes), blocks, strides, record.fill)
        return build.op(
            tiny.Conv, x, _to_depth(build, w, leads, taps, strides, 0), record=replace(record, slides=slides)
        )


def _over_blocks(axis: SpatialAxis, lead: int, blocks: int, taps: int) -> tiny.WindowDim:
    return tiny.WindowDim(low=(axis.window.low + lead) // axis.window.stride).with_output_size(
        axis.outputs, blocks, taps
    )


def _to_depth(build: Builder, value: SSAValue, leads: Shape, blocks: Shape, sides: Shape, fill: int) -> SSAValue:
    """[N, C, ...], padded to `blocks` of `sides` from `leads` places before it, with each block as channels."""
    (first, channels, *sizes), dtype = spec_of(value).shape, spec_of(value).dtype
    if (padded := [*map(math.prod, zip(blocks, sides, strict=True))]) != sizes:
        steps = tiny.SliceParams((0, 0, *leads), (1,) * (2 + len(sides)))
        value = build.op(tiny.Pad, value, build.splat(fill, dtype), record=steps, shape=(first, channels, *padded))
    value = build.reshape(
        value, (first, channels, *(size for pair in zip(blocks, sides, strict=True) for size in pair))
    )
    outer = range(2, 2 + 2 * len(sides), 2)
    value = build.transpose(value, [0, 1, *(axis + 1 for axis in outer), *outer])
    return build.reshape(value, (first, channels * math.prod(sides), *blocks))
