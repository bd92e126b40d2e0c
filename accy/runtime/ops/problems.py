"""A GEMM problem: the types, shapes and layouts that a compilation depends on, and its tensor program."""

from typing import NamedTuple

from accy.frontends.builder.functions import cast, reshape, transpose, wrap
from accy.frontends.builder.tensor import Tensor
from accy.runtime.programs import Program, program
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, Shape, TensorSpec

HALF_TYPES = DType.F16, DType.BF16


class ArgumentError(Error, ValueError):
    """The tensors or settings do not make a GEMM, or not one that the operator supports."""


class Matrix(NamedTuple):
    """The type, shape and layout of a dense matrix, or of a batch of matrices."""

    dtype: DType
    shape: Shape
    column_major: bool = False

    @property
    def stored(self) -> TensorSpec:
        shape = swap_last_two(self.shape) if self.column_major else self.shape
        return TensorSpec(self.dtype, shape, range=self.dtype.range if self.dtype.is_integer else None)

    def logical(self, tensor: Tensor) -> Tensor:
        """Converts `tensor` between its stored and its logical axis order, in either direction."""
        return transpose(tensor, swap_last_two(tuple(range(len(self.shape))))) if self.column_major else tensor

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
    def k(self) -> int:
        return self.A.shape[-1]

    @property
    def operands(self) -> dict[str, Matrix]:
        return {"A": self.A, "B": self.B} | ({"scale": self.scale} if self.scale else {})

    def program(self) -> Program:
        """The GEMM as a program with inputs named as the operands, and the output `out`, all in their stored shapes."""

        def gemm(**stored: Tensor) -> Tensor:
            logical = {name: matrix.logical(stored[name]) for name, matrix in self.operands.items()}
            if self.scale:
                groups = reshape(logical["A"], (*self.scale.shape, self.k // self.scale.shape[-1]))
                scaled = cast(groups, self.scale.dtype) * reshape(logical["scale"], (*self.scale.shape, 1))
                logical["A"] = reshape(scaled, self.A.shape)
            result = logical["A"] @ logical["B"]
            return self.out.logical((cast if self.out.dtype.is_float else wrap)(result, self.out.dtype))

        return program(**{name: matrix.stored for name, matrix in self.operands.items()})(gemm)

    def __str__(self) -> str:
        return ", ".join(f"{name}: {matrix}" for name, matrix in (self.operands | {"out": self.out}).items())


def swap_last_two(axes: Shape) -> Shape:
    """`axes` with the last two swapped."""
    return (*axes[:-2], axes[-1], axes[-2])
