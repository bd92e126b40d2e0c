"""The walk over a graph that makes a `tiny` module of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.locations import location, suggest_name
from accy.dialects.tiny.base import require
from accy.dialects.tiny.builder import Builder
from accy.onnx.building import NodeBuilder, NotKnown, carrier
from accy.onnx.graph import Graph, Node
from accy.onnx.registry import HANDLERS, REWRITES
from accy.onnx.tensors import Tensor
from accy.support.collector import collector_paused
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType, Shape

# Importing one registers its handlers and rewrites.
HANDLER_MODULES = ("products", "windows")
for _name in HANDLER_MODULES:
    import_module(f"accy.onnx.{_name}")


@dataclass(frozen=True)
class Translated:
    module: ModuleOp
    # The inputs that became constants.
    fixed: dict[str, Array]


class Unresolved(Error):
    """The model cannot be translated until more is known of its inputs."""


@collector_paused()
def translate(graph: Graph, shapes: Mapping[str, Shape], given: Mapping[str, Array]) -> Translated:
    """`shapes` has every input's. Of the `given` inputs, those that decide shapes or axes become constants."""
    graph = graph.pruned()
    for rewrite in REWRITES:
        graph = rewrite(graph).pruned()
    fixed = {name: np.empty(shape, graph.inputs[name].dtype) for name, shape in shapes.items() if 0 in shape}
    while True:
        walk = _Walk(graph, shapes, fixed)
        try:
            return Translated(walk.module(), fixed)
        except NotKnown as need:
            names = _inputs_behind(need.value)
            if missing := [name for name in names if name not in given]:
                raise Unresolved(
                    f"{walk.node} takes its {need.role} from the input {missing[0]!r}, whose value is not given",
                    graph.span(walk.node),
                    ["shapes are static, so give it with --input, or with accy.load(path, inputs=...)"],
                ) from None
            fixed |= {name: np.array(given[name], graph.inputs[name].dtype) for name in names}


def _inputs_behind(value: SSAValue) -> list[str]:
    needed, names = {value}, []
    op = value.owner
    assert isinstance(op, Operation) and op.parent is not None
    for each in reversed(op.parent.ops):
        if not needed.isdisjoint(each.results):
            needed.update(each.operands)
            names += [each.record.name] if isinstance(each, tiny.Input) else []
    return names[::-1]


@dataclass
class _Walk:
    graph: Graph
    shapes: Mapping[str, Shape]
    fixed: Mapping[str, Array]
    node: Node | None = None
    block: Block = field(default_factory=Block)
    # None for the outputs of a node that was refused.
    values: dict[str, Tensor | None] = field(default_factory=dict)
    placed: dict[Tensor, SSAValue] = field(default_factory=dict)
    refusals: list[tuple[Node, str]] = field(default_factory=list)

    def module(self) -> ModuleOp:
        self.values |= {name: Tensor.of(array) for name, array in {**self.graph.constants, **self.fixed}.items()}
        for name, declared in self.graph.inputs.items():
            if name not in self.fixed:
                with self._port("input", name) as build:
                    dtype = carrier(declared.dtype)
                    record = tiny.Declaration(name, tuple(dtype.range) if dtype is DType.I32 else ())
                    value = build.builder.op(tiny.Input, record=record, dtype=dtype, shape=self.shapes[name])
                    self._define(name, build.tensor(value, declared.dtype))
        for self.node in self.graph.nodes:
            self._visit(self.node)
        self._report()
        for name in self.graph.outputs:
            with self._port("output", name) as build:
                tensor = self.values.get(name)
                if tensor is None:
                    raise VerifyException("is made by no node")
                require(tensor.size > 0, f"is the empty tensor {tensor}, which is not supported")
                build.builder.insert(tiny.Output.of(tiny.Name(name), [build.ssa(tensor)], None, build.builder.location))
        return ModuleOp(Region(self.block))

    def _visit(self, node: Node) -> None:
        handler = HANDLERS.get((node.domain, node.op_type))
        objections = list(handler.objections(node)) if handler else ["is not a supported operator"]
        objections += [
            f"reads {name!r}, which nothing before it makes" for name in node.inputs if name and name not in self.values
        ]
        operands = [self.values.get(name) if name else None for name in node.inputs]
        is_reached = all(operand or not name for name, operand in zip(node.inputs, operands, strict=True))
        self.values |= dict.fromkeys(filter(None, node.outputs))
        if handler and is_reached and not objections:
            try:
                made = handler.function(self._builder(node), *operands, **node.attributes)
                results = [made] if isinstance(made, Tensor) else made
                for index, name in enumerate(node.outputs):
                    if name:
                        require(index < len(results), f"has the further output {name!r}, which is not supported")
                        self._define(name, results[index])
            except VerifyException as error:
                objections.append(str(error))
        self.refusals += [(node, objection) for objection in objections]

    def _define(self, name: str, tensor: Tensor) -> None:
        self.values[name] = tensor
        if tensor.ssa is not None:
            suggest_name(tensor.ssa, name)

    def _builder(self, node: Node) -> NodeBuilder:
        builder = Builder(self.block, location(self.graph.span(node), node.name))
        return NodeBuilder(node, self.graph.opsets.get(node.domain, 1), builder, self.placed)

    @contextmanager
    def _port(self, kind: str, name: str) -> Iterator[NodeBuilder]:
        number = next((node.number for node in self.graph.nodes if name in node.outputs), 0)
        try:
            yield self._builder(Node(kind, (), (), {}, name, number))
        except VerifyException as error:
            raise Error(f"the {kind} {name!r} of {self.graph.path} {error}") from None

    def _report(self) -> None:
        if len(self.refusals) == 1:
            node, objection = self.refusals[0]
            raise Error(f"{node} {objection}", self.graph.span(node))
        if self.refusals:
            count = len({node.number for node, _ in self.refusals})
            notes = [f"node {node.number}: {node} {objection}" for node, objection in self.refusals]
            raise Error(f"{count} of the nodes of {self.graph.path} cannot be imported", notes=notes)
