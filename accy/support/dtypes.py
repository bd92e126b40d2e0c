"""Element types, tensor types and integer intervals."""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


def compact(array: Array, keep: int = 0) -> Array:
    """`array` with each broadcast axis, but for the last `keep`, cut to one element."""
    strides = array.strides[: array.ndim - keep]
    return array[(*(slice(None) if stride else slice(1) for stride in strides), ...)]


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @staticmethod
    def around(*values: int) -> "Interval":
        return Interval(min(values), max(values))

    @staticmethod
    def of(array: Array) -> "Interval":
        return Interval(int(array.min()), int(array.max()))

    def within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high

    def plus(self, offset: int) -> "Interval":
        return Interval(self.low + offset, self.high + offset)

    def times(self, other: "Interval") -> "Interval":
        return Interval.around(*(a * b for a in self for b in other))

    def __str__(self) -> str:
        return f"[{self.low}, {self.high}]"


class DType(Enum):
    I8 = "<i1"
    U8 = "<u1"
    I32 = "<i4"
    F32 = "<f4"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @cached_property
    def size(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @cached_property
    def range(self) -> Interval:
        limits = np.iinfo(self.numpy)
        return Interval(int(limits.min), int(limits.max))

    @staticmethod
    def narrowest(values: Interval) -> "DType":
        return next((dtype for dtype in (DType.I8, DType.U8) if values.within(dtype.range)), DType.I32)

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class TensorSpec:
    dtype: DType
    shape: Shape

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Port:
    """An input or output of a program. Only inputs have a range."""

    name: str
    spec: TensorSpec
    range: Interval | None = None
