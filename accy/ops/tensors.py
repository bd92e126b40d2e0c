"""A caller's tensor: its type, its layout, and where its elements are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from accy.dialects.hopper.designs import COPY_BYTES
from accy.ops import dlpack
from accy.ops.problems import ArgumentError, Matrix
from accy.support.dtypes import Array, DType
from accy.support.packing import unpacked

TYPES = {dtype.numpy.name: dtype for dtype in DType if dtype is not DType.BOOL}


@dataclass(frozen=True)
class PackedI4:
    """An i4 operand as `accy.pack_i4` gives it: uint8, with the last axis halved. DLPack's producers have no i4."""

    data: Any


class Operand:
    def __init__(self, given: Any, name: str) -> None:
        self.name, self.is_packed = name, isinstance(given, PackedI4)
        source = given.data if self.is_packed else given
        if not isinstance(source, np.ndarray) and not all(hasattr(source, f"__dlpack{x}__") for x in ("", "_device")):
            raise ArgumentError(f"{name} must be a NumPy array or a DLPack tensor, not {type(source).__name__}")
        is_numpy = isinstance(source, np.ndarray)
        # On a GPU, the array must never be read.
        self._array, self.gpu = dlpack.Borrowed(np.asarray(source), None) if is_numpy else dlpack.borrow(source, name)
        self.matrix = self._matrix()
        if self.gpu is not None:
            self._require_usable_in_place()

    def _matrix(self) -> Matrix:
        array, name = self._array, self.name
        if (dtype := TYPES.get(array.dtype.name)) is None:
            raise ArgumentError(f"{name} holds {array.dtype}; the types are {', '.join(TYPES)}")
        if array.ndim not in (2, 3) or not array.size:
            raise ArgumentError(f"{name} must have 2 or 3 axes, none of them empty, but has shape {array.shape}")
        if not self.is_packed:
            return Matrix(dtype, array.shape, array.mT.flags.c_contiguous and not array.flags.c_contiguous)
        if dtype is not DType.U8:
            raise ArgumentError(f"{name} is packed, so it must hold uint8, not {array.dtype}")
        return Matrix(DType.I4, (*array.shape[:-1], 2 * array.shape[-1]))

    def _require_usable_in_place(self) -> None:
        notes = ["a CUDA tensor is never copied; pass a dense copy of your own"]
        if not self._as_stored.flags.c_contiguous:
            strides = tuple(stride // self._array.itemsize for stride in self._array.strides)
            orders = "row-major" if self.is_packed else "row-major or column-major"
            raise ArgumentError(f"{self.name} must be dense, {orders}, but has strides {strides}", notes=notes)
        if self.address % COPY_BYTES:
            raise ArgumentError(f"{self.name} must start at a multiple of {COPY_BYTES} bytes", notes=notes)

    @property
    def _as_stored(self) -> Array:
        return self._array.mT if self.matrix.column_major else self._array

    @property
    def address(self) -> int:
        return self._array.ctypes.data

    def read(self) -> Array:
        """From the host's memory, in the shape in which it is stored."""
        assert self.gpu is None
        return unpacked(self._array).reshape(self.matrix.shape) if self.is_packed else self._as_stored

    def write(self, values: Array) -> None:
        assert self.gpu is None
        self._as_stored[...] = values

    def require_writable(self, *others: "Operand") -> None:
        array, reach = self._array, self._array.itemsize
        if self.is_packed:
            raise ArgumentError(f"{self.name} cannot be packed")
        if not array.flags.writeable:
            raise ArgumentError(f"{self.name} is read-only")
        for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if size > 1 and stride < reach:
                raise ArgumentError(f"{self.name} has strides with which its own elements may overlap")
            reach += stride * (size - 1)
        for other in others:
            if other.gpu == self.gpu and np.shares_memory(array, other._array):
                raise ArgumentError(f"{self.name} overlaps {other.name} in memory")
