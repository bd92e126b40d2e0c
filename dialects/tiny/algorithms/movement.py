"""Slices, pads, concatenation and gathers along one axis."""

import math
from collections.abc import Sequence

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.array_builder import ArrayBuilder, T
from accy.support.dtypes import Shape


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def sliced(build: ArrayBuilder[T], x: T, axis: int, part: slice) -> T:
    taken = range(x.shape[axis])[part]
    if taken == range(x.shape[axis]):
        return x
    starts = resized((0,) * len(x.shape), axis, taken.start)
    steps = resized((1,) * len(x.shape), axis, taken.step if len(taken) > 1 else 1)
    return build.op(tiny.Slice, x, record=tiny.SliceParams(starts, steps), shape=resized(x.shape, axis, len(taken)))


def padded(build: ArrayBuilder[T], x: T, axis: int, low: int, high: int, fill: float) -> T:
    if not low + high:
        return x
    record = tiny.SliceParams(resized((0,) * len(x.shape), axis, low), (1,) * len(x.shape))
    shape = resized(x.shape, axis, low + x.shape[axis] + high)
    return build.op(tiny.Pad, x, build.scalar_like(fill, x), record=record, shape=shape)


def concatenated(build: ArrayBuilder[T], parts: Sequence[T], axis: int) -> T:
    return build.op(tiny.Concat, *parts, record=tiny.Axis(axis)) if parts[1:] else parts[0]


def moved_axis(build: ArrayBuilder[T], x: T, axis: int, to: int) -> T:
    order = [other for other in range(len(x.shape)) if other != axis]
    return build.transpose(x, [*order[:to], axis, *order[to:]])


def around_axis(build: ArrayBuilder[T], x: T, axis: int) -> T:
    """`x` as [outer, axis, inner]."""
    return build.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def clamped(build: ArrayBuilder[T], x: T, low: int, high: int) -> T:
    """Clamps integers. Where they are known to be in range already, this tells the range analysis so."""
    return build.eltwise(tiny.Minimum, build.eltwise(tiny.Maximum, x, low), high)


def batch_gather(build: ArrayBuilder[T], table: T, indices: T) -> T:
    """result[b, i, ...] = table[b, indices[b, i], ...]."""
    batch, rows, *row = table.shape
    if batch > 1:
        indices = indices + build.indices(np.arange(batch)[:, None] * rows)
    return build.op(tiny.Gather, build.reshape(table, (batch * rows, *row)), indices, record=tiny.Axis(0))
