"""Functions that are made of several primitives, as array code that runs on any array builder.

Unlike a composite, such a function leaves only its primitives in the IR. The caller has checked the arguments: axes
count from 0, and the operands have the types to compute in.
"""

import math
from collections.abc import Sequence

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.array_builder import ArrayBuilder, T, broadcast_shape
from accy.support.dtypes import Shape


def relu(build: ArrayBuilder[T], x: T) -> T:
    if not build.is_float(x):
        return build.eltwise(tiny.Maximum, x, 0)
    # The same values as a maximum, but the derivative at zero is zero, not a half.
    return build.where(build.compare(x, Relation.LE, 0), 0, x)


def minus_max(build: ArrayBuilder[T], x: T, axes: Sequence[int]) -> T:
    """x - max(x), which keeps exp from overflowing, and changes neither a softmax nor its derivative."""
    return x - build.stop_gradient(build.max(x, axes, keep=True))


def mean(build: ArrayBuilder[T], x: T, axes: Sequence[int], *, keep: bool = False) -> T:
    """The mean of floats."""
    return build.sum(x, axes, keep=keep) / math.prod(x.shape[axis] for axis in axes)


def argmax(
    build: ArrayBuilder[T],
    x: T,
    axes: Sequence[int],
    *,
    keep: bool = False,
    prefer_last: bool = False,
    extreme: T | None = None,
) -> T:
    """The flat index along `axes` of the first element that is a NaN or equals `extreme`, by default the maximum.

    It is a maximum over such elements' distances from the end, or with `prefer_last` from the start.
    """
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    last = math.prod(shape) - 1
    distances = build.indices(np.arange(last + 1)[:: 1 if prefer_last else -1].reshape(shape))
    is_extreme = build.compare(x, Relation.EQ, build.max(x, axes, keep=True) if extreme is None else extreme)
    if build.is_float(x):
        is_extreme = build.eltwise(tiny.Maximum, is_extreme, build.compare(x, Relation.NE, x))
    farthest = build.max(build.where(is_extreme, distances, 0), axes, keep=keep)
    return farthest if prefer_last else last - farthest


def matmul_shapes(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
    """The batch, row and column axes of a product. A vector has no rows as `a`, and no columns as `b`."""
    return broadcast_shape(a[:-2], b[:-2]), a[-2:-1], b[-1:] if len(b) > 1 else ()


def matmul(build: ArrayBuilder[T], a: T, b: T, offsets: tiny.Offsets | None = None) -> T:
    """NumPy's matmul. The result has the accumulator's type."""
    (batch, rows, columns), depth = matmul_shapes(a.shape, b.shape), a.shape[-1]
    left = build.broadcast(a, (*batch, *(rows or (1,)), depth))
    right = build.broadcast(b if columns else build.reshape(b, (depth, 1)), (*batch, depth, *(columns or (1,))))
    return build.reshape(build.op(tiny.Matmul, left, right, record=offsets), batch + rows + columns)
