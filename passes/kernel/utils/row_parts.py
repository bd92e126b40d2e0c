"""Splits the first sweep of a `kernel.rows` into parts, each of which reduces some of every row."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.kernel.compute import Compute
from accy.dialects.kernel.memory import Buffer, Placement, memory_type
from accy.dialects.kernel.rows import Reduce, Rows, Sweeps, backward_slice
from accy.dialects.views import View
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.graph_kernels import graph_kernel
from accy.passes.layouts import Strided, Tensor
from accy.support.dtypes import DType, Shape

Outputs = Sequence[tuple[Tensor, SSAValue]]


def split_rows(kernel: Rows, length: int) -> list[Compute | Rows]:
    """Replace `kernel` by kernels that take `length` of its outermost reduced axis at a time, and return those.

    The parts write partial results. The next kernel combines them, and writes the rows' outputs that are then known.
    The last runs the later sweeps, and reads the combined results.
    """
    record, sweeps, rank = kernel.record, Sweeps(kernel), len(kernel.record.shape)
    whole, rest = divmod(record.reduce[0], length)
    reductions, count = sweeps.reductions(0), whole + bool(rest)

    def tensor(view: View) -> Tensor:
        layout = Strided(view.dtype, record.shape + record.reduce, view.strides)
        return Tensor(kernel.operands[view.buffer], layout, DType.I32.range, view.offset)

    def scratch(dtype: DType, shape: Shape) -> Tensor:
        buffer = Buffer.of(Placement(), (), memory_type(dtype, math.prod(shape)), kernel.location)
        Rewriter.insert_op(buffer, InsertPoint.before(kernel))
        return Tensor(buffer.result, Strided.rows(dtype, shape), DType.I32.range)

    operands = dict[SSAValue, Tensor](zip(kernel.body.args, map(tensor, record.operands), strict=True))
    partials = {op.result: scratch(op.dtype, (*record.shape, count)) for op in reductions}

    def parts(first: int, number: int, size: int) -> Compute | Rows:
        shape = (*record.shape, number, size, *record.reduce[1:])

        def cut(each: Tensor) -> Tensor:
            old = each.layout.strides
            return _restrided(each, shape, (*old[:rank], old[rank] * length, *old[rank:]), first * length * old[rank])

        outputs = [(cut(tensor(view)), value) for view, value in sweeps.stores(0)]
        for value, each in partials.items():
            outputs.append((_restrided(each, shape, each.layout.strides, first * each.layout.strides[-1]), value))
        return _extracted(kernel, {value: cut(each) for value, each in operands.items()}, outputs, rank + 1)

    def per_row(each: Tensor, reduce: Shape = (count,)) -> Tensor:
        return _restrided(each, record.shape + reduce, each.layout.strides[:rank])

    later = [(tensor(view), value) for sweep in range(1, sweeps.count) for view, value in sweeps.stores(sweep)]
    later += [(tensor(view), value) for view, value in sweeps.row_outputs if sweeps.first[value] > 1]
    needed = set(backward_slice(kernel.body, (value for _, value in later)))
    combined = {op.result: scratch(op.dtype, record.shape) for op in reductions if op.result in needed}
    known = [(per_row(tensor(view)), value) for view, value in sweeps.row_outputs if sweeps.first[value] <= 1]
    known += [(per_row(each), value) for value, each in combined.items()]

    def reduced(emit: Emitter, value: SSAValue, loaded: SSAValue) -> SSAValue:
        op = value.owner
        return emit.add(Reduce.of(op.record, [loaded], value.type)).results[0] if isinstance(op, Reduce) else loaded

    kernels = [parts(0, whole, length), *([parts(whole, 1, rest)] if rest else [])]
    uniform = {value: per_row(each) for value, each in operands.items()}
    kernels.append(_extracted(kernel, uniform | partials, known, rank, reduced))
    if later:
        operands |= {value: per_row(each, record.reduce) for value, each in combined.items()}
        if not sweeps.reductions(1):
            # What is left is elementwise, and its threads should follow the first output's layout.
            strides = later[0][0].layout.strides
            order = sorted(range(rank := len(strides)), key=lambda axis: -strides[axis])
            operands = {value: each.transposed(order) for value, each in operands.items()}
            later = [(each.transposed(order), value) for each, value in later]
        kernels.append(_extracted(kernel, operands, later, rank))
    Rewriter.replace_op(kernel, kernels, [])
    return kernels


def _restrided(tensor: Tensor, shape: Shape, strides: Shape, shift: int = 0) -> Tensor:
    """`tensor` over other axes. Those that `strides` leaves out at the end repeat its elements."""
    layout = replace(tensor.layout, shape=shape, strides=strides + (0,) * (len(shape) - len(strides)))
    return tensor._replace(layout=layout, offset=tensor.offset + shift)


def _extracted(
    kernel: Rows,
    stored: Mapping[SSAValue, Tensor],
    outputs: Outputs,
    rank: int,
    from_load: Callable[[Emitter, SSAValue, SSAValue], SSAValue] = lambda emit, value, loaded: loaded,
) -> Compute | Rows:
    """A kernel with the part of the body of `kernel` that computes `outputs` from the `stored` values."""
    roots = [value for _, value in outputs]
    ops = [op for value in backward_slice(kernel.body, roots, stored) if isinstance(op := value.owner, Operation)]
    used = {*roots, *(value for op in ops for value in op.operands)}
    loaded = [value for value in stored if value in used]

    def body(emit: Emitter, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        values = {value: from_load(emit, value, each) for value, each in zip(loaded, arguments, strict=True)}
        for op in ops:
            emit.add(op.clone_without_regions(values), op.location)
        return [values[value] for value in roots]

    read, written = [stored[value] for value in loaded], [each for each, _ in outputs]
    return graph_kernel(read, written, rank, body, kernel.record, kernel.location)
