"""The parameters of the core, which `--hw` sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from accy.dialects.kernel.device import Device
from accy.dialects.simt.isa import READ_ONLY, VIRTUAL


@dataclass(frozen=True)
class Hardware(Device):
    legal: ClassVar[dict[str, Sequence[int]]] = Device.legal | {
        "lanes": (4, 8, 16, 32),
        "warps": range(1, 33),
        "registers": range(12, VIRTUAL + 1),
    }

    @property
    def writable_registers(self) -> list[int]:
        return [register for register in range(self.registers) if register not in READ_ONLY]
