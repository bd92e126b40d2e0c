"""Runs a Python function once on traced values, and keeps what it computes as a module."""

import inspect
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from accy.dialects import tiny
from accy.dialects.locations import location, suggest_name
from accy.frontends.language.scope import Scope
from accy.frontends.tracing.context import tracing
from accy.frontends.tracing.tensor import Tensor, operand_term, traced
from accy.passes.transforms.utils.graph import GraphBuilder
from accy.support.diagnostics import Error, Span
from accy.support.dtypes import DType, TensorSpec

SINGLE_OUTPUT = "out"


def trace(
    function: Callable[..., object], positional: Sequence[object], named: Mapping[str, object], span: Span
) -> ModuleOp:
    """Traces `function`. The types in `positional` and `named` bind to its parameters as arguments would.

    `span` is where the types are given.
    """
    signature = inspect.signature(function)
    with tracing(builder := GraphBuilder()) as scope:
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            raise Error(f"the types do not fit the parameters {signature}: {error}", span) from None
        names: list[str] = []

        def parameter(name: str, spec: object) -> Tensor:
            if name in names:
                raise Error(f"two parameters are named '{name}'", span)
            names.append(name)
            return _parameter(name, spec, scope, span)

        for name, given in bound.arguments.items():
            match signature.parameters[name].kind:
                case inspect.Parameter.VAR_POSITIONAL:
                    bound.arguments[name] = tuple(parameter(f"{name}{index}", each) for index, each in enumerate(given))
                case inspect.Parameter.VAR_KEYWORD:
                    bound.arguments[name] = {key: parameter(key, each) for key, each in given.items()}
                case _:
                    bound.arguments[name] = parameter(name, given)
        add_outputs(function(*bound.args, **bound.kwargs), scope, span)
    return builder.finish().module


def _parameter(name: str, spec: object, scope: Scope, span: Span) -> Tensor:
    spec = spec() if isinstance(spec, DType) else spec
    if not isinstance(spec, TensorSpec):
        raise Error(f"parameter '{name}' needs a type, such as accy.f32(8, 4), not {type(spec).__name__}", span)
    scope.statement, record = name, tiny.Declaration(name, tuple(spec.range or ()), spec.axis_names)
    with scope.building(f"parameter '{name}'", span) as build:
        value = build.op(tiny.Input, record=record, dtype=spec.dtype, shape=spec.shape)
    suggest_name(value, name)
    return traced(value, scope, spec.axis_names)


def add_outputs(returned: object, scope: Scope, span: Span) -> None:
    """Adds the outputs for what a traced function returned: a value, a sequence, a mapping or a named tuple."""
    if hasattr(returned, "_asdict"):
        outputs = returned._asdict()
    elif isinstance(returned, tuple | list):
        outputs = {f"{SINGLE_OUTPUT}{index}": value for index, value in enumerate(returned)}
    elif isinstance(returned, Mapping):
        outputs = returned
    else:
        outputs = {} if returned is None else {SINGLE_OUTPUT: returned}
    if not outputs:
        raise Error("this program returns nothing", span)
    for name, value in outputs.items():
        if not isinstance(name, str) or not name or isinstance(value, Mapping | tuple | list):
            raise Error(f"an output has a name and one value, which {name!r}: {value!r} has not", span)
        tensor = scope.tensor(operand_term(value, scope, span))
        source_location = (
            tensor.ssa.owner.location if isinstance(tensor.ssa.owner, tiny.TinyOp) else location(span, name)
        )
        scope.builder.insert(
            tiny.Output.of(tiny.OutputName(name, tensor.declared_names), [tensor.ssa], location=source_location)
        )
