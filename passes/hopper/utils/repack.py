"""A copy of a product's operand, for when the copy engine or the tensor cores cannot take it as it lies."""

import math
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.hopper.designs import COPY_BYTES
from accy.dialects.hopper.layouts import batch_axes
from accy.dialects.hopper.matmul import is_widened
from accy.dialects.kernel.compute import Computation, Compute, Schedule, Split, Yield, register_type
from accy.dialects.kernel.launch import VECTOR_LANES
from accy.dialects.kernel.memory import Buffer, Placement, memory_type
from accy.dialects.kernel.sources import Source
from accy.dialects.records import EMPTY
from accy.dialects.views import View
from accy.passes.kernel.split_reductions import bind_used_buffers
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.splits import split
from accy.passes.layouts import Strided
from accy.support.dtypes import DType
from accy.support.rounding import round_up

# A block's threads across the rows and along the depth, with which both sides of a transposition move whole sectors.
TRANSPOSING_THREADS = 32, 8


def repack(compute: Compute, side: int, dtype: DType) -> None:
    """Into aligned rows along the depth, of `dtype`. Bytes that are to be widened in registers stay bytes."""
    record, rank = compute.record, len(compute.record.shape)
    source, stays_narrow = record.sources[side], is_widened(record, side, dtype)
    read, stored = ((source,), source.dtype.unpacked) if stays_narrow else (source.views, dtype)

    outer = [*sorted({axis for view in read for axis in batch_axes(record, view)}), rank - 2 + side]
    axes, sizes, depth = [*outer, *range(rank, len(source.strides))], record.shape + record.reduce, record.reduce
    pitch = round_up(math.prod(depth) * stored.size, COPY_BYTES)
    rows = Strided.rows(stored, (*(sizes[axis] for axis in outer), pitch // stored.size))
    strides = (*rows.strides[:-1], *Strided.rows(stored, depth).strides)
    buffer = Buffer.of(Placement(), (), memory_type(stored, rows.bytes // stored.size), compute.location)
    buffers, number = [*compute.operands, buffer.result], len(compute.operands)

    operands = tuple(View(x.buffer, x.dtype, tuple(x.strides[axis] for axis in axes), x.offset) for x in read)
    shape, output = tuple(sizes[axis] for axis in axes), View(number, stored, strides)
    copied = Computation(name=record.name, line=record.line, shape=shape, operands=operands, output=output)
    copy = Compute.of(*bind_used_buffers(_scheduled(copied, len(outer) - 1), buffers), location=compute.location)
    emit = Emitter(copy.body, compute.location)
    values = [copy.body.insert_arg(register_type(view.dtype), index) for index, view in enumerate(read)]
    emit.add(Yield.of(EMPTY, [values[0] if stays_narrow else _as_read(emit, source, *values)]))
    Rewriter.insert_op([buffer, copy], InsertPoint.before(compute))

    by_axis = dict(zip(axes, strides, strict=True))
    moved = Source(number, stored, tuple(by_axis.get(axis, 0) for axis in range(len(sizes))))
    sources = list(record.sources)
    sources[side] = replace(moved, read_as=source.read_as, scale=source.scale) if stays_narrow else moved
    compute.record, compute.operands = bind_used_buffers(replace(record, sources=tuple(sources)), buffers)


def _as_read(emit: Emitter, source: Source, element: SSAValue, scale: SSAValue | None = None) -> SSAValue:
    value = emit.as_float(element)
    return emit.rounded(emit.op(arith.MulfOp, value, scale) if scale else value, source.read_as or DType.F32)


def _scheduled(copy: Computation, rows: int) -> Computation:
    """In a transposition, each thread turns a square over."""
    view = copy.operands[0]
    if view.strides[rows] != view.dtype.size or rows != len(copy.shape) - 2:
        return copy
    sides = zip(copy.shape[-2:], TRANSPOSING_THREADS, strict=True)
    splits = (split(size, threads, VECTOR_LANES, adjacent=True) for size, threads in sides)
    return replace(copy, schedule=Schedule((*[Split()] * rows, *splits)))
