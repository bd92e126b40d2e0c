"""The passes from a source program to `kernel.compute` operations, which every kind of GPU shares."""

from dataclasses import asdict

from xdsl.passes import ModulePass

from accy.dialects.kernel.device import Device
from accy.passes.kernel.expand_math import ExpandMath
from accy.passes.kernel.lower import LowerToKernel
from accy.passes.kernel.split_reductions import SplitReductions
from accy.passes.kernel.spread_reductions import SpreadReductions
from accy.passes.tiny.expose_epilogues import ExposeEpilogues
from accy.passes.tiny.levels import tiny_pipeline


def to_computations(device: Device, level: int, *, fused: bool, longest: int) -> list[ModulePass]:
    """`fused` says that the device rounds a multiply-add once. No launch reduces more than `longest` elements."""
    # A dot product adds no offsets, so zero points go behind it.
    lowered = [*tiny_pipeline(level, operand_bits=0, rewrites=[ExposeEpilogues()]), LowerToKernel(**asdict(device))]
    return [*lowered, ExpandMath(fused), SplitReductions(longest), SpreadReductions()]


def at_level(level: int, *passes: tuple[int, ModulePass]) -> list[ModulePass]:
    """Each pass comes with the lowest level that runs it."""
    return [step for lowest, step in passes if level >= lowest]
