"""A matrix product that has a design, and operands that the copy engine can fetch for it."""

from dataclasses import dataclass

from accy.dialects.hopper.designs import Design
from accy.dialects.hopper.layouts import source_layout
from accy.dialects.kernel.compute import Computation, Compute
from accy.dialects.kernel.sources import Source
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType


def exact_type(source: Source) -> DType | None:
    """The narrowest float type that holds all that it reads. None stands for any, as a byte needs no more."""
    if source.scale:
        return source.read_as
    if source.dtype.size == 1:
        return None
    return source.dtype if source.read_as in (None, DType.F32) else source.read_as


def is_widened(record: Computation, side: int, dtype: DType) -> bool:
    """Only the left operand can pass through registers, where bytes become floats."""
    return side == 0 and record.sources[0].dtype.size == 1 and dtype.size == 2


def can_fetch(record: Computation, side: int, dtype: DType) -> bool:
    """`wgmma` transposes only 16-bit operands, and only as it reads them from shared memory."""
    source, layout = record.sources[side], source_layout(record, side)
    if layout is None:
        return False
    if is_widened(record, side, dtype):
        return not layout.transposed and exact_type(source) in (None, dtype)
    return (
        source.dtype is dtype is exact_type(source) and not source.scale and (dtype.size == 2 or not layout.transposed)
    )


@dataclass(frozen=True, kw_only=True)
class Pipelined(Computation):
    design: Design


class Matmul(Compute):
    name = "hopper.matmul"
    record_type = Pipelined

    @property
    def design(self) -> Design:
        assert isinstance(self.record, Pipelined)
        return self.record.design

    def check(self) -> None:
        super().check()
        record, design = self.record, self.design
        require(record.is_matrix_product and not record.schedule, "needs a matrix product, with no schedule")
        require(record.accumulator_dtype.is_float and design.dtype.is_float, "multiplies floats")
        for side, name in enumerate(("left", "right")):
            require(can_fetch(record, side, design.dtype), f"cannot fetch its {name} operand as {design.dtype}")
        for shortfall in design.shortfalls(record.sources[0].dtype):
            require(False, f"needs {shortfall}")
