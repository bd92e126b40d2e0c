"""NumPy's functions and methods on traced values: each takes NumPy's arguments and calls the language's functions.

Arguments that choose only a memory layout, a subclass or a copy are accepted and have no effect.
"""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from accy.frontends.builder import functions
from accy.frontends.builder.arguments import Axis, named_dtype
from accy.frontends.builder.core import current
from accy.frontends.builder.tensor import NUMPY_FUNCTIONS, Operand, Tensor
from accy.support import limits
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType

Function = TypeVar("Function", bound=Callable[..., Tensor])
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
ElementType = DType | DTypeLike | None
# The modes of np.pad that only repeat elements.
REPEATING_PADS = ("edge", "reflect", "symmetric", "wrap")
# The largest power of ten that an f32 holds.
MAX_DECIMALS = 38


def _implements(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        NUMPY_FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


# ---- Reductions ----


@_implements("sum")
def _sum(
    a: Operand,
    axis: Axis = None,
    dtype: ElementType = None,
    out: None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Tensor:
    terms = _cast(a, dtype)
    result = functions.sum(_masked(terms, where, 0), axis, keepdims=bool(keepdims))
    if initial is not None:
        result = result + _scalar(initial, result.dtype, "initial")
    return _cast(result, dtype)


@_implements("max", "amax")
def _max(
    a: Operand,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Tensor:
    a = _tensor(a)
    if initial is None:
        if where is not True:
            raise Error("a maximum or minimum with `where` needs `initial`, as in NumPy")
        return functions.max(a, axis, keepdims=bool(keepdims))
    least = _scalar(initial, a.dtype, "initial")
    return functions.maximum(functions.max(_masked(a, where, least), axis, keepdims=bool(keepdims)), least)


@_implements("min", "amin")
def _min(
    a: Operand,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Tensor:
    a = _tensor(a)
    start = None if initial is None else _order_reversed(_scalar(initial, a.dtype, "initial"))
    return _cast(_order_reversed(_max(_order_reversed(a), axis, None, keepdims, start, where)), a.dtype)


def _order_reversed(x: Tensor) -> Tensor:
    """An exact map that reverses the order of values and is its own inverse. Negating the least i32 would overflow."""
    if x.dtype is DType.BOOL:
        return ~x
    return -x if x.dtype.is_float else -1 - x


@_implements("mean")
def _mean(
    a: Operand,
    axis: Axis = None,
    dtype: ElementType = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Tensor:
    terms = _cast(a, dtype)
    if dtype is not None and terms.dtype.is_integer:
        raise Error(f"mean is computed in floats, so its dtype cannot be {terms.dtype}")
    if where is True:
        return functions.mean(terms, axis, keepdims=bool(keepdims))
    ones = functions.full(DType.I32(terms.shape), 1).named(*terms.type.axis_names or (None,) * terms.ndim)
    result = _sum(terms, axis, DType.F32, None, keepdims, where=where) / _sum(
        ones, axis, keepdims=keepdims, where=where
    )
    return _cast(result, terms.dtype) if terms.dtype.is_float else result


@_implements("argmax")
def _argmax(a: Operand, axis: Axis = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    return functions.argmax(a, axis, keepdims=bool(keepdims))


# ---- Elementwise functions ----


@_implements("astype")
def _astype(
    x: Operand,
    dtype: DType | DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: str | None = None,
) -> Tensor:
    x, wanted = _tensor(x), named_dtype(dtype)
    try:
        is_allowed = np.can_cast(x.dtype.numpy, wanted.numpy if isinstance(dtype, DType) else np.dtype(dtype), casting)
    except (TypeError, ValueError) as error:
        raise Error(f"astype cannot take casting={casting!r}: {error}") from None
    if not is_allowed:
        raise Error(f"casting={casting!r} does not allow a cast from {x.dtype} to {wanted}")
    return functions.cast(x, wanted)


@_implements("clip")
def _clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    dtype: ElementType = None,
    casting: Casting = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Tensor:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise Error("clip takes its bounds as `a_min` and `a_max`, or as `min` and `max`, but not both ways")
    low, high = a_min if min is None else min, a_max if max is None else max
    return _cast(functions.clip(a, low, high), dtype)


@_implements("round", "around")
def _round(a: Operand, decimals: int = 0, out: None = None) -> Tensor:
    a = _tensor(a)
    if not isinstance(decimals, Integral) or abs(decimals) > MAX_DECIMALS:
        raise Error(f"round takes a whole number of decimals up to {MAX_DECIMALS}, not {decimals!r}")
    if a.dtype.is_integer and decimals < 0:
        raise Error(f"round takes negative decimals only for floats, not for {a.dtype}")
    if a.dtype.is_integer or decimals == 0:
        return functions.round(a)
    scale = 10.0 ** abs(int(decimals))
    return functions.round(a * scale) / scale if decimals > 0 else functions.round(a / scale) * scale


@_implements("where")
def _where(condition: Operand, x: Operand | None = None, y: Operand | None = None, /) -> Tensor:
    if x is None or y is None:
        raise Error("where needs both values to choose from: the number of indices that it would give is not static")
    return functions.where(condition, x, y)


# ---- Layout ----


@_implements("reshape")
def _reshape(
    a: Operand,
    /,
    shape: int | Sequence[int] | None = None,
    order: str | None = "C",
    *,
    newshape: int | Sequence[int] | None = None,
    copy: bool | None = None,
) -> Tensor:
    if (sizes := newshape if shape is None else shape) is None:
        raise Error("reshape needs a shape")
    if order in ("C", None):
        return functions.reshape(a, sizes)
    if order != "F":
        raise Error(f"reshape takes order='C' or 'F', not {order!r}: a traced value has no memory layout")
    return functions.reshape(functions.transpose(a), _whole_numbers(sizes, "a shape").ravel()[::-1].tolist()).T


@_implements("ravel", "flatten")
def _ravel(a: Operand, order: str | None = "C") -> Tensor:
    return _reshape(a, -1, order)


@_implements("transpose")
def _transpose(a: Operand, axes: Sequence[int | str] | None = None) -> Tensor:
    return functions.transpose(a, axes)


@_implements("broadcast_to")
def _broadcast_to(array: Operand, shape: int | Sequence[int], subok: bool = False) -> Tensor:
    return functions.broadcast_to(array, _whole_numbers(shape, "a shape").ravel().tolist())


@_implements("concatenate")
def _concatenate(
    arrays: Sequence[Operand],
    /,
    axis: int | str | None = 0,
    out: None = None,
    *,
    dtype: ElementType = None,
    casting: Casting = "same_kind",
) -> Tensor:
    parts = [_tensor(each) if dtype is None else _astype(each, dtype, casting=casting) for each in arrays]
    if axis is None:
        return functions.concat([functions.reshape(each, -1) for each in parts])
    return functions.concat(parts, axis)


@_implements("take")
def _take(a: Operand, indices: Operand, axis: int | str | None = None, out: None = None, mode: str = "raise") -> Tensor:
    table, axis = (functions.reshape(a, -1), 0) if axis is None else (_tensor(a), axis)
    if mode not in ("raise", "clip", "wrap"):
        raise Error(f"take has the modes 'raise', 'clip' and 'wrap', not {mode!r}")
    if mode == "clip":
        indices = functions.clip(indices, 0, _length(table, axis) - 1)
    elif mode == "wrap":
        if isinstance(indices, Tensor):
            raise Error("take with mode='wrap' needs constant indices, since the language has no '%'")
        indices = _whole_numbers(indices, "indices") % _length(table, axis)
    return functions.gather(table, indices, axis)


@_implements("pad")
def _pad(
    array: Operand,
    pad_width: ArrayLike | Mapping[int, ArrayLike],
    mode: str = "constant",
    *,
    constant_values: Operand = 0,
    reflect_type: str = "even",
) -> Tensor:
    result = _tensor(array)
    widths = _pad_widths(pad_width, result.ndim)
    if mode in REPEATING_PADS and reflect_type == "even":
        for axis in np.flatnonzero(widths.any(axis=1)).tolist():
            indices = np.pad(np.arange(result.shape[axis]), widths[axis], mode)  # type: ignore[call-overload]
            result = functions.gather(result, indices, axis).named(*result.type.axis_names or (None,) * result.ndim)
        return result
    if mode not in ("constant", "empty"):
        problem = f"reflect_type={reflect_type!r}" if mode in REPEATING_PADS else f"mode={mode!r}"
        raise Error(f"pad of a traced value cannot take {problem}; it has 'constant', {str(REPEATING_PADS)[1:-1]}")
    if isinstance(constant_values, Tensor) or _numbers(constant_values, "constant_values").size == 1:
        return functions.pad(result, widths.tolist(), _scalar(constant_values, result.dtype, "constant_values"))
    values = _for_each_end(_numbers(constant_values, "constant_values"), result.ndim, "constant_values")
    # Axis by axis as NumPy goes, so that a corner gets the value of its last axis.
    for end in map(tuple, np.argwhere(widths)):
        (one_end := np.zeros_like(widths))[end] = widths[end]
        result = functions.pad(result, one_end.tolist(), _scalar(values[end], result.dtype, "constant_values"))
    return result


def _pad_widths(pad_width: ArrayLike | Mapping[int, ArrayLike], rank: int) -> Array:
    if isinstance(pad_width, Mapping):
        widths = np.zeros((rank, 2), np.int64)
        for axis, width in pad_width.items():
            if axis not in range(-rank, rank):
                raise Error(f"pad_width names the axis {axis!r}, but the operand has {rank} axes")
            widths[axis] = _pad_widths(width, 1)[0]
        return widths
    widths = _for_each_end(_whole_numbers(pad_width, "pad_width"), rank, "pad_width")
    if (widths < 0).any():
        raise Error(f"a pad must be at least 0, not {widths.min()}", notes=["to take elements off, use a slice"])
    if (widths > limits.TENSOR_ELEMENTS).any():
        raise Error(f"a pad of {widths.max():,} is past the limit of {limits.TENSOR_ELEMENTS:,} elements in a tensor")
    return widths


def _for_each_end(values: Array, rank: int, role: str) -> Array:
    try:
        return np.broadcast_to(values, (rank, 2))
    except ValueError:
        forms = f"one number, (before, after), or such a pair for each of the {rank} axes"
        raise Error(f"{role} takes {forms}, not {values.tolist()}") from None


# ---- Arguments ----


def _tensor(value: Operand) -> Tensor:
    with current().calling("this function") as build:
        return build.tensor(value)


def _cast(value: Operand, dtype: ElementType) -> Tensor:
    return _tensor(value) if dtype is None else functions.cast(value, dtype)


def _masked(values: Tensor, where: Operand, identity: Operand) -> Tensor:
    """The operand of a reduction, with the reduction's identity in place of each element that `where` leaves out."""
    if where is True:
        return values
    return functions.where(functions.broadcast_to(where, values.shape), values, identity)


def _scalar(value: Operand, dtype: DType, role: str) -> Tensor:
    """Converts a fill value or an initial value to the operand's type, as NumPy does, instead of promoting both."""
    tensor = functions.cast(value, dtype) if isinstance(value, Tensor) else functions.constant(value, dtype)
    if tensor.size != 1:
        raise Error(f"{role} must be one number, not {tensor.type}")
    return functions.reshape(tensor, ()) if tensor.ndim else tensor


def _length(tensor: Tensor, axis: int | str) -> int:
    names = tensor.type.axis_names
    index = names.index(axis) if axis in names else axis
    if not isinstance(index, Integral) or not -tensor.ndim <= int(index) < tensor.ndim:
        raise Error(f"{tensor.type} has no axis {axis!r}")
    return tensor.shape[int(index)]


def _numbers(values: ArrayLike, role: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise Error(f"the parts of {role} must have equal lengths, which those of {values!r} have not") from None


def _whole_numbers(values: ArrayLike, role: str) -> Array:
    if (array := _numbers(values, role)).size and array.dtype.kind not in "iu":
        raise Error(f"expected whole numbers as {role}, not {values!r}")
    return array.astype(np.int64)
