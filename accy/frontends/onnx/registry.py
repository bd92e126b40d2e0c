"""The registries of the handler that translates each operator, and of the graph rewrites that run first."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from accy.frontends.onnx.graph import Graph, Node
from accy.frontends.onnx.schemas import attribute_errors, is_of_kind, version_error
from accy.frontends.onnx.tensors import Tensor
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
    """An operator's translator, which takes a NodeBuilder, the node's inputs by position and its attributes by name.

    The signature says what is implemented: a node with any other attribute is refused.
    """

    function: Function
    signature: inspect.Signature

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {name: each for name, each in self.signature.parameters.items() if each.kind is each.KEYWORD_ONLY}

    def errors(self, node: Node) -> Iterator[str]:
        (_, *parameters), attributes = self.signature.parameters.values(), self.attributes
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


# The handler of each operator's current version, by domain and type.
HANDLERS: dict[tuple[str, str], Handler] = {}
# The handlers of older versions: by domain and type, and then by the first opset that they do not cover.
OLDER_HANDLERS: dict[tuple[str, str], dict[int, Handler]] = {}
REWRITES: list[Rewrite] = []


def handler_for(domain: str, op_type: str, opset: int) -> Handler:
    older = OLDER_HANDLERS.get((domain, op_type), {})
    ends = [end for end in older if opset < end]
    return older[min(ends)] if ends else HANDLERS[domain, op_type]


def node_errors(node: Node) -> list[str]:
    """The errors in a node that can be found without its operands."""
    if (node.domain, node.op_type) not in HANDLERS:
        return ["is not a supported operator"]
    if message := version_error(node):
        return [message]
    return [*handler_for(node.domain, node.op_type, node.opset).errors(node)] or [*attribute_errors(node)]


def handles(*op_types: str, domain: str = "", before: int | None = None) -> Callable[[F], F]:
    """Registers a handler. With `before`, it covers the opsets below that one, down to where an older handler ends."""

    def register(function: F) -> F:
        handler = Handler(function, inspect.signature(function))
        for op_type in op_types:
            if before is None:
                HANDLERS[domain, op_type] = handler
            else:
                OLDER_HANDLERS.setdefault((domain, op_type), {})[before] = handler
        return function

    return register


def rewrites(rewrite: Rewrite) -> Rewrite:
    """Registers a rewrite from a pruned graph to one with the same outputs. Nodes that it leaves unused are dropped."""
    REWRITES.append(rewrite)
    return rewrite
