"""Operators that move elements: slices, gathers, concatenation, pads, tiles and resizes."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axis_of, require_within_limits
from accy.frontends.graphs.tensors import I64, Tensor
from accy.support.dtypes import Array, Interval


def sliced(build: NodeBuilder, x: Tensor, indices: dict[int, range]) -> Tensor:
    """Slices `x`. `indices` has the range to keep on each axis that is sliced."""
    ranges = [indices.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    shape = tuple(map(len, ranges))
    if 0 in shape:
        return Tensor.of(np.empty(shape, x.dtype))
    starts, steps = tuple(each.start for each in ranges), tuple(each.step if len(each) > 1 else 1 for each in ranges)
    if x.array is not None:
        slices = tuple(slice(each.start, each.stop if each.stop >= 0 else None, each.step) for each in ranges)
        return Tensor.of(x.array[slices], x.dtype)
    if shape == x.shape and not any(starts):
        return x
    return build.op(tiny.Slice, x, record=tiny.SliceParams(starts, steps), shape=shape)


def take(build: NodeBuilder, x: Tensor, indices: Array, axis: int) -> Tensor:
    """NumPy's `take`. Evenly spaced indices make a slice, which every target has."""
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    require_within_limits(shape)
    if not indices.size:
        return Tensor.of(np.empty(shape, x.dtype))
    bounds = Interval.of(indices)
    require(
        bounds.within(Interval(-size, size - 1)), f"has indices in {bounds}, but axis {axis} of {x} has the size {size}"
    )
    if x.array is not None:
        return Tensor.of(x.array.take(indices, axis), x.dtype)
    flat = indices.astype(I64).ravel() % size
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if step and (np.diff(flat) == step).all():
        return build.reshape(sliced(build, x, {axis: range(flat[0], flat[-1] + step, step)}), shape)
    if not x.size:
        return Tensor.of(np.empty(shape, x.dtype))
    return build.op(tiny.Gather, x, Tensor.of(flat.reshape(indices.shape)), record=tiny.Axis(axis))


def concat(build: NodeBuilder, first: Tensor, *others: Tensor, axis: int) -> Tensor:
    axis, pieces = axis_of(first, axis), (first, *others)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for each in others:
        fits = each.rank == first.rank and each.shape == (*before, each.shape[axis], *after)
        require(fits, f"cannot concatenate {first} and {each} along axis {axis}")
    require_within_limits((*before, sum(each.shape[axis] for each in pieces), *after))
    if all(each.array is not None for each in pieces):
        return Tensor.of(np.concatenate([build.known(each, "parts") for each in pieces], axis))
    non_empty = [each for each in pieces if each.size]
    return build.op(tiny.Concat, *non_empty, record=tiny.Axis(axis)) if len(non_empty) > 1 else non_empty[0]


def padded_with_itself(build: NodeBuilder, x: Tensor, added: Sequence[tuple[int, int]], mode: str) -> Tensor:
    """NumPy's `pad`, in the mode "edge", "reflect", "symmetric" or "wrap"."""
    require(x.size > 0, f"has nothing to pad {x} with")
    for axis, (low, high) in enumerate(added):
        size = x.shape[axis]
        indices = np.arange(-low, size + high)
        if mode == "reflect":
            indices = size - 1 - abs(indices % max(2 * size - 2, 1) - (size - 1))
        elif mode == "symmetric":
            indices = np.minimum(indices % (2 * size), (-1 - indices) % (2 * size))
        indices = indices.clip(0, size - 1) if mode == "edge" else indices % size
        before, after = (take(build, x, each, axis) for each in (indices[:low], indices[low + size :]))
        x = concat(build, before, x, after, axis=axis)
    return x


def padded(build: NodeBuilder, x: Tensor, added: Sequence[tuple[int, int]], fill: Tensor) -> Tensor:
    """`x`, with the scalar `fill` added before and after it on each axis."""
    shape = tuple(size + low + high for size, (low, high) in zip(x.shape, added, strict=True))
    if not x.size:
        return build.broadcast(fill, shape)
    return build.op(
        tiny.Pad, x, fill, record=tiny.SliceParams(tuple(low for low, _ in added), (1,) * x.rank), shape=shape
    )


def parts(build: NodeBuilder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    return [sliced(build, x, {axis: range(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


def unstacked(build: NodeBuilder, x: Tensor, axis: int) -> list[Tensor]:
    """The slices of `x` along an axis, without that axis.

    It halves `x` again and again: the gradient of a slice is as large as its operand, so n direct slices cost n^2.
    """
    if (size := x.shape[axis]) <= 1:
        return [build.drop_axes(x, [axis])] if size else []
    return [
        each for half in parts(build, x, axis, (size // 2, size - size // 2)) for each in unstacked(build, half, axis)
    ]


def stacked(build: NodeBuilder, slices: Sequence[Tensor], axis: int) -> Tensor:
    """NumPy's `stack`."""
    first, *others = (build.reshape(each, (*each.shape[:axis], 1, *each.shape[axis:])) for each in slices)
    return concat(build, first, *others, axis=axis)


def gathered(build: NodeBuilder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`, with indices that may be computed at run time."""
    axis = axis_of(x, axis)
    require(indices.dtype.kind == "i", f"needs int32 or int64 indices, not {indices}")
    if indices.array is not None:
        return take(build, x, indices.array, axis)
    result = build.op(tiny.Gather, x, indices, record=tiny.Axis(axis))
    build.constrain(indices, Interval(-x.shape[axis], x.shape[axis] - 1), "indices")
    return result


def tiled(build: NodeBuilder, x: Tensor, counts: Sequence[int]) -> Tensor:
    require(len(counts) == x.rank, f"needs a count for each axis of {x}, not {list(counts)}")
    for axis, count in enumerate(counts):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            outer, inner = math.prod(before), size * math.prod(after)
            copies = build.broadcast(build.reshape(x, (outer, 1, inner)), (outer, count, inner))
            x = build.reshape(copies, (*before, count * size, *after))
    return x


def reshaped(build: NodeBuilder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """A reshape in which one size may be -1, for whatever the others leave."""
    sizes = list(shape)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0 and x.size % rest == 0:
        sizes[sizes.index(-1)] = x.size // rest
    return build.reshape(x, sizes)


def resized_nearest(build: NodeBuilder, x: Tensor, axis: int, coords: Array) -> Tensor:
    """Nearest-neighbour resizing. An integer factor is a broadcast, not a gather, so that every target can run it."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    times, coords = len(coords) // size, coords.clip(0, size - 1).astype(I64)
    if times < 2 or not np.array_equal(coords, np.arange(size).repeat(times)):
        return take(build, x, coords, axis)
    outer, inner = math.prod(before) * size, math.prod(after)
    copies = build.broadcast(build.reshape(x, (outer, 1, inner)), (outer, times, inner))
    return build.reshape(copies, (*before, len(coords), *after))


def resized_cubic(build: NodeBuilder, x: Tensor, axis: int, coords: Array, a: float, excludes_outside: bool) -> Tensor:
    """Keys's cubic convolution, with the coefficient `a`. A tap outside `x` repeats the edge, or is left out."""
    taps = np.floor(coords) + np.arange(-1, 3)[:, None]
    distances = abs(taps - coords)
    near, far = (
        ((a + 2) * distances - (a + 3)) * distances**2 + 1,
        a * (((distances - 5) * distances + 8) * distances - 4),
    )
    weights = np.where(distances <= 1, near, far)
    if excludes_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
        weights /= weights.sum(axis=0)
    return _interpolated(build, x, axis, zip(taps, weights, strict=True))


def resized_linear(build: NodeBuilder, x: Tensor, axis: int, coords: Array) -> Tensor:
    fraction, below = np.modf(coords.clip(0, x.shape[axis] - 1))
    if not fraction.any():
        return resized_nearest(build, x, axis, below)
    return _interpolated(build, x, axis, [(below, 1 - fraction), (below + (fraction > 0), fraction)])


def _interpolated(build: NodeBuilder, x: Tensor, axis: int, taps: Iterable[tuple[Array, Array]]) -> Tensor:
    """A weighted sum along an axis. A tap has a source index and a weight for each result."""
    terms = (
        resized_nearest(build, x, axis, indices) * build.along_axis(Tensor.of(weights, x.dtype), axis, x.rank)
        for indices, weights in taps
    )
    return reduce(partial(build.eltwise, tiny.Add), terms)
