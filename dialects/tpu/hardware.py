"""The parameters of the core, which `--hw` sets, and the sizes that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from accy.dialects.parameters import PORT_VALUES, Parameters
from accy.dialects.tpu import isa
from accy.dialects.tpu.encoding import queued_bits
from accy.dialects.tpu.isa import Bank
from accy.support.diagnostics import UsageError
from accy.support.limits import DEVICE_BYTES
from accy.support.rounding import next_power_of_two

# The virtual banks whose usual share is two physical banks, not one.
DOUBLE_SHARES = Bank.RESIDENT, Bank.LHS, Bank.RHS
# A lane multiplies in 16-bit parts: four to scale, four in its multiply-add, and two in its function unit.
LANE_MULTIPLIERS = 10
# The sequencer has one multiplier for each on-chip address stream. Its 32-bit stream takes three, as does the load
# unit's product of an index and a pitch.
ADDRESS_MULTIPLIERS = len(isa.STREAM_BITS) - 1 + 2 * 3
# The widths of queue entries in hw/tpu: a job's tickets, word address, axis count and trip counts, and a load's and a
# store's beat in flight.
JOB_ENTRY_BITS = 132 + 32 + 3 + 16 * isa.MAX_AXES
BEAT_ENTRY_BITS = 57 + 1


@dataclass(frozen=True)
class Hardware(Parameters):
    legal: ClassVar[dict[str, Sequence[int]]] = {
        "array": (4, 8, 16, 32),
        "scratchpad_kib": range(4, 4097),
        "accumulator_kib": range(1, 1025),
        "depthwise": (0, 1),
        "vector_cycles": (1, 2, 4),
        "vector_ports": (1, 2, 3),
    } | PORT_VALUES
    array: int = 16
    scratchpad_kib: int = 256
    accumulator_kib: int = 32
    depthwise: int = 1
    vector_cycles: int = 1
    vector_ports: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bytes_in(Bank.RHS) < self.array * self.wide_bytes:
            raise UsageError(
                f"array={self.array} needs scratchpad_kib of at least {self.array**2 // 64}, "
                "to hold one tile of i32 weights"
            )

    @property
    def wide_bytes(self) -> int:
        """The size of one vector of 32-bit lanes."""
        return 4 * self.array

    @property
    def line_bytes(self) -> int:
        """The width of a scratchpad bank. Every buffer starts on a line."""
        return max(self.wide_bytes, self.bus_bytes)

    @cached_property
    def bank_bytes(self) -> int:
        """The size of one of the scratchpad's banks."""
        return 1024 * self.scratchpad_kib // isa.SCRATCHPAD_BANKS

    @cached_property
    def reach_bytes(self) -> int:
        """The most bytes, in whole banks, that one address stream can reach in the scratchpad."""
        return self.bank_bytes * min(isa.SCRATCHPAD_BANKS, (1 << isa.STREAM_BITS["a"]) // self.bank_bytes)

    def banks_of(self, address: int, size: int) -> range:
        """The physical banks that hold `size` bytes at a scratchpad address."""
        return range(address // self.bank_bytes, (address + size - 1) // self.bank_bytes + 1)

    @property
    def resident_bytes(self) -> int:
        """The most that values kept between layers may take, so that every layer's smallest tiles fit beside them."""
        weights_need_two_banks = self.array * self.wide_bytes > self.bank_bytes
        return self.bytes_in(Bank.RESIDENT) - weights_need_two_banks * self.bank_bytes

    @property
    def operand_lines(self) -> int:
        return self.bytes_in(Bank.OPERAND) // self.line_bytes

    @property
    def multipliers(self) -> int:
        """The number of multipliers in the RTL, of any width."""
        return self.array**2 + self.array // self.vector_cycles * LANE_MULTIPLIERS + ADDRESS_MULTIPLIERS

    @property
    def memory_bits(self) -> int:
        """The number of bits in the RTL's SRAMs and FIFOs."""
        banks = 1024 * (self.scratchpad_kib + self.accumulator_kib) + 2 * isa.PAGE_WORDS * isa.WORD_BYTES
        banks += self.array * isa.TABLE_BYTES
        jobs = sum(JOB_ENTRY_BITS + body + (isa.MAX_AXES + 1) * streams for body, streams in map(queued_bits, isa.Unit))
        # The load unit and the store unit each have a copy of the index bank.
        transfers = 2 * 8 * isa.INDEX_BYTES + isa.STORE_QUEUE_DEPTH * (33 + 9 * self.bus_bytes)
        return 8 * banks + transfers + isa.QUEUE_DEPTH * jobs + self.outstanding * BEAT_ENTRY_BITS

    def issue_cycles(self, job: isa.Job) -> int:
        """The cycles for which `job` issues on this core, where each vector step takes `vector_cycles`."""
        steps = math.prod(job.counts) if isinstance(job, isa.Vector) else 0
        return job.issue_cycles(self.array) + steps * (self.vector_cycles - 1)

    def bytes_in(self, bank: Bank) -> int:
        """The capacity of a bank, or the usual share of a virtual one. The accumulators are two banks of this size."""
        if bank is Bank.MEMORY:
            return DEVICE_BYTES
        if bank is Bank.INDEX:
            return isa.INDEX_BYTES
        if bank is Bank.ACCUMULATOR:
            return self.accumulator_kib * 512
        return self.bank_bytes * (2 if bank in DOUBLE_SHARES else 1)

    def capacity(self, bank: Bank) -> int:
        """The size of a bank's address space. The virtual banks share the scratchpad's."""
        if bank.is_virtual:
            return 1024 * self.scratchpad_kib
        return self.bytes_in(bank) * (2 if bank is Bank.ACCUMULATOR else 1)

    def row_pitch(self, row_bytes: int) -> int:
        """The smallest padded row size at which no row spans more bus beats than it must."""
        if row_bytes < self.bus_bytes:
            return next_power_of_two(row_bytes)
        return row_bytes + -row_bytes % self.bus_bytes


# The core that `make fpga` places and routes on an LFE5U-85F.
FPGA = Hardware(array=8, scratchpad_kib=128, bus_bytes=8, vector_cycles=4, vector_ports=1)
