"""The passes of each optimisation level."""

from collections.abc import Mapping
from dataclasses import asdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.kernels import kernel_pipeline
from accy.dialects.kernel.memory import device_of
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.ops import ALIGNMENT, hardware_of
from accy.passes.kernel.plan_memory import PlanBuffers
from accy.passes.simt.allocate import AllocateRegisters
from accy.passes.simt.attach_core import AttachCore
from accy.passes.simt.batch_loads import BatchLoads
from accy.passes.simt.fill_stalls import FillStalls
from accy.passes.simt.lower import LowerToSimt
from accy.passes.simt.recompute import Recompute


def pipeline(module: ModuleOp, level: int, hw: Mapping[str, int]) -> list[ModulePass]:
    if lowered_for := hardware_of(module) or device_of(module):
        hardware = Hardware(**asdict(lowered_for)).unchanged_by(hw, "first line")
    else:
        hardware = Hardware().with_settings(hw)
    if module.ops and all(op.dialect_name() == "simt" for op in module.ops):
        first: list[ModulePass] = [AttachCore(**asdict(hardware))]
    else:
        first = [*kernel_pipeline(hardware, level, shared_operands=True), PlanBuffers(ALIGNMENT), LowerToSimt()]
    return [*first, *([Recompute(), BatchLoads(), FillStalls()] if level else []), AllocateRegisters()]
