"""`wgmma` with its accumulators, and arithmetic on packed f16x2 and bf16x2 values, which are held in an i32."""

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.dialects.builtin import f32, i1, i32
from xdsl.ir import Attribute
from xdsl.irdl import traits_def
from xdsl.traits import Pure

from accy.dialects.hopper.designs import CHOICES, SHARED_BYTES, TMA_ALIGNMENT, WARPGROUP, WGMMA_M
from accy.dialects.hopper.launch import ACCUMULATOR, SMEM, DeviceOp
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import INDEX
from accy.dialects.records import Empty
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType

A_FRAGMENT_REGISTERS = 4


@dataclass(frozen=True)
class AccumulatorShape:
    columns: int

    @property
    def registers(self) -> int:
        return WGMMA_M * self.columns // WARPGROUP


class Accumulator(DeviceOp[AccumulatorShape]):
    """A 64-row f32 accumulator in a warpgroup's registers, initially zero.

    Register 4c + 2h + e of lane l in warp w holds row 16w + 8h + l / 4, column 8c + 2(l % 4) + e.
    """

    name = "hopper.accumulator"
    record_type = AccumulatorShape
    operand_count = 0
    fixed_type = ACCUMULATOR

    def check(self) -> None:
        super().check()
        require(self.record.columns in range(8, 257, 8), "needs a multiple of 8 columns, up to 256")


class AccumulatorElement(DeviceOp[kernel.Number]):
    """Reads one register of the thread's accumulator fragment."""

    name = "hopper.accumulator_element"
    record_type = kernel.Number
    operand_kinds = (ACCUMULATOR,)
    fixed_type = f32

    def check(self) -> None:
        super().check()
        accumulator = self.operands[0].owner
        require(
            isinstance(accumulator, Accumulator) and 0 <= self.record.index < accumulator.record.registers,
            "is out of range",
        )


@dataclass(frozen=True)
class MatrixDescriptor:
    """The layout of a `wgmma` operand in shared memory, in rows of `swizzle` bytes.

    A K-major operand has a `leading_offset` of 0. In an MN-major one, that is the bytes from one swizzle-wide block of
    M or N to the next.
    """

    swizzle: int
    leading_offset: int = 0


@dataclass(frozen=True)
class MmaSpec:
    dtype: DType
    rhs: MatrixDescriptor
    lhs: MatrixDescriptor | None = None


class Wgmma(DeviceOp[MmaSpec]):
    """`wgmma.mma_async` over 32 bytes of K: adds to the accumulator, or overwrites it if operand 1 (scale-d) is false.

    B follows, as a shared-memory tile, and then A: a tile, or a fragment of four packed registers. Register 2c + h of
    the fragment has the positions of accumulator registers 4c + 2h and 4c + 2h + 1.
    """

    name = "hopper.wgmma"
    record_type = MmaSpec

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return ACCUMULATOR, i1, SMEM, INDEX, *((SMEM, INDEX) if self.record.lhs else (i32,) * A_FRAGMENT_REGISTERS)

    def check(self) -> None:
        super().check()
        record = self.record
        require(record.dtype.is_float, "multiplies floats")
        for matrix in filter(None, (record.lhs, record.rhs)):
            require(matrix.swizzle in CHOICES["swizzle"], "needs a swizzle of 32, 64 or 128")
            require(
                matrix.leading_offset in range(0, SHARED_BYTES, TMA_ALIGNMENT),
                "needs a leading_offset that is a multiple of 16 bytes",
            )
            require(not matrix.leading_offset or record.dtype.size == 2, "cannot transpose tf32")


class Permute(DeviceOp[Empty]):
    """`prmt`: each of the selector's four low nibbles picks a byte, 0 to 3 from operand 0 or 4 to 7 from operand 1."""

    name = "hopper.permute"
    traits = traits_def(Pure())
    operand_kinds = (i32,) * 3
    fixed_type = i32


@dataclass(frozen=True)
class PackedType:
    dtype: DType


class Pack(DeviceOp[PackedType]):
    """Rounds two f32 values and packs them as f16x2 or bf16x2, with the first in the low half."""

    name = "hopper.pack"
    traits = traits_def(Pure())
    record_type = PackedType
    operand_kinds = (f32, f32)
    fixed_type = i32

    def check(self) -> None:
        super().check()
        require(self.record.dtype.size == 2, "gives f16 or bf16")


class PackedOpcode(Enum):
    ADD = auto()
    SUB = auto()
    MUL = auto()


@dataclass(frozen=True)
class PackedArithSpec:
    op: PackedOpcode
    dtype: DType


class PackedArith(DeviceOp[PackedArithSpec]):
    name = "hopper.packed_arith"
    traits = traits_def(Pure())
    record_type = PackedArithSpec
    operand_kinds = (i32, i32)
    fixed_type = i32

    def check(self) -> None:
        super().check()
        require(self.record.dtype.size == 2, "takes f16 or bf16")
