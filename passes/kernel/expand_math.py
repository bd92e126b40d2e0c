"""`kernel-expand-math`: polynomial approximations of the transcendental functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects.kernel.launch import ByteFma
from accy.passes.kernel.utils.bodies import replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-expand-math", "exp", "log", "tanh", "erf", "byte_fma")

# Adding this constant leaves the nearest integer in a float's lowest bits.
ROUNDER = 1.5 * 2**23
FRACTION_BITS = 23
# Cody-Waite reduction: the high part of ln(2) has so few bits that its product with any exponent is exact.
LN2_HIGH = round(math.log(2) * 2**15) / 2**15
LN2_LOW = math.log(2) - LN2_HIGH
TANH_NEAR_ZERO, ERF_NEAR_ZERO = 0.625, 1.0
# From this argument on, erf rounds to 1.
ERF_SATURATES = 4.0


@dataclass(frozen=True)
class ExpandMath(ModulePass):
    """Expand `exp`, `log`, `tanh` and `erf` into multiply-adds, accurate to 4 units in the last place.

    Each reduces its argument to a short interval, where a polynomial interpolates the function at Chebyshev nodes.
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
class _Float:
    """An f32 that emits its arithmetic."""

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

    def fma(self, factor: "_Float | float", addend: "_Float | float") -> "_Float":
        return self.apply(math_ops.FmaOp, factor, addend) if self.fused else self * factor + addend

    def where(self, predicate: str, limit: float, then: "_Float | float", otherwise: "_Float | float") -> "_Float":
        test = self.emit.compare(predicate, self.value, self.emit.float_constant(limit))
        return self.like(self.emit.op(arith.SelectOp, test, self._operand(then), self._operand(otherwise)))

    def polynomial(self, function: Callable[[float], float], low: float, high: float, degree: int) -> "_Float":
        leading, *coefficients = _coefficients(function, low, high, degree)
        result = self.number(leading)
        for coefficient in coefficients:
            result = self.fma(result, coefficient)
        return result

    @property
    def bits(self) -> SSAValue:
        return self.emit.op(arith.BitcastOp, self.value, result=i32)


def _integer(emit: Emitter, kind: type[Operation], left: SSAValue, right: SSAValue | int) -> SSAValue:
    return emit.op(kind, left, emit.constant(right) if isinstance(right, int) else right)


@cache
def _coefficients(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of the polynomial that interpolates `function` at Chebyshev nodes, highest power first."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(each) for each in series.convert(kind=Polynomial).coef[::-1]]


def _bits(number: float) -> int:
    return int(np.float32(number).view(np.int32))


def _exp_tail(r: float) -> float:
    return sum(r**power / math.factorial(power + 2) for power in range(16))


def _exp(x: _Float) -> _Float:
    """exp(x) = 2^n * e^r, with |r| at most ln(2) / 2. 2^n is applied in two halves, since it may not fit a float."""
    x = x.apply(arith.MaximumfOp, -104.0).apply(arith.MinimumfOp, 89.0)
    shifted = x.fma(1 / math.log(2), ROUNDER)
    n = shifted + -ROUNDER
    r = n.fma(-LN2_LOW, n.fma(-LN2_HIGH, x))
    result = r.fma(r.fma(r.polynomial(_exp_tail, -0.35, 0.35, 4), 1.0), 1.0)
    both = _integer(x.emit, arith.AddiOp, shifted.bits, 2 * 127 - _bits(ROUNDER))
    half = _integer(x.emit, arith.ShRSIOp, both, 1)
    for exponent in (half, _integer(x.emit, arith.SubiOp, both, half)):
        result = result * x.from_bits(_integer(x.emit, arith.ShLIOp, exponent, FRACTION_BITS))
    return result


def _log_tail(f: float) -> float:
    return (math.log1p(f) - f) / f**2


def _log(x: _Float) -> _Float:
    """log(x) = n ln(2) + ln(1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    smallest = float(np.finfo(np.float32).smallest_normal)
    bits = x.where("olt", smallest, x * 2.0**FRACTION_BITS, x).bits
    exponent = _integer(
        x.emit, arith.ShRSIOp, _integer(x.emit, arith.AddiOp, bits, -_bits(math.sqrt(0.5))), FRACTION_BITS
    )
    f = (
        x.from_bits(_integer(x.emit, arith.SubiOp, bits, _integer(x.emit, arith.ShLIOp, exponent, FRACTION_BITS)))
        + -1.0
    )
    n = x.like(x.emit.as_float(exponent))
    n = x.where("olt", smallest, n + -FRACTION_BITS, n)
    near_one = (f * f).fma(f.polynomial(_log_tail, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8), f)
    result = x.where("olt", math.inf, n.fma(LN2_HIGH, n.fma(LN2_LOW, near_one)), x)
    return x.where("ogt", 0, result, x.where("oeq", 0, -math.inf, math.nan))


def _tanh_tail(square: float) -> float:
    return (math.tanh(root := math.sqrt(square)) / root - 1) / square


def _tanh(x: _Float) -> _Float:
    size, square = x.apply(math_ops.AbsFOp), x * x
    near = size.fma(square * square.polynomial(_tanh_tail, 0, TANH_NEAR_ZERO**2, 4), size)
    far = x.number(-2).apply(arith.DivfOp, _exp(size + size) + 1) + 1
    return size.where("olt", TANH_NEAR_ZERO, near, far).apply(math_ops.CopySignOp, x)


def _erf_tail(square: float) -> float:
    return math.erf(root := math.sqrt(square)) / root - 1


def _log_erfc(beyond: float) -> float:
    return math.log(math.erfc(ERF_NEAR_ZERO + beyond))


def _erf(x: _Float) -> _Float:
    size = x.apply(math_ops.AbsFOp)
    tail = (x * x).polynomial(_erf_tail, 0, ERF_NEAR_ZERO**2, 6)
    # On its own, the product with the tail can be subnormal where the result is not, and a device may flush it.
    near = size.fma(tail, size) if x.fused else size * (tail + 1)
    beyond = size.apply(arith.MinimumfOp, ERF_SATURATES) + -ERF_NEAR_ZERO
    far = _exp(beyond.polynomial(_log_erfc, 0, ERF_SATURATES - ERF_NEAR_ZERO, 8)).fma(-1.0, 1.0)
    return size.where("olt", ERF_NEAR_ZERO, near, far).apply(math_ops.CopySignOp, x)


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
    return total + rest.where("oeq", 0, error, error.from_bits(odd))


FUNCTIONS: dict[type, Callable[..., _Float]] = {
    ByteFma: _byte_fma,
    math_ops.ExpOp: _exp,
    math_ops.LogOp: _log,
    math_ops.TanhOp: _tanh,
    math_ops.ErfOp: _erf,
}
