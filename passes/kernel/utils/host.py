"""Lowers what the host copies: inputs, constants and outputs."""

from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.kernel import memory
from accy.dialects.ports import Signature
from accy.dialects.tensors import Elements, spec_of
from accy.passes.kernel.utils.buffers import Buffers
from accy.passes.kernel.utils.convolutions import depth_axis
from accy.passes.kernel.utils.scaled_loads import summed_axes
from accy.passes.layouts import Strided
from accy.passes.mixed_inputs import MixedInput
from accy.passes.rewrites import Rewrites
from accy.support.dtypes import DType, Shape
from accy.support.packing import packed

fired = Rewrites("lower-to-kernel", "weights laid along the depth")


class Host:
    def __init__(self, buffers: Buffers, mixed: dict[tuple[Operation, int], MixedInput]) -> None:
        self.buffers, self.mixed = buffers, mixed
        self.written: set[SSAValue] = set()

    def input(self, op: tiny.Input) -> None:
        tensor = self.buffers.allocate(op.result, Strided.rows(op.spec.dtype, op.spec.shape))
        signature = Signature(op.record.name, op.spec.dtype, op.spec.shape, tuple(op.port.range or ()))
        self.buffers.add(memory.Input.of(signature, [tensor.buffer]))
        self.written.add(tensor.buffer)

    def constant(self, op: tiny.Constant) -> None:
        """Lower a constant. Weights are made contiguous along the reduced axis, in rows aligned for the device."""
        buffers, shape = self.buffers, op.spec.shape
        dtype = DType.I4 if op.spec.dtype is DType.I4 else buffers.ranges.storage(op.result)
        layout = Strided.rows(dtype, shape)
        if op.record.values.array.size == 1:
            layout = Strided.rows(dtype, ()).broadcast(shape)
        if len(depths := self._depths(op.result)) == 1 and (depth := depths.pop()) and not layout.is_broadcast:
            fired("weights laid along the depth")
            layout = Strided.along(dtype, shape, depth, buffers.device.row_bytes)
        tensor = buffers.allocate(op.result, layout)
        flat = layout.scatter(op.array)
        stored = Elements.of(packed(flat), DType.U8) if dtype is DType.I4 else Elements.of(flat, dtype)
        buffers.add(memory.Constant.of(memory.Values(stored), [tensor.buffer]))
        self.written.add(tensor.buffer)

    def output(self, op: tiny.Output) -> None:
        """Lower an output. It gets a whole buffer, so that a caller's own memory can be bound instead."""
        tensor, spec = self.buffers[op.operands[0]], op.port.spec
        rows = Strided.rows(spec.dtype.unpacked, spec.shape)
        if tensor.buffer in self.written or tensor.layout != rows or memory.memory_bytes(tensor.buffer) != rows.bytes:
            tensor = self.buffers.copied(tensor, rows.dtype)
        self.buffers.add(memory.Output.of(Signature(op.record.name, spec.dtype, spec.shape), [tensor.buffer]))

    def _depths(self, value: SSAValue) -> set[range | None]:
        """The innermost reduced axes of `value` in each consumer, or None for one that does not take it as weights."""
        mixed = [(each, side) for (_, side), each in self.mixed.items() if each.elements.root is value]
        on_the_way = {op for each, _ in mixed for op in each.ops}
        uses = (use for use in value.uses if use.operation not in on_the_way)
        axes = (_innermost_reduced_axis(use.operation, use.index, spec_of(value).shape) for use in uses)
        direct = {None if axis is None else range(axis, axis + 1) for axis in axes}
        return direct | {summed_axes(each.elements, side) for each, side in mixed}


def _innermost_reduced_axis(op: Operation, side: int, shape: Shape) -> int | None:
    """The axis of an operand that a product sums over last, if the operand is weights."""
    if isinstance(op, tiny.Matmul):
        return len(shape) - 1 - side
    return depth_axis(shape) if isinstance(op, tiny.Conv) and side else None
