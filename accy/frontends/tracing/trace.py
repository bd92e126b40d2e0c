"""Runs a Python function once on traced values, and keeps what it computes as a module."""

import inspect
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from accy.dialects import tiny
from accy.dialects.locations import location, suggest_name
from accy.frontends.builder.core import TensorBuilder
from accy.frontends.builder.tensor import Tensor
from accy.frontends.tracing.context import tracing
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
    with tracing(builder := GraphBuilder()) as build:
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            raise Error(f"the types do not fit the parameters {signature}: {error}", span) from None
        names: list[str] = []

        def parameter(name: str, spec: object) -> Tensor:
            if name in names:
                raise Error(f"two parameters are named '{name}'", span)
            names.append(name)
            return _parameter(name, spec, build, span)

        for name, given in bound.arguments.items():
            match signature.parameters[name].kind:
                case inspect.Parameter.VAR_POSITIONAL:
                    bound.arguments[name] = tuple(parameter(f"{name}{index}", each) for index, each in enumerate(given))
                case inspect.Parameter.VAR_KEYWORD:
                    bound.arguments[name] = {key: parameter(key, each) for key, each in given.items()}
                case _:
                    bound.arguments[name] = parameter(name, given)
        add_outputs(function(*bound.args, **bound.kwargs), build, span)
    return builder.finish().module


def _parameter(name: str, spec: object, build: TensorBuilder, span: Span) -> Tensor:
    spec = spec() if isinstance(spec, DType) else spec
    if not isinstance(spec, TensorSpec):
        raise Error(f"parameter '{name}' needs a type, such as accy.f32(8, 4), not {type(spec).__name__}", span)
    build.statement, record = name, tiny.Declaration(name, tuple(spec.range or ()), spec.axis_names)
    with build.calling(f"parameter '{name}'", span):
        value = build.op(tiny.Input, record=record, dtype=spec.dtype, shape=spec.shape, names=spec.axis_names)
    suggest_name(value._ssa, name)
    return value


def add_outputs(returned: object, build: TensorBuilder, span: Span) -> None:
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
        with build.calling(f"output '{name}'", span):
            tensor = build.tensor(value)
        source_location = (
            tensor._ssa.owner.location if isinstance(tensor._ssa.owner, tiny.TinyOp) else location(span, name)
        )
        build.builder.insert(
            tiny.Output.of(tiny.OutputName(name, tensor.type.axis_names), [tensor._ssa], location=source_location)
        )
