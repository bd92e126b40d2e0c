"""Basic blocks, and the base class of the passes that run before register allocation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.simt import ops
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Instruction, Kind
from accy.dialects.simt.ops import Line

STRAIGHT_LINE = (Kind.ALU, Kind.REQUANT, Kind.DIVIDE, Kind.SHARED_LOAD, Kind.SHARED_STORE, Kind.LOAD, Kind.STORE)


@dataclass(frozen=True)
class PreAllocationPass(ModulePass):
    """Rewrites each kernel that has virtual registers. One with only physical registers is left as written."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hardware = ops.hardware_of(op)
        for kernel in op.ops:
            if hardware and isinstance(kernel, ops.Kernel) and not kernel.is_allocated:
                kernel.lines = self.rewrite(kernel.lines, kernel.record, hardware)

    def rewrite(self, lines: list[Line], header: ops.Header, hardware: Hardware) -> list[Line]:
        raise NotImplementedError


def code_of(lines: Sequence[Line]) -> list[Instruction]:
    return [line.instruction for line in lines]


def basic_blocks(code: Sequence[Instruction]) -> list[range]:
    """The index ranges of straight-line code, between branches, barriers and fences."""
    runs = groupby(range(len(code)), lambda index: code[index].form.kind in STRAIGHT_LINE)
    return [range((indices := list(run))[0], indices[-1] + 1) for straight, run in runs if straight]
