"""The top of a `kernel` module: the device, the buffers in its memory, and what the host does with them."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import MemRefType, ModuleOp, bf16, f16, f32, i8, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from accy.dialects.kernel.device import Device
from accy.dialects.ports import InputPort, OutputPort, Signature
from accy.dialects.records import R, RecordOp
from accy.dialects.tensors import Elements
from accy.dialects.tiny.base import require
from accy.support.dtypes import DType

# Bytes are signless in memory. The operation that extends one gives its signedness.
STORED_AS: dict[DType, Attribute] = {
    DType.I4: i8,
    DType.I8: i8,
    DType.U8: i8,
    DType.I32: i32,
    DType.F32: f32,
    DType.BOOL: i8,
    DType.F16: f16,
    DType.BF16: bf16,
}


def memory_type(dtype: DType, elements: int) -> Attribute:
    return MemRefType(STORED_AS[dtype], [dtype.packed_bytes(elements) // dtype.size])


def _flat_memref(memory: SSAValue) -> MemRefType:
    kind = memory.type
    if isinstance(kind, MemRefType) and len(kind.get_shape()) == 1 and kind.get_shape()[0] > 0:
        return kind
    raise VerifyException(f"needs a memref of one static axis, not {kind}")


def element_type(memory: SSAValue) -> Attribute:
    return _flat_memref(memory).element_type


def element_bytes(memory: SSAValue) -> int:
    for dtype, stored in STORED_AS.items():
        if stored is element_type(memory) or stored == element_type(memory):
            return dtype.size
    raise VerifyException(f"needs a memref of i8, i32, f32, f16 or bf16, not {memory.type}")


def memory_bytes(memory: SSAValue) -> int:
    return _flat_memref(memory).get_shape()[0] * element_bytes(memory)


class Target(RecordOp[Device]):
    """The device that this module is for. It comes first."""

    name = "kernel.device"
    record_type = Device

    def check(self) -> None:
        require(self.prev_op is None and isinstance(self.parent_op(), ModuleOp), "must come first")


def device_of(module: ModuleOp) -> Device | None:
    first = module.body.block.first_op
    return first.record if isinstance(first, Target) else None


class TopLevel(RecordOp[R]):
    """An operation at the top level of a `kernel` module. Its operands, if any, are distinct buffers."""

    @property
    def device(self) -> Device:
        module = self.parent_op()
        if not isinstance(module, ModuleOp) or (device := device_of(module)) is None:
            raise VerifyException("must be at the top level of a module that starts with a kernel.device")
        return device

    @property
    def buffers(self) -> Sequence[SSAValue]:
        return self.operands

    def check(self) -> None:
        require(bool(self.device) and all(isinstance(each.owner, Buffer) for each in self.buffers), "takes buffers")
        require(len(set(self.operands)) == len(self.operands), "takes each buffer only once")


@dataclass(frozen=True)
class Placement:
    # Buffers that are in use at the same time do not overlap.
    address: int | None = None


class Buffer(TopLevel[Placement]):
    name = "kernel.buffer"
    record_type = Placement
    has_result = True

    def check(self) -> None:
        super().check()
        memory_bytes(self.result)
        address = self.record.address or 0
        require(address >= 0 and address % 4 == 0, "needs an address that is a multiple of 4")


def buffer_of(memory: SSAValue) -> Buffer:
    assert isinstance(memory.owner, Buffer)
    return memory.owner


class HostOp(TopLevel[R]):
    """The host copies a dense, row-major tensor to or from the start of a buffer."""

    operand_count = 1

    def require_capacity(self, dtype: DType, elements: int) -> None:
        memory, size = self.operands[0], dtype.packed_bytes(elements)
        fits = element_type(memory) == STORED_AS[dtype] and size <= memory_bytes(memory)
        require(fits, f"needs a buffer of at least {size // dtype.size} x {STORED_AS[dtype]}")


class PortOp(HostOp[Signature]):
    """An input or an output of the program."""

    record_type = Signature

    def check(self) -> None:
        super().check()
        self.record.check()
        port = self.record.input_port if isinstance(self, InputPort) else self.record.port
        self.require_capacity(port.stored_dtype, port.spec.elements)


class Input(PortOp, InputPort):
    name = "kernel.input"


class Output(PortOp, OutputPort):
    name = "kernel.output"


@dataclass(frozen=True)
class Values:
    values: Elements


class Constant(HostOp[Values]):
    name = "kernel.constant"
    record_type = Values

    def check(self) -> None:
        super().check()
        require(self.record.values.dtype is not DType.I4, "holds i4 packed, as the u8 values of its bytes")
        self.require_capacity(self.record.values.dtype, self.record.values.array.size)
