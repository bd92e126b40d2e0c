"""A convolution's transposes and its batched form, which are convolutions too."""

from dataclasses import replace

from accy.dialects import tiny
from accy.dialects.tiny import ConvParams, WindowDim
from accy.dialects.tiny.values import Value


def input_cotangent(op: tiny.Conv, ct: Value, w: Value) -> Value:
    """The input gradient: the cotangent convolved with the flipped kernel, with stride and input dilation swapped."""
    groups, (filters, channels, *_) = op.record.groups, w.shape
    windows = tuple(
        WindowDim(
            window.input_dilation, window.dilated_size(taps) - 1 - window.low, 0, window.dilation, window.stride
        ).with_output_size(size, outputs, taps)
        for window, size, taps, outputs in op.axes
    )
    swapped = _regrouped(w, 2, (groups, filters // groups, channels), (0, 2, 1), (groups * channels, filters // groups))
    return ct.apply(tiny.Conv, swapped, record=_gradient_record(op, windows, flip=not op.record.flip))


def weights_cotangent(op: tiny.Conv, ct: Value, x: Value) -> Value:
    """The weight gradient: a convolution of `x` and `ct`, with the batch as channels and an output for each tap."""
    groups = op.record.groups
    if not op.record.flip:
        windows = tuple(
            replace(window, stride=window.dilation, dilation=window.stride).with_output_size(taps, size, outputs)
            for window, size, taps, outputs in op.axes
        )
        return _swapped(_over_the_batch(x, ct, _gradient_record(op, windows)))
    windows = tuple(
        WindowDim(
            window.dilation, window.dilated_size(taps) - 1 - window.low, 0, window.input_dilation, window.stride
        ).with_output_size(taps, outputs, size)
        for window, size, taps, outputs in op.axes
    )
    filters, channels = (each.shape[1] // groups for each in (ct, x))
    summed = _over_the_batch(ct, x, _gradient_record(op, windows))
    return _regrouped(summed, 2, (filters, groups, channels), (1, 0, 2), (groups * filters, channels))


def _gradient_record(op: tiny.Conv, windows: tuple[WindowDim, ...], *, flip: bool = False) -> ConvParams:
    """A convolution's gradients keep its groups, and its `useful_macs` if it has that."""
    return ConvParams(windows, op.record.groups, flip=flip, useful_macs=op.record.useful_macs)


def _over_the_batch(x: Value, kernel: Value, record: ConvParams) -> Value:
    groups, (batch, channels, *_) = record.groups, x.shape
    swapped = _regrouped(x, 2, (batch, groups, channels // groups), (2, 1, 0), (channels // groups, groups * batch))
    return swapped.apply(tiny.Conv, _swapped(kernel), record=record)


def batched(op: tiny.Conv, x: Value, w: Value, size: int) -> Value:
    """Batches a convolution. Mapped operands have a leading batch axis; with groups, `x` needs one if `w` has."""
    (batch, filters, *_), rank, record = op.spec.shape, len(op.spec.shape), op.record
    record = replace(record, useful_macs=record.useful_macs and size * record.useful_macs)
    if len(w.shape) == rank:
        result = x.reshape((size * batch, *x.shape[2:])).apply(tiny.Conv, w, record=record)
        return result.reshape((size, *op.spec.shape))
    if len(x.shape) > rank:
        channels = x.shape[2]
        x = _regrouped(x, 3, (size, batch, channels), (1, 0, 2), (batch, size * channels))
        record = replace(record, groups=size * record.groups)
    result = x.apply(tiny.Conv, w.reshape((size * filters, *w.shape[2:])), record=record)
    return _regrouped(result, 2, (batch, size, filters), (1, 0, 2), (size, batch, filters))


def _swapped(x: Value) -> Value:
    return x.transpose([1, 0, *range(2, len(x.shape))])


def _regrouped(
    x: Value, leading: int, split: tuple[int, ...], order: tuple[int, ...], merged: tuple[int, ...]
) -> Value:
    """Reshapes the `leading` axes of `x` to `split`, transposes them by `order`, and reshapes them to `merged`."""
    spatial = x.shape[leading:]
    moved = x.reshape(split + spatial).transpose([*order, *range(len(split), len(split + spatial))])
    return moved.reshape(merged + spatial)
