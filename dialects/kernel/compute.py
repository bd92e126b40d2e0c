"""`kernel.compute`: a kernel before it has threads, and the schedule by which threads will share its work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import IsTerminator

from accy.dialects.kernel.memory import STORED_AS, TopLevel, element_type, memory_bytes
from accy.dialects.kernel.sources import Lookup, Source
from accy.dialects.kernel.work import Work
from accy.dialects.records import Empty, R, RecordOp
from accy.dialects.tiny.base import require
from accy.dialects.views import View
from accy.support.dtypes import DType, Shape

MAX_UNROLLED_TAPS = 64


def register_type(dtype: DType) -> Attribute:
    """The type in which a thread holds an element of `dtype`."""
    return i32 if dtype.is_integer else f32


class Combine(Enum):
    """The reduction that a kernel applies to its sources."""

    NONE = auto()
    SUM = auto()
    MAX = auto()
    # The sum of the products of two sources.
    PRODUCT = auto()

    @property
    def sources(self) -> int:
        return {Combine.NONE: 0, Combine.PRODUCT: 2}.get(self, 1)


@dataclass(frozen=True)
class Split:
    """How a thread block tiles one axis of the output.

    From the innermost level outwards: `width` adjacent elements for each of `threads`; `copies` of that, all in
    registers, which make one `tile`; and a loop of `iterations` over tiles, which make the block's `span`. The last
    block is shifted back to end with the axis, so no load needs a bounds check. That block does not store the outputs
    that it then shares with the block before it.
    """

    threads: int = 1
    width: int = 1
    copies: int = 1
    iterations: int = 1

    @property
    def per_thread(self) -> int:
        return self.width * self.copies

    @property
    def tile(self) -> int:
        return self.threads * self.per_thread

    @property
    def span(self) -> int:
        return self.tile * self.iterations

    @property
    def offsets(self) -> list[int]:
        """A thread's positions in one tile, counted from its first."""
        return [copy * self.threads * self.width + each for copy in range(self.copies) for each in range(self.width)]


@dataclass(frozen=True)
class Schedule:
    """How a kernel's outputs, and its last reduced axis, are distributed over threads."""

    axes: tuple[Split, ...]
    # How many threads share the last reduced axis (split-K), and how many adjacent elements each takes in one step.
    spread: int = 1
    step: int = 1
    # If not zero, a product's operands are staged in shared memory, in chunks this long on the last reduced axis.
    depth: int = 0
    # Whether each step unrolls the other reduced axes, so that a convolution's taps share their loads.
    unrolled: bool = False

    @property
    def threads(self) -> int:
        return self.spread * math.prod(split.threads for split in self.axes)

    @property
    def name(self) -> str:
        return "shared" if self.depth else "spread" if self.spread > 1 else "registers"

    @property
    def per_thread(self) -> int:
        return math.prod(split.per_thread for split in self.axes)


@dataclass(frozen=True, kw_only=True)
class Computation(Work):
    """For each point of `shape`: output = body(the sources combined over `reduce`, the operands).

    A source has strides for `shape` and then for `reduce`. With no schedule, each point gets a thread, by one of the
    BASELINES.
    """

    shape: Shape
    reduce: Shape = ()
    combine: Combine = Combine.NONE
    sources: tuple[Source, ...] = ()
    operands: tuple[View, ...] = ()
    lookup: Lookup | None = None
    output: View
    # A kernel without sources may yield more values than one.
    more_outputs: tuple[View, ...] = ()
    schedule: Schedule | None = None

    @property
    def points(self) -> int:
        return math.prod(self.shape)

    @property
    def read_views(self) -> tuple[View, ...]:
        """The sources, their scales and the operands."""
        return (*(view for source in self.sources for view in source.views), *self.operands)

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.output, *self.more_outputs)

    @property
    def arguments(self) -> list[DType]:
        """The types of the body's arguments: the combined sources, if any, and the operands."""
        return [self.accumulator_dtype] * bool(self.sources) + [view.dtype for view in self.operands]

    @property
    def accumulator_dtype(self) -> DType:
        return DType.F32 if any(view.is_float for view in self.sources) else DType.I32

    @property
    def is_matrix_product(self) -> bool:
        """Whether the left source is invariant along the last axis, and the right one along the axis before it.

        Their other strides are free, so a convolution counts too, as an implicit GEMM.
        """
        return self.combine is Combine.PRODUCT and len(self.shape) >= 2 and not self.varies(0, -1) | self.varies(1, -2)

    def varies(self, source: int, axis: int) -> bool:
        """Whether source number `source` depends on the given axis of `shape`."""
        read, axis = self.sources[source], axis % len(self.shape)
        return any(view.effective_strides[axis] for view in read.views) or any(
            each.steps[axis] for each in read.windows
        )

    def stride(self, source: int, axis: int) -> int:
        """The effective stride of source number `source` along the given axis of `shape`."""
        return self.sources[source].effective_strides[axis % len(self.shape)]

    @property
    def spreads_across_lanes(self) -> bool:
        """Whether loads coalesce best with adjacent threads along the reduced axis, not the output's last axis."""
        moving = [view.effective_strides for view in self.sources if view.effective_strides[len(self.shape) - 1]]
        return all(strides[-1] < strides[len(self.shape) - 1] for strides in moving)

    def check(self) -> None:
        super().check()
        require(bool(self.shape) and min(self.shape + self.reduce) > 0, "needs a shape, with sizes of at least 1")
        require(self.points < 1 << 31, "has too many points for an index")
        require(len(self.sources) == self.combine.sources, f"needs {self.combine.sources} sources for its combine")
        require(bool(self.reduce) == bool(self.sources), "needs both reduce and combine, or neither")
        require(self.combine is not Combine.MAX or not self.sources[0].fill, "has no use for a fill in a maximum")
        require(not (self.sources and self.more_outputs), "can have more outputs only without sources")
        if self.lookup:
            has_index = not self.sources and len(self.operands) > 1 and self.operands[1].dtype.is_integer
            require(has_index, "can look up only with a table and integers as its first operands, and no sources")
            size, stride = self.lookup.size, self.lookup.stride
            is_valid = 0 < size < 1 << 31 and stride >= 0 == stride % self.operands[0].dtype.size
            require(is_valid, "needs a lookup of whole elements, with a size above 0")

    def check_schedule(self, schedule: Schedule) -> None:
        require(len(schedule.axes) == len(self.shape), f"needs a split for each of its {len(self.shape)} axes")
        for split, size in zip(schedule.axes, self.shape, strict=True):
            positive = min(split.threads, split.width, split.copies, split.iterations) > 0
            require(positive and split.span <= size, f"has a split that does not fit an axis of {size}")
        require(schedule.spread > 0 and schedule.spread.bit_count() == 1, "needs a spread that is a power of two")
        require(schedule.step > 0 and schedule.depth >= 0, "needs a step and a depth above 0")
        require(bool(self.reduce) or schedule.spread == schedule.step == 1, "has no reduced axis to share out")
        taps = math.prod(self.reduce[:-1])
        fits = not schedule.unrolled or (not schedule.depth and taps <= MAX_UNROLLED_TAPS)
        require(fits, f"can unroll only up to {MAX_UNROLLED_TAPS} taps, and none that are staged")
        if schedule.depth:
            one_matrix = schedule.spread == 1 and all(split.tile == 1 for split in schedule.axes[:-2])
            require(self.is_matrix_product and one_matrix, "can stage only one matrix product at a time, unspread")


class Yield(RecordOp[Empty]):
    name = "kernel.yield"
    traits = traits_def(IsTerminator())
    operand_count = None

    def check(self) -> None:
        is_last = isinstance(self.parent_op(), BodyKernel) and self.next_op is None
        require(is_last, "can only end a kernel.compute or a kernel.rows")


class BodyKernel(TopLevel[R]):
    """A kernel before it has threads: views of its buffers, and a body of arithmetic on scalars."""

    operand_count = None
    has_body = True

    @property
    def yielded(self) -> Sequence[SSAValue]:
        return self.body.last_op.operands if isinstance(self.body.last_op, Yield) else ()

    def check_body(self, arguments: Sequence[DType], read: Sequence[View], written: Sequence[View]) -> None:
        is_unpacked = all(view.dtype is not DType.I4 for view in written)
        require(is_unpacked, "cannot write i4, which is packed; its values are written as i8")
        buffers = {view.buffer for view in written}
        require(buffers.isdisjoint(view.buffer for view in read), "cannot read the buffer that it writes")
        require(len(buffers) == len(written) > 0, "needs a buffer of its own for each output")
        types, results = list(map(register_type, arguments)), [register_type(view.dtype) for view in written]
        require(list(self.body.arg_types) == types, f"needs a body that takes ({', '.join(map(str, types))})")
        is_typed = [value.type for value in self.yielded] == results
        require(is_typed, f"needs a body that yields {', '.join(map(str, results))}")
        for op in self.body.ops:
            local = all(operand in self.body.args or operand.owner.parent is self.body for operand in op.operands)
            require(local and not op.regions, "needs a body of arithmetic on its own arguments")

    def check_view(self, view: View, shape: Shape) -> None:
        require(0 <= view.buffer < len(self.operands), f"has no buffer number {view.buffer}")
        memory = self.operands[view.buffer]
        require(element_type(memory) == STORED_AS[view.dtype], f"cannot view {memory.type} as {view.dtype}")
        require(all(each % view.dtype.size == 0 for each in (view.offset, *view.strides)), "has an unaligned view")
        view.require_inside(shape, memory_bytes(memory) * view.dtype.units_per_byte)


class Compute(BodyKernel[Computation]):
    name = "kernel.compute"
    record_type: ClassVar[type] = Computation

    def check(self) -> None:
        super().check()
        record = self.record
        record.check()
        for view in (view for source in record.sources for view in source.views):
            self.check_view(view, record.shape + record.reduce)
        for view in (*record.operands, *record.outputs):
            self.check_view(view, record.shape)
        if lookup := record.lookup:
            table = record.operands[0]
            self.check_view(replace(table, strides=(*table.strides, lookup.stride)), (*record.shape, lookup.size))
        if record.schedule:
            record.check_schedule(record.schedule)
        self.check_body(record.arguments, record.read_views, record.outputs)
