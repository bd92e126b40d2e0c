"""What front ends and passes share: the broadcasting rule, and the operations in which array code is written."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

from numpy.typing import ArrayLike
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.support.callers import located
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType, Shape

ARITHMETIC: dict[str, type[tiny.Elementwise]] = {"+": tiny.Add, "-": tiny.Sub, "*": tiny.Mul, "/": tiny.Div}


class BaseTensor:
    """A tensor under construction. Its arithmetic operators add to the active builder's program."""

    shape: Shape

    def _builder_of(self, symbol: str) -> "ArrayBuilder[Any]":
        return active_builder(f"'{symbol}'")

    def _operate(self, symbol: str, left: object, right: object) -> Self:
        result: Self = self._builder_of(symbol).operator(symbol, left, right)
        return result

    def __add__(self, other: "Self | ArrayLike") -> Self:
        return self._operate("+", self, other)

    def __radd__(self, other: ArrayLike) -> Self:
        return self._operate("+", other, self)

    def __sub__(self, other: "Self | ArrayLike") -> Self:
        return self._operate("-", self, other)

    def __rsub__(self, other: ArrayLike) -> Self:
        return self._operate("-", other, self)

    def __mul__(self, other: "Self | ArrayLike") -> Self:
        return self._operate("*", self, other)

    def __rmul__(self, other: ArrayLike) -> Self:
        return self._operate("*", other, self)

    def __truediv__(self, other: "Self | ArrayLike") -> Self:
        return self._operate("/", self, other)

    def __rtruediv__(self, other: ArrayLike) -> Self:
        return self._operate("/", other, self)

    def __neg__(self) -> Self:
        result: Self = self._builder_of("-").negative(self)
        return result


T = TypeVar("T", bound=BaseTensor)


class ArrayBuilder(ABC, Generic[T]):
    """Builds `tiny` operations on tensors of type `T`. A subclass supplies its rules for element types."""

    @abstractmethod
    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: T,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
    ) -> T:
        """Builds one operation on the operands as they are."""

    @abstractmethod
    def eltwise(self, kind: type[tiny.Elementwise], *operands: T | float, record: object = None) -> T:
        """Gives the operands their types, numbers included, and then calls `broadcasting`."""

    @abstractmethod
    def indices(self, array: Array) -> T:
        """A constant of this builder's type for indices."""

    @abstractmethod
    def scalar_like(self, number: float, x: T) -> T:
        """A scalar constant with the element type of `x`."""

    @abstractmethod
    def is_float(self, x: T) -> bool: ...

    @contextmanager
    def activated(self) -> Iterator[Self]:
        """Makes this the builder that operators on tensors use."""
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def broadcasting(
        self, kind: type[tiny.Elementwise], *operands: T, record: object = None, dtype: DType = DType.I32
    ) -> T:
        """Builds an elementwise operation, on operands that are first broadcast to one shape."""
        shape = broadcast_shape(*(each.shape for each in operands))
        return self.op(kind, *(self.broadcast(each, shape) for each in operands), record=record, dtype=dtype)

    def operator(self, symbol: str, left: T | float, right: T | float) -> T:
        return self.eltwise(ARITHMETIC[symbol], left, right)

    def negative(self, x: T) -> T:
        return self.eltwise(tiny.Neg, x)

    def compare(self, left: T | float, relation: tiny.Relation, right: T | float) -> T:
        return self.eltwise(tiny.Compare, left, right, record=tiny.Comparison(relation))

    def where(self, condition: T, a: T | float, b: T | float) -> T:
        return self.eltwise(tiny.Where, condition, a, b)

    def stop_gradient(self, x: T) -> T:
        return self.op(tiny.StopGradient, x)

    def reshape(self, x: T, shape: Sequence[int]) -> T:
        return x if x.shape == tuple(shape) else self.op(tiny.Reshape, x, shape=shape)

    def broadcast(self, x: T, shape: Shape) -> T:
        return x if x.shape == shape else self.op(tiny.Broadcast, x, shape=shape)

    def transpose(self, x: T, axes: Sequence[int]) -> T:
        return x if list(axes) == sorted(axes) else self.op(tiny.Transpose, x, record=tiny.Axes(tuple(axes)))

    def reduce(self, kind: type[tiny.Reduction], x: T, axes: Sequence[int], *, keep: bool = False) -> T:
        """Reduces `x` over `axes`. A sum of floats is f32, and a sum of narrow integers is i32."""
        result = self.op(kind, x, record=tiny.Axes(tuple(sorted(axes))))
        return self.reshape(result, kept_shape(x, axes)) if keep else result

    def sum(self, x: T, axes: Sequence[int], *, keep: bool = False) -> T:
        return self.reduce(tiny.Sum, x, axes, keep=keep)

    def max(self, x: T, axes: Sequence[int], *, keep: bool = False) -> T:
        return self.reduce(tiny.Max, x, axes, keep=keep)


# The type of the active builder's tensors depends on the front end that is running.
_active: ContextVar[ArrayBuilder[Any] | None] = ContextVar("builder", default=None)


def is_building() -> bool:
    return _active.get() is not None


def active_builder(subject: str) -> ArrayBuilder[Any]:
    """The active builder. If there is none, the error names the user's call as `subject`."""
    if (build := _active.get()) is None:
        raise located(Error(f"{subject} works on traced values, so only inside an @accy.program, a rule or a layer"))
    return build


def broadcast_shape(*shapes: Shape, operands: Sequence[object] = ()) -> Shape:
    """NumPy's broadcasting rule. An error shows `operands`, or by default the shapes."""
    rank = max(map(len, shapes))
    sizes = [set(column) - {1} for column in zip(*((1,) * (rank - len(each)) + each for each in shapes), strict=True)]
    if any(len(options) > 1 for options in sizes):
        raise VerifyException(f"cannot broadcast {' with '.join(map(str, operands or map(list, shapes)))}")
    return tuple(max(options, default=1) for options in sizes)


def kept_shape(x: BaseTensor, reduced: Sequence[int]) -> Shape:
    """The shape of a reduction of `x` that keeps the `reduced` axes, with a size of 1."""
    return tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
