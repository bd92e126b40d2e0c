"""The arguments of a matrix product, and the checks that they make one."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from accy.passes.hopper.tile import PRECISIONS
from accy.passes.mixed_inputs import NARROW
from accy.runtime.ops.problems import HALVES, ArgumentError, Matrix, Problem
from accy.runtime.ops.tensors import TYPES, Operand
from accy.support.dtypes import DType

TYPE_NAMES = TYPES | {str(dtype): dtype for dtype in TYPES.values()} | {"half": DType.F16, "float": DType.F32}


class Bound(NamedTuple):
    """The arguments as they are at one moment."""

    problem: Problem
    inputs: list[Operand]
    out: Operand
    # The number of the CUDA GPU that holds any of them.
    gpu: int | None


@dataclass(eq=False)
class GemmArguments:
    """`out = A @ B`, where A is (M, K), B is (K, N) and `out` is (M, N), perhaps each with a batch axis in front.

    `scale` has a number for each group along the K of a narrow A. `precision="tf32"` lets f32 factors be rounded.
    """

    A: Any
    B: Any
    out: Any
    # By default i32 for two integer operands, and otherwise f32.
    accumulator_type: Any = None
    _: KW_ONLY
    scale: Any = None
    precision: str = "f32"

    def __post_init__(self) -> None:
        self.bound()

    def bound(self) -> Bound:
        """Each use takes the tensors anew, since that is when DLPack orders their producer's work before ours."""
        lhs, rhs, out = Operand(self.A, "A"), Operand(self.B, "B"), Operand(self.out, "out")
        scale = None if self.scale is None else Operand(self.scale, "scale")
        inputs = [lhs, rhs, *filter(None, [scale])]
        _check_shapes(lhs.matrix, rhs.matrix, out.matrix)
        if scale:
            _check_scale(scale.matrix, lhs.matrix, rhs.matrix)
        out.require_writable(*inputs)
        if len(gpus := {each.gpu for each in (*inputs, out)} - {None}) > 1:
            raise ArgumentError(f"the tensors are on different CUDA GPUs: {', '.join(sorted(map(str, gpus)))}")
        if self.precision not in PRECISIONS:
            raise ArgumentError(f"precision cannot be {self.precision!r}; it takes {' or '.join(PRECISIONS)}")
        usual = DType.F32 if lhs.matrix.dtype.is_float or rhs.matrix.dtype.is_float else DType.I32
        total = usual if self.accumulator_type is None else _named_type(self.accumulator_type)
        problem = Problem(lhs.matrix, rhs.matrix, out.matrix, total, self.precision, scale.matrix if scale else None)
        return Bound(problem, inputs, out, next(iter(gpus), None))


def _named_type(given: Any) -> DType:
    """Every library's types have much the same names: `numpy.float32`, `torch.float32`, `Float32`, `f32`."""
    name = given.name if isinstance(given, np.dtype) else getattr(given, "__name__", str(given))
    if (dtype := TYPE_NAMES.get(name.rpartition(".")[2].lower())) is None:
        raise ArgumentError(f"accumulator_type cannot be {given!r}; the types are {', '.join(TYPES)}")
    return dtype


def _check_shapes(lhs: Matrix, rhs: Matrix, out: Matrix) -> None:
    (*lhs_batch, rows, depth), (*rhs_batch, rhs_depth, columns) = lhs.shape, rhs.shape
    shapes = f"A has shape {lhs.shape} and B has shape {rhs.shape}"
    if depth != rhs_depth:
        raise ArgumentError(f"the K dimension of A ({depth}) is not the K dimension of B ({rhs_depth}): {shapes}")
    if lhs_batch and rhs_batch and lhs_batch != rhs_batch:
        raise ArgumentError(f"the batch dimensions differ: {shapes}", notes=["a batch shares an operand with 2 axes"])
    if out.shape != (expected := (*(lhs_batch or rhs_batch), rows, columns)):
        axis = "M" if out.shape[-2] != rows else "N" if out.shape[-1] != columns else "batch"
        raise ArgumentError(f"out has the wrong {axis} dimension: its shape is {out.shape}, and must be {expected}")


def _check_scale(scale: Matrix, lhs: Matrix, rhs: Matrix) -> None:
    if lhs.dtype not in NARROW or rhs.dtype not in HALVES:
        raise ArgumentError(f"scale is for i4, i8 or u8 A with f16 or bf16 B, not for {lhs.dtype} with {rhs.dtype}")
    if scale.dtype is not rhs.dtype:
        raise ArgumentError(f"scale must have the type of B, {rhs.dtype}, not {scale.dtype}")
    if scale.shape[:-1] != lhs.shape[:-1] or lhs.shape[-1] % scale.shape[-1]:
        rule = f"that of A, {lhs.shape}, with a last axis that divides the K dimension"
        raise ArgumentError(f"scale has shape {scale.shape}, and needs {rule}")
