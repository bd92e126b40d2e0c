"""Translates a graph to a `tiny` module, node by node."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.locations import location, suggest_name
from accy.dialects.tiny.base import require
from accy.dialects.tiny.builder import Builder
from accy.frontends.graphs.building import NodeBuilder, NotConstant, inputs_of, ir_dtype
from accy.frontends.graphs.dimensions import Unresolved
from accy.frontends.graphs.graph import Graph, Node, Subgraph
from accy.frontends.graphs.narrowing import RangeConstraint, narrow_inputs
from accy.frontends.graphs.tensors import Tensor
from accy.passes.dead_code import erase_dead
from accy.passes.quantisation.fuse_qdq import fuse_qdq
from accy.passes.quantisation.movement import FoldConversion
from accy.passes.tiny.rewriting import apply_patterns
from accy.support.collector import gc_paused
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType, Shape


class Operators(NamedTuple):
    """How a format's nodes are translated."""

    # The errors in a node that can be found without its operands.
    errors: Callable[[Node], list[str]]
    # Builds the builder's node on its operands, of which an optional one may be None, and returns its results.
    results: Callable[[NodeBuilder, Sequence[Tensor | None]], Sequence[Tensor]]
    # Whether `results` can fold the node, whatever its `errors`, if its operands are constants.
    folds: Callable[[Node], bool] = lambda node: False


class RescaledBias(NamedTuple):
    name: str
    # Whether it would overflow an i32 at the scale of the products.
    is_oversized: bool


@dataclass(frozen=True)
class Translated:
    module: ModuleOp
    # The inputs that became constants.
    fixed: dict[str, Array]
    # The run-time tensors that can become outputs without undoing a QDQ fusion, in the order of their nodes.
    layers: list[str]
    # The biases that the fusion has rounded to another scale, by the tensor that each is added into.
    rescaled_biases: dict[str, RescaledBias]


@gc_paused()
def translate_graph(
    graph: Graph, operators: Operators, shapes: Mapping[str, Shape | Unresolved], given: Mapping[str, Array]
) -> Translated:
    """Translates a graph for its inputs' `shapes`. The `given` inputs that decide shapes or axes become constants."""
    graph = graph.pruned()
    empty = {name: shape for name, shape in shapes.items() if isinstance(shape, tuple) and 0 in shape}
    fixed = {name: np.empty(shape, graph.inputs[name].dtype) for name, shape in empty.items()}
    while True:
        translator = _Translator(graph, operators, shapes, given, fixed)
        translator.visit_all()
        if not translator.to_specialise:
            return translator.translated()
        fixed |= {name: _as_declared(given[name], graph, name) for name in translator.to_specialise}


def _as_declared(array: Array, graph: Graph, name: str) -> Array:
    declared = graph.inputs[name]
    converted = Tensor.of(array, declared.dtype)
    assert converted.array is not None
    if not (converted.is_float or np.array_equal(converted.array, array)):
        raise Error(f"input {name!r} has values that do not fit {declared}")
    return converted.array.copy()


class _Untranslated(Exception):
    """A subgraph has a node that could not be translated, for a reason that is already recorded."""


@dataclass
class _Translator:
    """One pass over the graph. It continues past a node that it cannot translate, so one error can name them all."""

    graph: Graph
    operators: Operators
    shapes: Mapping[str, Shape | Unresolved]
    given: Mapping[str, Array]
    fixed: Mapping[str, Array]
    block: Block = field(default_factory=Block)
    # Each tensor by name, or None if it could not be translated. A subgraph adds a scope.
    values: ChainMap[str, Tensor | None] = field(default_factory=ChainMap)
    materialised: dict[Tensor, SSAValue] = field(default_factory=dict)
    constraints: list[RangeConstraint] = field(default_factory=list)
    refusals: list[tuple[Node, str]] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    # The given inputs that must become constants, which takes another pass.
    to_specialise: list[str] = field(default_factory=list)

    def visit_all(self) -> None:
        self.values |= {name: Tensor.of(array) for name, array in {**self.graph.constants, **self.fixed}.items()}
        for name in self.graph.inputs:
            if name not in self.fixed:
                self._declare(name)
        for node in self.graph.nodes:
            self._visit(node)

    def translated(self) -> Translated:
        self._report()
        if self.unresolved:
            raise self.unresolved[0]
        for name in self.graph.outputs:
            self._output(name)
        self.refusals += narrow_inputs(self.constraints)
        self._report()
        erase_dead(self.block.ops)
        module = ModuleOp(Region(self.block))
        rescaled = {op.location: is_oversized for op, is_oversized in fuse_qdq(module).items()}
        apply_patterns(module, [FoldConversion(tiny.Dequantise)])
        biases = {
            node.outputs[0]: RescaledBias(name, rescaled[place])
            for node in self.graph.nodes
            if rescaled and (place := self._builder(node).builder.location) in rescaled
            for name in node.inputs
            if (tensor := self.values.get(name)) and tensor.is_constant
        }
        layers = [name for node in self.graph.nodes for name in node.outputs if self._is_layer(name)]
        return Translated(module, dict(self.fixed), layers, biases)

    def _is_layer(self, name: str) -> bool:
        """Fusion replaces the integers that it computes another way, but erases the floats that it does without."""
        if not (tensor := self.values.get(name)) or tensor.is_deferred or not isinstance(tensor.ssa, OpResult):
            return False
        op = tensor.ssa.op
        return isinstance(op, tiny.Quantise) or not (op.parent is None or isinstance(op, tiny.Dequantise))

    def _declare(self, name: str) -> None:
        declared, shape = self.graph.inputs[name], self.shapes[name]
        self.values[name] = None
        if isinstance(shape, Unresolved):
            self.unresolved.append(shape)
            return
        try:
            build, dtype = self._builder(Node("input", (), (), {}, name, 0)), ir_dtype(declared.dtype)
            record = tiny.Declaration(name, tuple(dtype.range) if dtype is DType.I32 else ())
            value = build.builder.op(tiny.Input, record=record, dtype=dtype, shape=shape)
            self._define(name, build.tensor(value, declared.dtype))
        except VerifyException as error:
            self.refusals.append((Node("the input", (), (), {}, name, 0), str(error)))

    def _visit(self, node: Node) -> None:
        operands = [self.values.get(name) if name else None for name in node.inputs]
        is_reached = all(self.values.get(name) for name in node.reads)
        is_constant = is_reached and all(each.is_constant for each in operands if each)
        errors = [] if is_constant and self.operators.folds(node) else self.operators.errors(node)
        errors += [f"reads {name!r}, which nothing produces" for name in node.reads if name not in self.values]
        self.values |= dict.fromkeys(filter(None, node.outputs))
        if is_reached and not errors:
            try:
                with self._builder(node).activated() as build:
                    results = self.operators.results(build, operands)
                for index, name in enumerate(node.outputs):
                    if name:
                        require(index < len(results), f"has the further output {name!r}, which is not supported")
                        self._define(name, results[index])
            except VerifyException as error:
                errors.append(str(error))
            except Error as error:
                errors.append(f"cannot be imported: {error.message}")
            except NotConstant as need:
                self._specialise(node, need)
            except _Untranslated:
                pass
        self.refusals += [(node, error) for error in errors]

    def _inline(self, subgraph: Subgraph, inputs: Sequence[Tensor]) -> list[Tensor]:
        require(len(inputs) == len(subgraph.inputs), f"needs a subgraph of {len(inputs)} inputs")
        outer, constants = self.values, {name: Tensor.of(array) for name, array in subgraph.constants.items()}
        self.values = outer.new_child({**constants, **dict(zip(subgraph.inputs, inputs, strict=True))})
        for node in subgraph.nodes:
            self._visit(node)
        outputs, self.values = [self.values[name] for name in subgraph.outputs], outer
        if not all(outputs):
            raise _Untranslated
        return [*filter(None, outputs)]

    def _specialise(self, node: Node, need: NotConstant) -> None:
        names = [each.record.name for each in inputs_of(need.value)]
        if missing := [name for name in names if name not in self.given]:
            message = f"{node} takes its {need.role} from the input {missing[0]!r}, whose value is not given"
            advice = "the program is compiled for one value of it: give it with --input, or to accy.load as inputs="
            self.unresolved.append(Unresolved(message, self.graph.span(node), [advice]))
        else:
            assert names
            self.to_specialise += names

    def _define(self, name: str, tensor: Tensor) -> None:
        self.values[name] = tensor
        if tensor.ssa is not None:
            suggest_name(tensor.ssa, name)

    def _builder(self, node: Node) -> NodeBuilder:
        operator = "" if node.op_type in ("input", "output") else node.op_type
        builder = Builder(self.block, location(self.graph.span(node), node.name, operator))
        return NodeBuilder(node, builder, self.materialised, self.constraints, self._inline)

    def _output(self, name: str) -> None:
        number = next((node.number for node in self.graph.nodes if name in node.outputs), 0)
        build, tensor = self._builder(Node("output", (), (), {}, name, number)), self.values.get(name)
        try:
            if tensor is None:
                raise VerifyException("is produced by no node")
            require(tensor.size > 0, f"is the empty tensor {tensor}, which is not supported")
            build.builder.insert(
                tiny.Output.of(tiny.OutputName(name), [build.ssa(tensor)], None, build.builder.location)
            )
        except VerifyException as error:
            raise Error(f"the output {name!r} of {self.graph.path} {error}") from None

    def _report(self) -> None:
        if len(self.refusals) == 1:
            node, message = self.refusals[0]
            raise Error(f"{node} {message}", self.graph.span(node) if node.number else None)
        if self.refusals:
            notes = [f"node {node.number}: " * (node.number > 0) + f"{node} {why}" for node, why in self.refusals]
            raise Error(f"{self.graph.path} cannot be imported, for {len(notes)} reasons", notes=notes)
