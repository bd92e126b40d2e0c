"""Array code on IR values, for passes and decompositions, so that a rewrite reads like its formula:

build = ValueBuilder.before(op)
x = build.value(op.input)
replacement = (x / build.sum(x, [1], keep=True)).ssa

Operands are broadcast as in NumPy. No type is promoted: a Python number takes the type of the tensors beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.array_builder import ArrayBuilder, BaseTensor
from accy.dialects.tiny.builder import Builder
from accy.support.dtypes import Array, DType, Shape


class Value(BaseTensor):
    """An SSA value, with the builder that its operators and methods add to."""

    def __init__(self, ssa: SSAValue, build: "ValueBuilder") -> None:
        self.ssa, self.build, self.spec = ssa, build, spec_of(ssa)
        self.dtype, self.shape = self.spec.dtype, self.spec.shape

    def _builder_of(self, symbol: str) -> "ValueBuilder":
        return self.build

    def __matmul__(self, other: "Value") -> "Value":
        return array_functions.matmul(self.build, self, other)

    def apply(self, kind: type[tiny.TinyOp], *others: "Value | float", record: object = None) -> "Value":
        """An operation with this as its first operand. Only an elementwise one broadcasts, or takes numbers."""
        if issubclass(kind, tiny.Elementwise):
            return self.build.eltwise(kind, self, *others, record=record)
        return self.build.op(kind, self, *cast(tuple[Value, ...], others), record=record)

    def compare(self, relation: tiny.Relation, other: "Value | float") -> "Value":
        return self.build.compare(self, relation, other)

    def select(self, then: "Value | float", otherwise: "Value | float") -> "Value":
        return self.build.where(self, then, otherwise)

    def full(self, number: float) -> "Value":
        """A constant of this value's type and shape."""
        return self.build.splat(number, self.dtype, self.shape)

    def sum(self, axes: Sequence[int]) -> "Value":
        return self.build.sum(self, axes) if axes else self

    def unreduced(self, axes: Sequence[int], shape: Shape) -> "Value":
        """Broadcasts a reduction's result back to `shape`, along the `axes` that were reduced."""
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        leading = next((axis for axis in range(len(shape)) if axis not in axes), len(shape))
        return self.reshape(kept[leading:]).broadcast(shape)

    def slice(self, ranges: Sequence[range]) -> "Value":
        return self.build.value(self.build.builder.slice(self.ssa, ranges))

    def cast(self, dtype: DType) -> "Value":
        return self.build.value(self.build.builder.cast(self.ssa, dtype))

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self.build.reshape(self, shape)

    def broadcast(self, shape: Shape) -> "Value":
        return self.build.broadcast(self, shape)

    def transpose(self, axes: Sequence[int]) -> "Value":
        return self.build.transpose(self, axes)

    @property
    def mT(self) -> "Value":
        """This value with its last two axes swapped."""
        *batch, rows, columns = range(len(self.shape))
        return self.transpose([*batch, columns, rows])


@dataclass
class ValueBuilder(ArrayBuilder[Value]):
    """Builds at the insertion point of `builder`, and with its source location."""

    builder: Builder

    @staticmethod
    def before(op: Operation) -> "ValueBuilder":
        assert op.parent is not None
        return ValueBuilder(Builder(op.parent, op.location, op))

    def value(self, ssa: SSAValue) -> Value:
        return Value(ssa, self)

    def constant(self, array: Array, dtype: DType) -> Value:
        return self.value(self.builder.constant(array, dtype))

    def splat(self, number: float, dtype: DType, shape: Shape = ()) -> Value:
        return self.value(self.builder.splat(number, dtype, shape))

    def indices(self, array: Array) -> Value:
        return self.constant(array, DType.I32)

    def scalar_like(self, number: float, x: Value) -> Value:
        return self.splat(number, x.dtype)

    def is_float(self, x: Value) -> bool:
        return x.dtype.is_float

    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: Value,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
    ) -> Value:
        values = (each.ssa for each in operands)
        return self.value(self.builder.op(kind, *values, record=record, dtype=dtype, shape=shape))

    def eltwise(self, kind: type[tiny.Elementwise], *operands: Value | float, record: object = None) -> Value:
        # The last tensor, since the first may be the condition of a `where`.
        dtype = [each.dtype for each in operands if isinstance(each, Value)][-1]
        values = [each if isinstance(each, Value) else self.splat(each, dtype) for each in operands]
        return self.broadcasting(kind, *values, record=record)
