"""The `cuda` target's pass pipeline at each optimisation level, and the GPU architecture that it compiles for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Options
from accy.backends.kernels import BUSY_BLOCKS, at_level, to_computations, to_launches
from accy.dialects.hopper.designs import HOPPER, MIN_SM
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.memory import device_of
from accy.dialects.parameters import Parameters
from accy.passes.hopper.expand import ExpandForHopper
from accy.passes.hopper.tile import TileForHopper
from accy.passes.kernel.split_reductions import SplitReductions
from accy.passes.kernel.tile_by_kind import TileByKind
from accy.support.diagnostics import UsageError

# A longer reduction is split across CTAs (split-K).
MAX_REDUCTION = 1 << 16


@dataclass(frozen=True)
class Architecture(Parameters):
    legal: ClassVar[dict[str, Sequence[int]]] = {"sm": range(MIN_SM, 200)}
    # The compute capability.
    sm: int = HOPPER

    @property
    def device(self) -> Device:
        """The resources of the portable kernels: what every GPU offers without opting in to more shared memory."""
        return Device(lanes=32, warps=8, shared_kib=48, target="cuda", sm=self.sm)


def pipeline(module: ModuleOp, options: Options, architecture: Architecture) -> list[ModulePass]:
    """The passes for `module`. `architecture` is that of the local GPU, which the options override."""
    if (lowered_for := device_of(module)) and lowered_for.sm:
        architecture = Architecture(sm=lowered_for.sm).require_unchanged(options.hw, "first line")
    architecture, level = architecture.with_settings(options.hw), options.opt
    tiling = TileForHopper.of(options.schedule)
    options.check_schedule_level()
    if tiling.keys and architecture.sm != HOPPER:
        problem = (
            f"schedule key {next(iter(tiling.keys))} is for Hopper's products, and this is for sm_{architecture.sm}"
        )
        raise UsageError(problem, notes=[f"--hw sm={HOPPER} compiles for Hopper"])
    tiled = at_level(level, (2, tiling), (0, ExpandForHopper()), (2, TileByKind("gpu")))
    splits = SplitReductions(MAX_REDUCTION, BUSY_BLOCKS)
    computations = to_computations(architecture.device, level, fused=True, splits=splits)
    return computations + tiled + to_launches(level, dots=True)
