"""Operators, with NumPy's rules for broadcasting and `@`, spelled out in `tiny` primitives."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from accy.dialects import tiny
from accy.frontends.language.scope import Scope, check_fits, number_type
from accy.frontends.language.values import AxisNames, Number, Tensor, Term
from accy.support.diagnostics import Error, Span
from accy.support.dtypes import DType, Interval, Shape

ARITHMETIC: dict[str, type[tiny.Elementwise]] = {"+": tiny.Add, "-": tiny.Sub, "*": tiny.Mul, "/": tiny.Div}
SHIFTS: dict[str, type[tiny.Elementwise]] = {"<<": tiny.Shl, ">>": tiny.Shr}
COMPARISONS = dict(zip(("==", "!=", "<", "<=", ">", ">="), tiny.Relation, strict=True))
ON_NUMBERS: dict[str, Callable[..., int | float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
OPERATORS = (*ARITHMETIC, "@", *SHIFTS, *COMPARISONS)


def negate(scope: Scope, term: Term, span: Span) -> Tensor | Number:
    value = scope.operand(term)
    if isinstance(value, Number):
        return Number(-value.value, value.literal)
    return elementwise(scope, "'-'", tiny.Neg, [value], span)


def binary(scope: Scope, symbol: str, left: Term, right: Term, span: Span) -> Tensor | Number:
    subject = f"'{symbol}'"
    if symbol not in OPERATORS:
        raise Error(f"{subject} is not supported; the operators are {' '.join(OPERATORS)}", span)
    if symbol == "@":
        return _matmul(scope, scope.tensor(left), scope.tensor(right), span)
    if symbol in SHIFTS and not 0 <= (amount := scope.integer(right, "a shift amount")) <= 31:
        raise Error("a shift amount must be 0 to 31", right.span)
    if symbol in ON_NUMBERS and (number := _fold_numbers(scope, symbol, left, right)):
        return number
    if symbol in SHIFTS:
        return elementwise(scope, subject, SHIFTS[symbol], [scope.tensor(left)], span, record=tiny.ShiftAmount(amount))
    tensors = promoted(scope, [left, right], span, to_float=symbol == "/")
    if symbol in COMPARISONS:
        return elementwise(scope, subject, tiny.Compare, tensors, span, record=tiny.Comparison(COMPARISONS[symbol]))
    return elementwise(scope, subject, ARITHMETIC[symbol], tensors, span)


def _fold_numbers(scope: Scope, symbol: str, *terms: Term) -> Number | None:
    """Arithmetic on numbers stays a number, so that `1 << 20` can be a size and `1 / 127` a scale."""
    numbers = [value.value for value in map(scope.operand, terms) if isinstance(value, Number)]
    if len(numbers) < 2:
        return None
    if symbol != "/" and all(isinstance(number, int) for number in numbers):
        result = ON_NUMBERS[symbol](*numbers)
        return Number(result, literal=False) if Interval.around(int(result)).within(DType.I32.range) else None
    if symbol in SHIFTS:
        return None
    for number, term in zip(numbers, terms, strict=True):
        check_fits(number, DType.F32, term.span)
    with np.errstate(all="ignore"):
        return Number(float(ON_NUMBERS[symbol](*map(np.float32, numbers))), literal=False)


def promoted(scope: Scope, terms: Sequence[Term], span: Span, *, to_float: bool = False) -> list[Tensor]:
    """Type promotion. Integers stay as they are; with floats, all become the one float type, or f32 for a mix."""
    values = [scope.operand(term) for term in terms]
    given = [value.spec.dtype for value in values if isinstance(value, Tensor)]
    beside = max(given, key=lambda dtype: dtype.is_float, default=DType.I32)
    dtypes = {value.spec.dtype if isinstance(value, Tensor) else number_type(value, beside) for value in values}
    if not to_float and all(dtype.is_integer for dtype in dtypes):
        return [scope.tensor(term, beside) for term in terms]
    dtype = beside if beside.is_float and dtypes <= {beside, DType.BOOL} else DType.F32
    return [
        converted(scope, value, dtype, span)
        if isinstance(value, Tensor)
        else scope.scalar(value.value, dtype, term.span)
        for value, term in zip(values, terms, strict=True)
    ]


def converted(scope: Scope, tensor: Tensor, dtype: DType, span: Span) -> Tensor:
    if tensor.spec.dtype is dtype:
        return tensor
    with scope.building("this conversion", span) as build:
        return Tensor(build.cast(tensor.ssa, dtype), tensor.axis_names)


def elementwise(
    scope: Scope,
    subject: str,
    kind: type[tiny.Elementwise],
    tensors: Sequence[Tensor],
    span: Span,
    *,
    dtype: DType = DType.I32,
    record: object = None,
) -> Tensor:
    shape = _broadcast([tensor.spec.shape for tensor in tensors], subject, tensors, span)
    names = merged_names([tensor.axis_names for tensor in tensors], span)
    with scope.building(subject, span) as build:
        operands = (build.broadcast(tensor.ssa, shape) for tensor in tensors)
        return Tensor(build.op(kind, *operands, record=record, dtype=dtype), names)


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
    merged_names([left.axis_names[-1:], (right.axis_names[-1 - len(columns)],)], span)
    names = merged_names([left.axis_names[:-2], right.axis_names[:-2]], span)
    names += left.axis_names[-2:-1] + (right.axis_names[-1:] if columns else ())
    left, right = _product_operands(scope, [left, right], span)
    with scope.building("'@'", span) as build:
        lhs = build.broadcast(left.ssa, (*batch, *(rows or (1,)), depth))
        rhs = right.ssa if columns else build.reshape(right.ssa, (depth, 1))
        product = build.op(tiny.Matmul, lhs, build.broadcast(rhs, (*batch, depth, *(columns or (1,)))))
        return Tensor(build.reshape(product, batch + rows + columns), names)


def convolution(scope: Scope, subject: str, x: Tensor, w: Tensor, record: tiny.ConvParams, span: Span) -> Tensor:
    x, w = _product_operands(scope, [x, w], span)
    with scope.building(subject, span) as build:
        result = build.op(tiny.Conv, x.ssa, w.ssa, record=record)
    merged_names([x.axis_names[1:2], w.axis_names[1:2]], span)
    return Tensor(result, (x.axis_names[0], w.axis_names[0], *x.axis_names[2:]))


def _product_operands(scope: Scope, tensors: list[Tensor], span: Span) -> list[Tensor]:
    """Converts an i32 operand to f32 if the other is a float. A product widens other types itself, exactly."""
    if all(each.spec.dtype.is_integer for each in tensors):
        return tensors
    return [converted(scope, each, DType.F32, span) if each.spec.dtype is DType.I32 else each for each in tensors]


def _broadcast(shapes: Sequence[Shape], subject: str, tensors: Sequence[Tensor], span: Span) -> Shape:
    rank = max(map(len, shapes))
    sizes = [set(column) - {1} for column in zip(*((1,) * (rank - len(each)) + each for each in shapes), strict=True)]
    if any(len(options) > 1 for options in sizes):
        raise Error(f"{subject} cannot broadcast {' with '.join(str(tensor.spec) for tensor in tensors)}", span)
    return tuple(max(options, default=1) for options in sizes)


def merged_names(all_names: Sequence[AxisNames], span: Span) -> AxisNames:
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
