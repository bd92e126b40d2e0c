"""Each linear operation's transpose: its operands' cotangents, from its result's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.values import Value
from accy.passes.transforms.utils import indexing
from accy.passes.transforms.utils.convolutions import input_cotangent, weights_cotangent
from accy.support.dtypes import TensorSpec

# An operand is a Value if it is known, and only a type if the operation is linear in it.
Operand = Value | TensorSpec
# A rule takes the operation, its result's cotangent, the index of a linear operand, and all the operands.
# It gives None if the operation is not linear in them.
Rule = Callable[[Any, Value, int, list[Operand]], Value | None]


def _mul(op: tiny.TinyOp, ct: Value, index: int, operands: list[Operand]) -> Value | None:
    return ct * other if isinstance(other := operands[1 - index], Value) else None


def _div(op: tiny.TinyOp, ct: Value, index: int, operands: list[Operand]) -> Value | None:
    return ct / divisor if isinstance(divisor := operands[1], Value) else None


def _matmul(op: tiny.Matmul, ct: Value, index: int, operands: list[Operand]) -> Value | None:
    if not isinstance(other := operands[1 - index], Value):
        return None
    left, right = (other.mT, ct) if index else (ct, other.mT)
    return left.apply(type(op), right, record=op.record).cast(spec_of(op.operands[index]).dtype)


def _conv(op: tiny.Conv, ct: Value, index: int, operands: list[Operand]) -> Value | None:
    if not isinstance(other := operands[1 - index], Value):
        return None
    return (weights_cotangent if index else input_cotangent)(op, ct, other).cast(spec_of(op.operands[index]).dtype)


def _where(op: tiny.TinyOp, ct: Value, index: int, operands: list[Operand]) -> Value | None:
    condition = operands[0]
    assert isinstance(condition, Value)
    return condition.select(ct, ct.full(0.0)) if index == 1 else condition.select(ct.full(0.0), ct)


def _gather(op: tiny.Gather, ct: Value, index: int, operands: list[Operand]) -> Value | None:
    return indexing.gather_cotangent(op, ct, indices) if isinstance(indices := operands[1], Value) else None


def _broadcast(op: tiny.Broadcast, ct: Value, *_: object) -> Value:
    source, shape = spec_of(op.input), op.spec.shape
    padded = (1,) * (len(shape) - len(source.shape)) + source.shape
    broadcast_axes = tuple(axis for axis, (old, new) in enumerate(zip(padded, shape, strict=True)) if old != new)
    return ct.sum(broadcast_axes).cast(source.dtype).reshape(source.shape)


def _sum(op: tiny.Sum, ct: Value, *_: object) -> Value:
    source = spec_of(op.input)
    return ct.cast(source.dtype).unreduced(op.record.axes, source.shape)


RULES: dict[type, Rule] = {
    tiny.Add: lambda op, ct, *_: ct,
    tiny.Sub: lambda op, ct, index, _: -ct if index else ct,
    tiny.Neg: lambda op, ct, *_: -ct,
    tiny.Mul: _mul,
    tiny.Div: _div,
    tiny.Matmul: _matmul,
    tiny.Conv: _conv,
    tiny.Where: _where,
    tiny.Convert: lambda op, ct, *_: ct.cast(spec_of(op.input).dtype),
    tiny.Broadcast: _broadcast,
    tiny.Reshape: lambda op, ct, *_: ct.reshape(spec_of(op.input).shape),
    tiny.Transpose: lambda op, ct, *_: ct.transpose(np.argsort(op.record.axes).tolist()),
    tiny.Sum: _sum,
    tiny.Slice: indexing.slice_cotangent,
    tiny.Pad: indexing.pad_cotangent,
    tiny.Concat: indexing.concat_cotangent,
    tiny.Gather: _gather,
}
