"""Reductions, LOG_SOFTMAX and L2_NORMALIZATION."""

from accy.dialects import tiny
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.base import require
from accy.frontends.graphs import arithmetic
from accy.frontends.graphs.arithmetic import Axes
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.tflite.elementwise import require_floats
from accy.frontends.tflite.registry import computes, current, selects

# The least norm that L2_NORMALIZATION divides by.
L2_EPSILON = 1e-6


def _mean_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    require_floats(x)
    return array_functions.mean(build, x, axes, keep=True)


SUMS = {"MEAN": _mean_of, "SUM": arithmetic.sum_of, "REDUCE_PROD": arithmetic.constant_product}
EXTREMA = {
    "REDUCE_MAX": arithmetic.max_of,
    "REDUCE_MIN": arithmetic.min_of,
    "REDUCE_ANY": arithmetic.max_of,
    "REDUCE_ALL": arithmetic.min_of,
}


@computes(*SUMS)
@selects(*EXTREMA)
def reduction(build: NodeBuilder, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    """An axis may be named twice."""
    chosen = sorted({axis_of(x, axis) for axis in build.integers(axes, "axes")})
    if not chosen:
        return x
    result = build.cast((SUMS | EXTREMA)[build.node.op_type](build, x, chosen), x.dtype)
    return result if keep_dims else build.drop_axes(result, chosen)


def one_axis(build: NodeBuilder, axis: Tensor) -> int:
    require(axis.size == 1, f"needs one axis, not {axis}")
    return build.integers(axis, "axis")[0]


@selects("ARG_MAX", "ARG_MIN")
def arg_extremum(build: NodeBuilder, x: Tensor, axis: Tensor, *, output_type: int = 0) -> Tensor:
    """The first of equal elements is chosen. `output_type` repeats the result's type."""
    axes = [axis_of(x, one_axis(build, axis))]
    require(x.size > 0, f"has nothing to choose from in {x}")
    extreme = (arithmetic.max_of if build.node.op_type == "ARG_MAX" else arithmetic.min_of)(build, x, axes)
    index = array_functions.argmax(build, x, axes, keep=True, extreme=extreme)
    return build.cast(build.drop_axes(index, axes), current(build).output_types[0].dtype)


def _last_axis(x: Tensor) -> tuple[int]:
    require_floats(x)
    return (axis_of(x, -1),)


@computes("LOG_SOFTMAX")
def log_softmax(build: NodeBuilder, x: Tensor) -> Tensor:
    axes = _last_axis(x)
    shifted = array_functions.minus_max(build, build.widened(x), axes)
    return build.cast(shifted - arithmetic.log_sum_exp_of_shifted(build, shifted, axes), x.dtype)


@computes("L2_NORMALIZATION")
def l2_normalisation(build: NodeBuilder, x: Tensor) -> Tensor:
    wide = build.widened(x)
    squares = build.eltwise(tiny.Maximum, build.sum(wide * wide, _last_axis(x), keep=True), L2_EPSILON**2)
    return build.cast(wide / build.eltwise(tiny.Sqrt, squares), x.dtype)
