"""IR values with operators, so that a rule reads like its formula."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.support.dtypes import DType, Shape, TensorSpec


@dataclass(slots=True)
class Value:
    """An SSA value and its builder. A Python number as the other operand takes this value's type and shape."""

    ssa: SSAValue
    build: Builder

    @property
    def spec(self) -> TensorSpec:
        return spec_of(self.ssa)

    def lift(self, other: "Value | SSAValue | float") -> "Value":
        if isinstance(other, int | float):
            other = self.build.splat(other, self.spec.dtype, self.spec.shape)
        return other if isinstance(other, Value) else Value(other, self.build)

    def apply(self, kind: type[tiny.TinyOp], *others: "Value | float", record: object = None) -> "Value":
        return self.lift(self.build.op(kind, self.ssa, *(self.lift(other).ssa for other in others), record=record))

    def __add__(self, other: "Value | float") -> "Value":
        return self.apply(tiny.Add, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.apply(tiny.Sub, other)

    def __rsub__(self, other: float) -> "Value":
        return self.lift(other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self.apply(tiny.Mul, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.apply(tiny.Div, other)

    def product_like(self, op: tiny.Matmul | tiny.Conv, other: "Value") -> "Value":
        """A product with `other` that has the kind and the settings of `op`."""
        return self.apply(type(op), other, record=op.record)

    def __neg__(self) -> "Value":
        return self.apply(tiny.Neg)

    def compare(self, relation: tiny.Relation, other: "Value | float") -> "Value":
        return self.apply(tiny.Compare, other, record=tiny.Comparison(relation))

    def select(self, then: "Value", otherwise: "Value") -> "Value":
        return self.apply(tiny.Where, then, otherwise)

    def cast(self, dtype: DType) -> "Value":
        return self.lift(self.build.cast(self.ssa, dtype))

    def reshape(self, shape: Shape) -> "Value":
        return self.lift(self.build.reshape(self.ssa, shape))

    def sum(self, axes: tuple[int, ...]) -> "Value":
        return self.apply(tiny.Sum, record=tiny.Axes(axes)) if axes else self

    def unreduced(self, axes: tuple[int, ...], shape: Shape) -> "Value":
        """Broadcasts a reduction's result back to `shape`, along the `axes` that were reduced."""
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        leading = next((axis for axis in range(len(shape)) if axis not in axes), len(shape))
        return self.lift(self.build.broadcast(self.reshape(tuple(kept[leading:])).ssa, shape))

    @property
    def transposed(self) -> "Value":
        """This value with its last two axes swapped."""
        *batch, rows, columns = range(len(self.spec.shape))
        return self.lift(self.build.transpose(self.ssa, [*batch, columns, rows]))
