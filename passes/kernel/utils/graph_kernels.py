"""Builds the kernel for a graph of elementwise operations and row reductions, from the tensors that it accesses."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from accy.dialects.kernel.compute import BodyKernel, Computation, Compute, Yield, register_type
from accy.dialects.kernel.rows import RowComputation, Rows
from accy.dialects.kernel.work import Work
from accy.dialects.records import EMPTY
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.spaces import map_space, row_space
from accy.passes.layouts import Tensor
from accy.support.dtypes import DType

GraphBody = Callable[[Emitter, Sequence[SSAValue]], Sequence[SSAValue]]


def graph_kernel(
    operands: Sequence[Tensor],
    outputs: Sequence[Tensor],
    rank: int,
    body: GraphBody,
    work: Work,
    location: LocationAttr,
) -> Compute | Rows:
    """All tensors have the same axes. The first `rank` number the rows, and `body` may reduce along any others."""
    kernel: Compute | Rows
    tensors = [*operands, *outputs]
    space = row_space(tensors, rank) if rank < len(outputs[0].layout.shape) else map_space(tensors)
    read, written = tuple(space.views[: len(operands)]), tuple(space.views[len(operands) :])
    if space.reduce:
        rows = RowComputation(shape=space.shape, reduce=space.reduce, operands=read, outputs=written, **work.work)
        kernel = Rows.of(rows, space.buffers, location=location)
    else:
        record = Computation(shape=space.shape, operands=read, output=written[0], more_outputs=written[1:], **work.work)
        kernel = Compute.of(record, space.buffers, location=location)
    fill_body(kernel, [view.dtype for view in read], body)
    return kernel


def fill_body(kernel: BodyKernel, arguments: Sequence[DType], body: GraphBody) -> None:
    for dtype in arguments:
        kernel.body.insert_arg(register_type(dtype), len(kernel.body.args))
    emit = Emitter(kernel.body, kernel.location)
    emit.add(Yield.of(EMPTY, body(emit, kernel.body.args)))
