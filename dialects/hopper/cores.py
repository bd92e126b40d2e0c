"""The tensor cores, and arithmetic on the pairs of 16-bit floats that they take. A pair travels as an i32."""

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.dialects.builtin import f32, i1, i32
from xdsl.ir import Attribute
from xdsl.irdl import traits_def
from xdsl.traits import Pure

from accy.dialects.hopper.designs import CHOICES, COPY_BYTES, MMA_ROWS, SHARED_BYTES, WARPGROUP
from accy.dialects.hopper.launch import TILES, TOTALS, Inner
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import INDEX
from accy.dialects.records import Empty
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType

FRAGMENT_WORDS = 4


@dataclass(frozen=True)
class Width:
    columns: int

    @property
    def registers(self) -> int:
        return MMA_ROWS * self.columns // WARPGROUP


class Accumulator(Inner[Width]):
    """The f32 totals of 64 rows, in a warpgroup's registers. They start at zero.

    Lane l of warp w has, as number 4c + 2h + e, the one in row 16w + 8h + l / 4 and column 8c + 2(l % 4) + e.
    """

    name = "hopper.accumulator"
    record_type = Width
    operand_count = 0
    fixed_type = TOTALS

    def check(self) -> None:
        super().check()
        require(self.record.columns in range(8, 257, 8), "needs a multiple of 8 columns, up to 256")


class Total(Inner[kernel.Number]):
    name = "hopper.total"
    record_type = kernel.Number
    takes = (TOTALS,)
    fixed_type = f32

    def check(self) -> None:
        super().check()
        totals = self.operands[0].owner
        require(isinstance(totals, Accumulator) and 0 <= self.record.index < totals.record.registers, "is out of range")


@dataclass(frozen=True)
class Matrix:
    """An operand in shared memory, in lines of `swizzle` bytes that run along the depth.

    If they run across it, the next part of each is `slab` bytes on.
    """

    swizzle: int
    slab: int = 0


@dataclass(frozen=True)
class Operands:
    dtype: DType
    rhs: Matrix
    lhs: Matrix | None = None


class Mma(Inner[Operands]):
    """Starts to add a product of 32 bytes' depth to the totals, or if its second operand is false, to replace them.

    The right operand follows, and then the left: a tile, or four pairs. Number 2c + h of those lies as the totals
    4c + 2h and the next do.
    """

    name = "hopper.mma"
    record_type = Operands

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return TOTALS, i1, TILES, INDEX, *((TILES, INDEX) if self.record.lhs else (i32,) * FRAGMENT_WORDS)

    def check(self) -> None:
        super().check()
        record = self.record
        require(record.dtype.is_float, "multiplies floats")
        for matrix in filter(None, (record.lhs, record.rhs)):
            require(matrix.swizzle in CHOICES["swizzle"], "needs a swizzle of 32, 64 or 128")
            require(matrix.slab in range(0, SHARED_BYTES, COPY_BYTES), "needs a slab that is a multiple of 16 bytes")
            require(not matrix.slab or record.dtype.size == 2, "cannot transpose tf32")


class Permute(Inner[Empty]):
    """Each of the last operand's four lowest hex digits picks a byte: 0 to 3 of the first, or 4 to 7 of the second."""

    name = "hopper.permute"
    traits = traits_def(Pure())
    takes = (i32,) * 3
    fixed_type = i32


@dataclass(frozen=True)
class Halves:
    dtype: DType


class Pair(Inner[Halves]):
    """Two floats, rounded. The first is the low half."""

    name = "hopper.pair"
    traits = traits_def(Pure())
    record_type = Halves
    takes = (f32, f32)
    fixed_type = i32

    def check(self) -> None:
        super().check()
        require(self.record.dtype.size == 2, "gives f16 or bf16")


class Arithmetic(Enum):
    ADD = auto()
    SUB = auto()
    MUL = auto()


@dataclass(frozen=True)
class OnHalves:
    op: Arithmetic
    dtype: DType


class Pairwise(Inner[OnHalves]):
    name = "hopper.pairwise"
    traits = traits_def(Pure())
    record_type = OnHalves
    takes = (i32, i32)
    fixed_type = i32

    def check(self) -> None:
        super().check()
        require(self.record.dtype.size == 2, "takes f16 or bf16")
