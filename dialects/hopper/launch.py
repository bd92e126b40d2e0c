"""`hopper.launch`, a persistent kernel in CTA clusters, with its tensor maps, mbarriers and special registers."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.traits import Pure

from accy.dialects.hopper.designs import (
    BARRIER_BYTES,
    MAX_CLUSTER_SIZE,
    SHARED_BYTES,
    TILE_ALIGNMENT,
    TMA_ALIGNMENT,
    Design,
)
from accy.dialects.hopper.layouts import MAX_TMA_RANK
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.memory import element_type, memory_bytes
from accy.dialects.records import Empty, R, RecordOp
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType, Shape
from accy.support.rounding import round_up

MAX_THREADS, MAX_BOX_DIM = 1024, 256


@irdl_attr_definition
class TensorMapType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.tensor_map"


@irdl_attr_definition
class BarriersType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.mbarriers"


@irdl_attr_definition
class AccumulatorType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.accumulator"


TENSOR_MAP, MBARRIERS, ACCUMULATOR = TensorMapType(), BarriersType(), AccumulatorType()
# In an operation's signature, stands for a byte memref from `kernel.shared`.
SMEM = None


@dataclass(frozen=True, kw_only=True)
class ClusterGeometry(kernel.LaunchConfig):
    """A persistent launch's geometry. `grid` is an upper bound: the host launches only co-resident clusters."""

    design: Design


class Launch(kernel.Launch):
    name = "hopper.launch"
    record_type = ClusterGeometry

    @property
    def design(self) -> Design:
        assert isinstance(self.record, ClusterGeometry)
        return self.record.design

    @property
    def limits(self) -> tuple[int, int]:
        return MAX_THREADS, SHARED_BYTES

    @property
    def shared_ranges(self) -> dict[SSAValue, range]:
        ranges, end = {}, 0
        for op in self.body.ops:
            if isinstance(op, kernel.Shared):
                start = round_up(end, TILE_ALIGNMENT)
                ranges[op.result] = range(start, end := start + memory_bytes(op.result))
            elif isinstance(op, Barriers):
                start = round_up(end, BARRIER_BYTES)
                ranges[op.result] = range(start, end := start + BARRIER_BYTES * op.record.count)
        return ranges

    def check(self) -> None:
        super().check()
        (ctas, *others), cluster = self.record.grid, self.design.cluster
        require(cluster <= MAX_CLUSTER_SIZE and ctas % cluster == 0, "needs a grid of whole clusters")
        require({*others, *self.record.block[1:]} == {1}, "needs a grid and a block of one axis")


class DeviceOp(RecordOp[R]):
    """An operation inside a `hopper.launch`."""

    operand_count: ClassVar[int | None] = None
    operand_kinds: ClassVar[tuple[Attribute | None, ...]] = ()

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        cls.has_result = cls.fixed_type is not None

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return self.operand_kinds

    def check(self) -> None:
        require(isinstance(kernel.launch_of(self), Launch), "must be inside a hopper.launch")
        kinds = self.signature
        require(len(self.operands) == len(kinds), f"takes {len(kinds)} operands, not {len(self.operands)}")
        for operand, kind in zip(self.operands, kinds, strict=True):
            is_smem = isinstance(operand.owner, kernel.Shared) and element_type(operand) == i8
            fits = is_smem if kind is SMEM else operand.type == kind
            require(fits, f"takes {kind or 'shared bytes'}, not {operand.type}")
            is_declared = kind not in (TENSOR_MAP, MBARRIERS, ACCUMULATOR) or isinstance(operand.owner, DeviceOp)
            require(is_declared, f"needs a {kind} straight from its declaration")


@dataclass(frozen=True)
class TensorMapSpec:
    """A tensor map's fields, innermost axis first. `strides` are in bytes, and omit the innermost axis."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    box: Shape
    swizzle: int = 0
    offset: int = 0


class TensorMap(DeviceOp[TensorMapSpec]):
    """A TMA descriptor of a buffer. The host encodes it, and passes it as a kernel parameter."""

    name = "hopper.tensor_map"
    record_type = TensorMapSpec
    fixed_type = TENSOR_MAP

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return tuple(self.operand_types[:1]) or (TENSOR_MAP,)

    def check(self) -> None:
        super().check()
        record, launch = self.record, self.parent_op()
        require(isinstance(launch, Launch) and self.operands[0] in launch.body.args, "must take a launch's argument")
        rank, size = len(record.shape), record.dtype.size
        require(1 < rank == len(record.box) == len(record.strides) + 1 <= MAX_TMA_RANK, "needs 2 to 5 axes")
        require(record.dtype in (DType.U8, DType.I32) or record.dtype.is_float, "moves u8, i32 or floats")
        require(min(*record.shape, *record.box) > 0 and max(record.box) <= MAX_BOX_DIM, "needs a box of 1 to 256")
        aligned = (record.offset, *record.strides, record.box[0] * size)
        require(all(each >= 0 == each % TMA_ALIGNMENT for each in aligned), "needs multiples of 16 bytes")
        is_swizzled = record.swizzle in (32, 64, 128) and record.box[0] * size <= record.swizzle
        require(is_swizzled or not record.swizzle, "needs a swizzle of 32, 64 or 128 that holds a box's row")
        last_offset = sum(
            (count - 1) * stride for count, stride in zip(record.shape, (size, *record.strides), strict=True)
        )
        require(record.offset + last_offset + size <= memory_bytes(self.operands[0]), "reaches outside its buffer")


@dataclass(frozen=True)
class Count:
    count: int


class Barriers(DeviceOp[Count]):
    """An array of mbarriers in shared memory."""

    name = "hopper.barriers"
    record_type = Count
    operand_count = 0
    fixed_type = MBARRIERS

    def check(self) -> None:
        require(isinstance(self.parent_op(), Launch), "must be directly inside a hopper.launch")
        require(self.record.count > 0, "needs a count above 0")


class SpecialRegister(Enum):
    # The warp's index in its CTA, computed so that ptxas knows it to be warp-uniform.
    WARP_ID = auto()
    # The CTA's rank in its cluster.
    CTA_RANK = auto()
    CLUSTER_ID = auto()
    CLUSTER_COUNT = auto()


@dataclass(frozen=True)
class SpecialRegisterSpec:
    kind: SpecialRegister


class ReadSpecialRegister(DeviceOp[SpecialRegisterSpec]):
    name = "hopper.special_register"
    traits = traits_def(Pure())
    record_type = SpecialRegisterSpec
    operand_count = 0
    fixed_type = kernel.INDEX


class Elect(DeviceOp[Empty]):
    """`elect.sync`: true in one thread of the warp, always the same one."""

    name = "hopper.elect"
    operand_count = 0
    fixed_type = i1


@dataclass(frozen=True)
class RegisterLimit:
    count: int
    increase: bool = False


class SetMaxRegisters(DeviceOp[RegisterLimit]):
    """`setmaxnreg`: a warpgroup releases registers to the CTA's pool, or waits to take more from it."""

    name = "hopper.setmaxnreg"
    record_type = RegisterLimit
    operand_count = 0

    def check(self) -> None:
        super().check()
        require(self.record.count in range(24, 257, 8), "needs a multiple of 8 from 24 to 256")
