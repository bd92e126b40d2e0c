"""Sine and cosine, as composites of correctly rounded operations, so that every target gives the same bits.

The argument is reduced modulo a turn in 32-bit fixed point, where integer wrap-around does the modulo. As in Payne and
Hanek's method, each part of the argument meets only the bits of 1 / (2 pi) that matter to it, so any f32 is reduced.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import ClassVar

from accy.dialects.records import Empty, Operand
from accy.dialects.tiny.array_builder import ArrayBuilder, T
from accy.dialects.tiny.base import require
from accy.dialects.tiny.composites import Composite
from accy.dialects.tiny.elementwise import Abs, Relation, ShiftAmount, Shl, Wrap
from accy.dialects.tiny.floats import Convert, Round
from accy.support.dtypes import DType, Shape, TensorSpec

__all__ = ["Cos", "Sin", "Sinusoid"]

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899")
# A whole turn, in the units of a fixed-point phase.
_TURN = 1 << 32
# The weights of the signed 27-bit digits that an argument is split into. Together they reach the largest f32.
_DIGIT_EXPONENTS = (101, 74, 47, 20, -7)


class Sinusoid(Composite[Empty]):
    """sin(x + quarter_turns * pi / 2) of an f32, to within `ULPS` units in the last place plus `ABSOLUTE_ERROR`."""

    ULPS, ABSOLUTE_ERROR = 4, 2.0**-26
    quarter_turns: ClassVar[int]
    input = Operand(0)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType, shape: Shape) -> TensorSpec:
        require(operands[0].dtype is DType.F32, f"takes f32, not {operands[0].dtype}")
        return operands[0]

    @classmethod
    def decompose(cls, build: ArrayBuilder[T], record: Empty, *operands: T) -> T:
        (x,), fixed = operands, build.stop_gradient(operands[0])
        phase, angle = _reduced(build, fixed)
        # This zero gives the angle the derivative 1, and makes it NaN if x is infinite.
        angle = angle - (fixed - x)
        square = angle * angle
        sine, cosine = angle * (1 + square * _taylor_tail(square, 3, 9)), 1 + square * _taylor_tail(square, 2, 10)
        # The top two bits are the number of the nearest quarter turn.
        quadrant = phase + (_TURN // 8 + cls.quarter_turns * _TURN // 4)
        is_odd, is_negated = (build.compare(_shifted(build, quadrant, bits), Relation.LT, 0) for bits in (1, 0))
        magnitude = build.where(is_odd, cosine, sine)
        return build.where(is_negated, -magnitude, magnitude)


class Sin(Sinusoid):
    name = "tiny.sin"
    quarter_turns = 0


class Cos(Sinusoid):
    name = "tiny.cos"
    quarter_turns = 1


def _reduced(build: ArrayBuilder[T], x: T) -> tuple[T, T]:
    """The fixed-point phase of `x`, not yet wrapped, and its angle from the nearest quarter turn, in radians."""
    rest, whole_parts, fractions = x, list[T](), list[T]()
    for exponent in _DIGIT_EXPONENTS:
        digit = build.eltwise(Round, rest * 2.0**-exponent)
        rest = rest - digit * 2.0**exponent
        weight = Fraction(2) ** exponent * _TURN / (2 * _PI)
        whole_parts.append(build.op(Convert, digit) * ((round(weight) + _TURN // 2) % _TURN - _TURN // 2))
        fractions.append(digit * float(weight - round(weight)))
    fraction = sum(fractions, rest * (_TURN / math.tau))
    carry = build.eltwise(Round, fraction)
    phase = sum(whole_parts, build.op(Convert, carry))
    offset = build.op(Convert, _shifted(build, phase, 2), dtype=DType.F32) + (fraction - carry) * 4
    # A small argument needs no reduction, and so keeps its relative accuracy.
    is_small = build.compare(build.eltwise(Abs, x), Relation.LT, 0.75)
    return phase, build.where(is_small, x, offset * (math.tau / _TURN / 4))


def _shifted(build: ArrayBuilder[T], phase: T, bits: int) -> T:
    return build.op(Wrap, build.op(Shl, phase, record=ShiftAmount(bits)) if bits else phase)


def _taylor_tail(square: T, first: int, last: int) -> T:
    """The terms of the series of sin or cos from the power `first` to `last`, over x^first, by Horner's rule."""
    highest, second, *others = ((-1) ** (power // 2) / math.factorial(power) for power in range(last, first - 1, -2))
    result: T = square * highest + second
    for coefficient in others:
        result = result * square + coefficient
    return result
