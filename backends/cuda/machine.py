"""The interface that a GPU and the emulator share.

It mirrors NVIDIA's driver API, and knows nothing of the compiler.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

Bytes = NDArray[np.uint8]
# Each machine has its own type of loaded module, which callers only pass back to it.
LoadedModule = TypeVar("LoadedModule", default=object)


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
    # Byte strides of all axes but the innermost.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    # 32, 64 or 128 bytes, or 0 for none.
    swizzle: int


class Call(NamedTuple):
    """One kernel launch. The grid, the CTA and the cluster are one-dimensional."""

    entry: str
    blocks: int
    threads: int
    arguments: Sequence[Pointer | TensorMap | int]
    # Dynamic shared memory per CTA.
    shared_bytes: int = 0
    cluster: int = 1


class Machine(Protocol[LoadedModule]):
    name: str
    # The compute capability: 90 for 9.0.
    sm: int

    def require_usable(self) -> None:
        """Raise an `Error` if this process cannot use the machine, as a forked one cannot use its parent's GPU."""

    def allocate(self, size: int) -> int:
        """Allocates uninitialised device memory, and returns its address, which is a multiple of 256."""

    def free(self, address: int) -> None: ...

    def write(self, address: int, data: Bytes) -> None: ...

    def read(self, address: int, size: int) -> Bytes: ...

    def load(self, ptx: str) -> LoadedModule:
        """Loads a PTX module, which stays loaded as long as something refers to it."""

    def resident_clusters(self, module: LoadedModule, call: Call) -> int:
        """How many of the call's clusters can be resident at once."""

    def run(self, module: LoadedModule, calls: Sequence[Call]) -> list[float] | None:
        """Runs the calls in order, and waits for them. A GPU returns the seconds of each, and the emulator None."""
