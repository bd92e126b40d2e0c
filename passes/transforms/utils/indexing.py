"""The derivatives, transposes and batched forms of slices, pads, gathers and pools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.transforms.utils.values import Value
from accy.support.dtypes import DType, Shape

# ---- Tangents ----


def pool_tangent(op: tiny.MaxPool, y: Value, x: Value, d: Value) -> Value:
    """The mean over the elements that reach the maximum. The pads hold NaN, which equals nothing."""
    met = _windows(op, x, math.nan)
    reaches = met.test(tiny.Relation.EQ, y.reshape((y.spec.elements,)).unreduced((0,), met.spec.shape))
    reaches = reaches.cast(x.spec.dtype)
    return ((_windows(op, d, 0.0) * reaches).sum((0,)) / reaches.sum((0,))).cast(y.spec.dtype).reshape(y.spec.shape)


def _windows(op: tiny.MaxPool, x: Value, fill: float) -> Value:
    """What each tap meets: [tap, output]. The taps of one axis after another are stacked along the batch."""
    starts = (0, 0, *(max(axis.window.low, 0) for axis in op.axes))
    ends = (0, 0, *(max(axis.window.high, 0) for axis in op.axes))
    shape = tuple(map(sum, zip(starts, x.spec.shape, ends, strict=True)))
    x = _padded(x, fill, tiny.SliceParams(starts, (1,) * len(shape)), shape)
    for axis, (slide, _, taps, outputs) in enumerate(op.axes, 2):
        firsts = (max(-slide.low, 0) + tap * slide.dilation for tap in range(taps))
        parts = [_along(x, axis, range(first, first + outputs * slide.stride, slide.stride)) for first in firsts]
        x = _joined(parts, 0)
    return x.reshape((math.prod(op.record.sizes), op.spec.elements))


# ---- Cotangents ----


def slice_cotangent(op: tiny.Slice, ct: Value, *_: Any) -> Value:
    turns = [range(len(each))[:: 1 if each.step > 0 else -1] for each in op.places]
    record = tiny.SliceParams(tuple(min(each[0], each[-1]) for each in op.places), tuple(map(abs, op.record.steps)))
    return _padded(ct.lift(ct.build.slice(ct.ssa, turns)), 0.0, record, spec_of(op.operands[0]).shape)


def pad_cotangent(op: tiny.Pad, ct: Value, index: int, *_: Any) -> Value:
    if index == 0:
        return ct.lift(ct.build.op(tiny.Slice, ct.ssa, record=op.record, shape=spec_of(op.operands[0]).shape))
    in_pads = _is_pad(op, ct).choose(ct, ct.lift(0.0))
    return in_pads.sum(tuple(range(len(op.spec.shape)))).cast(ct.spec.dtype)


def concat_cotangent(op: tiny.Concat, ct: Value, index: int, *_: Any) -> Value:
    return _along(ct, op.record.axis, range(*op.boundaries[index : index + 2]))


def gather_cotangent(op: tiny.Gather, ct: Value, indices: Value) -> Value:
    """A product with a matrix that has a 1 where a row was taken."""
    table, axis, count = spec_of(op.operands[0]), op.record.axis, indices.spec.elements
    before, size, after = math.prod(table.shape[:axis]), table.shape[axis], math.prod(table.shape[axis + 1 :])
    taken = _from_the_start(indices, size).reshape((count,)).unreduced((0,), (size, count))
    is_taken = _counting(ct, size).unreduced((1,), (size, count)).test(tiny.Relation.EQ, taken)
    rows = _moved(ct.reshape((before, count, after)), 1, 0).reshape((count, before * after))
    scattered = is_taken.apply(tiny.Matmul, rows, record=tiny.Offsets(moves_only=True))
    return _moved(scattered.cast(table.dtype).reshape((size, before, after)), 0, 1).reshape(table.shape)


# ---- Batches ----


def batched_steps(record: tiny.SliceParams) -> tiny.SliceParams:
    return tiny.SliceParams((0, *record.starts), (1, *record.steps))


def batched_pad(op: tiny.Pad, x: Value, value: Value) -> Value:
    """`x` has the batch, and `value` may."""
    record, shape = batched_steps(op.record), (x.spec.shape[0], *op.spec.shape)
    if not value.spec.shape:
        return _padded(x, value, record, shape)
    axes = tuple(range(1, len(shape)))
    if max(record.steps) > 1:
        return _is_pad(op, x).unreduced((0,), shape).choose(value.unreduced(axes, shape), _padded(x, 0, record, shape))
    # Joining needs no bools, which a core may lack.
    for axis in axes:
        sizes, low = x.spec.shape, record.starts[axis]
        before, after = (
            [value.unreduced(axes, (*sizes[:axis], width, *sizes[axis + 1 :]))] if width else []
            for width in (low, shape[axis] - sizes[axis] - low)
        )
        x = _joined([*before, x, *after], axis)
    return x.cast(op.spec.dtype)


def batched_gather(op: tiny.Gather, table: Value, indices: Value, mapped: Sequence[bool]) -> Value:
    axis = op.record.axis
    if not mapped[1]:
        return table.apply(tiny.Gather, indices, record=tiny.Axis(axis + 1))
    if mapped[0]:
        # The cases' tables lie end to end along the axis.
        (cases, *shape), size = table.spec.shape, table.spec.shape[axis + 1]
        table = _moved(table, 0, axis).reshape((*shape[:axis], cases * size, *shape[axis + 1 :]))
        firsts = (_counting(table, cases) * size).unreduced(
            tuple(range(1, len(indices.spec.shape))), indices.spec.shape
        )
        indices = _from_the_start(indices, size) + firsts
    return _moved(table.apply(tiny.Gather, indices, record=op.record), axis, 0)


def batched_pool(op: tiny.MaxPool, x: Value) -> Value:
    cases, batch, *rest = x.spec.shape
    return x.reshape((cases * batch, *rest)).apply(tiny.MaxPool, record=op.record).reshape((cases, *op.spec.shape))


# ---- What they share ----


def _padded(x: Value, value: Value | float, record: tiny.SliceParams, shape: Shape) -> Value:
    if x.spec.shape == shape and not isinstance(value, Value):
        return x
    filler = value.ssa if isinstance(value, Value) else x.build.splat(value, x.spec.dtype)
    return x.lift(x.build.op(tiny.Pad, x.ssa, filler, record=record, shape=shape))


def _joined(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].apply(tiny.Concat, *parts[1:], record=tiny.Axis(axis)) if parts[1:] else parts[0]


def _is_pad(op: tiny.Pad, beside: Value) -> Value:
    inside = beside.lift(beside.build.splat(False, DType.BOOL, spec_of(op.operands[0]).shape))
    return _padded(inside, True, op.record, op.spec.shape)


def _along(x: Value, axis: int, places: range) -> Value:
    taken = [places if number == axis else range(size) for number, size in enumerate(x.spec.shape)]
    return x.lift(x.build.slice(x.ssa, taken))


def _moved(x: Value, axis: int, to: int) -> Value:
    order = [other for other in range(len(x.spec.shape)) if other != axis]
    return x.lift(x.build.transpose(x.ssa, [*order[:to], axis, *order[to:]]))


def _counting(beside: Value, size: int) -> Value:
    return beside.lift(beside.build.constant(np.arange(size), DType.I32))


def _from_the_start(indices: Value, size: int) -> Value:
    """As a gather, so that the indices are still checked."""
    return _counting(indices, size).apply(tiny.Gather, indices, record=tiny.Axis(0))
