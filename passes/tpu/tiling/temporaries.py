"""Allocates the temporaries that carry values from one pass of an epilogue to later ones."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from accy.dialects.tpu.dag import Kind, Node
from accy.dialects.tpu.isa import Bank
from accy.passes.tpu.tiling.packing import Domain, Packing


class Slot(NamedTuple):
    """Room for a tile of 32-bit values. Values of one domain take turns in it."""

    bank: Bank
    domain: Domain
    # Whether it also has room for the partial sums from which its value is made.
    partial_sums: bool = False
    # Tells it from other slots that are alike.
    number: int = 0


def allocate(
    nodes: Sequence[Node], packing: Packing, banks: Sequence[Bank], *, in_accumulators: bool
) -> dict[int, Slot]:
    """A slot for each value that a pass leaves, and first for the source if it is `in_accumulators`.

    This is a linear scan, in which a pass may overwrite what it reads for the last time. Two full-sized values that one
    pass reads would take turns at a bank's port, so those are spread over `banks`. Smaller ones go to the accumulators.
    """
    passes, domains = packing
    last_reads = {value: number for number, each in enumerate(passes) for value in each.inputs}
    read_with = defaultdict[int, list[int]](list)
    for each in passes:
        for value in each.inputs:
            read_with[value] += each.inputs
    sources = [at for at, node in enumerate(nodes) if node.op is Kind.SOURCE and in_accumulators]
    slots = {source: Slot(Bank.ACCUMULATOR, domains[source]) for source in sources}
    # The value in each slot, or None if the slot is free.
    holders: dict[Slot, int | None] = {slot: value for value, slot in slots.items()}
    full_rank = max(map(len, domains))

    def release(number: int) -> None:
        holders.update(
            {slot: None for slot, value in holders.items() if value is None or last_reads.get(value, -1) <= number}
        )

    def drawbacks(slot: Slot, value: int) -> tuple[int, bool, int]:
        rivals = sum(slots.get(other, ())[:2] == slot[:2] for other in read_with[value])
        return rivals, slot not in holders, sum(other[:2] == slot[:2] for other in holders)

    for number, (root, *_) in enumerate(passes):
        if nodes[root].op is Kind.WRITE:
            continue
        # A float sum takes several instructions, so it cannot overwrite its arguments.
        partial_sums = nodes[root].op is Kind.ROW_FSUM
        release(number - partial_sums)
        options = []
        for bank in banks if len(domains[root]) == full_rank else [Bank.ACCUMULATOR]:
            fresh = Slot(bank, domains[root], partial_sums, len(holders))
            options += [*(slot for slot, value in holders.items() if value is None and slot[:3] == fresh[:3]), fresh]
        slots[root] = slot = min(options, key=lambda option: drawbacks(option, root))
        holders[slot] = root
    return slots
