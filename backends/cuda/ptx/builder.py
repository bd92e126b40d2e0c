"""Accumulates one kernel's PTX instructions, and allocates its virtual registers and labels."""

import re
from collections import Counter

from xdsl.dialects.builtin import bf16, f16, i1
from xdsl.ir import Attribute

# A register's prefix gives its class. B32 registers hold floats too, and hold a byte in their low bits.
B32, B16, B64, PRED = "%r", "%h", "%d", "%p"
REGISTER_TYPES = {PRED: "pred", B16: "b16", B32: "b32", B64: "b64"}
REGISTER = re.compile(r"%[rhdp]\d+")

# A register's name, or a literal.
Operand = str | int


def register_class(kind: Attribute) -> str:
    return PRED if kind == i1 else B16 if kind in (f16, bf16) else B32


def vector_operand(*operands: Operand) -> str:
    return "{" + ", ".join(map(str, operands)) + "}"


class PtxBuilder:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.counts = Counter[str]()
        # The register that each side-effect-free line defines, by the line's index.
        self.results: dict[int, str] = {}

    def register(self, prefix: str = B32) -> str:
        self.counts[prefix] += 1
        return f"{prefix}{self.counts[prefix] - 1}"

    def label(self) -> str:
        return self.register("$L")

    def bind_label(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def emit(self, opcode: str, *operands: Operand, guard: str = "") -> None:
        prefix = f"@{guard} " if guard else ""
        self.lines.append(f"    {prefix}{opcode} {', '.join(map(str, operands))}".rstrip() + ";")

    def emit_value(self, opcode: str, *operands: Operand, into: str = B32) -> str:
        """Emits a pure instruction, and returns its result: a new register of class `into`."""
        self.results[len(self.lines)] = result = self.register(into)
        self.emit(opcode, result, *operands)
        return result

    def live_lines(self) -> list[str]:
        """The lines after dead-code elimination, which drops such results as additions folded into addresses."""
        kept, used = [], set[str]()
        for number, line in reversed(list(enumerate(self.lines))):
            if number not in self.results or self.results[number] in used:
                used.update(REGISTER.findall(line))
                kept.append(line)
        return kept[::-1]

    def move(self, register: str, value: Operand) -> None:
        self.emit(f"mov.{REGISTER_TYPES[register[:2]]}", register, value)

    def in_register(self, value: Operand) -> str:
        """`value` in a register, for an instruction that takes no immediate."""
        return value if isinstance(value, str) and value.startswith("%") else self.emit_value("mov.b32", value)

    @property
    def declarations(self) -> list[str]:
        return [
            f"    .reg .{kind} {key}<{self.counts[key]}>;" for key, kind in REGISTER_TYPES.items() if self.counts[key]
        ]
