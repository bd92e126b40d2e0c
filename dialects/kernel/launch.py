"""`kernel.launch`: the code that each thread runs, in these operations and xDSL's scf, arith, math and memref.

Indices fit 32 signed bits, and integer arithmetic wraps. Floats are computed in f32, and `arith.fptosi`
saturates, and gives 0 for NaN. Whether `math.fma` rounds its product is up to the target.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, combinations, pairwise, starmap
from typing import ClassVar, Self, cast

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import IndexType, VectorType, f32, i8, i32
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException

from accy.dialects.kernel.memory import TopLevel, element_type, memory_bytes
from accy.dialects.kernel.work import BASELINES, CODE, Plan, Work, code_owner
from accy.dialects.locations import span_of
from accy.dialects.records import Empty, R, RecordOp
from accy.dialects.tiny.base import require
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, Interval, Shape
from accy.support.rounding import round_up

INDEX = IndexType()
WORD_BYTES = 4
VECTOR_LANES = 4


@dataclass(frozen=True, kw_only=True)
class LaunchConfig(Work):
    """Blocks in the grid and threads in a block, along x, y and z. Neighbours along x share a warp."""

    grid: Shape = (1, 1, 1)
    block: Shape
    # The name of the schedule that the launch was expanded from.
    schedule: str = ""


class Launch(TopLevel[LaunchConfig]):
    """A kernel launch. The body has an argument for each bound buffer, and uses no other value from outside.

    Its result, if it has one, is for relaunches.
    """

    name = "kernel.launch"
    record_type: ClassVar[type] = LaunchConfig
    operand_count = None
    has_body = True
    optional_type = CODE

    @property
    def launch(self) -> Self:
        return self

    @classmethod
    def around(cls, record: LaunchConfig, kernel: Operation) -> Self:
        """A launch with an empty body, and with the buffers and the location of the `kernel` that it will replace."""
        launch = cls.of(record, kernel.operands, location=kernel.location)
        for buffer in kernel.operands:
            launch.body.insert_arg(buffer.type, len(launch.body.args)).name_hint = buffer.name_hint
        return launch

    @property
    def shared_ranges(self) -> dict[SSAValue, range]:
        memories = [op.result for op in self.body.ops if isinstance(op, Shared)]
        ends = accumulate((round_up(memory_bytes(memory), WORD_BYTES) for memory in memories), initial=0)
        return dict(zip(memories, starmap(range, pairwise(ends)), strict=True))

    @property
    def shared_bytes(self) -> int:
        return max((extent.stop for extent in self.shared_ranges.values()), default=0)

    @property
    def limits(self) -> tuple[int, int]:
        """The device's limits for a block: threads, and bytes of shared memory."""
        return self.device.threads, self.device.shared_bytes

    @property
    def plan(self) -> Plan:
        record = self.record
        return Plan(schedule=record.schedule, grid=record.grid, block=record.block, arguments=len(self.operands))

    def check(self) -> None:
        super().check()
        record, (threads, shared_bytes) = self.record, self.limits
        record.check()
        three = len(record.grid) == len(record.block) == 3
        require(three and min(record.grid + record.block) > 0, "needs a grid and a block of three positive sizes")
        max_block = BASELINES.get(record.schedule, record.block)
        require(all(map(int.__le__, record.block, max_block)), f"has a block beyond its schedule's, {list(max_block)}")
        require(math.prod(record.grid + record.block) < 1 << 31, "has too many threads for an index")
        for what, needed, available in (
            ("threads in a block", math.prod(record.block), threads),
            ("bytes of shared memory", self.shared_bytes, shared_bytes),
        ):
            require(needed <= available, f"needs {needed} {what}, but the device has {available}")
        require(tuple(self.body.arg_types) == tuple(self.operand_types), "needs a body that takes its buffers")
        inside = all(self.is_ancestor(operand.owner) for op in self.body.walk() for operand in op.operands)
        require(inside, "can reach buffers only through its body's arguments")


class Relaunch(TopLevel[Work]):
    """Runs an earlier launch's code again, on other buffers. It is a kernel with its own name and counters."""

    name = "kernel.relaunch"
    record_type = Work
    operand_count = None

    @property
    def launch(self) -> Launch:
        return cast(Launch, code_owner(self))

    @property
    def buffers(self) -> Sequence[SSAValue]:
        return self.operands[1:]

    def check(self) -> None:
        require(isinstance(code_owner(self), Launch), "takes the result of a launch, and then buffers")
        super().check()
        self.record.check()
        require(self.operand_types[1:] == self.launch.operand_types, "needs buffers of the same types as its launch's")


# One kernel of the program. It runs the code of its `launch` on its `buffers`.
Dispatch = Launch | Relaunch


def launch_of(op: Operation) -> Launch:
    parent = op.parent_op()
    while parent is not None and not isinstance(parent, Launch):
        parent = parent.parent_op()
    if parent is None:
        raise VerifyException("must be inside a kernel.launch")
    return parent


class Axis(IntEnum):
    X = 0
    Y = 1
    Z = 2
    # All three as one number, in which x counts fastest.
    FLAT = 3


@dataclass(frozen=True)
class GridAxis:
    axis: Axis = Axis.FLAT


class Id(RecordOp[GridAxis]):
    """A thread's or a block's index along one axis of the launch."""

    traits = traits_def(Pure())
    record_type = GridAxis
    has_result = True
    fixed_type = INDEX

    @property
    def sizes(self) -> Shape:
        raise NotImplementedError

    @property
    def count(self) -> int:
        return math.prod(self.sizes) if self.record.axis is Axis.FLAT else self.sizes[self.record.axis]

    def check(self) -> None:
        launch_of(self)


class ThreadId(Id):
    name = "kernel.thread_id"

    @property
    def sizes(self) -> Shape:
        return launch_of(self).record.block


class BlockId(Id):
    name = "kernel.block_id"

    @property
    def sizes(self) -> Shape:
        return launch_of(self).record.grid


class GlobalId(RecordOp[Empty]):
    """The flat block id times the threads in a block, plus the flat thread id."""

    name = "kernel.global_id"
    traits = traits_def(Pure())
    has_result = True
    fixed_type = INDEX

    @property
    def count(self) -> int:
        geometry = launch_of(self).record
        return math.prod(geometry.grid + geometry.block)

    def check(self) -> None:
        launch_of(self)


class Shared(RecordOp[Empty]):
    """Memory that the threads of a block share. It starts with any contents."""

    name = "kernel.shared"
    has_result = True

    def check(self) -> None:
        require(isinstance(self.parent_op(), Launch), "must be directly inside a kernel.launch")
        memory_bytes(self.result)


class Barrier(RecordOp[Empty]):
    """Waits for the block's other threads, and their stores to shared memory. All of them must reach it."""

    name = "kernel.barrier"

    def check(self) -> None:
        launch_of(self)


class ScalarOp(RecordOp[R]):
    """An operation on 32-bit scalars of fixed types. Four packed bytes are an i32, the first in its lowest bits."""

    traits = traits_def(Pure())
    has_result = True
    fixed_type: ClassVar[Attribute | None] = i32
    # The operands' types. None stands for a memref of bytes.
    takes: ClassVar[tuple[Attribute | None, ...]]

    def check(self) -> None:
        for operand, kind in zip(self.operands, self.takes, strict=True):
            fits = element_type(operand) == i8 if kind is None else operand.type == kind
            require(fits, f"takes {kind or 'a memref of i8'}, not {operand.type}")


class LoadWord(ScalarOp[Empty]):
    """Loads four bytes as an i32, from an index that is a multiple of 4."""

    name = "kernel.load_word"
    traits = traits_def(MemoryReadEffect())
    takes = (None, INDEX)
    operand_count = 2


class StoreWord(ScalarOp[Empty]):
    """Stores an i32 as four bytes, at an index that is a multiple of 4."""

    name = "kernel.store_word"
    traits = traits_def(MemoryWriteEffect())
    takes = (i32, None, INDEX)
    operand_count = 3
    has_result = False
    fixed_type = None


@dataclass(frozen=True)
class ByteIndex:
    index: int
    signed: bool = True


class Byte(ScalarOp[ByteIndex]):
    """Extracts one byte of a word, and extends it to i32."""

    name = "kernel.byte"
    record_type = ByteIndex
    takes = (i32,)
    operand_count = 1

    def check(self) -> None:
        super().check()
        require(0 <= self.record.index < WORD_BYTES, "needs an index of 0 to 3")


class Pack(ScalarOp[Empty]):
    """Packs the lowest byte of each operand into a word."""

    name = "kernel.pack"
    takes = (i32,) * WORD_BYTES
    operand_count = WORD_BYTES


@dataclass(frozen=True)
class Signs:
    lhs_signed: bool = True
    rhs_signed: bool = True


class Dot4(ScalarOp[Signs]):
    """A 4-way dot product (dp4a): the third operand, plus the products of the other two's bytes."""

    name = "kernel.dot4"
    record_type = Signs
    takes = (i32,) * 3
    operand_count = 3


@dataclass(frozen=True)
class Quantisation:
    dtype: DType
    zero: int = 0


class Requant(ScalarOp[Quantisation]):
    """`tiny.requant` of a value and a scale."""

    name = "kernel.requant"
    record_type = Quantisation
    takes = (i32, f32)
    operand_count = 2

    def check(self) -> None:
        super().check()
        require(self.record.dtype.size == 1, "gives i8 or u8")
        require(Interval.around(self.record.zero).within(DType.I32.range), "needs a zero point that fits i32")


class ByteFma(ScalarOp[Empty]):
    """A fused multiply-add that rounds once on every target, and whose first factor is a byte's value.

    The other operands are finite, and either 0 or at least 2^-100 in magnitude. `kernel-expand-math` expands it.
    """

    name = "kernel.byte_fma"
    takes = (f32,) * 3
    operand_count = 3
    fixed_type = f32


def vector_type(memory: SSAValue) -> Attribute:
    return VectorType(element_type(memory), [VECTOR_LANES])


def _require_words(memory: SSAValue, index: SSAValue) -> None:
    require(element_type(memory) in (i32, f32) and index.type == INDEX, "takes a memref of i32 or f32, and an index")
    require(not is_shared(memory), "takes a buffer, not shared memory")


class LoadVector(RecordOp[Empty]):
    """Loads four adjacent words, from an index that is a multiple of 4."""

    name = "kernel.load_vector"
    traits = traits_def(MemoryReadEffect())
    operand_count = 2
    has_result = True

    def check(self) -> None:
        _require_words(*self.operands)
        require(self.result.type == vector_type(self.operands[0]), f"gives {vector_type(self.operands[0])}")


class StoreVector(RecordOp[Empty]):
    """Stores four values to adjacent words, at an index that is a multiple of 4."""

    name = "kernel.store_vector"
    traits = traits_def(MemoryWriteEffect())
    operand_count = VECTOR_LANES + 2

    def check(self) -> None:
        *values, memory, index = self.operands
        _require_words(memory, index)
        require(all(value.type == element_type(memory) for value in values), f"stores {element_type(memory)}")


@dataclass(frozen=True)
class Number:
    index: int


class Lane(RecordOp[Number]):
    """Extracts one element of a vector."""

    name = "kernel.lane"
    traits = traits_def(Pure())
    record_type = Number
    operand_count = 1
    has_result = True

    def check(self) -> None:
        fits = self.operands[0].type == VectorType(self.result.type, [VECTOR_LANES])
        require(fits and 0 <= self.record.index < VECTOR_LANES, "takes a vector of four, and an index of 0 to 3")


# The last two operands of each load and store are the memory and the index.
LOADS = (memref.LoadOp, LoadWord, LoadVector)
STORES = (memref.StoreOp, StoreWord, StoreVector)


def predicate_of(op: arith.CmpiOp | arith.CmpfOp) -> str:
    names = arith.CMPF_COMPARISON_OPERATIONS if isinstance(op, arith.CmpfOp) else arith.CMPI_COMPARISON_OPERATIONS
    return names[op.predicate.value.data]


def is_shared(memory: SSAValue) -> bool:
    return not isinstance(memory, BlockArgument)


def is_written(memory: SSAValue) -> bool:
    return any(isinstance(use.operation, STORES) for use in memory.uses)


def is_read_back(memory: SSAValue) -> bool:
    return is_written(memory) and any(isinstance(use.operation, LOADS) for use in memory.uses)


def require_disjoint(launch: Dispatch, ranges: Iterable[range]) -> None:
    """Refuse a launch whose buffers overlap. `ranges` are their byte addresses on the target."""
    if any(max(one.start, other.start) < min(one.stop, other.stop) for one, other in combinations(ranges, 2)):
        raise Error(f"{launch.name} binds buffers that overlap", span_of(launch))
