"""Reads a DLPack capsule. NumPy's own reader takes neither bf16 nor a GPU's memory."""

import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from accy.runtime.ops.problems import ArgumentError, swap_last_two
from accy.support.dtypes import Array, DType, Shape

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
# The stream that our kernels run on. The producer makes it wait for pending writes to the tensor.
CUDA_DEFAULT_STREAM = 1
VERSION, READ_ONLY, COPIED = (1, 0), 1, 2
KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
TYPES = {dtype.numpy.name: dtype for dtype in DType if dtype not in (DType.I4, DType.BOOL)}


class _Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", c_void_p)),
        *(("flags", c_uint64), ("tensor", _Tensor)),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


@dataclass(frozen=True)
class TensorRef:
    """Where a tensor's elements are, as plain numbers.

    A debugger may print any object, and printing an ndarray over a GPU's memory would crash the process.
    """

    address: int
    dtype: np.dtype
    shape: Shape
    # Byte strides.
    strides: tuple[int, ...]
    is_writable: bool
    # The number of the CUDA GPU that holds the elements, or None for the host.
    gpu: int | None = None
    # Keeps the memory alive.
    owner: object = field(default=None, repr=False, compare=False)

    @staticmethod
    def of(array: Array) -> "TensorRef":
        return TensorRef(array.ctypes.data, array.dtype, array.shape, array.strides, array.flags.writeable, None, array)

    @property
    def transposed(self) -> "TensorRef":
        return replace(self, shape=swap_last_two(self.shape), strides=swap_last_two(self.strides))

    @property
    def is_row_major(self) -> bool:
        """True if the tensor is dense. An axis of one element may have any stride."""
        dense = _row_major_strides(self.shape, self.dtype.itemsize)
        return all(size == 1 or one == other for size, one, other in zip(self.shape, self.strides, dense, strict=True))

    def on_host(self) -> Array:
        """An array over the same memory, which must be the host's."""
        assert self.gpu is None
        layout = {"typestr": f"|V{self.dtype.itemsize}", "shape": self.shape, "strides": self.strides}
        interface = {"version": 3, "data": (self.address, not self.is_writable), **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner)).view(self.dtype)


def _row_major_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class SupportsDLPack(Protocol):
    """A tensor of any library that exports through DLPack."""

    def __dlpack__(self, **settings: object) -> object: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


def borrow(producer: SupportsDLPack, name: str) -> TensorRef:
    """Imports a tensor through DLPack. The capsule is left unconsumed, so its own destructor releases the tensor."""
    try:
        device, number = producer.__dlpack_device__()
        if device not in (CPU, CUDA_PINNED, CUDA, CUDA_MANAGED):
            raise BufferError(f"it is on a device of type {int(device)}, which is neither the host nor CUDA")
        gpu = int(number) if device in (CUDA, CUDA_MANAGED) else None
        capsule = _exported(producer, {} if gpu is None else {"stream": CUDA_DEFAULT_STREAM})
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"{name} cannot be taken through DLPack: {error}") from None
    # JAX's arrays never change, though its capsules do not say so.
    is_read_only, address = type(producer).__module__.startswith("jax"), _pointer_of(capsule, kind := _name_of(capsule))
    if kind == b"dltensor":
        tensor = _Tensor.from_address(address)
    elif (managed := _Versioned.from_address(address)).major == VERSION[0]:
        tensor, is_read_only = managed.tensor, is_read_only or bool(managed.flags & (READ_ONLY | COPIED))
    else:
        raise ArgumentError(f"{name} comes in version {managed.major} of DLPack, and accy reads version {VERSION[0]}")
    return TensorRef((tensor.data or 0) + tensor.byte_offset, *_layout(tensor, name), not is_read_only, gpu, capsule)


def _exported(producer: SupportsDLPack, settings: dict[str, int]) -> object:
    try:
        return producer.__dlpack__(max_version=VERSION, **settings)
    except TypeError:
        return producer.__dlpack__(**settings)


def _layout(tensor: _Tensor, name: str) -> tuple[np.dtype, Shape, tuple[int, ...]]:
    """The tensor's type, its shape, and its strides in bytes."""
    element = f"{KINDS[tensor.code]}{tensor.bits}" if tensor.code in KINDS else f"DLPack's type {tensor.code}"
    if (dtype := TYPES.get(element)) is None or tensor.lanes != 1:
        lanes = f" in vectors of {tensor.lanes}" * (tensor.lanes != 1)
        raise ArgumentError(f"{name} holds {element}{lanes}; through DLPack, the types are {', '.join(TYPES)}")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    if not tensor.strides:
        return dtype.numpy, shape, _row_major_strides(shape, dtype.size)
    return dtype.numpy, shape, tuple(dtype.size * tensor.strides[axis] for axis in range(tensor.ndim))
