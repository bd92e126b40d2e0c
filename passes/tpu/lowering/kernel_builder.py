"""Builds kernels, with as few axes as their strides allow, from tensors that already have a buffer and a layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict, TypeVar

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.locations import label_of
from accy.dialects.tensors import Elements
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.dag import COPY, Dag, Node
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import LOOP_COUNTERS, OPERAND_BITS, OPERAND_RANGE, OperandFormat, Reduction
from accy.dialects.views import View
from accy.passes.labels import HEAD_KINDS, kind_of, named_ops
from accy.passes.layouts import IterationSpace, Strided, Tensor, merge_axes
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.lowering.lane_permutations import LanePermutation
from accy.passes.tpu.tiling.epilogue import fits_on_chip
from accy.support.dtypes import Array, DType, Interval, Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("lower-to-tpu", "transposition by the array", "permutation by the array")

# Below this many elements in each matrix, moving them one by one beats setting up the array.
TRANSPOSE_ELEMENTS = 128


K = TypeVar("K", bound=kernels.Kernel)


class TooLargeForChip(Exception):
    """Even a kernel's smallest tile does not fit on chip, so the lowering must split its operations."""


class Label(TypedDict):
    """The fields that tie a kernel to its source statements."""

    name: str
    line: int
    first: str
    kind: str


class EpilogueFields(TypedDict):
    """The fields of a kernel that describe its epilogue."""

    nodes: tuple[Node, ...]
    reads: tuple[View, ...]
    tables: tuple[View, ...]
    output: View
    more_outputs: tuple[View, ...]


def copy_to(output: Tensor) -> Dag[Tensor]:
    """The epilogue that only writes its source."""
    return Dag(COPY, (), (), (output,))


def epilogue_with(epilogue: Dag[Tensor], change: Callable[[Tensor], Tensor]) -> Dag[Tensor]:
    """`epilogue` with a change, such as a transposition, made to each of its reads and outputs."""
    return epilogue._replace(reads=(*map(change, epilogue.reads),), outputs=(*map(change, epilogue.outputs),))


def epilogue_fields(epilogue: Dag[Tensor], views: Sequence[View], buffers: list[SSAValue]) -> EpilogueFields:
    """`views` are those of the epilogue's outputs and then of its reads. Its tables' buffers are added to `buffers`."""
    buffers += [each for each in dict.fromkeys(table.buffer for table in epilogue.tables) if each not in buffers]
    tables = (
        View(buffers.index(each.buffer), each.layout.dtype, each.layout.strides, each.offset)
        for each in epilogue.tables
    )
    outputs, reads = views[: len(epilogue.outputs)], views[len(epilogue.outputs) :]
    return EpilogueFields(
        nodes=epilogue.nodes,
        reads=tuple(reads),
        tables=tuple(tables),
        output=outputs[0],
        more_outputs=tuple(outputs[1:]),
    )


def limbs(tensor: Tensor, offset: int = 0) -> tuple[OperandFormat, ...]:
    """The fewest 8-bit limbs that make up each element plus `offset`. An i32's top limb has a ninth, sign bit."""
    dtype = tensor.layout.dtype
    if tensor.range.plus(offset).within(OPERAND_RANGE) or dtype.size == 1:
        wrapped = (offset - OPERAND_RANGE.low) % (1 << OPERAND_BITS) + OPERAND_RANGE.low
        return (OperandFormat(wide=dtype.size > 1, signed=dtype is not DType.U8, offset=wrapped),)
    magnitude_bits = max(tensor.range.high, ~tensor.range.low).bit_length()
    count = round_up(magnitude_bits, 8) // 8
    return tuple(OperandFormat(wide=True, limb=limb, signed=limb == count - 1) for limb in range(count))


@dataclass
class KernelBuilder:
    hardware: Hardware
    block: Block
    # The operation being lowered. New operations take its location, and kernels also its name and line.
    origin: Operation
    # Constants go into the module when a kernel first reads them, so immediates take no memory.
    _unread: dict[SSAValue, ops.Constant] = field(default_factory=dict)
    _contents: dict[SSAValue, Elements] = field(default_factory=dict)
    _identity: Tensor | None = None
    # All the operations that become the kernel, if there are several.
    fused: Sequence[Operation] = ()

    @property
    def label(self) -> Label:
        named = named_ops(self.fused or [self.origin])
        head = next((op for op in named if isinstance(op, tiny.Product | tiny.MaxPool)), named[0])
        first, last = label_of(head)["name"], label_of(named[-1])
        return Label(**last, first=first * (first != last["name"]), kind=kind_of(self.fused or named))

    def buffer(self, layout: Strided) -> SSAValue:
        storage = ops.Storage(round_up(layout.bytes, self.hardware.line_bytes))
        return ops.Buffer.of(storage, location=self.origin.location).result

    def constant(self, array: Array, layout: Strided, values: Interval) -> Tensor:
        buffer = self.buffer(layout)
        contents = ops.Contents(Elements.of(layout.scatter(array), layout.dtype))
        self._unread[buffer] = ops.Constant.of(contents, [buffer], location=self.origin.location)
        self._contents[buffer] = contents.values
        return Tensor(buffer, layout, values)

    def contents(self, tensor: Tensor) -> Array | None:
        """The elements of `tensor`, if it is a view of a constant."""
        stored = self._contents.get(tensor.buffer)
        return None if stored is None else tensor.layout.view_of(stored.array, tensor.offset)

    def splat(self, number: float, dtype: DType, shape: Shape) -> Tensor:
        values = Interval.around(int(number)) if dtype.is_integer else DType.I32.range
        scalar = self.constant(np.array(number), Strided.rows(dtype, ()), values)
        return scalar._replace(layout=scalar.layout.broadcast(shape))

    def kernel(self, kind: type[ops.KernelOp[K]], record: K, buffers: Sequence[SSAValue]) -> ops.KernelOp:
        if len(record.shape + record.reduce) > LOOP_COUNTERS or not fits_on_chip(record, self.hardware):
            raise TooLargeForChip
        if isinstance(record, kernels.Matmul) and record.moves_only and record.kind != "rotation":
            record = replace(record, kind="transpose")
        elif isinstance(record, kernels.Map) and not record.reduce and record.kind in HEAD_KINDS:
            record = replace(record, kind="copy")
        self.add(op := kind.of(record, buffers))
        return op

    def add(self, op: Operation) -> None:
        for operand in op.operands:
            buffer = ops.buffer_of(operand)
            if buffer.parent is None:
                self.block.add_op(buffer)
                if operand in self._unread:
                    self.block.add_op(self._unread.pop(operand))
        op.location = self.origin.location
        self.block.add_op(op)

    def map(self, source: Tensor, epilogue: Dag[Tensor], reduction: Reduction = Reduction.NONE) -> None:
        """Add an elementwise kernel, or a reduction of the axes that `source` has after those of the outputs."""
        others = [*epilogue.outputs, *epilogue.reads]
        shape, reduce, buffers, (source_view, *views) = IterationSpace.of_map(source, others)
        record = kernels.Map(
            **self.label,
            **epilogue_fields(epilogue, views, buffers),
            shape=shape,
            reduce=reduce,
            source=source_view,
            reduction=reduction if reduce else Reduction.NONE,
        )
        self.kernel(ops.Map, record, buffers)

    def rows(self, source: Tensor, epilogue: Dag[Tensor]) -> None:
        """Add an elementwise kernel whose last axis stays as it is, so that the epilogue can reduce along it."""
        tensors, (*outer, length) = [source, *epilogue.outputs, *epilogue.reads], source.layout.shape
        shape, merged = merge_axes(tuple(outer), [each.layout.strides for each in tensors])
        strides = [(*rows, each.layout.strides[-1]) for rows, each in zip(merged, tensors, strict=True)]
        _, _, buffers, (source_view, *views) = IterationSpace.of((), (), tensors, strides)
        fields = epilogue_fields(epilogue, views, buffers)
        self.kernel(ops.Map, kernels.Map(**self.label, **fields, shape=(*shape, length), source=source_view), buffers)

    def gather(self, table: Tensor, axis: int, indices: Tensor, output: Tensor) -> None:
        """Add a kernel that replaces `axis` of `table` by the axes of `indices`."""
        layout, (own, picks) = output.layout, (each.layout.strides for each in (table, indices))
        before, after = own[:axis], own[axis + 1 :]
        strides = (*before, *[0] * len(picks), *after), (*[0] * len(before), *picks, *[0] * len(after)), layout.strides
        order = sorted(range(len(layout.shape)), key=lambda each: -layout.strides[each])
        shape, merged = merge_axes(layout.transposed(order).shape, [[each[at] for at in order] for each in strides])
        _, _, buffers, views = IterationSpace.of((), (), [table, indices, output], [each or (0,) for each in merged])
        record = kernels.Gather(
            **self.label,
            shape=shape or (1,),
            output=views[2],
            table=views[0],
            indices=views[1],
            rows=table.layout.shape[axis],
            pitch=own[axis],
        )
        self.kernel(ops.Gather, record, buffers)

    def matmul(
        self,
        operands: Sequence[Tensor],
        epilogue: Dag[Tensor],
        offsets: Sequence[int] = (0, 0),
        *,
        moves_only: bool = False,
    ) -> None:
        lhs, rhs = operands
        others = [*epilogue.outputs, *epilogue.reads]
        shape, reduce, buffers, (lhs_view, rhs_view, *views) = IterationSpace.of_product(lhs, rhs, others)
        record = kernels.Matmul(
            **self.label,
            **epilogue_fields(epilogue, views, buffers),
            shape=shape,
            reduce=reduce,
            lhs=lhs_view,
            rhs=rhs_view,
            lhs_limbs=limbs(lhs, offsets[0]),
            rhs_limbs=limbs(rhs, offsets[1]),
            moves_only=moves_only,
        )
        self.kernel(ops.Matmul, record, buffers)

    def copy(self, source: Tensor, layout: Strided) -> Tensor:
        output = Tensor(self.buffer(layout), layout, source.range)
        self.move_in_memory_order(source, output)
        return output

    def move_in_memory_order(self, source: Tensor, output: Tensor) -> None:
        # Put the output's contiguous axis last, which is the axis that is vectorised.
        layout = output.layout
        order = sorted(range(len(layout.shape)), key=lambda axis: (layout.shape[axis] > 1, -layout.strides[axis]))
        self.move(source.transposed(order), output.transposed(order))

    def move(self, source: Tensor, output: Tensor) -> None:
        axis, array, shape = self.axis_to_transpose(source.layout), self.hardware.array, source.layout.shape
        # A map would load one element in a cycle, and a transposition takes `array` cycles for each block.
        cycles = source.layout.elements
        if axis is not None:
            sides = shape[axis], next(size for size in reversed(shape) if size > 1)
            cycles = cycles // math.prod(sides) * array * math.prod(ceil_div(size, array) for size in sides)
        if self.permute(LanePermutation.of(source, output), cycles):
            return
        if axis is None:
            self.map(source, copy_to(output))
        else:
            fired("transposition by the array")
            self._transpose(source, output, axis)

    def fill(self, number: float, output: Tensor) -> None:
        self.map(self.splat(number, output.layout.dtype, output.layout.shape), copy_to(output))

    def axis_to_transpose(self, layout: Strided) -> int | None:
        """The contiguous axis of `layout`, if it is not the last one and a transpose through the array would pay."""
        long_axes = [axis for axis, size in enumerate(layout.shape) if size > 1]
        # The array reads only bytes and words.
        for axis in long_axes[:-1] if layout.dtype.size != 2 else ():
            matrix = min(layout.shape[axis], self.hardware.array) * layout.shape[long_axes[-1]]
            if layout.is_contiguous_along(axis) and layout.strides[long_axes[-1]] and matrix >= TRANSPOSE_ELEMENTS:
                return axis
        return None

    def permute(self, permutation: LanePermutation | None, cycles: int) -> bool:
        """Add a product that makes `permutation`, if there is one and that takes fewer than these `cycles`."""
        if permutation is None or permutation.cycles(self.hardware.array) >= cycles:
            return False
        fired("permutation by the array")
        source, matrix = permutation.source, permutation.matrix
        layout = Strided.rows(DType.I8, matrix.shape, self.hardware.row_pitch(matrix.shape[1]))
        weights = self.constant(matrix, layout, Interval(0, 1))
        weights = weights._replace(layout=layout.broadcast((*source.layout.shape[:-2], *matrix.shape)))
        self.matmul((source, weights), copy_to(permutation.target), moves_only=True)
        return True

    def _transpose(self, source: Tensor, output: Tensor, axis: int) -> None:
        """Transpose through the array: multiply the identity by the source, whose blocks enter a column at a time."""
        array, shape = self.hardware.array, source.layout.shape
        if self._identity is None:
            layout = Strided.rows(DType.I8, (array, array))
            self._identity = self.constant(np.eye(array), layout, Interval(0, 1))
        last = max(each for each, size in enumerate(shape) if size > 1)
        order = [*(each for each in range(len(shape)) if each not in (axis, last)), axis, last]
        whole, rest = divmod(shape[axis], array)

        def blocks(tensor: Tensor, start: int, count: int, rows: int) -> Tensor:
            layout = tensor.layout.transposed(order)
            *batch, row_stride, column_stride = layout.strides
            cut = (*layout.shape[:-2], count, rows, layout.shape[-1])
            strides = (*batch, rows * row_stride, row_stride, column_stride)
            return tensor._replace(
                layout=Strided(layout.dtype, cut, strides), offset=tensor.offset + start * row_stride
            )

        for start, count, rows in ((0, whole, array), (whole * array, 1, rest)):
            if count and rows:
                part = blocks(source, start, count, rows)
                identity = self._identity.layout.broadcast((*part.layout.shape[:-2], rows, rows))
                operands = self._identity._replace(layout=identity), part
                self.matmul(operands, copy_to(blocks(output, start, count, rows)), moves_only=True)
