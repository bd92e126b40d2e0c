"""Reads a DLPack capsule. NumPy's own reader takes neither bf16 nor a GPU's memory."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from accy.ops.problems import ArgumentError
from accy.support.dtypes import Array, DType

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
# Where our kernels run. The producer makes it wait for whatever still writes the tensor.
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


class Borrowed(NamedTuple):
    # If it is a GPU's memory, this only says where the elements are, and must never be read.
    array: Array
    gpu: int | None


def borrow(producer: Any, name: str) -> Borrowed:
    """The array keeps the capsule unconsumed, so the producer's own destructor gives the tensor back."""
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
    return Borrowed(_array(tensor, capsule, name, is_read_only=is_read_only), gpu)


def _exported(producer: Any, settings: dict[str, int]) -> Any:
    try:
        return producer.__dlpack__(max_version=VERSION, **settings)
    except TypeError:
        return producer.__dlpack__(**settings)


def _array(tensor: _Tensor, capsule: Any, name: str, *, is_read_only: bool) -> Array:
    element = f"{KINDS[tensor.code]}{tensor.bits}" if tensor.code in KINDS else f"DLPack's type {tensor.code}"
    if (dtype := TYPES.get(element)) is None or tensor.lanes != 1:
        lanes = f" in vectors of {tensor.lanes}" * (tensor.lanes != 1)
        raise ArgumentError(f"{name} holds {element}{lanes}; through DLPack, the types are {', '.join(TYPES)}")
    if 0 in (shape := tuple(tensor.shape[axis] for axis in range(tensor.ndim))):
        return np.empty(shape, dtype.numpy)
    interface = {
        "version": 3,
        "typestr": f"|V{dtype.size}",
        "shape": shape,
        "strides": tuple(dtype.size * tensor.strides[axis] for axis in range(len(shape))) if tensor.strides else None,
        "data": ((tensor.data or 0) + tensor.byte_offset, is_read_only),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, capsule=capsule)).view(dtype.numpy)
