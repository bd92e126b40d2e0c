"""The language's functions, for both `.tiny` and Python. docs/LANGUAGE.md says what each gives.

A function's signature is the one that programs call it by, and its annotations say how `.tiny` reads each argument.
"""

import builtins
import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec

from numpy.typing import ArrayLike, DTypeLike

from accy.dialects import tiny
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.quantised import BYTES
from accy.frontends.builder import arguments
from accy.frontends.builder.arguments import ArgumentError, Axis, Number, Pads, PerAxis, integer, listed, named_dtype
from accy.frontends.builder.core import current
from accy.frontends.builder.tensor import FUNCTIONS, ElementType, Operand, Tensor
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, TensorSpec

_P = ParamSpec("_P")
_exported: list[str] = []


def _python_function(body: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """Makes `body` one call of the user's, which `accy` exports."""

    @wraps(body)
    def function(*positional: _P.args, **keywords: _P.kwargs) -> Tensor:
        with current(body.__name__).calling(body.__name__):
            return body(*positional, **keywords)

    _exported.append(body.__name__)
    return function


def _function(body: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    """The same, for a function that `.tiny` has too. NumPy's ufunc of that name then takes traced values."""
    FUNCTIONS[body.__name__] = function = _python_function(body)
    return function


def _unary(kind: type[tiny.Elementwise]) -> Callable[[Operand], Tensor]:
    def body(x: Operand) -> Tensor:
        return current().eltwise(kind, x)

    return _named_after(kind, body)


def _binary(kind: type[tiny.Elementwise]) -> Callable[[Operand, Operand], Tensor]:
    def body(a: Operand, b: Operand) -> Tensor:
        return current().eltwise(kind, a, b)

    return _named_after(kind, body)


def _named_after(kind: type[tiny.Elementwise], body: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    body.__name__ = body.__qualname__ = kind.name.removeprefix("tiny.")
    return _function(body)


# ---- Elementwise functions ----


@_function
def relu(x: Operand) -> Tensor:
    return array_functions.relu(current(), current().tensor(x))


for _kind in tiny.PRIMITIVES:
    if issubclass(_kind, tiny.Elementwise) and _kind.in_language:
        globals()[_kind.name.removeprefix("tiny.")] = _unary(_kind) if _kind.operand_count == 1 else _binary(_kind)
if TYPE_CHECKING:
    abs = exp = log = sqrt = tanh = sigmoid = erf = _unary(tiny.Abs)
    maximum = minimum = _binary(tiny.Maximum)


@_function
def clip(x: Operand, lo: Operand | None, hi: Operand | None) -> Tensor:
    """Limits `x` to [lo, hi]. A bound of None leaves that side unbounded."""
    build = current()
    value, low, high = build.operand(x), *(None if each is None else build.operand(each) for each in (lo, hi))
    if isinstance(low, Number) and isinstance(high, Number) and low.value > high.value:
        raise Error(f"clip has the empty range [{low.value}, {high.value}]")
    raised = value if low is None else build.eltwise(tiny.Maximum, value, low)
    return build.tensor(raised) if high is None else build.eltwise(tiny.Minimum, raised, high)


@_function
def cast(x: Operand, dtype: ElementType) -> Tensor:
    build, dtype = current(), named_dtype(dtype)
    x = build.tensor(x, dtype if dtype.is_float else DType.I32)
    if dtype is DType.BOOL:
        return build.as_bool(x)
    if dtype.is_float or x.dtype.is_float:
        return build.converted(x, dtype)
    return build.broadcasting(tiny.Cast, x, dtype=dtype)


@_function
def wrap(x: Operand, dtype: ElementType) -> Tensor:
    return current().broadcasting(tiny.Wrap, current().tensor(x), dtype=named_dtype(dtype))


@_function
def requant(x: Operand, scale: Operand, dtype: ElementType, zero: int = 0) -> Tensor:
    build = current()
    x, factor = build.tensor(x), build.operand(scale)
    if isinstance(factor, Number):
        factor = build.scalar(factor, DType.F32)
    record = tiny.ZeroPoint(integer(zero, "zero"))
    result = build.broadcasting(tiny.Requant, x, factor, dtype=named_dtype(dtype), record=record)
    if result.shape != x.shape:
        raise ArgumentError(f"a scale of {factor._spec} does not broadcast over {x._spec}", scale)
    return result


@_function
def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    return current().where(condition, a, b)


@_function
def round(x: Operand) -> Tensor:
    x = current().tensor(x)
    return current().eltwise(tiny.Round, x) if x.dtype.is_float else x


@_function
def stop_gradient(x: Operand) -> Tensor:
    return current().stop_gradient(current().tensor(x))


# ---- Reductions ----


@_function
def mean(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    x = current().tensor(x)
    terms = x if x.dtype.is_float else current().converted(x, DType.F32)
    axes, keep = _reduction(terms, axis, keepdims)
    return _narrowed(array_functions.mean(current(), terms, axes, keep=keep), x)


@_function
def argmax(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    axes, keep = _reduction(x := current().tensor(x), axis, keepdims)
    return array_functions.argmax(current(), x, axes, keep=keep)


@_function
def sum(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    axes, keep = _reduction(x := current().tensor(x), axis, keepdims)
    return current().sum(x, axes, keep=keep)


@_function
def max(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    axes, keep = _reduction(x := current().tensor(x), axis, keepdims)
    return current().max(x, axes, keep=keep)


def _reduction(x: Tensor, axis: Axis, keepdims: bool) -> tuple[Sequence[int], bool]:
    return current().reduced_axes(x, axis), arguments.flag(keepdims, "keepdims")


def _narrowed(result: Tensor, operand: Tensor) -> Tensor:
    """Rounds an f32 result to its operand's type, if that is a float."""
    return current().converted(result, operand.dtype) if operand.dtype.is_float else result


# ---- Composites, which compute in f32 ----


@_function
def softmax(x: Operand, axis: Axis = -1) -> Tensor:
    x = current().tensor(x)
    return _narrowed(_in_f32(tiny.Softmax, x, tiny.SoftmaxParams(tuple(current().reduced_axes(x, axis)))), x)


@_function
def layer_norm(
    x: Operand, weight: Operand | None = None, bias: Operand | None = None, axis: Axis = -1, eps: float = 1e-5
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the statistics over `axis`."""
    return _normalised(x, weight, bias, axis, eps, rms=False)


@_function
def rms_norm(x: Operand, weight: Operand | None = None, axis: Axis = -1, eps: float = 1e-5) -> Tensor:
    """x / sqrt(mean(x * x) + eps) * weight, with the mean over `axis`."""
    return _normalised(x, weight, None, axis, eps, rms=True)


def _normalised(x: Operand, weight: object, bias: object, axis: Axis, eps: float, *, rms: bool) -> Tensor:
    build = current()
    axes = tuple(build.reduced_axes(x := build.tensor(x), axis))
    result = _in_f32(tiny.LayerNorm, x, tiny.LayerNormParams(axes, arguments.real(eps, "eps"), rms))
    for kind, role, given in ((tiny.Mul, "weight", weight), (tiny.Add, "bias", bias)):
        if given is not None:
            operand = build.tensor(given, DType.F32)
            if operand.shape == tuple(x.shape[each] for each in axes):
                spanned = range(min(axes, default=0), x.ndim)
                operand = operand[tuple(slice(None) if each in axes else None for each in spanned)]
            if (result := build.eltwise(kind, result, operand)).shape != x.shape:
                raise ArgumentError(f"a {role} of {operand._spec} does not broadcast over {x._spec}", given)
    return _narrowed(result, x)


@_function
def gelu(x: Operand, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, by erf, or with `approximate="tanh"` by the usual tanh."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise ArgumentError('approximate must be "none" or "tanh"', approximate)
    x = current().tensor(x)
    return _narrowed(_in_f32(tiny.Gelu, x, tiny.GeluParams(tiny.Cubic.CUBE if approximate == "tanh" else None)), x)


@_function
def sin(x: Operand) -> Tensor:
    return _narrowed(_in_f32(tiny.Sin, x := current().tensor(x), None), x)


@_function
def cos(x: Operand) -> Tensor:
    return _narrowed(_in_f32(tiny.Cos, x := current().tensor(x), None), x)


@_function
def attention(
    q: Operand, k: Operand, v: Operand, mask: Operand | None = None, scale: float | None = None, *, causal: bool = False
) -> Tensor:
    """softmax(q @ k.mT * scale) @ v, with the conventions of PyTorch's `scaled_dot_product_attention`."""
    build = current()
    query, key, value = build.promoted(q, k, v, to_float=True)
    factor = 1 / math.sqrt(math.prod(query.shape[-1:])) if scale is None else arguments.real(scale, "scale")
    record = tiny.AttentionParams(factor, causal=0 if arguments.flag(causal, "causal") else None)
    masks, scores = [], (*query._names[:-1], *key._names[-2:-1])
    if mask is not None:
        given, shape = build.tensor(mask, DType.F32), (*query.shape[:-1], *key.shape[-2:-1])
        if not (given.dtype.is_float or given.dtype is DType.BOOL):
            raise ArgumentError(f"a mask is a bool, or a float to add to the scores, not {given.dtype}", mask)
        if broadcast_shape(given.shape, shape) != shape:
            raise ArgumentError(f"a mask of {given._spec} does not broadcast over the scores, {list(shape)}", mask)
        scores = arguments.merged_names(scores, given._names)
        masks = [build.broadcast(build.converted(given, DType.F32) if given.dtype.is_float else given, shape)]
    result = build.op(tiny.Attention, query, key, value, *masks, record=record)
    arguments.merged_names(query._names[-1:], key._names[-1:])
    arguments.merged_names(scores[-1:], key._names[-2:-1], value._names[-2:-1])
    # Keys and values may have heads of their own, so that axis can have another name.
    batch = arguments.merged_names(scores[:-3], key._names[:-3], value._names[:-3])
    return _narrowed(result.named(*batch, *scores[-3:-1], value._names[-1]), query)


def _in_f32(kind: type[tiny.Composite], x: Tensor, record: object) -> Tensor:
    return current().op(kind, current().converted(x, DType.F32), record=record, names=x._names)


# ---- Layout ----


@_function
def reshape(x: Operand, shape: int | Sequence[int]) -> Tensor:
    x, sizes = current().tensor(x), [integer(size, "a size") for size in listed(shape)]
    if sizes.count(-1) > 1:
        raise ArgumentError("reshape can work out only one size, but several are -1", shape)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        if x.size % rest:
            raise Error(f"reshape cannot fit the {x.size} elements of {x._spec} into {sizes}")
        sizes[sizes.index(-1)] = x.size // rest
    return current().op(tiny.Reshape, x, shape=sizes)


@_function
def transpose(x: Operand, axes: Sequence[int | str] | None = None) -> Tensor:
    x = current().tensor(x)
    order = tuple(reversed(range(x.ndim)) if axes is None else current().axes(x, axes))
    result = current().op(tiny.Transpose, x, record=tiny.Axes(order))
    return result.named(*(x._names[axis] for axis in order))


@_python_function
def broadcast_to(x: Operand, shape: Sequence[int]) -> Tensor:
    x, sizes = current().tensor(x), DType.I32(shape).shape
    return current().broadcast(x, sizes).named(*[None] * (len(sizes) - x.ndim), *x._names)


# ---- Convolution and pooling ----


@_function
def conv1d(
    x: Operand,
    w: Operand,
    stride: PerAxis = 1,
    pad: Pads = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    input_dilation: PerAxis = 1,
) -> Tensor:
    return _convolution(x, w, arguments.window_dims("conv1d", 1, stride, pad, dilation, input_dilation), groups)


@_function
def conv2d(
    x: Operand,
    w: Operand,
    stride: PerAxis = 1,
    pad: Pads = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    input_dilation: PerAxis = 1,
) -> Tensor:
    return _convolution(x, w, arguments.window_dims("conv2d", 2, stride, pad, dilation, input_dilation), groups)


def _convolution(x: Operand, w: Operand, windows: tuple[tiny.WindowDim, ...], groups: int) -> Tensor:
    build, record = current(), tiny.ConvParams(windows, arguments.integer_at_least(groups, "groups", 1))
    x, w = build.product_operands(build.tensor(x), build.tensor(w))
    result = build.op(tiny.Conv, x, w, record=record)
    arguments.merged_names(x._names[1:2], w._names[1:2])
    return result.named(x._names[0], w._names[0], *x._names[2:])


@_function
def maxpool2d(x: Operand, size: PerAxis, stride: PerAxis | None = None, pad: Pads = 0) -> Tensor:
    x = current().tensor(x)
    sizes = [arguments.integer_at_least(each, "size", 1) for each in arguments.per_axis("maxpool2d", 2, size, "size")]
    windows = arguments.window_dims("maxpool2d", 2, size if stride is None else stride, pad, 1)
    return current().op(tiny.MaxPool, x, record=tiny.PoolParams(tuple(sizes), windows), names=x._names)


# ---- Concat, pad and gather ----


@_function
def concat(tensors: Sequence[Operand], axis: int | str = 0) -> Tensor:
    if not isinstance(tensors, tuple | list | range) or not tensors:
        raise ArgumentError("concat takes a list of tensors, such as [a, b]", tensors)
    build = current()
    first, *_ = parts = build.promoted(*tensors)
    named = next((part for part in parts if isinstance(axis, str) and axis in part._names), first)
    record = tiny.Axis(build.axis(named, axis))
    for part in parts:
        if part.ndim != first.ndim:
            raise Error(f"concat cannot join {first._spec} and {part._spec}, whose ranks differ")
    return build.op(tiny.Concat, *parts, record=record).named(*arguments.merged_names(*(part._names for part in parts)))


@_function
def pad(x: Operand, widths: int | Sequence[Sequence[int]], value: Operand | None = None) -> Tensor:
    build = current()
    if value is None:
        filler = build.scalar(Number(0), (x := build.tensor(x)).dtype)
    else:
        x, filler = build.promoted(x, value)
    if filler.shape:
        raise ArgumentError(f"pad needs a number or a scalar as its value, not {filler._spec}", value)
    pairs = [listed(pair) for pair in listed(widths)] if arguments.is_list(widths) else [(widths, widths)] * x.ndim
    if len(pairs) != x.ndim or any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"pad takes one number, or a list with [low, high] for each axis of {x._spec}", widths)
    notes = ["to take elements off, use a slice"]
    ends = [[arguments.integer_at_least(end, "a pad", 0, notes) for end in pair] for pair in pairs]
    record = tiny.SliceParams(tuple(low for low, _ in ends), (1,) * x.ndim)
    sizes = [size + builtins.sum(pair) for size, pair in zip(x.shape, ends, strict=True)]
    return build.op(tiny.Pad, x, filler, record=record, shape=sizes, names=x._names)


@_function
def gather(x: Operand, indices: Operand, axis: int | str = 0) -> Tensor:
    build = current()
    x, indices = build.tensor(x), build.tensor(indices)
    index = build.axis(x, axis)
    names = (*x._names[:index], *indices._names, *x._names[index + 1 :])
    return build.op(tiny.Gather, x, indices, record=tiny.Axis(index), names=names)


# ---- Quantised addition ----


@_function
def requant_add(
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    scale: Operand,
    zero: Operand,
) -> Tensor:
    build = current()
    left, left_scale, left_zero, right, right_scale, right_zero, *result = map(
        build.operand, (a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)
    )
    operands = build.promoted(left, right)
    scales = []
    for each in (left_scale, right_scale, result[0]):
        scales.append(number := _constant_number(each, DType.F32, "a scale"))
        if not 0 < number < math.inf:
            raise ArgumentError(f"a scale must be positive and finite, not {number}", each)
    dtype = operands[0].dtype if operands[0].dtype in BYTES else DType.I32
    zeros = [int(_constant_number(each, dtype, "a zero point")) for each in (left_zero, right_zero, result[1])]
    return build.broadcasting(tiny.RequantAdd, *operands, record=tiny.RequantAddParams.of(scales, zeros))


def _constant_number(operand: Tensor | Number, dtype: DType, role: str) -> float:
    if isinstance(operand, Number):
        number = operand
    elif isinstance(owner := operand._ssa.owner, tiny.Constant) and not operand.shape:
        number = Number(float(owner.evaluate()))
    else:
        raise ArgumentError(f"{role} of requant_add must be a number or a scalar `const`", operand)
    number.check_fits(dtype, operand)
    return number.value


# ---- Constants, which `.tiny` declares with `const` ----


@_python_function
def constant(array: ArrayLike, dtype: DType | DTypeLike | None = None) -> Tensor:
    """Makes a constant from `array`. An array operand becomes one anyway, but this can also choose the type."""
    return current().constant(array, None if dtype is None else named_dtype(dtype))


@_python_function
def full(type: TensorSpec, number: float) -> Tensor:
    if not isinstance(type, TensorSpec):
        raise Error(f"expected a type, such as accy.f32(8, 4) or x.type, not {type!r}")
    return current().wrap(current().of_type(number, type, "the number")._ssa, type.axis_names)


@_python_function
def zeros(type: TensorSpec) -> Tensor:
    return full(type, 0)


# `accy` exports these. Type checkers work the names out themselves, but cannot read a computed list.
if not TYPE_CHECKING:
    __all__ = _exported
