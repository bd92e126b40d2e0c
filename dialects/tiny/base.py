"""The base class of `tiny` operations with a result, each of which defines its type, its value and its range."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from accy.dialects.records import R, RecordOp
from accy.dialects.tensors import spec_of
from accy.support import limits
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec, compact


class Known(NamedTuple):
    """The range analysis's facts about a value: its interval, and its elements if it is constant.

    A float has the range of an i32, so that data movement preserves all of its bits.
    """

    range: Interval
    elements: Array | None = None
    # Set if `elements` still have this type. Widening every weight for the analysis would take 8 bytes for each.
    stored_dtype: DType | None = None

    @property
    def constant(self) -> Array | None:
        """The elements in int64 or float64, or None if the value is not constant."""
        if self.elements is None or self.stored_dtype is None:
            return self.elements
        return np.broadcast_to(self.stored_dtype.widened(compact(self.elements)), self.elements.shape)


class TinyOp(RecordOp[R]):
    """A pure operation with one tensor result. Subclasses define `infer`, `evaluate` and `bounds`."""

    traits = traits_def(Pure())
    has_result = True
    # Whether the result modulo 2^32 depends only on the operands modulo 2^32.
    modular: ClassVar[bool] = False
    # False if the result is a view that needs no memory, so that no size limit applies.
    takes_space: ClassVar[bool] = True
    # False for constants and data movement, whose results need no rounding or wrapping.
    computes: ClassVar[bool] = True
    # True if `evaluate` needs no widening: operands in their own types, f32 or an integer's, give the same result once
    # that is rounded or wrapped. An elementwise operation with an i32 result gets its integers as i32.
    takes_narrow: ClassVar[bool] = False
    # True if a float result passes no tangent on. An integer result never does.
    has_zero_derivative: ClassVar[bool] = False

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: R, dtype: DType, shape: Shape) -> TensorSpec:  # type: ignore[misc]
        """Checks the operands and infers the result's type.

        `dtype` and `shape` are the requested ones, which matter only where the operands do not determine them.
        """
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array:
        """The result, from integers in int64 and floats in float64, neither wrapped nor rounded to its type."""
        raise NotImplementedError

    def exact(self, *operands: Array) -> Array:
        """The result as exact integers, or as the nearest floats of the result's type."""
        with np.errstate(all="ignore"):
            result = np.asarray(self.evaluate(*operands))
        return self.spec.dtype.rounded(result) if self.computes and self.spec.dtype.is_float else result

    def bounds(self, *operands: Known) -> Interval:
        """An interval that holds every element of the exact result, if that is an integer."""
        raise NotImplementedError

    @property
    def spec(self) -> TensorSpec:
        return spec_of(self.result)

    def with_operands(self, operands: Sequence[SSAValue]) -> Self:
        """A detached copy of this operation, on new operands of the same types."""
        copy = self.of(self.record, operands, self.result.type, self.location)
        copy.result.name_hint = self.result.name_hint
        return copy

    def check(self) -> None:
        spec = self.spec
        check_shape(spec.shape)
        if self.takes_space:
            check_size(spec)
        expected = self.infer([spec_of(value) for value in self.operands], self.record, spec.dtype, spec.shape)
        require(spec == expected, f"gives {expected}, not {spec}")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def require_integers(operands: Sequence[TensorSpec]) -> None:
    require(all(operand.dtype.is_integer for operand in operands), "takes integers")


def shared_dtype(operands: Sequence[TensorSpec]) -> DType:
    """The operands' common element type, or i32 for a mix of integer types."""
    first = operands[0].dtype
    if all(operand.dtype is first for operand in operands):
        return first
    listed = " and ".join(str(operand.dtype) for operand in operands)
    require(
        all(operand.dtype.is_integer for operand in operands), f"takes integers or floats of one type, not {listed}"
    )
    return DType.I32


def check_shape(shape: Shape) -> None:
    require(len(shape) <= limits.RANK, f"has {len(shape)} axes; the limit is {limits.RANK}")
    require(all(size > 0 for size in shape), "has an empty axis; every size must be at least 1")


def check_size(spec: TensorSpec) -> None:
    if spec.elements > limits.TENSOR_ELEMENTS:
        raise VerifyException(f"has {spec.elements:,} elements; the limit for one tensor is {limits.TENSOR_ELEMENTS:,}")
