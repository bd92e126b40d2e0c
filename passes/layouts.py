"""Where a tensor's elements lie in its buffer, and how layout operations change that without moving any."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.views import View
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec
from accy.support.rounding import round_up

# Operations that cost nothing: their result is the operand's memory, seen through other strides.
VIEW_OPS = (tiny.Layout, tiny.Cast)


@dataclass(frozen=True)
class Strided:
    """A strided layout. `dtype` is the type in memory.

    Strides are in bytes, or for i4 in elements, and zero along axes of one element.
    """

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]

    @staticmethod
    def rows(dtype: DType, shape: Shape, pitch: int | None = None) -> "Strided":
        """A row-major layout, with `pitch` bytes from one row of the last axis to the next."""
        strides, stride = [], dtype.size
        for size in reversed(shape):
            strides.append(stride if size > 1 else 0)
            stride = pitch if pitch and len(strides) == 1 else stride * size
        return Strided(dtype, shape, tuple(reversed(strides)))

    @staticmethod
    def ordered(dtype: DType, shape: Shape, order: Sequence[int], pitch: Callable[[int], int]) -> "Strided":
        """A layout with its axes in `order`, outermost first. `pitch` gives the padded size of a row, in bytes."""
        rows = Strided.rows(dtype, tuple(shape[axis] for axis in order), pitch(shape[order[-1]] * dtype.size))
        return rows.transposed(np.argsort(order).tolist())

    @staticmethod
    def dense(dtype: DType, shape: Shape, order: Sequence[int]) -> "Strided":
        """A layout with its axes in `order`, outermost first, and no padding."""
        return Strided.rows(dtype, tuple(shape[axis] for axis in order)).transposed(np.argsort(order).tolist())

    @staticmethod
    def along(dtype: DType, shape: Shape, depth: range, alignment: int) -> "Strided":
        """A layout whose contiguous rows run along the `depth` axes, each row aligned to `alignment` bytes."""
        outer = [axis for axis in range(len(shape)) if axis not in depth]
        sizes, row = tuple(shape[axis] for axis in outer), Strided.rows(dtype, shape[depth.start : depth.stop])
        pitch = round_up(row.bytes, alignment * dtype.units_per_byte)
        strides = Strided.rows(dtype, (*sizes, 1), pitch).strides[:-1]
        return Strided(dtype, shape, (*strides[: depth.start], *row.strides, *strides[depth.start :]))

    @property
    def bytes(self) -> int:
        return self.dtype.size + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_broadcast(self) -> bool:
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def innermost_axis(self) -> int | None:
        """The axis of several elements that has the least stride, if there is one."""
        return min(
            (axis for axis, size in enumerate(self.shape) if size > 1), key=self.strides.__getitem__, default=None
        )

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.dtype.size

    def unbroadcast(self) -> "Strided":
        return replace(
            self,
            shape=tuple(size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)),
        )

    def broadcast(self, shape: Shape) -> "Strided":
        return Strided(self.dtype, shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def transposed(self, axes: Sequence[int]) -> "Strided":
        return Strided(self.dtype, tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def reshaped(self, shape: Shape) -> "Strided | None":
        """The same elements in another shape, or None if that needs a copy."""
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

    def after(self, op: tiny.TinyOp) -> "Strided | None":
        """The layout of the result of `op`, one of VIEW_OPS, or None if that needs a copy."""
        if isinstance(op, tiny.Transpose):
            return self.transposed(op.record.axes)
        return self.reshaped(op.spec.shape) if isinstance(op, tiny.Reshape) else self.broadcast(op.spec.shape)

    def before(self, ops: Sequence[Operation]) -> "Strided | None":
        """The layout that `ops`, a chain of transposes and reshapes, turn into this one. None if there is none."""
        layout = self
        for op in reversed(ops):
            if isinstance(op, tiny.Transpose):
                layout = layout.transposed(np.argsort(op.record.axes).tolist())
            elif reshaped := layout.reshaped(spec_of(op.operands[0]).shape):
                layout = reshaped
            else:
                return None
        return layout

    def scatter(self, array: Array) -> Array:
        """The flat contents of a buffer that holds `array`."""
        flat = np.zeros(self.bytes // self.dtype.size, self.dtype.numpy)
        self.view_of(flat)[...] = array
        return flat

    def view_of(self, flat: Array, offset: int = 0) -> Array:
        """The elements of a buffer whose contents are `flat`, from `offset` bytes on."""
        return np.ndarray(self.shape, self.dtype.numpy, flat.view(np.uint8), offset, self.strides)


def merge_axes(shape: Shape, strides: Sequence[Sequence[int]]) -> tuple[Shape, list[tuple[int, ...]]]:
    """Coalesce adjacent axes that are contiguous in all of the views. Returns the new shape and each view's strides."""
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


def is_upsampling(op: Operation) -> bool:
    """Whether `op` merges a broadcast axis with another, which repeats elements in a way that no strides can."""
    if not isinstance(op, tiny.Reshape) or not isinstance(broadcast := op.input.owner, tiny.Broadcast):
        return False
    repeated = Strided.rows(DType.I8, spec_of(broadcast.input).shape).broadcast(broadcast.spec.shape)
    return repeated.reshaped(op.spec.shape) is None


def readers(value: SSAValue) -> Iterator[Operation]:
    """The operations that read `value` itself or a view of it."""
    values = [value]
    while values:
        for use in tiny.uses(values.pop()):
            if is_view(use.operation):
                values.append(use.operation.results[0])
            else:
                yield use.operation


def root_of(value: SSAValue, through: type[tiny.TinyOp] | UnionType = tiny.Layout) -> SSAValue:
    """The value from which `value` is made by a chain of the operations `through`."""
    while isinstance(op := value.owner, Operation) and isinstance(op, through):
        value = op.operands[0]
    return value


def layout_for_output(value: SSAValue, spec: TensorSpec) -> Strided | None:
    """The layout of `value` that saves a copy if an output is `value`, or a transpose or reshape of it."""
    worklist: list[tuple[SSAValue, list[Operation]]] = [(value, [])]
    for reached, path in worklist:
        is_output = any(isinstance(use.operation, tiny.Output) for use in reached.uses)
        if is_output and (layout := Strided.rows(spec.dtype, spec_of(reached).shape).before(path)):
            return layout
        ops = (use.operation for use in reached.uses if isinstance(use.operation, tiny.Transpose | tiny.Reshape))
        worklist += [(op.results[0], [*path, op]) for op in ops]
    return None


class Tensor(NamedTuple):
    """A value in memory: its buffer, layout and offset, and the range of its elements."""

    buffer: SSAValue
    layout: Strided
    range: Interval
    offset: int = 0

    def sliced(self, steps: tiny.SliceParams, shape: Shape) -> "Tensor":
        """A slice, as a view. A negative step gives a negative stride, which only a copy should read."""
        old = self.layout.strides
        strides = (stride * step * (size > 1) for stride, step, size in zip(old, steps.steps, shape, strict=True))
        offset = self.offset + sum(stride * start for stride, start in zip(old, steps.starts, strict=True))
        return self._replace(layout=Strided(self.layout.dtype, shape, tuple(strides)), offset=offset)

    def transposed(self, axes: Sequence[int]) -> "Tensor":
        return self._replace(layout=self.layout.transposed(axes))

    def reduced_last(self, axes: Sequence[int]) -> "Tensor":
        kept = (axis for axis in range(len(self.layout.shape)) if axis not in axes)
        return self.transposed([*kept, *axes])


class IterationSpace(NamedTuple):
    """A kernel's parallel axes (`shape`) and reduced axes, coalesced, and each tensor's view over them."""

    shape: Shape
    reduce: Shape
    buffers: list[SSAValue]
    views: list[View]

    @staticmethod
    def of_map(source: Tensor, others: Sequence[Tensor]) -> "IterationSpace":
        """The space of a map or a reduction. `source` has the others' axes, and then any reduced ones."""
        outer, sizes, strides = others[0].layout.shape, source.layout.shape, source.layout.strides
        inner = sorted(range(len(outer), len(sizes)), key=lambda axis: (strides[axis] > 0, -strides[axis]))
        reduce, (along,) = merge_axes(tuple(sizes[axis] for axis in inner), [[strides[axis] for axis in inner]])
        tensors = [source, *others]
        shape, merged = merge_axes(outer, [tensor.layout.strides for tensor in tensors])
        if not shape:
            shape, merged = (1,), [(0,)] * len(tensors)
        merged[0] += along
        return IterationSpace.of(shape, reduce, tensors, merged)

    @staticmethod
    def of_product(lhs: Tensor, rhs: Tensor, others: Sequence[Tensor]) -> "IterationSpace":
        """The space of a matmul: batch axes, rows, columns and depth. Batch axes that broadcast `rhs` become rows."""
        return IterationSpace.of_factors([lhs], [rhs.reduced_last([len(rhs.layout.shape) - 2])], others)

    @staticmethod
    def of_factors(lefts: Sequence[Tensor], rights: Sequence[Tensor], others: Sequence[Tensor]) -> "IterationSpace":
        """The space of a matmul with several tensors a side, each with the axes: batch, rows or columns, depth."""
        *outer, columns = others[0].layout.shape
        rank, strides = len(outer), []
        for tensors, axis in ((lefts, rank), (rights, rank - 1)):
            strides += [(*each.layout.strides[:axis], 0, *each.layout.strides[axis:]) for each in tensors]
        strides += [tensor.layout.strides for tensor in others]
        shape, merged = merge_axes(tuple(outer), strides)
        if not shape or any(view[-1] for view in merged[len(lefts) :][: len(rights)]):
            shape, merged = (*shape, 1), [(*view, 0) for view in merged]
        merged = [view + whole[rank:] for view, whole in zip(merged, strides, strict=True)]
        return IterationSpace.of((*shape, columns), lefts[0].layout.shape[rank:], [*lefts, *rights, *others], merged)

    @staticmethod
    def of(shape: Shape, reduce: Shape, tensors: Sequence[Tensor], strides: Sequence[Shape]) -> "IterationSpace":
        buffers = list(dict.fromkeys(tensor.buffer for tensor in tensors))
        views = [
            View(buffers.index(tensor.buffer), tensor.layout.dtype, view_strides, tensor.offset)
            for tensor, view_strides in zip(tensors, strides, strict=True)
        ]
        return IterationSpace(shape, reduce, buffers, views)
