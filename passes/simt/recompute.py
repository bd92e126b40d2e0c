"""Rematerialisation, which lowers register pressure before allocation."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from itertools import count

from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import QUEUE_DEPTH, READ_ONLY, VIRTUAL, Instruction, Kind, Mode, Opcode
from accy.dialects.simt.ops import Header, Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.basic_blocks import PreAllocationPass, basic_blocks, code_of
from accy.passes.simt.utils.liveness import LOOP_WEIGHT, live_after, loop_depths, members, without_dead

fired = Rewrites("simt-recompute", "value", "constant")

LONGEST_SLICE = 14


@dataclass(frozen=True)
class Recompute(PreAllocationPass):
    """Under register pressure, rematerialise values from the thread's ids instead of keeping them live.

    A load counts as needing a few more registers, so that loads can be batched. Within a basic block, constants give
    up their registers too, and are moved into new ones when they are next needed.
    """

    name = "simt-recompute"

    def rewrite(self, lines: list[Line], header: Header, hardware: Hardware) -> list[Line]:
        while (register := _candidate(code_of(lines), len(hardware.writable_registers))) is not None:
            fired("value")
            lines = without_dead(_rematerialised(lines, register))
        return _with_constants_evicted(lines, len(hardware.writable_registers))


def _slices(code: list[Instruction]) -> dict[int, list[Instruction]]:
    """The backward slice of each value that depends on the thread's ids alone: the instructions that compute it."""
    writes = Counter(each.written for each in code)
    slices: dict[int, list[Instruction]] = {register: [] for register in READ_ONLY}
    for each in code:
        if each.is_arithmetic and each.d >= VIRTUAL and writes[each.d] == 1 and slices.keys() >= set(each.reads):
            steps = [*dict.fromkeys(step for register in each.reads for step in slices[register]), each]
            if len(steps) <= LONGEST_SLICE:
                slices[each.d] = steps
    return slices


def _block_numbers(code: list[Instruction]) -> list[int]:
    """The number of each instruction's basic block. A branch belongs to the block that it ends."""
    ends = [index + 1 for index in sorted(set(range(len(code))).difference(*basic_blocks(code)))]
    return [bisect_right(ends, index) for index in range(len(code))]


def _candidate(code: list[Instruction], available: int) -> int | None:
    """The cheapest value to rematerialise, at the first point of excess pressure where there is a candidate."""
    live, depths, blocks = live_after(code), loop_depths(code), _block_numbers(code)
    over_pressure = [
        index
        for index, each in enumerate(code)
        if live[index].bit_count() + (QUEUE_DEPTH - 1) * (each.form.kind is Kind.LOAD) > available
    ]
    if not over_pressure:
        return None
    slices, defined_in = _slices(code), {each.written: blocks[index] for index, each in enumerate(code)}
    # The index of each value's first read in each basic block.
    reads: dict[int, dict[int, int]] = defaultdict(dict)
    last_reads: dict[tuple[int, int], int] = {}
    for index, each in enumerate(code):
        for register in each.reads:
            reads[register].setdefault(blocks[index], index)
            last_reads[register, blocks[index]] = index
    for index in over_pressure:
        block, costs = blocks[index], {}
        for register in (each for each in members(live[index]) if each in slices):
            first = -1 if defined_in[register] == block else reads[register].get(block, len(code))
            elsewhere = [read for other, read in reads[register].items() if other != defined_in[register]]
            is_idle = not first <= index < last_reads.get((register, block), 0)
            # Nothing moves into a deeper loop merely to make room for a batch of loads.
            affordable = live[index].bit_count() > available or all(depths[read] <= depths[index] for read in elsewhere)
            if elsewhere and is_idle and affordable:
                costs[register] = len(slices[register]) * sum(LOOP_WEIGHT ** depths[read] for read in elsewhere)
        if costs:
            return min(costs, key=costs.__getitem__)
    return None


def _rematerialised(lines: list[Line], register: int) -> list[Line]:
    """`lines` with a copy of `register` computed in each block that reads it, other than the defining block."""
    code = code_of(lines)
    definition, blocks = _slices(code)[register], _block_numbers(code)
    fresh = count(1 + max(each for instruction in code for each in instruction.registers))
    copies = {blocks[code.index(definition[-1])]: register}
    result = []
    for (instruction, location), block in zip(lines, blocks, strict=True):
        if register in instruction.reads:
            if block not in copies:
                names = {step.d: next(fresh) for step in definition}
                result += [Line(step.renamed(names), location) for step in definition]
                copies[block] = names[register]
            instruction = instruction.renamed({register: copies[block]})
        result.append(Line(instruction, location))
    return result


def _with_constants_evicted(lines: list[Line], available: int) -> list[Line]:
    """Where registers run out, end the live range of the constant whose next use is furthest away (Belady's rule)."""
    code = code_of(lines)
    live, blocks, writes = live_after(code), _block_numbers(code), Counter(each.written for each in code)
    if all(each.bit_count() <= available for each in live):
        return lines
    reads: dict[int, deque[int]] = defaultdict(deque)
    for index, each in enumerate(code):
        for register in set(each.reads):
            reads[register].append(index)
    constants = {
        each.d: each
        for index, each in enumerate(code)
        if (each.opcode, each.mode) == (Opcode.MOV, Mode.IMMEDIATE) and each.d >= VIRTUAL and writes[each.d] == 1
        if all(read > index and blocks[read] == blocks[index] for read in reads[each.d])
    }
    others, fresh = (
        ~sum(1 << register for register in constants),
        count(1 + max(VIRTUAL, *reads, *filter(None, writes))),
    )
    result, resident = [], dict[int, int]()
    for index, (instruction, location) in enumerate(lines):
        if instruction.written in constants:
            continue
        for register in sorted(constants.keys() & instruction.reads):
            reads[register].popleft()
            if register not in resident:
                resident[register] = next(fresh)
                result.append(Line(constants[register].renamed({register: resident[register]}), location))
        result.append(Line(instruction.renamed(resident), location))
        # The next instruction may bring in constants of its own, and one register is left to ease the colouring.
        room = max(0, available - (live[index] & others).bit_count() - 2)
        soonest = sorted((register for register in resident if reads[register]), key=lambda each: reads[each][0])
        fired("constant", len(soonest[room:]))
        resident = {register: resident[register] for register in soonest[:room]}
    return result
