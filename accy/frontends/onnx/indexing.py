"""Indexing operators: Slice, Split, Gather, Concat and Pad."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, axes_of, axis_of, require_within_limits
from accy.frontends.onnx.registry import Numbers, handles
from accy.frontends.onnx.shapes import int_list
from accy.frontends.onnx.tensors import I64, Tensor
from accy.support.dtypes import Array, Interval


def _sliced(build: NodeBuilder, x: Tensor, indices: dict[int, range]) -> Tensor:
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
        return build.reshape(_sliced(build, x, {axis: range(flat[0], flat[-1] + step, step)}), shape)
    if not x.size:
        return Tensor.of(np.empty(shape, x.dtype))
    return build.op(tiny.Gather, x, Tensor.of(flat.reshape(indices.shape)), record=tiny.Axis(axis))


@handles("Slice")
def slice_of(
    build: NodeBuilder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = build.integers(starts, "starts"), build.integers(ends, "ends")
    chosen = axes_of(x, build.integers(axes, "axes") if axes else range(len(firsts)))
    strides = build.integers(steps, "steps") if steps else [1] * len(firsts)
    require(len(firsts) == len(lasts) == len(chosen) == len(strides), "needs a start, an end and a step for each axis")
    require(all(strides), "has a step of 0")
    indices = {}
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        # Unlike Python, ONNX clamps a start that is before the first element to 0 even when the step is negative.
        indices[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return _sliced(build, x, indices)


@handles("Split")
def split_tensor(
    build: NodeBuilder,
    x: Tensor,
    split_input: Tensor | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    split: Numbers = None,
) -> list[Tensor]:
    axis, count = axis_of(x, axis), len(build.node.outputs)
    size, sizes = x.shape[axis], int_list(build, split_input, split, "sizes")
    require(num_outputs in (None, count), f"has {count} outputs, but num_outputs is {num_outputs}")
    if not sizes:
        each = -(-size // count)
        sizes = [*[each] * (count - 1), size - each * (count - 1) if num_outputs else each]
    fits = len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
    require(fits, f"cannot split axis {axis} of {x} into {count} parts of {list(sizes)}")
    return [_sliced(build, x, {axis: range(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


@handles("Gather")
def gather(build: NodeBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(x, axis)
    require(indices.dtype.kind == "i", f"needs int32 or int64 indices, not {indices}")
    if indices.array is not None:
        return take(build, x, indices.array, axis)
    result = build.op(tiny.Gather, x, indices, record=tiny.Axis(axis))
    build.constrain(indices, Interval(-x.shape[axis], x.shape[axis] - 1), "indices")
    return result


@handles("Concat")
def concat(build: NodeBuilder, first: Tensor, *others: Tensor, axis: int) -> Tensor:
    axis, parts = axis_of(first, axis), (first, *others)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for each in others:
        fits = each.rank == first.rank and each.shape == (*before, each.shape[axis], *after)
        require(fits, f"cannot concatenate {first} and {each} along axis {axis}")
    require_within_limits((*before, sum(each.shape[axis] for each in parts), *after))
    if all(each.array is not None for each in parts):
        return Tensor.of(np.concatenate([build.known(each, "parts") for each in parts], axis))
    non_empty = [each for each in parts if each.size]
    return build.op(tiny.Concat, *non_empty, record=tiny.Axis(axis)) if len(non_empty) > 1 else non_empty[0]


@handles("Pad")
def pad(
    build: NodeBuilder,
    x: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    require(mode in ("constant", "edge", "reflect", "wrap"), f"has the unknown mode {mode!r}")
    counts, chosen = build.integers(pads, "pads"), axes_of(x, build.integers(axes, "axes") if axes else range(x.rank))
    require(len(counts) == 2 * len(chosen), f"needs two pads for each of {len(chosen)} axes, not {counts}")
    widths = dict.fromkeys(range(x.rank), (0, 0)) | {
        axis: (counts[index], counts[len(chosen) + index]) for index, axis in enumerate(chosen)
    }
    shape = tuple(x.shape[axis] + low + high for axis, (low, high) in widths.items())
    require(min(shape, default=0) >= 0, f"takes more off {x} than it has")
    require_within_limits(shape)
    # A negative pad crops.
    x = _sliced(
        build, x, {axis: range(max(-low, 0), x.shape[axis] + min(high, 0)) for axis, (low, high) in widths.items()}
    )
    if x.shape == shape:
        return x
    added = [(max(low, 0), max(high, 0)) for low, high in widths.values()]
    if mode != "constant":
        return _padded_with_itself(build, x, added, mode)
    fill = build.reshape(constant_value, ()) if constant_value and constant_value.size else Tensor.of(0, x.dtype)
    if not x.size:
        return build.broadcast(fill, shape)
    return build.op(
        tiny.Pad, x, fill, record=tiny.SliceParams(tuple(low for low, _ in added), (1,) * x.rank), shape=shape
    )


def _padded_with_itself(build: NodeBuilder, x: Tensor, added: Sequence[tuple[int, int]], mode: str) -> Tensor:
    require(x.size > 0, f"has nothing to pad {x} with")
    for axis, (low, high) in enumerate(added):
        size = x.shape[axis]
        indices = np.arange(-low, size + high)
        if mode == "reflect":
            indices = size - 1 - abs(indices % max(2 * size - 2, 1) - (size - 1))
        indices = indices.clip(0, size - 1) if mode == "edge" else indices % size
        before, after = (take(build, x, each, axis) for each in (indices[:low], indices[low + size :]))
        x = concat(build, before, x, after, axis=axis)
    return x
