"""The instructions of one kernel as they are written, and the registers that they name."""

import re
from collections import Counter

from xdsl.dialects.builtin import bf16, f16, i1
from xdsl.ir import Attribute

# A register's prefix says what it holds. Words hold floats too, and a byte is the low bits of one.
WORD, HALF, WIDE, TRUTH = "%r", "%h", "%d", "%p"
DECLARED_AS = {TRUTH: "pred", HALF: "b16", WORD: "b32", WIDE: "b64"}
REGISTER = re.compile(r"%[rhdp]\d+")

# A register's name, or a literal.
Operand = str | int


def class_of(kind: Attribute) -> str:
    return TRUTH if kind == i1 else HALF if kind in (f16, bf16) else WORD


def listed(*operands: Operand) -> str:
    return "{" + ", ".join(map(str, operands)) + "}"


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.counts = Counter[str]()
        # By the number of a line that does nothing else: the register that it sets.
        self.results: dict[int, str] = {}

    def register(self, prefix: str = WORD) -> str:
        self.counts[prefix] += 1
        return f"{prefix}{self.counts[prefix] - 1}"

    def label(self) -> str:
        return self.register("$L")

    def place(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def do(self, opcode: str, *operands: Operand, when: str = "") -> None:
        guard = f"@{when} " if when else ""
        self.lines.append(f"    {guard}{opcode} {', '.join(map(str, operands))}".rstrip() + ";")

    def get(self, opcode: str, *operands: Operand, into: str = WORD) -> str:
        """The result, in a new register of that class."""
        self.results[len(self.lines)] = result = self.register(into)
        self.do(opcode, result, *operands)
        return result

    def live_lines(self) -> list[str]:
        """Without the results that nothing uses, such as the sums that became parts of addresses."""
        kept, used = [], set[str]()
        for number, line in reversed(list(enumerate(self.lines))):
            if number not in self.results or self.results[number] in used:
                used.update(REGISTER.findall(line))
                kept.append(line)
        return kept[::-1]

    def move(self, register: str, value: Operand) -> None:
        self.do(f"mov.{DECLARED_AS[register[:2]]}", register, value)

    def held(self, value: Operand) -> str:
        """In a register, for an instruction that takes no literal."""
        return value if isinstance(value, str) and value.startswith("%") else self.get("mov.b32", value)

    @property
    def declarations(self) -> list[str]:
        return [f"    .reg .{kind} {key}<{self.counts[key]}>;" for key, kind in DECLARED_AS.items() if self.counts[key]]
