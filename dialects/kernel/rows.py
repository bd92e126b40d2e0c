"""`kernel.rows`: a kernel that reduces each row several times, and computes on its elements in between."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Block, SSAValue

from accy.dialects.kernel.compute import BodyKernel, Combine
from accy.dialects.kernel.work import Work
from accy.dialects.records import RecordOp
from accy.dialects.tiny.base import require
from accy.dialects.views import View
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

# The most elements that a thread can hold, each of which has its own copy of the body's code.
MAX_HELD = 256


@dataclass(frozen=True)
class RowSchedule:
    """A block takes `rows` rows, and `spread` threads share the last reduced axis of each, `step` elements at a time.

    With `held`, a thread's elements stay in registers from one sweep to the next. Otherwise each sweep is a loop,
    which loads and computes them again.
    """

    rows: int = 1
    spread: int = 1
    step: int = 1
    held: bool = False

    @property
    def threads(self) -> int:
        return self.rows * self.spread


@dataclass(frozen=True, kw_only=True)
class RowComputation(Work):
    """A row for each point of `shape`, whose elements are the points of `reduce`. Views have strides for both.

    An output with no stride along `reduce` gets one value for each row.
    """

    shape: Shape
    reduce: Shape
    operands: tuple[View, ...] = ()
    outputs: tuple[View, ...]
    schedule: RowSchedule | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def length(self) -> int:
        return math.prod(self.reduce)

    def varies(self, view: View) -> bool:
        """Whether `view` has different elements along a row."""
        return any(view.strides[len(self.shape) :])

    @property
    def spreads_across_lanes(self) -> bool:
        """Whether accesses coalesce best with adjacent threads along a row, not in adjacent rows."""
        strides = [(view.strides[-1], view.strides[len(self.shape) - 1]) for view in (*self.operands, *self.outputs)]
        return sum(1 if along < across else -1 for along, across in strides if along and across) >= 0

    def per_thread(self, schedule: RowSchedule) -> int:
        return math.prod(self.reduce[:-1]) * ceil_div(self.reduce[-1], schedule.spread * schedule.step) * schedule.step

    def check(self) -> None:
        super().check()
        is_sized = bool(self.shape and self.reduce) and min(self.shape + self.reduce) > 0
        require(is_sized, "needs a shape and a reduce, with sizes of at least 1")
        require(self.count * self.length < 1 << 31, "has too many points for an index")
        if schedule := self.schedule:
            require(0 < schedule.rows <= self.count, f"needs 1 to {self.count} rows in a block")
            require(schedule.spread > 0 and schedule.spread.bit_count() == 1, "needs a spread that is a power of two")
            is_whole = 0 < schedule.step <= MAX_HELD and self.reduce[-1] % schedule.step == 0
            require(is_whole, f"needs a step of at most {MAX_HELD} that divides the last reduced axis")
            fits = not schedule.held or self.per_thread(schedule) <= MAX_HELD
            require(fits, f"can hold only up to {MAX_HELD} elements in a thread")


@dataclass(frozen=True)
class Reducer:
    combine: Combine


class Reduce(RecordOp[Reducer]):
    """The sum or the maximum of a value over the row's elements."""

    name = "kernel.reduce"
    record_type = Reducer
    operand_count = 1
    has_result = True

    @property
    def dtype(self) -> DType:
        return DType.F32 if self.result.type == f32 else DType.I32

    def check(self) -> None:
        require(isinstance(self.parent_op(), Rows), "must be directly inside a kernel.rows")
        require(self.record.combine in (Combine.SUM, Combine.MAX), "takes sum or max")
        require(self.operands[0].type == self.result.type in (i32, f32), "takes an i32 or an f32, and gives the same")


class Rows(BodyKernel[RowComputation]):
    """The body is the arithmetic for one element of a row: from each operand's value to each output's."""

    name = "kernel.rows"
    record_type: ClassVar[type] = RowComputation

    def check(self) -> None:
        super().check()
        record = self.record
        record.check()
        for view in (*record.operands, *record.outputs):
            self.check_view(view, record.shape + record.reduce)
        self.check_body([view.dtype for view in record.operands], record.operands, record.outputs)
        sweeps = Sweeps(self)
        require(any(map(sweeps.reductions, range(sweeps.count))), "needs a kernel.reduce that an output depends on")
        for view, value in zip(record.outputs, self.yielded, strict=True):
            require(record.varies(view) or value not in sweeps.varying, "cannot write a whole row to one element")


class Sweeps:
    """Divides the body of a `kernel.rows` into sweeps over the row. A reduction's result is known in the next one."""

    def __init__(self, kernel: Rows) -> None:
        record, self.body = kernel.record, kernel.body
        self.values = backward_slice(kernel.body, kernel.yielded)
        # The first sweep in which each value is known, and the values that differ along a row.
        self.first: dict[SSAValue, int] = dict.fromkeys(kernel.body.args, 0)
        self.varying: set[SSAValue] = {
            value for value, view in zip(kernel.body.args, record.operands, strict=True) if record.varies(view)
        }
        for value in self.values:
            if not isinstance(op := value.owner, Block):
                self.first[value] = max((self.first[each] for each in op.operands), default=0) + isinstance(op, Reduce)
                if not isinstance(op, Reduce) and not self.varying.isdisjoint(op.operands):
                    self.varying.add(value)
        outputs = list(zip(record.outputs, kernel.yielded, strict=True))
        self.row_outputs = [(view, value) for view, value in outputs if not record.varies(view)]
        self._element_outputs = [(view, value) for view, value in outputs if record.varies(view)]
        self.reduced = {value for value in self.values if isinstance(value.owner, Reduce)}
        ends = [self.first[value] for value in self.reduced]
        ends += [self.first[value] + 1 for _, value in self._element_outputs]
        self.count = max(ends, default=0)

    def reductions(self, sweep: int) -> list[Reduce]:
        return [op for value in self.values if isinstance(op := value.owner, Reduce) and self.first[value] == sweep + 1]

    def stores(self, sweep: int) -> list[tuple[View, SSAValue]]:
        """The outputs of whole rows that `sweep` writes, with their values."""
        return [(view, value) for view, value in self._element_outputs if self.first[value] == sweep]

    def roots(self, sweep: int) -> list[SSAValue]:
        """The values that `sweep` reduces, and then those that it stores."""
        return [*(op.operands[0] for op in self.reductions(sweep)), *(value for _, value in self.stores(sweep))]

    def needed(self, sweep: int) -> list[SSAValue]:
        """The values that `sweep` loads or computes, if it keeps nothing but the results of earlier reductions."""
        return backward_slice(self.body, self.roots(sweep), self.reduced)


def backward_slice(body: Block, roots: Iterable[SSAValue], known: Container[SSAValue] = ()) -> list[SSAValue]:
    """The arguments and results of `body` that `roots` depend on, in order, as far back as the `known` values."""
    needed = set(roots)
    for op in reversed(body.ops):
        if any(value in needed and value not in known for value in op.results):
            needed.update(op.operands)
    values = (*body.args, *(value for op in body.ops for value in op.results))
    return [value for value in values if value in needed and value not in known]
