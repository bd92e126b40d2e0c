"""Liveness analysis of registers. Writes are masked by lane, so one thread's control flow is enough."""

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
    """Each instruction's live-out set, as bits: the registers that may be read before they are next written."""
    targets = isa.branch_targets(code)
    # A thread that fails an `if` goes on after its `else`, and one that reaches an `else` goes to the `end`.
    jumps = {
        index: target + (code[target].form.kind is Kind.ELSE) * (target > index) for index, target in targets.items()
    }
    reads = [isa.bit_set(each.reads) & ~READ_ONLY for each in code]
    keeps = [-1 if each.written is None else ~(1 << each.written) for each in code]
    live_in, live_out = [0] * (len(code) + 1), [0] * len(code)
    changed = True
    while changed:
        changed = False
        for index in reversed(range(len(code))):
            live = live_in[index + 1]
            if index in jumps:
                live = live_in[jumps[index]] | (0 if code[index].form.kind is Kind.ELSE else live)
            changed |= live != live_out[index]
            live_out[index], live_in[index] = live, live & keeps[index] | reads[index]
    return live_out


def pressures(code: Sequence[Instruction]) -> list[int]:
    return [live.bit_count() for live in live_after(code)]


def without_dead(lines: Sequence[Line]) -> list[Line]:
    """Dead-code elimination: `lines` without the instructions that no store or branch depends on."""
    sources: dict[int | None, list[int]] = {}
    for instruction, _ in lines:
        sources.setdefault(instruction.written, []).extend(instruction.reads)
    needed: set[int | None] = set()
    worklist: list[int | None] = [None]
    while worklist:
        if (register := worklist.pop()) not in needed:
            needed.add(register)
            worklist += sources.get(register, ())
    return [line for line in lines if line.instruction.written in needed]


def loop_depths(code: Sequence[Instruction]) -> list[int]:
    depths, depth = [], 0
    for instruction in code:
        depths.append(depth)
        depth += {Kind.LOOP: 1, Kind.WHILE: -1}.get(instruction.form.kind, 0)
    return depths
