from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.simt import isa, ops
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import ADDRESSES, Instruction, Kind
from accy.dialects.simt.ops import Line
from accy.passes.simt.liveness import live_after

STRAIGHT = (Kind.ALU, Kind.REQUANT, Kind.SHARED_LOAD, Kind.SHARED_STORE, Kind.LOAD, Kind.STORE)
# Left free, since colouring does not always use registers perfectly.
SLACK = 1


@dataclass(frozen=True)
class BatchLoads(ModulePass):
    """Move loads up beside earlier ones, so that a warp waits once for them all.

    A load takes the arithmetic for its address along. It stays in its stretch of straight code, passes stores
    only in a `disjoint` kernel, and does not move if that would take more registers than there are.
    """

    name = "simt-batch-loads"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hardware = ops.hardware_of(op)
        for kernel in op.ops:
            if hardware and isinstance(kernel, ops.Kernel) and not kernel.is_allocated:
                kernel.lines = _Batcher(kernel, hardware).lines()


class _Batcher:
    def __init__(self, kernel: ops.Kernel, hardware: Hardware) -> None:
        self.kernel, self.hardware = kernel, hardware
        self.writes = Counter(each.written for each in kernel.code)
        header = kernel.record
        blocks = min(header.blocks, hardware.resident_blocks(header.threads, header.shared_bytes))
        self.warps = max(1, blocks) * hardware.block_warps(header.threads)

    def lines(self) -> list[Line]:
        lines = self.kernel.lines
        pressures = [live.bit_count() for live in live_after([line.instruction for line in lines])]
        result = []
        for straight, run in groupby(
            zip(lines, pressures, strict=True), lambda each: each[0].instruction.form.kind in STRAIGHT
        ):
            stretch, pressure = map(list, zip(*run, strict=True))
            if straight:
                self._batch(stretch, pressure)
            result += stretch
        return result

    def _size(self, load: Instruction) -> int:
        """A full queue stalls every warp, so slow loads come in no larger batches than hide the latency."""
        beats = self.hardware.lanes * load.form.size // self.hardware.bus_bytes
        hidden = (self.warps - 1) * isa.QUEUE_DEPTH * beats > 2 * self.hardware.latency
        return isa.QUEUE_DEPTH if beats > 1 and hidden else isa.LOADS_PER_TURN

    def _batch(self, lines: list[Line], pressure: list[int]) -> None:
        room = len(self.hardware.writable_registers) - SLACK
        end = size = 0
        for index in range(len(lines)):
            if (load := lines[index].instruction).form.kind is not Kind.LOAD:
                continue
            moving = self._slice(lines, end, index) if 0 < size < self._size(load) else None
            if moving is None or max(pressure[end - 1 : index]) + len(moving) > room:
                end, size = index + 1, 1
                continue
            staying = [each for each in range(end, index) if each not in moving]
            lines[end : index + 1] = [lines[each] for each in moving + staying]
            pressure[end : index + 1] = [pressure[each] + len(moving) for each in [end - 1] * len(moving) + staying]
            end, size = end + len(moving), size + 1

    def _slice(self, lines: list[Line], first: int, load: int) -> list[int] | None:
        """The load and what it needs from `first` on, or None if those cannot all move there."""
        moving, needed, written = list[int](), {lines[load].instruction.d}, set[int]()
        for index in reversed(range(first, load + 1)):
            each = lines[index].instruction
            if each.written in needed:
                is_arithmetic = each.form.kind is Kind.ALU and each.mode not in ADDRESSES
                if self.writes[each.written] > 1 or not (each.mode in ADDRESSES if index == load else is_arithmetic):
                    return None
                moving.insert(0, index)
                needed.update(each.reads)
                written.add(each.d)
            elif written.intersection(each.reads) or (each.form.kind is Kind.STORE and not self.kernel.record.disjoint):
                return None
        return moving
