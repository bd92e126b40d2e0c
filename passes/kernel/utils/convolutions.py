"""Iteration spaces of convolutions and pools. The input is read through windows, so no im2col matrix is stored."""

from collections.abc import Sequence
from dataclasses import replace

from accy.dialects import tiny
from accy.dialects.kernel.sources import Source, Window
from accy.passes.layouts import IterationSpace, Tensor
from accy.support.dtypes import Shape


def depth_axis(weights: Shape) -> int:
    """The axis of a convolution's weights that is reduced innermost: the longest of the channels and the taps."""
    return max(1, *reversed(range(2, len(weights))), key=weights.__getitem__)


def convolution_space(op: tiny.Conv, x: Tensor, w: Tensor, others: Sequence[Tensor]) -> IterationSpace:
    """A convolution as an implicit GEMM. Rows are a group's filters, and columns the longest batch or spatial axis."""
    groups, axes, count = op.record.groups, op.axes, len(op.axes)
    batch, filters, channels = op.spec.shape[0], op.spec.shape[1] // groups, w.layout.shape[1]
    # The axes start out as: groups, filters, batch, the outputs; channels, the taps.
    sizes = groups, filters, batch, *(axis.outputs for axis in axes), *w.layout.shape[1:]
    rank, zeros = 3 + count, (0,) * count
    (batch_stride, channel_stride, *spatial_strides), (filter_stride, weight_channel_stride, *tap_strides) = (
        x.layout.strides,
        w.layout.strides,
    )
    strides = [
        (filter_stride * filters, filter_stride, 0, *zeros, weight_channel_stride, *tap_strides),
        (channel_stride * channels, 0, batch_stride, *zeros, channel_stride, *zeros),
        *((each[1] * filters, each[1], each[0], *each[2:]) for each in (other.layout.strides for other in others)),
    ]
    space = IterationSpace.of(sizes[:rank], sizes[rank:], [w, x, *others], strides)
    weights, image = map(Source.of, space.views[:2])
    for number, ((dim, size, taps, _), stride) in enumerate(zip(axes, spatial_strides, strict=True)):
        steps = [0] * len(sizes)
        steps[3 + number], steps[rank + 1 + number] = (
            dim.stride,
            -dim.dilation if op.record.flip else dim.dilation,
        )
        start = (dim.dilated_size(taps) - 1) * op.record.flip - dim.low
        image = _windowed(image, Window(tuple(steps), start, size, stride, dim.input_dilation), sizes)
    image = replace(image, fill=op.record.fill * bool(image.windows))

    column, depth = max(reversed(range(2, rank)), key=sizes.__getitem__), rank - 1 + depth_axis(w.layout.shape)
    outer = [*(axis for axis in range(rank) if sizes[axis] > 1 and axis not in (1, column)), 1, column]
    inner = [*(axis for axis in range(rank, len(sizes)) if sizes[axis] > 1 and axis != depth), depth]
    return _with_axes(space, [weights, image], outer, inner)


def pooling_space(op: tiny.MaxPool, x: Tensor, others: Sequence[Tensor]) -> IterationSpace:
    rank, sizes = len(op.spec.shape), op.spec.shape + op.record.sizes
    strides = [(*x.layout.strides[:2], *[0] * (len(sizes) - 2)), *(other.layout.strides for other in others)]
    space = IterationSpace.of(sizes[:rank], sizes[rank:], [x, *others], strides)
    image = Source.of(space.views[0])
    for number, ((dim, size, _, _), stride) in enumerate(zip(op.axes, x.layout.strides[2:], strict=True)):
        steps = [0] * len(sizes)
        steps[2 + number], steps[rank + number] = dim.stride, dim.dilation
        image = _windowed(image, Window(tuple(steps), -dim.low, size, stride), sizes)
    outer, inner = (
        [axis for axis in axes if sizes[axis] > 1] or [axes[0]] for axes in (range(rank), range(rank, len(sizes)))
    )
    return _with_axes(space, [image], outer, inner)


def _with_axes(space: IterationSpace, sources: Sequence[Source], outer: list[int], inner: list[int]) -> IterationSpace:
    """`space` with only the `outer` and `inner` axes, in that order, and with `sources` replacing its first views."""
    sizes = space.shape + space.reduce

    def ordered(factors: Sequence[int], kept: Sequence[int]) -> tuple[int, ...]:
        return tuple(factors[axis] * (sizes[axis] > 1) for axis in kept)

    sources = [each.reindexed(lambda factors: (ordered(factors, outer + inner), 0)) for each in sources]
    views = [replace(view, strides=ordered(view.strides, outer)) for view in space.views[len(sources) :]]
    shape, reduce = (tuple(sizes[axis] for axis in kept) for kept in (outer, inner))
    return IterationSpace(shape, reduce, space.buffers, [*sources, *views])


def _windowed(source: Source, window: Window, sizes: tuple[int, ...]) -> Source:
    """`source` read through `window`. A window that never reaches padding is folded into the strides."""
    low, high = window.positions(sizes)
    if window.dilation > 1 or low < 0 or high > window.last or min(window.steps) < 0:
        return replace(source, windows=(*source.windows, window))
    strides = (stride + step * window.stride for stride, step in zip(source.strides, window.steps, strict=True))
    return replace(source, strides=tuple(strides), offset=source.offset + window.start * window.stride)
