"""Decides when a tensor's rows are padded in the TPU's memory, and to what pitch."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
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


def _suits_every_view(value: SSAValue, layout: Strided) -> bool:
    pending = [(value, layout)]
    while pending:
        value, layout = pending.pop()
        for use in value.uses:
            op = use.operation
            if isinstance(op, tiny.TinyOp) and is_view(op):
                if (viewed := layout.after(op)) is None:
                    return False
                pending.append((op.result, viewed))
            elif isinstance(op, tiny.Reduction) and op.record.axes[-2:] == tuple(range(len(layout.shape))[-2:]):
                # A reduction over the last two axes is one long contiguous run only if the rows are dense.
                return False
    return True
