"""A caller's tensor: its type, its layout, and where its elements are."""

import math
from dataclasses import dataclass

import numpy as np

from accy.dialects.hopper.designs import TMA_ALIGNMENT
from accy.runtime.ops.dlpack import SupportsDLPack, TensorRef, borrow
from accy.runtime.ops.problems import ArgumentError, Matrix
from accy.support.dtypes import Array, DType
from accy.support.packing import unpacked

TYPES = {dtype.numpy.name: dtype for dtype in DType if dtype is not DType.BOOL}


@dataclass(frozen=True)
class PackedI4:
    """An i4 operand as `accy.pack_i4` gives it: uint8, with the last axis halved. DLPack's producers have no i4."""

    data: Array | SupportsDLPack


TensorLike = Array | SupportsDLPack | PackedI4


class Operand:
    def __init__(self, given: TensorLike, name: str) -> None:
        self.name, self.is_packed = name, isinstance(given, PackedI4)
        source = given.data if isinstance(given, PackedI4) else given
        if not isinstance(source, np.ndarray) and not all(hasattr(source, f"__dlpack{x}__") for x in ("", "_device")):
            raise ArgumentError(f"{name} must be a NumPy array or a DLPack tensor, not {type(source).__name__}")
        self._ref = TensorRef.of(source) if isinstance(source, np.ndarray) else borrow(source, name)
        self.address, self.gpu, self.matrix = self._ref.address, self._ref.gpu, self._matrix()
        if self.gpu is not None:
            self._require_usable_in_place()

    def _matrix(self) -> Matrix:
        ref, name = self._ref, self.name
        if (dtype := TYPES.get(ref.dtype.name)) is None:
            raise ArgumentError(f"{name} holds {ref.dtype}; the types are {', '.join(TYPES)}")
        if len(ref.shape) not in (2, 3) or 0 in ref.shape:
            raise ArgumentError(f"{name} must have 2 or 3 axes, none of them empty, but has shape {ref.shape}")
        if not self.is_packed:
            return Matrix(dtype, ref.shape, ref.transposed.is_row_major and not ref.is_row_major)
        if dtype is not DType.U8:
            raise ArgumentError(f"{name} is packed, so it must hold uint8, not {ref.dtype}")
        return Matrix(DType.I4, (*ref.shape[:-1], 2 * ref.shape[-1]))

    def _require_usable_in_place(self) -> None:
        notes = ["a CUDA tensor is never copied; pass a dense copy of your own"]
        if not self._as_stored.is_row_major:
            strides = tuple(stride // self._ref.dtype.itemsize for stride in self._ref.strides)
            orders = "row-major" if self.is_packed else "row-major or column-major"
            raise ArgumentError(f"{self.name} must be dense, {orders}, but has strides {strides}", notes=notes)
        if self.address % TMA_ALIGNMENT:
            raise ArgumentError(f"{self.name} must start at a multiple of {TMA_ALIGNMENT} bytes", notes=notes)

    @property
    def _as_stored(self) -> TensorRef:
        return self._ref.transposed if self.matrix.column_major else self._ref

    def read(self) -> Array:
        """The elements of a host tensor, in its stored shape."""
        array = self._as_stored.on_host()
        return unpacked(array).reshape(self.matrix.shape) if self.is_packed else array

    def write(self, values: Array) -> None:
        self._as_stored.on_host()[...] = values

    def require_writable(self, *others: "Operand") -> None:
        ref, extent = self._ref, self._ref.dtype.itemsize
        if self.is_packed:
            raise ArgumentError(f"{self.name} cannot be packed")
        if not ref.is_writable:
            raise ArgumentError(f"{self.name} is read-only")
        for stride, size in sorted(zip(map(abs, ref.strides), ref.shape, strict=True)):
            if size > 1 and stride < extent:
                raise ArgumentError(f"{self.name} has strides with which its own elements may overlap")
            extent += stride * (size - 1)
        for other in others:
            if other.gpu == self.gpu and _overlap(ref, other._ref):
                raise ArgumentError(f"{self.name} overlaps {other.name} in memory")


def _overlap(one: TensorRef, other: TensorRef) -> bool:
    """Whether two tensors on one device share a byte. A GPU's are dense, so their address ranges decide."""
    if one.gpu is None:
        return np.shares_memory(one.on_host(), other.on_host())
    ends = (each.address + math.prod(each.shape) * each.dtype.itemsize for each in (one, other))
    return max(one.address, other.address) < min(ends)
