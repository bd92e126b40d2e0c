"""An operator's metadata: its operand types, its compile options, and the kernel design that they give."""

from dataclasses import dataclass, field
from functools import cached_property

from accy.backends.base import Options
from accy.dialects.hopper.designs import HOPPER, MIN_SM, Design
from accy.dialects.kernel.compute import Compute, Split
from accy.passes.kernel.tile_by_kind import TileByKind
from accy.passes.manager import PassManager
from accy.runtime.driver import find_backend
from accy.runtime.ops.problems import Problem, Types
from accy.support.dtypes import DType


@dataclass(frozen=True)
class OperatorDesign:
    # The CTA tile, as (M, N, K).
    tile_shape: tuple[int, int, int]
    cluster_shape: tuple[int, int, int] = (1, 1, 1)
    stages: int = 1
    swizzle: int = 0
    grid_tile_n: int = 1
    precision: str = "f32"


@dataclass(frozen=True)
class OperatorMetadata:
    # cuda or vulkan.
    target: str
    operands: Types
    # The problem that the operator was listed for, which decides a portable or Vulkan kernel's tile.
    example: Problem = field(compare=False, repr=False)
    # None for a portable or Vulkan kernel.
    hopper_design: Design | None = None

    @property
    def operator_name(self) -> str:
        types = "_".join(map(str, self.operands[:3]))
        if not self.hopper_design:
            return f"{'portable' if self.target == 'cuda' else self.target}_gemm_{types}"
        design = self.design
        kind = "mixed_input_gemm" if self.operands.is_mixed else "tf32_gemm" if design.precision == "tf32" else "gemm"
        tile, cluster = ("x".join(map(str, sides)) for sides in (design.tile_shape, design.cluster_shape[:2]))
        return f"hopper_{kind}_{types}_tile{tile}_cluster{cluster}_stages{design.stages}"

    @property
    def options(self) -> Options:
        """The operator's compile options, as `--hw` and `--schedule` would give them."""
        if self.hopper_design:
            return Options(hw={"sm": HOPPER}, schedule={**self.hopper_design.keys, "precision": self.design.precision})
        return Options(hw={"sm": MIN_SM} if self.target == "cuda" else {})

    @cached_property
    def design(self) -> OperatorDesign:
        if not (design := self.hopper_design):
            return OperatorDesign(self._chosen_tile())
        order = -1 if swaps_operands(self.operands) else 1
        rows, columns = (design.tile_m, design.tile_n)[::order]
        cluster_m, cluster_n = (design.cluster_m, design.cluster_n)[::order]
        return OperatorDesign(
            *(
                (rows, columns, design.tile_k),
                (cluster_m, cluster_n, 1),
                design.stages,
                design.swizzle,
                design.grid_tile_n,
            ),
            precision="tf32" if design.dtype is DType.F32 else "f32",
        )

    def _chosen_tile(self) -> tuple[int, int, int]:
        module = self.example.program().lower()
        passes = find_backend(self.target).pipeline(module, self.options)
        PassManager().run(passes[: [type(each) for each in passes].index(TileByKind) + 1], module)
        record = max((op.record for op in module.ops if isinstance(op, Compute)), key=lambda each: each.macs)
        schedule = record.schedule
        assert schedule is not None
        *_, rows, columns = Split(), Split(), *schedule.axes
        return rows.tile, columns.tile, schedule.depth or schedule.spread * schedule.step


def swaps_operands(types: Types) -> bool:
    """True if B is the narrow operand. Hopper widens only A, so the kernel computes transpose(B) @ transpose(A)."""
    return types.is_mixed and types.B.is_integer
