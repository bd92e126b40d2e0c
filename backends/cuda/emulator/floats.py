"""Bit-exact floating-point instructions. A NaN result is the GPU's canonical NaN: all ones but the sign."""

import ml_dtypes
import numpy as np

from accy.backends.cuda.emulator.decoding import Operands, dtype_of, instruction
from accy.backends.cuda.emulator.integers import COMPARISONS, Function, conversion
from accy.backends.cuda.emulator.lanes import Step, Values

ARITHMETIC: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
ROUNDINGS: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
NAN = np.uint32(0x7FFFFFFF)
EXPONENT_BITS, TF32_BITS = np.uint32(0x7F800000), np.uint32(0xFFFFE000)
# Looking an f16 up is several times faster than NumPy's conversion.
with np.errstate(invalid="ignore"):
    F16_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def canonical(values: Values) -> Values:
    """The bits of f32 values, with every NaN made canonical."""
    nans = np.isnan(values)
    return np.where(nans, NAN, values.view(np.uint32)) if np.count_nonzero(nans) else values.view(np.uint32)


def widened(bits: Values, kind: str) -> Values:
    """f32 values from the bits of f16 or bf16."""
    return F16_VALUES.take(bits) if kind == "f16" else (bits.astype(np.uint32) << 16).view(np.float32)


def narrowed(values: Values, kind: str) -> Values:
    bits = values.astype(np.float16 if kind == "f16" else ml_dtypes.bfloat16).view(np.uint16)
    bits[np.isnan(values)] = 0x7FFF
    return bits


def nearest_tf32(bits: Values) -> Values:
    """Rounds f32 bits as a TMA load through a TFLOAT32 map does: to nearest even, keeping infinities and NaNs."""
    rounded = (bits + (0xFFF + (bits >> 13 & 1))) & TF32_BITS
    return np.where(bits & EXPONENT_BITS == EXPONENT_BITS, bits, rounded)


def fma(a: Values, b: Values, c: Values) -> Values:
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    rounded: Values = total.astype(np.float32)
    # The product is exact. Double rounding of the sum errs only if the first lands halfway between two f32.
    low_bits_zero = total.view(np.uint64) << 36 == 0
    if np.count_nonzero(low_bits_zero) and np.count_nonzero(halfway := low_bits_zero & (total != rounded)):
        from_c = total - product
        error = (product - (total - from_c)) + (c - from_c)
        nudged = np.nextafter(total, np.copysign(np.inf, error))
        return np.where(halfway & (np.abs(error) > 0), nudged, total).astype(np.float32)
    return rounded


@instruction("(add|sub|mul)(?:.rn)?.f32")
@instruction("(div).rn.f32")
def arithmetic(operands: Operands, name: str) -> Step:
    function = ARITHMETIC[name]
    return operands.compute(lambda a, b: canonical(function(a, b)), "f32", "f32", "f32")


@instruction("fma.rn.f32")
def multiply_add(operands: Operands) -> Step:
    return operands.compute(lambda a, b, c: canonical(fma(a, b, c)), "f32", "f32", "f32", "f32")


@instruction("(sqrt|rcp).rn.f32")
def root_or_reciprocal(operands: Operands, name: str) -> Step:
    function: Function = np.sqrt if name == "sqrt" else np.reciprocal
    return operands.compute(lambda a: canonical(function(a)), "f32", "f32")


@instruction("(neg|abs).f32")
def change_sign(operands: Operands, name: str) -> Step:
    return operands.compute(np.negative if name == "neg" else np.abs, "f32", "f32")


@instruction("copysign.f32")
def copy_sign(operands: Operands) -> Step:
    # The sign comes first, unlike in C.
    return operands.compute(lambda sign, magnitude: np.copysign(magnitude, sign), "f32", "f32", "f32")


@instruction("(min|max)(.NaN)?.f32")
def min_max(operands: Operands, name: str, keeps_nan: str | None) -> Step:
    function: Function = (np.minimum, np.maximum)[name == "max"] if keeps_nan else (np.fmin, np.fmax)[name == "max"]
    # Equal values differ at most in the sign of zero.
    tie: Function = np.bitwise_and if name == "max" else np.bitwise_or

    def choose(a: Values, b: Values) -> Values:
        return np.where(a == b, tie(a.view(np.uint32), b.view(np.uint32)), canonical(function(a, b)))

    return operands.compute(choose, "f32", "f32", "f32")


@instruction("setp.(eq|ne|lt|le|gt|ge)(u?).f32")
def compare(operands: Operands, relation: str, or_unordered: str) -> Step:
    function = COMPARISONS[relation]
    if bool(or_unordered) == (relation == "ne"):
        return operands.compute(function, "pred", "f32", "f32")
    return operands.compute(
        lambda a, b: np.where(np.isnan(a) | np.isnan(b), bool(or_unordered), function(a, b)), "pred", "f32", "f32"
    )


@instruction("setp.(nan|num).f32")
def compare_nans(operands: Operands, relation: str) -> Step:
    return operands.compute(lambda a, b: (np.isnan(a) | np.isnan(b)) == (relation == "nan"), "pred", "f32", "f32")


@instruction("(add|sub|mul)(?:.rn)?.(f16)(x2)?")
@instruction("(add|sub|mul)(?:.rn)?.(bf16)(x2)?", sm=90)
def half_arithmetic(operands: Operands, name: str, kind: str, pairs: str | None) -> Step:
    function, held = ARITHMETIC[name], "b32" if pairs else "b16"

    def halves(bits: Values) -> Values:
        return widened(np.ascontiguousarray(bits).view(np.uint16).reshape(len(bits), -1), kind)

    # f32 has more than twice the digits, so rounding to it first changes nothing.
    return operands.compute(
        lambda a, b: narrowed(function(halves(a), halves(b)), kind).view(a.dtype).ravel(), held, held, held
    )


@instruction("cvt.(r[nzmp]i).f32.f32")
def round_to_integral(operands: Operands, rounding: str) -> Step:
    return operands.compute(lambda a: canonical(ROUNDINGS[rounding](a)), "f32", "f32")


@instruction("cvt.(r[nzmp]i).([su](?:8|16|32|64)).f32")
def to_integer(operands: Operands, rounding: str, kind: str) -> Step:
    dtype = dtype_of(kind)
    limits = np.iinfo(dtype)
    of_nan = np.array(1 << 63 if dtype.itemsize == 8 else 0, np.uint64).astype(dtype)

    def saturate(a: Values) -> Values:
        integral = ROUNDINGS[rounding](a).astype(np.float64)
        result: Values = np.maximum(integral, float(limits.min)).astype(dtype)
        result[integral >= float(limits.max)] = limits.max
        result[np.isnan(a)] = of_nan
        return result

    return conversion(operands, kind, "f32", saturate)


@instruction("cvt.rn.f32.([su](?:8|16|32|64))")
def from_integer(operands: Operands, kind: str) -> Step:
    return conversion(operands, "b32", kind, lambda a: a.astype(np.float32).view(np.uint32))


@instruction("cvt.rn.(f16|bf16).f32")
def to_half(operands: Operands, kind: str) -> Step:
    return conversion(operands, "b16", "f32", lambda a: narrowed(a, kind))


@instruction("cvt.rn.(f16).([su](?:8|16))")
@instruction("cvt.rn.(bf16).([su](?:8|16))", sm=90)
def integer_to_half(operands: Operands, to: str, of: str) -> Step:
    return conversion(operands, "b16", of, lambda a: narrowed(a.astype(np.float32), to))


@instruction("cvt.rn.(bf16).(f16)", sm=90)
@instruction("cvt.rn.(f16).(bf16)", sm=90)
def between_halves(operands: Operands, to: str, of: str) -> Step:
    return conversion(operands, "b16", "b16", lambda a: narrowed(widened(a, of), to))


@instruction("cvt.rn.(f16|bf16)x2.f32")
def to_halves(operands: Operands, kind: str) -> Step:
    return operands.compute(
        lambda high, low: narrowed(high, kind).astype(np.uint32) << 16 | narrowed(low, kind), "b32", "f32", "f32"
    )


@instruction("cvt.f32.(f16|bf16)")
def from_half(operands: Operands, kind: str) -> Step:
    if kind == "f16":
        return conversion(operands, "b32", "b16", lambda a: canonical(widened(a, kind)))
    return conversion(operands, "b32", "b16", lambda a: widened(a, kind).view(np.uint32))
