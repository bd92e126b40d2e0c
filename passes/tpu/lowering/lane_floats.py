"""f32 arithmetic as lane operations, with the functions that take several: division, sqrt, sigmoid and rounding."""

import math
from dataclasses import dataclass
from typing import Generic

import numpy as np

from accy.dialects.tiny import Relation
from accy.dialects.tpu.dag import DagBuilder, T
from accy.dialects.tpu.lane import Op, Outcome
from accy.passes.approximations import FRACTION_BITS, SQRT_HALF, Float, float_bits

SIGN = -(1 << 31)
FRACTION = (1 << FRACTION_BITS) - 1
OUTCOMES = {
    Relation.EQ: Outcome.EQUAL,
    Relation.NE: Outcome.LESS | Outcome.GREATER | Outcome.UNORDERED,
    Relation.LT: Outcome.LESS,
    Relation.LE: Outcome.LESS | Outcome.EQUAL,
    Relation.GT: Outcome.GREATER,
    Relation.GE: Outcome.GREATER | Outcome.EQUAL,
}


@dataclass(frozen=True)
class LaneFloat(Float, Generic[T]):
    """An f32 node of a DAG. A number among an operation's arguments stands for an f32."""

    builder: DagBuilder[T]
    value: int
    fused = True

    def apply(self, op: Op, *others: "LaneFloat[T] | float") -> "LaneFloat[T]":
        arguments = (other if isinstance(other, LaneFloat) else self.number(other) for other in others)
        return LaneFloat(self.builder, self.builder.emit(op, self.value, *(each.value for each in arguments)))

    def word(self, bits: int) -> "LaneFloat[T]":
        return LaneFloat(self.builder, self.builder.constant(bits))

    def number(self, value: float) -> "LaneFloat[T]":
        return self.word(float_bits(value))

    @property
    def constant(self) -> float | None:
        bits = self.builder.constant_of(self.value)
        return None if bits is None else float(np.int32(bits).view(np.float32))

    def __add__(self, other: "LaneFloat[T] | float") -> "LaneFloat[T]":
        return self.apply(Op.FADD, other)

    def __mul__(self, other: "LaneFloat[T] | float") -> "LaneFloat[T]":
        return self.apply(Op.FMUL, other)

    def __neg__(self) -> "LaneFloat[T]":
        return self.apply(Op.XOR, self.word(SIGN))

    def absolute(self) -> "LaneFloat[T]":
        return self.apply(Op.AND, self.word(~SIGN))

    def fma(self, factor: "LaneFloat[T] | float", addend: "LaneFloat[T] | float") -> "LaneFloat[T]":
        return self.apply(Op.FMA, factor, addend)

    def minimum(self, limit: float) -> "LaneFloat[T]":
        return self.apply(Op.FMIN, limit)

    def where(
        self, relation: Relation, limit: float, then: "LaneFloat[T] | float", otherwise: "LaneFloat[T] | float"
    ) -> "LaneFloat[T]":
        return self.apply(Op.FSELECT, limit, then, otherwise, self.word(OUTCOMES[relation]))

    def with_sign_of(self, other: "LaneFloat[T]") -> "LaneFloat[T]":
        return self.apply(Op.OR, other.apply(Op.AND, self.word(SIGN)))

    def exp(self) -> "LaneFloat[T]":
        return self.apply(Op.EXP)

    def over(self, divisor: "LaneFloat[T]") -> "LaneFloat[T]":
        return divisor.apply(Op.RECIPROCAL) * self

    def near_one(self) -> tuple["LaneFloat[T]", "LaneFloat[T]"]:
        exponent = self.apply(Op.SUB, self.word(float_bits(SQRT_HALF))).apply(Op.SHR, self.word(FRACTION_BITS))
        scaled = exponent.apply(Op.MUL, self.word(-1 << FRACTION_BITS)).apply(Op.ADD, self)
        return scaled + -1, exponent.apply(Op.FROM_I32)

    def significand(self) -> "LaneFloat[T]":
        bits = self.builder.constant_of(self.value)
        return self.apply(Op.SIGNIFICAND) if bits is None else self.word(bits & FRACTION | float_bits(1))


def divide(x: LaneFloat[T], y: LaneFloat[T]) -> LaneFloat[T]:
    """x / y, correctly rounded, by Markstein's correction of a product with the correctly rounded reciprocal.

    Only significands are divided, so no step can overflow or underflow. All but three passes depend on `y` alone.
    """
    dividend, divisor = x.significand(), y.significand()
    if divisor.constant == 1 and y.constant and 2.0**-126 <= abs(y.constant) <= 2.0**126:
        return x * (1 / y.constant)
    if divisor.constant:
        reciprocal = x.number(1 / divisor.constant)
    else:
        estimate = divisor.apply(Op.RECIPROCAL)
        reciprocal = estimate.apply(Op.REMAINDER, divisor, 1).fma(estimate, estimate)
    if dividend.constant == 1:
        return reciprocal.apply(Op.QUOTIENT, x, y)
    rough = dividend * reciprocal
    return rough.apply(Op.REMAINDER, divisor, x).fma(reciprocal, rough).apply(Op.QUOTIENT, x, y)


def sqrt(x: LaneFloat[T]) -> LaneFloat[T]:
    """The correctly rounded square root. A small argument is scaled up first, so that its remainder is normal."""
    small = 2.0**-64
    scaled = x * x.where(Relation.LT, small, 1 / small, 1)
    inverse = scaled.apply(Op.RSQRT)
    rough = scaled * inverse
    root = ((rough * -1).fma(rough, scaled) * 0.5).fma(inverse, rough) * x.where(Relation.LT, small, small**0.5, 1)
    return scaled.where(Relation.EQ, 0, scaled, scaled.where(Relation.EQ, math.inf, scaled, root))


def sigmoid(x: LaneFloat[T]) -> LaneFloat[T]:
    return ((-x).exp() + 1).apply(Op.RECIPROCAL)


def round_half_even(x: LaneFloat[T]) -> LaneFloat[T]:
    """From 2^23 on, every f32 is an integer. So adding that rounds a smaller size."""
    size, whole = x.absolute(), 2.0**FRACTION_BITS
    return size.where(Relation.LT, whole, size + whole + -whole, size).with_sign_of(x)
