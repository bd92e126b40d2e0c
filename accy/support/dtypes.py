"""Element types, tensor types and integer intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, cast

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from accy.support.diagnostics import Error

# An array's element type is known only when the program runs.
Array = NDArray[Any]
Shape = tuple[int, ...]


def compact(array: Array, keep: int = 0) -> Array:
    """Undoes broadcasting: `array` with each stride-0 axis, except the last `keep` axes, cut to one element."""
    strides = array.strides[: array.ndim - keep]
    return array[(*(slice(None) if stride else slice(1) for stride in strides), ...)]


def as_type(array: Array, kind: DTypeLike) -> Array:
    """`array` with elements of type `kind`, without a copy if it has them. A broadcast stays a view."""
    if array.dtype == kind or all(array.strides):
        return array.astype(kind, copy=False)
    return np.broadcast_to(compact(array).astype(kind), array.shape)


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
    I4 = ml_dtypes.int4
    I8 = np.int8
    U8 = np.uint8
    I32 = np.int32
    BOOL = np.bool_
    F32 = np.float32
    F16 = np.float16
    BF16 = ml_dtypes.bfloat16

    @cached_property
    def numpy(self) -> np.dtype:
        return np.dtype(self.value)

    @cached_property
    def portable(self) -> np.dtype:
        """The NumPy type that users get, since NumPy's files have no bf16 and no i4."""
        return np.dtype(np.float32) if self is DType.BF16 else self.unpacked.numpy

    @cached_property
    def unpacked(self) -> "DType":
        """The type that kernels store: i8 for i4, since two threads cannot each write half of a byte."""
        return DType.I8 if self is DType.I4 else self

    @cached_property
    def size(self) -> int:
        """The stride between adjacent elements. Strides count bytes, but those of i4 count elements."""
        return self.numpy.itemsize

    @cached_property
    def units_per_byte(self) -> int:
        """The stride units in one byte."""
        return 2 if self is DType.I4 else 1

    def packed_bytes(self, elements: int) -> int:
        """The bytes that `elements` take in device memory, as an input or a constant."""
        return -(-elements * self.size // self.units_per_byte)

    @cached_property
    def is_integer(self) -> bool:
        """Whether this is an integer type. A bool counts as one, from 0 to 1."""
        return self.unpacked.numpy.kind in "iub"

    @cached_property
    def is_float(self) -> bool:
        return not self.is_integer

    @cached_property
    def range(self) -> Interval:
        limits = ml_dtypes.iinfo(np.uint8 if self is DType.BOOL else self.numpy)
        return Interval(int(limits.min), 1 if self is DType.BOOL else int(limits.max))

    def widened(self, array: Array) -> Array:
        """`array` in the type that the reference computes in: int64 or float64."""
        with np.errstate(invalid="ignore"):
            return as_type(np.asarray(array), np.int64 if self.is_integer else np.float64)

    def ulp(self, array: Array) -> Array:
        """The unit in the last place of each element: the spacing of this float type's values there."""
        limits = ml_dtypes.finfo(self.numpy)
        exponent = np.frexp(np.maximum(abs(array), float(limits.smallest_normal)))[1]
        return np.asarray(np.ldexp(1.0, exponent - 1 - limits.nmant))

    def rounded(self, array: Array) -> Array:
        """The nearest values of this float type, in float64."""
        with np.errstate(all="ignore"):
            # ml_dtypes goes through float32, and so would round twice.
            nearest = np.rint(array / (step := self.ulp(array))) * step if self is DType.BF16 else array
            return np.asarray(nearest).astype(self.numpy).astype(np.float64)

    @staticmethod
    def narrowest(values: Interval) -> "DType":
        return next((dtype for dtype in (DType.I8, DType.U8) if values.within(dtype.range)), DType.I32)

    def __call__(self, /, *sizes: int | Sequence[int], **named: int) -> "TensorSpec":
        """A tensor type, as Python programs write it: `f32(8, 4)`, `f32(x.shape)` or `f32(8, lane=4)`."""
        shape: list[object] = [each for size in sizes for each in (size if isinstance(size, tuple | list) else [size])]
        names = ("",) * len(shape) + tuple(named)
        shape += named.values()
        if not all(isinstance(size, Integral) and not isinstance(size, bool) for size in shape):
            raise Error(f"the sizes of {self}(...) must be whole numbers, not {shape}")
        return TensorSpec(self, tuple(map(int, cast(list[int], shape))), names if named else ())

    def __eq__(self, other: object) -> bool:
        """Also compares with NumPy's types, since users write `x.dtype == np.float32`."""
        return self is other or other is self.value or (isinstance(other, np.dtype) and self.numpy == other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name.lower()

    __str__ = __repr__


@dataclass(frozen=True)
class TensorSpec:
    dtype: DType
    shape: Shape
    # What a declaration adds, and no operation's type has: a name or "" for each axis, and an integer's range.
    axis_names: tuple[str, ...] = field(default=(), compare=False)
    range: Interval | None = field(default=None, compare=False)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def within(self, low: int, high: int) -> "TensorSpec":
        """The type of an integer parameter whose values lie in this range, ends included."""
        if not (isinstance(low, Integral) and isinstance(high, Integral)):
            raise Error(f"a range is two whole numbers, not {low!r} and {high!r}")
        return replace(self, range=Interval(int(low), int(high)))

    def __repr__(self) -> str:
        names = self.axis_names or ("",) * len(self.shape)
        sizes = ", ".join(f"{name}={size}" if name else str(size) for name, size in zip(names, self.shape, strict=True))
        return f"{self.dtype}[{sizes}]" + (f" in {self.range}" if self.range else "")


@dataclass(frozen=True)
class Port:
    """An input or output of a program. Only integer inputs have a range."""

    name: str
    spec: TensorSpec
    range: Interval | None = None

    @property
    def stored_dtype(self) -> DType:
        """The type in device memory. The host packs an i4 input, and kernels write an i4 output as i8."""
        return self.spec.dtype if self.range else self.spec.dtype.unpacked

    @property
    def stored_size(self) -> int:
        """The bytes that the tensor takes in device memory, if it is dense."""
        return self.stored_dtype.packed_bytes(self.spec.elements)
