"""The oracle: what the manual says an expression means, here for integers and in floats.py for the rest.

Nothing here comes from the compiler. A node has the exact value, from NumPy in int64, and the range that the
manual promises that the compiler can prove, so a tree tells a valid program from one that may overflow.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from accy.fuzz import floats
from accy.fuzz.trees import (
    CONVOLUTIONS,
    Array,
    Axes,
    Band,
    Bounds,
    Convolution,
    Node,
    PerAxis,
    Type,
    Window,
    conv_as_matmul,
    pad_pairs,
    padded,
    pooled,
    post_order,
)


class Operation(NamedTuple):
    """One integer operation. `value` takes arrays in place of nodes, and `bounds` and `type` take the nodes."""

    value: Callable[..., ArrayLike]
    bounds: Callable[..., Bounds]
    type: Callable[..., Type]
    # Whether the result's low 32 bits depend only on those of the operands.
    modular: bool = False
    # Whether `value` takes the result's type as its first argument.
    typed: bool = False


def apply(name: str, *arguments: object, inline: bool = False, **keywords: object) -> Node:
    with np.errstate(all="ignore"):
        if name not in OPERATIONS or (name != "requant" and any(map(_is_floating, arguments))):
            kind, band = floats.OPERATIONS[name](*arguments, **keywords)
            return Node(name, kind, band.true, None, arguments, keywords, inline, band)
        operation = OPERATIONS[name]
        kind = operation.type(*arguments)
        given = (each.array if isinstance(each, Node) else each for each in arguments)
        array = operation.value(*[kind] * operation.typed, *given, **keywords)
    bounds = (
        operation.bounds(*arguments, **keywords) if name == "wrap" or not any(map(may_overflow, arguments)) else None
    )
    bounds = bounds if bounds and Type.I32.holds(bounds) else None
    return Node(name, kind, np.asarray(array), bounds, arguments, keywords, inline)


def _is_floating(argument: object) -> bool:
    return argument.band is not None if isinstance(argument, Node) else argument in (Type.BOOL, *floats.FORMATS)


def may_overflow(argument: object) -> bool:
    return isinstance(argument, Node) and not argument.band and not argument.bounds


def literal(number: float) -> Node:
    if isinstance(number, float):
        return floating("literal", Type.F32, np.array(number))
    return Node("literal", Type.I32, np.array(number), (number, number))


def floating(role: str, kind: Type, array: Array) -> Node:
    """A float leaf: an input, a constant or a literal, as `role` says."""
    array = np.asarray(array, np.float64)
    return Node(role, kind, array, None, band=Band(array, array, array))


def reevaluated(roots: Sequence[Node], leaves: Mapping[Node, Node]) -> list[Node]:
    """The same trees, evaluated again with the replacements that `leaves` gives."""
    new = dict(leaves)
    for node in post_order(roots):
        if node not in new:
            arguments = (new[each] if isinstance(each, Node) else each for each in node.arguments)
            new[node] = (
                apply(node.operation, *arguments, inline=node.inline, **node.keywords) if node.operands else node
            )
    return [new[root] for root in roots]


# ---- Types ----


def _wide(*_: object) -> Type:
    return Type.I32


def _first(x: Node, *_: object) -> Type:
    return x.type


def _named(*arguments: object) -> Type:
    return next(argument for argument in arguments if isinstance(argument, Type))


def _shared(*arguments: object) -> Type:
    """The operands' common type, or i32. A literal takes the type of the other side if it fits."""
    operands = (each for each in arguments if isinstance(each, Node))
    first, *others = sorted(operands, key=lambda node: node.operation == "literal")
    agree = (
        first.type.holds(each.proved) if each.operation == "literal" else each.type is first.type for each in others
    )
    return first.type if all(agree) else Type.I32


# ---- Ranges ----


def _at_corners(function: Callable[..., int]) -> Callable[..., Bounds]:
    """The range rule of a function that is monotonic in each operand while the others are fixed."""

    def bounds(*arguments: Node | int) -> Bounds:
        ends = (each.proved if isinstance(each, Node) else (each,) for each in arguments)
        results = [function(*corner) for corner in product(*ends)]
        return min(results), max(results)

    return bounds


def _unchanged(x: Node, *_: object, **__: object) -> Bounds:
    return x.proved


def _union(*operands: Node, **_: object) -> Bounds:
    return min(each.proved[0] for each in operands), max(each.proved[1] for each in operands)


def _magnitudes(x: Node) -> Bounds:
    low, high = x.proved
    return max(low, -high, 0), max(-low, high)


def _wrapped(x: Node, kind: Type) -> Bounds:
    return x.bounds if x.bounds and kind.holds(x.bounds) else kind.limits


def _sum_bounds(x: Node, axis: Axes = None, keepdims: bool = False) -> Bounds:
    count = x.array.size if axis is None else math.prod(x.shape[each] for each in np.ravel(axis))
    return count * x.proved[0], count * x.proved[1]


def _dot_products(a: Node, b: Node) -> Bounds:
    for weights, other, axis in ((a, b, -1), (b, a, -min(2, b.array.ndim))):
        if weights.operation == "const":
            ends = np.multiply.outer(other.proved, weights.array).astype(object)
            return int(np.min(ends.min(0).sum(axis))), int(np.max(ends.max(0).sum(axis)))
    low, high = _at_corners(operator.mul)(a, b)
    return a.shape[-1] * low, a.shape[-1] * high


def _convolved(x: Node, w: Node, **settings: Unpack[Convolution]) -> Bounds:
    is_padded = pad_pairs(settings.get("pad", 0), x.array.ndim - 2).any()
    ends = *x.proved, *[0] * bool(is_padded or np.max(settings.get("input_dilation", 1)) > 1)
    filters = replace(w, array=w.array.reshape(w.shape[0], -1))
    return _dot_products(filters, Node("input", x.type, x.array, (min(ends), max(ends))))


# ---- Values ----


def _convolution(x: Array, w: Array, **settings: Unpack[Convolution]) -> Array:
    filters, patches, shape = conv_as_matmul(x, w, **settings)
    return np.asarray(filters @ patches).reshape(shape)


def _pool(x: Array, size: PerAxis, **settings: Unpack[Window]) -> Array:
    return np.asarray(pooled(x, size, Type.I32.limits[0], **settings).max(2))


def _requant_add(
    kind: Type, a: Array, a_scale: float, a_zero: int, b: Array, b_scale: float, b_zero: int, scale: float, zero: int
) -> Array:
    """The quantised add. With ratios of scales from 1/50 to 50, float64 holds each multiply-add exactly."""

    def f32(x: Array | float) -> Array:
        return np.asarray(x, np.float32).astype(np.float64)

    left, right = (f32(f32(each) / f32(scale)) for each in (a_scale, b_scale))
    constant = f32(zero - f32(left * a_zero + f32(right * b_zero)))
    return np.asarray(np.clip(np.rint(f32(a * left + f32(b * right + constant))), *kind.limits), np.int64)


def _requant(x: Array, scale: Array | float, kind: Type, zero: int = 0) -> Array:
    scaled = x.astype(np.float32) * np.asarray(scale, np.float32)
    return np.asarray(np.clip(np.rint(scaled.astype(np.float64)) + zero, *kind.limits), np.int64)


def _arithmetic(function: Callable[..., int], *, modular: bool = True) -> Operation:
    return Operation(function, _at_corners(function), _wide, modular)


OPERATIONS = {
    "+": _arithmetic(operator.add),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "<<": _arithmetic(operator.lshift),
    ">>": _arithmetic(operator.rshift, modular=False),
    "negate": _arithmetic(operator.neg),
    "@": Operation(np.matmul, _dot_products, _wide, modular=True),
    **dict.fromkeys(CONVOLUTIONS, Operation(_convolution, _convolved, _wide, modular=True)),
    "abs": Operation(np.abs, _magnitudes, _wide),
    "relu": Operation(lambda x: x * (x > 0), _at_corners(lambda x: max(x, 0)), _first),
    "maximum": Operation(np.maximum, _at_corners(max), _shared),
    "minimum": Operation(np.minimum, _at_corners(min), _shared),
    "clip": Operation(np.clip, _at_corners(lambda x, low, high: min(max(x, low), high)), _shared),
    "cast": Operation(lambda x, _: x, _unchanged, _named),
    "wrap": Operation(lambda x, kind: x.astype(kind.value).astype(np.int64), _wrapped, _named, modular=True),
    "requant": Operation(_requant, lambda x, scale, kind, zero=0: kind.limits, _named),
    "sum": Operation(np.sum, _sum_bounds, _wide, modular=True),
    "max": Operation(np.max, _unchanged, _first),
    "reshape": Operation(np.reshape, _unchanged, _first, modular=True),
    "transpose": Operation(np.transpose, _unchanged, _first, modular=True),
    "[]": Operation(operator.getitem, _unchanged, _first, modular=True),
    "pad": Operation(padded, lambda x, _, value=None: _union(x, value or literal(0)), _shared, modular=True),
    "concat": Operation(lambda *parts, axis=0: np.concatenate(parts, axis), _union, _shared, modular=True),
    "gather": Operation(lambda x, indices, axis=0: np.take(x, indices, axis), _unchanged, _first),
    "maxpool2d": Operation(_pool, _unchanged, _first),
    "requant_add": Operation(_requant_add, lambda a, *_: a.type.limits, _first, typed=True),
}
