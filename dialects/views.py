"""Strided views: how a kernel, on any target, finds its elements in a buffer."""

from dataclasses import dataclass

from accy.dialects.tiny.base import require
from accy.support.dtypes import DType, Shape


@dataclass(frozen=True)
class View:
    """Elements in the kernel's operand number `buffer`, with a stride in bytes for each axis.

    The strides and the offset of i4 count elements, of which a byte holds two, the earlier in its low half.
    """

    buffer: int
    dtype: DType
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def effective_strides(self) -> tuple[int, ...]:
        """The distance in memory of one step along each axis. A subclass may add to `strides`."""
        return self.strides

    def require_inside(self, shape: Shape, room: int) -> None:
        """Verify that the view stays inside a buffer of size `room`, which is in the unit of the strides."""
        require(len(self.strides) == len(shape), f"needs {len(shape)} strides, not {len(self.strides)}")
        reaches = [(size - 1) * stride for size, stride in zip(shape, self.strides, strict=True)]
        first, last = (self.offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
        require(first >= 0 and last + self.dtype.size <= room, "reaches outside its buffer")
