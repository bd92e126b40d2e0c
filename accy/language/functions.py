"""The language's functions. Each one's Python signature is the one that programs call it by."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

from accy.dialects import tiny
from accy.language.operators import elementwise
from accy.language.scope import Scope, listed
from accy.language.values import Loaded, Number, Tensor, Term, Text, Word
from accy.support.diagnostics import Error, Span, suggestion
from accy.support.dtypes import DType


def call(scope: Scope, name: str, name_span: Span, arguments: list[Term], span: Span) -> Tensor | Loaded:
    if name not in FUNCTIONS:
        known = f"the functions are {', '.join(FUNCTIONS)}"
        raise Error(f"unknown function '{name}'{suggestion(name, FUNCTIONS)}", name_span, [known])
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
    function = getattr(_Call(scope, name, span), name)
    try:
        FUNCTIONS[name].bind(*positional, **keywords)
    except TypeError as error:
        usage = ", ".join(each.name + "=" * (each.default is None) for each in FUNCTIONS[name].parameters.values())
        raise Error(f"bad call of {name}({usage}): {error}", span) from None
    result: Tensor | Loaded = function(*positional, **keywords)
    return result


@dataclass
class _Call:
    scope: Scope
    name: str
    span: Span

    def relu(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Maximum, x, Term(Number(0), self.span))

    def abs(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Abs, x)

    def maximum(self, a: Term, b: Term) -> Tensor:
        return self._elementwise(tiny.Maximum, a, b)

    def minimum(self, a: Term, b: Term) -> Tensor:
        return self._elementwise(tiny.Minimum, a, b)

    def clip(self, x: Term, lo: Term, hi: Term) -> Tensor:
        low, high = self.scope.operand(lo), self.scope.operand(hi)
        if isinstance(low, Number) and isinstance(high, Number) and low.value > high.value:
            raise Error(f"clip has the empty range [{low.value}, {high.value}]", self.span)
        return self.minimum(Term(self.maximum(x, lo), self.span), hi)

    def cast(self, x: Term, T: Term) -> Tensor:
        return self._elementwise(tiny.Cast, x, dtype=self.scope.dtype(T))

    def wrap(self, x: Term, T: Term) -> Tensor:
        return self._elementwise(tiny.Wrap, x, dtype=self.scope.dtype(T))

    def requant(self, x: Term, scale: Term, T: Term, zero: Term | None = None) -> Tensor:
        value, factor = self.scope.tensor(x), self.scope.operand(scale)
        if isinstance(factor, Number):
            factor = self.scope.scalar(factor.value, DType.F32, scale.span)
        record = tiny.ZeroPoint(self.scope.integer(zero, "zero") if zero else 0)
        dtype = self.scope.dtype(T)
        result = self._elementwise(
            tiny.Requant, Term(value, x.span), Term(factor, scale.span), dtype=dtype, record=record
        )
        if result.spec.shape != value.spec.shape:
            raise Error(f"a scale of {factor.spec} does not broadcast over {value.spec}", scale.span)
        return result

    def sum(self, x: Term, axis: Term | None = None, *, keepdims: Term | None = None) -> Tensor:
        return self._reduce(tiny.Sum, x, axis, keepdims)

    def max(self, x: Term, axis: Term | None = None, *, keepdims: Term | None = None) -> Tensor:
        return self._reduce(tiny.Max, x, axis, keepdims)

    def reshape(self, x: Term, shape: Term) -> Tensor:
        tensor = self.scope.tensor(x)
        sizes = [self.scope.integer(size, "a size") for size in listed(shape)]
        if sizes.count(-1) > 1:
            raise Error("reshape can work out only one size, but several are -1", shape.span)
        if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
            if tensor.spec.elements % rest:
                raise Error(
                    f"reshape cannot fit the {tensor.spec.elements} elements of {tensor.spec} into {sizes}",
                    self.span,
                )
            sizes[sizes.index(-1)] = tensor.spec.elements // rest
        with self.scope.building(self.name, self.span) as build:
            return Tensor(build.op(tiny.Reshape, tensor.ssa, shape=sizes), ("",) * len(sizes))

    def transpose(self, x: Term, axes: Term | None = None) -> Tensor:
        tensor = self.scope.tensor(x)
        order = self._axes(tensor, axes) if axes else list(reversed(range(len(tensor.axis_names))))
        with self.scope.building(self.name, self.span) as build:
            result = build.op(tiny.Transpose, tensor.ssa, record=tiny.Axes(tuple(order)))
        return Tensor(result, tuple(tensor.axis_names[axis] for axis in order))

    def load(self, file: Term, key: Term | None = None) -> Loaded:
        return Loaded(self.scope.text(file, "the file"), self.scope.text(key, "the array's name") if key else None)

    def _elementwise(self, kind: type[tiny.Elementwise[Any]], *terms: Term, **settings: Any) -> Tensor:
        return elementwise(self.scope, self.name, kind, terms, self.span, **settings)

    def _reduce(self, kind: type[tiny.Reduction], x: Term, axis: Term | None, keepdims: Term | None) -> Tensor:
        tensor = self.scope.tensor(x)
        shape, names = tensor.spec.shape, tensor.axis_names
        axes = range(len(shape)) if axis is None or axis.value == Word("None") else sorted(self._axes(tensor, axis))
        with self.scope.building(self.name, self.span) as build:
            result = build.op(kind, tensor.ssa, record=tiny.Axes(tuple(axes)))
            if keepdims and self.scope.flag(keepdims, "keepdims"):
                kept = tuple(1 if index in axes else size for index, size in enumerate(shape))
                return Tensor(build.reshape(result, kept), names)
        return Tensor(result, tuple(name for index, name in enumerate(names) if index not in axes))

    def _axes(self, tensor: Tensor, term: Term) -> list[int]:
        names, axes = tensor.axis_names, list[int]()
        for item in listed(term):
            if isinstance(item.value, Text):
                if not item.value.text or names.count(item.value.text) != 1:
                    raise Error(
                        f"{self.name} needs exactly one axis named '{item.value.text}' in its operand",
                        item.span,
                    )
                axis = names.index(item.value.text)
            elif isinstance(item.value, Word) and item.value.name in names:
                raise Error(f'an axis name goes in quotes: "{item.value.name}"', item.span)
            elif not -len(names) <= (axis := self.scope.integer(item, "an axis")) < len(names):
                raise Error(f"{tensor.spec} has no axis {axis}", item.span)
            if axis % len(names) in axes:
                raise Error(f"axis {axis} is given twice", item.span)
            axes.append(axis % len(names))
        return axes


def _signature(function: Any) -> inspect.Signature:
    _, *parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(parameters)


FUNCTIONS = {name: _signature(member) for name, member in vars(_Call).items() if not name.startswith("_")}
