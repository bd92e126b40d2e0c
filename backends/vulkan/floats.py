"""Correctly rounded float operations, built from the instructions that Vulkan specifies exactly.

Vulkan's division and square root may be a few ULPs off, its conversions to 16 bits may round either
way, and its library functions need not keep NaN, infinities or the sign of zero.
"""

from accy.backends.vulkan.values import Value
from accy.dialects.spirv.isa import Glsl, Op
from accy.support.dtypes import DType

SIGN, MAGNITUDE = 0x8000_0000, 0x7FFF_FFFF
INFINITY, NAN = 0x7F80_0000, 0x7FC0_0000
FRACTION_BITS, BIAS = 23, 127
HIDDEN_BIT = 1 << FRACTION_BITS
# An f16 becomes an f32 by shifting its bits left and adding the difference of the exponent biases.
F16_SHIFT, F16_REBIAS = 13, (BIAS - 15) << FRACTION_BITS
F16_INFINITY, F16_NAN, F16_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
F16_LARGEST = 65504


def negated(x: Value) -> Value:
    return (x.bits ^ SIGN).from_bits


def magnitude(x: Value) -> Value:
    return (x.bits & MAGNITUDE).from_bits


def copy_sign(x: Value, sign: Value) -> Value:
    return (x.bits & MAGNITUDE | sign.bits & SIGN).from_bits


def maximum(a: Value, b: Value) -> Value:
    if _is_normal_constant(b):
        return a.where(a.test("<", b), b)
    return _select_keeping_nan(a, b, _order_key(a).test(">", _order_key(b)))


def minimum(a: Value, b: Value) -> Value:
    if _is_normal_constant(b):
        return a.where(a.test(">", b), b)
    return _select_keeping_nan(a, b, _order_key(a).test("<", _order_key(b)))


def _order_key(x: Value) -> Value:
    """An integer that sorts as the float does. It tells apart the zeros, and subnormals, which a device may flush."""
    return (bits := x.bits) ^ bits.signed_shift(31) >> 1


def _select_keeping_nan(a: Value, b: Value, a_wins: Value) -> Value:
    return b.where(a_wins & b.test("==", b) | a.test("!=", a), a)


def _is_normal_constant(x: Value) -> bool:
    return x.known is not None and abs(x.known) >= 2.0 ** (1 - BIAS)


def round_even(x: Value) -> Value:
    size = magnitude(x)
    return x.where(size.test("<", HIDDEN_BIT), copy_sign(size + HIDDEN_BIT - HIDDEN_BIT, x))


def to_integer(x: Value) -> Value:
    """Convert a float to i32, truncating and saturating. NaN gives 0."""
    low, high = DType.I32.range
    inside = x.lift(0).where(magnitude(x).test("<", high + 1), x).truncated
    return inside.where(x.test(">=", high + 1), high).where(x.test("<=", low), low)


def requant(x: Value, scale: Value, dtype: DType, zero: int) -> Value:
    low, high = dtype.range
    rounded = round_even(x.to_float * scale)
    if zero + DType.I32.range.high < high or zero + DType.I32.range.low > low:
        # A product beyond i32 can come back into range once the zero point is added. Half of such a product fits i32.
        half = to_integer(rounded * 0.5).clamped((low - zero) // 2 - 1, (high - zero) // 2 + 1)
        return (half + half + zero).clamped(low, high)
    return to_integer(rounded).clamped(low - zero, high - zero) + zero


# ---- Narrow floats, which travel in the low half of a word ----


def from_bf16(bits: Value) -> Value:
    return (bits << 16).from_bits


def to_bf16(x: Value) -> Value:
    bits = x.bits
    return (bits + 0x7FFF + (bits >> 16 & 1) >> 16).where(x.test("!=", x), NAN >> 16)


def from_f16(bits: Value) -> Value:
    size = bits & 0x7FFF
    moved = size << F16_SHIFT
    wide = (moved + F16_REBIAS).where(size.test(">=", F16_INFINITY), moved | INFINITY)
    wide = wide.where(size.test("<", F16_SMALLEST_NORMAL), (size.to_float * 2.0**-24).bits)
    return (wide | (bits ^ size) << 16).from_bits


def to_f16(x: Value) -> Value:
    size = (bits := x.bits) & MAGNITUDE
    normal = size + ((1 << F16_SHIFT - 1) - 1 - F16_REBIAS) + (size >> F16_SHIFT & 1) >> F16_SHIFT
    # The ULP of 0.5 is that of an f16's subnormals, so this sum rounds as they do.
    subnormal = (size.from_bits + 0.5).bits - (BIAS - 1 << FRACTION_BITS)
    narrow = normal.glsl(Glsl.SMin, F16_INFINITY).where(size.test(">", INFINITY), F16_NAN)
    return narrow.where(size.test("<", F16_REBIAS + HIDDEN_BIT), subnormal) | (bits ^ size) >> 16


def nearest_f16(x: Value) -> Value:
    """`from_f16(to_f16(x))` in fewer steps: adds and subtracts a float whose ULP is that of the f16 result."""
    size = (bits := x.bits) & MAGNITUDE
    power = (size & INFINITY).clamped(F16_REBIAS + HIDDEN_BIT, BIAS + 15 << FRACTION_BITS)
    large = (power + (F16_SHIFT << FRACTION_BITS)).from_bits
    rounded = size.from_bits + large - large
    return (rounded.bits.where(rounded.test(">", F16_LARGEST), INFINITY) | bits ^ size).from_bits


# ---- Division and square root: the device's estimate, corrected by its exact remainder ----


def divide(a: Value, b: Value) -> Value:
    sizes = a.bits & MAGNITUDE, b.bits & MAGNITUDE
    (dividend, dividend_exponent), (divisor, divisor_exponent) = map(_unpacked, sizes)
    is_less = dividend.test("<", divisor).as_word
    # Elements that share a divisor share its reciprocal too.
    dividend, inverse = dividend << is_less, estimate_quotient(Value.constant(a.module, a.type, 1), divisor.to_float)
    quotient = (dividend.to_float * (inverse * 2.0**24)).truncated
    remainder = (dividend << 24) - quotient * divisor
    step = _floor_or_one_less(remainder.to_float * inverse)
    quotient, remainder = quotient + step, remainder - step * divisor
    is_short = remainder.test(">=", divisor)
    quotient, remainder = quotient + is_short.as_word, remainder.where(is_short, remainder - divisor)
    bits = _packed(quotient, remainder.test("!=", 0), dividend_exponent - divisor_exponent - is_less + BIAS)
    is_zero = sizes[0].test("==", 0) | sizes[1].test("==", INFINITY)
    is_infinite = sizes[1].test("==", 0) | sizes[0].test("==", INFINITY)
    is_nan = is_zero & is_infinite | sizes[0].glsl(Glsl.SMax, sizes[1]).test(">", INFINITY)
    return (bits.where(is_zero, 0).where(is_infinite, INFINITY).where(is_nan, NAN) | (a.bits ^ b.bits) & SIGN).from_bits


def square_root(x: Value) -> Value:
    size = (bits := x.bits) & MAGNITUDE
    significand, exponent = _unpacked(size)
    significand = significand << (exponent + BIAS & 1)
    root = (estimate_root(significand.to_float * 2.0**25)).truncated
    square = significand << 25
    root += _floor_or_one_less(estimate_quotient((square - root * root).to_float, (root + root).to_float))
    remainder = square - root * root
    root += remainder.test(">", root + root).as_word
    # No square root lies half way between two floats, so the last bit alone says which is nearer.
    result = (root + 1 >> 1) + ((exponent + BIAS >> 1) - 1 << FRACTION_BITS)
    result = result.where(size.test(">=", INFINITY), bits).where(bits.test("<", 0), NAN)
    return result.where(size.test("==", 0), bits).from_bits


def estimate_quotient(a: Value, b: Value) -> Value:
    return a.apply(Op.FDiv, b)


def estimate_root(x: Value) -> Value:
    return x.glsl(Glsl.Sqrt)


def _floor_or_one_less(estimate: Value) -> Value:
    """The floor of the small number that `estimate` approximates, or one less."""
    return (estimate + 255.5).truncated - 256


def _unpacked(size: Value) -> tuple[Value, Value]:
    """The 24 bits of the significand, and the biased exponent, which is below 1 for a subnormal."""
    is_subnormal = size.test("<", HIDDEN_BIT)
    normal = size.where(is_subnormal, size.to_float.bits)
    exponent = normal >> FRACTION_BITS
    return normal & HIDDEN_BIT - 1 | HIDDEN_BIT, exponent.where(is_subnormal, exponent - (BIAS - 1 + FRACTION_BITS))


def _packed(significand: Value, sticky: Value, exponent: Value) -> Value:
    """Round a 25-bit significand to the nearest f32's bits. `sticky` says that nonzero bits follow it."""
    dropped = (3 - exponent).clamped(2, 27)
    bits = significand << 1 | sticky.as_word
    kept = bits + (bits.lift(1) << dropped - 1) - 1 + (bits >> dropped & 1) >> dropped
    return (kept + ((exponent - 1).clamped(0, 253) << FRACTION_BITS)).where(exponent.test(">", 254), INFINITY)
