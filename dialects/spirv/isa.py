"""Opcodes, their operands and the enumerations, under the names that the SPIR-V specification gives them."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

MAGIC = 0x0723_0203
VERSION = 0x0001_0500
HEADER_WORDS = 5
WORD = np.dtype("<u4")


class Op(IntEnum):
    """An opcode, with the kinds of its operands.

    `operands` has a letter for each, of which the last repeats: the result's Type, the Result, an Id, a Number, a
    String, or one of ENUMERATIONS.
    """

    operands: str

    def __new__(cls, number: int, operands: str = "TRI") -> Self:
        member = int.__new__(cls, number)
        member._value_, member.operands = number, operands
        return member

    Name = 5, "IS"
    ExtInstImport = 11, "RS"
    ExtInst = 12, "TRIgI"
    MemoryModel = 14, "am"
    EntryPoint = 15, "eISI"
    ExecutionMode = 16, "IxN"
    Capability = 17, "c"
    TypeVoid = 19, "R"
    TypeBool = 20, "R"
    TypeInt = 21, "RN"
    TypeFloat = 22, "RN"
    TypeVector = 23, "RIN"
    TypeArray = 28, "RI"
    TypeRuntimeArray = 29, "RI"
    TypeStruct = 30, "RI"
    TypePointer = 32, "RsI"
    TypeFunction = 33, "RI"
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43, "TRN"
    Function = 54, "TRnI"
    FunctionEnd = 56, ""
    Variable = 59, "TRs"
    Load = 61
    Store = 62, "I"
    AccessChain = 65
    Decorate = 71, "IdN"
    MemberDecorate = 72, "INdN"
    CompositeConstruct = 80
    CompositeExtract = 81, "TRIN"
    ConvertFToS = 110
    ConvertSToF = 111
    UConvert = 113
    Bitcast = 124
    IAdd = 128
    FAdd = 129
    ISub = 130
    FSub = 131
    IMul = 132
    FMul = 133
    UDiv = 134
    FDiv = 136
    UMod = 137
    LogicalOr = 166
    LogicalAnd = 167
    Select = 169
    IEqual = 170
    INotEqual = 171
    SGreaterThan = 173
    SGreaterThanEqual = 175
    SLessThan = 177
    SLessThanEqual = 179
    FOrdEqual = 180
    FUnordNotEqual = 183
    FOrdLessThan = 184
    FOrdGreaterThan = 186
    FOrdLessThanEqual = 188
    FOrdGreaterThanEqual = 190
    ShiftRightLogical = 194
    ShiftRightArithmetic = 195
    ShiftLeftLogical = 196
    BitwiseOr = 197
    BitwiseXor = 198
    BitwiseAnd = 199
    ControlBarrier = 224, "I"
    AtomicAnd = 240
    AtomicOr = 241
    Phi = 245
    LoopMerge = 246, "IIn"
    SelectionMerge = 247, "In"
    Label = 248, "R"
    Branch = 249, "I"
    BranchConditional = 250, "I"
    Return = 253, ""


class Glsl(IntEnum):
    """Instructions of the GLSL.std.450 set."""

    SAbs = 5
    Sqrt = 31
    SMin = 39
    SMax = 42


class Capability(IntEnum):
    Shader = 1
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    DenormPreserve = 4464
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467


class Mode(IntEnum):
    LocalSize = 17
    DenormPreserve = 4459
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class Storage(IntEnum):
    Input = 1
    Workgroup = 4
    StorageBuffer = 12


class Decoration(IntEnum):
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Aliased = 20
    Coherent = 23
    NonWritable = 24
    Binding = 33
    DescriptorSet = 34
    Offset = 35
    NoContraction = 42


class BuiltIn(IntEnum):
    WorkgroupId = 26
    LocalInvocationId = 27


LOGICAL, GLSL450, GL_COMPUTE, NO_HINT = 0, 1, 5, 0
WORKGROUP_SCOPE = 2
ACQUIRE_RELEASE, UNIFORM_MEMORY, WORKGROUP_MEMORY = 0x8, 0x40, 0x100
# The controls that make floats follow IEEE 754. Each is both a capability and an execution mode.
FLOAT_CONTROLS = ("SignedZeroInfNanPreserve", "RoundingModeRTE", "DenormPreserve")
ENUMERATIONS: dict[str, dict[int, str]] = {
    "a": {LOGICAL: "Logical"},
    "m": {GLSL450: "GLSL450"},
    "e": {GL_COMPUTE: "GLCompute"},
    "n": {NO_HINT: "None"},
    **{
        letter: {member.value: member.name for member in kind}
        for letter, kind in zip("gcxsd", (Glsl, Capability, Mode, Storage, Decoration), strict=True)
    },
}


class Instruction(NamedTuple):
    op: Op
    words: list[int]


def encode(instructions: Iterable[Instruction], id_bound: int) -> bytes:
    words = [MAGIC, VERSION, 0, id_bound, 0]
    for op, operands in instructions:
        words.append(len(operands) + 1 << 16 | op)
        words += operands
    return np.array(words, WORD).tobytes()


def decode(code: bytes) -> Iterator[Instruction]:
    words, start = np.frombuffer(code, WORD).tolist(), HEADER_WORDS
    while start < len(words):
        end = start + max(1, words[start] >> 16)
        yield Instruction(Op(words[start] & 0xFFFF), words[start + 1 : end])
        start = end


def id_bound(code: bytes) -> int:
    return int(np.frombuffer(code, WORD)[3])


def string_words(text: str) -> list[int]:
    data = text.encode()
    words: list[int] = np.frombuffer(data + bytes(4 - len(data) % 4), WORD).tolist()
    return words
