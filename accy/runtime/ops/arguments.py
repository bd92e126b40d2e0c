"""`GemmArguments`, and the checks that its tensors make a valid GEMM."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from accy.passes.hopper.tile import PRECISIONS
from accy.passes.mixed_inputs import NARROW
from accy.runtime.ops.problems import HALF_TYPES, ArgumentError, Matrix, Problem
from accy.runtime.ops.tensors import TYPES, Operand, TensorLike
from accy.support.dtypes import DType

TYPE_NAMES = TYPES | {str(dtype): dtype for dtype in TYPES.values()} | {"half": DType.F16, "float": DType.F32}


class BoundArguments(NamedTuple):
    """A snapshot of `GemmArguments`, with each tensor's address and layout resolved."""

    problem: Problem
    inputs: list[Operand]
    out: Operand
    # The ordinal of the GPU that holds the device tensors, or None if all are on the host.
    gpu: int | None


@dataclass(eq=False)
class GemmArguments:
    """`out = A @ B`, where A is (M, K), B is (K, N) and `out` is (M, N), perhaps each with a batch axis in front.

    `scale` has a number for each group along the K of a narrow A. `precision="tf32"` lets f32 factors be rounded.
    """

    A: TensorLike
    B: TensorLike
    out: TensorLike
    # By default i32 for two integer operands, and otherwise f32.
    accumulator_type: object = None
    _: KW_ONLY
    scale: TensorLike | None = None
    precision: str = "f32"

    def __post_init__(self) -> None:
        self.bind()

    def bind(self) -> BoundArguments:
        """Imports the tensors afresh, since that is when DLPack orders their producer's work before ours."""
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
        default = DType.F32 if lhs.matrix.dtype.is_float or rhs.matrix.dtype.is_float else DType.I32
        accumulator = default if self.accumulator_type is None else _named_type(self.accumulator_type)
        problem = Problem(
            lhs.matrix, rhs.matrix, out.matrix, accumulator, self.precision, scale.matrix if scale else None
        )
        return BoundArguments(problem, inputs, out, next(iter(gpus), None))


def _named_type(given: object) -> DType:
    """Parses any library's type by its name: `numpy.float32`, `torch.float32`, `Float32` or `f32`."""
    name = given.name if isinstance(given, np.dtype) else getattr(given, "__name__", str(given))
    if (dtype := TYPE_NAMES.get(name.rpartition(".")[2].lower())) is None:
        raise ArgumentError(f"accumulator_type cannot be {given!r}; the types are {', '.join(TYPES)}")
    return dtype


def _check_shapes(lhs: Matrix, rhs: Matrix, out: Matrix) -> None:
    (*lhs_batch, rows, k), (*rhs_batch, rhs_k, columns) = lhs.shape, rhs.shape
    shapes = f"A has shape {lhs.shape} and B has shape {rhs.shape}"
    if k != rhs_k:
        raise ArgumentError(f"the K dimension of A ({k}) is not the K dimension of B ({rhs_k}): {shapes}")
    if lhs_batch and rhs_batch and lhs_batch != rhs_batch:
        raise ArgumentError(f"the batch dimensions differ: {shapes}", notes=["a batch shares an operand with 2 axes"])
    if out.shape != (expected := (*(lhs_batch or rhs_batch), rows, columns)):
        axis = "M" if out.shape[-2] != rows else "N" if out.shape[-1] != columns else "batch"
        raise ArgumentError(f"out has the wrong {axis} dimension: its shape is {out.shape}, and must be {expected}")


def _check_scale(scale: Matrix, lhs: Matrix, rhs: Matrix) -> None:
    if lhs.dtype not in NARROW or rhs.dtype not in HALF_TYPES:
        raise ArgumentError(f"scale is for i4, i8 or u8 A with f16 or bf16 B, not for {lhs.dtype} with {rhs.dtype}")
    if scale.dtype is not rhs.dtype:
        raise ArgumentError(f"scale must have the type of B, {rhs.dtype}, not {scale.dtype}")
    if scale.shape[:-1] != lhs.shape[:-1] or lhs.shape[-1] % scale.shape[-1]:
        rule = f"that of A, {lhs.shape}, with a last axis that divides the K dimension"
        raise ArgumentError(f"scale has shape {scale.shape}, and needs {rule}")
