"""Inserts a kernel that copies a GEMM operand whose layout or type TMA or `wgmma` cannot take."""

import math
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.hopper.designs import TMA_ALIGNMENT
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

# The CTA's threads along M or N and along K, such that a transpose reads and writes whole 32-byte sectors.
TRANSPOSING_THREADS = 32, 8


def repack(compute: Compute, side: int, dtype: DType) -> None:
    """Copies an operand into aligned K-major rows of `dtype`. Bytes that will be widened in registers stay bytes."""
    record, rank = compute.record, len(compute.record.shape)
    source, stays_narrow = record.sources[side], is_widened(record, side, dtype)
    read, stored = ((source,), source.dtype.unpacked) if stays_narrow else (source.views, dtype)

    outer = [*sorted({axis for view in read for axis in batch_axes(record, view)}), rank - 2 + side]
    axes, sizes, k_shape = [*outer, *range(rank, len(source.strides))], record.shape + record.reduce, record.reduce
    pitch = round_up(math.prod(k_shape) * stored.size, TMA_ALIGNMENT)
    rows = Strided.rows(stored, (*(sizes[axis] for axis in outer), pitch // stored.size))
    strides = (*rows.strides[:-1], *Strided.rows(stored, k_shape).strides)
    buffer = Buffer.of(Placement(), (), memory_type(stored, rows.bytes // stored.size), compute.location)
    buffers, buffer_index = [*compute.operands, buffer.result], len(compute.operands)

    operands = tuple(View(x.buffer, x.dtype, tuple(x.strides[axis] for axis in axes), x.offset) for x in read)
    shape, output = tuple(sizes[axis] for axis in axes), View(buffer_index, stored, strides)
    copied = Computation(name=record.name, line=record.line, kind="copy", shape=shape, operands=operands, output=output)
    copy = Compute.of(*bind_used_buffers(_scheduled(copied, len(outer) - 1), buffers), location=compute.location)
    emit = Emitter(copy.body, compute.location)
    values = [copy.body.insert_arg(register_type(view.dtype), index) for index, view in enumerate(read)]
    emit.add(Yield.of(EMPTY, [values[0] if stays_narrow else _as_read(emit, source, *values)]))
    Rewriter.insert_op([buffer, copy], InsertPoint.before(compute))

    by_axis = dict(zip(axes, strides, strict=True))
    repacked = Source(buffer_index, stored, tuple(by_axis.get(axis, 0) for axis in range(len(sizes))))
    sources = list(record.sources)
    sources[side] = replace(repacked, read_as=source.read_as, scale=source.scale) if stays_narrow else repacked
    compute.record, compute.operands = bind_used_buffers(replace(record, sources=tuple(sources)), buffers)


def _as_read(emit: Emitter, source: Source, element: SSAValue, scale: SSAValue | None = None) -> SSAValue:
    value = emit.as_float(element)
    return emit.rounded(emit.op(arith.MulfOp, value, scale) if scale else value, source.read_as or DType.F32)


def _scheduled(copy: Computation, rows: int) -> Computation:
    """Gives a transposing copy a schedule in which each thread transposes one square. Other copies get none."""
    view = copy.operands[0]
    if view.strides[rows] != view.dtype.size or rows != len(copy.shape) - 2:
        return copy
    sides = zip(copy.shape[-2:], TRANSPOSING_THREADS, strict=True)
    splits = (split(size, threads, VECTOR_LANES, adjacent=True) for size, threads in sides)
    return replace(copy, schedule=Schedule((*[Split()] * rows, *splits)))
