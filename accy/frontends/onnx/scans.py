"""Cumulative operators."""

import math
from functools import partial

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.algorithms import scans
from accy.dialects.tiny.algorithms.movement import padded, sliced
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import log1p
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import handles


@handles("CumSum", "CumProd")
def cumulative(build: NodeBuilder, x: Tensor, axis_input: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    require(axis_input.size == 1, f"needs one axis, not {axis_input}")
    axis, is_sum = axis_of(x, *build.integers(axis_input, "axis")), build.node.op_type == "CumSum"
    identity, direction = 0 if is_sum else 1, np.s_[:: -1 if reverse else 1]
    if not x.size or (exclusive and x.shape[axis] == 1):
        return build.broadcast(Tensor.of(identity, x.dtype), x.shape)
    terms = sliced(build, sliced(build, x, axis, direction), axis, np.s_[: -1 if exclusive else None])
    if is_sum:
        result = scans.cumsum(build, terms, axis)
    else:
        result = scans.scan(build, build.widened(terms), axis, partial(build.eltwise, tiny.Mul))
    result = padded(build, build.cast(result, x.dtype), axis, int(bool(exclusive)), 0, identity)
    return sliced(build, result, axis, direction)


@handles("LogCumSumExp")
def log_cum_sum_exp(build: NodeBuilder, x: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(x, axis)
    if not x.size:
        return x
    return build.cast(scans.scan(build, build.widened(x), axis, partial(_log_add_exp, build)), x.dtype)


def _log_add_exp(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    high, low = build.eltwise(tiny.Maximum, a, b), build.eltwise(tiny.Minimum, a, b)
    is_finite = build.compare(build.eltwise(tiny.Abs, high), tiny.Relation.LT, math.inf)
    return high + log1p(build, build.eltwise(tiny.Exp, build.where(is_finite, low - high, -math.inf)))
