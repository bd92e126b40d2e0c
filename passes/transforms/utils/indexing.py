"""The tangents, transposes and batched forms of slice, pad, concat, gather and max_pool."""

import math
from collections.abc import Sequence

import numpy as np

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.algorithms.scatter import scatter
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import Value
from accy.support.dtypes import DType, Shape

# A gather's cotangent uses a one-hot matrix only if that has at most so many elements, or so many rows or columns.
ONE_HOT_ELEMENTS, NARROW_ONE_HOT = 1 << 22, 64

# ---- Tangents ----


def pool_tangent(op: tiny.MaxPool, y: Value, x: Value, d: Value) -> Value:
    """A max pool's tangent: the mean of those of the maximal elements. Padding is NaN, which equals nothing."""
    patches = _im2col(op, x, math.nan)
    is_maximum = patches.compare(tiny.Relation.EQ, y.reshape((y.spec.elements,)).unreduced((0,), patches.shape))
    is_maximum = is_maximum.cast(x.dtype)
    return ((_im2col(op, d, 0.0) * is_maximum).sum((0,)) / is_maximum.sum((0,))).cast(y.dtype).reshape(y.shape)


def _im2col(op: tiny.MaxPool, x: Value, fill: float) -> Value:
    """The element under each tap of each window, as [tap, output]. Each axis's taps are stacked along the batch."""
    starts = (0, 0, *(max(axis.window.low, 0) for axis in op.axes))
    ends = (0, 0, *(max(axis.window.high, 0) for axis in op.axes))
    shape = tuple(map(sum, zip(starts, x.shape, ends, strict=True)))
    x = _padded(x, fill, tiny.SliceParams(starts, (1,) * len(shape)), shape)
    for axis, (window, _, taps, outputs) in enumerate(op.axes, 2):
        firsts = (max(-window.low, 0) + tap * window.dilation for tap in range(taps))
        parts = [_slice_axis(x, axis, range(first, first + outputs * window.stride, window.stride)) for first in firsts]
        x = _concat(parts, 0)
    return x.reshape((math.prod(op.record.sizes), op.spec.elements))


# ---- Cotangents ----


def slice_cotangent(op: tiny.Slice, ct: Value, *_: object) -> Value:
    ascending = [range(len(each))[:: 1 if each.step > 0 else -1] for each in op.ranges]
    record = tiny.SliceParams(tuple(min(each[0], each[-1]) for each in op.ranges), tuple(map(abs, op.record.steps)))
    return _padded(ct.slice(ascending), 0.0, record, spec_of(op.input).shape)


def pad_cotangent(op: tiny.Pad, ct: Value, index: int, *_: object) -> Value:
    if index == 0:
        return ct.build.op(tiny.Slice, ct, record=op.record, shape=spec_of(op.input).shape)
    in_pads = _is_pad(op, ct).select(ct, ct.full(0.0))
    return in_pads.sum(tuple(range(len(op.spec.shape)))).cast(ct.dtype)


def concat_cotangent(op: tiny.Concat, ct: Value, index: int, *_: object) -> Value:
    return _slice_axis(ct, op.record.axis, range(*op.boundaries[index : index + 2]))


def gather_cotangent(op: tiny.Gather, ct: Value, indices: Value) -> Value:
    """A gather's transpose, a scatter-add. A small one is a matmul with the one-hot matrix of the indices."""
    table, axis, count = spec_of(op.input), op.record.axis, indices.spec.elements
    before, size, after = math.prod(table.shape[:axis]), table.shape[axis], math.prod(table.shape[axis + 1 :])
    taken = _normalised_indices(indices, size).reshape((count,))
    rows = _move_axis(ct.reshape((before, count, after)), 1, 0).reshape((count, before * after))
    if min(size, count) <= NARROW_ONE_HOT or size * count <= ONE_HOT_ELEMENTS:
        taken = taken.unreduced((0,), (size, count))
        one_hot = _iota(ct, size).unreduced((1,), (size, count)).compare(tiny.Relation.EQ, taken)
        scattered = one_hot.apply(tiny.Matmul, rows, record=tiny.Offsets(moves_only=True))
    else:
        known = Ranges()[indices.ssa].constant
        targets = taken.reshape((1, count)) if known is None else known.reshape(1, count) % size
        is_taken, sums = scatter(ct.build, targets, rows.cast(DType.F32).reshape((1, *rows.shape)), size, Value.__add__)
        scattered = is_taken.select(sums, 0)
    return _move_axis(scattered.cast(table.dtype).reshape((size, before, after)), 0, 1).reshape(table.shape)


# ---- Batches ----


def batched_slice_params(record: tiny.SliceParams) -> tiny.SliceParams:
    return tiny.SliceParams((0, *record.starts), (1, *record.steps))


def batched_pad(op: tiny.Pad, x: Value, value: Value) -> Value:
    """Batches a pad. `x` has a leading batch axis, and `value` may have one."""
    record, shape = batched_slice_params(op.record), (x.shape[0], *op.spec.shape)
    if not value.shape:
        return _padded(x, value, record, shape)
    axes = tuple(range(1, len(shape)))
    if max(record.steps) > 1:
        return _is_pad(op, x).unreduced((0,), shape).select(value.unreduced(axes, shape), _padded(x, 0, record, shape))
    # Concatenation needs no bools, which a core may lack.
    for axis in axes:
        sizes, low = x.shape, record.starts[axis]
        before, after = (
            [value.unreduced(axes, (*sizes[:axis], width, *sizes[axis + 1 :]))] if width else []
            for width in (low, shape[axis] - sizes[axis] - low)
        )
        x = _concat([*before, x, *after], axis)
    return x.cast(op.spec.dtype)


def batched_gather(op: tiny.Gather, table: Value, indices: Value, mapped: Sequence[bool]) -> Value:
    axis = op.record.axis
    if not mapped[1]:
        return table.apply(tiny.Gather, indices, record=tiny.Axis(axis + 1))
    if mapped[0]:
        # Lay the batch's tables end to end along the axis, and offset each example's indices to match.
        (batch_size, *shape), size = table.shape, table.shape[axis + 1]
        table = _move_axis(table, 0, axis).reshape((*shape[:axis], batch_size * size, *shape[axis + 1 :]))
        firsts = (_iota(table, batch_size) * size).unreduced(tuple(range(1, len(indices.shape))), indices.shape)
        indices = _normalised_indices(indices, size) + firsts
    return _move_axis(table.apply(tiny.Gather, indices, record=op.record), axis, 0)


def batched_pool(op: tiny.MaxPool, x: Value) -> Value:
    batch_size, batch, *rest = x.shape
    return (
        x.reshape((batch_size * batch, *rest))
        .apply(tiny.MaxPool, record=op.record)
        .reshape((batch_size, *op.spec.shape))
    )


# ---- Helpers ----


def _padded(x: Value, value: Value | float, record: tiny.SliceParams, shape: Shape) -> Value:
    if x.shape == shape and not isinstance(value, Value):
        return x
    filler = value if isinstance(value, Value) else x.build.splat(value, x.dtype)
    return x.build.op(tiny.Pad, x, filler, record=record, shape=shape)


def _concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].apply(tiny.Concat, *parts[1:], record=tiny.Axis(axis)) if parts[1:] else parts[0]


def _is_pad(op: tiny.Pad, like: Value) -> Value:
    inside = like.build.splat(False, DType.BOOL, spec_of(op.input).shape)
    return _padded(inside, True, op.record, op.spec.shape)


def _slice_axis(x: Value, axis: int, indices: range) -> Value:
    taken = [indices if number == axis else range(size) for number, size in enumerate(x.shape)]
    return x.slice(taken)


def _move_axis(x: Value, axis: int, to: int) -> Value:
    order = [other for other in range(len(x.shape)) if other != axis]
    return x.transpose([*order[:to], axis, *order[to:]])


def _iota(like: Value, size: int) -> Value:
    return like.build.indices(np.arange(size))


def _normalised_indices(indices: Value, size: int) -> Value:
    """Makes negative indices positive. It does so with a gather, so that the indices are still range-checked."""
    return _iota(indices, size).apply(tiny.Gather, indices, record=tiny.Axis(0))
