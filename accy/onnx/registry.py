"""Which function translates each operator, and the rewrites of a graph that come before that."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from accy.onnx.graph import Graph, Node
from accy.onnx.schemas import attribute_objections, is_of_kind
from accy.onnx.tensors import Tensor
from accy.support.dtypes import Shape

Function = Callable[..., Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Function)
Rewrite = Callable[[Graph], Graph]
# An attribute that is a list, and may be left out.
Numbers = Sequence[int] | None
MICROSOFT = "com.microsoft"
# The domain of the operators that only rewrites make.
OWN = "accy"
# ONNX's name for the kind of attribute that each annotation takes. Other domains have no schema to say so.
ANNOTATIONS = {int: "INT", int | None: "INT", float: "FLOAT", str: "STRING", Numbers: "INTS", Shape: "INTS"}


@dataclass(frozen=True)
class Handler:
    """Its function takes a NodeBuilder, then the node's inputs by position and its attributes by keyword.

    The signature says what is implemented: a node with any other attribute is refused.
    """

    function: Function
    signature: inspect.Signature

    def objections(self, node: Node) -> Iterator[str]:
        _, *parameters = self.signature.parameters.values()
        attributes = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        for name, value in node.attributes.items():
            if name not in attributes or value is None:
                yield f"has the attribute {name!r}, which is not supported"
            elif (kind := ANNOTATIONS.get(attributes[name].annotation)) and not is_of_kind(value, kind):
                yield f"needs its attribute {name!r} to be of type {kind}"
        for name, each in attributes.items():
            if each.default is each.empty and name not in node.attributes:
                yield f"needs the attribute {name!r}"
        inputs = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        for each, name in zip(inputs, (*node.inputs, *[""] * len(inputs)), strict=False):
            if each.default is each.empty and not name:
                yield f"needs the input {each.name!r}"
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            if not all(node.inputs):
                yield "has an input with no name"
        elif len(node.inputs) > len(inputs):
            yield f"has {len(node.inputs)} inputs, and takes at most {len(inputs)}"


# By domain and type.
HANDLERS: dict[tuple[str, str], Handler] = {}
REWRITES: list[Rewrite] = []


def objections(node: Node, graph: Graph) -> list[str]:
    """What is wrong with a node, whatever its operands are."""
    if (handler := HANDLERS.get((node.domain, node.op_type))) is None:
        return ["is not a supported operator"]
    return [*handler.objections(node)] or [*attribute_objections(node, graph.opset_of(node))]


def handles(*op_types: str, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        for op_type in op_types:
            HANDLERS[domain, op_type] = Handler(function, inspect.signature(function))
        return function

    return register


def rewrites(rewrite: Rewrite) -> Rewrite:
    """It gets a pruned graph, and gives one with the same outputs. Nodes that it leaves unused are dropped."""
    REWRITES.append(rewrite)
    return rewrite
