"""ScatterND, ScatterElements and TensorScatter."""

import math
from functools import partial

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.algorithms.movement import batch_gather, clamped, moved_axis, resized
from accy.dialects.tiny.algorithms.scatter import scatter
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.movement import concat, parts, sliced
from accy.frontends.graphs.tensors import BOOL, I64, Tensor
from accy.frontends.onnx.gathers import Positions, flat_positions, positions_on_axis, require_elementwise_indices
from accy.frontends.onnx.powers import modulo
from accy.frontends.onnx.registry import handles
from accy.support.dtypes import DType, Interval

REDUCTIONS: dict[str, type[tiny.Elementwise] | None] = {
    "none": None,
    "add": tiny.Add,
    "mean": tiny.Add,
    "mul": tiny.Mul,
    "max": tiny.Maximum,
    "min": tiny.Minimum,
}
ON_BOOLS = REDUCTIONS | {"add": tiny.Maximum, "mul": tiny.Minimum}


@handles("ScatterND")
def scatter_nd(build: NodeBuilder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    require(indices.rank > 0 and indices.shape[-1] <= x.rank, f"needs tuples of indices into {x}, not {indices}")
    sizes, row = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    shape = (*indices.shape[:-1], *row)
    require(updates.shape == shape, f"needs updates of {list(shape)} for {x} and {indices}, not {updates}")
    if not updates.size:
        return x
    table = build.reshape(x, (1, math.prod(sizes), math.prod(row)))
    rows = build.reshape(updates, (1, math.prod(indices.shape[:-1]), math.prod(row)))
    return build.reshape(_scattered(build, table, flat_positions(build, indices, sizes), rows, reduction), x.shape)


@handles("ScatterElements", "Scatter")
def scatter_elements(
    build: NodeBuilder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require_elementwise_indices(x, indices, axis := axis_of(x, axis))
    require(updates.shape == indices.shape, f"needs updates with the shape of {indices}, not {updates}")
    if not updates.size:
        return x
    for other, (size, reached) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis and reached < size:
            inside, outside = parts(build, x, other, [reached, size - reached])
            inside = scatter_elements(build, inside, indices, updates, axis=axis, reduction=reduction)
            return concat(build, inside, outside, axis=other)
    x, indices, updates = (moved_axis(build, each, axis, x.rank - 1) for each in (x, indices, updates))
    positions = positions_on_axis(build, indices, x.shape[-1])
    table, rows = (build.reshape(each, (each.size // each.shape[-1], each.shape[-1], 1)) for each in (x, updates))
    result = build.reshape(_scattered(build, table, positions, rows, reduction), x.shape)
    return moved_axis(build, result, x.rank - 1, axis)


def _scattered(build: NodeBuilder, table: Tensor, positions: Positions, updates: Tensor, reduction: str) -> Tensor:
    """Scatters [batch, count, width] into [batch, rows, width]. An update that is out of bounds is dropped."""
    require(reduction in REDUCTIONS, f"has the unknown reduction {reduction!r}")
    require(reduction != "mean" or table.is_float, "takes the mean of integers, which is not supported")
    (batch, count, _), rows, dtype = updates.shape, table.shape[1], table.dtype
    chosen = build.where(positions.is_valid, positions.indices, -1) if positions.is_valid else positions.indices
    chosen = build.reshape(chosen, (batch, count))
    targets = chosen if chosen.array is None else chosen.array
    kind = (ON_BOOLS if dtype == BOOL else REDUCTIONS)[reduction]
    combine = partial(build.eltwise, kind) if kind else None
    if isinstance(targets, np.ndarray) and reduction != "mean":
        start = int(targets[0, 0])
        if (targets == np.arange(start, start + count)).all():
            before, old, after = parts(build, table, 1, [start, count, rows - start - count])
            return concat(build, before, combine(old, updates) if combine else updates, after, axis=1)
    old = table
    if combine:
        old, updates = build.widened(table), build.widened(updates)
    if reduction == "mean":
        # Each term is divided first, so that a sum cannot overflow where the mean does not.
        ones = build.broadcast(Tensor.of(1, old.dtype), (batch, count, 1))
        is_updated, counts = scatter(build, targets, ones, rows, combine)
        counts = build.where(is_updated, counts + 1, 1)
        old, updates = old / counts, updates / batch_gather(build, counts, build.eltwise(tiny.Maximum, chosen, 0))
    is_updated, new = scatter(build, targets, updates, rows, combine)
    return build.where(is_updated, build.cast(combine(old, new), dtype) if combine else new, table)


@handles("TensorScatter")
def tensor_scatter(
    build: NodeBuilder,
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    require(mode in ("linear", "circular"), f"has the unknown mode {mode!r}")
    require((axis := axis_of(cache, axis)) > 0, "cannot write along the batch axis")
    fits = update.rank == cache.rank and resized(update.shape, axis, cache.shape[axis]) == cache.shape
    require(fits and update.shape[axis] <= cache.shape[axis], f"cannot write {update} into axis {axis} of {cache}")
    starts = build.folded(write_indices or Tensor.of(np.zeros(cache.shape[0]), I64))
    require(starts.shape == cache.shape[:1], f"needs a write index for each sample of {cache}, not {starts}")
    if not update.size:
        return cache
    length, count = cache.shape[axis], update.shape[axis]
    allowed = Interval(0, length - count if mode == "linear" else DType.I32.range.high)
    if starts.array is None:
        build.constrain(starts, allowed, "write indices")
    else:
        bounds = Interval.of(starts.array)
        require(bounds.within(allowed), f"has write indices in {bounds}, but they must lie in {allowed}")
    if mode == "circular":
        starts = clamped(build, modulo(build, starts, Tensor.of(length, I64)), 0, length - 1)
    if starts.array is not None and (starts.array == (start := int(starts.array[0]))).all() and start <= length - count:
        before, after = (sliced(build, cache, {axis: part}) for part in (range(start), range(start + count, length)))
        return concat(build, before, update, after, axis=axis)
    return _written(build, cache, update, starts, axis)


def _written(build: NodeBuilder, cache: Tensor, update: Tensor, starts: Tensor, axis: int) -> Tensor:
    """A copy of `cache` with each sample's update at its start along `axis`, wrapping around at the end."""
    batch, length, count = cache.shape[0], cache.shape[axis], update.shape[axis]
    heads, width = math.prod(cache.shape[1:axis]), math.prod(cache.shape[axis + 1 :])
    offsets = Tensor.of(np.arange(length), I64) - build.reshape(starts, (batch, 1, 1))
    offsets = build.where(build.compare(offsets, Relation.LT, 0), offsets + length, offsets)
    if count > 1:
        rows = build.broadcast(clamped(build, offsets, 0, count - 1), (batch, heads, length))
        table = build.reshape(update, (batch * heads, count, width))
        update = build.reshape(batch_gather(build, table, build.reshape(rows, (batch * heads, length))), cache.shape)
    is_written = build.compare(offsets, Relation.LT, count)
    return build.where(
        build.reshape(is_written, resized((batch, *[1] * (cache.rank - 1)), axis, length)), update, cache
    )
