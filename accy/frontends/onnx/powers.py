"""Pow, Div and Mod. The IR has no power and no integer division, so those are decomposed."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import F32, F64, I32, I64, Tensor
from accy.frontends.onnx.registry import handles
from accy.support.dtypes import Array, compact

# Past this exponent, the rounding errors of repeated multiplication exceed those of exp and log.
MAX_SQUARING_EXPONENT = 16


@handles("Div")
def divide(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    """Integer division truncates towards zero. ONNX leaves it undefined for a divisor of zero."""
    if a.is_float:
        return a / b
    if arrays := _both_known(build, a, b):
        return Tensor.of((arrays[0] - np.fmod(*arrays)) // arrays[1], a.dtype)
    magnitude = build.cast(_divmod(build, a, b)[0], a.dtype)
    if a.dtype == I64:
        # The clamp changes no value. It gives the range analysis a bound, and rules out -2^31 / -1.
        magnitude = build.eltwise(tiny.Minimum, build.eltwise(tiny.Maximum, magnitude, 0), build.eltwise(tiny.Abs, a))
    return build.where(_signs_differ(build, a, b), -magnitude, magnitude)


@handles("Mod")
def modulo(build: NodeBuilder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder has the sign of `b`, or with `fmod` that of `a`."""
    if arrays := _both_known(build, a, b):
        with np.errstate(all="ignore"):
            return Tensor.of((np.fmod if fmod else np.mod)(*arrays), a.dtype)
    require(not a.is_float, "takes floats at run time, which is not supported")
    remainder = _divmod(build, a, b)[1]
    remainder = build.where(build.compare(a, Relation.LT, 0), remainder, -remainder)
    if not fmod:
        needs_fixup = build.eltwise(tiny.Minimum, _signs_differ(build, a, b), build.compare(remainder, Relation.NE, 0))
        remainder = build.where(needs_fixup, remainder + build.cast(b, I32), remainder)
    return build.cast(remainder, a.dtype)


def _both_known(build: NodeBuilder, a: Tensor, b: Tensor) -> tuple[Array, Array] | None:
    require(a.is_float or b.array is None or bool(compact(b.array).all()), "divides integers by zero")
    if a.array is None or b.array is None:
        return None
    shape = broadcast_shape(a.shape, b.shape)
    return build.known(build.broadcast(a, shape), "dividend"), b.array


def _signs_differ(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    return build.compare(build.compare(a, Relation.LT, 0), Relation.NE, build.compare(b, Relation.LT, 0))


def _divmod(build: NodeBuilder, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder of -|a| by -|b|, which unlike |a| and |b| always fit i32."""
    for each in (a, b):
        build.ssa(each)
    remainder, divisor = (-build.eltwise(tiny.Abs, build.cast(each, I32)) for each in (a, b))
    quotient = Tensor.of(0, I32)

    def refine(times: Tensor) -> tuple[Tensor, Tensor]:
        return quotient + times, remainder - times * divisor

    # A division in f32 is off by a few hundred at most, and a second one, of the remainder, by 1.
    for _ in range(2):
        quotient, remainder = refine(build.cast(build.cast(remainder, F32) / build.cast(divisor, F32), I32))
    too_few, too_many = build.compare(remainder, Relation.LE, divisor), build.compare(remainder, Relation.GT, 0)
    return refine(build.cast(too_few, I32) - build.cast(too_many, I32))


@handles("Pow")
def power(build: NodeBuilder, x: Tensor, y: Tensor) -> Tensor:
    shape = broadcast_shape(x.shape, y.shape)
    if not x.is_float:
        exponents = compact(build.known(y, "exponent")).astype(F64)
        is_integral = (exponents >= 0) & (exponents < 1 << 31) & (exponents == np.rint(exponents))
        require(bool(is_integral.all()), "raises integers to a power that is not a whole number from 0 to 2^31")
        return build.broadcast(_by_squaring(build, x, exponents.astype(I64)), shape)
    if x.array is not None and y.array is not None:
        with np.errstate(all="ignore"):
            exact = np.power(build.known(build.broadcast(x, shape), "base").astype(F64), y.array.astype(F64))
        return build.cast(Tensor.of(exact), x.dtype)
    base = build.widened(x)
    uniform = float(y.array.flat[0]) if y.array is not None and compact(y.array).size == 1 else math.nan
    if uniform.is_integer() and abs(uniform) <= MAX_SQUARING_EXPONENT:
        result = _by_squaring(build, base if uniform >= 0 else 1 / base, np.array(int(abs(uniform))))
    elif uniform == 0.5:
        # Unlike a square root, the power is positive at -0 and at -inf.
        is_special = build.eltwise(tiny.Maximum, *(build.compare(base, Relation.EQ, each) for each in (0, -math.inf)))
        result = build.eltwise(tiny.Sqrt, build.where(is_special, build.eltwise(tiny.Abs, base), base))
    else:
        result = _by_logarithm(build, base, y)
    return build.broadcast(build.cast(result, x.dtype), shape)


def _by_squaring(build: NodeBuilder, x: Tensor, exponents: Array) -> Tensor:
    """Raises `x` to integer exponents by repeated squaring, one bit of the exponents at a time."""
    result, square = None, x
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        square = square * square if bit else x
        if (is_set := np.asarray(exponents >> bit & 1, bool)).any():
            factor = square if is_set.all() else build.where(Tensor.of(is_set), square, 1)
            result = result * factor if result else factor
    return result or Tensor.of(1, x.dtype)


def _by_logarithm(build: NodeBuilder, x: Tensor, exponent: Tensor) -> Tensor:
    """x^y as a sign times exp(y * log|x|), with the special cases of C's pow."""
    y, test = build.cast(exponent, x.dtype), build.compare
    both, either, choose = (partial(build.eltwise, kind) for kind in (tiny.Minimum, tiny.Maximum, tiny.Where))
    is_negative, is_zero = test(x, Relation.LT, 0), test(x, Relation.EQ, 0)
    is_integral, magnitude = test(build.eltwise(tiny.Round, y), Relation.EQ, y), build.eltwise(tiny.Abs, x)
    # A logarithm of 0 would make both derivatives NaN, so the powers of 0 are chosen afterwards.
    logarithm = build.eltwise(tiny.Log, choose(is_zero, 1, magnitude))
    product = (_undifferentiable(build, y, is_negative) if exponent.is_float else y) * logarithm
    # These powers are 1 even if the product is NaN. Elsewhere exp(0) gives their 1, along with its derivatives.
    is_unit = either(test(x, Relation.EQ, 1), both(test(x, Relation.EQ, -1), test(y, Relation.EQ, y)))
    is_one = both(either(is_unit, test(y, Relation.EQ, 0)), test(product, Relation.NE, product))
    result = build.eltwise(tiny.Exp, choose(is_one, 0, product))
    has_minus = either(is_negative, test(1 / x, Relation.LT, 0))
    # A whole power takes -0 as the limit from below, where the slope of |x| is -1.
    result = _with_powers_of_zero(build, choose(both(has_minus, is_integral), -x, magnitude), y, result)
    half = y * 0.5
    if exponent.is_float:
        is_odd = both(is_integral, test(build.eltwise(tiny.Round, half), Relation.NE, half))
    else:
        # A large odd integer is even as a float.
        is_odd = test(build.cast(exponent, np.dtype(np.uint8)) * 128, Relation.NE, 0)
    is_complex = both(both(is_negative, test(x, Relation.GT, -math.inf)), test(is_integral, Relation.EQ, 0))
    # As a factor, the NaN of a complex power reaches the derivatives too.
    sign = choose(is_complex, math.nan, choose(both(has_minus, is_odd), -1, Tensor.of(1, x.dtype)))
    return result * sign


def _with_powers_of_zero(build: NodeBuilder, magnitude: Tensor, y: Tensor, result: Tensor) -> Tensor:
    """Patches `result` where `magnitude` is 0 and `y` is not, to have the value and derivative of magnitude^y."""
    test, both = build.compare, partial(build.eltwise, tiny.Minimum)
    cases: list[tuple[Tensor, Callable[[Tensor], Tensor]]] = [
        (test(y, Relation.LT, 0), partial(build.eltwise, tiny.Div, 1)),
        (both(test(y, Relation.GT, 0), test(y, Relation.LT, 1)), partial(build.eltwise, tiny.Sqrt)),
        (test(y, Relation.EQ, 1), lambda zero: zero),
        (both(test(y, Relation.GT, 1), test(y, Relation.NE, 2)), build.stop_gradient),
        (test(y, Relation.EQ, 2), lambda zero: zero * zero),
    ]
    is_zero = test(magnitude, Relation.EQ, 0)
    for applies, function in cases:
        result = build.piecewise(_conjunction(build, is_zero, applies), function, magnitude, result)
    return result


def _undifferentiable(build: NodeBuilder, y: Tensor, condition: Tensor) -> Tensor:
    """`y`, with a derivative of NaN where the condition holds. A negative base has powers only at whole exponents."""
    if y.array is not None:
        return y

    def plus_zero(finite: Tensor) -> Tensor:
        return finite + build.eltwise(tiny.Sqrt, finite - finite)

    is_finite = build.compare(build.eltwise(tiny.Abs, y), Relation.LT, math.inf)
    return build.piecewise(_conjunction(build, condition, is_finite), plus_zero, y, y)


def _conjunction(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    """Logical and. A constant false operand is returned as it is, so that the case it selects is never built."""
    for each in (a, b):
        if each.array is not None and not each.array.any():
            return each
    return build.eltwise(tiny.Minimum, a, b)
