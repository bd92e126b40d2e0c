"""Each operation's derivative: its result's tangent, from its operands' tangents, of which None is zero.

A rule applies only linear operations to tangents, so that reverse mode can transpose what it builds. Most
elementwise operations have theirs in their own class, as `partial`.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.values import Value
from accy.passes.transforms.utils.indexing import pool_tangent
from accy.support.dtypes import DType

Tangents = list[Value | None]
# A rule takes the operation, its result, its operands, and their tangents, of which at least one is not zero.
Rule = Callable[[Any, Value, list[Value], Tangents], Value]


def _elementwise(op: tiny.Elementwise, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return reduce(add, (op.partial(index, d, y, *operands) for index, d in enumerate(tangents) if d))


def _linear(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return y.build.op(type(op), *filter(None, tangents), record=op.record, dtype=y.dtype, shape=y.shape)


def _linear_with_zeros(op: tiny.Indexing, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return _linear(op, y, operands, [d or x.full(0.0) for x, d in zip(operands, tangents, strict=True)])


def _sub(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    da, db = tangents
    return da - db if da and db else da or -_only(tangents)


def _mul(op: tiny.Mul, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    if operands[0].ssa is operands[1].ssa:
        return (half := _only(tangents) * operands[0]) + half
    return _elementwise(op, y, operands, tangents)


def _div(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    da, db = tangents
    return _sub(op, y, operands, [da, y * db if db else None]) / operands[1]


def _where(op: tiny.TinyOp, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    return operands[0].select(*(d or y.full(0.0) for d in tangents[1:]))


def _max(op: tiny.Max, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    """The tangent of a max reduction: the mean of those of the maximal elements."""
    (x,), axes = operands, op.record.axes
    is_maximum = x.compare(Relation.EQ, y.unreduced(axes, x.shape)).cast(x.dtype)
    return ((_only(tangents) * is_maximum).sum(axes) / is_maximum.sum(axes)).cast(y.dtype)


def _product(op: tiny.Matmul | tiny.Conv, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    (a, b), (da, db) = operands, tangents
    return reduce(add, (lhs.apply(type(op), rhs, record=op.record) for lhs, rhs in ((da, b), (a, db)) if lhs and rhs))


def _dequantise(op: tiny.Dequantise, y: Value, operands: list[Value], tangents: Tangents) -> Value:
    """Only a scale that is an operand has a tangent."""
    x, _, zero = operands
    return _only(tangents) * (x.cast(DType.F32) - zero.cast(DType.F32))


def _only(tangents: Tangents) -> Value:
    return next(d for d in tangents if d)


RULES: dict[type, Rule] = {
    **{
        kind: _elementwise
        for kind in tiny.PRIMITIVES
        if issubclass(kind, tiny.Elementwise) and kind.partial is not tiny.Elementwise.partial
    },
    **dict.fromkeys((tiny.Neg, tiny.Convert, tiny.Broadcast, tiny.Reshape, tiny.Transpose, tiny.Sum), _linear),
    tiny.Sub: _sub,
    tiny.Mul: _mul,
    tiny.Div: _div,
    **dict.fromkeys((tiny.Matmul, tiny.Conv), _product),
    tiny.Where: _where,
    tiny.Max: _max,
    tiny.MaxPool: lambda op, y, operands, tangents: pool_tangent(op, y, operands[0], _only(tangents)),
    tiny.Slice: _linear,
    tiny.Pad: _linear_with_zeros,
    tiny.Concat: _linear_with_zeros,
    tiny.Gather: lambda op, y, operands, tangents: _linear(op, y, operands, [tangents[0], operands[1]]),
    tiny.Dequantise: _dequantise,
}
