"""The registries of the handler that translates each operator, and of the graph rewrites that run first."""

import inspect
from collections.abc import Callable, Iterator

from accy.frontends.graphs.graph import Graph, Node
from accy.frontends.graphs.handlers import F, Handler, Numbers
from accy.frontends.onnx.schemas import attribute_errors, is_of_kind, version_error
from accy.support.dtypes import Shape

Rewrite = Callable[[Graph], Graph]
MICROSOFT = "com.microsoft"
# The domain of the operators that only rewrites make.
OWN = "accy"
# ONNX's name for the kind of attribute that each annotation takes. Other domains have no schema to say so.
ANNOTATIONS = {int: "INT", int | None: "INT", float: "FLOAT", str: "STRING", Numbers: "INTS", Shape: "INTS"}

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
    handler = handler_for(node.domain, node.op_type, node.opset)
    return [*handler.errors(node), *_kind_errors(handler, node)] or [*attribute_errors(node)]


def _kind_errors(handler: Handler, node: Node) -> Iterator[str]:
    for name, parameter in handler.attributes.items():
        value, kind = node.attributes.get(name), ANNOTATIONS.get(parameter.annotation)
        if kind and value is not None and not is_of_kind(value, kind):
            yield f"needs its attribute {name!r} to be of type {kind}"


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
