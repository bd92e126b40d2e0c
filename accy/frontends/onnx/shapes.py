"""Operators that read or change only shapes, and those that make constants."""

import math
from collections.abc import Sequence

import numpy as np

from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axes_of
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.movement import reshaped, tiled
from accy.frontends.graphs.tensors import BOOL, F32, F64, I64, Tensor
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.storage import numpy_type
from accy.support import limits
from accy.support.dtypes import Array, Shape


def int_list(build: NodeBuilder, given: Tensor | None, attribute: Numbers, role: str) -> Numbers:
    """Reads a list of integers that older opsets have as an attribute, and newer ones as an input."""
    require(given is None or attribute is None, f"has its {role} both as an input and as an attribute")
    return build.integers(given, role) if given else attribute


def _sizes(build: NodeBuilder, given: Tensor, role: str) -> Shape:
    sizes = build.integers(given, role)
    require(min(sizes, default=0) >= 0, f"has a negative number in its {role}, {sizes}")
    return tuple(sizes)


@handles("Identity")
def identity(build: NodeBuilder, x: Tensor) -> Tensor:
    return x


@handles("Dropout")
def dropout(
    build: NodeBuilder,
    x: Tensor,
    ratio_input: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Tensor]:
    """Inference only, so the ratio and the seed are unused."""
    is_training = training_mode and build.known(training_mode, "training_mode").any()
    require(not is_training, "is in training mode, which is not supported")
    return [x, build.broadcast(Tensor.of(True, BOOL), x.shape)]


@handles("Shape")
def shape_of(build: NodeBuilder, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.of(x.shape[start:end], I64)


@handles("Size")
def size_of(build: NodeBuilder, x: Tensor) -> Tensor:
    return Tensor.of(x.size, I64)


@handles("Reshape")
def reshape(build: NodeBuilder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = build.integers(shape, "shape")
    if not allowzero:
        sizes = [x.shape[axis] if size == 0 and axis < x.rank else size for axis, size in enumerate(sizes)]
    return reshaped(build, x, sizes)


@handles("Flatten")
def flatten(build: NodeBuilder, x: Tensor, *, axis: int = 1) -> Tensor:
    require(abs(axis) <= x.rank, f"has no axis {axis} in {x}")
    return build.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@handles("Squeeze")
def squeeze(build: NodeBuilder, x: Tensor, axes_input: Tensor | None = None, *, axes: Numbers = None) -> Tensor:
    axes = int_list(build, axes_input, axes, "axes")
    dropped = axes_of(x, axes) if axes else [axis for axis, size in enumerate(x.shape) if size == 1]
    require(all(x.shape[axis] == 1 for axis in dropped), f"cannot drop the axes {dropped} of {x}")
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@handles("Unsqueeze")
def unsqueeze(build: NodeBuilder, x: Tensor, axes_input: Tensor | None = None, *, axes: Numbers = None) -> Tensor:
    axes = int_list(build, axes_input, axes, "axes")
    require(axes is not None, "needs axes")
    rank, sizes = x.rank + len(axes or ()), iter(x.shape)
    added = {axis % rank for axis in axes or () if -rank <= axis < rank}
    require(len(added) == rank - x.rank, f"cannot add the axes {list(axes or ())} to {x}")
    return build.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


@handles("Transpose")
def transpose(build: NodeBuilder, x: Tensor, *, perm: Numbers = None) -> Tensor:
    return build.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@handles("Expand")
def expand(build: NodeBuilder, x: Tensor, shape: Tensor) -> Tensor:
    return build.broadcast(x, broadcast_shape(x.shape, _sizes(build, shape, "shape")))


@handles("Tile")
def tile(build: NodeBuilder, x: Tensor, repeats: Tensor) -> Tensor:
    counts = _sizes(build, repeats, "repeats")
    return tiled(build, x, counts)


@handles("Trilu")
def triangle(build: NodeBuilder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, f"takes matrices, not {x}")
    rows, columns = x.shape[-2:]
    diagonal = build.integers(build.reshape(k, ()), "diagonal")[0] if k else 0
    diagonal = min(max(diagonal, -rows), columns)
    lower = np.tri(rows, columns, diagonal - bool(upper), bool)
    return build.where(Tensor.of(~lower if upper else lower), x, 0)


# ---- Constants ----


@handles("Constant")
def constant(
    build: NodeBuilder,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Numbers = None,
) -> Tensor:
    forms = (value, None), (value_float, F32), (value_floats, F32), (value_int, I64), (value_ints, I64)
    given = [Tensor.of(elements, dtype) for elements, dtype in forms if elements is not None]
    require(len(given) == 1, "needs exactly one value")
    return given[0]


@handles("ConstantOfShape")
def constant_of_shape(build: NodeBuilder, shape: Tensor, *, value: Array | None = None) -> Tensor:
    element = Tensor.of(0, F32) if value is None else build.reshape(Tensor.of(value), ())
    return build.broadcast(element, _sizes(build, shape, "shape"))


@handles("EyeLike")
def eye_like(build: NodeBuilder, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, f"takes a matrix, not {x}")
    rows, columns = x.shape
    diagonal = np.eye(rows, columns, min(max(k, -rows), columns), BOOL)
    return build.cast(Tensor.of(diagonal), x.dtype if dtype is None else numpy_type(dtype))


@handles("Range")
def arange(build: NodeBuilder, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    require_f32_stash(stash_type)
    first, end, step = (
        build.known(build.reshape(build.widened(each), ()), "range").item() for each in (start, limit, delta)
    )
    require(step != 0 and math.isfinite(end - first + step), "needs finite bounds and a step that is not 0")
    count = (end - first) / step if start.is_float else -((first - end) // step)
    require(count <= limits.TENSOR_ELEMENTS, f"has more elements than the limit of {limits.TENSOR_ELEMENTS:,}")
    steps = np.arange(math.ceil(max(count, 0)), dtype=F64 if start.is_float else I64)
    return build.cast(Tensor.of(first + step * steps), start.dtype)


def require_f32_stash(stash_type: int) -> None:
    require(stash_type == 1, f"has the stash_type {stash_type}, and only float (1) is supported")
