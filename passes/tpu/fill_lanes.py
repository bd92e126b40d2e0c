"""The `tpu-fill-lanes` pass: rearranges the input of a convolution with few channels, where that is faster."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product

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
from accy.dialects.tpu.hardware import Hardware
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import rewrite
from accy.passes.tpu.lowering.conv_forms import LAYER_CYCLES, Convolution, Origin, best_form
from accy.support.dtypes import DType, Interval, Shape
from accy.support.rounding import ceil_div

fired = Rewrites("tpu-fill-lanes", "space to depth", "channels repeated")

# A rewrite's estimated cycles, and the function that makes it.
Option = tuple[float, Callable[[tiny.Conv, Builder], SSAValue]]


@dataclass(frozen=True)
class FillLanes(Hardware, ModulePass):
    """Rearrange the input of a convolution with few channels, if that lets it fill an array of side `array` better.

    Space-to-depth folds a stride into the channel axis, which only permutes the input:

        4 x 4 taps of 3 channels, stride 4   ->   one tap of 48 channels

    With `depthwise`, a channel multiplier or a narrow group can become a depthwise convolution, after a pointwise one
    that repeats each channel for each of its filters.

    Each is chosen by the estimated cycles of the form that `lower-to-tpu` would then give the convolution. The
    multiply-adds that they add are not counted as useful. The options are the `--hw` parameters.
    """

    name = "tpu-fill-lanes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if convs := {each for each in op.ops if isinstance(each, tiny.Conv)}:
            ranges, hardware = Ranges.of(op), Hardware(**asdict(self))
            rewrite(op, lambda each, build: _rewrite(each, build, ranges, hardware) if each in convs else None)


def _rewrite(op: tiny.TinyOp, build: Builder, ranges: Ranges, hardware: Hardware) -> SSAValue | None:
    if not isinstance(op, tiny.Conv) or op.spec.dtype.is_float or op.record.flip or len(op.axes) > 2:
        return None
    conv = Convolution.of(op, ranges)
    if conv.dilates_input or not conv.channels % hardware.array:
        return None
    options = [*_blockings(op, conv, hardware), *_repetitions(op, conv, hardware)]
    cycles, make = min(options, key=lambda option: option[0], default=(math.inf, None))
    return make(op, build) if make and cycles < best_form(conv, hardware)[0] else None


# ---- Space to depth ----


def _blockings(op: tiny.Conv, conv: Convolution, hardware: Hardware) -> Iterator[Option]:
    """Space-to-depth along each subset of the strided axes."""
    sizes = ({1, axis.window.stride} if axis.window.dilation == 1 else {1} for axis in conv.axes)
    for block in product(*map(sorted, sizes)) if conv.groups == 1 else ():
        if math.prod(block) == 1:
            continue
        blocked = replace(conv, channels=conv.channels * math.prod(block), axes=tuple(map(_blocked, conv.axes, block)))
        copied = 0.0
        # The host permutes an input at no cost. On the core it takes a cycle an element, and as much again to pad.
        if conv.image is not Origin.HOST or any(axis.size % size for axis, size in zip(conv.axes, block, strict=True)):
            copied += LAYER_CYCLES + conv.batch * blocked.channels * math.prod(axis.size for axis in blocked.axes)
            blocked = replace(blocked, image=Origin.CORE)
        if conv.weights is not Origin.CONSTANT:
            copied += LAYER_CYCLES + conv.filters * blocked.channels * math.prod(axis.taps for axis in blocked.axes)
            blocked = replace(blocked, weights=Origin.CORE)
        yield best_form(blocked, hardware)[0] + 2 * copied, partial(_space_to_depth, block=block[-len(op.axes) :])


def _lead(axis: SpatialAxis, block: int) -> int:
    """The zero taps that go before the kernel, as blocks are aligned to the start of the input and not its padding."""
    return -axis.window.low % block


def _blocked(axis: SpatialAxis, block: int) -> SpatialAxis:
    """An axis after space-to-depth, with its stride and its padding counted in blocks."""
    if block == 1:
        return axis
    size, taps = ceil_div(axis.size, block), ceil_div(_lead(axis, block) + axis.taps, block)
    window = tiny.WindowDim(low=ceil_div(axis.window.low, block)).with_output_size(axis.outputs, size, taps)
    return SpatialAxis(window, size, taps, axis.outputs)


def _space_to_depth(op: tiny.Conv, build: Builder, block: Shape) -> SSAValue:
    fired("space to depth")
    axes, leads = list(map(_blocked, op.axes, block)), tuple(map(_lead, op.axes, block))
    x = _in_blocks(build, op.input, (0,) * len(axes), tuple(axis.size for axis in axes), block, op.record.fill)
    w = _in_blocks(build, op.weights, leads, tuple(axis.taps for axis in axes), block, 0)
    record = replace(op.record, slides=tuple(axis.window for axis in axes), useful_macs=op.macs)
    return build.op(tiny.Conv, x, w, record=record)


def _in_blocks(build: Builder, value: SSAValue, leads: Shape, blocks: Shape, block_shape: Shape, fill: int) -> SSAValue:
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


# ---- Narrow groups in depthwise mode ----


def _repetitions(op: tiny.Conv, conv: Convolution, hardware: Hardware) -> Iterator[Option]:
    """A depthwise convolution of a copy in which each filter has a channel of its own.

    A group's channels become successive rows of that copy, so that the depthwise kernel sums over them too.
    """
    (rows, columns), channels = conv.axes, conv.channels
    can_stack = channels == 1 or (len(op.axes) == 2 and rows.window.dilation == 1)
    has_bytes = conv.image_dtype.size == 1 and Interval.around(conv.fill).within(conv.image_dtype.range)
    if not (hardware.depthwise and can_stack and has_bytes) or conv.filters == 1 or channels >= hardware.array:
        return
    stacked, same = _stacked(rows, channels), SpatialAxis(tiny.WindowDim(), columns.size, 1, columns.size)
    repeat = replace(
        conv,
        axes=(_stacking(rows, channels), same),
        weights=Origin.CONSTANT,
        output_dtype=conv.image_dtype,
        fill=0,
        is_chained=True,
    )
    depthwise = replace(
        conv, groups=conv.groups * conv.filters, channels=1, filters=1, axes=(stacked, columns), image=Origin.CORE
    )
    copied = LAYER_CYCLES + spec_of(op.weights).elements if conv.weights is Origin.CORE and channels > 1 else 0
    cycles = best_form(repeat, hardware)[0] + best_form(depthwise, hardware)[0] + copied
    yield cycles, partial(_repeat_channels, dtype=conv.image_dtype)


def _stacking(axis: SpatialAxis, channels: int) -> SpatialAxis:
    """The axis of a transposed convolution that gives each row `channels` rows, one for each tap."""
    window = tiny.WindowDim(low=channels - 1, high=channels - 1, input_dilation=channels)
    return SpatialAxis(window, axis.size, channels, axis.size * channels)


def _stacked(axis: SpatialAxis, channels: int) -> SpatialAxis:
    """An axis, once each of its rows is `channels` rows."""
    stride, low, high = (channels * each for each in (axis.window.stride, axis.window.low, axis.window.high))
    window = replace(axis.window, stride=stride, low=low, high=high)
    return SpatialAxis(window, axis.size * channels, axis.taps * channels, axis.outputs)


def _repeat_channels(op: tiny.Conv, build: Builder, dtype: DType) -> SSAValue:
    fired("channels repeated")
    (filters, channels, taps, *other_taps), (first, *others) = spec_of(op.weights).shape, op.axes
    picks = np.eye(channels)[:, ::-1].reshape(channels, channels, *[1] * len(others))
    slides = _stacking(first, channels).window, *[tiny.WindowDim()] * len(others)
    x = build.op(
        tiny.Conv,
        op.input,
        build.constant(np.broadcast_to(picks, (filters, *picks.shape)), DType.I8),
        record=tiny.ConvParams(slides, op.record.groups, useful_macs=0),
    )
    # This changes no value. The range analysis cannot see that all taps but one fall on gaps.
    x = build.op(tiny.Wrap, x, dtype=dtype)
    w = build.transpose(op.weights, [0, 2, 1, *range(3, 2 + len(op.axes))]) if channels > 1 else op.weights
    w = build.reshape(w, (filters, 1, taps * channels, *other_taps))
    slides = _stacked(first, channels).window, *op.record.slides[1:]
    return build.op(tiny.Conv, x, w, record=replace(op.record, slides=slides, groups=filters, useful_macs=op.macs))
