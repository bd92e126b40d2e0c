"""Which registers hold a value that is still needed. Writes are masked, so one thread's paths tell all."""

from collections.abc import Iterator, Sequence

from accy.dialects.simt import isa
from accy.dialects.simt.isa import Instruction, Kind

READ_ONLY = isa.bit_set(isa.READ_ONLY)


def members(registers: int) -> Iterator[int]:
    while registers:
        lowest = registers & -registers
        yield lowest.bit_length() - 1
        registers ^= lowest


def live_after(code: Sequence[Instruction]) -> list[int]:
    """For each instruction, a bit set of the registers that may be read before they are next written."""
    targets = isa.branch_targets(code)
    # A thread that fails an `if` goes on after its `else`, and one that reaches an `else` goes to the `end`.
    jumps = {
        index: target + (code[target].form.kind is Kind.ELSE) * (target > index) for index, target in targets.items()
    }
    reads = [isa.bit_set(each.reads) & ~READ_ONLY for each in code]
    keeps = [-1 if each.written is None else ~(1 << each.written) for each in code]
    before, after = [0] * (len(code) + 1), [0] * len(code)
    changed = True
    while changed:
        changed = False
        for index in reversed(range(len(code))):
            live = before[index + 1]
            if index in jumps:
                live = before[jumps[index]] | (0 if code[index].form.kind is Kind.ELSE else live)
            changed |= live != after[index]
            after[index], before[index] = live, live & keeps[index] | reads[index]
    return after


def loop_depths(code: Sequence[Instruction]) -> list[int]:
    depths, depth = [], 0
    for instruction in code:
        depths.append(depth)
        depth += {Kind.LOOP: 1, Kind.WHILE: -1}.get(instruction.form.kind, 0)
    return depths
