"""What every `tiny` operation with a result provides: its type, its value and its range."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from xdsl.irdl import traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from accy.dialects.records import R, RecordOp
from accy.dialects.tensors import spec_of
from accy.support import limits
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec


class Known(NamedTuple):
    """What is known of a value without running: its range, and its elements if it is constant.

    An f32 value has the range of its bits, as an i32, so that whatever moves it moves all of them.
    """

    range: Interval
    constant: Array | None = None


class TinyOp(RecordOp[R]):
    traits = traits_def(Pure())
    has_result = True
    # Whether the result modulo 2^32 depends only on the operands modulo 2^32.
    modular: ClassVar[bool] = False
    takes_space: ClassVar[bool] = True

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: R, dtype: DType, shape: Shape) -> TensorSpec:
        """The result's type. `dtype` and `shape` are those asked for, where the operation has a choice."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array:
        """The exact result, from integers in int64."""
        raise NotImplementedError

    def bounds(self, *operands: Known) -> Interval:
        """An interval that holds every element of the exact result."""
        raise NotImplementedError

    @property
    def spec(self) -> TensorSpec:
        return spec_of(self.result)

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
    require(all(operand.dtype.is_integer for operand in operands), "takes integers; f32 can only be a scale")


def check_shape(shape: Shape) -> None:
    require(len(shape) <= limits.RANK, f"has {len(shape)} axes; the limit is {limits.RANK}")
    require(all(size > 0 for size in shape), "has an empty axis; every size must be at least 1")


def check_size(spec: TensorSpec) -> None:
    if spec.elements > limits.TENSOR_ELEMENTS:
        raise VerifyException(f"has {spec.elements:,} elements; the limit for one tensor is {limits.TENSOR_ELEMENTS:,}")
