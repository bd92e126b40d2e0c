"""Elementwise arithmetic. Operands have the result's shape, and any integer types or one float type."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from accy.dialects.records import Empty, Operand, R
from accy.dialects.tiny.base import Known, TinyOp, require, require_integers, shared_dtype
from accy.support import ieee
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec, compact

if TYPE_CHECKING:
    from accy.dialects.tiny.values import Value


class Relation(Enum):
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()


class Elementwise(TinyOp[R]):
    commutative: ClassVar[bool] = False
    # True for an even function such as abs, whose minimum, 0 at zero, may lie inside its operand's range.
    even: ClassVar[bool] = False
    # True makes the operation a function of `.tiny`, of `accy` and of NumPy on traced values, under its own name.
    in_language: ClassVar[bool] = False

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: R, dtype: DType, shape: Shape) -> TensorSpec:  # type: ignore[misc]
        require(all(operand.shape == operands[0].shape for operand in operands), "needs operands of one shape")
        return TensorSpec(cls.result_dtype(operands, record, dtype), operands[0].shape)

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: R, dtype: DType) -> DType:  # type: ignore[misc]
        shared = shared_dtype(operands)
        return shared if shared.is_float else DType.I32

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        """The share of the tangent of the result `y` that comes from the tangent `d` of operand `index`.

        It must be linear in `d`, so that reverse mode can transpose it.
        """
        raise NotImplementedError


class Add(Elementwise[Empty]):
    name = "tiny.add"
    lhs, rhs = Operand(0), Operand(1)
    modular = commutative = takes_narrow = True

    def evaluate(self, *operands: Array) -> Array:
        return operands[0] + operands[1]

    def bounds(self, *operands: Known) -> Interval:
        left, right = (operand.range for operand in operands)
        return Interval(left.low + right.low, left.high + right.high)

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return d


class Sub(Elementwise[Empty]):
    name = "tiny.sub"
    lhs, rhs = Operand(0), Operand(1)
    modular = takes_narrow = True

    def evaluate(self, *operands: Array) -> Array:
        return operands[0] - operands[1]

    def bounds(self, *operands: Known) -> Interval:
        left, right = (operand.range for operand in operands)
        return Interval(left.low - right.high, left.high - right.low)


class Mul(Elementwise[Empty]):
    name = "tiny.mul"
    lhs, rhs = Operand(0), Operand(1)
    modular = commutative = takes_narrow = True

    def evaluate(self, *operands: Array) -> Array:
        return operands[0] * operands[1]

    def bounds(self, *operands: Known) -> Interval:
        product = operands[0].range.times(operands[1].range)
        return Interval(max(product.low, 0), product.high) if self.lhs is self.rhs else product

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return operands[0] * d if index else d * operands[1]


class Neg(Elementwise[Empty]):
    name = "tiny.neg"
    input = Operand(0)
    modular = takes_narrow = True

    def evaluate(self, *operands: Array) -> Array:
        return -operands[0]

    def bounds(self, *operands: Known) -> Interval:
        return Interval(-operands[0].range.high, -operands[0].range.low)


class Abs(Elementwise[Empty]):
    name = "tiny.abs"
    in_language = True
    input = Operand(0)
    even = takes_narrow = True

    def evaluate(self, *operands: Array) -> Array:
        return abs(operands[0])

    def bounds(self, *operands: Known) -> Interval:
        low, high = operands[0].range
        return Interval(max(low, -high, 0), max(-low, high))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return operands[0].compare(Relation.GE, 0).select(d, -d)


@dataclass(frozen=True)
class ShiftAmount:
    amount: int


class Shift(Elementwise[ShiftAmount]):
    record_type = ShiftAmount
    takes_narrow = True
    input = Operand(0)

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: ShiftAmount, dtype: DType) -> DType:
        require(0 <= record.amount <= 31, f"shifts by 0 to 31, not by {record.amount}")
        require_integers(operands)
        return DType.I32

    def bounds(self, *operands: Known) -> Interval:
        return Interval.of(self.evaluate(np.array(operands[0].range)))


class Shl(Shift):
    name = "tiny.shl"
    modular = True

    def evaluate(self, *operands: Array) -> Array:
        return operands[0] << self.record.amount


class Shr(Shift):
    name = "tiny.shr"

    def evaluate(self, *operands: Array) -> Array:
        return operands[0] >> self.record.amount


class Extremum(Elementwise[Empty]):
    lhs, rhs = Operand(0), Operand(1)
    commutative = takes_narrow = True

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType) -> DType:
        return shared_dtype(operands)

    def bounds(self, *operands: Known) -> Interval:
        return Interval.of(self.evaluate(*(np.array(operand.range) for operand in operands)))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        """Operands that tie share the derivative equally."""
        (a, b), wins = operands, Relation.GT if isinstance(self, Maximum) else Relation.LT
        share = a.compare(wins, b).select(1, a.compare(Relation.EQ, b).select(a.full(0.5), 0))
        return d * (1 - share if index else share)


class Maximum(Extremum):
    name = "tiny.maximum"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return ieee.maximum(operands[0], operands[1])


class Minimum(Extremum):
    name = "tiny.minimum"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return ieee.minimum(operands[0], operands[1])


def _at_least_i32(integers: Array) -> np.dtype:
    """The type for a result of these integers: int64 if they are widened."""
    return np.promote_types(integers.dtype, np.int32)


def saturated(whole: Array, zero: Array | int, dtype: DType) -> Array:
    """Whole floats plus a zero point, clamped to the range of a byte type. NaN gives the type's minimum."""
    # A sum that float32 must round is far outside a byte's range, unless the zero point is as large.
    is_small = np.abs(compact(np.asarray(zero, np.int64))).max() < 1 << 23
    shifted = np.asarray(np.add(whole, zero, dtype=np.float32 if is_small else np.float64))
    np.fmax(shifted, dtype.range.low, out=shifted)
    np.minimum(shifted, dtype.range.high, out=shifted)
    return shifted


class Conversion(Elementwise[Empty]):
    input = Operand(0)
    takes_narrow = True

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType) -> DType:
        require_integers(operands)
        require(dtype.is_integer and dtype is not DType.BOOL, "gives i4, i8, u8 or i32")
        return dtype


class Cast(Conversion):
    """Changes the integer type but no value. The range check proves that the values fit."""

    name = "tiny.cast"

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range


class Wrap(Conversion):
    name = "tiny.wrap"

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].astype(self.spec.dtype.numpy, copy=False).astype(_at_least_i32(operands[0]), copy=False)

    def bounds(self, *operands: Known) -> Interval:
        limits = self.spec.dtype.range
        return operands[0].range if operands[0].range.within(limits) else limits


@dataclass(frozen=True)
class ZeroPoint:
    zero: int = 0


class Requant(Elementwise[ZeroPoint]):
    """saturate(round_half_even(f32(x) * scale) + zero), with the product rounded to float32."""

    name = "tiny.requant"
    record_type = ZeroPoint
    input, scale = Operand(0), Operand(1)
    takes_narrow = True

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: ZeroPoint, dtype: DType) -> DType:
        require(operands[0].dtype.is_integer, "takes integers; for floats, write cast(round(x * scale) + zero, T)")
        require(operands[1].dtype is DType.F32, f"needs an f32 scale, not {operands[1].dtype}")
        require(dtype in (DType.I8, DType.U8), f"gives i8 or u8, not {dtype}")
        require(Interval.around(record.zero).within(DType.I32.range), "needs a zero point that fits i32")
        return dtype

    def evaluate(self, *operands: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            rounded = np.rint(operands[0].astype(np.float32) * operands[1].astype(np.float32))
        return saturated(rounded, self.record.zero, self.spec.dtype).astype(_at_least_i32(operands[0]))

    def bounds(self, *operands: Known) -> Interval:
        values, scale = operands
        if scale.constant is None or not np.isfinite(compact(scale.constant)).all():
            return self.spec.dtype.range
        stored = compact(scale.constant)
        scales = np.array([[stored.min()], [stored.max()]], np.float32)
        return Interval.of(self.evaluate(np.array(values.range), scales))
