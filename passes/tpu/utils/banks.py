"""Divides the scratchpad's physical banks among the virtual banks of one layer, by need."""

from collections import Counter
from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import ModuleOp

from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import SCRATCHPAD_BANKS, Bank
from accy.support.rounding import ceil_div

# The virtual banks in address order, each with the physical bank that it starts on if the others leave it room.
# Layers that fit these shares all agree, so that one's first loads take no port from the layer before it.
HOMES = {Bank.RESIDENT: 0, Bank.TEMP0: 0, Bank.TEMP1: 1, Bank.RESULT: 2, Bank.OPERAND: 3, Bank.LHS: 4, Bank.RHS: 6}


def resident_bytes(module: ModuleOp) -> int:
    """How much of the scratchpad, from its start, the values that are kept between layers take."""
    return needs_of(op for op in module.ops if isinstance(op, ops.Buffer))[Bank.RESIDENT]


def needs_of(buffers: Iterable[ops.Buffer], resident: int = 0) -> Counter[Bank]:
    """The bytes that `buffers` take in each bank, beside the first `resident` bytes of the resident bank."""
    needs = Counter({Bank.RESIDENT: resident})
    for storage in (buffer.record for buffer in buffers):
        if storage.bank is Bank.RESIDENT and storage.address is not None:
            needs[storage.bank] = max(needs[storage.bank], storage.address + storage.footprint)
        else:
            needs[storage.bank] += storage.footprint
    return needs


def spare_banks(needs: Mapping[Bank, int], hardware: Hardware) -> int:
    """How many physical banks are left when each virtual bank has its `needs`. Negative if those do not fit."""
    spare, size, reach = SCRATCHPAD_BANKS, hardware.bank_bytes, hardware.reach_bytes
    for bank, need in needs.items():
        if need and bank in HOMES:
            spare -= ceil_div(need, size) if need <= reach else SCRATCHPAD_BANKS + 1
    return spare


def within_shares(needs: Mapping[Bank, int], hardware: Hardware) -> bool:
    """Whether no virtual bank needs more than its usual share."""
    return all(need <= hardware.bytes_in(bank) for bank, need in needs.items() if bank in HOMES)


def divide(needs: Mapping[Bank, int], hardware: Hardware) -> dict[Bank, range]:
    """The addresses of each virtual bank, for `needs` that fit. One that outgrows its share takes from those below."""
    counts = {bank: ceil_div(needs.get(bank, 0), hardware.bank_bytes) for bank in HOMES}
    ranges, below, end = {}, sum(counts.values()), SCRATCHPAD_BANKS
    for bank, home in reversed(HOMES.items()):
        below -= counts[bank]
        start = max(below, min(home, end - counts[bank]))
        ranges[bank] = range(start * hardware.bank_bytes, end * hardware.bank_bytes)[: hardware.reach_bytes]
        end = start
    return ranges
