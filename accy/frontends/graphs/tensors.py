"""The values that flow along a graph's edges while it is translated."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike
from xdsl.ir import SSAValue

from accy.dialects.tiny.array_builder import BaseTensor
from accy.support.dtypes import Array, DType, Shape

ElementType = np.dtype[Any]
BOOL, I8, U8, I32, F32 = (each.numpy for each in (DType.BOOL, DType.I8, DType.U8, DType.I32, DType.F32))
I64, F16, F64 = np.dtype(np.int64), DType.F16.numpy, np.dtype(np.float64)
# The IR type that holds each type at run time. A constant can have another type until it enters the IR.
IR_DTYPES = {dtype.numpy: dtype for dtype in DType if dtype is not DType.I4} | {I64: DType.I32}
BYTES = (I8, U8)
NIBBLES = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))
# Quantised types that an i32 carries at run time, from where they are quantised to where they are dequantised.
CARRIED = (*NIBBLES, np.dtype(np.int16), np.dtype(np.uint16))
FLOATS = (F64, *(dtype.numpy for dtype in DType if dtype.is_float))


@dataclass(frozen=True, eq=False)
class Tensor(BaseTensor):
    """A value of the graph: a constant with an `array`, as an empty tensor always is, or else an `ssa` value."""

    # The element type in the model, as a NumPy dtype.
    dtype: ElementType
    shape: Shape
    array: Array | None = None
    ssa: SSAValue | None = None
    # True for a dequantised constant whose folding is put off, since QDQ fusion may want its integers. It has `ssa`.
    is_deferred: bool = False

    # Makes a NumPy scalar on the left of an operator defer to the tensor.
    __array_ufunc__ = None

    @staticmethod
    def of(elements: ArrayLike, dtype: ElementType | None = None) -> "Tensor":
        with np.errstate(all="ignore"):
            array = np.asarray(elements, dtype)
        return Tensor(array.dtype, array.shape, array)

    @property
    def is_constant(self) -> bool:
        return self.array is not None or self.is_deferred

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"
