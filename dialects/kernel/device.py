"""What the kernel passes may know about a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from accy.dialects.parameters import PORT_VALUES, Parameters
from accy.support.rounding import ceil_div


@dataclass(frozen=True)
class Device(Parameters):
    legal: ClassVar[dict[str, Sequence[int]]] = {
        "lanes": (4, 8, 16, 32, 64),
        "warps": range(1, 65),
        "registers": range(12, 257),
        "shared_kib": range(1, 257),
    } | PORT_VALUES
    lanes: int = 16
    warps: int = 16
    registers: int = 32
    shared_kib: int = 16
    # Where the module runs unless the user says otherwise.
    target: str = "gpu"
    # A CUDA compute capability, such as 90 for 9.0, or 0 for any other device.
    sm: int = 0

    @property
    def row_bytes(self) -> int:
        """The alignment of a row of weights: a word, or what a CUDA tensor map needs."""
        return 16 if self.sm else 4

    @property
    def threads(self) -> int:
        """How many threads can be resident at once, which is also the limit for one block."""
        return self.lanes * self.warps

    @property
    def shared_bytes(self) -> int:
        return 1024 * self.shared_kib

    def block_warps(self, threads: int) -> int:
        return ceil_div(threads, self.lanes)

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """The occupancy: how many blocks of this size run at once."""
        by_warps = self.warps // self.block_warps(threads)
        return min(by_warps, self.shared_bytes // shared_bytes) if shared_bytes else by_warps
