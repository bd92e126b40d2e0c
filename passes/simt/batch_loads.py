"""Load clustering: instruction scheduling that hides global memory's latency."""

from collections import Counter
from dataclasses import dataclass

from accy.dialects.simt import isa
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import ADDRESSES, Instruction, Kind
from accy.dialects.simt.ops import Header, Line
from accy.passes.rewrites import Rewrites
from accy.passes.simt.utils.basic_blocks import PreAllocationPass, basic_blocks, code_of
from accy.passes.simt.utils.liveness import pressures

fired = Rewrites("simt-batch-loads", "load moved")


@dataclass(frozen=True)
class BatchLoads(PreAllocationPass):
    """Hoist loads up beside earlier ones, so that a warp waits once for them all.

    A load takes its address arithmetic along. It stays in its basic block, passes stores only in a `disjoint` kernel,
    and does not move if register pressure would exceed the register file.
    """

    name = "simt-batch-loads"

    def rewrite(self, lines: list[Line], header: Header, hardware: Hardware) -> list[Line]:
        batcher = _Batcher(lines, header, hardware)
        for block in basic_blocks(code_of(lines)):
            batcher.batch(block)
        return lines


class _Batcher:
    def __init__(self, lines: list[Line], header: Header, hardware: Hardware) -> None:
        self.lines, self.header, self.hardware = lines, header, hardware
        self.pressure = pressures(code_of(lines))
        self.writes = Counter(line.instruction.written for line in lines)
        blocks = min(header.blocks, hardware.resident_blocks(header.threads, header.shared_bytes))
        self.warps = max(1, blocks) * hardware.block_warps(header.threads)

    def _batch_limit(self, load: Instruction) -> int:
        """The batch limit. A full queue stalls every warp, so slow loads are batched only enough to hide latency."""
        beats = self.hardware.lanes * load.form.size // self.hardware.bus_bytes
        hidden = (self.warps - 1) * isa.QUEUE_DEPTH * beats > 2 * self.hardware.latency
        return isa.QUEUE_DEPTH if beats > 1 and hidden else isa.LOADS_PER_TURN

    def batch(self, block: range) -> None:
        lines, pressure, available = self.lines, self.pressure, len(self.hardware.writable_registers)
        end = size = 0
        for index in block:
            if (load := lines[index].instruction).form.kind is not Kind.LOAD:
                continue
            moving = self._backward_slice(end, index) if 0 < size < self._batch_limit(load) else None
            if moving is None or max(pressure[end - 1 : index]) + len(moving) > available:
                end, size = index + 1, 1
                continue
            staying = [each for each in range(end, index) if each not in moving]
            fired("load moved", bool(staying))
            lines[end : index + 1] = [lines[each] for each in moving + staying]
            pressure[end : index + 1] = [pressure[each] + len(moving) for each in [end - 1] * len(moving) + staying]
            end, size = end + len(moving), size + 1

    def _backward_slice(self, first: int, load: int) -> list[int] | None:
        """The load's backward slice from index `first` on, or None if it cannot all be hoisted to `first`."""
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
