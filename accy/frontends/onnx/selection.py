"""TopK, OneHot and Hardmax."""

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation, array_functions
from accy.dialects.tiny.algorithms.movement import batch_gather, moved_axis, resized
from accy.dialects.tiny.algorithms.sorting import argsort
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.movement import parts
from accy.frontends.graphs.tensors import I32, I64, Tensor
from accy.frontends.onnx.normalisations import softmax_axes
from accy.frontends.onnx.registry import handles

# OneHot compares with a constant that lists the classes.
MAX_DEPTH = 1 << 24


@handles("TopK")
def top_k(
    build: NodeBuilder, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """The results are always sorted. A NaN is greater than every number, as in PyTorch and NumPy."""
    require(k.size == 1, f"needs one number as its k, not {k}")
    axis, (count,) = axis_of(x, axis), build.integers(k, "k")
    require(0 <= count <= x.shape[axis], f"cannot take {count} elements from axis {axis} of {x}")
    if 0 in (shape := resized(x.shape, axis, count)):
        return [build.broadcast(Tensor.of(0, dtype), shape) for dtype in (x.dtype, I64)]
    moved = moved_axis(build, x, axis, x.rank - 1)
    rows = build.reshape(moved, (x.size // x.shape[axis], x.shape[axis]))
    if rows.array is not None:
        # Ranks order any type, and can be negated without overflow.
        ranks = np.unique(build.known(build.widened(rows), "elements"), return_inverse=True)[1].reshape(rows.shape)
        positions = Tensor.of(np.argsort(-ranks if largest else ranks, kind="stable")[:, :count], I64)
    else:
        positions = argsort(build, rows if x.is_float else build.cast(rows, I32), count, descending=bool(largest))
    return [
        moved_axis(build, build.reshape(each, (*moved.shape[:-1], count)), x.rank - 1, axis)
        for each in (batch_gather(build, rows, positions), positions)
    ]


@handles("TopK", before=10)
def top_k_by_attribute(build: NodeBuilder, x: Tensor, *, k: int, axis: int = -1) -> list[Tensor]:
    return top_k(build, x, Tensor.of(k, I64), axis=axis)


@handles("OneHot")
def one_hot(build: NodeBuilder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    require(depth.size == 1, f"needs one number as its depth, not {depth}")
    require(values.shape == (2,), f"needs an off value and an on value, not {values}")
    (size,) = build.integers(build.cast(Tensor.of(build.known(depth, "depth").ravel()), I64), "depth")
    require(0 < size <= MAX_DEPTH, f"needs a depth from 1 to {MAX_DEPTH:,}, not {size}")
    rank = indices.rank + 1
    require(-rank <= axis < rank, f"cannot add the axis {axis} to {indices}")
    axis %= rank
    indices = build.cast(indices, I32 if indices.array is None else I64)
    indices = build.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = build.along_axis(Tensor.of(np.arange(size), indices.dtype), axis, rank)
    is_on = build.compare(indices, Relation.EQ, classes)
    if build.node.opset >= 11:
        is_on = build.eltwise(tiny.Maximum, is_on, build.compare(indices, Relation.EQ, classes - size))
    off, on = parts(build, values, 0, [1, 1])
    return build.where(is_on, on, off)


@handles("Hardmax")
def hardmax(build: NodeBuilder, x: Tensor, *, axis: int | None = None) -> Tensor:
    axes = softmax_axes(build, x, axis)
    if not x.size:
        return x
    shape = [size if each in axes else 1 for each, size in enumerate(x.shape)]
    positions = Tensor.of(np.arange(np.prod(shape)).reshape(shape), I64)
    return build.cast(build.compare(array_functions.argmax(build, x, axes, keep=True), Relation.EQ, positions), x.dtype)
