"""Creates `tiny` operations at an insertion point, all with one source location."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import Elements, spec_of, tensor_type
from accy.dialects.tiny.base import check_shape, check_size
from accy.support.dtypes import Array, DType, Shape, compact


@dataclass
class Builder:
    block: Block
    location: LocationAttr | None = None
    # New operations go before this one, or at the end of the block.
    before: Operation | None = None

    def insert(self, op: Operation) -> None:
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)

    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: SSAValue,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
    ) -> SSAValue:
        """Builds an operation, and returns its result.

        If it would be invalid, this raises VerifyException. The message lacks a subject, which the caller puts first.
        """
        record = record or kind.record_type()
        check_shape(tuple(shape))
        spec = kind.infer([spec_of(operand) for operand in operands], record, dtype, tuple(shape))
        if kind.takes_space:
            check_size(spec)
        op = kind.of(record, operands, tensor_type(spec), self.location)
        self.insert(op)
        return op.result

    def constant(self, array: Array, dtype: DType) -> SSAValue:
        """Builds a constant. Axes along which `array` is broadcast are stored once, and broadcast in the IR."""
        stored = compact(array)
        shape = () if stored.size == 1 else stored.shape
        value = self.op(tiny.Constant, record=tiny.Values(Elements.of(stored, dtype)), shape=shape)
        return self.broadcast(value, array.shape)

    def splat(self, number: float, dtype: DType, shape: Shape = ()) -> SSAValue:
        array = dtype.rounded(np.array(number, np.float64)) if dtype.is_float else np.array(number)
        return self.op(tiny.Constant, record=tiny.Values(Elements.of(array, dtype)), shape=shape)

    def like(self, op: tiny.TinyOp, *operands: SSAValue) -> SSAValue:
        """Builds an operation of the same kind and settings as `op`, on other operands."""
        return self.op(type(op), *operands, record=op.record, dtype=op.spec.dtype, shape=op.spec.shape)

    def broadcast(self, value: SSAValue, shape: Shape) -> SSAValue:
        return value if spec_of(value).shape == shape else self.op(tiny.Broadcast, value, shape=shape)

    def reshape(self, value: SSAValue, shape: Shape) -> SSAValue:
        return value if spec_of(value).shape == shape else self.op(tiny.Reshape, value, shape=shape)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        if (source := spec_of(value).dtype) is dtype:
            return value
        return self.op(tiny.Convert if source.is_float or dtype.is_float else tiny.Cast, value, dtype=dtype)

    def slice(self, value: SSAValue, ranges: Sequence[range]) -> SSAValue:
        """Builds a slice, from the indices to take along each axis."""
        if list(ranges) == [*map(range, spec_of(value).shape)]:
            return value
        record = tiny.SliceParams(
            tuple(each[0] for each in ranges), tuple(each.step if each[1:] else 1 for each in ranges)
        )
        return self.op(tiny.Slice, value, record=record, shape=[*map(len, ranges)])

    def transpose(self, value: SSAValue, axes: Sequence[int]) -> SSAValue:
        return value if list(axes) == sorted(axes) else self.op(tiny.Transpose, value, record=tiny.Axes(tuple(axes)))
