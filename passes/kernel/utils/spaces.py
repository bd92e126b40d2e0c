"""Iteration spaces of elementwise kernels and reductions, with their axes in the order that suits the threads."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from accy.dialects.views import View
from accy.passes.layouts import IterationSpace, Tensor, merge_axes
from accy.support.dtypes import Shape

# A reduced axis that is shorter than this cannot keep a few warps busy.
SHORT_AXIS = 64
# The same for a row kernel, which fills its warps with several rows.
SHORT_ROW_AXIS = 8


def map_space(tensors: Sequence[Tensor]) -> IterationSpace:
    """The space of `tensors`, of which the outputs come last. Any extra axes of the first are reduced."""
    return _arranged(IterationSpace.of_map(tensors[0], tensors[1:] or tensors), len(tensors))


def row_space(tensors: Sequence[Tensor], rank: int) -> IterationSpace:
    """The space of `tensors`, which all have the same axes. Those after the first `rank` are reduced."""
    sizes, strides = tensors[0].layout.shape, [tensor.layout.strides for tensor in tensors]

    def coalesced(axes: Iterable[int]) -> tuple[Shape, list[Shape]]:
        order = list(axes)
        shape, merged = merge_axes(
            tuple(sizes[axis] for axis in order), [[each[axis] for axis in order] for each in strides]
        )
        return (shape, merged) if shape else ((1,), [(0,)] * len(tensors))

    def outermost_first(axes: range) -> list[int]:
        return sorted(axes, key=lambda axis: -sum(each[axis] for each in strides))

    shape, outer = coalesced(outermost_first(range(rank)))
    reduce, inner = coalesced(outermost_first(range(rank, len(sizes))))
    if reduce[-1] < SHORT_ROW_AXIS:
        order = sorted(range(len(reduce)), key=reduce.__getitem__)
        reduce, *inner = (tuple(each[axis] for axis in order) for each in (reduce, *inner))
    return IterationSpace.of(shape, reduce, tensors, [row + along for row, along in zip(outer, inner, strict=True)])


def _arranged(space: IterationSpace, count: int) -> IterationSpace:
    """Reorder the axes of `space`. Threads cover the last two of `shape` and the last of `reduce` first."""
    rank, sizes, views = len(space.shape), space.shape + space.reduce, space.views[:count]
    outer, inner = list(range(rank)), list(range(rank, len(sizes)))
    for view in views:
        # A transposed tensor is contiguous along some other axis than the output is.
        if (size := view.dtype.size) in view.strides[: rank - 1]:
            outer.insert(-1, outer.pop(view.strides.index(size)))
            break
    if inner and sizes[-1] < SHORT_AXIS:
        inner.append(inner.pop(space.reduce.index(max(space.reduce))))

    def ordered(view: View) -> View:
        return replace(view, strides=tuple(view.strides[axis] for axis in (outer + inner)[: len(view.strides)]))

    shape, reduce = (tuple(sizes[axis] for axis in axes) for axes in (outer, inner))
    return IterationSpace(shape, reduce, space.buffers, [ordered(view) for view in views])
