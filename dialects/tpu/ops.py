"""The `tpu` dialect: buffers, then either kernels or the layers of instructions that tiling makes of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from typing_extensions import TypeVar
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.exceptions import VerifyException

from accy.dialects.ports import InputPort, OutputPort, Signature
from accy.dialects.records import Empty, R, RecordOp
from accy.dialects.tensors import Elements
from accy.dialects.tiny import QuantParams
from accy.dialects.tiny.base import require
from accy.dialects.tpu import dag, isa, kernels
from accy.dialects.tpu.encoding import encode
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.views import View
from accy.support.dtypes import DType, Interval, Port, Shape, TensorSpec
from accy.support.rounding import ceil_div

K = TypeVar("K", bound=kernels.Kernel, covariant=True, default=kernels.Kernel)
S = TypeVar("S", bound=kernels.WindowKernel, covariant=True, default=kernels.WindowKernel)
J = TypeVar("J", bound=isa.Job, covariant=True, default=isa.Job)


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    name = "tpu.buffer"


class Core(RecordOp[Hardware]):
    """The hardware that this module is compiled for. This operation comes first in the module."""

    name = "tpu.core"
    record_type = Hardware

    def check(self) -> None:
        require(self.prev_op is None and isinstance(self.parent_op(), ModuleOp), "must come first in the module")


def hardware_of(module: ModuleOp) -> Hardware | None:
    first = module.body.block.first_op
    return first.record if isinstance(first, Core) else None


class TpuOp(RecordOp[R]):
    @property
    def hardware(self) -> Hardware:
        module = self.get_toplevel_object()
        hardware = hardware_of(module) if isinstance(module, ModuleOp) else None
        if hardware is None:
            raise VerifyException("needs a tpu.core at the top of the module")
        return hardware

    def require_top_level(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp) and bool(self.hardware), "cannot be inside a layer")

    def require_in_layer(self) -> None:
        require(isinstance(self.parent_op(), Layer | Loop), "must be inside a layer")


@dataclass(frozen=True)
class Storage:
    """A buffer's storage: a ring of `slots` slots of `bytes` each. `tpu-plan-memory` assigns the address.

    The address of a buffer in a virtual bank counts from the start of the scratchpad.
    """

    bytes: int
    bank: Bank = Bank.MEMORY
    slots: int = 1
    address: int | None = None
    # Loads may overrun the buffer by this many bytes, for padding that nothing reads. They must stay inside memory.
    margin: int = 0

    @property
    def footprint(self) -> int:
        return self.bytes * self.slots

    def is_accumulator_ring(self, hardware: Hardware) -> bool:
        """Whether the slots are the two accumulator banks. Such a ring goes on from where the last layer's stopped."""
        return (self.bank, self.bytes, self.slots) == (Bank.ACCUMULATOR, hardware.bytes_in(Bank.ACCUMULATOR), 2)


class Buffer(TpuOp[Storage]):
    name = "tpu.buffer"
    record_type = Storage
    has_result = True
    fixed_type = BufferType()

    def check(self) -> None:
        storage, hardware = self.record, self.hardware
        require(storage.bank is not Bank.CODE, "cannot be in the code bank")
        require(storage.bank >= isa.SCRATCHPAD_BANKS, "needs a virtual bank such as lhs, not a physical one")
        require(storage.bytes > 0 and storage.slots > 0, "cannot be empty")
        require(storage.slots == 1 or isinstance(self.parent_op(), Layer), "can have slots only inside a layer")
        capacity = hardware.capacity(storage.bank)
        start = storage.address or 0
        require(start >= 0 and start % hardware.line_bytes == 0, "must start on a line")
        require(storage.margin >= 0, "cannot have a negative margin")
        require(start + storage.footprint + storage.margin <= capacity, f"ends past the {capacity} bytes of its bank")
        if storage.bank.is_virtual:
            span = start % hardware.bank_bytes + storage.footprint
            require(
                span <= hardware.reach_bytes,
                f"spans more than the {hardware.reach_bytes} bytes that an address reaches",
            )


def buffer_of(value: SSAValue) -> Buffer:
    if not isinstance(value.owner, Buffer):
        raise VerifyException("takes only buffers")
    return value.owner


@dataclass(frozen=True)
class HostConversion:
    """The quantisation of an input, or the dequantisation of an output, which the host does."""

    name: str
    quantisation: QuantParams


@dataclass(frozen=True)
class Binding:
    """Where the host finds a tensor: its elements in order, read as `stored_shape` with `strides` in bytes.

    An i4 has a byte for each element. With a `host` conversion, users see an f32 tensor, and the other fields describe
    its quantised integers.
    """

    name: str
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    stored_shape: Shape | None = None
    offset: int = 0
    range: tuple[int, ...] = ()
    host: HostConversion | None = None

    @property
    def port(self) -> Port:
        if self.host:
            return Port(self.name, TensorSpec(DType.F32, self.shape))
        return Port(self.name, TensorSpec(self.dtype, self.shape), Interval(*self.range) if self.range else None)

    @property
    def view_shape(self) -> Shape:
        return self.shape if self.stored_shape is None else self.stored_shape


class HostOp(TpuOp[R]):
    """An operation that tells the host what to do with a buffer in memory."""

    operand_count = 1

    def check(self) -> None:
        self.require_top_level()
        require(buffer_of(self.operands[0]).record.bank is Bank.MEMORY, "needs a buffer in memory")


class BindingOp(HostOp[Binding]):
    record_type = Binding

    def check(self) -> None:
        super().check()
        binding = self.record
        Signature(binding.name, binding.dtype, binding.shape, binding.range).check()
        require(math.prod(binding.view_shape) == math.prod(binding.shape), "has a stored shape of another size")
        require(
            len(binding.range) == (2 if isinstance(self, Input) and not binding.dtype.is_float else 0),
            "has a range exactly if it is an input of integers",
        )
        if binding.host:
            binding.host.quantisation.check(binding.dtype)
        view = View(0, binding.dtype, binding.strides, binding.offset)
        view.require_inside(binding.view_shape, buffer_of(self.operands[0]).record.bytes)


class Input(BindingOp, InputPort):
    name = "tpu.input"


class Output(BindingOp, OutputPort):
    name = "tpu.output"


@dataclass(frozen=True)
class Contents:
    values: Elements


class Constant(HostOp[Contents]):
    name = "tpu.constant"
    record_type = Contents

    def check(self) -> None:
        super().check()
        require(len(self.record.values.data) <= buffer_of(self.operands[0]).record.bytes, "overfills its buffer")


class KernelOp(TpuOp[K]):
    operand_count = None

    def check(self) -> None:
        self.require_top_level()
        kernel = self.record
        require(bool(kernel.shape) and min(kernel.shape + kernel.reduce) > 0, "needs a shape that is not empty")
        require(max(kernel.shape + kernel.reduce) < 1 << 31, "has an axis that is too long for a loop")
        require(len(kernel.shape + kernel.reduce) <= isa.LOOP_COUNTERS, "has more axes than there are loops")
        for view, shape in kernel.views_with_shapes:
            require(0 <= view.buffer < len(self.operands), f"has no operand {view.buffer}")
            view.require_inside(shape, buffer_of(self.operands[view.buffer]).record.bytes)
        dag.check(kernel.nodes, len(kernel.reads), len(kernel.tables), len(kernel.outputs))
        require(all(table.dtype.size == 1 == table.strides[0] for table in kernel.tables), "needs tables of bytes")
        require(not (kernel.reduces_rows and kernel.reduce), "can reduce rows only if it is a map with no reduction")


class Map(KernelOp[kernels.Map]):
    name = "tpu.map"
    record_type = kernels.Map

    def check(self) -> None:
        super().check()
        require(
            bool(self.record.reduce) == bool(self.record.reduction),
            "needs a reduction exactly when it has axes to reduce",
        )
        require(self.record.reduction is not isa.Reduction.FMAX, "takes the type of its reduction from its source")
        require(not self.record.reduce or self.record.source.dtype.size != 2, "cannot reduce 16-bit floats")


class Matmul(KernelOp[kernels.Matmul]):
    name = "tpu.matmul"
    record_type = kernels.Matmul

    def check(self) -> None:
        super().check()
        kernel = self.record
        require(len(kernel.shape) >= 2 and len(kernel.reduce) == 1, "needs rows, columns and a depth")
        require(bool(kernel.products), "needs a limb of each operand")
        if live := kernel.live:
            array = self.hardware.array
            groups, tiles = (
                ceil_div(kernel.shape[-2 if live.lhs else -1], array),
                ceil_div(kernel.reduce[0], array),
            )
            require([len(group) for group in live.groups] == [tiles] * groups, "needs a 0 or 1 for each tile")


class FloatProduct(KernelOp[kernels.FloatProduct]):
    name = "tpu.float_product"
    record_type = kernels.FloatProduct

    def check(self) -> None:
        super().check()
        kernel = self.record
        require(1 <= len(kernel.reduce) <= 3, "needs 1 to 3 axes to reduce")
        require(all(each.scale.dtype.is_float for each in (kernel.lhs, kernel.rhs) if each.scale), "needs float scales")


class Gather(KernelOp[kernels.Gather]):
    name = "tpu.gather"
    record_type = kernels.Gather

    def check(self) -> None:
        kernel = self.record
        require(
            kernel.rows > 0 <= kernel.pitch and not kernel.reduce, "needs rows, a pitch of 0 or more, and no reduction"
        )
        super().check()
        require(kernel.indices.dtype.is_integer, "needs integer indices")


class WindowOp(KernelOp[S]):
    reduced_axes: ClassVar[int]

    def check(self) -> None:
        kernel = self.record
        ranks = [len(each) for each in (kernel.shape, kernel.reduce, kernel.sizes, kernel.window_dims)]
        require(
            ranks == [5, self.reduced_axes, 2, 2],
            f"needs 5 axes, {self.reduced_axes} to reduce, and 2 window dimensions",
        )
        for axis, dim in enumerate(kernel.window_dims):
            steps = dim.stride, dim.dilation, kernel.sizes[axis]
            require(
                min(steps) > 0 <= dim.low and dim.input_dilation == 1,
                "needs positive sizes, strides and dilations, no negative padding and no input dilation",
            )
            fits = (
                not kernel.is_padded(axis)
                or max(kernel.input_extent(axis), dim.low + kernel.sizes[axis]) < isa.WINDOW_SIDE
            )
            require(fits, f"can pad an axis only to {isa.WINDOW_SIDE - 1} elements")
        super().check()


class Pool(WindowOp[kernels.Pool]):
    name = "tpu.pool"
    record_type = kernels.Pool
    reduced_axes = 2


class Conv(WindowOp[kernels.Conv]):
    name = "tpu.conv"
    record_type = kernels.Conv
    reduced_axes = 3

    def check(self) -> None:
        super().check()
        kernel = self.record
        require(bool(kernel.products), "needs a limb of each operand")
        if kernel.gathered:
            require(not (kernel.is_padded(0) or kernel.is_padded(1)), "cannot gather windows that need padding")
            bank = buffer_of(self.operands[kernel.image.buffer]).record.bank
            require(bank is Bank.MEMORY, "can gather windows only from memory")


class Depthwise(WindowOp[kernels.Depthwise]):
    name = "tpu.depthwise"
    record_type = kernels.Depthwise
    reduced_axes = 2

    def check(self) -> None:
        super().check()
        require(bool(self.record.products), "needs a limb of each operand")
        require(not self.record.gathered, "has no depth to gather its windows along")
        require(bool(self.hardware.depthwise), "needs a core with a depthwise mode")


@dataclass(frozen=True)
class LayerInfo:
    name: str
    line: int = 0
    macs: int = 0
    first: str = ""
    # Whether the layer is a float product, whose multiply-adds run on the vector lanes.
    float_product: bool = False
    # The kinds of its kernels, joined by "+".
    kind: str = "kernel"
    # The layer reads one part of a buffer, such as a concat's, and writes another. So no read waits for its own writes.
    disjoint: bool = False


class Layer(TpuOp[LayerInfo]):
    """The buffers and instructions of one kernel."""

    name = "tpu.layer"
    record_type = LayerInfo
    has_body = True

    def check(self) -> None:
        self.require_top_level()
        rings = [buffer.record for buffer in self.buffers if buffer.record.slots > 1]
        own = sum(not ring.is_accumulator_ring(self.hardware) for ring in rings)
        require(own <= len(isa.SLOT_COUNTERS), "has more buffers with slots than there are counters")
        # A slot's counter keeps its value from an earlier layer until the first rotation.
        unrotated = {buffer.result for buffer in self.buffers if buffer.record.slots > 1}
        for op in self.walk():
            if isinstance(op, Rotate):
                unrotated.difference_update(op.operands)
            require(unrotated.isdisjoint(op.operands), "uses a buffer with slots before rotating it")

    @property
    def buffers(self) -> list[Buffer]:
        return [op for op in self.body.ops if isinstance(op, Buffer)]


@dataclass(frozen=True)
class TripCount:
    count: int


class Loop(TpuOp[TripCount]):
    """Runs its body `count` times. Addresses name the outermost loop's index c0, the next one's c1."""

    name = "tpu.loop"
    record_type = TripCount
    has_body = True

    def check(self) -> None:
        self.require_in_layer()
        require(0 < self.record.count < 1 << 32, "needs a count of 1 to 2^32 - 1")
        require(len(list(enclosing_loops(self))) < isa.LOOP_COUNTERS, "is nested too deeply")


def enclosing_loops(op: Operation) -> Iterator[Loop]:
    while isinstance(parent := op.parent_op(), Loop):
        yield (op := parent)


def execution_count(op: Operation) -> int:
    return math.prod(loop.record.count for loop in enclosing_loops(op))


class Rotate(TpuOp[Empty]):
    """Ends the life of a buffer's contents, and advances to its next slot.

    Between two rotations, no byte may be written after another unit has read it.
    """

    name = "tpu.rotate"
    operand_count = 1

    def check(self) -> None:
        self.require_in_layer()
        require(isinstance(buffer_of(self.operands[0]).parent_op(), Layer), "takes a buffer of its own layer")


class JobOp(TpuOp[J]):
    """An instruction, with a buffer operand for each of its accesses. Its addresses are relative to those buffers."""

    operand_count = None

    def check(self) -> None:
        self.require_in_layer()
        accesses, depth = self.record.accesses(), len(list(enclosing_loops(self)))
        require(len(accesses) == len(self.operands), f"takes {len(accesses)} buffers, not {len(self.operands)}")
        for access, operand in zip(accesses, self.operands, strict=True):
            bank = buffer_of(operand).record.bank
            require(
                bank is access.bank,
                f"needs {access.field} in {access.bank.name.lower()}, not {bank.name.lower()}",
            )
            terms = getattr(self.record, access.field).terms
            require(
                all(counter < depth for counter, _ in terms),
                f"has {access.field} follow a loop that it is not in",
            )
        try:
            placed: dict[str, Any] = {each.bank_field: Bank.B0 for each in accesses if each.bank.is_virtual}
            encode(replace(self.record, **placed))
        except ValueError as error:
            raise VerifyException(f"cannot be encoded: {error}") from None


class Load(JobOp[isa.Load]):
    name = "tpu.load"
    record_type = isa.Load


class Matrix(JobOp[isa.Matrix]):
    name = "tpu.matrix"
    record_type = isa.Matrix


class Vector(JobOp[isa.Vector]):
    name = "tpu.vector"
    record_type = isa.Vector


class Store(JobOp[isa.Store]):
    name = "tpu.store"
    record_type = isa.Store


class Synchronised(TpuOp[Empty]):
    """Marks that every instruction has the waits that it needs. The assembler requires this marker."""

    name = "tpu.synchronised"

    def check(self) -> None:
        self.require_top_level()


JOB_OPS: dict[type, type[JobOp]] = {op.record_type: op for op in (Load, Matrix, Vector, Store)}

Tpu = Dialect(
    "tpu",
    [
        Core,
        Buffer,
        Input,
        Output,
        Constant,
        Map,
        Matmul,
        FloatProduct,
        Gather,
        Conv,
        Depthwise,
        Pool,
        Layer,
        Loop,
        Rotate,
        Synchronised,
        *JOB_OPS.values(),
    ],
    [BufferType],
)
