"""Decides when a tensor's rows are padded in the TPU's memory, and to what pitch."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tpu.hardware import Hardware
from accy.passes.layouts import Strided, is_view, readers
from accy.support.dtypes import DType, Shape
from accy.support.rounding import round_up


def choose_layout(
    value: SSAValue, shape: Shape, dtype: DType, hardware: Hardware, producers: Sequence[Operation]
) -> Strided:
    """A row-major layout for `value`, padded if a matmul or a reduction accesses it and no view needs it dense.

    Padded rows start on a beat of the memory port. The rows of a small value that has `producers` are padded to whole
    vectors, which lets it stay on chip.
    """
    dense = Strided.rows(dtype, shape)
    users = list(readers(value))
    if (
        len(shape) < 2
        or shape[-1] == 1
        or not any(isinstance(op, tiny.Matmul | tiny.Reduction) for op in (*producers, *users))
    ):
        return dense
    row_bytes = shape[-1] * dtype.size
    padded = Strided.rows(dtype, shape, hardware.row_pitch(round_up(row_bytes, hardware.array * dtype.size)))
    if not producers or padded.bytes > hardware.resident_bytes or any(isinstance(op, tiny.Output) for op in users):
        padded = Strided.rows(dtype, shape, hardware.row_pitch(row_bytes))
    return padded if padded == dense or _suits_every_view(value, padded) else dense


def ordered_layout(value: SSAValue, order: Shape, dtype: DType, hardware: Hardware) -> Strided:
    """A layout for `value` with its axes in `order`. Its rows start on beats, unless a view would then need a copy."""
    padded = Strided.ordered(dtype, spec_of(value).shape, order, hardware.row_pitch)
    dense = Strided.dense(dtype, padded.shape, order)
    return dense if padded != dense and copied_views(value, dense) < copied_views(value, padded) else padded


def copied_views(value: SSAValue, layout: Strided) -> int:
    """How many views of `value` need a copy if it has `layout`."""
    return sum(is_view(op) for op, _ in _readers_with_layouts(value, layout))


def _suits_every_view(value: SSAValue, layout: Strided) -> bool:
    # A reduction over the last two axes is one long contiguous run only if the rows are dense.
    return not any(
        is_view(op) or (isinstance(op, tiny.Reduction) and op.record.axes[-2:] == tuple(range(len(seen.shape))[-2:]))
        for op, seen in _readers_with_layouts(value, layout)
    )


def _readers_with_layouts(value: SSAValue, layout: Strided) -> Iterator[tuple[Operation, Strided]]:
    """The operations that read the memory of `value`, and the layout that each sees. A view among them must copy."""
    pending = [(value, layout)]
    while pending:
        value, layout = pending.pop()
        for op in (use.operation for use in value.uses):
            if isinstance(op, tiny.TinyOp) and is_view(op) and (viewed := layout.after(op)):
                pending.append((op.result, viewed))
            else:
                yield op, layout
