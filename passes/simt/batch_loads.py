from collections import Counter
from dataclasses import dataclass

from accy.dialects.simt import isa
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import ADDRESSES, Instruction, Kind
from accy.dialects.simt.ops import Header, Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.liveness import pressures
from accy.passes.simt.utils.stretches import VirtualPass, code_of, stretches

fired = Rewrites("simt-batch-loads", "load moved")


@dataclass(frozen=True)
class BatchLoads(VirtualPass):
    """Move loads up beside earlier ones, so that a warp waits once for them all.

    A load takes the arithmetic for its address along. It stays in its stretch of straight code, passes stores
    only in a `disjoint` kernel, and does not move if that would take more registers than there are.
    """

    name = "simt-batch-loads"

    def rewrite(self, lines: list[Line], header: Header, hardware: Hardware) -> list[Line]:
        batcher = _Batcher(lines, header, hardware)
        for stretch in stretches(code_of(lines)):
            batcher.batch(stretch)
        return lines


class _Batcher:
    def __init__(self, lines: list[Line], header: Header, hardware: Hardware) -> None:
        self.lines, self.header, self.hardware = lines, header, hardware
        self.pressure = pressures(code_of(lines))
        self.writes = Counter(line.instruction.written for line in lines)
        blocks = min(header.blocks, hardware.resident_blocks(header.threads, header.shared_bytes))
        self.warps = max(1, blocks) * hardware.block_warps(header.threads)

    def _size(self, load: Instruction) -> int:
        """A full queue stalls every warp, so slow loads come in no larger batches than hide the latency."""
        beats = self.hardware.lanes * load.form.size // self.hardware.bus_bytes
        hidden = (self.warps - 1) * isa.QUEUE_DEPTH * beats > 2 * self.hardware.latency
        return isa.QUEUE_DEPTH if beats > 1 and hidden else isa.LOADS_PER_TURN

    def batch(self, stretch: range) -> None:
        lines, pressure, room = self.lines, self.pressure, len(self.hardware.writable_registers)
        end = size = 0
        for index in stretch:
            if (load := lines[index].instruction).form.kind is not Kind.LOAD:
                continue
            moving = self._slice(end, index) if 0 < size < self._size(load) else None
            if moving is None or max(pressure[end - 1 : index]) + len(moving) > room:
                end, size = index + 1, 1
                continue
            staying = [each for each in range(end, index) if each not in moving]
            fired("load moved", bool(staying))
            lines[end : index + 1] = [lines[each] for each in moving + staying]
            pressure[end : index + 1] = [pressure[each] + len(moving) for each in [end - 1] * len(moving) + staying]
            end, size = end + len(moving), size + 1

    def _slice(self, first: int, load: int) -> list[int] | None:
        """The load and what it needs from `first` on, or None if those cannot all move there."""
        moving, needed, written = list[int](), {self.lines[load].instruction.d}, set[int]()
        for index in reversed(range(first, load + 1)):
            each = self.lines[index].instruction
            if each.written in needed:
                if self.writes[each.written] > 1 or not (
                    each.mode in ADDRESSES if index == load else each.is_arithmetic
                ):
                    return None
                moving.insert(0, index)
                needed.update(each.reads)
                written.add(each.d)
            elif written.intersection(each.reads) or (each.form.kind is Kind.STORE and not self.header.disjoint):
                return None
        return moving
