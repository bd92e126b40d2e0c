"""How a program's inputs and outputs appear in the IR, in every dialect."""

from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from accy.support import limits
from accy.support.dtypes import DType, Interval, Port, Shape, TensorSpec


class InputPort:
    """Marks an operation whose record names one of the program's inputs."""


class OutputPort:
    """Marks an operation whose record names one of the program's outputs."""


@dataclass(frozen=True)
class Signature:
    name: str
    dtype: DType
    shape: Shape
    # An input's declared range. If empty, the input can hold any value of its type.
    range: tuple[int, ...] = ()

    @property
    def port(self) -> Port:
        return Port(self.name, TensorSpec(self.dtype, self.shape))

    @property
    def input_port(self) -> Port:
        if self.dtype.is_float:
            return self.port
        return Port(self.name, self.port.spec, Interval(*self.range) if self.range else self.dtype.range)

    def check(self) -> None:
        if len(self.shape) > limits.RANK or min(self.shape, default=1) < 1:
            raise VerifyException(f"needs a shape of at most {limits.RANK} sizes, each at least 1")
        if self.port.spec.elements > limits.TENSOR_ELEMENTS:
            raise VerifyException(f"has more elements than the limit for one tensor, {limits.TENSOR_ELEMENTS:,}")
        if self.range and not (
            len(self.range) == 2
            and self.dtype.is_integer
            and self.dtype.range.low <= self.range[0] <= self.range[1] <= self.dtype.range.high
        ):
            raise VerifyException(f"needs a range [low, high] within {self.dtype}")
