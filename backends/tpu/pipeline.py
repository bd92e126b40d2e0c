"""The `tpu` target's pass pipeline at each optimisation level."""

from collections.abc import Mapping
from dataclasses import asdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import OPERAND_BITS
from accy.dialects.tpu.ops import hardware_of
from accy.passes.tiny.fuse_epilogue import FuseEpilogue
from accy.passes.tiny.fuse_rows import FuseRows
from accy.passes.tiny.levels import tiny_pipeline
from accy.passes.tpu.check_types import CheckTypes
from accy.passes.tpu.decompose_windows import DecomposeWindows
from accy.passes.tpu.double_buffer import DoubleBuffer
from accy.passes.tpu.fill_lanes import FillLanes
from accy.passes.tpu.fold_layouts import FoldLayouts
from accy.passes.tpu.keep_on_chip import KeepOnChip
from accy.passes.tpu.lower import LowerToTpu
from accy.passes.tpu.plan_memory import PlanMemory
from accy.passes.tpu.separate_pools import SeparatePools
from accy.passes.tpu.skip_zero_tiles import SkipZeroTiles
from accy.passes.tpu.start_early import StartEarly
from accy.passes.tpu.synchronise import Synchronise
from accy.passes.tpu.tile import Tile

# These rules know no hardware: `lower-to-tpu` splits a fusion that does not fit on chip.
FUSION = FuseEpilogue(limit=FuseRows.limit, graphs=True), FuseRows(loads_widen=False)


def pipeline(module: ModuleOp, level: int, hw: Mapping[str, int]) -> list[ModulePass]:
    lowered_for = hardware_of(module)
    hardware = lowered_for.require_unchanged(hw, "tpu.core") if lowered_for else Hardware().with_settings(hw)
    rewrites = (
        FoldLayouts(),
        DecomposeWindows(),
        SeparatePools(hardware.array, hardware.bus_bytes),
        FillLanes(**asdict(hardware)),
    )
    simplified = tiny_pipeline(level, OPERAND_BITS, [CheckTypes()], rewrites, FUSION)
    lowered = [*simplified, LowerToTpu(**asdict(hardware))]
    if level == 0:
        return [*lowered, Tile(), PlanMemory(), Synchronise()]
    return [
        *lowered,
        SkipZeroTiles(),
        KeepOnChip(),
        Tile(search=level >= 2),
        StartEarly(),
        DoubleBuffer(),
        PlanMemory(),
        Synchronise(),
    ]
