"""Instruction scheduling that fills the stall of a read-after-write hazard."""

from dataclasses import dataclass

from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Instruction, Kind
from accy.dialects.simt.ops import Header, Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.basic_blocks import PreAllocationPass, basic_blocks, code_of
from accy.passes.simt.utils.liveness import pressures

fired = Rewrites("simt-fill-stalls", "stall filled")

# How far ahead to look for an instruction that can fill the stall.
LOOKAHEAD = 6


@dataclass(frozen=True)
class FillStalls(PreAllocationPass):
    """Move independent arithmetic between two instructions if the second would stall on the first's result."""

    name = "simt-fill-stalls"

    def rewrite(self, lines: list[Line], header: Header, hardware: Hardware) -> list[Line]:
        code = code_of(lines)
        pressure, available = pressures(code), len(hardware.writable_registers)
        for block in basic_blocks(code):
            for index in block[1:]:
                before = code[index - 1]
                if before.form.kind is Kind.LOAD or before.written not in code[index].early_reads:
                    continue
                filler = _filler(code, range(index, min(index + LOOKAHEAD, block.stop)))
                if filler and max(pressure[index - 1 : filler]) < available:
                    fired("stall filled")
                    lines.insert(index, lines.pop(filler))
                    code.insert(index, code.pop(filler))
                    pressure[index : filler + 1] = [each + 1 for each in pressure[index - 1 : filler]]
        return lines


def _filler(code: list[Instruction], window: range) -> int | None:
    """The first instruction in `window` that can move to its start.

    A filler never passes a load: by waiting for an earlier one, it would split their batch.
    """
    written: set[int | None] = set()
    touched: set[int] = set()
    for index in window:
        each = code[index]
        if each.form.kind is Kind.LOAD and index > window.start:
            return None
        if each.is_arithmetic and each.d not in touched and written.isdisjoint(each.reads):
            return index
        written.add(each.written)
        touched.update(each.registers)
    return None
