"""The `tpu-decompose-windows` pass: rewrites convolutions and pools whose windows the core cannot step through."""

import math
from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import WindowDim
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.convolution import SpatialAxis
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import Pattern, apply_patterns
from accy.support.dtypes import DType

fired = Rewrites("tpu-decompose-windows", "flipped kernel", "input dilation", "negative padding")

WINDOW_AXES = 2


@dataclass(frozen=True)
class DecomposeWindows(ModulePass):
    """Leave only windows of one or two axes, with no flipped kernel, and no pool with negative low padding.

    Gradients, transposed convolutions and ONNX's 3-D operators have the others. `macs` stays the user's count.
    """

    name = "tpu-decompose-windows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(each, tiny.Conv | tiny.MaxPool) for each in op.ops):
            apply_patterns(op, [UnflipKernel(), WriteOutWindowInput(), FoldAxisIntoChannels(), PoolLeadingAxis()])


def _conv(op: tiny.Conv, build: Builder, x: SSAValue, w: SSAValue, slides: tuple[WindowDim, ...]) -> SSAValue:
    return build.op(tiny.Conv, x, w, record=replace(op.record, slides=slides, flip=False, useful_macs=op.macs))


class UnflipKernel(Pattern):
    """conv(x, w, flip) -> conv(x, w[:, :, ::-1, ...])."""

    def rewrite(self, op: tiny.Conv, build: Builder) -> SSAValue | None:
        if not op.record.flip:
            return None
        fired("flipped kernel")
        filters, channels, *taps = spec_of(op.weights).shape
        reversed_taps = [range(filters), range(channels), *(range(size)[::-1] for size in taps)]
        return _conv(op, build, op.input, build.slice(op.weights, reversed_taps), op.record.slides)


class WriteOutWindowInput(Pattern):
    """A pool's negative padding -> a `slice`.

    Along a convolution's leading axes, the input dilation and all padding are written out, for `FoldAxisIntoChannels`.
    """

    def rewrite(self, op: tiny.Conv | tiny.MaxPool, build: Builder) -> SSAValue | None:
        x, slides = op.input, list(op.record.slides)
        for number, axis in enumerate(op.axes[:-WINDOW_AXES] if isinstance(op, tiny.Conv) else op.axes):
            dim = axis.window
            if isinstance(op, tiny.Conv) and dim.has_padding:
                fired("input dilation", dim.input_dilation > 1)
                x = _padded(build, x, number + 2, axis, op.record.fill)
                slides[number] = dim = replace(dim, low=min(dim.low, 0), high=min(dim.high, 0), input_dilation=1)
            if dim.low < 0:
                fired("negative padding")
                ranges = [range(size) for size in spec_of(x).shape]
                ranges[number + 2] = ranges[number + 2][-dim.low :]
                x, slides[number] = build.slice(x, ranges), replace(dim, low=0)
        if (*slides,) == op.record.slides:
            return None
        if isinstance(op, tiny.Conv):
            return _conv(op, build, x, op.weights, (*slides,))
        return build.op(tiny.MaxPool, x, record=replace(op.record, slides=(*slides,)))


def _padded(build: Builder, x: SSAValue, position: int, axis: SpatialAxis, fill: int) -> SSAValue:
    """`x` with the input dilation and the positive padding of one axis."""
    spec, dim = spec_of(x), axis.window
    shape, starts, steps = list(spec.shape), [0] * len(spec.shape), [1] * len(spec.shape)
    shape[position] = replace(dim, low=max(dim.low, 0), high=max(dim.high, 0)).padded_size(axis.size)
    starts[position], steps[position] = max(dim.low, 0), dim.input_dilation if axis.size > 1 else 1
    if (*shape,) == spec.shape:
        return x
    interior = tiny.SliceParams((*starts,), (*steps,))
    return build.op(tiny.Pad, x, build.splat(fill, spec.dtype), record=interior, shape=shape)


class FoldAxisIntoChannels(Pattern):
    """A convolution over [N, C, D, ...] -> one over [N * outputs, C * taps, ...], which is im2col along D alone."""

    def rewrite(self, op: tiny.Conv, build: Builder) -> SSAValue | None:
        if len(op.axes) <= WINDOW_AXES:
            return None
        (batch, channels, _, *sizes), (dim, size, taps, outputs) = spec_of(op.input).shape, op.axes[0]
        filters, _, _, *other_taps = spec_of(op.weights).shape
        positions = np.add.outer(np.arange(taps) * dim.dilation, np.arange(outputs) * dim.stride)
        rows = build.reshape(op.input, (batch, channels, size, math.prod(sizes)))
        patches = build.op(tiny.Gather, rows, build.constant(positions, DType.I32), record=tiny.Axis(2))
        x = build.reshape(build.transpose(patches, [0, 3, 1, 2, 4]), (batch * outputs, channels * taps, *sizes))
        w = build.reshape(op.weights, (filters, op.depth // math.prod(other_taps), *other_taps))
        y = _conv(op, build, x, w, op.record.slides[1:])
        y = build.reshape(y, (batch, outputs, filters, *op.spec.shape[3:]))
        return build.transpose(y, [0, 2, 1, *range(3, len(op.spec.shape))])


class PoolLeadingAxis(Pattern):
    """A max pool over [N, C, D, ...] -> one along D, and then one over the other axes."""

    def rewrite(self, op: tiny.MaxPool, build: Builder) -> SSAValue | None:
        if len(op.axes) <= WINDOW_AXES:
            return None
        (batch, channels, _, *sizes), (dim, size, taps, outputs) = spec_of(op.input).shape, op.axes[0]
        rows = build.reshape(op.input, (batch, channels, size, math.prod(sizes)))
        x = build.op(tiny.MaxPool, rows, record=tiny.PoolParams((taps, 1), (dim, WindowDim())))
        rest = tiny.PoolParams(op.record.sizes[1:], op.record.slides[1:])
        y = build.op(tiny.MaxPool, build.reshape(x, (batch, channels * outputs, *sizes)), record=rest)
        return build.reshape(y, op.spec.shape)
