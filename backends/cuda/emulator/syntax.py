"""The PTX parser: splits a module into entries, and those into instructions whose operands are still text."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from accy.backends.cuda.emulator.faults import Fault
from accy.support.diagnostics import CheckError

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
TOP_LEVEL = re.compile(
    r"""\s*(?:
        \.target\s+sm_(?P<sm>\d+)(?P<exact>a?)\b
      | \.extern\s+\.shared\s+(?:\.align\s+\d+\s+)?\.b8\s+(?P<shared>[\w$]+)\[\]\s*;
      | (?:\.visible\s+)?\.entry\s+(?P<entry>[\w$]+)\s*\((?P<parameters>[^)]*)\)(?P<directives>[^{]*)\{
      | \.version\s+\d+\.\d+ | \.address_size\s+64 | \.file[^\n]* | \.section\s+\.debug_\w+\s*\{[^}]*\}
    )""",
    re.X,
)
PARAMETER = re.compile(
    r"\s*\.param\s+(?:\.align\s+64\s+\.b8\s+(?P<map>[\w$]+)\[128\]"
    r"|\.[usb](?P<bits>32|64)\s+(?:\.ptr\s+(?:\.global\s+)?\.align\s+\d+\s+)?(?P<name>[\w$]+))\s*"
)
DIRECTIVE = re.compile(
    r"\.(maxntid|reqntid|minnctapersm|maxnreg|reqnctapercluster)\s+(\d+)(?:\s*,\s*1\b)*|\.explicitcluster"
)
STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|\.loc\s[^\n]*|(?:@(!?[\w$%]+)\s+)?([\w.:]+)\s*([^;]*);)")
OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,\s][^,]*")
REGISTERS = re.compile(r"\.(pred|[busf](?:16|32|64))\s+(.*)", re.S)
TENSOR_MAP_BYTES = 128


@dataclass
class Scope:
    """The labels and registers that a pair of braces declares. A predicate is one bit wide."""

    outer: "Scope | None" = None
    labels: dict[str, int] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)
    # `%r<N>`: the width and N.
    families: dict[str, tuple[int, int]] = field(default_factory=dict)
    slots: dict[str, int] = field(default_factory=dict)

    def width(self, name: str) -> int | None:
        stem = name.rstrip("0123456789")
        if stem != name and stem in self.families and int(name[len(stem) :]) < self.families[stem][1]:
            return self.families[stem][0]
        return self.widths.get(name)


class Instruction(NamedTuple):
    line: int
    guard: str | None
    opcode: str
    operands: list[str]
    scope: Scope

    def __str__(self) -> str:
        operands = (text if len(text) < 80 else text[:30] + "...}" for text in self.operands)
        guard = f"@{self.guard} " if self.guard else ""
        return f"line {self.line}: {guard}{self.opcode} {', '.join(operands)}".rstrip()


class Parameter(NamedTuple):
    name: str
    size: int


class Entry(NamedTuple):
    name: str
    parameters: list[Parameter]
    directives: dict[str, int]
    instructions: list[Instruction]


@dataclass
class ParsedModule:
    sm: int = 0
    # True for a target such as sm_90a, which no later GPU runs.
    arch_specific: bool = False
    shared_names: set[str] = field(default_factory=set)
    entries: list[Entry] = field(default_factory=list)


def parse(ptx: str) -> ParsedModule:
    ptx = COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), ptx).rstrip()
    text, position = ParsedModule(), 0
    while position < len(ptx):
        if not (found := TOP_LEVEL.match(ptx, position)):
            raise _unreadable(ptx, position)
        position = found.end()
        if found["sm"]:
            text.sm, text.arch_specific = int(found["sm"]), bool(found["exact"])
        elif found["shared"]:
            text.shared_names.add(found["shared"])
        elif found["entry"]:
            parameters = [PARAMETER.fullmatch(one) for one in found["parameters"].split(",") if one.strip()]
            if not all(parameters):
                raise _unreadable(ptx, found.start("parameters"))
            if DIRECTIVE.sub("", found["directives"]).strip():
                raise _unreadable(ptx, found.start("directives"))
            directives = {name: int(value) for name, value in DIRECTIVE.findall(found["directives"]) if name}
            instructions, position = _body(ptx, position)
            text.entries.append(
                Entry(found["entry"], [_parameter(one) for one in parameters if one], directives, instructions)
            )
    return text


def _parameter(found: re.Match[str]) -> Parameter:
    if found["map"]:
        return Parameter(found["map"], TENSOR_MAP_BYTES)
    return Parameter(found["name"], int(found["bits"]) // 8)


def _body(ptx: str, position: int) -> tuple[list[Instruction], int]:
    instructions: list[Instruction] = []
    scope: Scope | None = Scope()
    line, counted = 1, 0
    while scope:
        if not (found := STATEMENT.match(ptx, position)):
            raise _unreadable(ptx, position)
        brace, label, guard, opcode, rest = found.groups()
        if brace:
            scope = Scope(scope) if brace == "{" else scope.outer
        elif label:
            scope.labels[label] = len(instructions)
        elif opcode == ".reg":
            if not (declared := REGISTERS.fullmatch(rest)):
                raise _unreadable(ptx, position)
            _declare(scope, 1 if declared[1] == "pred" else int(declared[1][1:]), declared[2])
        elif opcode and opcode != ".pragma":
            line += ptx.count("\n", counted, found.start(4))
            counted = found.start(4)
            instructions.append(Instruction(line, guard, opcode, [one.strip() for one in OPERAND.findall(rest)], scope))
        position = found.end()
    return instructions, position


def _declare(scope: Scope, width: int, names: str) -> None:
    for name in names.split(","):
        stem, _, count = name.strip().partition("<")
        if count:
            scope.families[stem] = width, int(count.rstrip(">"))
        else:
            scope.widths[stem] = width


def _unreadable(ptx: str, position: int) -> CheckError:
    rest = ptx[position:].lstrip()
    line = ptx.count("\n", 0, len(ptx) - len(rest)) + 1
    quoted = rest.partition("\n")[0] or "the end of the text"
    return Fault("unknown instruction", "the emulator cannot read this").at(f"line {line}: {quoted}")
