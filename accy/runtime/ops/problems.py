"""A matrix product apart from its data, which is all that a compilation depends on; and its program."""

from typing import NamedTuple

from accy.frontends.tracing.functions import cast, reshape, transpose, wrap
from accy.frontends.tracing.tensor import Tensor
from accy.runtime.programs import Program, program
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, Shape, TensorSpec

HALVES = DType.F16, DType.BF16


class ArgumentError(Error, ValueError):
    """Tensors or settings that make no product, or none that the operator computes."""


class Matrix(NamedTuple):
    """Perhaps a batch of them. In memory it is dense."""

    dtype: DType
    shape: Shape
    column_major: bool = False

    @property
    def stored(self) -> TensorSpec:
        shape = turned(self.shape) if self.column_major else self.shape
        return TensorSpec(self.dtype, shape, range=self.dtype.range if self.dtype.is_integer else None)

    def seen(self, tensor: Tensor) -> Tensor:
        """From how it is stored to how it is multiplied, or back."""
        return transpose(tensor, turned(tuple(range(len(self.shape))))) if self.column_major else tensor

    def __str__(self) -> str:
        return f"{'column-major ' * self.column_major}{TensorSpec(self.dtype, self.shape)}"


class Types(NamedTuple):
    A: DType
    B: DType
    out: DType
    accumulator_type: DType

    @property
    def is_mixed(self) -> bool:
        return self.A.is_float != self.B.is_float

    def __str__(self) -> str:
        return f"{self.A} x {self.B} to {self.out}, accumulated in {self.accumulator_type}"


class Problem(NamedTuple):
    A: Matrix
    B: Matrix
    out: Matrix
    accumulator_type: DType
    precision: str = "f32"
    scale: Matrix | None = None

    @property
    def types(self) -> Types:
        return Types(self.A.dtype, self.B.dtype, self.out.dtype, self.accumulator_type)

    @property
    def depth(self) -> int:
        return self.A.shape[-1]

    @property
    def operands(self) -> dict[str, Matrix]:
        return {"A": self.A, "B": self.B} | ({"scale": self.scale} if self.scale else {})

    def program(self) -> Program:
        """Its inputs are named as the operands, and its output is `out`. Each has the shape in which it is stored."""

        def gemm(**stored: Tensor) -> Tensor:
            seen = {name: matrix.seen(stored[name]) for name, matrix in self.operands.items()}
            if self.scale:
                groups = reshape(seen["A"], (*self.scale.shape, self.depth // self.scale.shape[-1]))
                scaled = cast(groups, self.scale.dtype) * reshape(seen["scale"], (*self.scale.shape, 1))
                seen["A"] = reshape(scaled, self.A.shape)
            total = seen["A"] @ seen["B"]
            return self.out.seen((cast if self.out.dtype.is_float else wrap)(total, self.out.dtype))

        return program(**{name: matrix.stored for name, matrix in self.operands.items()})(gemm)

    def __str__(self) -> str:
        return ", ".join(f"{name}: {matrix}" for name, matrix in (self.operands | {"out": self.out}).items())


def turned(axes: Shape) -> Shape:
    """`axes` with the last two swapped."""
    return (*axes[:-2], axes[-1], axes[-2])
