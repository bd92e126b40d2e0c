"""The `gpu` target's pass pipeline at each optimisation level."""

from collections.abc import Mapping
from dataclasses import asdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.kernels import at_level, to_computations
from accy.dialects.kernel.memory import device_of
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.ops import ALIGNMENT, hardware_of
from accy.passes.kernel.expand import Expand
from accy.passes.kernel.licm import Licm
from accy.passes.kernel.pack_dots import PackDots
from accy.passes.kernel.plan_memory import PlanBuffers
from accy.passes.kernel.simplify_indices import SimplifyIndices
from accy.passes.kernel.split_reductions import SplitReductions
from accy.passes.kernel.strength_reduce import StrengthReduce
from accy.passes.kernel.tile_registers import TileRegisters
from accy.passes.kernel.tile_shared import TileShared
from accy.passes.kernel.unroll import Unroll
from accy.passes.kernel.utils.row_schedules import longest_held_row
from accy.passes.kernel.vectorise import Vectorise
from accy.passes.simt.allocate import AllocateRegisters
from accy.passes.simt.attach_core import AttachCore
from accy.passes.simt.batch_loads import BatchLoads
from accy.passes.simt.fill_stalls import FillStalls
from accy.passes.simt.lower import LowerToSimt
from accy.passes.simt.recompute import Recompute


def pipeline(module: ModuleOp, level: int, hw: Mapping[str, int]) -> list[ModulePass]:
    if lowered_for := hardware_of(module) or device_of(module):
        hardware = Hardware(**asdict(lowered_for)).require_unchanged(hw, "first line")
    else:
        hardware = Hardware().with_settings(hw)
    if module.ops and all(op.dialect_name() == "simt" for op in module.ops):
        first: list[ModulePass] = [AttachCore(**asdict(hardware))]
    else:
        row = longest_held_row(hardware)
        first = to_computations(hardware, level, fused=True, splits=SplitReductions(), row_on_chip=row) + at_level(
            level,
            (2, TileRegisters(shared_operands=True)),
            (2, TileShared(shared_operands=True)),
            (0, Expand(duplicate_staging=True)),
            (1, SimplifyIndices()),
            (2, Vectorise()),
            (2, PackDots()),
            (1, Licm()),
            (1, Unroll()),
            (1, SimplifyIndices()),
            (1, StrengthReduce()),
            (0, PlanBuffers(ALIGNMENT)),
            (0, LowerToSimt()),
        )
    return first + at_level(level, (1, Recompute()), (1, BatchLoads()), (1, FillStalls()), (0, AllocateRegisters()))
