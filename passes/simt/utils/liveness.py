"""Which registers hold a value that is still needed. Writes are masked, so one thread's paths tell all."""

from collections.abc import Iterator, Sequence

from accy.dialects.simt import isa
from accy.dialects.simt.isa import Instruction, Kind
from accy.dialects.simt.ops import Line

READ_ONLY = isa.bit_set(isa.READ_ONLY)
# How much more often an instruction is taken to run for each loop around it.
LOOP_WEIGHT = 8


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


def pressures(code: Sequence[Instruction]) -> list[int]:
    return [live.bit_count() for live in live_after(code)]


def without_dead(lines: Sequence[Line]) -> list[Line]:
    """Without the instructions whose results no store or branch depends on."""
    sources: dict[int | None, list[int]] = {}
    for instruction, _ in lines:
        sources.setdefault(instruction.written, []).extend(instruction.reads)
    needed: set[int | None] = set()
    waiting: list[int | None] = [None]
    while waiting:
        if (register := waiting.pop()) not in needed:
            needed.add(register)
            waiting += sources.get(register, ())
    return [line for line in lines if line.instruction.written in needed]


def loop_depths(code: Sequence[Instruction]) -> list[int]:
    depths, depth = [], 0
    for instruction in code:
        depths.append(depth)
        depth += {Kind.LOOP: 1, Kind.WHILE: -1}.get(instruction.form.kind, 0)
    return depths
