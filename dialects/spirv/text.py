"""Disassembles a SPIR-V binary into the syntax that `spirv-as` reads."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from accy.dialects.spirv.isa import ENUMERATIONS, WORD, BuiltIn, Decoration, Instruction, Op, Storage, decode

RESULT_COLUMNS = 16
INTEGER_NAMES = {8: "uchar", 16: "ushort", 32: "uint"}


def disassemble(code: bytes) -> str:
    instructions = list(decode(code))
    names, lines = _names(instructions), ["; SPIR-V 1.5, for Vulkan 1.2"]
    for op, words in instructions:
        operands = list(_operands(op, words, names))
        result = operands.pop(op.operands.index("R")) + " =" if "R" in op.operands else ""
        lines += [""] * (op is Op.Function)
        lines.append(f"{result:>{RESULT_COLUMNS}} {' '.join([f'Op{op.name}', *operands])}")
    return "\n".join(lines) + "\n"


def _operands(op: Op, words: list[int], names: dict[int, str]) -> Iterator[str]:
    letters, position = op.operands, 0
    while position < len(words):
        letter, letters, word = letters[0], letters[1:] or letters, words[position]
        position += 1
        if letter in "TRI":
            yield f"%{names.get(word, word)}"
        elif letter == "S":
            yield f'"{(text := _string(words[position - 1 :]))}"'
            position += len(text) // 4
        elif letter != "N":
            yield ENUMERATIONS[letter][word]
        elif op is Op.Decorate and words[1] == Decoration.BuiltIn:
            yield BuiltIn(word).name
        else:
            yield _float(word) if op is Op.Constant and names[words[0]] == "float" else str(word)


def _string(words: list[int]) -> str:
    return np.array(words, WORD).tobytes().partition(b"\0")[0].decode()


def _float(bits: int) -> str:
    if np.isfinite(value := np.uint32(bits).view(np.float32)):
        return str(value)
    return f"{'-' * (bits >> 31)}0x1.{bits << 1 & 0xFF_FFFF:06x}p+128"


def _names(instructions: list[Instruction]) -> dict[int, str]:
    """Readable names by id. Variables and functions have an OpName, and types and constants are named by content."""
    names, taken = dict[int, str](), Counter[str]()
    for op, words in instructions:
        if name := _name(op, words, names):
            taken[name] += 1
            names[words[op is Op.Constant]] = name + f"__{taken[name]}" * (taken[name] > 1)
    return names


def _name(op: Op, words: list[int], names: dict[int, str]) -> str | None:
    match op:
        case Op.Name:
            return _string(words[1:])
        case Op.TypeInt:
            return INTEGER_NAMES[words[1]]
        case Op.TypeVoid | Op.TypeBool | Op.TypeFloat | Op.TypeFunction:
            return op.name.removeprefix("Type").lower()
        case Op.TypeVector | Op.TypeArray | Op.TypeRuntimeArray | Op.TypeStruct:
            return f"{names[words[1]]}_{op.name.removeprefix('Type').removeprefix('Runtime').lower()}"
        case Op.TypePointer:
            return f"{Storage(words[1]).name}_{names[words[2]]}"
        case Op.Constant if names[words[0]] == "float":
            return "float_" + _float(words[2]).translate(str.maketrans("-.", "n_", "+"))
        case Op.Constant:
            return f"uint_{words[2]}"
    return None
