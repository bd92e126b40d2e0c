"""`log`, `tanh` and `erf` as polynomials, accurate to 4 units in the last place, for every target that expands them.

Each reduces its argument to a short interval, where a polynomial interpolates the function at Chebyshev nodes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Self, TypeVar

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from accy.dialects.tiny import Relation

FRACTION_BITS = 23
# Cody-Waite reduction: the high part of ln(2) has so few bits that its product with any exponent is exact.
LN2_HIGH = round(math.log(2) * 2**15) / 2**15
LN2_LOW = math.log(2) - LN2_HIGH
SQRT_HALF = math.sqrt(0.5)
TANH_NEAR_ZERO, ERF_NEAR_ZERO = 0.625, 1.0
# From this argument on, erf rounds to 1.
ERF_SATURATES = 4.0


class Float(ABC):
    """An f32 that emits its arithmetic as a target's operations."""

    # Whether `fma` rounds once.
    fused: bool

    @abstractmethod
    def number(self, value: float) -> Self: ...

    @abstractmethod
    def __add__(self, other: Self | float) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Self | float) -> Self: ...

    @abstractmethod
    def absolute(self) -> Self: ...

    @abstractmethod
    def fma(self, factor: Self | float, addend: Self | float) -> Self: ...

    @abstractmethod
    def minimum(self, limit: float) -> Self: ...

    @abstractmethod
    def where(self, relation: Relation, limit: float, then: Self | float, otherwise: Self | float) -> Self: ...

    @abstractmethod
    def with_sign_of(self, other: Self) -> Self:
        """This value, which is not negative, with the sign of `other`."""

    @abstractmethod
    def exp(self) -> Self:
        """e^x, to within 2 units in the last place."""

    @abstractmethod
    def over(self, divisor: Self) -> Self:
        """The quotient, to within 2 units in the last place."""

    @abstractmethod
    def near_one(self) -> tuple[Self, Self]:
        """f and n such that this positive value is (1 + f) * 2^n, with 1 + f between sqrt(1/2) and sqrt(2)."""

    def polynomial(self, function: Callable[[float], float], low: float, high: float, degree: int) -> Self:
        leading, *coefficients = _coefficients(function, low, high, degree)
        result = self.number(leading)
        for coefficient in coefficients:
            result = self.fma(result, coefficient)
        return result


F = TypeVar("F", bound=Float)


def float_bits(number: float) -> int:
    """The bits of the nearest f32, as a signed integer."""
    return int(np.float32(number).view(np.int32))


@cache
def _coefficients(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of the polynomial that interpolates `function` at Chebyshev nodes, highest power first."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(each) for each in series.convert(kind=Polynomial).coef[::-1]]


def _log_tail(f: float) -> float:
    return (math.log1p(f) - f) / f**2


def log(x: F) -> F:
    """log(x) = n ln(2) + ln(1 + f)."""
    f, n = x.near_one()
    near_one = (f * f).fma(f.polynomial(_log_tail, SQRT_HALF - 1, math.sqrt(2) - 1, 8), f)
    result = x.where(Relation.LT, math.inf, n.fma(LN2_HIGH, n.fma(LN2_LOW, near_one)), x)
    return x.where(Relation.GT, 0, result, x.where(Relation.EQ, 0, -math.inf, math.nan))


def _tanh_tail(square: float) -> float:
    return (math.tanh(root := math.sqrt(square)) / root - 1) / square


def tanh(x: F) -> F:
    size, square = x.absolute(), x * x
    near = size.fma(square * square.polynomial(_tanh_tail, 0, TANH_NEAR_ZERO**2, 4), size)
    far = x.number(-2).over((size + size).exp() + 1) + 1
    return size.where(Relation.LT, TANH_NEAR_ZERO, near, far).with_sign_of(x)


def _erf_tail(square: float) -> float:
    return math.erf(root := math.sqrt(square)) / root - 1


def _log_erfc(beyond: float) -> float:
    return math.log(math.erfc(ERF_NEAR_ZERO + beyond))


def erf(x: F) -> F:
    size = x.absolute()
    tail = (x * x).polynomial(_erf_tail, 0, ERF_NEAR_ZERO**2, 6)
    # On its own, the product with the tail can be subnormal where the result is not, and a device may flush it.
    near = size.fma(tail, size) if x.fused else size * (tail + 1)
    beyond = size.minimum(ERF_SATURATES) + -ERF_NEAR_ZERO
    far = beyond.polynomial(_log_erfc, 0, ERF_SATURATES - ERF_NEAR_ZERO, 8).exp().fma(-1.0, 1.0)
    return size.where(Relation.LT, ERF_NEAR_ZERO, near, far).with_sign_of(x)
