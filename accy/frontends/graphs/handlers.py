"""A handler: the function that translates one operator."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from accy.frontends.graphs.graph import Node
from accy.frontends.graphs.tensors import Tensor

Function = Callable[..., Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Function)
# An attribute that is a list, and may be left out.
Numbers = Sequence[int] | None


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

    def errors(self, node: Node, noun: str = "attribute") -> Iterator[str]:
        """How the node does not fit the signature. `noun` is the format's word for an attribute."""
        (_, *parameters), attributes = self.signature.parameters.values(), self.attributes
        for name, value in node.attributes.items():
            if name not in attributes or value is None:
                yield f"has the {noun} {name!r}, which is not supported"
        for name, each in attributes.items():
            if each.default is each.empty and name not in node.attributes:
                yield f"needs the {noun} {name!r}"
        inputs = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        for each, name in zip(inputs, (*node.inputs, *[""] * len(inputs)), strict=False):
            if each.default is each.empty and not name:
                yield f"needs the input {each.name!r}"
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            if not all(node.inputs):
                yield "has an input with no name"
        elif len(node.inputs) > len(inputs):
            yield f"has {len(node.inputs)} inputs, and takes at most {len(inputs)}"
