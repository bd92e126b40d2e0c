"""A convolution's transposes and its batched form, which are convolutions too."""

from dataclasses import replace

from accy.dialects import tiny
from accy.dialects.tiny import ConvParams, WindowDim
from accy.passes.transforms.utils.values import Value


def input_cotangent(op: tiny.Conv, ct: Value, w: Value) -> Value:
    """The kernel slides backwards over the cotangent, and the stride and the input dilation change places."""
    groups, (filters, channels, *_) = op.record.groups, w.spec.shape
    slides = tuple(
        WindowDim(
            slide.input_dilation, slide.dilated_size(taps) - 1 - slide.low, 0, slide.dilation, slide.stride
        ).with_output_size(size, outputs, taps)
        for slide, size, taps, outputs in op.axes
    )
    turned = _regrouped(w, 2, (groups, filters // groups, channels), (0, 2, 1), (groups * channels, filters // groups))
    return ct.apply(tiny.Conv, turned, record=_gradient_record(op, slides, flip=not op.record.flip))


def weights_cotangent(op: tiny.Conv, ct: Value, x: Value) -> Value:
    """One of the two slides over the other, with the batch as channels, and each tap is an output."""
    groups = op.record.groups
    if not op.record.flip:
        slides = tuple(
            replace(slide, stride=slide.dilation, dilation=slide.stride).with_output_size(taps, size, outputs)
            for slide, size, taps, outputs in op.axes
        )
        return _swapped(_over_the_batch(x, ct, _gradient_record(op, slides)))
    slides = tuple(
        WindowDim(
            slide.dilation, slide.dilated_size(taps) - 1 - slide.low, 0, slide.input_dilation, slide.stride
        ).with_output_size(taps, outputs, size)
        for slide, size, taps, outputs in op.axes
    )
    filters, channels = (each.spec.shape[1] // groups for each in (ct, x))
    summed = _over_the_batch(ct, x, _gradient_record(op, slides))
    return _regrouped(summed, 2, (filters, groups, channels), (1, 0, 2), (groups * filters, channels))


def _gradient_record(op: tiny.Conv, slides: tuple[WindowDim, ...], *, flip: bool = False) -> ConvParams:
    """A convolution's gradients keep its groups, and its `useful_macs` if it has that."""
    return ConvParams(slides, op.record.groups, flip=flip, useful_macs=op.record.useful_macs)


def _over_the_batch(x: Value, kernel: Value, record: ConvParams) -> Value:
    groups, (batch, channels, *_) = record.groups, x.spec.shape
    turned = _regrouped(x, 2, (batch, groups, channels // groups), (2, 1, 0), (channels // groups, groups * batch))
    return turned.apply(tiny.Conv, _swapped(kernel), record=record)


def batched(op: tiny.Conv, x: Value, w: Value, size: int) -> Value:
    """The operands that differ from case to case have one axis more, and so does `x` if `w` does and has groups."""
    (batch, filters, *_), rank, record = op.spec.shape, len(op.spec.shape), op.record
    record = replace(record, useful_macs=record.useful_macs and size * record.useful_macs)
    if len(w.spec.shape) == rank:
        result = x.reshape((size * batch, *x.spec.shape[2:])).apply(tiny.Conv, w, record=record)
        return result.reshape((size, *op.spec.shape))
    if len(x.spec.shape) > rank:
        channels = x.spec.shape[2]
        x = _regrouped(x, 3, (size, batch, channels), (1, 0, 2), (batch, size * channels))
        record = replace(record, groups=size * record.groups)
    result = x.apply(tiny.Conv, w.reshape((size * filters, *w.spec.shape[2:])), record=record)
    return _regrouped(result, 2, (batch, size, filters), (1, 0, 2), (size, batch, filters))


def _swapped(x: Value) -> Value:
    return x.lift(x.build.transpose(x.ssa, [1, 0, *range(2, len(x.spec.shape))]))


def _regrouped(
    x: Value, leading: int, split: tuple[int, ...], order: tuple[int, ...], merged: tuple[int, ...]
) -> Value:
    """Its `leading` axes are split, put in another order, and merged."""
    spatial = x.spec.shape[leading:]
    moved = x.build.transpose(x.reshape(split + spatial).ssa, [*order, *range(len(split), len(split + spatial))])
    return x.lift(moved).reshape(merged + spatial)
