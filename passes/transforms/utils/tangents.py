"""Each operation's derivative: its result's tangent, from its operands' tangents, of which None is zero.

A rule applies only linear operations to tangents, so that reverse mode can transpose what it builds.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.passes.transforms.utils.indexing import pool_tangent
from accy.passes.transforms.utils.values import Value
from accy.support.dtypes import DType

Tangents = list[Value | None]
# A rule takes the operation, its result, its operands, and their tangents, of which at least one is not zero.
Rule = Callable[[Any, Value, list[Value], Tangents], Value]

# Operations with integer results have zero derivatives too.
ZERO_DERIVATIVE = (tiny.Round, tiny.StopGradient)


def _partials(*terms: Callable[..., Value]) -> Rule:
    """Makes a rule that sums one term for each operand. A term takes its tangent, the result and the operands."""

    def rule(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
        return reduce(add, (term(d, y, *operands) for term, d in zip(terms, tangents, strict=True) if d))

    return rule


def _linear(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return y.lift(y.build.like(op, *(d.ssa for d in tangents if d)))


def _linear_with_zeros(op: tiny.Indexing, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return _linear(op, y, operands, [d or x.lift(0.0) for x, d in zip(operands, tangents, strict=True)])


def _sub(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    da, db = tangents
    return da - db if da and db else da or -_only(tangents)


def _mul(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    if operands[0].ssa is operands[1].ssa:
        return (half := _only(tangents) * operands[0]) + half
    return _partials(lambda d, y, a, b: d * b, lambda d, y, a, b: a * d)(op, y, operands, tangents)


def _div(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    da, db = tangents
    return _sub(op, y, operands, [da, y * db if db else None]) / operands[1]


def _extremum(wins: Relation) -> Rule:
    """The rule for maximum or minimum. Operands that tie share the derivative equally."""

    def rule(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
        a, b = operands
        share = a.compare(wins, b).select(a.lift(1.0), a.compare(Relation.EQ, b).select(a.lift(0.5), a.lift(0.0)))
        return _partials(lambda d, *_: d * share, lambda d, *_: d * (1.0 - share))(op, y, operands, tangents)

    return rule


def _where(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return operands[0].select(*(d or y.lift(0.0) for d in tangents[1:]))


def _max(op: tiny.Max, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    """The tangent of a max reduction: the mean of those of the maximal elements."""
    (x,), axes = operands, op.record.axes
    is_maximum = x.compare(Relation.EQ, y.unreduced(axes, x.spec.shape)).cast(x.spec.dtype)
    return ((_only(tangents) * is_maximum).sum(axes) / is_maximum.sum(axes)).cast(y.spec.dtype)


def _erf_derivative(x: Value) -> Value:
    """2 / sqrt(pi) * exp(-x^2). Pass an f32: in a narrow type, exp would magnify the rounding of the square."""
    return (-(x * x)).apply(tiny.Exp) * (2 / math.sqrt(math.pi))


def _product(op: tiny.Matmul | tiny.Conv, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    rule = _partials(lambda d, y, a, b: d.product_like(op, b), lambda d, y, a, b: a.product_like(op, d))
    return rule(op, y, operands, tangents)


def _dequantise(op: tiny.Dequantise, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    """Only a scale that is an operand has a tangent."""
    x, _, zero = operands
    return _only(tangents) * (x.cast(DType.F32) - zero.cast(DType.F32))


def _only(tangents: Tangents) -> Value:
    return next(d for d in tangents if d)


RULES: dict[type, Rule] = {
    **dict.fromkeys((tiny.Neg, tiny.Convert, tiny.Broadcast, tiny.Reshape, tiny.Transpose, tiny.Sum), _linear),
    tiny.Add: _partials(lambda d, *_: d, lambda d, *_: d),
    tiny.Sub: _sub,
    tiny.Mul: _mul,
    tiny.Div: _div,
    **dict.fromkeys((tiny.Matmul, tiny.Conv), _product),
    tiny.Abs: _partials(lambda d, y, x: x.compare(Relation.GE, 0.0).select(d, -d)),
    tiny.Maximum: _extremum(Relation.GT),
    tiny.Minimum: _extremum(Relation.LT),
    tiny.Where: _where,
    tiny.Max: _max,
    tiny.MaxPool: lambda op, y, operands, tangents: pool_tangent(op, y, operands[0], _only(tangents)),
    tiny.Slice: _linear,
    tiny.Pad: _linear_with_zeros,
    tiny.Concat: _linear_with_zeros,
    tiny.Gather: lambda op, y, operands, tangents: _linear(op, y, operands, [tangents[0], operands[1]]),
    tiny.Dequantise: _dequantise,
    tiny.Sqrt: _partials(lambda d, y, x: d / (y + y)),
    tiny.Exp: _partials(lambda d, y, x: d * y),
    tiny.Log: _partials(lambda d, y, x: d / x),
    tiny.Tanh: _partials(lambda d, y, x: d * ((1.0 - y) * (y + 1.0))),
    tiny.Sigmoid: _partials(lambda d, y, x: d * (y * (1.0 - y))),
    tiny.Erf: _partials(lambda d, y, x: d * _erf_derivative(x.cast(DType.F32)).cast(x.spec.dtype)),
}
