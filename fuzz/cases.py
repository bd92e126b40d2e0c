"""A case as the check takes it, plain text and arrays, and how expression trees become one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from accy.fuzz.oracle import Array, Node, Type

STEM = "_last_failure"
LISTED_ELEMENTS = 24
LONGEST_INLINE = 120
AXIS_NAME = "batch"
UNDECLARED_I32 = (-(2**20), 2**20)
# Python's, from the loosest.
PRECEDENCE = {"<<": 1, ">>": 1, "+": 2, "-": 2, "*": 3, "@": 3, "negate": 4}
ATOM = 5


class NamedAxis(int):
    def __repr__(self) -> str:
        return f'"{AXIS_NAME}"'


class SpelledAsSum(int):
    def __repr__(self) -> str:
        return f"{self - 1} + 1"


@dataclass(frozen=True)
class Case:
    source: str
    # Those that the source loads from STEM.npz.
    constants: dict[str, Array]
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    operations: Counter[str] = field(default_factory=Counter)
    # Where it is saved, if it is.
    path: Path | None = None

    @property
    def statements(self) -> int:
        return sum(bool(line.partition("#")[0].strip()) for line in self.source.splitlines())

    @property
    def elements(self) -> int:
        """Of the largest array."""
        return max(array.size for arrays in (self.constants, self.inputs, self.outputs) for array in arrays.values())

    @property
    def key(self) -> tuple[str | bytes, ...]:
        return self.source, *(array.tobytes() for array in (*self.constants.values(), *self.inputs.values()))


@dataclass(frozen=True)
class Forest:
    outputs: Sequence[Node]
    # Written into the program, though nothing needs them.
    unused: Sequence[Node] = ()
    # Each name is this and a number.
    prefix: str = "v"

    def case(self) -> Case:
        writer = _Writer({*self.outputs, *self.unused}, self.prefix)
        for node in in_order([*self.unused, *self.outputs]):
            writer.write(node)
        outputs = {writer.texts[node][0]: np.array(node.array, node.type.value, order="C") for node in self.outputs}
        source = "\n".join([*writer.lines, f"output {', '.join(outputs)}\n"])
        return Case(source, writer.constants, writer.inputs, outputs, writer.operations)


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots` once, after its operands."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for operand in node.operands:
                visit(operand)
            ordered[node] = None

    for root in roots:
        visit(root)
    return list(ordered)


class _Writer:
    def __init__(self, roots: set[Node], prefix: str) -> None:
        self.roots, self.prefix = roots, prefix
        self.lines: list[str] = []
        self.constants: dict[str, Array] = {}
        self.inputs: dict[str, Array] = {}
        self.operations: Counter[str] = Counter()
        # How to refer to each node, and how tightly that text binds.
        self.texts: dict[Node, tuple[str, int]] = {}

    def write(self, node: Node) -> None:
        name = f"{self.prefix}{len(self.lines) + 1}"
        self.texts[node] = name, ATOM
        if node.operation == "literal":
            self.texts[node] = str(node.array), PRECEDENCE["negate"]
        elif node.operation == "input":
            self.inputs[name] = node.array.astype(node.type.value)
            implied = UNDECLARED_I32 if node.type is Type.I32 else node.type.limits
            bounds = "" if node.bounds == implied else f" in {list(node.proved)}"
            self.lines.append(f"input {name} : {_declared(node)}{bounds}")
        elif node.operation == "const":
            self.lines.append(f"const {name} : {_declared(node)} = {self._contents(name, node)}")
        else:
            self.operations[node.operation] += 1
            text, binding = self._expression(node)
            if node.inline and node not in self.roots and len(text) <= LONGEST_INLINE:
                self.texts[node] = text, binding
            else:
                self.lines.append(f"{name} = {text}")

    def _contents(self, name: str, node: Node) -> str:
        if node.array.size <= LISTED_ELEMENTS:
            return str(node.array.tolist())
        if (node.array == node.array.flat[0]).all():
            return str(node.array.flat[0].item())
        self.operations["load"] += 1
        self.constants[name] = node.array
        return f'load("{STEM}.npz", "{name}")'

    def _expression(self, node: Node) -> tuple[str, int]:
        name, arguments = node.operation, node.arguments
        if (binding := PRECEDENCE.get(name)) is None:
            keywords = (f"{keyword}={value!r}" for keyword, value in node.keywords.items())
            return f"{name}({', '.join([*map(self._argument, arguments), *keywords])})", ATOM
        if name == "negate":
            return f"-{self._argument(arguments[0], binding)}", binding
        return f"{self._argument(arguments[0], binding)} {name} {self._argument(arguments[1], binding + 1)}", binding

    def _argument(self, argument: Any, needed: int = 0) -> str:
        """With only the brackets that it needs, so that the parser's precedence is tested too."""
        text, binding = self.texts[argument] if isinstance(argument, Node) else (repr(argument), ATOM)
        return text if binding >= needed else f"({text})"


def _declared(node: Node) -> str:
    named = node.keywords.get("named_axis")
    sizes = (f"{AXIS_NAME}={size}" if axis == named else str(size) for axis, size in enumerate(node.shape))
    return f"{node.type!r}[{', '.join(sizes)}]"
