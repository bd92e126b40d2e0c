"""An array builder that folds constants at once, so that one formula serves constant and run-time scales."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of, tensor_type
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.values import Value, ValueBuilder
from accy.passes.layouts import root_of
from accy.support.dtypes import Array, DType, Shape, TensorSpec, compact


class Constant(Value):
    """A value whose elements are known. It enters the IR only when an operation reads it."""

    def __init__(self, array: Array, dtype: DType, build: "FoldingBuilder") -> None:
        self.array, self.build, self.spec = array, build, TensorSpec(dtype, array.shape)
        self.dtype, self.shape = dtype, array.shape

    @cached_property
    def ssa(self) -> SSAValue:  # type: ignore[override]
        return self.build.builder.constant(self.array, self.dtype)

    def cast(self, dtype: DType) -> Value:
        kind = tiny.Convert if self.dtype.is_float or dtype.is_float else tiny.Cast
        return self if dtype is self.dtype else self.build.op(kind, self, dtype=dtype)


class FoldingBuilder(ValueBuilder):
    def value(self, ssa: SSAValue) -> Value:
        if not isinstance(source := root_of(ssa, tiny.Broadcast).owner, tiny.Constant):
            return Value(ssa, self)
        constant = Constant(_expanded(source.array, spec_of(ssa).shape), source.spec.dtype, self)
        constant.ssa = ssa
        return constant

    def constant(self, array: Array, dtype: DType) -> Constant:
        if array.dtype != dtype.numpy:
            array = _expanded(compact(array).astype(dtype.numpy), array.shape)
        return Constant(array, dtype, self)

    def splat(self, number: float, dtype: DType, shape: Shape = ()) -> Constant:
        return self.constant(_expanded(np.array(number), shape), dtype)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        if isinstance(x, Constant) and x.shape != shape == broadcast_shape(x.shape, shape):
            return Constant(np.broadcast_to(x.array, shape), x.dtype, self)
        return super().broadcast(x, shape)

    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: Value,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
    ) -> Value:
        """Folds an elementwise operation or data movement on constants, and builds any other."""
        arrays = [each.array for each in operands if isinstance(each, Constant)]
        if len(arrays) < len(operands) or (kind.computes and not issubclass(kind, tiny.Elementwise)):
            return super().op(kind, *operands, record=record, dtype=dtype, shape=shape)
        record = record or kind.record_type()
        spec = kind.infer([each.spec for each in operands], record, dtype, tuple(shape))
        if kind.computes:
            arrays = [each.dtype.widened(compact(array)) for each, array in zip(operands, arrays, strict=True)]
        result = kind.of(record, (), tensor_type(spec)).exact(*arrays)
        return self.constant(_expanded(result, spec.shape), spec.dtype)


def builder_before(op: Operation) -> FoldingBuilder:
    assert op.parent is not None
    return FoldingBuilder(Builder(op.parent, op.location, op))


def builder_after(op: Operation) -> FoldingBuilder:
    assert op.parent is not None
    return FoldingBuilder(Builder(op.parent, op.location, op.next_op))


def _expanded(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def like(op: tiny.TinyOp, *operands: Value) -> Value:
    """An operation of the same kind and settings as `op`, on other operands."""
    return operands[0].build.op(type(op), *operands, record=op.record, dtype=op.spec.dtype, shape=op.spec.shape)


def unbroadcast(x: Value) -> Value:
    """`x` with its own rank, but with the size 1 on each axis along which it is known not to vary."""
    if isinstance(x, Constant):
        return x.build.constant(unbroadcast_array(x.array), x.dtype)
    return with_rank(x.build.value(root_of(x.ssa, tiny.Broadcast)), len(x.shape))


def with_rank(x: Value, rank: int) -> Value:
    return x.reshape((1,) * (rank - len(x.shape)) + x.shape)


def unbroadcast_array(array: Array) -> Array:
    """`array`, with the size 1 on each axis along which its elements are equal."""
    array = compact(array)
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def scalar_of(x: Value) -> float | None:
    """The one number that all elements of `x` are, if it is such a constant."""
    array = unbroadcast_array(x.array) if isinstance(x, Constant) else None
    return float(array.item()) if array is not None and array.size == 1 else None
