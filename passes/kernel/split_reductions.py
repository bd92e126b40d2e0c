"""`kernel-split-reductions`: splits a long reduction into launches that write partial results."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.kernel.compute import Combine, Computation, Compute
from accy.dialects.kernel.launch import VECTOR_LANES
from accy.dialects.kernel.memory import Buffer, Placement, memory_type
from accy.dialects.kernel.rows import Rows
from accy.dialects.kernel.sources import Source, Strides
from accy.dialects.views import View
from accy.passes.kernel.utils.graph_kernels import fill_body
from accy.passes.kernel.utils.row_parts import split_rows
from accy.passes.kernel.utils.row_schedules import RowWork
from accy.passes.layouts import Strided
from accy.passes.rewrites import Rewrites
from accy.support.dtypes import Shape
from accy.support.limits import LOOP_ITERATIONS

fired = Rewrites("kernel-split-reductions", "split", "rows split")

# A block that would take more elements than the first, while others have none, gets parts of about the second.
FEW_BLOCKS_ELEMENTS, PART_ELEMENTS = 1 << 14, 1 << 12

V = TypeVar("V", bound=View)


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    """Cut a reduction of more than `limit` elements into launches, so that no thread loops for too long.

    One launch reduces equal parts of the outermost reduced axis, another what is left over, and the last
    combines their results and applies the body. A row kernel is cut one sweep at a time. It is also cut if its rows are
    long and fill fewer than `blocks` thread blocks.
    """

    name = "kernel-split-reductions"
    limit: int = LOOP_ITERATIONS // 2
    blocks: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        limit = max(self.limit, 2)
        worklist = [each for each in op.ops if isinstance(each, Compute | Rows) and not each.record.schedule]
        while worklist:
            kernel = worklist.pop()
            if isinstance(kernel, Compute) and math.prod(kernel.record.reduce) > limit:
                fired("split")
                worklist += [*_split(kernel, limit), kernel]
            elif isinstance(kernel, Rows) and (part := self._part_of_row(kernel, limit)):
                fired("rows split")
                worklist += split_rows(kernel, _even_length(kernel.record.reduce, part))

    def _part_of_row(self, kernel: Rows, limit: int) -> int | None:
        """How many elements of a row each part should have, or None if the kernel can stay whole."""
        work, record = RowWork.of(kernel), kernel.record
        together = 1 if record.spreads_across_lanes else min(record.count, kernel.device.lanes)
        if record.count < self.blocks * together and record.length * together > FEW_BLOCKS_ELEMENTS:
            return min(limit, PART_ELEMENTS // together)
        return limit if max(record.length, record.length * len(work.reread) // work.least_spread) > limit else None


def _even_length(reduce: Shape, elements: int) -> int:
    """A part's length along the outermost axis, for up to `elements` in all. One that leaves nothing over is best."""
    most = min(reduce[0], max(1, elements // math.prod(reduce[1:])))
    lengths = range(most, most // 2, -1)
    return max(lengths, key=lambda length: (reduce[0] % length == 0, length % VECTOR_LANES == 0))


def _split(compute: Compute, limit: int) -> list[Compute]:
    record, rank = compute.record, len(compute.record.shape)
    length = max(1, limit // math.prod(record.reduce[1:]))
    whole, rest = divmod(record.reduce[0], length)
    count, part_bytes = whole + bool(rest), record.points * record.accumulator_dtype.size
    partial = Buffer.of(Placement(), (), memory_type(record.accumulator_dtype, count * record.points), compute.location)
    strides = Strided.rows(record.accumulator_dtype, record.shape).strides

    def parts(first: int, number: int, size: int) -> Compute:
        # Drop a reduced axis of one element, so that the next axis can be split in turn.
        skipped = size == 1 and len(record.reduce) > 1

        def cut(old: Strides) -> tuple[Strides, int]:
            return (old[rank] * length, *old[:rank], *old[rank + skipped :]), first * length * old[rank]

        sources = tuple(view.reindexed(cut) for view in record.sources)
        # Rounding each launch's share by itself would lose multiply-adds from the total.
        before, after = (record.macs * (first * length + done) // record.reduce[0] for done in (0, number * size))
        part = replace(
            record,
            shape=(number, *record.shape),
            reduce=(size, *record.reduce[1:])[skipped:],
            sources=sources,
            operands=(),
            output=View(len(compute.operands), record.accumulator_dtype, (part_bytes, *strides), first * part_bytes),
            macs=after - before,
        )
        part, operands = bind_used_buffers(part, buffers)
        op = Compute.of(part, operands, location=compute.location)
        fill_body(op, part.arguments, lambda emit, arguments: arguments)
        return op

    buffers = [*compute.operands, partial.result]
    launches = [parts(0, whole, length), *([parts(whole, 1, rest)] if rest else [])]
    Rewriter.insert_op([partial, *launches], InsertPoint.before(compute))
    last = replace(
        record,
        reduce=(count,),
        combine=Combine.MAX if record.combine is Combine.MAX else Combine.SUM,
        sources=(Source(len(compute.operands), record.accumulator_dtype, (*strides, part_bytes)),),
        macs=0,
    )
    compute.record, compute.operands = bind_used_buffers(last, buffers)
    return launches


def bind_used_buffers(record: Computation, buffers: list[SSAValue]) -> tuple[Computation, list[SSAValue]]:
    """Drop the buffers that `record` does not use. Returns the record with its views renumbered, and its buffers."""
    used = sorted({view.buffer for view in (*record.read_views, record.output)})

    def renumbered(view: V) -> V:
        return replace(view, buffer=used.index(view.buffer))

    sources = tuple(replace(renumbered(each), scale=each.scale and renumbered(each.scale)) for each in record.sources)
    operands, output = tuple(map(renumbered, record.operands)), renumbered(record.output)
    return replace(record, sources=sources, operands=operands, output=output), [buffers[number] for number in used]
