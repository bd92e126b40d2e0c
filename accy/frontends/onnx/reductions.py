"""Operators that combine elements along axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, axes_of, axis_of, kept_shape
from accy.frontends.onnx.elementwise import sign
from accy.frontends.onnx.graph import Graph, Node
from accy.frontends.onnx.pieces import pad
from accy.frontends.onnx.powers import divide
from accy.frontends.onnx.registry import OWN, Numbers, handles, rewrites
from accy.frontends.onnx.schemas import attribute_objections
from accy.frontends.onnx.shapes import listed
from accy.frontends.onnx.tensors import BOOL, F64, I32, I64, Tensor
from accy.support.dtypes import DType

Axes = Sequence[int]


# ---- These keep the axes, with a size of 1. ----


def sum_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    if not x.size:
        return build.broadcast(Tensor.of(0, x.dtype), kept_shape(x, axes))
    return build.reduce(tiny.Sum, x, axes, keep=True)


def mean_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    # The sum of int64 at run time is proved to fit, and that of bytes is an i32.
    if x.size and (x.dtype == I32 or (x.dtype == I64 and x.array is not None)):
        kept = [axis for axis in range(x.rank) if axis not in axes]
        rows = build.reshape(build.transpose(x, [*kept, *axes]), (x.size // count, count))
        return build.reshape(_integer_means(build, rows), kept_shape(x, axes))
    total = sum_of(build, x, axes)
    return divide(build, total, Tensor.of(count, total.dtype))


def _integer_means(build: NodeBuilder, rows: Tensor) -> Tensor:
    """The truncated mean of each row, which fits its type even where the row's sum does not.

    Each element is split into a multiple of the row's length and a remainder. The remainders are added up in groups
    too small to overflow, and the groups' sums are split again, until one remainder is left.
    """
    (height, length), means = rows.shape, Tensor.of(0, rows.dtype)
    count = Tensor.of(length, rows.dtype)
    while True:
        quotients = divide(build, rows, count)
        means = build.each(tiny.Add, means, sum_of(build, quotients, [1]))
        rows = build.each(tiny.Sub, rows, build.each(tiny.Mul, quotients, count))
        if (width := rows.shape[1]) == 1:
            break
        group = min(width, DType.I32.range.high // length)
        padded = pad(build, rows, Tensor.of([0, 0, 0, -width % group], I64))
        rows = build.reduce(tiny.Sum, build.reshape(padded, (height, -(-width // group), group)), [2])
    # A remainder against the sign of the quotients means that they have rounded away from zero.
    remainder_sign = sign(build, rows)
    is_opposed = build.compare(build.each(tiny.Mul, sign(build, means), remainder_sign), Relation.LT, 0)
    return build.each(tiny.Add, means, build.each(tiny.Where, is_opposed, remainder_sign, 0))


def _sum_of_squares(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    wide = build.widened(x)
    return sum_of(build, build.each(tiny.Mul, wide, wide), axes)


def _length(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    """The L2 norm. Its gradient at the origin is the subgradient 0, where that of the square root would give NaN."""
    squares = _sum_of_squares(build, x, axes)
    return build.piecewise(build.compare(squares, Relation.NE, 0), partial(build.each, tiny.Sqrt), squares, 0)


def _product(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    """Exporters use it on shapes."""
    require(x.array is not None, "takes a tensor that is not constant, which is not supported")
    with np.errstate(all="ignore"):
        return Tensor.of(build.known(x, "factors").prod(tuple(axes), F64 if x.is_float else x.dtype, keepdims=True))


def max_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    if not x.size:
        lowest = -math.inf if x.is_float else False if x.dtype == BOOL else np.iinfo(x.dtype).min
        return build.broadcast(Tensor.of(lowest, x.dtype), kept_shape(x, axes))
    return build.reduce(tiny.Max, x, axes, keep=True)


def min_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    return _mirrored(build, max_of(build, _mirrored(build, x), axes))


def _mirrored(build: NodeBuilder, x: Tensor) -> Tensor:
    """In reverse order. For integers it inverts the bits, since negation can overflow."""
    if x.is_float:
        return build.each(tiny.Neg, x)
    return build.each(tiny.Sub, Tensor.of(np.invert(np.zeros((), x.dtype))), x)


def _log_sum_exp(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    require(x.is_float, "takes integers, which is not supported")
    if not x.size:
        return max_of(build, x, axes)
    wide = build.widened(x)
    most = build.stop_gradient(max_of(build, wide, axes))
    shift = build.each(tiny.Where, build.compare(build.each(tiny.Abs, most), Relation.LT, math.inf), most, 0)
    return build.each(tiny.Add, shift, log_of_powers(build, build.each(tiny.Sub, wide, shift), axes))


def log_of_powers(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    """log(sum(exp(x))) where the maximum is 0. Its power, 1, stays out of the sum, in which it would drown the rest."""
    ones = build.cast(build.compare(x, Relation.EQ, 0), x.dtype)
    others = sum_of(build, build.each(tiny.Sub, build.each(tiny.Exp, x), ones), axes)
    excess = build.each(tiny.Add, others, build.each(tiny.Sub, sum_of(build, ones, axes), 1))
    total = build.each(tiny.Add, excess, 1)
    # What that addition rounded off, times the logarithm's slope. It is NaN where the logarithm is infinite.
    lost = build.each(tiny.Div, build.each(tiny.Sub, excess, build.each(tiny.Sub, total, 1)), total)
    lost = build.each(tiny.Where, build.compare(lost, Relation.EQ, lost), lost, 0)
    return build.each(tiny.Add, build.each(tiny.Log, total), lost)


REDUCTIONS: dict[str, Callable[[NodeBuilder, Tensor, Axes], Tensor]] = {
    "ReduceSum": sum_of,
    "ReduceMean": mean_of,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL2": _length,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": _product,
    "ReduceMax": max_of,
    "ReduceMin": min_of,
}
POOLS = {"GlobalAveragePool": mean_of, "GlobalMaxPool": max_of}


def _without(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def reduced_axes(build: NodeBuilder, x: Tensor, given: Tensor | None, attribute: Numbers, none_if_empty: int) -> Axes:
    return axes_of(x, listed(build, given, attribute, "axes") or range(0 if none_if_empty else x.rank))


@handles(*REDUCTIONS)
@handles("ReduceLogSumExp", "ReduceMax", "ReduceMin", domain=OWN)
def reduction(
    build: NodeBuilder,
    x: Tensor,
    axes_input: Tensor | None = None,
    *,
    axes: Numbers = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = reduced_axes(build, x, axes_input, axes, noop_with_empty_axes)
    if build.node.domain == OWN and not x.is_float:
        # These bytes stand for dequantised floats, whose extremum over no elements is an infinity that no byte holds.
        require(
            all(x.shape[axis] for axis in chosen), f"reduces an empty axis of the quantised {x}, which is not supported"
        )
    result = build.cast(REDUCTIONS[build.node.op_type](build, x, chosen), x.dtype)
    return result if keepdims else _without(build, result, chosen)


@handles(*POOLS)
def global_pool(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.cast(POOLS[build.node.op_type](build, x, range(2, x.rank)), x.dtype)


@handles("ArgMax", "ArgMin")
def arg_extremum(
    build: NodeBuilder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    """Each place that holds the extreme, or a NaN, makes an offer by its position. The highest wins."""
    axis = axis_of(x, axis)
    require((last := x.shape[axis] - 1) >= 0, f"has nothing to choose from in {x}")
    wins = build.compare(x, Relation.EQ, (max_of if build.node.op_type == "ArgMax" else min_of)(build, x, [axis]))
    if x.is_float:
        wins = build.each(tiny.Maximum, wins, build.compare(x, Relation.NE, x))
    offers = build.along(Tensor.of(np.arange(last + 1)[:: 1 if select_last_index else -1], I64), axis, x.rank)
    best = max_of(build, build.each(tiny.Where, wins, offers, 0), [axis])
    place = best if select_last_index else build.each(tiny.Sub, last, best)
    return place if keepdims else _without(build, place, [axis])


@rewrites
def join_log_sum_exp(graph: Graph) -> Graph:
    """Step by step, as in an inlined LogSoftmax, it loses the small terms."""
    makers = {name: node for node in graph.nodes for name in node.outputs if name}

    def is_plain(node: Node, operator: str) -> bool:
        return node.operator == operator and len(node.inputs) == 1 and not node.attributes

    def joined(node: Node) -> Node:
        total = makers.get(node.inputs[0]) if is_plain(node, "Log") else None
        if not (total and total.operator == "ReduceSum" and not any(attribute_objections(total))):
            return node
        powers = makers.get(total.inputs[0]) if total.inputs else None
        if not (powers and is_plain(powers, "Exp")):
            return node
        # In our own domain, it takes its axes as ReduceSum does in any opset.
        inputs = powers.inputs + total.inputs[1:]
        return replace(node, domain=OWN, op_type="ReduceLogSumExp", inputs=inputs, attributes=total.attributes)

    return replace(graph, nodes=tuple(map(joined, graph.nodes)))
