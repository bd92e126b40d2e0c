"""Operators, with NumPy's rules for broadcasting and `@`, spelled out in `tiny` primitives."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from accy.dialects import tiny
from accy.language.scope import Scope
from accy.language.values import AxisNames, Number, Tensor, Term
from accy.support.diagnostics import Error, Span
from accy.support.dtypes import DType, Interval, Shape

ARITHMETIC: dict[str, type[tiny.Elementwise[Any]]] = {"+": tiny.Add, "-": tiny.Sub, "*": tiny.Mul}
SHIFTS: dict[str, type[tiny.Elementwise[Any]]] = {"<<": tiny.Shl, ">>": tiny.Shr}
ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
OPERATORS = (*ARITHMETIC, "@", *SHIFTS)


def negate(scope: Scope, term: Term, span: Span) -> Tensor | Number:
    value = scope.operand(term)
    if isinstance(value, Number):
        return Number(-value.value, value.literal)
    return elementwise(scope, "'-'", tiny.Neg, [term], span)


def binary(scope: Scope, symbol: str, left: Term, right: Term, span: Span) -> Tensor | Number:
    subject = f"'{symbol}'"
    if symbol == "@":
        return _matmul(scope, scope.tensor(left), scope.tensor(right), span)
    if symbol not in ON_NUMBERS:
        raise Error(f"{subject} is not supported; the operators are {' '.join(OPERATORS)}", span)
    if symbol in SHIFTS and not 0 <= (amount := scope.integer(right, "a shift amount")) <= 31:
        raise Error("a shift amount must be 0 to 31", right.span)
    # Arithmetic on numbers stays a number, so that `1 << 20` can be a size or a bound.
    numbers = [value.value for value in map(scope.operand, (left, right)) if isinstance(value, Number)]
    if len(integers := [number for number in numbers if isinstance(number, int)]) == 2:
        result = ON_NUMBERS[symbol](*integers)
        if Interval.around(result).within(DType.I32.range):
            return Number(result, literal=False)
    if len(integers) < len(numbers) == 2:
        raise Error(f"{subject} takes integers; write a scale as one number", span)
    if symbol in SHIFTS:
        return elementwise(scope, subject, SHIFTS[symbol], [left], span, record=tiny.Amount(amount))
    return elementwise(scope, subject, ARITHMETIC[symbol], [left, right], span)


def elementwise(
    scope: Scope,
    subject: str,
    kind: type[tiny.Elementwise[Any]],
    terms: Sequence[Term],
    span: Span,
    **settings: Any,
) -> Tensor:
    beside = next((value.spec.dtype for value in map(scope.operand, terms) if isinstance(value, Tensor)), DType.I32)
    tensors = [scope.tensor(term, beside) for term in terms]
    shape = _broadcast([tensor.spec.shape for tensor in tensors], subject, tensors, span)
    names = _merged_names([tensor.axis_names for tensor in tensors], span)
    with scope.building(subject, span) as build:
        return Tensor(build.op(kind, *(build.broadcast(tensor.ssa, shape) for tensor in tensors), **settings), names)


def _matmul(scope: Scope, left: Tensor, right: Tensor, span: Span) -> Tensor:
    left_shape, right_shape = left.spec.shape, right.spec.shape
    if not left_shape or not right_shape:
        raise Error("'@' needs operands with at least one axis; use '*' for a scalar", span)
    rows, columns = left_shape[-2:-1], right_shape[-1:] if len(right_shape) > 1 else ()
    depth, right_depth = left_shape[-1], right_shape[-1 - len(columns)]
    if depth != right_depth:
        raise Error(
            f"'@' cannot multiply {left.spec} by {right.spec}: the left has {depth} columns and the right "
            f"{right_depth} rows",
            span,
        )
    batch = _broadcast([left_shape[:-2], right_shape[:-2]], "'@'", [left, right], span)
    _merged_names([left.axis_names[-1:], (right.axis_names[-1 - len(columns)],)], span)
    names = _merged_names([left.axis_names[:-2], right.axis_names[:-2]], span)
    names += left.axis_names[-2:-1] + (right.axis_names[-1:] if columns else ())
    with scope.building("'@'", span) as build:
        lhs = build.broadcast(left.ssa, (*batch, *(rows or (1,)), depth))
        rhs = right.ssa if columns else build.reshape(right.ssa, (depth, 1))
        product = build.op(tiny.Matmul, lhs, build.broadcast(rhs, (*batch, depth, *(columns or (1,)))))
        return Tensor(build.reshape(product, batch + rows + columns), names)


def _broadcast(shapes: Sequence[Shape], subject: str, tensors: Sequence[Tensor], span: Span) -> Shape:
    rank = max(map(len, shapes))
    sizes = [set(column) - {1} for column in zip(*((1,) * (rank - len(each)) + each for each in shapes), strict=True)]
    if any(len(options) > 1 for options in sizes):
        raise Error(f"{subject} cannot broadcast {' with '.join(str(tensor.spec) for tensor in tensors)}", span)
    return tuple(max(options, default=1) for options in sizes)


def _merged_names(all_names: Sequence[AxisNames], span: Span) -> AxisNames:
    rank = max(map(len, all_names))
    merged = []
    for column in zip(*(("",) * (rank - len(names)) + names for names in all_names), strict=True):
        given = sorted(set(column) - {""})
        if len(given) > 1:
            raise Error(
                f"the axes named '{given[0]}' and '{given[1]}' meet here; one axis cannot have two names",
                span,
            )
        merged.append(given[0] if given else "")
    return tuple(merged)
