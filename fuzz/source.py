"""Writes expression trees as `.tiny` text."""

from collections import Counter
from collections.abc import Sequence
from typing import cast

from accy.fuzz.floats import RELATIONS
from accy.fuzz.trees import Array, Node, Type, post_order

STEM = "_last_failure"
LISTED_ELEMENTS = 24
LONGEST_INLINE = 120
AXIS_NAME = "batch"
UNDECLARED_I32 = (-(2**20), 2**20)
# Python's operator precedence, from the loosest.
PRECEDENCE = dict.fromkeys(RELATIONS, 0) | {"<<": 1, ">>": 1, "+": 2, "-": 2, "*": 3, "/": 3, "@": 3, "negate": 4}
ATOM = 5


class NamedAxis(int):
    def __repr__(self) -> str:
        return f'"{AXIS_NAME}"'


class SpelledAsSum(int):
    def __repr__(self) -> str:
        return f"{self - 1} + 1"


class Writer:
    def __init__(self, outputs: Sequence[Node], unused: Sequence[Node], prefix: str) -> None:
        self.roots, self.prefix = {*outputs, *unused}, prefix
        self.lines: list[str] = []
        self.constants: dict[str, Array] = {}
        self.operations: Counter[str] = Counter()
        # How to refer to each node, and how tightly that text binds.
        self.texts: dict[Node, tuple[str, int]] = {}
        for node in post_order([*unused, *outputs]):
            self._write(node)
        self.text = "\n".join([*self.lines, f"output {', '.join(map(self.name, outputs))}\n"])

    def name(self, node: Node) -> str:
        return self.texts[node][0]

    def _write(self, node: Node) -> None:
        name = f"{self.prefix}{len(self.lines) + 1}"
        self.texts[node] = name, ATOM
        if node.operation == "literal":
            self.texts[node] = str(node.array), PRECEDENCE["negate"]
        elif node.operation == "input":
            implied = node.band or node.bounds == (UNDECLARED_I32 if node.type is Type.I32 else node.type.limits)
            bounds = "" if implied else f" in {list(node.proved)}"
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
        if (node.array == node.array.flat[0]).all() and not node.band:
            return str(node.array.flat[0].item())
        self.operations["load"] += 1
        self.constants[name] = node.array
        return f'load("{STEM}.npz", "{name}")'

    def _expression(self, node: Node) -> tuple[str, int]:
        name, arguments = node.operation, node.arguments
        if name == "[]":
            indices = ", ".join(map(_index, cast(tuple[object, ...], arguments[1])))
            return f"{self._argument(arguments[0], ATOM)}[{indices}]", ATOM
        if (binding := PRECEDENCE.get(name)) is None:
            given = ", ".join(map(self._argument, arguments))
            keywords = (f"{keyword}={value!r}" for keyword, value in node.keywords.items())
            return f"{name}({', '.join([f'[{given}]' if name == 'concat' else given, *keywords])})", ATOM
        if name == "negate":
            return f"-{self._argument(arguments[0], binding)}", binding
        return (
            f"{self._argument(arguments[0], max(binding, 1))} {name} {self._argument(arguments[1], binding + 1)}",
            binding,
        )

    def _argument(self, argument: object, needed: int = 0) -> str:
        """An argument's text, with only the brackets that it needs, so that the parser's precedence is tested too."""
        text, binding = self.texts[argument] if isinstance(argument, Node) else (repr(argument), ATOM)
        return text if binding >= needed else f"({text})"


def _index(item: object) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else repr(item)
    return ":".join("" if part is None else repr(part) for part in (item.start, item.stop, item.step)).removesuffix(":")


def _declared(node: Node) -> str:
    named = node.keywords.get("named_axis")
    sizes = (f"{AXIS_NAME}={size}" if axis == named else str(size) for axis, size in enumerate(node.shape))
    return f"{node.type!r}[{', '.join(sizes)}]"
