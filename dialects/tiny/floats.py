"""Elementwise operations that float programs need: float functions, conversions, comparisons and `where`."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from accy.dialects.records import Empty, Operand
from accy.dialects.tiny.base import Known, require, shared_dtype
from accy.dialects.tiny.elementwise import Elementwise, Relation
from accy.support.dtypes import Array, DType, Interval, TensorSpec
from accy.support.special import erf

if TYPE_CHECKING:
    from accy.dialects.tiny.values import Value


class FloatElementwise(Elementwise[Empty]):
    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType) -> DType:
        require(operands[0].dtype.is_float, "takes floats")
        return shared_dtype(operands)


class Div(FloatElementwise):
    name = "tiny.div"
    takes_narrow = True
    lhs, rhs = Operand(0), Operand(1)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] / operands[1])


class Sqrt(FloatElementwise):
    name = "tiny.sqrt"
    in_language = takes_narrow = True
    input = Operand(0)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.sqrt(operands[0]))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return d / (y + y)


class Round(FloatElementwise):
    """Rounds to the nearest integer, half to even."""

    name = "tiny.round"
    has_zero_derivative = takes_narrow = True
    input = Operand(0)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.rint(operands[0]))


class Transcendental(FloatElementwise):
    """An increasing function that targets approximate, to within `ULPS` units in the last place of a float32."""

    ULPS = 4
    input = Operand(0)


class Exp(Transcendental):
    name = "tiny.exp"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.exp(operands[0]))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return d * y


class Log(Transcendental):
    name = "tiny.log"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.log(operands[0]))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return d / operands[0]


class Tanh(Transcendental):
    name = "tiny.tanh"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.tanh(operands[0]))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return d * ((1.0 - y) * (y + 1.0))


class Sigmoid(Transcendental):
    name = "tiny.sigmoid"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-operands[0])))

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        return d * (y * (1.0 - y))


class Erf(Transcendental):
    name = "tiny.erf"
    in_language = True

    def evaluate(self, *operands: Array) -> Array:
        return erf(operands[0])

    def partial(self, index: int, d: "Value", y: "Value", *operands: "Value") -> "Value":
        # In a narrow type, exp would magnify the rounding of the square.
        x = operands[0].cast(DType.F32)
        return d * ((-(x * x)).apply(Exp) * (2 / math.sqrt(math.pi))).cast(y.dtype)


class Convert(Elementwise[Empty]):
    """Converts to or from a float type.

    A float result is rounded to nearest. An integer result is truncated and saturated, and NaN gives 0.
    """

    name = "tiny.convert"
    takes_narrow = True
    input = Operand(0)

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType) -> DType:
        require(dtype.is_float or operands[0].dtype.is_float, "needs a float on one side; integers have cast and wrap")
        require(dtype is not DType.BOOL, "cannot give bool; compare with zero")
        return dtype

    def evaluate(self, *operands: Array) -> Array:
        x = operands[0].astype(np.float64)
        if self.spec.dtype.is_float:
            return x
        return np.where(np.isnan(x), 0, np.clip(x, *self.spec.dtype.range)).astype(np.int64)

    def bounds(self, *operands: Known) -> Interval:
        return self.spec.dtype.range


@dataclass(frozen=True)
class Comparison:
    relation: Relation


class Compare(Elementwise[Comparison]):
    """Compares two operands. With a NaN, only `ne` is true."""

    name = "tiny.compare"
    record_type = Comparison
    takes_narrow = True
    lhs, rhs = Operand(0), Operand(1)

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: Comparison, dtype: DType) -> DType:
        shared_dtype(operands)
        return DType.BOOL

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(getattr(operator, self.record.relation.name.lower())(*operands), np.int64)

    def bounds(self, *operands: Known) -> Interval:
        return DType.BOOL.range


class Where(Elementwise[Empty]):
    name = "tiny.where"
    takes_narrow = True
    condition, if_true, if_false = Operand(0), Operand(1), Operand(2)

    @classmethod
    def result_dtype(cls, operands: Sequence[TensorSpec], record: Empty, dtype: DType) -> DType:
        require(operands[0].dtype is DType.BOOL, f"needs a bool to choose by, not {operands[0].dtype}")
        return shared_dtype(operands[1:])

    def evaluate(self, *operands: Array) -> Array:
        return np.where(operands[0], operands[1], operands[2])

    def bounds(self, *operands: Known) -> Interval:
        return Interval.around(*operands[1].range, *operands[2].range)
