"""The parameters of the core, which `--hw` sets, and the sizes that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from accy.dialects.parameters import PORT_VALUES, Parameters
from accy.dialects.simt.isa import READ_ONLY


@dataclass(frozen=True)
class Hardware(Parameters):
    legal: ClassVar[dict[str, Sequence[int]]] = {
        "lanes": (4, 8, 16, 32),
        "warps": range(1, 33),
        "registers": range(12, 65),
        "shared_kib": range(1, 257),
    } | PORT_VALUES
    lanes: int = 16
    warps: int = 16
    registers: int = 32
    shared_kib: int = 16

    @property
    def threads(self) -> int:
        """How many can be resident at once, and so the most in a block."""
        return self.lanes * self.warps

    @property
    def shared_bytes(self) -> int:
        return 1024 * self.shared_kib

    @property
    def writable_registers(self) -> list[int]:
        return [register for register in range(self.registers) if register not in READ_ONLY]
