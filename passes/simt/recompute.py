from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import count

from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import QUEUE_DEPTH, READ_ONLY, VIRTUAL, Instruction, Kind
from accy.dialects.simt.ops import Header, Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.liveness import LOOP_WEIGHT, live_after, loop_depths, members, without_dead
from accy.passes.simt.utils.stretches import VirtualPass, code_of, stretches

fired = Rewrites("simt-recompute", "value")

LONGEST_RECIPE = 14


@dataclass(frozen=True)
class Recompute(VirtualPass):
    """Where registers are short, work values out again from the thread's ids instead of keeping them.

    A stretch with loads counts as needing a few more registers, so that they can be batched.
    """

    name = "simt-recompute"

    def rewrite(self, lines: list[Line], header: Header, hardware: Hardware) -> list[Line]:
        while (register := _choice(code_of(lines), len(hardware.writable_registers))) is not None:
            fired("value")
            lines = without_dead(_recomputed(lines, register))
        return lines


def _recipes(code: list[Instruction]) -> dict[int, list[Instruction]]:
    """For each value that depends on the ids alone, the instructions that make it."""
    writes = Counter(each.written for each in code)
    recipes: dict[int, list[Instruction]] = {register: [] for register in READ_ONLY}
    for each in code:
        if each.is_arithmetic and each.d >= VIRTUAL and writes[each.d] == 1 and recipes.keys() >= set(each.reads):
            steps = [*dict.fromkeys(step for register in each.reads for step in recipes[register]), each]
            if len(steps) <= LONGEST_RECIPE:
                recipes[each.d] = steps
    return recipes


def _parts(code: list[Instruction]) -> list[int]:
    """A number for each instruction, which a stretch shares with the branch that ends it."""
    ends = [index + 1 for index in sorted(set(range(len(code))).difference(*stretches(code)))]
    return [bisect_right(ends, index) for index in range(len(code))]


def _choice(code: list[Instruction], room: int) -> int | None:
    """The value that is cheapest to do without, at the first place where one can be spared and must be."""
    live, depths, parts = live_after(code), loop_depths(code), _parts(code)
    crowded = [
        index
        for index, each in enumerate(code)
        if live[index].bit_count() + (QUEUE_DEPTH - 1) * (each.form.kind is Kind.LOAD) > room
    ]
    if not crowded:
        return None
    recipes, born = _recipes(code), {each.written: parts[index] for index, each in enumerate(code)}
    # Where each value is first read in each part.
    reads: dict[int, dict[int, int]] = defaultdict(dict)
    last_reads: dict[tuple[int, int], int] = {}
    for index, each in enumerate(code):
        for register in each.reads:
            reads[register].setdefault(parts[index], index)
            last_reads[register, parts[index]] = index
    for index in crowded:
        part, costs = parts[index], {}
        for register in (each for each in members(live[index]) if each in recipes):
            first = -1 if born[register] == part else reads[register].get(part, len(code))
            elsewhere = [read for other, read in reads[register].items() if other != born[register]]
            is_idle = not first <= index < last_reads.get((register, part), 0)
            # For a mere batch of loads, nothing moves into a loop that is further in.
            affordable = live[index].bit_count() > room or all(depths[read] <= depths[index] for read in elsewhere)
            if elsewhere and is_idle and affordable:
                costs[register] = len(recipes[register]) * sum(LOOP_WEIGHT ** depths[read] for read in elsewhere)
        if costs:
            return min(costs, key=costs.__getitem__)
    return None


def _recomputed(lines: list[Line], register: int) -> list[Line]:
    """Each part that reads `register`, but for its own, makes a copy for itself."""
    code = code_of(lines)
    recipe, parts = _recipes(code)[register], _parts(code)
    fresh = count(1 + max(each for instruction in code for each in instruction.registers))
    copies = {parts[code.index(recipe[-1])]: register}
    result = []
    for (instruction, location), part in zip(lines, parts, strict=True):
        if register in instruction.reads:
            if part not in copies:
                names = {step.d: next(fresh) for step in recipe}
                result += [Line(step.renamed(names), location) for step in recipe]
                copies[part] = names[register]
            instruction = instruction.renamed({register: copies[part]})
        result.append(Line(instruction, location))
    return result
