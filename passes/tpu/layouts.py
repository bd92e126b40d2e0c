"""Where a tensor's elements lie in its buffer, and how layout operations change that without moving any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.support.dtypes import DType, Shape
from accy.support.rounding import round_up

# Operations that cost nothing: their result is the operand's memory, seen through other strides.
VIEW_OPS = (tiny.Layout, tiny.Cast)


@dataclass(frozen=True)
class Strided:
    """Strides are in bytes, and zero along axes of one element. `dtype` is the type as stored."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]

    @staticmethod
    def rows(dtype: DType, shape: Shape, pitch: int | None = None) -> "Strided":
        """Row-major, with `pitch` bytes from one row of the last axis to the next."""
        strides, stride = [], dtype.size
        for size in reversed(shape):
            strides.append(stride if size > 1 else 0)
            stride = pitch if pitch and len(strides) == 1 else stride * size
        return Strided(dtype, shape, tuple(reversed(strides)))

    @property
    def bytes(self) -> int:
        return self.dtype.size + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def repeats(self) -> bool:
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    def runs_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.dtype.size

    def without_repeats(self) -> "Strided":
        return replace(
            self,
            shape=tuple(size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)),
        )

    def broadcast(self, shape: Shape) -> "Strided":
        return Strided(self.dtype, shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def transposed(self, axes: Sequence[int]) -> "Strided":
        return Strided(self.dtype, tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def reshaped(self, shape: Shape) -> "Strided | None":
        """None if no strides can give the elements in their order."""
        sizes, (steps,) = merge_axes(self.shape, [self.strides])
        runs = list(zip(sizes, steps, strict=True))
        strides = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            if left > size:
                runs.append((left // size, stride * size))
        return Strided(self.dtype, shape, tuple(reversed(strides)))

    def through(self, op: tiny.TinyOp[Any]) -> "Strided | None":
        """The result of one of VIEW_OPS."""
        if isinstance(op, tiny.Transpose):
            return self.transposed(op.record.axes)
        return self.reshaped(op.spec.shape) if isinstance(op, tiny.Reshape) else self.broadcast(op.spec.shape)

    def scatter(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The flat contents of a buffer that holds `array`."""
        flat = np.zeros(self.bytes // self.dtype.size, self.dtype.numpy)
        np.ndarray(self.shape, self.dtype.numpy, flat, strides=self.strides)[...] = array
        return flat


def merge_axes(shape: Shape, strides: Sequence[Sequence[int]]) -> tuple[Shape, list[tuple[int, ...]]]:
    """The fewest axes that walk all of several views in the same order."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(shape):
        column = [view[axis] for view in strides]
        if size == 1:
            continue
        if columns and columns[-1] == [size * stride for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return tuple(sizes), [tuple(column[view] for column in columns) for view in range(len(strides))]


def is_view(op: Operation) -> bool:
    return isinstance(op, VIEW_OPS) and not isinstance(op.parent_op(), tiny.Fusion)


def readers(value: SSAValue) -> Iterator[Operation]:
    """The operations that read `value` itself or a view of it."""
    values = [value]
    while values:
        for use in values.pop().uses:
            if is_view(use.operation):
                values.append(use.operation.results[0])
            else:
                yield use.operation


def choose_layout(value: SSAValue, shape: Shape, dtype: DType, hardware: Hardware, *, computed: bool) -> Strided:
    """Dense, unless the value is walked row by row and no reshape of it needs it to be dense.

    Rows are then padded to start on a beat. Those of a small, computed value are padded to whole vectors,
    which lets it stay on chip.
    """
    dense = Strided.rows(dtype, shape)
    source = value.owner.chain[0] if isinstance(value.owner, tiny.Fusion) else value.owner
    users = list(readers(value))
    if (
        len(shape) < 2
        or shape[-1] == 1
        or not any(isinstance(op, tiny.Matmul | tiny.Reduction) for op in (source, *users))
    ):
        return dense
    row_bytes = shape[-1] * dtype.size
    padded = Strided.rows(dtype, shape, hardware.row_pitch(round_up(row_bytes, hardware.array * dtype.size)))
    if (
        not computed
        or padded.bytes > hardware.bytes_in(Bank.RESIDENT)
        or any(isinstance(op, tiny.Output) for op in users)
    ):
        padded = Strided.rows(dtype, shape, hardware.row_pitch(row_bytes))
    return padded if padded == dense or _suits_every_view(value, padded) else dense


def _suits_every_view(value: SSAValue, layout: Strided) -> bool:
    pending = [(value, layout)]
    while pending:
        value, layout = pending.pop()
        for use in value.uses:
            op = use.operation
            if isinstance(op, tiny.TinyOp) and is_view(op):
                if (viewed := layout.through(op)) is None:
                    return False
                pending.append((op.result, viewed))
            elif isinstance(op, tiny.Reduction) and op.record.axes[-2:] == tuple(range(len(layout.shape))[-2:]):
                # Reducing rows together with what lies above them is one long run only if they are dense.
                return False
    return True
