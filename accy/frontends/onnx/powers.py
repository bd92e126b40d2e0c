"""Powers, and the division of integers. The IR has neither, so they are composed."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, broadcast_shape
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.tensors import F32, F64, I32, I64, Tensor
from accy.support.dtypes import Array, compact

# Past this, the roundings of repeated products add up to more than those of exp and log.
LARGEST_MULTIPLIED_POWER = 16


@handles("Div")
def divide(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    """Integers are truncated. ONNX leaves their division by zero undefined."""
    if a.is_float:
        return build.each(tiny.Div, a, b)
    if arrays := _both_known(build, a, b):
        return Tensor.of((arrays[0] - np.fmod(*arrays)) // arrays[1], a.dtype)
    size = build.cast(_divided(build, a, b)[0], a.dtype)
    if a.dtype == I64:
        # This changes no value. It gives the range analysis a bound, and rules out -2^31 / -1.
        size = build.each(tiny.Minimum, build.each(tiny.Maximum, size, 0), build.each(tiny.Abs, a))
    return build.each(tiny.Where, _signs_differ(build, a, b), build.each(tiny.Neg, size), size)


@handles("Mod")
def modulo(build: NodeBuilder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The result has the sign of `b`, or with `fmod` that of `a`."""
    if arrays := _both_known(build, a, b):
        with np.errstate(all="ignore"):
            return Tensor.of((np.fmod if fmod else np.mod)(*arrays), a.dtype)
    require(not a.is_float, "takes floats at run time, which is not supported")
    rest = _divided(build, a, b)[1]
    rest = build.each(tiny.Where, build.compare(a, Relation.LT, 0), rest, build.each(tiny.Neg, rest))
    if not fmod:
        moved = build.each(tiny.Minimum, _signs_differ(build, a, b), build.compare(rest, Relation.NE, 0))
        rest = build.each(tiny.Where, moved, build.each(tiny.Add, rest, build.cast(b, I32)), rest)
    return build.cast(rest, a.dtype)


def _both_known(build: NodeBuilder, a: Tensor, b: Tensor) -> tuple[Array, Array] | None:
    require(a.is_float or b.array is None or bool(compact(b.array).all()), "divides integers by zero")
    if a.array is None or b.array is None:
        return None
    shape = broadcast_shape(a.shape, b.shape)
    return build.known(build.broadcast(a, shape), "dividend"), b.array


def _signs_differ(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    return build.compare(build.compare(a, Relation.LT, 0), Relation.NE, build.compare(b, Relation.LT, 0))


def _divided(build: NodeBuilder, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder of -|a| by -|b|, which unlike |a| and |b| always fit i32."""
    for each in (a, b):
        build.ssa(each)
    rest, divisor = (build.each(tiny.Neg, build.each(tiny.Abs, build.cast(each, I32))) for each in (a, b))
    quotient = Tensor.of(0, I32)

    def take(times: Tensor) -> tuple[Tensor, Tensor]:
        return build.each(tiny.Add, quotient, times), build.each(tiny.Sub, rest, build.each(tiny.Mul, times, divisor))

    # A division in f32 is off by a few hundred at most, and a second one, of what is left, by 1.
    for _ in range(2):
        quotient, rest = take(build.cast(build.each(tiny.Div, build.cast(rest, F32), build.cast(divisor, F32)), I32))
    too_few, too_many = build.compare(rest, Relation.LE, divisor), build.compare(rest, Relation.GT, 0)
    return take(build.each(tiny.Sub, build.cast(too_few, I32), build.cast(too_many, I32)))


@handles("Pow")
def power(build: NodeBuilder, x: Tensor, y: Tensor) -> Tensor:
    shape = broadcast_shape(x.shape, y.shape)
    if not x.is_float:
        exponents = compact(build.known(y, "exponent")).astype(F64)
        is_whole = (exponents >= 0) & (exponents < 1 << 31) & (exponents == np.rint(exponents))
        require(bool(is_whole.all()), "raises integers to a power that is not a whole number from 0 to 2^31")
        return build.broadcast(_multiplied(build, x, exponents.astype(I64)), shape)
    if x.array is not None and y.array is not None:
        with np.errstate(all="ignore"):
            exact = np.power(build.known(build.broadcast(x, shape), "base").astype(F64), y.array.astype(F64))
        return build.cast(Tensor.of(exact), x.dtype)
    base = build.widened(x)
    lone = float(y.array.flat[0]) if y.array is not None and compact(y.array).size == 1 else math.nan
    if lone.is_integer() and abs(lone) <= LARGEST_MULTIPLIED_POWER:
        result = _multiplied(build, base if lone >= 0 else build.each(tiny.Div, 1, base), np.array(int(abs(lone))))
    elif lone == 0.5:
        # Unlike a square root, the power is positive at -0 and at -inf.
        is_special = build.each(tiny.Maximum, *(build.compare(base, Relation.EQ, each) for each in (0, -math.inf)))
        result = build.each(tiny.Sqrt, build.each(tiny.Where, is_special, build.each(tiny.Abs, base), base))
    else:
        result = _by_logarithm(build, base, y)
    return build.broadcast(build.cast(result, x.dtype), shape)


def _multiplied(build: NodeBuilder, x: Tensor, exponents: Array) -> Tensor:
    """By squaring, one bit of the exponents at a time."""
    result, square = None, x
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        square = build.each(tiny.Mul, square, square) if bit else x
        if (is_set := np.asarray(exponents >> bit & 1, bool)).any():
            factor = square if is_set.all() else build.each(tiny.Where, Tensor.of(is_set), square, 1)
            result = build.each(tiny.Mul, result, factor) if result else factor
    return result or Tensor.of(1, x.dtype)


def _by_logarithm(build: NodeBuilder, x: Tensor, exponent: Tensor) -> Tensor:
    """x^y as a sign times exp(y * log|x|), with the special cases of C's pow."""
    y, test = build.cast(exponent, x.dtype), build.compare
    both, either, choose = (partial(build.each, kind) for kind in (tiny.Minimum, tiny.Maximum, tiny.Where))
    is_negative, is_zero = test(x, Relation.LT, 0), test(x, Relation.EQ, 0)
    is_whole, size = test(build.each(tiny.Round, y), Relation.EQ, y), build.each(tiny.Abs, x)
    # A logarithm of 0 would make both derivatives NaN, so the powers of 0 are chosen afterwards.
    logarithm = build.each(tiny.Log, choose(is_zero, 1, size))
    product = build.each(tiny.Mul, _undifferentiable(build, y, is_negative) if exponent.is_float else y, logarithm)
    # These powers are 1 even if the product is NaN. Elsewhere exp(0) gives their 1, along with its derivatives.
    is_unit = either(test(x, Relation.EQ, 1), both(test(x, Relation.EQ, -1), test(y, Relation.EQ, y)))
    is_one = both(either(is_unit, test(y, Relation.EQ, 0)), test(product, Relation.NE, product))
    result = build.each(tiny.Exp, choose(is_one, 0, product))
    has_minus = either(is_negative, test(build.each(tiny.Div, 1, x), Relation.LT, 0))
    # A whole power takes -0 as the limit from below, where the slope of |x| is -1.
    result = _with_powers_of_zero(build, choose(both(has_minus, is_whole), build.each(tiny.Neg, x), size), y, result)
    half = build.each(tiny.Mul, y, 0.5)
    if exponent.is_float:
        is_odd = both(is_whole, test(build.each(tiny.Round, half), Relation.NE, half))
    else:
        # A large odd integer is even as a float.
        is_odd = test(build.each(tiny.Mul, build.cast(exponent, np.dtype(np.uint8)), 128), Relation.NE, 0)
    is_complex = both(both(is_negative, test(x, Relation.GT, -math.inf)), test(is_whole, Relation.EQ, 0))
    # As a factor, the NaN of a complex power reaches the derivatives too.
    sign = choose(is_complex, math.nan, choose(both(has_minus, is_odd), -1, Tensor.of(1, x.dtype)))
    return build.each(tiny.Mul, result, sign)


def _with_powers_of_zero(build: NodeBuilder, size: Tensor, y: Tensor, result: Tensor) -> Tensor:
    """Where `size` is 0 and `y` is not, the result comes from a function that has the value and slope of size^y."""
    test, both = build.compare, partial(build.each, tiny.Minimum)
    pieces: list[tuple[Tensor, Callable[[Tensor], Tensor]]] = [
        (test(y, Relation.LT, 0), partial(build.each, tiny.Div, 1)),
        (both(test(y, Relation.GT, 0), test(y, Relation.LT, 1)), partial(build.each, tiny.Sqrt)),
        (test(y, Relation.EQ, 1), lambda zero: zero),
        (both(test(y, Relation.GT, 1), test(y, Relation.NE, 2)), build.stop_gradient),
        (test(y, Relation.EQ, 2), lambda zero: build.each(tiny.Mul, zero, zero)),
    ]
    is_zero = test(size, Relation.EQ, 0)
    for applies, piece in pieces:
        result = build.piecewise(_conjunction(build, is_zero, applies), piece, size, result)
    return result


def _undifferentiable(build: NodeBuilder, y: Tensor, condition: Tensor) -> Tensor:
    """`y`, with a derivative of NaN where the condition holds. A negative base has powers only at whole exponents."""
    if y.array is not None:
        return y

    def plus_zero(finite: Tensor) -> Tensor:
        return build.each(tiny.Add, finite, build.each(tiny.Sqrt, build.each(tiny.Sub, finite, finite)))

    is_finite = build.compare(build.each(tiny.Abs, y), Relation.LT, math.inf)
    return build.piecewise(_conjunction(build, condition, is_finite), plus_zero, y, y)


def _conjunction(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    """a and b. If either is known to be false, so is the result, and the case that it selects is never built."""
    for each in (a, b):
        if each.array is not None and not each.array.any():
            return each
    return build.each(tiny.Minimum, a, b)
