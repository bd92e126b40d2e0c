"""What runs PTX: a GPU or the emulator. Both take what NVIDIA's driver takes, and know nothing of the compiler."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


class Pointer(NamedTuple):
    """An address, as a kernel's argument. The emulator lets the kernel reach only `size` bytes from there."""

    address: int
    size: int


class TensorMap(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled`, innermost axis first. Elements outside the tensor read as zero."""

    memory: Pointer
    # u8, i32, f16, bf16 or f32; or tf32, for f32 elements that a load rounds to the nearest tf32.
    dtype: str
    shape: tuple[int, ...]
    # In bytes, of all axes but the innermost.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    # 32, 64 or 128 bytes, or 0 for none.
    swizzle: int


class Call(NamedTuple):
    """One launch. The grid, its blocks and its clusters have one axis."""

    entry: str
    blocks: int
    threads: int
    arguments: Sequence[Pointer | TensorMap | int]
    # Of dynamic shared memory.
    shared_bytes: int = 0
    cluster: int = 1


class Machine(Protocol):
    name: str
    # The compute capability: 90 for 9.0.
    sm: int

    def require_usable(self) -> None:
        """Raise an `Error` if this process cannot use the machine, as a forked one cannot use its parent's GPU."""

    def allocate(self, size: int) -> int:
        """The address, a multiple of 256, of memory with any contents."""

    def free(self, address: int) -> None: ...

    def write(self, address: int, data: Bytes) -> None: ...

    def read(self, address: int, size: int) -> Bytes: ...

    def load(self, ptx: str) -> Any:
        """A module, which lasts as long as something refers to it."""

    def resident_clusters(self, module: Any, call: Call) -> int:
        """How many of the call's clusters run at once."""

    def run(self, module: Any, calls: Sequence[Call]) -> list[float] | None:
        """One after another, to their end. A GPU gives the seconds of each."""
