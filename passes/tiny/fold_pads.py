"""Folds explicit padding into the windows of convolutions and pools."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import RangePattern, apply_patterns
from accy.support.dtypes import Interval

fired = Rewrites("fold-pads", "into a convolution", "into a pool", "transposed")

NEGATIVE_INFINITY = int(np.float32(-np.inf).view(np.int32))


@dataclass(frozen=True)
class FoldPads(ModulePass):
    """Turn a pad of an image's spatial axes into the padding of the window that reads it, so that nothing is copied.

        conv(pad(x, c), w)   ->   conv(x, w) {low, high, fill = c}

    A float convolution takes only zeros, and a max pool only a value that no element is below.
    """

    name = "fold-pads"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kinds = set(map(type, op.ops))
        if tiny.Pad in kinds and kinds & {tiny.Conv, tiny.MaxPool}:
            ranges = Ranges.of(op)
            apply_patterns(op, [PadIntoConv(ranges), PadIntoPool(ranges)])


class _PaddedImage(NamedTuple):
    """A window's input that is `pad`, transposed by `axes`. `bits` is the padding value, as `uniform_bits` gives it."""

    pad: tiny.Pad
    axes: tuple[int, ...]
    bits: int
    # The window dimensions that read the same elements from the unpadded image.
    slides: tuple[tiny.WindowDim, ...]

    @staticmethod
    def of(op: tiny.Conv | tiny.MaxPool, ranges: Ranges) -> "_PaddedImage | None":
        pad, axes = op.input.owner, tuple(range(len(op.spec.shape)))
        if isinstance(transpose := pad, tiny.Transpose):
            pad, axes = transpose.input.owner, transpose.record.axes
        if not isinstance(pad, tiny.Pad) or (bits := ranges.uniform_bits(pad.padding_value)) is None:
            return None
        lows = [pad.record.starts[axis] for axis in axes]
        added = [pad.spec.shape[axis] - spec_of(pad.input).shape[axis] for axis in axes]
        if any(added[:2]) or set(pad.record.steps) != {1} or any(dim.input_dilation > 1 for dim in op.record.slides):
            return None
        slides = tuple(
            replace(dim, low=dim.low + low, high=dim.high + total - low)
            for dim, low, total in zip(op.record.slides, lows[2:], added[2:], strict=True)
        )
        return _PaddedImage(pad, axes, bits, slides)

    def unpadded(self, build: Builder) -> SSAValue:
        fired("transposed", list(self.axes) != sorted(self.axes))
        return build.transpose(self.pad.input, self.axes)


class PadIntoConv(RangePattern):
    """conv(pad(x, c), w) -> conv(x, w) with more padding, if the convolution has none yet or fills it with c too."""

    def rewrite(self, op: tiny.Conv, build: Builder) -> SSAValue | None:
        if not (image := _PaddedImage.of(op, self.ranges)):
            return None
        dtype, is_padded = spec_of(image.pad.input).dtype, any(dim.has_padding for dim in op.record.slides)
        fits = image.bits == 0 if dtype.is_float else Interval.around(image.bits).within(dtype.range)
        if not fits or (is_padded and image.bits != op.record.fill):
            return None
        fired("into a convolution")
        # A transposed convolution's multiply-adds are counted by its input elements, which the pad's are among.
        macs = op.macs if op.record.flip else op.record.useful_macs
        record = replace(op.record, slides=image.slides, fill=image.bits, useful_macs=macs)
        return build.op(tiny.Conv, image.unpadded(build), op.weights, record=record)


class PadIntoPool(RangePattern):
    """max_pool(pad(x, c)) -> max_pool(x) with more padding, if c wins in no window."""

    def rewrite(self, op: tiny.MaxPool, build: Builder) -> SSAValue | None:
        if not (image := _PaddedImage.of(op, self.ranges)) or spec_of(image.pad.input).dtype is not op.spec.dtype:
            return None
        lowest = self.ranges[image.pad.input].range.low
        if image.bits != NEGATIVE_INFINITY if op.spec.dtype.is_float else image.bits > lowest:
            return None
        record, spec = replace(op.record, slides=image.slides), spec_of(image.pad.input)
        spec = replace(spec, shape=tuple(spec.shape[axis] for axis in image.axes))
        # A window that lies wholly in the pad has c for its maximum, which a pool's own padding cannot give.
        with suppress(VerifyException):
            tiny.MaxPool.infer([spec], record, spec.dtype, ())
            fired("into a pool")
            return build.op(tiny.MaxPool, image.unpadded(build), record=record)
        return None
