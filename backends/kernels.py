"""The passes from a source program to launches, which every kind of GPU shares."""

from dataclasses import asdict

from xdsl.passes import ModulePass

from accy.dialects.kernel.device import Device
from accy.passes.kernel.expand import Expand
from accy.passes.kernel.expand_math import ExpandMath
from accy.passes.kernel.licm import Licm
from accy.passes.kernel.lower import LowerToKernel
from accy.passes.kernel.pack_dots import PackDots
from accy.passes.kernel.simplify_indices import SimplifyIndices
from accy.passes.kernel.split_reductions import SplitReductions
from accy.passes.kernel.spread_reductions import SpreadReductions
from accy.passes.kernel.strength_reduce import StrengthReduce
from accy.passes.kernel.tile_registers import TileRegisters
from accy.passes.kernel.tile_shared import TileShared
from accy.passes.kernel.unroll import Unroll
from accy.passes.kernel.vectorise import Vectorise
from accy.passes.tiny.levels import tiny_pipeline


def kernel_pipeline(device: Device, level: int, *, shared_operands: bool) -> list[ModulePass]:
    # Each pass with the lowest level that runs it.
    passes: list[tuple[int, ModulePass]] = [
        (0, LowerToKernel(**asdict(device))),
        (0, ExpandMath()),
        (0, SplitReductions()),
        (0, SpreadReductions()),
        (2, TileRegisters(shared_operands)),
        (2, TileShared(shared_operands)),
        (0, Expand()),
        (1, SimplifyIndices()),
        (2, Vectorise()),
        (2, PackDots()),
        (1, Licm()),
        (1, Unroll()),
        (1, SimplifyIndices()),
        (1, StrengthReduce()),
    ]
    # A dot product adds no offsets, so zero points go behind it.
    return tiny_pipeline(level, operand_bits=0) + [step for lowest, step in passes if level >= lowest]
