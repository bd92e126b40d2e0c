"""Calls and operators: passes their terms to the builder, and does arithmetic on plain numbers itself."""

import inspect
import operator
from collections.abc import Callable, Sequence

import numpy as np

from accy.frontends.builder import tensor
from accy.frontends.builder.arguments import Number, shift_amount
from accy.frontends.builder.core import SHIFTS
from accy.frontends.builder.tensor import ElementType, Operand, Tensor
from accy.frontends.language.scope import Scope
from accy.frontends.language.values import Loaded, Term, Text
from accy.support.diagnostics import Error, Span, suggestion
from accy.support.dtypes import DType, Interval

ON_NUMBERS: dict[str, Callable[..., int | float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
# How an argument is read, by its parameter's annotation. Any other is a setting, such as an axis or a stride.
READERS: dict[object, Callable[[Scope, Term], object]] = {
    Operand: Scope.read_operand,
    Operand | None: Scope.read_operand,
    Sequence[Operand]: Scope.read_operands,
    ElementType: Scope.read_dtype,
    bool: Scope.read_flag,
    Term: lambda _, term: term,
    Term | None: lambda _, term: term,
}
# The parameters that `.tiny` names differently from Python.
RENAMED = {"dtype": "T"}


def _load(file: Term, key: Term | None = None) -> Loaded:
    return Loaded(_text(file, "the file"), _text(key, "the array's name") if key else None)


def _text(term: Term, role: str) -> str:
    if not isinstance(term.value, Text):
        raise Error(f"{role} must be a string in quotes", term.span)
    return term.value.text


def _signature(function: Callable[..., object]) -> inspect.Signature:
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(name=RENAMED.get(each.name, each.name)) for each in parameters])


FUNCTIONS: dict[str, Callable[..., Tensor | Loaded]] = {**tensor.FUNCTIONS, "load": _load}
SIGNATURES = {name: _signature(function) for name, function in FUNCTIONS.items()}


def call(scope: Scope, name: str, name_span: Span, arguments: Sequence[Term], span: Span) -> Tensor | Loaded:
    if name not in FUNCTIONS:
        known = f"the functions are {', '.join(FUNCTIONS)}"
        raise Error(f"unknown function '{name}'{suggestion(name, FUNCTIONS)}", name_span, [known])
    bound = _bind(name, arguments, span)
    with scope.at(name, span):
        for parameter, term in bound.arguments.items():
            if reader := READERS.get(bound.signature.parameters[parameter].annotation):
                bound.arguments[parameter] = reader(scope, term)
                continue
            first = bound.args[0][0] if isinstance(bound.args[0], list) and bound.args[0] else bound.args[0]
            is_axis = parameter in ("axis", "axes") and isinstance(first, Tensor)
            bound.arguments[parameter] = scope.read_setting(term, first._names if is_axis else ())
        python_names = {ours: theirs for theirs, ours in RENAMED.items()}
        return FUNCTIONS[name](**{python_names.get(key, key): value for key, value in bound.arguments.items()})


def _bind(name: str, arguments: Sequence[Term], span: Span) -> inspect.BoundArguments:
    positional: list[Term] = []
    keywords: dict[str, Term] = {}
    for argument in arguments:
        if argument.keyword in keywords:
            raise Error(f"{name} is given '{argument.keyword}' twice", argument.span)
        if argument.keyword:
            keywords[argument.keyword] = argument
        elif keywords:
            raise Error("an argument with no name cannot follow a named one", argument.span)
        else:
            positional.append(argument)
    try:
        return SIGNATURES[name].bind(*positional, **keywords)
    except TypeError as error:
        parameters = SIGNATURES[name].parameters.values()
        usage = ", ".join(each.name + "=" * (each.default is not each.empty) for each in parameters)
        raise Error(f"bad call of {name}({usage}): {error}", span) from None


def negate(scope: Scope, term: Term, span: Span) -> Tensor | Number:
    with scope.at("'-'", span):
        value = scope.read_operand(term)
        return Number(-value.value, value.literal) if isinstance(value, Number) else scope.negative(value)


def binary(scope: Scope, symbol: str, left: Term, right: Term, span: Span) -> Tensor | Number:
    with scope.at(f"'{symbol}'", span):
        amount = shift_amount(scope.read_setting(right)) if symbol in SHIFTS else None
        a, b = scope.read_operand(left), scope.read_operand(right)
        if isinstance(a, Number) and isinstance(b, Number) and symbol in ON_NUMBERS and (number := _fold(symbol, a, b)):
            return number
        return scope.operator(symbol, a, b if amount is None else amount)


def _fold(symbol: str, a: Number, b: Number) -> Number | None:
    """Arithmetic on numbers stays a number, so that `1 << 20` can be a size and `1 / 127` a scale."""
    if symbol != "/" and isinstance(a.value, int) and isinstance(b.value, int):
        result = ON_NUMBERS[symbol](a.value, b.value)
        return Number(result, literal=False) if Interval.around(int(result)).within(DType.I32.range) else None
    if symbol in SHIFTS:
        return None
    a.check_fits(DType.F32)
    b.check_fits(DType.F32)
    with np.errstate(all="ignore"):
        return Number(float(ON_NUMBERS[symbol](np.float32(a.value), np.float32(b.value))), literal=False)
