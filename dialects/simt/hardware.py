"""The parameters of the core, which `--hw` sets, and the sizes that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from accy.dialects.kernel.device import Device
from accy.dialects.simt.isa import CODE_SLOTS, INSTRUCTION_BYTES, LOADS_PER_TURN, QUEUE_DEPTH, READ_ONLY, VIRTUAL
from accy.support.rounding import next_power_of_two

# A lane's multipliers: the dot product's four, the ALU's, the float unit's and the requantiser's.
LANE_MULTIPLIERS = 7
# Each operand is read from its own copy of the register file.
REGISTER_COPIES = 3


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

    @property
    def multipliers(self) -> int:
        """The number of multipliers in the RTL, of any width."""
        return self.lanes * LANE_MULTIPLIERS

    @property
    def memory_bits(self) -> int:
        """The bits of storage in the RTL's SRAMs and FIFOs."""
        srams = REGISTER_COPIES * 4 * self.threads * self.registers + self.shared_bytes + CODE_SLOTS * INSTRUCTION_BYTES
        # The FIFOs of hw/gpu. Most entries have a word and a mask bit for each lane.
        row = 33 * self.lanes
        loads, stores = QUEUE_DEPTH * (10 + row), QUEUE_DEPTH * (3 + 32 * self.lanes + row)
        beats = self.outstanding * (11 + self.lanes * self.bus_bytes.bit_length())
        loaded_rows = next_power_of_two(self.warps * LOADS_PER_TURN) * (6 + row)
        return 8 * srams + loads + stores + beats + loaded_rows
