"""The kernel module that lowering builds: its buffers, where each value lies in them, and the kernels between them."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.kernel import memory
from accy.dialects.kernel.compute import BodyKernel, Combine, Computation, Compute
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.sources import Lookup, Source
from accy.dialects.locations import label_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.graph_kernels import fill_body
from accy.passes.kernel.utils.spaces import map_space
from accy.passes.labels import HEAD_KINDS, kind_of
from accy.passes.layouts import IterationSpace, Strided, Tensor, layout_for_output, readers
from accy.passes.rewrites import Rewrites
from accy.support.dtypes import DType, Interval

fired = Rewrites("lower-to-kernel", "copy", "stored transposed")

Body = Callable[[Emitter, Sequence[SSAValue]], SSAValue]


def first_operand(emit: Emitter, values: Sequence[SSAValue]) -> SSAValue:
    return values[0]


class Buffers:
    """The `kernel` module under construction, and the tensor in memory that holds each `tiny` value."""

    def __init__(self, device: Device, module: ModuleOp) -> None:
        self.device, self.block, self.ranges = device, Block([memory.Target.of(device)]), Ranges.of(module)
        # The operation that is being lowered, and the one that each kernel came from.
        self.origin: Operation = module
        self.origins: dict[BodyKernel, Operation] = {}
        self.tensors: dict[SSAValue, Tensor] = {}
        # The results of casts that are left to the loads, with their types. Their buffers hold the uncast elements.
        self.read_as: dict[SSAValue, DType] = {}
        self.copies: dict[tuple[Tensor, DType, int], Tensor] = {}

    def __getitem__(self, value: SSAValue) -> Tensor:
        return self.tensors[value]

    @property
    def kind(self) -> str:
        return kind_of(self.origin.ops if isinstance(self.origin, tiny.Fusion) else [self.origin])

    def add(self, op: Operation) -> None:
        op.location = self.origin.location
        self.block.add_op(op)

    def new(self, layout: Strided, values: Interval, name: str | None = None) -> Tensor:
        memref_type = memory.memory_type(layout.dtype, layout.bytes // layout.dtype.size)
        self.add(buffer := memory.Buffer.of(memory.Placement(), result_type=memref_type))
        buffer.result.name_hint = name
        return Tensor(buffer.result, layout, values)

    def allocate(self, value: SSAValue, layout: Strided) -> Tensor:
        self.tensors[value] = self.new(layout, self.ranges[value].range, value.name_hint)
        return self.tensors[value]

    def allocate_result(self, value: SSAValue) -> Tensor:
        """Allocate a kernel's result: in the layout that an output needs, or else row-major in the narrowest type."""
        spec, is_output = spec_of(value), any(isinstance(op, tiny.Output) for op in readers(value))
        dtype = spec.dtype.unpacked if is_output else self.ranges.storage(value)
        rows = Strided.rows(dtype, spec.shape)
        tensor = self.allocate(value, layout_for_output(value, replace(spec, dtype=dtype)) or rows)
        fired("stored transposed", tensor.layout != rows)
        return tensor

    def alias(self, op: tiny.TinyOp, tensor: Tensor) -> None:
        """Make the result of `op` a view, `tensor`, of its first operand's buffer."""
        self.tensors[op.result] = tensor._replace(range=self.ranges[op.result].range)
        if op.operands[0] in self.read_as:
            self.read_as[op.result] = self.read_as[op.operands[0]]

    def copied(self, tensor: Tensor, dtype: DType, addend: int = 0) -> Tensor:
        def body(emit: Emitter, values: Sequence[SSAValue]) -> SSAValue:
            return emit.op(arith.AddiOp, values[0], emit.constant(addend)) if addend else values[0]

        if (key := (tensor, dtype, addend)) not in self.copies:
            fired("copy")
            self.copies[key] = self.new(Strided.rows(dtype, tensor.layout.shape), tensor.range.plus(addend))
            self.compute(map_space([tensor, self.copies[key]]), body)
        return self.copies[key]

    def compute(
        self,
        space: IterationSpace,
        body: Body,
        combine: Combine = Combine.NONE,
        *,
        lookup: Lookup | None = None,
        macs: int = 0,
        mac_bytes: int = 1,
    ) -> None:
        """Add a `kernel.compute` over `space`, whose views are the sources, the operands and the output, in order.

        With nothing to reduce, a source becomes an operand.
        """
        combine = combine if space.reduce else Combine.NONE
        *read, output = space.views
        record = Computation(
            shape=space.shape,
            reduce=space.reduce,
            combine=combine,
            sources=tuple(map(Source.of, read[: combine.sources])),
            operands=tuple(read[combine.sources :]),
            output=output,
            lookup=lookup,
            macs=macs,
            mac_bytes=mac_bytes,
            kind="copy" if combine is Combine.NONE and self.kind in HEAD_KINDS else self.kind,
            **label_of(self.origin),
        )
        self.add_kernel(compute := Compute.of(record, space.buffers))
        fill_body(compute, record.arguments, lambda emit, arguments: [body(emit, arguments)])

    def add_kernel(self, kernel: BodyKernel) -> None:
        self.add(kernel)
        self.origins[kernel] = self.origin

    def drop_unread(self, optional: Container[Operation]) -> None:
        """Erase the constants that nothing reads, and the unread kernels that came from the `optional` operations."""
        for op in reversed(list(self.block.ops)):
            if isinstance(op, memory.Constant) or (isinstance(op, Compute) and self.origins[op] in optional):
                written = op.operands[op.record.output.buffer if isinstance(op, Compute) else 0]
                if written.has_one_use():
                    self.block.erase_op(op)
                    self.block.erase_op(memory.buffer_of(written))
