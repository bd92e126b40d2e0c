"""Tensor maps: the rules of `cuTensorMapEncodeTiled`, and the boxes that a map reads and writes in global memory."""

from math import prod

import numpy as np

from accy.backends.cuda.emulator.epochs import BULK_STAMP, chunk
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.floats import nearest_tf32
from accy.backends.cuda.emulator.lanes import Values
from accy.backends.cuda.emulator.memory import ArgumentMemory
from accy.backends.cuda.machine import Bytes, TensorMap

ELEMENT_BYTES = {"u8": 1, "i32": 4, "f16": 2, "bf16": 2, "f32": 4, "tf32": 4}


def swizzled(addresses: Values, span: int) -> Values:
    """Swizzles shared-memory addresses, wherever the tile starts: the bits from 7 up are XORed into those from 4 up."""
    return addresses ^ ((addresses >> 3) & (span - 16)) if span else addresses


def row_bytes(tensor_map: TensorMap) -> int:
    return tensor_map.shape[0] * ELEMENT_BYTES[tensor_map.dtype]


def validate(tensor_map: TensorMap) -> None:
    memory, dtype, shape, strides, box, swizzle = tensor_map

    def require(holds: bool, rule: str) -> None:
        if not holds:
            raise Fault("bad tensor map", f"{rule}: {tensor_map}")

    require(dtype in ELEMENT_BYTES, "the type is unknown")
    require(1 <= len(shape) <= 5, "there must be 1 to 5 axes")
    require(len(box) == len(shape) == len(strides) + 1, "the shape, strides and box disagree on the number of axes")
    require(memory.address % 16 == 0, "the address must be a multiple of 16")
    require(all(1 <= extent <= 1 << 32 for extent in shape), "an axis must have 1 to 2^32 elements")
    require(
        all(0 <= step < 1 << 40 and step % 16 == 0 for step in strides), "a stride must be a multiple of 16 below 2^40"
    )
    require(all(1 <= extent <= 256 for extent in box), "a side of the box must have 1 to 256 elements")
    box_row = box[0] * ELEMENT_BYTES[dtype]
    require(box_row % 16 == 0, "a row of the box must be a multiple of 16 bytes")
    require(swizzle in (0, 32, 64, 128), "the swizzle must be 0, 32, 64 or 128")
    require(not swizzle or box_row <= swizzle, "a row of the box must not exceed the swizzle")
    # The driver takes these, but the manual does not say where their rows go.
    require(box_row >= swizzle, "the emulator has no layout for rows shorter than the swizzle")
    reach = row_bytes(tensor_map) + sum((extent - 1) * step for extent, step in zip(shape[1:], strides, strict=True))
    require(reach <= memory.size, f"the tensor spans {reach} bytes, which is more than its memory")


class Tensor:
    """The global memory behind a tensor map. Here the innermost axis comes last, and counts bytes."""

    def __init__(self, tensor_map: TensorMap, memory: ArgumentMemory) -> None:
        self.rank, self.swizzle, self._element = (
            len(tensor_map.shape),
            tensor_map.swizzle,
            ELEMENT_BYTES[tensor_map.dtype],
        )
        self._shape = (*tensor_map.shape[:0:-1], row_bytes(tensor_map))
        self._box = (*tensor_map.box[:0:-1], tensor_map.box[0] * self._element)
        self._strides = (*tensor_map.strides[::-1], 1)
        self.box_bytes, self._is_tf32 = prod(self._box), tensor_map.dtype == "tf32"
        holder = memory.holding(*tensor_map.memory)
        assert holder
        self._memory, self._offset = holder.memory, tensor_map.memory.address - holder.origin
        self._bytes: Bytes = np.ndarray(self._shape, np.uint8, self._memory.data, self._offset, self._strides)

    def _overlap(self, coordinates: list[int]) -> tuple[list[slice], list[slice]]:
        """The intersection of the tensor and a box, as slices of the tensor and as slices of the box."""
        starts = (*coordinates[:0:-1], coordinates[0] * self._element)
        if starts[-1] % 16:
            raise Fault("misaligned", f"the box starts {starts[-1]} bytes into a row, which is no multiple of 16")
        in_tensor, in_box = [], []
        for start, side, extent in zip(starts, self._box, self._shape, strict=True):
            low = max(start, 0)
            high = max(min(start + side, extent), low)
            in_tensor.append(slice(low, high))
            in_box.append(slice(low - start, high - start))
        return in_tensor, in_box

    def _cell_offsets(self, part: list[slice]) -> Values:
        offsets: Values = np.array(self._offset)
        for axis, stride in zip(part[:-1], self._strides, strict=False):
            offsets = np.add.outer(offsets, np.arange(axis.start, axis.stop) * stride)
        offsets = np.add.outer(offsets, np.arange(part[-1].start, part[-1].stop, self._memory.granularity))
        return offsets.ravel()

    def load(self, coordinates: list[int]) -> Values:
        """Reads a box, as an array of 16-byte units."""
        in_tensor, in_box = self._overlap(coordinates)
        self._memory.load_bulk((self, *coordinates), lambda: self._cell_offsets(in_tensor))
        box = np.zeros(self._box, np.uint8)
        box[tuple(in_box)] = self._bytes[tuple(in_tensor)]
        return (nearest_tf32(box.view(np.uint32)) if self._is_tf32 else box).ravel().view(chunk(16))

    def overruns(self, coordinates: list[int]) -> bool:
        """True if a stored box covers the end of a row whose length is not a multiple of 16 bytes."""
        return self._shape[-1] % 16 != 0 and 0 < self._shape[-1] - coordinates[0] * self._element < self._box[-1]

    def store(self, coordinates: list[int], units: Values) -> None:
        if self._is_tf32:
            raise Fault("unsupported", "a store through a TFLOAT32 tensor map, whose rounding is not documented")
        if min(coordinates) < 0:
            raise Fault("out of bounds", f"a box that is stored cannot start before the tensor, as at {coordinates}")
        in_tensor, in_box = self._overlap(coordinates)
        values = units.view(np.uint8).reshape(self._box)[tuple(in_box)].ravel().view(chunk(self._memory.granularity))
        try:
            self._memory.store(self._cell_offsets(in_tensor), values, np.full(len(values), BULK_STAMP))
        except Fault as fault:
            raise Fault(fault.kind, fault.reason) from None
