"""Gives each value a buffer and a layout in the TPU's memory, and binds inputs, constants and outputs for the host."""

from collections.abc import Mapping, Sequence
from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.locations import label_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tpu import ops
from accy.dialects.tpu.dag import DagBuilder
from accy.passes.layouts import Strided, Tensor, is_upsampling, readers, root_of
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.layout.axis_orders import AxisOrders
from accy.passes.tpu.layout.destinations import MOST_REPLICAS, Destination, Destinations
from accy.passes.tpu.layout.host import host_layout, is_on_host, ops_after_input, ops_before_output
from accy.passes.tpu.layout.row_padding import choose_layout, copied_views, ordered_layout
from accy.passes.tpu.lowering.kernel_builder import KernelBuilder
from accy.passes.tpu.lowering.recipes import from_memory
from accy.support.dtypes import DType

fired = Rewrites(
    "lower-to-tpu",
    "layout left to the host",
    "copy",
    "stored in place",
    "stored upsampled",
    "input written into a concat",
    "reshape left to the output",
)


class Placement:
    """The tensor in memory that holds each `tiny` value lowered so far."""

    def __init__(self, build: KernelBuilder, module: ModuleOp, fused: Mapping[Operation, Sequence[Operation]]) -> None:
        """`fused` gives each operation that is in a fusion all of that fusion's operations."""
        self._fused = fused
        self.build, self.ranges, self.orders = build, Ranges.of(module), AxisOrders(module)
        self.tensors: dict[SSAValue, Tensor] = {}
        # The operations that the host does as it copies an input.
        self.absorbed: set[Operation] = set()
        # The floats that are stored as integers, with the dequantise that the host will apply to them.
        self.dequantised: dict[SSAValue, ops.HostConversion] = {}
        self._from_host: set[SSAValue] = set()
        self._copies: dict[tuple[Tensor, Strided], Tensor] = {}
        # The results of concats, pads and upsamplings, which are allocated as soon as a kernel may store into them.
        self.assembled = cache(lambda op: self.destination(op.result, [op], most=1))
        self._destinations = Destinations(self.assembled, fused)
        # The copies, each an operation and its operand's number, that the operand's own kernel has made.
        self._stored: set[tuple[Operation, int] | None] = set()
        # Last first, so that a long chain of concats, each a part of the next, needs no deep recursion.
        for op in reversed(module.ops):
            if isinstance(op, tiny.Concat | tiny.Pad) or is_upsampling(op):
                build.origin = op
                self.assembled(op)

    def __getitem__(self, value: SSAValue) -> Tensor:
        return self.tensors[value]

    def _layout(self, value: SSAValue, dtype: DType, producers: Sequence[Operation] = ()) -> Strided:
        """`producers` are the operations of the kernel that computes `value`, and none if the host writes it."""
        shape, hardware = spec_of(value).shape, self.build.hardware
        if value in self.orders and self._is_streamed(value, dtype, producers):
            return Strided.dense(dtype.unpacked, shape, self.orders[value])
        if value in self.orders:
            return ordered_layout(value, self.orders[value], dtype.unpacked, hardware)
        return choose_layout(value, shape, dtype.unpacked, hardware, producers)

    def _is_streamed(self, value: SSAValue, dtype: DType, producers: Sequence[Operation]) -> bool:
        """Whether `value` is an image of few channels that maps write or read, several pixels a vector if dense."""
        shape = spec_of(value).shape
        if not shape or shape[self.orders[value][-1]] * dtype.unpacked.size >= self.build.hardware.bus_bytes:
            return False
        kernel_ops = producers or (member for op in readers(value) for member in self._fused.get(op, [op]))
        return all(isinstance(op, tiny.Elementwise | tiny.Layout | tiny.Concat) for op in kernel_ops)

    def new(self, value: SSAValue, producers: Sequence[Operation]) -> Tensor:
        """Allocate the tensor to which the kernel of `producers` will write `value`, if that kernel is added."""
        dtype = spec_of(value).dtype if _is_output(value) else self.ranges.storage(value)
        layout = self._layout(value, dtype, producers)
        tensor = Tensor(self.build.buffer(layout), layout, self.ranges[value].range)
        tensor.buffer.name_hint = value.name_hint
        return tensor

    def destination(self, value: SSAValue, producers: Sequence[Operation], most: int = MOST_REPLICAS) -> Destination:
        """The tensors, at most `most`, to which the kernel of `producers` should write `value`.

        They lie in the result of a later concat, pad or upsampling if that costs the kernel and the other readers of
        `value` nothing. Otherwise there is one new tensor.
        """
        own = self.new(value, producers)
        dtype, axis = own.layout.dtype, own.layout.innermost_axis
        for tensors, copy in self._destinations.of(value):
            layout = tensors[0].layout
            same_dtype = layout.dtype is dtype or (layout.dtype.size == dtype.size and not _is_output(value))
            suits_kernel = same_dtype and len(tensors) <= most and (axis is None or layout.is_contiguous_along(axis))
            if suits_kernel and copied_views(value, layout) <= copied_views(value, own.layout):
                return Destination([each._replace(range=own.range) for each in tensors], copy)
        return Destination([own])

    def densely(self, value: SSAValue, destination: Destination) -> Destination:
        """An image's `destination`, with no padding between its pixels if it is a tensor of its own."""
        if destination.copy is not None:
            return destination
        (own,) = destination.tensors
        layout = Strided.dense(own.layout.dtype, own.layout.shape, self.orders[value])
        buffer = self.build.buffer(layout)
        buffer.name_hint = value.name_hint
        return Destination([Tensor(buffer, layout, own.range)])

    def written(self, value: SSAValue, destination: Destination) -> Tensor:
        """Record that `value` is in its `destination`, and return the tensor to read it from."""
        self._stored.add(destination.copy)
        self.tensors[value] = destination.tensors[0]
        return self[value]

    def place(self, op: Operation, number: int, target: Tensor) -> None:
        """Copy an operand of `op` to `target`, its part of the result, unless its own kernel stored it there."""
        if (op, number) in self._stored:
            fired("stored upsampled" if is_upsampling(op) else "stored in place")
        else:
            self.build.move_in_memory_order(self[op.operands[number]], target)

    # ---- The host's side ----

    def constant(self, op: tiny.Constant) -> None:
        array, value = op.array, op.result
        for step in self._absorb(ops_after_input(value)):
            array, value = step.evaluate(array), step.result
        dtype, values = spec_of(value).dtype, self.ranges[value].range
        # A bias stays 32 bits wide, which is how the epilogue reads it. Weights take the narrowest type that fits.
        if spec_of(value).dtype.is_integer and any(isinstance(each, tiny.Product) for each in readers(value)):
            dtype = DType.narrowest(values)
        self._bind(op, value, self.build.constant(array, self._layout(value, dtype), values))

    def input(self, op: tiny.Input) -> None:
        """Lay an input out as its only reader wants it, since the host's copy can permute."""
        host_ops = ops_after_input(op.result)
        while True:
            value = host_ops[-1].result if host_ops else op.result
            part = self._concat_part(value)
            layout = part.tensors[0].layout if part else self._layout(value, spec_of(value).dtype)
            if written := host_layout(layout, host_ops, is_input=True):
                break
            # Only the host can quantise, so at worst it does that and no layout operation.
            if isinstance(host_ops[-1], tiny.Quantise):
                written = layout = Strided.rows(layout.dtype, layout.shape)
                part = None
                break
            host_ops.pop()
        tensor, spec = Tensor(self.build.buffer(layout), layout, self.ranges[value].range), op.spec
        if part:
            fired("input written into a concat")
            tensor = self.written(value, part)._replace(range=tensor.range)
        host = next((_conversion(step) for step in self._absorb(host_ops) if isinstance(step, tiny.Quantise)), None)
        stored = None if written.shape == spec.shape else written.shape
        dtype = spec_of(value).dtype
        values = (*tensor.range,) if dtype.is_integer else ()
        binding = ops.Binding(op.record.name, dtype, spec.shape, written.strides, stored, tensor.offset, values, host)
        self.build.add(ops.Input.of(binding, [tensor.buffer]))
        self._bind(op, value, tensor)

    def _concat_part(self, image: SSAValue) -> Destination | None:
        """The part of a concat that the host can write an image to, if nothing else reads that image."""
        concat = image.get_user_of_unique_use()
        if image not in self.orders or not isinstance(concat, tiny.Concat) or _is_output(concat.result):
            return None
        part = next(self._destinations.of(image))
        return part if part.tensors[0].layout.dtype is spec_of(image).dtype.unpacked else None

    def _absorb(self, host_ops: Sequence[tiny.TinyOp]) -> Sequence[tiny.TinyOp]:
        fired("layout left to the host", len(host_ops))
        self.absorbed.update(host_ops)
        return host_ops

    def _bind(self, op: tiny.TinyOp, value: SSAValue, tensor: Tensor) -> None:
        tensor.buffer.name_hint = op.result.name_hint
        self.tensors[value] = tensor
        self._from_host.add(tensor.buffer)

    def dequantise(self, op: tiny.Dequantise) -> None:
        self.tensors[op.result], self.dequantised[op.result] = self[op.input], _conversion(op)

    def output(self, op: tiny.Output) -> None:
        (value,), spec = op.operands, op.port.spec
        tensor, host, dtype = self[value], self.dequantised.get(value), _port_dtype(value)
        if not self._host_can_read(tensor, value):
            tensor = self.copy(tensor, Strided.rows(dtype.unpacked, spec.shape))
        stored = None if tensor.layout.shape == spec.shape else tensor.layout.shape
        binding = ops.Binding(
            op.record.name, dtype, spec.shape, tensor.layout.strides, stored, tensor.offset, host=host
        )
        self.build.add(ops.Output.of(binding, [tensor.buffer]))

    def _host_can_read(self, tensor: Tensor, output: SSAValue) -> bool:
        """The host only permutes what the core wrote: it neither converts nor repeats an element."""
        dtype, wanted = tensor.layout.dtype, _port_dtype(output)
        same_dtype = dtype is wanted.unpacked or (wanted is not spec_of(output).dtype and dtype.size == 1)
        return same_dtype and tensor.buffer not in self._from_host and not tensor.layout.is_broadcast

    def _leave_to_output(self, op: tiny.TinyOp) -> bool:
        """Have the host do a reshape that would need a copy, if it only leads to an output."""
        if not (chain := ops_before_output(op)):
            return False
        tensor = self[op.operands[0]]
        layout, value = host_layout(tensor.layout, chain, is_input=False), chain[-1].result
        if layout is None or not self._host_can_read(tensor, value):
            return False
        fired("reshape left to the output")
        self.absorbed.update(chain)
        self.tensors[value] = tensor._replace(layout=layout)
        if dequantise := _host_dequantise(value):
            self.dequantised[value] = _conversion(dequantise)
        return True

    # ---- Views and copies ----

    def view(self, op: tiny.TinyOp) -> None:
        tensor = self[op.operands[0]]
        if is_upsampling(op) and self._upsample(op):
            return
        if tensor.layout.after(op) is None:
            if self._leave_to_output(op):
                return
            dense = Strided.rows(tensor.layout.dtype, tensor.layout.shape)
            wanted = op.result in self.orders and self._layout(op.result, dense.dtype, [op])
            fitting = wanted and wanted.reshaped(dense.shape)
            tensor = self.copy(tensor, fitting if fitting and fitting.after(op) else dense)
        layout = tensor.layout.after(op)
        assert layout is not None
        values = self.ranges[op.result].range if op.spec.dtype.is_integer else tensor.range
        self.tensors[op.result] = Tensor(tensor.buffer, layout, values, tensor.offset)
        if op.operands[0] in self.dequantised:
            self.dequantised[op.result] = self.dequantised[op.operands[0]]

    def _upsample(self, op: tiny.TinyOp) -> bool:
        """Lower an upsampling as a copy to its destination. False if it needs no copy, or one of another kind."""
        source, (result,) = self[op.operands[0]].layout, self.assembled(op).tensors
        target = result.layout.reshaped(source.shape)
        if not target or not ((op, 0) in self._stored or (source.dtype is target.dtype and not source.after(op))):
            return False
        self.place(op, 0, result._replace(layout=target))
        self.written(op.result, self.assembled(op))
        return True

    def copy(self, tensor: Tensor, layout: Strided) -> Tensor:
        if (tensor, layout) not in self._copies:
            fired("copy")
            self._copies[tensor, layout] = self.build.copy(tensor, layout)
        return self._copies[tensor, layout]

    def reducible(self, value: SSAValue) -> Tensor:
        """The tensor of `value`, or a copy in f32 if it has 16-bit floats, which the vector unit cannot reduce."""
        tensor, order = self[value], self.orders[value]
        if tensor.layout.dtype.size != 2:
            return tensor
        stored = tensor._replace(layout=tensor.layout.unbroadcast()).transposed(order)
        layout, dag = Strided.rows(DType.F32, stored.layout.shape), DagBuilder[Tensor]()
        wide = Tensor(self.build.buffer(layout), layout, tensor.range)
        dag.write(from_memory(dag, dag.source(), tensor.layout.dtype), wide)
        self.build.map(stored, dag.finish())
        layout = layout.transposed([*map(order.index, range(len(order)))])
        return wide._replace(layout=layout.broadcast(tensor.layout.shape))

    def lane_contiguous(self, tensor: Tensor) -> Tensor:
        """`tensor`, or a copy that is contiguous in its last axis if that beats reading element by element."""
        stored = tensor.layout.unbroadcast()
        if self.build.axis_to_transpose(stored) is None:
            return tensor
        copied = self.copy(tensor._replace(layout=stored), Strided.rows(stored.dtype, stored.shape))
        return copied._replace(layout=copied.layout.broadcast(tensor.layout.shape))


def _is_output(value: SSAValue) -> bool:
    return any(isinstance(op, tiny.Output) for op in readers(value))


def _conversion(op: tiny.Quantise | tiny.Dequantise) -> ops.HostConversion:
    return ops.HostConversion(label_of(op)["name"], op.record)


def _host_dequantise(output: SSAValue) -> tiny.Dequantise | None:
    op = root_of(output, tiny.Reshape | tiny.Transpose).owner
    return op if isinstance(op, tiny.Dequantise) and is_on_host(op) else None


def _port_dtype(output: SSAValue) -> DType:
    """The type in which the host reads an output."""
    dequantise = _host_dequantise(output)
    return spec_of(dequantise.input if dequantise else output).dtype
