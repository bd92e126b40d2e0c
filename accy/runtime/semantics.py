"""User-defined interpreters of a program: each gives its own meaning to the operations."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.backends.base import Options
from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.frontends.builder.tensor import Tensor
from accy.frontends.tracing.context import tracing
from accy.frontends.tracing.operations import NAMES, Operation
from accy.frontends.tracing.trace import add_outputs
from accy.passes.transforms.utils.graph import Graph, GraphBuilder
from accy.runtime.driver import lower
from accy.support.callers import caller, located
from accy.support.diagnostics import Error, Span, suggestion

Handler = Callable[..., Any]
# Likely mistakes for handler names: functions that decompose into other operations, and other libraries' names.
NEAR_MISSES = (
    "relu",
    "clip",
    "mean",
    "argmax",
    "multiply",
    "subtract",
    "divide",
    "negative",
    "dot",
    "select",
)


class Semantics:
    """An interpreter. A method named after an operation, such as `mul(self, op, a, b)`, gives that one's value.

    `default` handles the operations that have no method. A composite, such as softmax, that has no method is
    visited as the operations of its decomposition.
    """

    def __init_subclass__(cls) -> None:
        for name in NEAR_MISSES:
            if inspect.isfunction(vars(cls).get(name)):
                raise located(
                    Error(f"there is no operation '{name}', so this handler would never run", notes=[", ".join(NAMES)])
                )

    def default(self, op: Operation, *operands: Any) -> Any:
        raise Error(f"{type(self).__name__} has no handler for {op.name}, and no default", span_of(op.ir))

    def finish(self, outputs: dict[str, Any]) -> Any:
        """Makes the result of `interpret` from the outputs' values."""
        return outputs


class Layer(Semantics):
    """A semantics over traced tensors. Its default rebuilds each operation, so `interpret` gives a new program.

    A handler that returns None declines, and leaves the operation as it is.
    """

    def default(self, op: Operation, *operands: Any) -> Any:
        return op(*operands)


class Lowering(Semantics):
    """A semantics over xDSL values, which finishes with a module: in `tiny`, or lowered for a target."""

    def __init__(self, target: str | None = None, opt: int = 2, hw: Mapping[str, int] | None = None) -> None:
        self.target, self.opt, self.hw, self.builder = target, opt, hw or {}, GraphBuilder()

    def default(self, op: Operation, *operands: Any) -> Any:
        self.builder.location = op.ir.location
        (value := self.builder.like(op.ir, *operands)).name_hint = op.ir.result.name_hint
        return value

    def finish(self, outputs: dict[str, Any]) -> ModuleOp:
        for name, value in outputs.items():
            self.builder.location = value.owner.location
            self.builder.output(value, tiny.OutputName(name))
        module, self.builder = self.builder.finish().module, GraphBuilder()
        return lower(module, self.target, Options(self.opt, self.hw)) if self.target else module


Rules = Layer | Mapping[str, Handler]


def as_layer(rules: object) -> Layer:
    """Makes a Layer from `rules`: a Layer, or a mapping from operations' names, or "default", to handlers."""
    if isinstance(rules, Layer):
        return rules
    if not isinstance(rules, Mapping):
        raise Error(f"rules are an accy.Layer, or a dict from operations' names to handlers, not {rules!r}")
    layer = Layer()
    for name, handler in rules.items():
        if name not in (*NAMES, "default"):
            raise Error(f"there is no operation {name!r}{suggestion(str(name), NAMES)}", notes=[", ".join(NAMES)])
        if not callable(handler):
            raise Error(f"the rule for {name} must be a function, not {type(handler).__name__}")
        setattr(layer, name, handler)
    return layer


def walk(graph: Graph, handle: Callable[..., Any]) -> tuple[dict[str, Any], dict[SSAValue, Any]]:
    """Calls `handle` on each operation in order. Returns the outputs' values by name, and every operation's value."""
    values: dict[SSAValue, Any] = {}
    for op, operands in graph.all_nodes:
        values[op.result] = handle(Operation(op, graph.origin(op)), *(values[operand] for operand in operands))
    return {name: values[value] for name, (_, value) in graph.outputs.items()}, values


def _own_handler(semantics: Semantics, op: Operation) -> Handler | None:
    # An attribute of the user's own, such as a list called `log`, is no handler.
    return handler if callable(handler := getattr(semantics, op.name, None)) else None


def _handler(semantics: Semantics, op: Operation) -> Handler:
    return _own_handler(semantics, op) or semantics.default


def as_seen_by(graph: Graph, *readers: Semantics) -> Graph:
    """`graph`, with the composites decomposed for which none of `readers` has a handler."""
    return graph.decomposed(lambda op: not any(_own_handler(each, Operation(op)) for each in readers))


def _call_handler(handler: Handler, op: Operation, operands: tuple[Any, ...]) -> Any:
    try:
        return handler(op, *operands)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise Error(
            f"a handler for {op.name} takes the operation and {len(operands)} operands", _definition_span(handler)
        ) from None


def _definition_span(handler: Handler) -> Span:
    code = getattr(inspect.unwrap(getattr(handler, "func", handler)), "__code__", None)
    return Span(code.co_filename, code.co_firstlineno, 1, code.co_firstlineno + 1, 1) if code else caller()[0]


def interpret(graph: Graph, semantics: Semantics) -> tuple[Any, dict[SSAValue, Any]]:
    """Runs `semantics` over `graph`. Returns what it finishes with, and each operation's value.

    A layer that finishes with traced tensors gives a Graph.
    """
    if not isinstance(semantics, Semantics):
        raise Error(f"a semantics is an instance of a subclass of accy.Semantics, not {semantics!r}")
    if isinstance(semantics, Layer):
        return rebuild(graph, semantics, "rule", finishes=True)
    graph = as_seen_by(graph, semantics)
    outputs, values = walk(graph, lambda op, *operands: _call_handler(_handler(semantics, op), op, operands))
    return semantics.finish(outputs), values


def rebuild(graph: Graph, layer: Layer, role: str, *, finishes: bool) -> tuple[Any, dict[SSAValue, Any]]:
    """Like `interpret`, for a layer. `role` names its handlers in errors, and `finishes` calls its `finish`."""
    graph = as_seen_by(graph, layer)
    with tracing(graph_builder := GraphBuilder()) as build:

        def handle(op: Operation, *operands: Tensor) -> Tensor:
            build.builder, handler = graph_builder.copying(op.ir, graph), _handler(layer, op)
            if (result := _call_handler(handler, op, operands)) is None:
                return op(*operands)
            return build.of_type(result, op.type, f"what the {role} for {op.name} returns", _definition_span(handler))

        outputs, values = walk(graph, handle)
        for name, (output, _) in graph.outputs.items():
            outputs[name] = build.wrap(outputs[name]._ssa, output.record.axis_names)
        result = layer.finish(outputs) if finishes else outputs
        parts = (
            result.values() if isinstance(result, Mapping) else result if isinstance(result, tuple | list) else [result]
        )
        if not any(isinstance(part, Tensor) for part in parts):
            return result, values
        add_outputs(result, build, caller()[0])
    return graph_builder.finish(), values


@dataclass(frozen=True)
class Analysis:
    """The findings of a semantics: the `result` that it finished with, and `analysis[op]`, an operation's value."""

    result: Any
    _values: Mapping[SSAValue, Any]

    def __getitem__(self, op: Operation) -> Any:
        """The value that the semantics gave `op`, or in a hook `op.source`."""
        source = op.source.ir if op.source else None
        if isinstance(source, tiny.Composite) and source.result not in self._values:
            source = source.primitives[-1]
        if source is None or source.result not in self._values:
            raise Error(
                f"this {op.name} does not come from an operation of the program that was analysed", span_of(op.ir)
            )
        return self._values[source.result]

    def rules(self, **handlers: Handler) -> dict[str, Handler]:
        """Makes rules for `rewrite` or a hook, whose handlers take this analysis before their usual arguments."""
        return {name: partial(handler, self) for name, handler in handlers.items()}
