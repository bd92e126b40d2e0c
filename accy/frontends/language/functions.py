"""The language's functions. Each one's Python signature is the one that programs call it by."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.quantised import BYTES
from accy.frontends.language.indexing import concatenated, padded
from accy.frontends.language.operators import binary, converted, convolution, elementwise, promoted
from accy.frontends.language.scope import Scope, check_fits, listed
from accy.frontends.language.values import Items, Loaded, Number, Tensor, Term, Text, Word
from accy.support.diagnostics import Error, Span, suggestion
from accy.support.dtypes import DType

Operand = Term | Tensor | int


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
    """One call in a program. Each public method is a function of the language."""

    scope: Scope
    name: str
    span: Span

    def relu(self, x: Term) -> Tensor:
        value = self.scope.tensor(x)
        if value.spec.dtype.is_integer:
            return self._elementwise(tiny.Maximum, value, 0)
        # The same values as a maximum, but the derivative at zero is zero, not a half.
        return self.where(self._term(self._binary(value, "<=", 0)), self._term(0), self._term(value))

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
        dtype = self.scope.dtype(T)
        value = self.scope.tensor(x, dtype if dtype.is_float else DType.I32)
        if dtype is DType.BOOL:
            return value if value.spec.dtype is dtype else self._binary(value, "!=", 0)
        if dtype.is_float or value.spec.dtype.is_float:
            return converted(self.scope, value, dtype, self.span)
        return self._elementwise(tiny.Cast, value, dtype=dtype)

    def wrap(self, x: Term, T: Term) -> Tensor:
        return self._elementwise(tiny.Wrap, x, dtype=self.scope.dtype(T))

    def requant(self, x: Term, scale: Term, T: Term, zero: Term | None = None) -> Tensor:
        value, factor = self.scope.tensor(x), self.scope.operand(scale)
        if isinstance(factor, Number):
            factor = self.scope.scalar(factor.value, DType.F32, scale.span)
        record = tiny.ZeroPoint(self.scope.integer(zero, "zero") if zero else 0)
        dtype = self.scope.dtype(T)
        result = elementwise(
            self.scope, self.name, tiny.Requant, [value, factor], self.span, dtype=dtype, record=record
        )
        if result.spec.shape != value.spec.shape:
            raise Error(f"a scale of {factor.spec} does not broadcast over {value.spec}", scale.span)
        return result

    def where(self, condition: Term, a: Term, b: Term) -> Tensor:
        test = self.cast(condition, Term(Word("bool"), self.span))
        return elementwise(
            self.scope, self.name, tiny.Where, [test, *promoted(self.scope, [a, b], self.span)], self.span
        )

    def round(self, x: Term) -> Tensor:
        value = self.scope.tensor(x)
        return self._elementwise(tiny.Round, value) if value.spec.dtype.is_float else value

    def exp(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Exp, x, to_float=True)

    def log(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Log, x, to_float=True)

    def sqrt(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Sqrt, x, to_float=True)

    def tanh(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Tanh, x, to_float=True)

    def sigmoid(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Sigmoid, x, to_float=True)

    def erf(self, x: Term) -> Tensor:
        return self._elementwise(tiny.Erf, x, to_float=True)

    def stop_gradient(self, x: Term) -> Tensor:
        value = self.scope.tensor(x)
        with self.scope.building(self.name, self.span) as build:
            return Tensor(build.op(tiny.StopGradient, value.ssa), value.axis_names)

    def softmax(self, x: Term, axis: Term | None = None) -> Tensor:
        value, keep = self.scope.tensor(x), Term(Word("True"), self.span)
        wide, axis = self._term(converted(self.scope, value, DType.F32, self.span)), axis or self._term(-1)
        # Taking the maximum off keeps exp from overflowing, and changes neither the result nor its derivative.
        peak = self.stop_gradient(self._term(self.max(wide, axis, keepdims=keep)))
        powers = self._term(self.exp(self._term(self._binary(wide, "-", peak))))
        return self._narrowed(self._binary(powers, "/", self.sum(powers, axis, keepdims=keep)), value)

    def mean(self, x: Term, axis: Term | None = None, *, keepdims: Term | None = None) -> Tensor:
        value = self.scope.tensor(x)
        terms = value if value.spec.dtype.is_float else converted(self.scope, value, DType.F32, self.span)
        sums = self.sum(self._term(terms), axis, keepdims=keepdims)
        return self._narrowed(self._binary(sums, "/", value.spec.elements // sums.spec.elements), value)

    def argmax(self, x: Term, axis: Term | None = None, *, keepdims: Term | None = None) -> Tensor:
        """Reduces with max over each maximum's (or NaN's) distance from the end, so that the first one wins."""
        value = self.scope.tensor(x)
        axes = self._reduction_axes(value, axis)
        shape = [size if index in axes else 1 for index, size in enumerate(value.spec.shape)]
        last = math.prod(shape) - 1
        with self.scope.building(self.name, self.span) as build:
            from_end = Tensor(build.constant(np.arange(last, -1, -1).reshape(shape), DType.I32), ("",) * len(shape))
        is_maximum = self._binary(
            value, "==", self.max(self._term(value), axis, keepdims=Term(Word("True"), self.span))
        )
        if value.spec.dtype.is_float:
            is_maximum = self._elementwise(tiny.Maximum, is_maximum, self._binary(value, "!=", value))
        candidates = self.where(self._term(is_maximum), self._term(from_end), self._term(0))
        return self._binary(last, "-", self.max(self._term(candidates), axis, keepdims=keepdims))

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

    def conv1d(
        self,
        x: Term,
        w: Term,
        stride: Term | None = None,
        pad: Term | None = None,
        dilation: Term | None = None,
        groups: Term | None = None,
    ) -> Tensor:
        return self._convolution(x, w, self._window_dims(1, stride, pad, dilation), groups)

    def conv2d(
        self,
        x: Term,
        w: Term,
        stride: Term | None = None,
        pad: Term | None = None,
        dilation: Term | None = None,
        groups: Term | None = None,
    ) -> Tensor:
        return self._convolution(x, w, self._window_dims(2, stride, pad, dilation), groups)

    def maxpool2d(self, x: Term, size: Term, stride: Term | None = None, pad: Term | None = None) -> Tensor:
        value, sizes = (
            self.scope.tensor(x),
            tuple(self._integer_at_least(each, "size", 1) for each in self._by_axis(2, size, "size")),
        )
        record = tiny.PoolParams(
            sizes, self._window_dims(2, stride if stride and stride.value != Word("None") else size, pad, None)
        )
        with self.scope.building(self.name, self.span) as build:
            return Tensor(build.op(tiny.MaxPool, value.ssa, record=record), value.axis_names)

    def concat(self, tensors: Term, axis: Term | None = None) -> Tensor:
        if not isinstance(tensors.value, Items) or not tensors.value.items:
            raise Error("concat takes a list of tensors, such as [a, b]", tensors.span)
        parts = promoted(self.scope, tensors.value.items, self.span)
        named = next((part for part in parts if axis and axis.value in [*map(Text, part.axis_names)]), parts[0])
        return concatenated(self.scope, parts, self._axis(named, axis), self.span)

    def pad(self, x: Term, widths: Term, value: Term | None = None) -> Tensor:
        return padded(self.scope, x, widths, value, self.span)

    def gather(self, x: Term, indices: Term, axis: Term | None = None) -> Tensor:
        table, positions = self.scope.tensor(x), self.scope.tensor(indices)
        dimension, names = self._axis(table, axis), table.axis_names
        with self.scope.building(self.name, self.span) as build:
            result = build.op(tiny.Gather, table.ssa, positions.ssa, record=tiny.Axis(dimension))
        return Tensor(result, (*names[:dimension], *positions.axis_names, *names[dimension + 1 :]))

    def requant_add(
        self, a: Term, a_scale: Term, a_zero: Term, b: Term, b_scale: Term, b_zero: Term, scale: Term, zero: Term
    ) -> Tensor:
        operands = promoted(self.scope, [a, b], self.span)
        scales, zeros = [], []
        for term in (a_scale, b_scale, scale):
            check_fits(number := self._constant_number(term, "a scale"), DType.F32, term.span)
            if not 0 < number < math.inf:
                raise Error(f"a scale must be positive and finite, not {number}", term.span)
            scales.append(number)
        for term in (a_zero, b_zero, zero):
            dtype = operands[0].spec.dtype
            check_fits(
                number := self._constant_number(term, "a zero point"), dtype if dtype in BYTES else DType.I32, term.span
            )
            zeros.append(int(number))
        return elementwise(
            self.scope, self.name, tiny.RequantAdd, operands, self.span, record=tiny.RequantAddParams.of(scales, zeros)
        )

    def load(self, file: Term, key: Term | None = None) -> Loaded:
        return Loaded(self.scope.text(file, "the file"), self.scope.text(key, "the array's name") if key else None)

    def _convolution(self, x: Term, w: Term, windows: tuple[tiny.WindowDim, ...], groups: Term | None) -> Tensor:
        record = tiny.ConvParams(windows, self._integer_at_least(groups, "groups", 1))
        return convolution(self.scope, self.name, self.scope.tensor(x), self.scope.tensor(w), record, self.span)

    def _constant_number(self, term: Term, role: str) -> float:
        if isinstance(value := self.scope.operand(term), Number):
            return value.value
        if not isinstance(constant := value.ssa.owner, tiny.Constant) or value.spec.shape:
            raise Error(f"{role} of {self.name} must be a number or a scalar `const`", term.span)
        return float(constant.evaluate())

    def _by_axis(self, count: int, term: Term | None, role: str) -> Sequence[Term | None]:
        if term is None or not isinstance(term.value, Items):
            return [term] * count
        if len(term.value.items) != count:
            notes = [f"for two different ends, write pad=[{', '.join(['[low, high]'] * count)}]"] * (role == "pad")
            raise Error(f"{self.name} takes one {role}, or a list with one for each spatial axis", term.span, notes)
        return term.value.items

    def _window_dims(
        self, count: int, stride: Term | None, pad: Term | None, dilation: Term | None
    ) -> tuple[tiny.WindowDim, ...]:
        def window_dim(stride: Term | None, pad: Term | None, dilation: Term | None) -> tiny.WindowDim:
            ends = [self._integer_at_least(end, "pad", 0) for end in (listed(pad) if pad else [None])]
            if pad and len(ends) not in (1, 2):
                raise Error("an axis has one pad, or [low, high]", pad.span)
            return tiny.WindowDim(
                self._integer_at_least(stride, "stride", 1),
                ends[0],
                ends[-1],
                self._integer_at_least(dilation, "dilation", 1),
            )

        given = {"stride": stride, "pad": pad, "dilation": dilation}
        return tuple(map(window_dim, *(self._by_axis(count, term, role) for role, term in given.items())))

    def _integer_at_least(self, term: Term | None, role: str, least: int) -> int:
        """Reads an integer argument, whose minimum and default are both `least`."""
        if term and (number := self.scope.integer(term, role)) < least:
            raise Error(f"{role} must be at least {least}, not {number}", term.span)
        return number if term else least

    def _term(self, value: Operand) -> Term:
        return value if isinstance(value, Term) else Term(Number(value) if isinstance(value, int) else value, self.span)

    def _binary(self, left: Operand, symbol: str, right: Operand) -> Tensor:
        return self.scope.tensor(
            Term(binary(self.scope, symbol, self._term(left), self._term(right), self.span), self.span)
        )

    def _elementwise(
        self, kind: type[tiny.Elementwise], *operands: Operand, to_float: bool = False, dtype: DType = DType.I32
    ) -> Tensor:
        tensors = promoted(self.scope, [*map(self._term, operands)], self.span, to_float=to_float)
        return elementwise(self.scope, self.name, kind, tensors, self.span, dtype=dtype)

    def _narrowed(self, result: Tensor, operand: Tensor) -> Tensor:
        return converted(self.scope, result, operand.spec.dtype, self.span) if operand.spec.dtype.is_float else result

    def _reduction_axes(self, tensor: Tensor, axis: Term | None) -> Sequence[int]:
        if axis is None or axis.value == Word("None"):
            return range(len(tensor.spec.shape))
        return sorted(self._axes(tensor, axis))

    def _reduce(self, kind: type[tiny.Reduction], x: Term, axis: Term | None, keepdims: Term | None) -> Tensor:
        tensor = self.scope.tensor(x)
        shape, names = tensor.spec.shape, tensor.axis_names
        axes = self._reduction_axes(tensor, axis)
        with self.scope.building(self.name, self.span) as build:
            result = build.op(kind, tensor.ssa, record=tiny.Axes(tuple(axes)))
            if keepdims and self.scope.flag(keepdims, "keepdims"):
                kept = tuple(1 if index in axes else size for index, size in enumerate(shape))
                return Tensor(build.reshape(result, kept), names)
        return Tensor(result, tuple(name for index, name in enumerate(names) if index not in axes))

    def _axis(self, tensor: Tensor, term: Term | None) -> int:
        """Reads one axis of `tensor`, by default the first."""
        if term and isinstance(term.value, Items):
            raise Error(f"{self.name} takes one axis", term.span)
        return self._axes(tensor, term or self._term(0))[0]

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


def _signature(function: Callable[..., object]) -> inspect.Signature:
    _, *parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(parameters)


# The parameters that take something other than one tensor.
SETTINGS = (
    "T",
    "axes",
    "axis",
    "dilation",
    "groups",
    "keepdims",
    "pad",
    "shape",
    "size",
    "stride",
    "tensors",
    "widths",
    "zero",
)
FUNCTIONS = {name: _signature(member) for name, member in vars(_Call).items() if not name.startswith("_")}
