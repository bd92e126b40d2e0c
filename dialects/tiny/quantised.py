"""Quantisation operations, which other primitives cannot reproduce bit for bit, or which a target must recognise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from accy.dialects.records import Operand
from accy.dialects.tensors import Elements
from accy.dialects.tiny.base import Known, require
from accy.dialects.tiny.elementwise import Elementwise, saturated
from accy.support.dtypes import Array, DType, Interval, TensorSpec

BYTES = (DType.I8, DType.U8)
NO_SCALE = Elements(DType.F32, b"")


def fma(integers: Array, factor: float, addend: Array | float) -> Array:
    """integers * factor + addend, for small integers and two float32s, rounded once to float32.

    The float64 sum is rounded to odd, which prevents double rounding.
    """
    product = integers * np.float64(factor)
    rounded = np.asarray(product + addend)
    # Knuth's TwoSum.
    error = (product - (rounded - (virtual_addend := rounded - product))) + (addend - virtual_addend)
    is_even = rounded.view(np.int64) & 1 == 0
    odd = np.where(
        (error != 0) & is_even & np.isfinite(rounded), np.nextafter(rounded, np.copysign(np.inf, error)), rounded
    )
    return odd.astype(np.float32).astype(np.float64)


@dataclass(frozen=True)
class RequantAddParams:
    # Three float32 coefficients: a multiplier for each operand, and a constant to add.
    weights: Elements

    @classmethod
    def of(cls, scales: Sequence[float], zeros: Sequence[int]) -> Self:
        """Derives the coefficients as onnxruntime does, from the scales and zero points of a, b and the result."""
        with np.errstate(all="ignore"):
            left, right = np.array(scales[:2], np.float32) / np.float32(scales[2])
            constant = np.float32(zeros[2]) - fma(np.array(zeros[0]), left, float(right * np.float32(zeros[1])))
            return cls(Elements.of(np.array([left, right, constant]), DType.F32))

    @property
    def coefficients(self) -> list[float]:
        return [*map(float, self.weights.array)]


class RequantAdd(Elementwise[RequantAddParams]):
    """saturate(round_half_even(fma(a, left, fma(b, right, constant)))) in float32, which is ONNX's QLinearAdd."""

    name = "tiny.requant_add"
    record_type = RequantAddParams
    takes_narrow = True
    lhs, rhs = Operand(0), Operand(1)
    # Far beyond any real model's, and far from where a float32 overflows or is subnormal.
    MIN_MULTIPLIER, MAX_MULTIPLIER = 2.0**-60, 2.0**60
    # From this size on, a table of every result soon pays for itself.
    TABULATED_ELEMENTS = 1 << 14

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: RequantAddParams, dtype: DType) -> DType:
        first, second = (operand.dtype for operand in operands)
        require(first is second and first in BYTES, f"takes two of i8 or two of u8, not {first} and {second}")
        require(record.weights.dtype is DType.F32 and len(record.coefficients) == 3, "needs three f32 weights")
        *factors, constant = record.coefficients
        is_sound = all(cls.MIN_MULTIPLIER <= each <= cls.MAX_MULTIPLIER for each in factors) and math.isfinite(constant)
        require(is_sound, "needs scales that are positive, and within a factor of 2^60 of the result's")
        return first

    def evaluate(self, *operands: Array) -> Array:
        a, b = operands
        if a.itemsize == 1 and a.size >= self.TABULATED_ELEMENTS:
            return np.asarray(self._table.take(a.view(np.uint8).astype(np.uint16) << 8 | b.view(np.uint8)))
        return self._sum(a, b)

    def _sum(self, a: Array, b: Array) -> Array:
        left, right, constant = self.record.coefficients
        result = fma(a, left, fma(b, right, constant))
        return np.asarray(np.clip(np.rint(result), *self.spec.dtype.range), np.int64)

    @cached_property
    def _table(self) -> Array:
        """The result for each pair of bytes."""
        values = np.arange(256).astype(self.spec.dtype.numpy)
        return self._sum(values[:, None], values).astype(values.dtype).ravel()

    def bounds(self, *operands: Known) -> Interval:
        return Interval.of(self.evaluate(*(np.array(operand.range) for operand in operands)))


def _quantised(x: Array, scale: Array, zero: Array | int, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        steps = np.rint(np.asarray(x, np.float32) / np.asarray(scale, np.float32))
        return saturated(steps, zero, dtype).astype(np.int64)


@dataclass(frozen=True)
class QuantParams:
    """Per-tensor quantisation parameters: an integer q stands for (q - `zero`) * `scale`."""

    # Empty for an operation that takes its parameters as operands.
    scale: Elements = NO_SCALE
    zero: int = 0

    @classmethod
    def of(cls, scale: float, zero: int) -> Self:
        return cls(Elements.of(np.array([scale]), DType.F32), zero)

    def check(self, dtype: DType) -> None:
        require(dtype in BYTES, f"is between f32 and i8 or u8, not {dtype}")
        require(self.scale.dtype is DType.F32 and self.scale.array.size == 1, "needs one f32 for its scale")
        require(Interval.around(self.zero).within(dtype.range), f"needs a zero point that fits {dtype}")

    def quantise(self, x: Array, dtype: DType) -> Array:
        """Rounds half to even, and saturates to `dtype`. NaN gives the type's minimum."""
        return _quantised(x, self.scale.array[0], self.zero, dtype)

    def dequantise(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray((np.asarray(x, np.int32) - self.zero).astype(np.float32) * self.scale.array[0])


class QuantisationOp(Elementwise[QuantParams]):
    """A conversion between f32 and quantised integers.

    Constant per-tensor parameters are its record, so that it is unary. Any others (per axis, per block, or computed at
    run time) are two more operands, the scale and the zero point, broadcast like those of any elementwise operation.
    """

    record_type = QuantParams
    takes_narrow = True
    operand_count = None
    input = Operand(0)

    @property
    def is_per_tensor(self) -> bool:
        return len(self.operands) == 1

    def check(self) -> None:
        require(len(self.operands) in (1, 3), f"takes 1 or 3 operands, not {len(self.operands)}")
        super().check()

    @staticmethod
    def check_parameters(parameters: Sequence[TensorSpec], record: QuantParams, dtype: DType) -> None:
        """`parameters` are the operands after the first, and `dtype` is the type of the integers."""
        if not parameters:
            record.check(dtype)
            return
        require(record == QuantParams(), "takes its scale and zero point as operands or as fields, not as both")
        are_typed = [each.dtype for each in parameters] == [DType.F32, dtype]
        require(are_typed, f"needs an f32 scale and a zero point of {dtype} after its first operand")


class Quantise(QuantisationOp):
    """saturate(round_half_even(x / scale) + zero). NaN gives the type's minimum."""

    name = "tiny.quantise"

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: QuantParams, dtype: DType) -> DType:
        require(operands[0].dtype is DType.F32, f"takes f32, not {operands[0].dtype}")
        require(dtype in BYTES, f"gives i8 or u8, not {dtype}")
        cls.check_parameters(operands[1:], record, dtype)
        return dtype

    def evaluate(self, *operands: Array) -> Array:
        if not operands[1:]:
            return self.record.quantise(operands[0], self.spec.dtype)
        x, scale, zero = operands
        return _quantised(x, scale, zero, self.spec.dtype)

    def bounds(self, *operands: Known) -> Interval:
        return self.spec.dtype.range


class Dequantise(QuantisationOp):
    """(f32(x) - f32(zero)) * scale. With its parameters as operands it also takes i32, the type of biases."""

    name = "tiny.dequantise"

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: QuantParams, dtype: DType) -> DType:
        source = operands[0].dtype
        require(source in (*BYTES, DType.I32), f"takes i8, u8 or i32, not {source}")
        cls.check_parameters(operands[1:], record, source)
        return DType.F32

    def evaluate(self, *operands: Array) -> Array:
        if not operands[1:]:
            return self.record.dequantise(operands[0]).astype(np.float64)
        x, scale, zero = operands
        return np.asarray((x.astype(np.float32) - zero.astype(np.float32)) * scale)
