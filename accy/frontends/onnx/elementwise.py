"""Elementwise operators: arithmetic, logic and conversions."""

import math
from functools import partial, reduce

import ml_dtypes

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.frontends.graphs import arithmetic
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import I64, Tensor
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.storage import numpy_type
from accy.support.dtypes import DType

UNARY: dict[str, type[tiny.Elementwise]] = {
    kind.__name__: kind
    for kind in (tiny.Neg, tiny.Abs, tiny.Exp, tiny.Log, tiny.Sqrt, tiny.Tanh, tiny.Sigmoid, tiny.Erf, tiny.Round)
}
BINARY: dict[str, type[tiny.Elementwise]] = {
    "Add": tiny.Add,
    "Sub": tiny.Sub,
    "Mul": tiny.Mul,
    "And": tiny.Minimum,
    "Or": tiny.Maximum,
}
VARIADIC: dict[str, type[tiny.Elementwise]] = {"Min": tiny.Minimum, "Max": tiny.Maximum}
RELATIONS = {
    "Equal": Relation.EQ,
    "Xor": Relation.NE,
    "Less": Relation.LT,
    "LessOrEqual": Relation.LE,
    "Greater": Relation.GT,
    "GreaterOrEqual": Relation.GE,
}


@handles(*UNARY)
def unary(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.eltwise(UNARY[build.node.op_type], x)


@handles(*BINARY)
def binary(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    return build.eltwise(BINARY[build.node.op_type], a, b)


@handles(*VARIADIC)
def variadic(build: NodeBuilder, first: Tensor, *others: Tensor) -> Tensor:
    return reduce(partial(build.eltwise, VARIADIC[build.node.op_type]), others, first)


@handles("Sum", "Mean")
def sum_or_mean(build: NodeBuilder, first: Tensor, *others: Tensor) -> Tensor:
    summed = reduce(partial(build.eltwise, tiny.Add), map(build.widened, (first, *others)))
    is_mean = build.node.op_type == "Mean"
    return build.cast(summed / (1 + len(others)) if is_mean else summed, first.dtype)


@handles("Reciprocal")
def reciprocal(build: NodeBuilder, x: Tensor) -> Tensor:
    return 1 / x


handles("Floor")(arithmetic.floor)
handles("Ceil")(arithmetic.ceil)


@handles("Sign")
def sign(build: NodeBuilder, x: Tensor) -> Tensor:
    # Zeros and NaN are their own signs, but the derivative is 0 there too.
    x = build.stop_gradient(x)
    unless_positive = x if x.dtype.kind == "u" else build.where(build.compare(x, Relation.LT, 0), -1, x)
    return build.where(build.compare(x, Relation.GT, 0), 1, unless_positive)


@handles("Clip")
def clip(build: NodeBuilder, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if x.dtype == I64 and x.array is None:
        # Exporters write the limits of int64 to mean no bound, and those do not fit the i32 that holds it.
        low = None if low and low.array is not None and (low.array <= DType.I32.range.low).all() else low
        high = None if high and high.array is not None and (high.array >= DType.I32.range.high).all() else high
    if x.is_float:
        # A bound that is left out is the type's last finite number, so an infinity is still clipped.
        limits = ml_dtypes.finfo(x.dtype)
        low, high = low or Tensor.of(limits.min, x.dtype), high or Tensor.of(limits.max, x.dtype)
    for kind, bound in ((tiny.Maximum, low), (tiny.Minimum, high)):
        if bound:
            x = build.eltwise(kind, x, build.reshape(bound, ()))
    return x


# ---- Logic ----


@handles(*RELATIONS)
def comparison(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    return build.compare(a, RELATIONS[build.node.op_type], b)


@handles("Not")
def negation(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.compare(x, Relation.EQ, 0)


@handles("IsNaN")
def is_nan(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.compare(x, Relation.NE, x)


@handles("IsInf")
def is_inf(build: NodeBuilder, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    # Nothing equals NaN.
    infinities = -math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan
    return build.eltwise(tiny.Maximum, *(build.compare(x, Relation.EQ, each) for each in infinities))


@handles("Where")
def where(build: NodeBuilder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return build.where(condition, a, b)


# ---- Conversions. `saturate` and `round_mode` are for 8-bit floats alone, which are refused. ----


@handles("Cast")
def cast(build: NodeBuilder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return build.cast(x, numpy_type(to))


@handles("CastLike")
def cast_like(build: NodeBuilder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return build.cast(x, like.dtype)
