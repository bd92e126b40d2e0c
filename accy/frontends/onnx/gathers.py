"""Gather, GatherND and GatherElements, and the checks of indices that the scatters share."""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.algorithms.movement import clamped
from accy.dialects.tiny.base import require
from accy.dialects.tiny.ranges import Ranges
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.movement import gathered, sliced, take
from accy.frontends.graphs.tensors import I64, Tensor
from accy.frontends.onnx.registry import handles
from accy.passes.layouts import root_of
from accy.support.dtypes import Interval, Shape


class Positions(NamedTuple):
    """Indices that count from the start, clamped to their axis."""

    indices: Tensor
    # Which of them were in bounds, or None if all are known to be.
    is_valid: Tensor | None


def positions_on_axis(build: NodeBuilder, indices: Tensor, size: int) -> Positions:
    """Normalises indices for an axis of `size`. If they are an input, each run checks them.

    Computed indices need no proof, since one range for a tensor cannot show that `where(i == -100, 0, i)` is in bounds.
    """
    require(indices.dtype.kind == "i", f"needs int32 or int64 indices, not {indices}")
    if (indices := build.folded(indices)).array is not None:
        bounds = Interval.of(indices.array)
        require(bounds.within(Interval(-size, size - 1)), f"has indices in {bounds} for an axis of size {size}")
        return Positions(Tensor.of(indices.array.astype(I64) % size), None)
    require(size > 0, "has indices for an axis of size 0")
    is_checked = _check_if_input(build, indices, size)
    signed = clamped(build, build.cast(indices, I64), -size, size - 1)
    positions = clamped(build, build.where(build.compare(signed, Relation.LT, 0), signed + size, signed), 0, size - 1)
    return Positions(positions, None if is_checked else build.compare(signed, Relation.EQ, indices))


def _check_if_input(build: NodeBuilder, indices: Tensor, size: int) -> bool:
    if is_input := isinstance(root_of(build.ssa(indices), tiny.Layout).owner, tiny.Input):
        build.constrain(indices, Interval(-size, size - 1), "indices")
    return is_input


def flat_positions(build: NodeBuilder, tuples: Tensor, sizes: Shape) -> Positions:
    """The row-major position in `sizes` of each tuple of indices along the last axis, as a column."""
    count = math.prod(tuples.shape[:-1])
    tuples = build.reshape(tuples, (count, len(sizes)))
    flat, checks = build.broadcast(Tensor.of(0, I64), (count, 1)), list[Tensor]()
    if sizes[1:] and tuples.array is None:
        # An input has one range, so only the longest axis can limit it.
        _check_if_input(build, tuples, max(sizes))
    for axis, size in enumerate(sizes):
        positions, is_valid = positions_on_axis(build, sliced(build, tuples, {1: range(axis, axis + 1)}), size)
        flat = flat * size + positions if axis else positions
        checks += [is_valid] if is_valid else []
    return Positions(flat, reduce(partial(build.eltwise, tiny.Minimum), checks) if checks else None)


def _gathered(build: NodeBuilder, x: Tensor, positions: Tensor, is_valid: Tensor | None, axis: int = 0) -> Tensor:
    """NumPy's `take`. ONNX calls an index out of bounds an error, and here it gives NaN, or for integers 0."""
    if positions.array is not None:
        return take(build, x, positions.array, axis)
    result = build.op(tiny.Gather, x, positions, record=tiny.Axis(axis))
    if is_valid is None:
        return result
    is_valid = build.reshape(is_valid, (*positions.shape, *[1] * (x.rank - 1 - axis)))
    return build.where(is_valid, result, math.nan if x.is_float else 0)


def require_elementwise_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    fits = indices.rank == x.rank and all(
        indices.shape[each] <= x.shape[each] for each in range(x.rank) if each != axis
    )
    require(fits, f"needs indices with the axes of {x}, and none longer but axis {axis}, not {indices}")


@handles("Gather")
def gather(build: NodeBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    size = x.shape[axis := axis_of(x, axis)]
    is_masked = indices.ssa is not None and isinstance(root_of(indices.ssa, tiny.Layout).owner, tiny.Where)
    if not is_masked or Ranges()[build.ssa(indices)].range.within(Interval(-size, size - 1)):
        return gathered(build, x, indices, axis)
    # Narrowing the inputs would refuse the very indices that the Where replaces, such as a loss's `ignore_index`.
    positions, is_valid = positions_on_axis(build, indices, size)
    return _gathered(build, x, positions, is_valid, axis)


@handles("GatherND")
def gather_nd(build: NodeBuilder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < min(x.rank, indices.rank), f"cannot have {batch_dims} batch axes in {x} and {indices}")
    batch, end = x.shape[:batch_dims], batch_dims + indices.shape[-1]
    require(indices.shape[:batch_dims] == batch, f"needs the same {batch_dims} batch axes in {x} and {indices}")
    require(batch_dims < end <= x.rank, f"needs tuples of 1 to {x.rank - batch_dims} indices into {x}, not {indices}")
    sizes, shape = x.shape[batch_dims:end], (*indices.shape[:-1], *x.shape[end:])
    if 0 in shape:
        return build.broadcast(Tensor.of(0, x.dtype), shape)
    positions, is_valid = flat_positions(build, indices, sizes)
    if (count := math.prod(batch)) > 1:
        positions = build.reshape(positions, (count, positions.size // count))
        positions = positions + Tensor.of(np.arange(count)[:, None] * math.prod(sizes), I64)
    table = build.reshape(x, (math.prod(x.shape[:end]), math.prod(x.shape[end:])))
    return build.reshape(_gathered(build, table, positions, is_valid), shape)


@handles("GatherElements")
def gather_elements(build: NodeBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    require_elementwise_indices(x, indices, axis := axis_of(x, axis))
    if not indices.size:
        return build.broadcast(Tensor.of(0, x.dtype), indices.shape)
    strides = [math.prod(x.shape[each + 1 :]) for each in range(x.rank)]
    positions, is_valid = positions_on_axis(build, indices, x.shape[axis])
    positions = positions * strides[axis]
    for other, size in enumerate(indices.shape):
        if other != axis and size > 1:
            positions = positions + build.along_axis(Tensor.of(np.arange(size) * strides[other], I64), other, x.rank)
    return _gathered(build, build.reshape(x, (x.size,)), positions, is_valid)
