from dataclasses import dataclass

from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Instruction, Kind
from accy.dialects.simt.ops import Header, Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.liveness import pressures
from accy.passes.simt.utils.stretches import VirtualPass, code_of, stretches

fired = Rewrites("simt-fill-stalls", "stall filled")

# How far ahead to look for an instruction that can go between.
REACH = 6


@dataclass(frozen=True)
class FillStalls(VirtualPass):
    """Put later arithmetic between two instructions if the second would wait a cycle for the first's result."""

    name = "simt-fill-stalls"

    def rewrite(self, lines: list[Line], header: Header, hardware: Hardware) -> list[Line]:
        code = code_of(lines)
        pressure, room = pressures(code), len(hardware.writable_registers)
        for stretch in stretches(code):
            for index in stretch[1:]:
                before = code[index - 1]
                if before.form.kind is Kind.LOAD or before.written not in code[index].early_reads:
                    continue
                filler = _filler(code, range(index, min(index + REACH, stretch.stop)))
                if filler and max(pressure[index - 1 : filler]) < room:
                    fired("stall filled")
                    lines.insert(index, lines.pop(filler))
                    code.insert(index, code.pop(filler))
                    pressure[index : filler + 1] = [each + 1 for each in pressure[index - 1 : filler]]
        return lines


def _filler(code: list[Instruction], window: range) -> int | None:
    """It stays behind loads, whose batch it would split by waiting for an earlier one."""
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
