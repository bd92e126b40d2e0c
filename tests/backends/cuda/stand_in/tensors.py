"""A DLPack producer whose tensors are in a stand-in card's memory."""

import ctypes
import struct

import numpy as np

CUDA = 2
TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
NAME = b"dltensor"


class CudaTensor:
    """A device copy of `array`, which must start its own memory. It knows only DLPack's unversioned protocol."""

    def __init__(self, driver, array, device=0, offset=0):
        self.card, self.device, self.offset, self.streams = driver.cards[device], device, offset, []
        self.like, self.memory = array, (array if array.base is None else array.base)
        self.start = self.card.allocate(offset + self.memory.nbytes)
        self.address = self.start + offset
        self.card.emulator.write(self.address, np.frombuffer(self.memory.tobytes(), np.uint8))

    def fetched(self):
        data = self.card.emulator.read(self.address, self.memory.nbytes)
        return np.ndarray(self.like.shape, self.like.dtype, data, strides=self.like.strides)

    def __dlpack_device__(self):
        return CUDA, self.device

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        like = self.like
        self.axes = np.array([like.shape, np.array(like.strides) // like.itemsize], np.int64)
        element = TYPE_CODES[like.dtype.name.rstrip("0123456789")], 8 * like.itemsize, 1
        axes = (row.ctypes.data for row in self.axes)
        fields = struct.pack(
            "PiiiBBHPPQPP", self.start, CUDA, self.device, like.ndim, *element, *axes, self.offset, 0, 0
        )
        self.exported = ctypes.create_string_buffer(fields)
        return _capsule(self.exported, NAME, None)
