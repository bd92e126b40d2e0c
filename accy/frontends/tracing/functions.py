"""The language's functions, for Python. docs/LANGUAGE.md says what each gives."""

from collections.abc import Callable, Sequence
from inspect import getmodule
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from accy.frontends.tracing import tensor
from accy.frontends.tracing.context import current_scope
from accy.frontends.tracing.tensor import Axis, Tensor, as_tensor, call, operand_term, traced
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, TensorSpec

Operand = Tensor | ArrayLike


def _unary(name: str) -> Callable[[Operand], Tensor]:
    def function(x: Operand) -> Tensor:
        return call(name, x)

    function.__name__ = function.__qualname__ = name
    return function


relu, abs, round, stop_gradient = map(_unary, ("relu", "abs", "round", "stop_gradient"))
exp, log, sqrt, tanh, sigmoid, erf = map(_unary, ("exp", "log", "sqrt", "tanh", "sigmoid", "erf"))


def maximum(a: Operand, b: Operand) -> Tensor:
    return call("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return call("minimum", a, b)


def clip(x: Operand, lo: Operand | None, hi: Operand | None) -> Tensor:
    """Limits `x` to [lo, hi]. A bound of None leaves that side unbounded."""
    if lo is None:
        return as_tensor(x) if hi is None else minimum(x, hi)
    if hi is None:
        return maximum(x, lo)
    return call("clip", x, lo, hi)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    return call("where", condition, a, b)


def cast(x: Operand, dtype: DType | DTypeLike) -> Tensor:
    return call("cast", x, dtype)


def wrap(x: Operand, dtype: DType | DTypeLike) -> Tensor:
    return call("wrap", x, dtype)


def requant(x: Operand, scale: Operand, dtype: DType | DTypeLike, zero: int = 0) -> Tensor:
    return call("requant", x, scale, dtype, zero)


def softmax(x: Operand, axis: Axis = -1) -> Tensor:
    return call("softmax", x, axis)


def sum(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return call("sum", x, axis, keepdims=keepdims)


def max(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return call("max", x, axis, keepdims=keepdims)


def mean(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return call("mean", x, axis, keepdims=keepdims)


def argmax(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return call("argmax", x, axis, keepdims=keepdims)


def reshape(x: Operand, shape: int | Sequence[int]) -> Tensor:
    return call("reshape", x, shape)


def transpose(x: Operand, axes: Sequence[int | str] | None = None) -> Tensor:
    return call("transpose", x, *([] if axes is None else [axes]))


def conv1d(
    x: Operand,
    w: Operand,
    stride: int | Sequence[int] = 1,
    pad: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    return call("conv1d", x, w, stride, pad, dilation, groups)


def conv2d(
    x: Operand,
    w: Operand,
    stride: int | Sequence[int] = 1,
    pad: int | Sequence[int | Sequence[int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    return call("conv2d", x, w, stride, pad, dilation, groups)


def maxpool2d(
    x: Operand,
    size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    pad: int | Sequence[int | Sequence[int]] = 0,
) -> Tensor:
    return call("maxpool2d", x, size, stride, pad)


def concat(tensors: Sequence[Operand], axis: int | str = 0) -> Tensor:
    if isinstance(tensors, tuple | list):
        tensors = [constant(each) if isinstance(each, tuple | list) else each for each in tensors]
    return call("concat", tensors, axis)


def pad(x: Operand, widths: int | Sequence[Sequence[int]], value: Operand | None = None) -> Tensor:
    return call("pad", x, widths, *([] if value is None else [value]))


def gather(x: Operand, indices: Operand, axis: int | str = 0) -> Tensor:
    return call("gather", x, indices, axis)


def requant_add(
    a: Operand, a_scale: float, a_zero: int, b: Operand, b_scale: float, b_zero: int, scale: float, zero: int
) -> Tensor:
    return call("requant_add", a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)


def broadcast_to(x: Operand, shape: Sequence[int]) -> Tensor:
    scope, span = current_scope("broadcast_to")
    value, sizes = scope.tensor(operand_term(x, scope, span)), DType.I32(shape).shape
    with scope.building("broadcast_to", span) as build:
        return traced(
            build.broadcast(value.ssa, sizes), scope, ("",) * (len(sizes) - len(value.axis_names)) + value.axis_names
        )


def constant(array: ArrayLike, dtype: DType | DTypeLike | None = None) -> Tensor:
    """Makes a constant from `array`. An array operand becomes one anyway, but this can also choose the type."""
    scope, span = current_scope("constant")
    return tensor.constant(array, None if dtype is None else tensor.named_dtype(dtype, span), scope, span)


def full(type: TensorSpec, number: float) -> Tensor:
    scope, span = current_scope("full")
    if not isinstance(type, TensorSpec):
        raise Error(f"expected a type, such as accy.f32(8, 4) or x.type, not {type!r}", span)
    return traced(tensor.of_type(number, type, "the number", scope, span).ssa, scope, type.axis_names)


def zeros(type: TensorSpec) -> Tensor:
    return full(type, 0)


# `accy` exports every function of this module. Type checkers work that out themselves, but cannot read this list.
if not TYPE_CHECKING:
    __all__ = [name for name, each in globals().items() if name[0] != "_" and getmodule(each) is getmodule(_unary)]
