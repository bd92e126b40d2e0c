"""A model's graph in plain Python, with nothing of its file's encoding left in it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accy.frontends.graphs.tensors import ElementType
from accy.support.diagnostics import Span
from accy.support.dtypes import Array


@dataclass(frozen=True)
class Node:
    op_type: str
    # An optional input or output that is left out is "".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Each value is a number, a string, a tuple of numbers or an array, or None if no handler takes its kind.
    attributes: dict[str, Any]
    # A node that the file does not name has the name of its first output.
    name: str
    # The node's position in the file, from 1.
    number: int
    # ONNX's domain of the operator, and the version of it that the model, or the local function around the node,
    # imports; 0 if neither does.
    domain: str = ""
    opset: int = 0

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    def __str__(self) -> str:
        return f"{self.operator} {self.name!r}"


@dataclass(frozen=True)
class InputType:
    """An input's declared type. A size is a number or a symbolic dimension's name. An unknown rank has no shape."""

    dtype: ElementType
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Graph:
    path: Path
    inputs: dict[str, InputType]
    constants: dict[str, Array]
    # The nodes are in topological order.
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    data_files: tuple[Path, ...] = ()
    # Inputs that have an initializer, which stands in unless they are given.
    defaulted: dict[str, InputType] = field(default_factory=dict)
    # The size that a symbolic dimension has unless it is set, or an input gives it another.
    default_sizes: dict[str, int] = field(default_factory=dict)

    def span(self, node: Node | None = None) -> Span:
        """The source location of a node, whose number serves as its line."""
        line = node.number if node else 0
        return Span(str(self.path), line, 1, line, 1)

    def with_outputs(self, names: Iterable[str]) -> "Graph":
        return replace(self, outputs=tuple(dict.fromkeys((*self.outputs, *names))))

    def with_inputs(self, names: Collection[str]) -> "Graph":
        """The graph with the named defaulted inputs made ordinary ones, without their initializers."""
        return replace(
            self,
            inputs=self.inputs | {name: each for name, each in self.defaulted.items() if name in names},
            constants={name: array for name, array in self.constants.items() if name not in names},
            defaulted={name: each for name, each in self.defaulted.items() if name not in names},
        )

    def pruned(self) -> "Graph":
        """Dead-code elimination: drops the nodes, and the outputs of nodes, that lead to no output of the graph."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(replace(node, outputs=tuple(name if name in needed else "" for name in node.outputs)))
                needed.update(filter(None, node.inputs))
        return replace(self, nodes=tuple(reversed(kept)))
