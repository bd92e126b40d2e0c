"""A model's graph in plain Python, with nothing of its file's encoding left in it."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from accy.frontends.graphs.tensors import ElementType
from accy.support.diagnostics import Error, Span
from accy.support.dtypes import Array


@dataclass(frozen=True)
class Node:
    op_type: str
    # An optional input or output that is left out is "".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Each value is a number, a string, an array, a Subgraph or a tuple, or None if no handler takes its kind.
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

    @property
    def subgraphs(self) -> list["Subgraph"]:
        return [each for each in self.attributes.values() if isinstance(each, Subgraph)]

    @property
    def reads(self) -> list[str]:
        """The node's inputs, and the tensors that its subgraphs capture."""
        return [*filter(None, self.inputs), *(name for each in self.subgraphs for name in each.captures)]

    def __str__(self) -> str:
        return f"{self.operator} {self.name!r}"


@dataclass(frozen=True)
class Subgraph:
    """A branch or a loop's body. It can read the tensors of the graphs around it."""

    inputs: tuple[str, ...]
    constants: dict[str, Array]
    # The nodes are in topological order.
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    @cached_property
    def captures(self) -> list[str]:
        own = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        reads = dict.fromkeys((*(name for node in self.nodes for name in node.reads), *self.outputs))
        return [name for name in reads if name not in own]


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
        return replace(self, nodes=live_nodes(self.nodes, self.outputs))


def live_nodes(nodes: Sequence[Node], outputs: Iterable[str]) -> tuple[Node, ...]:
    """Dead-code elimination: drops the nodes, and the outputs of nodes, that lead to none of `outputs`."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(replace(node, outputs=tuple(name if name in needed else "" for name in node.outputs)))
            needed.update(node.reads)
    return tuple(reversed(kept))


def topologically_sorted(nodes: Sequence[Node], path: Path) -> tuple[Node, ...]:
    """Kahn's algorithm. It takes the earliest node that is ready, so nodes that are in order stay as they are."""
    produced = {name for node in nodes for name in node.outputs}
    awaited = [produced.intersection(node.reads) for node in nodes]
    readers = defaultdict(list)
    for position, names in enumerate(awaited):
        for name in names:
            readers[name].append(position)
    ready, ordered = [position for position, names in enumerate(awaited) if not names], []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for name in node.outputs:
            for position in readers.pop(name, ()):
                awaited[position].remove(name)
                if not awaited[position]:
                    heapq.heappush(ready, position)
    if stuck := [node for node, names in zip(nodes, awaited, strict=True) if names]:
        raise Error(f"{path} has a cycle of nodes, on which {stuck[0]} depends")
    return tuple(ordered)
