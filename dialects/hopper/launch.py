"""A persistent kernel in clusters, and the things that it declares."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.traits import Pure

from accy.dialects.hopper.designs import (
    BARRIER_BYTES,
    COPY_BYTES,
    LARGEST_CLUSTER,
    SHARED_BYTES,
    TILE_ALIGNMENT,
    Design,
)
from accy.dialects.hopper.layouts import MOST_AXES
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.memory import element_type, memory_bytes
from accy.dialects.records import Empty, R, RecordOp
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType, Shape
from accy.support.rounding import round_up

MOST_THREADS, LONGEST_BOX = 1024, 256


@irdl_attr_definition
class MapType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.map"


@irdl_attr_definition
class BarriersType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.mbarriers"


@irdl_attr_definition
class TotalsType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.totals"


MAP, BARRIERS, TOTALS = MapType(), BarriersType(), TotalsType()
# Stands for a memref of bytes from a `kernel.shared`, among an operation's operands.
TILES = None


@dataclass(frozen=True, kw_only=True)
class Clustered(kernel.LaunchConfig):
    """The grid is the most that is of use. The host starts only as many clusters as run at once."""

    design: Design


class Launch(kernel.Launch):
    name = "hopper.launch"
    record_type = Clustered

    @property
    def design(self) -> Design:
        assert isinstance(self.record, Clustered)
        return self.record.design

    @property
    def limits(self) -> tuple[int, int]:
        return MOST_THREADS, SHARED_BYTES

    @property
    def shared_ranges(self) -> dict[SSAValue, range]:
        places, end = {}, 0
        for op in self.body.ops:
            if isinstance(op, kernel.Shared):
                start = round_up(end, TILE_ALIGNMENT)
                places[op.result] = range(start, end := start + memory_bytes(op.result))
            elif isinstance(op, Barriers):
                start = round_up(end, BARRIER_BYTES)
                places[op.result] = range(start, end := start + BARRIER_BYTES * op.record.count)
        return places

    def check(self) -> None:
        super().check()
        (blocks, *others), cluster = self.record.grid, self.design.cluster
        require(cluster <= LARGEST_CLUSTER and blocks % cluster == 0, "needs a grid of whole clusters")
        require({*others, *self.record.block[1:]} == {1}, "needs a grid and a block of one axis")


class Inner(RecordOp[R]):
    """An operation inside a `hopper.launch`."""

    operand_count: ClassVar[int | None] = None
    takes: ClassVar[tuple[Attribute | None, ...]] = ()

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        cls.has_result = cls.fixed_type is not None

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return self.takes

    def check(self) -> None:
        require(isinstance(kernel.launch_of(self), Launch), "must be inside a hopper.launch")
        kinds = self.signature
        require(len(self.operands) == len(kinds), f"takes {len(kinds)} operands, not {len(self.operands)}")
        for operand, kind in zip(self.operands, kinds, strict=True):
            is_tiles = isinstance(operand.owner, kernel.Shared) and element_type(operand) == i8
            fits = is_tiles if kind is TILES else operand.type == kind
            require(fits, f"takes {kind or 'shared bytes'}, not {operand.type}")
            is_declared = kind not in (MAP, BARRIERS, TOTALS) or isinstance(operand.owner, Inner)
            require(is_declared, f"needs a {kind} straight from its declaration")


@dataclass(frozen=True)
class Tiling:
    """Innermost axis first. The others have strides in bytes."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    box: Shape
    swizzle: int = 0
    offset: int = 0


class TensorMap(Inner[Tiling]):
    """How the copy engine moves boxes of a buffer. The host encodes it, and hands it to the kernel."""

    name = "hopper.tensor_map"
    record_type = Tiling
    fixed_type = MAP

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return tuple(self.operand_types[:1]) or (MAP,)

    def check(self) -> None:
        super().check()
        record, launch = self.record, self.parent_op()
        require(isinstance(launch, Launch) and self.operands[0] in launch.body.args, "must take a launch's argument")
        rank, size = len(record.shape), record.dtype.size
        require(1 < rank == len(record.box) == len(record.strides) + 1 <= MOST_AXES, "needs 2 to 5 axes")
        require(record.dtype in (DType.U8, DType.I32) or record.dtype.is_float, "moves u8, i32 or floats")
        require(min(*record.shape, *record.box) > 0 and max(record.box) <= LONGEST_BOX, "needs a box of 1 to 256")
        aligned = (record.offset, *record.strides, record.box[0] * size)
        require(all(each >= 0 == each % COPY_BYTES for each in aligned), "needs multiples of 16 bytes")
        is_swizzled = record.swizzle in (32, 64, 128) and record.box[0] * size <= record.swizzle
        require(is_swizzled or not record.swizzle, "needs a swizzle of 32, 64 or 128 that holds a box's row")
        reach = sum((count - 1) * stride for count, stride in zip(record.shape, (size, *record.strides), strict=True))
        require(record.offset + reach + size <= memory_bytes(self.operands[0]), "reaches outside its buffer")


@dataclass(frozen=True)
class Count:
    count: int


class Barriers(Inner[Count]):
    """mbarriers, in shared memory."""

    name = "hopper.barriers"
    record_type = Count
    operand_count = 0
    fixed_type = BARRIERS

    def check(self) -> None:
        require(isinstance(self.parent_op(), Launch), "must be directly inside a hopper.launch")
        require(self.record.count > 0, "needs a count above 0")


class Role(Enum):
    # In the block. The assembler knows that all of a warp's threads have the same.
    WARP = auto()
    # Of the block, in its cluster.
    RANK = auto()
    CLUSTER = auto()
    CLUSTERS = auto()


@dataclass(frozen=True)
class Which:
    of: Role


class Number(Inner[Which]):
    name = "hopper.number"
    traits = traits_def(Pure())
    record_type = Which
    operand_count = 0
    fixed_type = kernel.INDEX


class Elect(Inner[Empty]):
    """True in one thread of a warp, always the same."""

    name = "hopper.elect"
    operand_count = 0
    fixed_type = i1


@dataclass(frozen=True)
class Budget:
    count: int
    grows: bool = False


class Registers(Inner[Budget]):
    """A warpgroup gives registers up, or waits for those that another has."""

    name = "hopper.registers"
    record_type = Budget
    operand_count = 0

    def check(self) -> None:
        super().check()
        require(self.record.count in range(24, 257, 8), "needs a multiple of 8 from 24 to 256")
