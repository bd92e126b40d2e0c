"""Iteration spaces of elementwise kernels and reductions, with their axes in the order that suits the threads."""

from collections.abc import Sequence
from dataclasses import replace

from accy.dialects.views import View
from accy.passes.layouts import IterationSpace, Tensor

# A reduced axis that is shorter than this cannot keep a few warps busy.
SHORT_AXIS = 64


def map_space(tensors: Sequence[Tensor]) -> IterationSpace:
    """The space of `tensors`, of which the last is the output. Any extra axes of the first are reduced."""
    return _arranged(IterationSpace.of_map(tensors[0], tensors[1:] or tensors), len(tensors))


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
