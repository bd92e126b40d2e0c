"""A model's graph in plain Python, with no protobuf left in it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from accy.support.diagnostics import Span
from accy.support.dtypes import Array


@dataclass(frozen=True)
class Node:
    op_type: str
    # An optional one that is left out is "".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Numbers, strings, tuples of those, and arrays.
    attributes: dict[str, Any]
    # Its first output's, if the file gives it none.
    name: str
    # Its place in the file, from 1.
    number: int
    domain: str = ""
    # Of its domain, as the model or the local function around it imports it; 0 if neither does.
    opset: int = 0

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    def __str__(self) -> str:
        return f"{self.operator} {self.name!r}"


@dataclass(frozen=True)
class Declared:
    """An input. A size is a number or a symbolic dimension's name. There is no shape if the rank is unknown."""

    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Graph:
    path: Path
    inputs: dict[str, Declared]
    # The initializers, and the tensors of Constant nodes.
    constants: dict[str, Array]
    # Each comes after those that it reads.
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    data_files: tuple[Path, ...] = ()
    # Inputs that have an initializer, which stands in unless they are given.
    defaulted: dict[str, Declared] = field(default_factory=dict)

    def span(self, node: Node | None = None) -> Span:
        """A node's number is its line."""
        line = node.number if node else 0
        return Span(str(self.path), line, 1, line, 1)

    def with_outputs(self, names: Iterable[str]) -> "Graph":
        return replace(self, outputs=tuple(dict.fromkeys((*self.outputs, *names))))

    def with_inputs(self, names: Collection[str]) -> "Graph":
        """With no initializer standing in for those."""
        return replace(
            self,
            inputs=self.inputs | {name: each for name, each in self.defaulted.items() if name in names},
            constants={name: array for name, array in self.constants.items() if name not in names},
            defaulted={name: each for name, each in self.defaulted.items() if name not in names},
        )

    def pruned(self) -> "Graph":
        """Without the nodes, and the outputs of nodes, that lead to no output."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(replace(node, outputs=tuple(name if name in needed else "" for name in node.outputs)))
                needed.update(filter(None, node.inputs))
        return replace(self, nodes=tuple(reversed(kept)))
