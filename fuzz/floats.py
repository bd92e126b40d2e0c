"""The oracle for floats: for each element, the least and the most that the manual allows a target to give.

A correctly rounded operation takes one value to one value, so most results must match bit for bit. A sum may
round once for each term, and a function that is approximated may be 4 ulp off. Integers and bools that come
from floats have such bands too. Like the rest of the oracle, this shares no code with the compiler.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from accy.fuzz.trees import (
    CONVOLUTIONS,
    Array,
    Axes,
    Band,
    Convolution,
    Node,
    PerAxis,
    Type,
    Window,
    conv_as_matmul,
    padded,
    pooled,
)

ULPS = 4
# The absolute error that sin and cos may have besides.
SINUSOID_ERROR = 2.0**-26
# The most by which rounding to f32 changes a number: relative to it, and among the subnormals.
UNIT_ROUNDOFF, MIN_SUBNORMAL = 2.0**-24, 2.0**-149
LARGEST = float(np.finfo(np.float32).max)
# Bits of precision, the exponent of the smallest normal number, and the first power of two that overflows.
FORMATS = {Type.F32: (24, -126, 128), Type.F16: (11, -14, 16), Type.BF16: (8, -126, 128)}


def _ulp(x: Array, kind: Type) -> Array:
    precision, lowest, _ = FORMATS[kind]
    return np.asarray(np.exp2(np.frexp(np.maximum(abs(x), 2.0**lowest))[1] - float(precision)))


def nearest(x: Array, kind: Type) -> Array:
    step = _ulp(x, kind)
    result = np.rint(x / step) * step
    return np.where(abs(result) >= 2.0 ** FORMATS[kind][2], x * np.inf, result)


def _order(x: Array) -> Array:
    """Maps floats to integers that have the same order, with -0 before +0."""
    bits = np.array(x, np.float64).view(np.int64)
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)


def _maximum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a) | np.isnan(b), np.nan, np.where(_order(a) > _order(b), a, b))


def _minimum(a: Array, b: Array) -> Array:
    return -_maximum(-a, -b)


def is_single(x: Band) -> Array:
    return np.asarray((_order(x.low) == _order(x.high)) | np.isnan(x.low))


def is_unknown(x: Band) -> Array:
    return np.asarray(np.isneginf(x.low) & np.isposinf(x.high))


def admits(x: Band, values: Array) -> Array:
    inside = (_order(x.low) <= _order(values)) & (_order(values) <= _order(x.high))
    return np.asarray(
        is_unknown(x) | np.where(np.isnan(x.low) | np.isnan(values), np.isnan(x.low) & np.isnan(values), inside)
    )


def _around_zero(x: Band) -> Array:
    return np.asarray((x.low <= 0) & (x.high >= 0) & ~is_single(x))


def _unknown_where(unknown: Array | np.bool_, x: Band) -> Band:
    return Band(x.true, np.where(unknown, -np.inf, x.low), np.where(unknown, np.inf, x.high))


def _rounded(x: Band, kind: Type) -> Band:
    return Band(x.true, nearest(x.low, kind), nearest(x.high, kind)) if kind.is_float else x


def _monotonic(function: Callable[..., ArrayLike], *operands: Band) -> Band:
    corners = [np.asarray(function(*corner), np.float64) for corner in product(*(each[1:] for each in operands))]
    low, high = reduce(_minimum, corners), reduce(_maximum, corners)
    sometimes_nan = np.isnan(low) & ~np.isnan(corners).all(0)
    found = Band(np.asarray(function(*(each.true for each in operands)), np.float64), low, high)
    return _unknown_where(reduce(np.logical_or, map(is_unknown, operands), sometimes_nan), found)


# ---- Types ----


def joint_type(operands: list[Node]) -> Type:
    """The result type of an operation that has a float operand, or that gives a float anyway."""
    kinds = {each.type for each in operands if isinstance(each, Node) and each.operation != "literal"} - {Type.BOOL}
    return kinds.pop() if len(kinds) == 1 and next(iter(kinds)).is_float else Type.F32


def converted(x: Node, kind: Type) -> Band:
    band = x.band or Band(*[x.array.astype(np.float64)] * 3)
    if x.operation == "literal":
        return Band(*[nearest(band.true, kind)] * 3)
    return _rounded(band, kind) if x.type is not kind else band


Result = tuple[Type, Band]


def _elementwise(rule: Callable[..., Band], gives: Type | None = None) -> Callable[..., Result]:
    def apply(*operands: Node) -> Result:
        kind = joint_type(list(operands))
        return gives or kind, _rounded(rule(*(converted(each, kind) for each in operands)), gives or kind)

    return apply


def _correctly_rounded(function: Callable[..., ArrayLike]) -> Callable[..., Result]:
    return _elementwise(lambda *operands: _monotonic(function, *operands))


# ---- Elementwise ----


def _quotient(a: Band, b: Band) -> Band:
    return _unknown_where(_around_zero(b), _monotonic(np.divide, a, b))


def _magnitude(x: Band) -> Band:
    found = _monotonic(np.abs, x)
    return found._replace(low=np.where(_around_zero(x) & ~is_unknown(x), 0.0, found.low))


def _approximated(function: Callable[[Array], Array]) -> Callable[[Band], Band]:
    def rule(x: Band) -> Band:
        true, low, high = _monotonic(function, x)
        below, above = (np.where(np.isfinite(end), ULPS * _ulp(end, Type.F32), 0) for end in (low, high))
        # The sign is always right.
        return Band(
            true,
            np.where(np.signbit(low), low - below, np.maximum(low - below, 0)),
            np.where(np.signbit(high), _minimum(high + above, np.array(-0.0)), high + above),
        )

    return rule


def _sinusoid(function: Callable[[Array], Array]) -> Callable[[Band], Band]:
    def rule(x: Band) -> Band:
        # The slope is at most 1, so no value is further from that at one end than the band is wide.
        start, width = function(x.low), np.where(is_single(x), 0, x.high - x.low)
        low, high = np.maximum(start - width, -1), np.minimum(start + width, 1)
        slack = ULPS * _ulp(np.maximum(abs(low), abs(high)), Type.F32) + SINUSOID_ERROR
        return _unknown_where(~np.isfinite(width), Band(function(x.true), low - slack, high + slack))

    return rule


def _comparison(relation: Callable[[Array, Array], Array]) -> Callable[..., Result]:
    def rule(a: Band, b: Band) -> Band:
        found = _monotonic(relation, a, b)
        may_meet = (a.low <= b.high) & (b.low <= a.high) & ((a.low < a.high) | (b.low < b.high))
        open_question = is_unknown(found) | (may_meet & (relation in (operator.eq, operator.ne)))
        return Band(found.true, np.where(open_question, 0.0, found.low), np.where(open_question, 1.0, found.high))

    return _elementwise(rule, Type.BOOL)


def _where(condition: Node, a: Node, b: Node) -> Result:
    kind, test = joint_type([a, b]), converted(condition, Type.BOOL)
    then, otherwise = converted(a, kind), converted(b, kind)
    true, first, second = (Band(*(np.where(end, *pair) for pair in zip(then, otherwise, strict=True))) for end in test)
    either = Band(true.true, _minimum(first.low, second.low), _maximum(first.high, second.high))
    return kind, _unknown_where(
        is_unknown(first) | is_unknown(second) | (np.isnan(first.low) != np.isnan(second.low)), either
    )


def _cast(x: Node, kind: Type) -> Result:
    if kind.is_float:
        return kind, converted(x, kind)
    if kind is Type.BOOL:
        return _comparison(operator.ne)(x, Node("literal", Type.I32, np.array(0), (0, 0)))
    found = _monotonic(lambda value: np.trunc(np.where(np.isnan(value), 0, value)), converted(x, x.type))
    return kind, Band(*(np.asarray(np.clip(each, *kind.limits) + 0.0) for each in found))


# ---- Reductions and products ----


def _with_slack(exact: Band, terms: int, size: Array, slack: Array | float, unknown: Array | np.bool_) -> Band:
    """Widens an exact sum by the worst-case rounding error of `terms` additions.

    `size` is the sum of the finite terms' magnitudes, which no partial sum exceeds by more than the slack.
    """
    slack = slack + size * ((1 + UNIT_ROUNDOFF) ** terms - 1)
    widened = Band(
        exact.true,
        np.where(slack > 0, exact.low - slack, exact.low),
        np.where(slack > 0, exact.high + slack, exact.high),
    )
    return _unknown_where(unknown | ((slack > 0) & (size + slack > LARGEST)), _rounded(widened, Type.F32))


def _finite_size(x: Band) -> Array:
    return np.asarray(np.maximum(*(np.where(np.isfinite(end), abs(end), 0) for end in x[1:])))


def _summed(x: Band, axis: Axes = None, keepdims: bool = False) -> Band:
    exact = Band(*(np.asarray(np.sum(each, axis, keepdims=keepdims, initial=-0.0)) for each in x))
    unknown = is_unknown(x).any(axis, keepdims=keepdims) | (np.isnan(exact.low) != np.isnan(exact.high))
    return _with_slack(
        exact, x.true.size // exact.true.size - 1, _finite_size(x).sum(axis, keepdims=keepdims), 0, unknown
    )


def _sum(x: Node, axis: Axes = None, keepdims: bool = False) -> Result:
    if x.type.is_float:
        return Type.F32, _summed(converted(x, x.type), axis, keepdims)
    return Type.I32, Band(*(np.asarray(np.sum(each, axis, keepdims=keepdims)) for each in converted(x, x.type)))


def _max_over(x: Band, axis: Axes = None, keepdims: bool = False) -> Band:
    def maximum(array: Array) -> Array:
        bits = _order(np.asarray(_order(array).max(axis, keepdims=keepdims)).view(np.float64))
        return np.where(np.isnan(array).any(axis, keepdims=keepdims), np.nan, bits.view(np.float64))

    return _unknown_where(is_unknown(x).any(axis, keepdims=keepdims), Band(*map(maximum, x)))


def _as_f32(x: Node) -> Band:
    return converted(x, Type.F32)


def _mean(x: Node, axis: Axes = None, keepdims: bool = False) -> Result:
    summed = _summed(_as_f32(x), axis, keepdims)
    count = Band(*[np.array(float(x.array.size // summed.true.size))] * 3)
    return (kind := joint_type([x])), _rounded(_rounded(_quotient(summed, count), Type.F32), kind)


def _argmax(x: Node, axis: int | None = None, keepdims: bool = False) -> Result:
    band = converted(x, x.type)
    true, first = (np.asarray(np.argmax(each, axis, keepdims=keepdims), np.float64) for each in band[:2])
    # The index is certain if nothing else can reach the maximum, or if all that can are single values.
    rivals = ~(band.high < band.low.max(axis, keepdims=True))
    sure = (rivals.sum(axis, keepdims=keepdims) == 1) | (is_single(band) | ~rivals).all(axis, keepdims=keepdims)
    sure &= ~is_unknown(band).any(axis, keepdims=keepdims)
    return Type.I32, Band(true, np.where(sure, first, 0), np.where(sure, first, x.array.size // true.size - 1))


def _product(left: Node, right: Node) -> Result:
    """The bounds of a matrix product, from those of each term, which is slow but simple."""
    a, b = _as_f32(left), _as_f32(right)
    rows = Band(*(np.atleast_2d(each)[..., None] for each in a))
    columns = Band(*((each if each.ndim > 1 else each[:, None])[..., None, :, :] for each in b))
    terms, shape = _monotonic(np.multiply, rows, columns), np.matmul(left.array, right.array).shape
    exact = Band(*(each.sum(-2, initial=-0.0) for each in terms))
    size, depth = _finite_size(terms).sum(-2), left.shape[-1]
    unknown = is_unknown(terms).any(-2) | (np.isnan(exact.low) != np.isnan(exact.high))
    summed = _with_slack(exact, depth, size, depth * MIN_SUBNORMAL * (size > 0), unknown)
    return Type.F32, Band(*(each.reshape(shape) for each in summed))


def _convolution(x: Node, w: Node, **settings: Unpack[Convolution]) -> Result:
    ends = zip(_as_f32(x), _as_f32(w), strict=True)
    *sides, shapes = zip(*(conv_as_matmul(*each, **settings) for each in ends), strict=True)
    kind, band = _product(*(Node("input", Type.F32, side[0], None, band=Band(*side)) for side in sides))
    return kind, Band(*(each.reshape(shapes[0]) for each in band))


def _pool(x: Node, size: PerAxis, **settings: Unpack[Window]) -> Result:
    return x.type, _max_over(Band(*(pooled(each, size, -np.inf, **settings) for each in converted(x, x.type))), 2)


# ---- Composites, each by the manual's formula in f32 ----


def _step(name: str, *arguments: Node | float, **keywords: object) -> Node:
    operands = (each if isinstance(each, Node) else _f32(np.array(each), "literal") for each in arguments)
    kind, band = OPERATIONS[name](*operands, **keywords)
    return Node(name, kind, band.true, None, band=band)


def _f32(x: Band | Array, role: str = "input") -> Node:
    band = x if isinstance(x, Band) else Band(x, x, x)
    return Node(role, Type.F32, band.true, None, band=band)


def _moved(x: Node, function: Callable[[Array], Array]) -> Node:
    return _f32(Band(*map(function, _as_f32(x))))


def _narrowed(result: Node, *operands: Node) -> Result:
    return (kind := joint_type(list(operands))), converted(result, kind)


def _softmax(x: Node, axis: Axes = -1) -> Result:
    wide = _f32(_as_f32(x))
    powers = _step("exp", _step("-", wide, _step("max", wide, axis=axis, keepdims=True)))
    return _narrowed(_step("/", powers, _step("sum", powers, axis=axis, keepdims=True)), x)


def _norm(x: Node, *affine: Node, axis: int = -1, eps: float = 1e-5, centres: bool = True) -> Result:
    d = _f32(_as_f32(x))
    d = _step("-", d, _step("mean", d, axis=axis, keepdims=True)) if centres else d
    y = _step("/", d, _step("sqrt", _step("+", _step("mean", _step("*", d, d), axis=axis, keepdims=True), eps)))
    along_axis = (-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape)))
    for symbol, vector in zip("*+", affine, strict=False):
        y = _step(symbol, y, _moved(vector, lambda each: each.reshape(along_axis)))
    return _narrowed(y, x)


def _gelu(x: Node, approximate: str = "none") -> Result:
    wide = _f32(_as_f32(x))
    if approximate == "tanh":
        cubic = _step("*", _step("*", _step("*", wide, wide), wide), 0.044715)
        gate = _step("tanh", _step("*", _step("+", wide, cubic), (2 / math.pi) ** 0.5))
    else:
        gate = _step("erf", _step("*", wide, 0.5**0.5))
    return _narrowed(_step("*", _step("*", wide, 0.5), _step("+", gate, 1.0)), x)


def _attention(q: Node, k: Node, v: Node, *masks: Node, scale: float | None = None, causal: bool = False) -> Result:
    def for_each_head(array: Array) -> Array:
        return array.repeat(q.shape[-3] // k.shape[-3], -3) if array.ndim > 2 else array

    scores = _step("@", q, _moved(k, lambda each: for_each_head(each).mT))
    scores = _step("*", scores, q.shape[-1] ** -0.5 if scale is None else scale)
    for mask in masks:
        scores = _step("+", scores, mask) if mask.type.is_float else _step("where", mask, scores, -np.inf)
    if causal:
        scores = _step("where", _f32(np.tri(q.shape[-2], k.shape[-2])), scores, -np.inf)
    return _narrowed(_step("@", _step("softmax", scores), _moved(v, for_each_head)), q, k, v)


# ---- Data movement ----


def _data_movement(function: Callable[..., Array]) -> Callable[..., Result]:
    return lambda x, *settings: (
        x.type,
        Band(*(np.asarray(function(each, *settings)) for each in converted(x, x.type))),
    )


def _combining(function: Callable[..., Array], operands: list[Node]) -> Result:
    kind = joint_type(operands)
    return kind, Band(*map(function, *(converted(each, kind) for each in operands)))


RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
APPROXIMATED: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}
# The functions of one float. The generator draws each that is here.
FUNCTIONS: dict[str, Callable[..., Result]] = {
    "sqrt": _correctly_rounded(np.sqrt),
    "round": _correctly_rounded(np.rint),
    "sin": _elementwise(_sinusoid(np.sin)),
    "cos": _elementwise(_sinusoid(np.cos)),
    **{name: _elementwise(_approximated(function)) for name, function in APPROXIMATED.items()},
}
OPERATIONS: dict[str, Callable[..., Result]] = {
    **FUNCTIONS,
    "+": _correctly_rounded(np.add),
    "-": _correctly_rounded(np.subtract),
    "*": _correctly_rounded(np.multiply),
    "/": _elementwise(_quotient),
    "negate": _correctly_rounded(np.negative),
    "abs": _elementwise(_magnitude),
    "relu": _correctly_rounded(lambda x: _maximum(x, np.array(0.0))),
    "maximum": _correctly_rounded(_maximum),
    "minimum": _correctly_rounded(_minimum),
    "clip": _correctly_rounded(lambda x, low, high: _minimum(_maximum(x, low), high)),
    **{symbol: _comparison(relation) for symbol, relation in RELATIONS.items()},
    "where": _where,
    "cast": _cast,
    "sum": _sum,
    "max": lambda x, **keywords: (x.type, _max_over(converted(x, x.type), **keywords)),
    "mean": _mean,
    "softmax": _softmax,
    "layer_norm": _norm,
    "rms_norm": partial(_norm, centres=False),
    "gelu": _gelu,
    "attention": _attention,
    "argmax": _argmax,
    "@": _product,
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    "maxpool2d": _pool,
    "[]": _data_movement(operator.getitem),
    "pad": lambda x, widths, *value: _combining(lambda each, *fill: padded(each, widths, *fill), [x, *value]),
    "concat": lambda *parts, axis=0: _combining(lambda *each: np.concatenate(each, axis), [*parts]),
    "gather": lambda x, indices, axis=0: _data_movement(np.take)(x, indices.array, axis),
    "reshape": _data_movement(np.reshape),
    "transpose": _data_movement(np.transpose),
    "stop_gradient": _data_movement(np.asarray),
}
