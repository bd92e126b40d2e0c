"""The SIMT core's instruction set, defined once. docs/GPU.md says what each instruction does.

The encoder, the assembler, the `simt` dialect, the cost model and hw/gpu/gpu_isa_pkg.sv all come from here.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple, TypeVar, cast

from accy.support.dtypes import Array

Integers = TypeVar("Integers", bound=int | Array)

INSTRUCTION_BYTES = 8
# A kernel's header and code are fetched whole, in chunks.
CODE_SLOTS = 4096
HEADER_SLOTS = 2
CHUNK_BYTES = 64
STACK_DEPTH = 16
LOADS_PER_TURN = 8
QUEUE_DEPTH = 4
REQUANT_CYCLES = 4
DIVIDE_CYCLES = 14

ZERO, BLOCK_INDEX, THREAD_INDEX, GLOBAL_INDEX = READ_ONLY = (0, 5, 6, 7)
# The first virtual register's number. Virtual registers exist only before register allocation.
VIRTUAL = 64

# An instruction's fields, from bit 0. A branch has no use for `c` and `d`, and keeps its target there.
FIELD_BITS = {"opcode": 6, "mode": 2, "a": 6, "b": 6, "c": 6, "d": 6, "immediate": 32}
# The escape opcode. A higher opcode, which cannot have an operand `c`, is encoded as this with the excess in `c`.
EXTENDED = 63
HEADER_BITS = {"blocks": 32, "threads": 16, "next_chunks": 16, "shared_bytes": 32}


class Opcode(IntEnum):
    """The opcodes. Zero is unused, so that running into cleared memory faults."""

    MOV = 1
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MULHI = auto()
    MAD = auto()
    MIN = auto()
    MAX = auto()
    ABS = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    SAR = auto()
    LT = auto()
    EQ = auto()
    SELECT = auto()
    BYTE_I8 = auto()
    BYTE_U8 = auto()
    PACK = auto()
    DOT_SS = auto()
    DOT_SU = auto()
    DOT_US = auto()
    DOT_UU = auto()
    REQUANT_I8 = auto()
    REQUANT_U8 = auto()
    LDS_I8 = auto()
    LDS_U8 = auto()
    STS_8 = auto()
    STS_32 = auto()
    LD_I8 = auto()
    LD_U8 = auto()
    LD_32 = auto()
    ST_8 = auto()
    ST_32 = auto()
    RELOAD = auto()
    SPILL = auto()
    FENCE = auto()
    IF_LT = auto()
    IF_NE = auto()
    ELSE = auto()
    END = auto()
    LOOP = auto()
    WHILE_LT = auto()
    WHILE_NE = auto()
    BARRIER = auto()
    EXIT = auto()
    LDS_16 = auto()
    STS_16 = auto()
    LD_16 = auto()
    ST_16 = auto()
    FADD = auto()
    FSUB = auto()
    FMUL = auto()
    FMA = auto()
    FMIN = auto()
    FMAX = auto()
    FLT = auto()
    FLE = auto()
    FEQ = auto()
    FDIV = auto()
    FSQRT = EXTENDED + 1
    CVT_F32_I32 = auto()
    CVT_I32_F32 = auto()
    CVT_F32_F16 = auto()
    CVT_F16_F32 = auto()
    CVT_F32_BF16 = auto()
    CVT_BF16_F32 = auto()

    @property
    def mnemonic(self) -> str:
        return self.name.lower().replace("_", ".")


class Mode(IntEnum):
    """The addressing mode of operand `b`: a register, the immediate, or the address that they add up to."""

    REGISTER = 0
    IMMEDIATE = 1
    ADDRESS = 2
    # Register `b` counts 32-bit words.
    WORD_ADDRESS = 3


class Kind(IntEnum):
    """An instruction's class: the unit that executes it, or its role in control flow."""

    ILLEGAL = 0
    ALU = auto()
    REQUANT = auto()
    DIVIDE = auto()
    SHARED_LOAD = auto()
    SHARED_STORE = auto()
    LOAD = auto()
    STORE = auto()
    FENCE = auto()
    IF = auto()
    ELSE = auto()
    END = auto()
    LOOP = auto()
    WHILE = auto()
    BARRIER = auto()
    EXIT = auto()


class Fault(IntEnum):
    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    BAD_ADDRESS = 2
    WRITE_TO_READ_ONLY_REGISTER = 3
    MASK_STACK = 4
    BAD_LAUNCH = 5
    BAD_BASE = 6
    ABORTED = 7


class Cause(IntEnum):
    """What the issue stage does in a cycle: issue an instruction, or stall for one of these reasons."""

    BUSY = 0
    WRITEBACK = auto()
    LOAD = auto()
    QUEUE = auto()
    STORE = auto()
    BANKS = auto()
    REQUANT = auto()
    DIVIDE = auto()
    HAZARD = auto()
    BRANCH = auto()
    SWITCH = auto()
    BARRIER = auto()
    DISPATCH = auto()
    FETCH = auto()


class Form(NamedTuple):
    """An opcode's format. `operands` is in assembly order: registers d, a and c, and b in one of `modes`."""

    kind: Kind
    operands: str = ""
    modes: tuple[Mode, ...] = (Mode.REGISTER,)
    # The access size in bytes, if b is an address.
    size: int = 4
    is_float: bool = False


ANY, VALUES, ADDRESSES = tuple(Mode), (Mode.REGISTER, Mode.IMMEDIATE), (Mode.ADDRESS, Mode.WORD_ADDRESS)
_FORMS = {
    "MOV ABS": Form(Kind.ALU, "db", ANY),
    "ADD SUB MUL MULHI MIN MAX AND OR XOR SHL SHR SAR LT EQ BYTE_I8 BYTE_U8 PACK": Form(Kind.ALU, "dab", ANY),
    "MAD SELECT DOT_SS DOT_SU DOT_US DOT_UU": Form(Kind.ALU, "dabc", ANY),
    "REQUANT_I8 REQUANT_U8": Form(Kind.REQUANT, "dabc", VALUES),
    "FADD FSUB FMUL FMIN FMAX FLT FLE FEQ": Form(Kind.ALU, "dab", ANY, is_float=True),
    "FMA": Form(Kind.ALU, "dabc", ANY, is_float=True),
    "CVT_F32_I32 CVT_I32_F32 CVT_F32_F16 CVT_F16_F32 CVT_F32_BF16 CVT_BF16_F32": Form(
        Kind.ALU, "db", ANY, is_float=True
    ),
    "FDIV": Form(Kind.DIVIDE, "dab", VALUES, is_float=True),
    "FSQRT": Form(Kind.DIVIDE, "db", VALUES, is_float=True),
    "LDS_16": Form(Kind.SHARED_LOAD, "db", ADDRESSES, 2),
    "STS_16": Form(Kind.SHARED_STORE, "ba", ADDRESSES, 2),
    "LD_16": Form(Kind.LOAD, "db", ADDRESSES, 2),
    "ST_16": Form(Kind.STORE, "ba", ADDRESSES, 2),
    "LDS_I8 LDS_U8": Form(Kind.SHARED_LOAD, "db", ADDRESSES, 1),
    "STS_8": Form(Kind.SHARED_STORE, "ba", ADDRESSES, 1),
    "STS_32": Form(Kind.SHARED_STORE, "ba", ADDRESSES),
    "LD_I8 LD_U8": Form(Kind.LOAD, "db", ADDRESSES, 1),
    "LD_32": Form(Kind.LOAD, "db", ADDRESSES),
    "ST_8": Form(Kind.STORE, "ba", ADDRESSES, 1),
    "ST_32": Form(Kind.STORE, "ba", ADDRESSES),
    "RELOAD": Form(Kind.LOAD, "db", (Mode.IMMEDIATE,)),
    "SPILL": Form(Kind.STORE, "ba", (Mode.IMMEDIATE,)),
    "IF_LT IF_NE": Form(Kind.IF, "ab", VALUES),
    "WHILE_LT WHILE_NE": Form(Kind.WHILE, "ab", VALUES),
    **{name: Form(Kind[name]) for name in ("FENCE", "ELSE", "END", "LOOP", "BARRIER", "EXIT")},
}
FORMS = {Opcode[name]: form for names, form in _FORMS.items() for name in names.split()}
# The cycles for which a multi-cycle instruction holds the address stage.
HELD_CYCLES = {Kind.REQUANT: REQUANT_CYCLES, Kind.DIVIDE: DIVIDE_CYCLES}


class Operand(NamedTuple):
    """An instruction's operand `b`: a register, an immediate or an address."""

    register: int = ZERO
    mode: Mode = Mode.REGISTER
    immediate: int = 0
    argument: int | None = None


class Instruction(NamedTuple):
    opcode: Opcode
    d: int = ZERO
    a: int = ZERO
    b: int = ZERO
    c: int = ZERO
    mode: Mode = Mode.REGISTER
    immediate: int = 0
    # If not None, the address counts from this one of the kernel's arguments, which `linked` adds to it.
    argument: int | None = None

    @property
    def form(self) -> Form:
        return FORMS[self.opcode]

    @property
    def written(self) -> int | None:
        return self.d if "d" in self.form.operands else None

    @property
    def read_fields(self) -> str:
        unread = "db" if self.mode is Mode.IMMEDIATE else "d"
        return "".join(name for name in self.form.operands if name not in unread)

    @property
    def reads(self) -> list[int]:
        return [getattr(self, name) for name in self.read_fields]

    @property
    def registers(self) -> list[int]:
        return self.reads if self.written is None else [self.d, *self.reads]

    def with_register(self, field: str, register: int) -> "Instruction":
        d, a, b, c = (register if name == field else getattr(self, name) for name in "dabc")
        return self._replace(d=d, a=a, b=b, c=c)

    def renamed(self, names: Mapping[int, int]) -> "Instruction":
        d, a, b, c = (names.get(register, register) for register in (self.d, self.a, self.b, self.c))
        return Instruction(self.opcode, d, a, b, c, self.mode, self.immediate, self.argument)

    def linked(self, arguments: Sequence[int]) -> "Instruction":
        """The instruction as the core runs it, given the address of each of its kernel's arguments."""
        if self.argument is None:
            return self
        return self._replace(immediate=signed(self.immediate + arguments[self.argument]), argument=None)

    @property
    def is_arithmetic(self) -> bool:
        """Whether the instruction is an ALU operation whose result depends on registers alone."""
        return self.form.kind is Kind.ALU and self.mode not in ADDRESSES

    @property
    def uses_shared(self) -> bool:
        return self.mode in ADDRESSES and self.form.kind not in (Kind.LOAD, Kind.STORE)

    @property
    def early_reads(self) -> list[int]:
        """The registers that are read in the address stage, a cycle before the ALU's operands."""
        if self.form.kind is not Kind.ALU:
            return self.reads
        return [self.b] if self.mode in ADDRESSES else []


def bit_set(registers: Iterable[int]) -> int:
    bits = 0
    for register in registers:
        bits |= 1 << register
    return bits


def branch_targets(code: Sequence[Instruction]) -> dict[int, int]:
    """The jump target of each if, else and while, by index. Raises ValueError(problem, index) at bad nesting."""
    targets: dict[int, int] = {}
    opened: list[int] = []
    closes = {Kind.ELSE: (Kind.IF,), Kind.END: (Kind.IF, Kind.ELSE), Kind.WHILE: (Kind.LOOP,)}
    for index, instruction in enumerate(code):
        kind = instruction.form.kind
        if kind in closes:
            if not opened or code[opened[-1]].form.kind not in closes[kind]:
                raise ValueError(f"has no {closes[kind][0].name.lower()} to belong to", index)
            start = opened.pop()
            targets |= {index: start + 1} if kind is Kind.WHILE else {start: index}
        if kind in (Kind.IF, Kind.ELSE, Kind.LOOP):
            opened.append(index)
            if len(opened) > STACK_DEPTH:
                raise ValueError(f"is nested more than {STACK_DEPTH} deep", index)
        if kind is Kind.EXIT and (opened or index + 1 < len(code)):
            raise ValueError(
                *(("is never closed", opened[-1]) if index + 1 == len(code) else ("must come last", index))
            )
    if not code or code[-1].opcode is not Opcode.EXIT:
        raise ValueError("must be followed by exit", len(code) - 1)
    return targets


def pack(layout: dict[str, int], values: dict[str, int]) -> int:
    packed = 0
    for name, size in reversed(layout.items()):
        packed = packed << size | values[name] % (1 << size)
    return packed


def unpack(layout: dict[str, int], data: bytes) -> dict[str, int]:
    packed, values = int.from_bytes(data, "little"), {}
    for name, size in layout.items():
        packed, values[name] = divmod(packed, 1 << size)
    return values


def encode(instruction: Instruction, target: int | None = None) -> bytes:
    values = instruction._asdict()
    if target is not None:
        values["d"], values["c"] = divmod(HEADER_SLOTS + target, 1 << FIELD_BITS["c"])
    if instruction.opcode > EXTENDED:
        values["opcode"], values["c"] = EXTENDED, instruction.opcode - EXTENDED
    return pack(FIELD_BITS, values).to_bytes(INSTRUCTION_BYTES, "little")


def decode(word: bytes) -> Instruction:
    """Decodes an instruction, dropping a branch's target: the nesting gives it. Raises ValueError at a bad opcode."""
    values = unpack(FIELD_BITS, word)
    opcode = Opcode(values["opcode"] + values["c"] * (values["opcode"] == EXTENDED))
    registers = {name: values[name] for name in FORMS[opcode].operands}
    return Instruction(opcode, mode=Mode(values["mode"]), immediate=signed(values["immediate"]), **registers)


def signed(value: Integers) -> Integers:
    """The low 32 bits of `value`, as two's complement."""
    return cast(Integers, (value + (1 << 31)) % (1 << 32) - (1 << 31))
