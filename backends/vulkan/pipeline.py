"""The passes of each optimisation level, and the device that they plan for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Options
from accy.backends.kernels import BUSY_BLOCKS, at_level, to_computations, to_launches
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.memory import device_of
from accy.dialects.parameters import Parameters
from accy.passes.kernel.split_reductions import SplitReductions
from accy.passes.kernel.tile_by_kind import TileByKind
from accy.support.diagnostics import UsageError

# A quarter of the loop iterations that a thread may run, since staging and nesting add some.
LONGEST_REDUCTION = 1 << 14
LANES = 32
# On a CPU, a longer row stores a value such as an exponential, rather than compute it in each sweep.
LONGEST_CPU_ROW = 1 << 13


@dataclass(frozen=True)
class Blocks(Parameters):
    """The limits of a thread block. Nearly every device meets the defaults, so that an artifact runs on any."""

    legal: ClassVar[dict[str, Sequence[int]]] = {"threads": (32, 64, 128, 256, 512, 1024), "shared_kib": range(1, 257)}
    threads: int = 256
    shared_kib: int = 16

    @property
    def device(self) -> Device:
        return Device(lanes=LANES, warps=self.threads // LANES, shared_kib=self.shared_kib, target="vulkan")


def settings_of(device: Device) -> dict[str, int]:
    return {"threads": device.threads, "shared_kib": device.shared_kib}


def pipeline(module: ModuleOp, options: Options, blocks: Blocks) -> list[ModulePass]:
    """The passes for `options`. `blocks` has the device's limits, which `options.hw` overrides."""
    device, level = blocks.with_settings(options.hw).device, options.opt
    if (lowered_for := device_of(module)) and not options.hw.items() <= settings_of(lowered_for).items():
        raise UsageError("this IR is already lowered for the hardware in its first line, which --hw cannot change")
    tiling = TileByKind.of(options.schedule)
    options.check_schedule_level()
    splits, row = SplitReductions(LONGEST_REDUCTION, BUSY_BLOCKS), LONGEST_CPU_ROW if tiling.kind == "cpu" else None
    computations = to_computations(device, level, fused=False, splits=splits, row_on_chip=row)
    return computations + at_level(level, (2, tiling)) + to_launches(level, dots=False)
