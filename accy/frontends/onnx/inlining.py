"""Expands the calls of a model's local functions.

onnx's own inliner will not do: it drops the defaults of a function's attributes, skips a function whose opset is not
the model's, and in onnx 1.19 crashes on recursion.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto

from accy.frontends.onnx.schemas import since_version
from accy.support import limits
from accy.support.diagnostics import Error

# Calls multiply, so a small file can stand for any number of nodes.
MAX_INLINED_NODES = 1 << 18

# A function's domain, name and overload.
Key = tuple[str, str, str]


class Inlined(NamedTuple):
    """A node with its tensors' names in the whole graph, and with references to a function's attributes resolved."""

    op_type: str
    domain: str
    opset: int
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, "AttributeProto | InlinedGraph"]


class InlinedGraph(NamedTuple):
    """A subgraph, with its tensors' names in the whole graph."""

    inputs: tuple[str, ...]
    initializers: dict[str, TensorProto]
    nodes: list[Inlined]
    outputs: tuple[str, ...]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for each in node.attribute:
            if each.type == AttributeProto.GRAPH:
                yield from nested_nodes(each.g.node)


def inlined_nodes(model: ModelProto, path: Path) -> list[Inlined]:
    # Files from before IR version 3 have no opsets.
    opsets = _opsets(model.opset_import) or {"": 1}
    nodes = list(_Inliner(model, path).expanded(model.graph.node, _Scope(opsets)))
    for node in nodes:
        # ONNX forbids this, and runtimes disagree on which opset wins.
        versions = {since_version(node.domain, node.op_type, each) for each in (node.opset, opsets.get(node.domain, 0))}
        if len(versions - {None}) > 1:
            raise Error(
                f"a function of {path} has {node.op_type} of opset {node.opset}, "
                f"which is not that of the model's opset {opsets[node.domain]}"
            )
    return nodes


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


@dataclass(frozen=True)
class _Scope:
    """The model's graph, or the body of one call."""

    opsets: Mapping[str, int]
    callers: tuple[Key, ...] = ()
    prefix: str = ""
    # The graph's name for each of the body's tensors.
    tensors: dict[str, str] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto | InlinedGraph] = field(default_factory=dict)


class _Inliner:
    def __init__(self, model: ModelProto, path: Path) -> None:
        graph, self.path, self.count = model.graph, path, 0
        self.functions = {(_domain(each.domain), each.name, each.overload): each for each in model.functions}
        if len(self.functions) < len(model.functions):
            raise Error(f"{path} defines a function twice")
        self.used_names = {each.name for each in (*graph.input, *graph.output, *graph.initializer)}
        self.used_names.update(name for node in nested_nodes(graph.node) for name in (*node.input, *node.output))

    def expanded(self, protos: Iterable[NodeProto], scope: _Scope) -> Iterator[Inlined]:
        for proto in protos:
            node = self._bound(proto, scope)
            if function := self.functions.get(key := (node.domain, node.op_type, proto.overload)):
                yield from self._body(node, function, key, scope)
            else:
                yield node

    def _bound(self, proto: NodeProto, scope: _Scope) -> Inlined:
        attributes: dict[str, AttributeProto | InlinedGraph] = {}
        for each in proto.attribute:
            if not (scope.callers and each.ref_attr_name):
                attributes[each.name] = self._graph(each.g, scope) if each.type == AttributeProto.GRAPH else each
            elif each.ref_attr_name in scope.attributes:
                attributes[each.name] = scope.attributes[each.ref_attr_name]
        inputs, outputs = (tuple(self._tensor(name, scope) for name in names) for names in (proto.input, proto.output))
        name = scope.prefix + proto.name if proto.name else next(filter(None, outputs), "")
        domain = _domain(proto.domain)
        return Inlined(proto.op_type, domain, scope.opsets.get(domain, 0), name, inputs, outputs, attributes)

    def _graph(self, proto: GraphProto, scope: _Scope) -> InlinedGraph:
        inputs, outputs = (
            tuple(self._tensor(each.name, scope) for each in values) for values in (proto.input, proto.output)
        )
        initializers = {self._tensor(each.name, scope): each for each in proto.initializer}
        return InlinedGraph(inputs, initializers, list(self.expanded(proto.node, scope)), outputs)

    def _tensor(self, name: str, scope: _Scope) -> str:
        if not (name and scope.callers):
            return name
        if name not in scope.tensors:
            fresh = scope.prefix + name
            while fresh in self.used_names:
                fresh = f"{fresh}_{len(self.used_names)}"
            self.used_names.add(fresh)
            scope.tensors[name] = fresh
        return scope.tensors[name]

    def _body(self, call: Inlined, function: FunctionProto, key: Key, outer: _Scope) -> Iterator[Inlined]:
        subject = f"the function {function.name!r} of {self.path}"
        self.count += len(function.node)
        if key in outer.callers:
            raise Error(f"{subject} calls itself")
        if len(outer.callers) >= limits.NESTING:
            raise Error(f"{subject} is called more than {limits.NESTING} calls deep")
        if self.count > MAX_INLINED_NODES:
            raise Error(f"the functions of {self.path} expand to more than {MAX_INLINED_NODES:,} nodes")
        if assigned := set(function.input).intersection(name for node in function.node for name in node.output):
            raise Error(f"{subject} assigns to its input {min(assigned)!r}")
        for role, actuals, formals in (
            ("inputs", call.inputs, function.input),
            ("outputs", call.outputs, function.output),
        ):
            if len(actuals) > len(formals):
                raise Error(f"{subject} has {len(formals)} {role}, but the call {call.name!r} has {len(actuals)}")
        results = [(formal, actual) for formal, actual in zip(function.output, call.outputs, strict=False) if actual]
        # An input that the call leaves out is left out wherever the body reads it.
        tensors = (
            dict(results) | dict.fromkeys(function.input, "") | dict(zip(function.input, call.inputs, strict=False))
        )
        scope = _Scope(
            {**outer.opsets, **_opsets(function.opset_import)},
            (*outer.callers, key),
            f"{call.name}/",
            tensors,
            {each.name: each for each in function.attribute_proto} | call.attributes,
        )
        yield from self.expanded(function.node, scope)
        for formal, actual in results:
            if tensors[formal] != actual:
                yield Inlined("Identity", "", outer.opsets.get("", 1), actual, (tensors[formal],), (actual,), {})
