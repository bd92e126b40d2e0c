"""Divides the scratchpad's physical banks among the virtual banks of one layer, by need."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import SCRATCHPAD_BANKS, Bank
from accy.support.rounding import ceil_div

# The virtual banks in address order, each with the physical bank that it starts on if the others leave it room.
# Layers that fit these shares all agree, so that one's first loads take no port from the layer before it.
HOMES = {Bank.RESIDENT: 0, Bank.TEMP0: 0, Bank.TEMP1: 1, Bank.RESULT: 2, Bank.OPERAND: 3, Bank.LHS: 4, Bank.RHS: 6}


def lifetimes(steps: Sequence[Operation]) -> dict[ops.Buffer, range]:
    """For each buffer outside the kernels or layers of `steps`, their indices from its first user to its last."""
    lives: dict[ops.Buffer, range] = {}
    for index, step in enumerate(steps):
        for buffer in map(ops.buffer_of, dict.fromkeys(operand for op in step.walk() for operand in op.operands)):
            if buffer.parent is step.parent:
                lives[buffer] = range(lives[buffer].start if buffer in lives else index, index + 1)
    return lives


def resident_bytes(module: ModuleOp) -> dict[Operation, int]:
    """For each kernel and layer, how much of the scratchpad, from its start, the values that are live there take."""
    steps = [op for op in module.ops if isinstance(op, ops.KernelOp | ops.Layer)]
    ends = [0] * len(steps)
    for buffer, life in lifetimes(steps).items():
        if buffer.record.bank is Bank.RESIDENT:
            end = needs_of([buffer])[Bank.RESIDENT]
            ends[life.start : life.stop] = (max(end, each) for each in ends[life.start : life.stop])
    return dict(zip(steps, ends, strict=True))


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
    """Whether no virtual bank of tiles needs more than its usual share. The resident one has what those leave."""
    return all(needs.get(bank, 0) <= hardware.bytes_in(bank) for bank in HOMES if bank is not Bank.RESIDENT)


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
