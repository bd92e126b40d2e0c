"""`kernel-expand-math`: polynomial approximations of the transcendental functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects.kernel.launch import ByteFma
from accy.dialects.tiny import Relation
from accy.passes import approximations
from accy.passes.approximations import FRACTION_BITS, LN2_HIGH, LN2_LOW, SQRT_HALF, Float, float_bits
from accy.passes.kernel.utils.bodies import replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-expand-math", "exp", "log", "tanh", "erf", "byte_fma")

# Adding this constant leaves the nearest integer in a float's lowest bits.
ROUNDER = 1.5 * 2**23


@dataclass(frozen=True)
class ExpandMath(ModulePass):
    """Expand `exp`, `log`, `tanh` and `erf` into multiply-adds, accurate to 4 units in the last place.

    Without `fused`, a product and its sum are separate operations, and each rounds; `kernel.byte_fma` then computes
    their rounding errors, and adds them back.
    """

    name = "kernel-expand-math"
    fused: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in [each for each in op.walk() if type(each) in FUNCTIONS and each.results[0].type == f32]:
            fired(each.name.partition(".")[2])
            emit = Emitter.ahead_of(each)
            replace(each, [FUNCTIONS[type(each)](*(_Float(value, emit, self.fused) for value in each.operands)).value])


@dataclass
class _Float(Float):
    """An f32 that emits `arith` and `math` operations."""

    value: SSAValue
    emit: Emitter
    fused: bool

    def like(self, value: SSAValue) -> "_Float":
        return _Float(value, self.emit, self.fused)

    def from_bits(self, bits: SSAValue) -> "_Float":
        return self.like(self.emit.op(arith.BitcastOp, bits, result=f32))

    def apply(self, kind: type[Operation], *others: "_Float | float") -> "_Float":
        return self.like(self.emit.op(kind, self.value, *map(self._operand, others)))

    def number(self, value: float) -> "_Float":
        return self.like(self.emit.float_constant(value))

    def _operand(self, other: "_Float | float") -> SSAValue:
        return other.value if isinstance(other, _Float) else self.emit.float_constant(other)

    def __add__(self, other: "_Float | float") -> "_Float":
        return self.apply(arith.AddfOp, other)

    def __sub__(self, other: "_Float | float") -> "_Float":
        return self.apply(arith.SubfOp, other)

    def __mul__(self, other: "_Float | float") -> "_Float":
        return self.apply(arith.MulfOp, other)

    def absolute(self) -> "_Float":
        return self.apply(math_ops.AbsFOp)

    def minimum(self, limit: float) -> "_Float":
        return self.apply(arith.MinimumfOp, limit)

    def fma(self, factor: "_Float | float", addend: "_Float | float") -> "_Float":
        return self.apply(math_ops.FmaOp, factor, addend) if self.fused else self * factor + addend

    def where(self, relation: Relation, limit: float, then: "_Float | float", otherwise: "_Float | float") -> "_Float":
        test = self.emit.compare(f"o{relation.name.lower()}", self.value, self.emit.float_constant(limit))
        return self.like(self.emit.op(arith.SelectOp, test, self._operand(then), self._operand(otherwise)))

    def with_sign_of(self, other: "_Float") -> "_Float":
        return self.apply(math_ops.CopySignOp, other)

    def exp(self) -> "_Float":
        return _exp(self)

    def over(self, divisor: "_Float") -> "_Float":
        return self.apply(arith.DivfOp, divisor)

    def near_one(self) -> tuple["_Float", "_Float"]:
        emit, smallest = self.emit, float(np.finfo(np.float32).smallest_normal)
        bits = self.where(Relation.LT, smallest, self * 2.0**FRACTION_BITS, self).bits
        exponent = _integer(
            emit, arith.ShRSIOp, _integer(emit, arith.AddiOp, bits, -float_bits(SQRT_HALF)), FRACTION_BITS
        )
        scaled = _integer(emit, arith.SubiOp, bits, _integer(emit, arith.ShLIOp, exponent, FRACTION_BITS))
        f, n = self.from_bits(scaled) + -1.0, self.like(emit.as_float(exponent))
        return f, self.where(Relation.LT, smallest, n + -FRACTION_BITS, n)

    @property
    def bits(self) -> SSAValue:
        return self.emit.op(arith.BitcastOp, self.value, result=i32)


def _integer(emit: Emitter, kind: type[Operation], left: SSAValue, right: SSAValue | int) -> SSAValue:
    return emit.op(kind, left, emit.constant(right) if isinstance(right, int) else right)


def _exp_tail(r: float) -> float:
    return sum(r**power / math.factorial(power + 2) for power in range(16))


def _exp(x: _Float) -> _Float:
    """exp(x) = 2^n * e^r, with |r| at most ln(2) / 2. 2^n is applied in two halves, since it may not fit a float."""
    x = x.apply(arith.MaximumfOp, -104.0).apply(arith.MinimumfOp, 89.0)
    shifted = x.fma(1 / math.log(2), ROUNDER)
    n = shifted + -ROUNDER
    r = n.fma(-LN2_LOW, n.fma(-LN2_HIGH, x))
    result = r.fma(r.fma(r.polynomial(_exp_tail, -0.35, 0.35, 4), 1.0), 1.0)
    both = _integer(x.emit, arith.AddiOp, shifted.bits, 2 * 127 - float_bits(ROUNDER))
    half = _integer(x.emit, arith.ShRSIOp, both, 1)
    for exponent in (half, _integer(x.emit, arith.SubiOp, both, half)):
        result = result * x.from_bits(_integer(x.emit, arith.ShLIOp, exponent, FRACTION_BITS))
    return result


def _two_sum(a: _Float, b: _Float) -> tuple[_Float, _Float]:
    """Knuth's TwoSum: the rounded sum, and its rounding error."""
    total = a + b
    late = total - a
    return total, (a - (total - late)) + (b - late)


def _byte_fma(byte: _Float, factor: _Float, addend: _Float) -> _Float:
    """A multiply-add that rounds once, emulated by Boldo and Melquiond's method if the device has none.

    The two rounding errors are added with rounding to odd, so that the last sum meets no false tie.
    """
    if byte.fused:
        return byte.fma(factor, addend)
    emit, product = byte.emit, byte * factor
    # A byte's product with 16 bits of the factor is exact.
    head = factor.from_bits(_integer(emit, arith.AndIOp, factor.bits, -256))
    total, lost = _two_sum(addend, product)
    error, rest = _two_sum(lost, (byte * head - product) + byte * (factor - head))
    inwards = _integer(emit, arith.ShRSIOp, _integer(emit, arith.XOrIOp, error.bits, rest.bits), 31)
    odd = _integer(emit, arith.OrIOp, _integer(emit, arith.AddiOp, error.bits, inwards), 1)
    return total + rest.where(Relation.EQ, 0, error, error.from_bits(odd))


FUNCTIONS: dict[type, Callable[..., _Float]] = {
    ByteFma: _byte_fma,
    math_ops.ExpOp: _exp,
    math_ops.LogOp: approximations.log,
    math_ops.TanhOp: approximations.tanh,
    math_ops.ErfOp: approximations.erf,
}
