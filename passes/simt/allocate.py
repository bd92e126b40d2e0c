"""Register allocation by graph colouring, after Chaitin and Briggs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.locations import span_of
from accy.dialects.simt import ops
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import VIRTUAL, Instruction, Mode, Opcode
from accy.dialects.simt.ops import Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.basic_blocks import code_of
from accy.passes.simt.utils.liveness import LOOP_WEIGHT, live_after, loop_depths, members
from accy.support.diagnostics import Error

fired = Rewrites("simt-allocate-registers", "registers merged", "spill")

Graph = dict[int, set[int]]


@dataclass(frozen=True)
class AllocateRegisters(ModulePass):
    """Assign physical registers to virtual ones, by colouring the interference graph.

    Moves are coalesced where both sides can share a register. When registers run out, the least used values are
    spilled to memory.
    """

    name = "simt-allocate-registers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        start, spill_bytes, spilling = ops.data_bytes(op), 0, []
        for kernel in op.ops:
            if isinstance(kernel, ops.Kernel) and not kernel.is_allocated:
                allocator = _Allocator(kernel, hardware, start)
                kernel.lines = allocator.allocated()
                spill_bytes = max(spill_bytes, allocator.spill_end - start)
                spilling += [kernel] * (allocator.spill_end > start)
        if spill_bytes:
            core = op.body.block.first_op
            assert core is not None
            spills = ops.Scratch.of(ops.ScratchSpace(spill_bytes, start, "spills"), location=spilling[0].location)
            Rewriter.insert_op(spills, InsertPoint.after(core))


class _Allocator:
    def __init__(self, kernel: ops.Kernel, hardware: Hardware, spill_start: int) -> None:
        self.kernel, self.lines, self.hardware, self.spill_end = kernel, kernel.lines, hardware, spill_start
        self.colours = hardware.writable_registers
        # Spill temporaries start here. Each carries a spilled value to or from one instruction, and is never spilled.
        self.first_temporary = 1 + max(register for each in kernel.code for register in each.registers)
        self.temporaries = count(self.first_temporary)

    def allocated(self) -> list[Line]:
        self._coalesce()
        while True:
            colouring, uncoloured = self._colour(_interference(self.lines))
            if not uncoloured:
                self._rename(colouring)
                return self.lines
            self._spill(uncoloured)

    def _rename(self, names: Mapping[int, int]) -> None:
        renamed = (Line(instruction.renamed(names), location) for instruction, location in self.lines)
        self.lines = [line for line in renamed if not (_is_move(each := line.instruction) and each.d == each.b)]

    def _coalesce(self) -> None:
        graph, names = _interference(self.lines), dict[int, int]()

        def representative(register: int) -> int:
            while register in names:
                register = names[register]
            return register

        def merge(kept: int, gone: int) -> bool:
            if kept == gone or min(kept, gone) < VIRTUAL or gone in graph[kept]:
                return False
            fired("registers merged")
            names[gone] = kept
            for other in graph.pop(gone):
                graph[other].remove(gone)
                graph[other].add(kept)
                graph[kept].add(other)
            return True

        code = code_of(self.lines)
        depths = loop_depths(code)
        moves = [each for _, each in sorted(zip(depths, code, strict=True), reverse=True) if _is_move(each)]
        for move in moves:
            merge(representative(move.d), representative(move.b))
        # A loop-carried accumulator keeps one register through the whole body. Colouring alone might need a move
        # to bring it back.
        carried = {representative(move.d) for move in moves}
        for each, depth in zip(code, depths, strict=True):
            if depth and each.written is not None and representative(each.d) not in carried:
                any(
                    representative(source) in carried and merge(representative(source), representative(each.d))
                    for source in each.reads[::-1]
                )
        self._rename({register: representative(register) for register in names})

    def _colour(self, graph: Graph) -> tuple[dict[int, int], set[int]]:
        """The colouring, and the registers to spill.

        Simplify pushes the registers that are sure of a colour or, failing any, the cheapest to spill. Select then
        colours them in reverse order.
        """
        costs, colour_count = self._spill_costs(), len(self.colours)
        degrees = {register: len(others) for register, others in graph.items() if register >= VIRTUAL}
        low_degree, stack = [register for register, degree in degrees.items() if degree < colour_count], []
        while degrees:
            register = low_degree.pop() if low_degree else min(degrees, key=lambda each: costs[each] / degrees[each])
            del degrees[register]
            stack.append(register)
            for other in graph[register] & degrees.keys():
                degrees[other] -= 1
                if degrees[other] == colour_count - 1:
                    low_degree.append(other)
        colouring, uncoloured = dict[int, int](), set[int]()
        for register in reversed(stack):
            taken = {colouring.get(other, other) for other in graph[register]}
            if (colour := next((each for each in self.colours if each not in taken), None)) is not None:
                colouring[register] = colour
            elif register < self.first_temporary:
                uncoloured.add(register)
            elif spillable := [other for other in graph[register] if VIRTUAL <= other < self.first_temporary]:
                uncoloured.add(min(spillable, key=costs.__getitem__))
            else:
                raise Error(
                    "this kernel names so many of the core's registers that too few are left", span_of(self.kernel)
                )
        return colouring, uncoloured

    def _spill_costs(self) -> dict[int, float]:
        code = code_of(self.lines)
        costs: dict[int, float] = defaultdict(float)
        for instruction, depth in zip(code, loop_depths(code), strict=True):
            for register in instruction.registers:
                costs[register] += math.inf if register >= self.first_temporary else LOOP_WEIGHT**depth
        return costs

    def _spill(self, registers: set[int]) -> None:
        fired("spill", len(registers))
        slots = {}
        for register in sorted(registers):
            slots[register] = Instruction(Opcode.SPILL, mode=Mode.IMMEDIATE, immediate=self.spill_end)
            self.spill_end += 4 * self.hardware.threads
        lines = []
        for instruction, location in self.lines:
            names = {each: next(self.temporaries) for each in instruction.registers if each in registers}
            steps = [
                slots[each]._replace(opcode=Opcode.RELOAD, d=names[each]) for each in names if each in instruction.reads
            ]
            steps.append(instruction.renamed(names))
            if instruction.written in slots:
                steps.append(slots[instruction.d]._replace(a=names[instruction.d]))
            lines += [Line(step, location) for step in steps]
        self.lines = lines


def _is_move(instruction: Instruction) -> bool:
    return instruction.opcode is Opcode.MOV and instruction.mode is Mode.REGISTER


def _interference(lines: list[Line]) -> Graph:
    code = code_of(lines)
    graph: Graph = {register: set() for each in code for register in each.registers}
    for instruction, live in zip(code, live_after(code), strict=True):
        if (written := instruction.written) is not None:
            # Both sides of a move hold the same value.
            others = set(members(live)) - {written, instruction.b if _is_move(instruction) else written}
            graph[written] |= others
            for other in others:
                graph[other].add(written)
    return graph
