"""Reductions, global pools, ArgMax and ArgMin."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from accy.dialects import tiny
from accy.dialects.tiny import Relation, array_functions
from accy.dialects.tiny.array_builder import kept_shape
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import Axes, constant_product, log_sum_exp_of_shifted, max_of, min_of, sum_of
from accy.frontends.graphs.building import NodeBuilder, axes_of, axis_of
from accy.frontends.graphs.graph import Graph, Node
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.tensors import I32, I64, Tensor
from accy.frontends.onnx.elementwise import sign
from accy.frontends.onnx.indexing import pad
from accy.frontends.onnx.powers import divide
from accy.frontends.onnx.registry import OWN, handles, rewrites
from accy.frontends.onnx.schemas import attribute_errors
from accy.frontends.onnx.shapes import int_list
from accy.support.dtypes import DType

# ---- Reductions that keep the reduced axes, with a size of 1 ----


def mean_of(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    if x.is_float:
        return array_functions.mean(build, x, axes, keep=True)
    count = math.prod(x.shape[axis] for axis in axes)
    # The sum of int64 at run time is proved to fit, and that of bytes is an i32.
    if x.size and (x.dtype == I32 or (x.dtype == I64 and x.array is not None)):
        kept = [axis for axis in range(x.rank) if axis not in axes]
        rows = build.reshape(build.transpose(x, [*kept, *axes]), (x.size // count, count))
        return build.reshape(_integer_means(build, rows), kept_shape(x, axes))
    summed = sum_of(build, x, axes)
    return divide(build, summed, Tensor.of(count, summed.dtype))


def _integer_means(build: NodeBuilder, rows: Tensor) -> Tensor:
    """The truncated mean of each row, which fits its type even where the row's sum does not.

    Each element is split into a multiple of the row's length and a remainder. The remainders are added up in groups
    too small to overflow, and the groups' sums are split again, until one remainder is left.
    """
    (height, length), means = rows.shape, Tensor.of(0, rows.dtype)
    count = Tensor.of(length, rows.dtype)
    while True:
        quotients = divide(build, rows, count)
        means = means + sum_of(build, quotients, [1])
        rows = rows - quotients * count
        if (width := rows.shape[1]) == 1:
            break
        group = min(width, DType.I32.range.high // length)
        padded = pad(build, rows, Tensor.of([0, 0, 0, -width % group], I64))
        rows = build.reduce(tiny.Sum, build.reshape(padded, (height, -(-width // group), group)), [2])
    # If the remainder and the quotients have opposite signs, the mean has been rounded away from zero.
    remainder_sign = sign(build, rows)
    is_opposed = build.compare(sign(build, means) * remainder_sign, Relation.LT, 0)
    return means + build.where(is_opposed, remainder_sign, 0)


def _sum_of_squares(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    wide = build.widened(x)
    return sum_of(build, wide * wide, axes)


def _l1_norm(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    return sum_of(build, build.eltwise(tiny.Abs, x), axes)


def _log_sum(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    require(x.is_float, "takes integers, which is not supported")
    return build.eltwise(tiny.Log, sum_of(build, x, axes))


def _l2_norm(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    """The L2 norm. Its gradient at the origin is the subgradient 0, where that of the square root would give NaN."""
    squares = _sum_of_squares(build, x, axes)
    return build.piecewise(build.compare(squares, Relation.NE, 0), partial(build.eltwise, tiny.Sqrt), squares, 0)


def _log_sum_exp(build: NodeBuilder, x: Tensor, axes: Axes) -> Tensor:
    require(x.is_float, "takes integers, which is not supported")
    if not x.size:
        return max_of(build, x, axes)
    wide = build.widened(x)
    maximum = build.stop_gradient(max_of(build, wide, axes))
    shift = build.where(build.compare(build.eltwise(tiny.Abs, maximum), Relation.LT, math.inf), maximum, 0)
    return shift + log_sum_exp_of_shifted(build, wide - shift, axes)


REDUCTIONS: dict[str, Callable[[NodeBuilder, Tensor, Axes], Tensor]] = {
    "ReduceSum": sum_of,
    "ReduceMean": mean_of,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": _l1_norm,
    "ReduceL2": _l2_norm,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceProd": constant_product,
    "ReduceMax": max_of,
    "ReduceMin": min_of,
}
POOLS = {"GlobalAveragePool": mean_of, "GlobalMaxPool": max_of}


def reduced_axes(build: NodeBuilder, x: Tensor, given: Tensor | None, attribute: Numbers, none_if_empty: int) -> Axes:
    return axes_of(x, int_list(build, given, attribute, "axes") or range(0 if none_if_empty else x.rank))


@handles(*REDUCTIONS)
@handles("ReduceLogSumExp", domain=OWN)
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
    result = build.cast(REDUCTIONS[build.node.op_type](build, x, chosen), x.dtype)
    return result if keepdims else build.drop_axes(result, chosen)


@handles(*POOLS)
def global_pool(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.cast(POOLS[build.node.op_type](build, x, range(2, x.rank)), x.dtype)


@handles("ArgMax", "ArgMin")
def arg_extremum(
    build: NodeBuilder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = axis_of(x, axis)
    require(x.shape[axis] > 0, f"has nothing to choose from in {x}")
    extreme = (max_of if build.node.op_type == "ArgMax" else min_of)(build, x, [axis])
    index = array_functions.argmax(build, x, [axis], keep=True, prefer_last=bool(select_last_index), extreme=extreme)
    return index if keepdims else build.drop_axes(index, [axis])


@rewrites
def fuse_log_sum_exp(graph: Graph) -> Graph:
    """Fuses Log(ReduceSum(Exp(x))), as in an inlined LogSoftmax, since step by step it loses the small terms."""
    producers = {name: node for node in graph.nodes for name in node.outputs if name}

    def is_plain(node: Node, operator: str) -> bool:
        return node.operator == operator and len(node.inputs) == 1 and not node.attributes

    def fused(node: Node) -> Node:
        reduce_sum = producers.get(node.inputs[0]) if is_plain(node, "Log") else None
        if not (reduce_sum and reduce_sum.operator == "ReduceSum" and not any(attribute_errors(reduce_sum))):
            return node
        exp = producers.get(reduce_sum.inputs[0]) if reduce_sum.inputs else None
        if not (exp and is_plain(exp, "Exp")):
            return node
        # In accy's domain, the operator takes its axes as ReduceSum does in any opset.
        inputs = exp.inputs + reduce_sum.inputs[1:]
        return replace(node, domain=OWN, op_type="ReduceLogSumExp", inputs=inputs, attributes=reduce_sum.attributes)

    return replace(graph, nodes=tuple(map(fused, graph.nodes)))
