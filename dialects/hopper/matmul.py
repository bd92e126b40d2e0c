"""`hopper.matmul`: a GEMM whose design is chosen, and whose operands TMA can load."""

from dataclasses import dataclass

from accy.dialects.hopper.designs import Design
from accy.dialects.hopper.layouts import source_layout
from accy.dialects.kernel.compute import Computation, Compute
from accy.dialects.kernel.sources import Source
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType


def exact_type(source: Source) -> DType | None:
    """The narrowest float type that holds all of `source`'s values. None for bytes, which every float type holds."""
    if source.scale:
        return source.read_as
    if source.dtype.size == 1:
        return None
    return source.dtype if source.read_as in (None, DType.F32) else source.read_as


def is_widened(record: Computation, side: int, dtype: DType) -> bool:
    """True if the operand is converted from bytes to 16-bit floats in registers, which `wgmma` allows only for A."""
    return side == 0 and record.sources[0].dtype.size == 1 and dtype.size == 2


def can_tma_load(record: Computation, side: int, dtype: DType) -> bool:
    """True if TMA can load the operand as it is stored, for a `wgmma` on `dtype`.

    `wgmma` takes an MN-major operand only if it has 16-bit elements and comes straight from shared memory.
    """
    source, layout = record.sources[side], source_layout(record, side)
    if layout is None:
        return False
    if is_widened(record, side, dtype):
        return not layout.transposed and exact_type(source) in (None, dtype)
    return (
        source.dtype is dtype is exact_type(source) and not source.scale and (dtype.size == 2 or not layout.transposed)
    )


@dataclass(frozen=True, kw_only=True)
class PipelinedGemm(Computation):
    design: Design


class Matmul(Compute):
    name = "hopper.matmul"
    record_type = PipelinedGemm

    @property
    def design(self) -> Design:
        assert isinstance(self.record, PipelinedGemm)
        return self.record.design

    def check(self) -> None:
        super().check()
        record, design = self.record, self.design
        require(record.is_matrix_product and not record.schedule, "needs a matrix product, with no schedule")
        require(record.accumulator_dtype.is_float and design.dtype.is_float, "multiplies floats")
        for side, name in enumerate(("left", "right")):
            require(can_tma_load(record, side, design.dtype), f"cannot fetch its {name} operand as {design.dtype}")
        for excess in design.exceeded_limits(record.sources[0].dtype):
            require(False, f"needs {excess}")
