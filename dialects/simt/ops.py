"""The `simt` dialect: allocations of device memory, and kernels of instructions on numbered registers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeVar, cast

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Block, Dialect
from xdsl.parser import AttrParser

from accy.dialects.kernel.work import CODE, Plan, Work, code_owner
from accy.dialects.locations import span_of
from accy.dialects.ports import InputPort, OutputPort, Signature
from accy.dialects.records import RecordOp
from accy.dialects.simt import isa
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Instruction, Kind, Mode, Opcode
from accy.dialects.simt.syntax import format_operands, parse_operands, register_name
from accy.dialects.tensors import Elements
from accy.dialects.tiny.base import require
from accy.support.diagnostics import Error
from accy.support.limits import DEVICE_BYTES
from accy.support.rounding import round_up

# The widest bus, so that no beat holds bytes of two buffers.
ALIGNMENT = 64
POSITIVE_NORMAL_BITS = range(0x0080_0000, 0x7F80_0000)
READ_ONLY_ROLES = dict(
    zip(isa.READ_ONLY, ("zero", "the block's index", "the thread's index", "the global index"), strict=True)
)


class Core(RecordOp[Hardware]):
    """The hardware that this module is for, as the module's first operation."""

    name = "simt.core"
    record_type = Hardware

    def check(self) -> None:
        require(self.prev_op is None and isinstance(self.parent_op(), ModuleOp), "must come first")


def hardware_of(module: ModuleOp) -> Hardware | None:
    first = module.body.block.first_op
    return first.record if isinstance(first, Core) else None


@dataclass(frozen=True)
class Binding(Signature):
    """An input or output in device memory: a dense, row-major tensor."""

    address: int | None = None

    @property
    def bytes(self) -> int:
        return self.port.stored_size


@dataclass(frozen=True)
class ConstantData:
    values: Elements
    address: int | None = None
    name: str = ""

    @property
    def bytes(self) -> int:
        return len(self.values.data)


@dataclass(frozen=True)
class ScratchSpace:
    bytes: int
    address: int | None = None
    name: str = ""


S = TypeVar("S", Binding, ConstantData, ScratchSpace)


class Allocation(RecordOp[S]):
    """A range of device memory that holds an input, an output, a constant or scratch data."""

    @property
    def address_range(self) -> slice:
        start = self.record.address or 0
        return slice(start, start + self.record.bytes)

    def check(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "cannot be inside a kernel")
        address = self.record.address
        require(address is not None and address >= 0 and address % 4 == 0, "needs an address that is a multiple of 4")
        require(self.record.bytes > 0, "cannot be empty")
        require(self.address_range.stop <= DEVICE_BYTES, f"ends past the device's {DEVICE_BYTES >> 30} GiB of memory")


class HostTensor(Allocation[Binding]):
    record_type = Binding

    def check(self) -> None:
        self.record.check()
        super().check()


class Input(HostTensor, InputPort):
    name = "simt.input"

    @property
    def address_range(self) -> slice:
        start = self.record.address or 0
        return slice(start, start + self.record.input_port.stored_size)


class Output(HostTensor, OutputPort):
    name = "simt.output"


class Constant(Allocation[ConstantData]):
    name = "simt.constant"
    record_type = ConstantData


class Scratch(Allocation[ScratchSpace]):
    """Memory that only kernels use."""

    name = "simt.scratch"
    record_type = ScratchSpace


def data_bytes(module: ModuleOp) -> int:
    """The size of the data segment, which is also the address at which the code starts."""
    return round_up(
        max((op.address_range.stop for op in module.ops if isinstance(op, Allocation)), default=0), ALIGNMENT
    )


class InstructionOp(RecordOp[Instruction]):
    record_type = Instruction
    opcode: ClassVar[Opcode]

    @classmethod
    def format_record(cls, record: Instruction) -> str:
        return format_operands(record)

    @classmethod
    def parse_record(cls, parser: AttrParser) -> Instruction:
        return parse_operands(parser, cls.opcode, {})

    def check(self) -> None:
        require(isinstance(self.parent_op(), Kernel), "must be inside a kernel")
        if (written := self.record.written) in READ_ONLY_ROLES:
            require(False, f"writes r{written}, which holds {READ_ONLY_ROLES[written or 0]} and is read-only")
        if self.record.form.kind is Kind.REQUANT and self.record.mode is Mode.IMMEDIATE:
            require(self.record.immediate in POSITIVE_NORMAL_BITS, "needs a positive, normal float scale, such as 2.0")


INSTRUCTION_OPS: dict[Opcode, type[InstructionOp]] = {
    opcode: type(opcode.name.title(), (InstructionOp,), {"name": f"simt.{opcode.mnemonic}", "opcode": opcode})
    for opcode in Opcode
}


class Line(NamedTuple):
    """An instruction with its source location. The passes work on lists of these."""

    instruction: Instruction
    location: LocationAttr


@dataclass(frozen=True, kw_only=True)
class Call(Work):
    # The addresses that the code calls @arg0, @arg1 and so on. The assembler adds them in.
    arguments: tuple[int, ...] = ()

    def check(self) -> None:
        super().check()
        require(all(0 <= each < DEVICE_BYTES for each in self.arguments), "has an argument outside device memory")


@dataclass(frozen=True, kw_only=True)
class Header(Call):
    blocks: int = 1
    threads: int
    shared_bytes: int = 0
    # No load reads what this kernel stores, so loads may move above stores.
    disjoint: bool = False
    # A compiled kernel's schedule, for its summary. The core knows only the numbers of blocks and threads.
    plan: Plan | None = None


class Kernel(RecordOp[Header]):
    name = "simt.kernel"
    record_type = Header
    has_body = True
    optional_type = CODE

    @property
    def kernel(self) -> Self:
        return self

    @property
    def lines(self) -> list[Line]:
        return [Line(op.record, op.location) for op in self.body.ops if isinstance(op, InstructionOp)]

    @lines.setter
    def lines(self, lines: Iterable[Line]) -> None:
        block = Block(INSTRUCTION_OPS[line.opcode].of(line, location=location) for line, location in lines)
        self.regions[0].detach_block(0)
        self.regions[0].add_block(block)

    @property
    def code(self) -> list[Instruction]:
        return [line.instruction for line in self.lines]

    @property
    def is_allocated(self) -> bool:
        return all(register < isa.VIRTUAL for instruction in self.code for register in instruction.registers)

    def check(self) -> None:
        module, header, ops = self.parent_op(), self.record, list(self.body.ops)
        require(isinstance(module, ModuleOp), "cannot be inside another kernel")
        require(
            bool(ops) and all(isinstance(op, InstructionOp) for op in ops), "must hold instructions, and only those"
        )
        header.check()
        require(min(header.blocks, header.threads) > 0, "needs at least one block and one thread")
        require(header.blocks * header.threads < 1 << 31, "has too many threads for a global index")
        require(header.shared_bytes >= 0 and header.shared_bytes % 4 == 0, "needs shared_bytes in whole words")
        limit = isa.CODE_SLOTS - isa.HEADER_SLOTS
        require(len(ops) <= limit, f"has {len(ops):,} instructions; the limit is {limit:,}")
        try:
            isa.branch_targets(self.code)
        except ValueError as error:
            problem, index = error.args
            raise Error(f"{ops[index].name} {problem}", span_of(ops[index])) from None
        self._check_reads()
        if isinstance(module, ModuleOp) and (hardware := hardware_of(module)):
            self._check_against(hardware)

    def _check_reads(self) -> None:
        code = self.code
        written = {instruction.written for instruction in code}
        for op, instruction in zip(self.body.ops, code, strict=True):
            if instruction.uses_shared and not self.record.shared_bytes:
                raise Error(f"{op.name} uses shared memory, but its kernel gives no shared_bytes", span_of(op))
            if instruction.argument is not None and instruction.argument >= len(self.record.arguments):
                raise Error(f"{op.name} uses @arg{instruction.argument}, which its kernel does not give", span_of(op))
            for register in instruction.reads:
                if register >= isa.VIRTUAL and register not in written:
                    raise Error(f"{op.name} reads {register_name(register)}, which nothing writes", span_of(op))

    def _check_against(self, hardware: Hardware) -> None:
        for what, needed, available in (
            ("threads in a block", self.record.threads, hardware.threads),
            ("bytes of shared memory", self.record.shared_bytes, hardware.shared_bytes),
        ):
            require(needed <= available, f"needs {needed} {what}, but the core has {available}")
        for op, instruction in zip(self.body.ops, self.code, strict=True):
            for register in instruction.registers:
                if hardware.registers <= register < isa.VIRTUAL:
                    last = hardware.registers - 1
                    raise Error(f"{op.name} uses r{register}, but the core's last register is r{last}", span_of(op))


class Relaunch(RecordOp[Call]):
    """Runs an earlier kernel's code again, with other arguments. The binary has a copy of the code for it."""

    name = "simt.relaunch"
    record_type = Call
    operand_count = 1

    @property
    def kernel(self) -> Kernel:
        return cast(Kernel, code_owner(self))

    def check(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "cannot be inside a kernel")
        require(isinstance(code_owner(self), Kernel), "takes the result of a simt.kernel")
        self.record.check()
        count = len(self.kernel.record.arguments)
        require(len(self.record.arguments) == count, f"needs {count} arguments, as its kernel has")


def dispatches(module: ModuleOp) -> list[Kernel | Relaunch]:
    """The kernels that the core runs, in order. Each runs the code of its `kernel`, with its own record's arguments."""
    return [op for op in module.ops if isinstance(op, Kernel | Relaunch)]


Simt = Dialect("simt", [Core, Input, Output, Constant, Scratch, Kernel, Relaunch, *INSTRUCTION_OPS.values()])
