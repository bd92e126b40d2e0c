"""`custom_call`, and users' rules for it, wrapped so that the passes can apply them to IR."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.custom import RULES
from accy.frontends.builder.core import TensorBuilder, current
from accy.frontends.builder.functions import zeros
from accy.frontends.builder.tensor import Operand, Tensor
from accy.frontends.tracing.context import tracing
from accy.support.arrays import conform
from accy.support.callers import caller, located
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, Port, TensorSpec

Rule = Callable[..., Any]


def custom_call(target: str, *operands: Operand, version: int = 1, type: TensorSpec | None = None) -> Tensor:
    """An operation that `register` gives a meaning. By default its result has the first operand's type."""
    with current("custom_call").calling("custom_call") as build:
        tensors = [build.tensor(operand) for operand in operands]
        if not tensors or not isinstance(type, TensorSpec | None):
            raise Error("custom_call takes a target, one or more operands, and a type such as accy.f32(4)")
        spec, record = type or tensors[0].type, _callee(target, version)
        return build.op(
            tiny.CustomCall, *tensors, record=record, dtype=spec.dtype, shape=spec.shape, names=spec.axis_names
        )


def register(
    target: str,
    *,
    version: int = 1,
    numpy: Rule | None = None,
    expand: Rule | None = None,
    jvp: Rule | None = None,
    transpose: Rule | None = None,
    batch: Rule | None = None,
) -> None:
    """Give a custom call some of its rules, replacing those of the same names. docs/PYTHON.md says what each takes."""
    rules = {"numpy": numpy, "expand": expand, "jvp": jvp, "transpose": transpose, "batch": batch}
    for name, rule in rules.items():
        if rule is not None and not callable(rule):
            raise located(Error(f"the {name} rule must be a function, not {rule!r}"))
    callee = _callee(target, version)
    RULES.update({(callee, name): partial(WRAPPERS[name], rule) for name, rule in rules.items() if rule})


def _callee(target: object, version: object) -> tiny.Callee:
    if not isinstance(target, str) or not target or not isinstance(version, int) or isinstance(version, bool):
        raise located(Error(f"a custom call has a name and a whole version, not {target!r} and {version!r}"))
    return tiny.Callee(target, version)


def _result(value: object, spec: TensorSpec, rule: str, op: tiny.CustomCall, tracer: TensorBuilder) -> SSAValue:
    subject = f"what the {rule} rule of {op.record} returns"
    return tracer.of_type(value, spec, subject, span_of(op) or caller()[0])._ssa


def _unpack_results(values: object, count: int, rule: str, op: tiny.CustomCall) -> Sequence[object]:
    values = [values] if count == 1 and not isinstance(values, tuple | list) else values
    if not isinstance(values, tuple | list) or len(values) != count:
        raise Error(f"the {rule} rule of {op.record} must return {count} values, not {values!r}", span_of(op))
    return values


def _numpy(rule: Rule, op: tiny.CustomCall, operands: Sequence[Array]) -> Array:
    arrays = [
        np.array(array, spec_of(value).dtype.portable) for array, value in zip(operands, op.operands, strict=True)
    ]
    if (result := rule(*arrays)) is None:
        raise located(Error(f"the numpy rule of {op.record} returns nothing", span_of(op)))
    try:
        return op.spec.dtype.widened(conform(result, Port("", op.spec), f"what the numpy rule of {op.record} returns"))
    except Error as error:
        raise located(Error(error.message, span_of(op))) from None


def _expand(rule: Rule, build: Builder, op: tiny.CustomCall, operands: Sequence[SSAValue]) -> SSAValue:
    with tracing(build) as tracer:
        return _result(rule(*(tracer.wrap(each) for each in operands)), op.spec, "expand", op, tracer)


def _jvp(
    rule: Rule, build: Builder, op: tiny.CustomCall, primals: Sequence[SSAValue], tangents: Sequence[SSAValue | None]
) -> list[SSAValue]:
    with tracing(build) as tracer:
        values = tuple(tracer.wrap(each) for each in primals)
        operand_tangents = tuple(
            tracer.wrap(tangent) if tangent else zeros(value.type) if value.dtype.is_float else None
            for value, tangent in zip(values, tangents, strict=True)
        )
        return [
            _result(each, op.spec, "jvp", op, tracer)
            for each in _unpack_results(rule(values, operand_tangents), 2, "jvp", op)
        ]


def _transpose(
    rule: Rule, build: Builder, op: tiny.CustomCall, cotangent: SSAValue, known: Sequence[SSAValue | None]
) -> list[SSAValue | None]:
    specs = [spec_of(operand) for operand in op.operands]
    with tracing(build) as tracer:
        given = [tracer.wrap(value) if value else spec for value, spec in zip(known, specs, strict=True)]
        results = _unpack_results(rule(tracer.wrap(cotangent), *given), len(specs), "transpose", op)
        return [
            None if value or result is None else _result(result, spec, "transpose", op, tracer)
            for result, value, spec in zip(results, known, specs, strict=True)
        ]


def _batch(
    rule: Rule, build: Builder, op: tiny.CustomCall, operands: Sequence[SSAValue], mapped: Sequence[bool], size: int
) -> SSAValue:
    with tracing(build) as tracer:
        result = rule(tuple(tracer.wrap(each) for each in operands), tuple(mapped))
        return _result(result, replace(op.spec, shape=(size, *op.spec.shape)), "batch", op, tracer)


WRAPPERS: dict[str, Rule] = {"numpy": _numpy, "expand": _expand, "jvp": _jvp, "transpose": _transpose, "batch": _batch}
