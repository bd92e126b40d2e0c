"""Lowers slice, pad, concat and gather to views and kernels."""

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.kernel.sources import Lookup
from accy.dialects.tensors import spec_of
from accy.passes.kernel.utils.buffers import Buffers, first_operand
from accy.passes.kernel.utils.scalars import literal
from accy.passes.kernel.utils.spaces import map_space
from accy.passes.layouts import Strided, Tensor
from accy.passes.rewrites import Rewrites

fired = Rewrites("lower-to-kernel", "slice as a view", "reversed slice", "lookup")


def lower_indexing(buffers: Buffers, op: tiny.Indexing) -> None:
    if isinstance(op, tiny.Slice):
        _slice(buffers, op)
    elif isinstance(op, tiny.Pad):
        _pad(buffers, op)
    elif isinstance(op, tiny.Concat):
        _concat(buffers, op)
    else:
        assert isinstance(op, tiny.Gather)
        _gather(buffers, op)


def _slice(buffers: Buffers, op: tiny.Slice) -> None:
    tensor = buffers[op.operands[0]].sliced(op.record, op.spec.shape)
    is_reversed = min(tensor.layout.strides, default=0) < 0
    fired("reversed slice" if is_reversed else "slice as a view")
    buffers.alias(op, buffers.copied(tensor, tensor.layout.dtype.unpacked) if is_reversed else tensor)


def _pad(buffers: Buffers, op: tiny.Pad) -> None:
    """Fill the whole result, and then copy the operand in. Interior padding is not one strided view to fill alone."""
    (source, value), padded = op.operands, buffers.allocate_result(op.result)
    _write(buffers, value, padded)
    _write(buffers, source, padded.sliced(op.record, spec_of(source).shape))


def _concat(buffers: Buffers, op: tiny.Concat) -> None:
    """Copy each operand with a kernel of its own, so that no kernel binds more buffers than a device allows."""
    joined, axes = buffers.allocate_result(op.result), range(len(op.spec.shape))
    for operand, edge in zip(op.operands, op.boundaries, strict=False):
        steps = tiny.SliceParams(tuple(edge * (axis == op.record.axis) for axis in axes), (1,) * len(axes))
        _write(buffers, operand, joined.sliced(steps, spec_of(operand).shape))


def _write(buffers: Buffers, value: SSAValue, target: Tensor) -> None:
    if (bits := buffers.ranges.uniform_bits(value)) is not None:
        buffers.compute(map_space([target]), lambda emit, _: literal(bits, spec_of(value).dtype, emit))
    else:
        source = buffers[value]._replace(layout=buffers[value].layout.broadcast(target.layout.shape))
        buffers.compute(map_space([source, target]), first_operand)


def _gather(buffers: Buffers, op: tiny.Gather) -> None:
    fired("lookup")
    (table, indices), axis, shape = (buffers[operand] for operand in op.operands), op.record.axis, op.spec.shape
    strides, rank = table.layout.strides, len(indices.layout.shape)
    before, after = strides[:axis], strides[axis + 1 :]
    tensors = [
        table._replace(layout=Strided(table.layout.dtype, shape, (*before, *[0] * rank, *after))),
        indices._replace(
            layout=Strided(indices.layout.dtype, shape, (*[0] * axis, *indices.layout.strides, *[0] * len(after)))
        ),
        buffers.allocate_result(op.result),
    ]
    buffers.compute(map_space(tensors), first_operand, lookup=Lookup(table.layout.shape[axis], strides[axis]))
