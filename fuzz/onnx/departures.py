"""Where onnxruntime cannot be the oracle: it has no kernel for a node, or it departs from ONNX's specification.

Each function says which, and gives the specified results: in NumPy, or from onnxruntime for an equivalent node. It
gives None for the nodes that onnxruntime gets right.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from accy.fuzz.onnx.models import BF16, F16, F32, F64, FLOATS, I8, I32, I64, MICROSOFT, U8, Attribute, Node, Type
from accy.fuzz.trees import Array

Operands = Sequence[Array | None]
Results = Sequence[Array] | None
Runtime = Callable[[Node, Operands], Sequence[Array]]
Departure = Callable[[Node, Operands, Runtime], Results]

# The departures by operator. The `runtime` that each one gets applies the departures after it.
DEPARTURES: dict[str, list[Departure]] = {}


def departs(*op_types: str) -> Callable[[Departure], Departure]:
    def register(function: Departure) -> Departure:
        for op_type in op_types:
            DEPARTURES.setdefault(op_type, []).append(function)
        return function

    return register


def _present(operands: Operands) -> list[Array]:
    return [each for each in operands if each is not None]


def _changed(node: Node, *dropped: str, **added: Attribute) -> Node:
    return replace(
        node, attributes={name: each for name, each in node.attributes.items() if name not in dropped} | added
    )


def _integer(node: Node, name: str, default: int) -> int:
    return int(np.asarray(node.attributes.get(name, default)))


def _numbers(node: Node, name: str, default: Sequence[int] = ()) -> list[int]:
    return [int(each) for each in np.asarray(node.attributes.get(name, default))]


def _type(code: int) -> Type:
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


# ---- onnxruntime has no kernels for the opsets before 7 ----


@departs("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")
def broadcast_from_axis(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if "axis" not in node.attributes:
        return None
    a, b = _present(operands)
    after = a.ndim - b.ndim - _integer(node, "axis", 0)
    return runtime(_changed(node, "axis"), [a, b.reshape(b.shape + (1,) * after)])


@departs("PRelu")
def slope_for_each_channel(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, slope = _present(operands)
    return runtime(node, [x, slope.reshape(-1, *[1] * (x.ndim - 2))]) if node.opset < 7 and slope.ndim == 1 else None


@departs("BatchNormalization")
def spatial_only_in_training(node: Node, operands: Operands, runtime: Runtime) -> Results:
    return runtime(_changed(node, "spatial"), operands) if node.opset < 7 else None


@departs("Concat")
def default_axis(node: Node, operands: Operands, runtime: Runtime) -> Results:
    return runtime(_changed(node, axis=_integer(node, "axis", 1)), operands) if node.opset < 4 else None


@departs("Reshape")
def shape_attribute(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if node.opset >= 5:
        return None
    return runtime(_changed(node, "shape"), [*operands, np.array(_numbers(node, "shape"), I64)])


@departs("Split")
def float_sizes(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, *sizes = _present(operands)
    return runtime(_changed(node, split=sizes[0].astype(I64).tolist()), [x]) if node.opset < 2 and sizes else None


@departs("Tile")
def tile_one_axis(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if node.opset >= 6:
        return None
    x, count, axis = _present(operands)
    return [np.concatenate([x] * int(count), int(axis))]


@departs("Upsample")
def upsample_image(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if node.opset >= 7:
        return None
    scales = np.array([1, 1, node.attributes["height_scale"], node.attributes["width_scale"]], F32).tolist()
    mode = "linear" if node.attributes.get("mode") == "bilinear" else "nearest"
    return runtime(replace(node, attributes={"scales": scales, "mode": mode}), operands)


@departs("Pad")
def paddings(node: Node, operands: Operands, runtime: Runtime) -> Results:
    return runtime(_changed(node, "paddings", pads=_numbers(node, "paddings")), operands) if node.opset < 2 else None


@departs("Clip")
def unbounded(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """In opset 1, a bound has no default."""
    return (
        runtime(replace(node, attributes={"min": -np.inf, "max": np.inf, **node.attributes}), operands)
        if node.opset < 6
        else None
    )


@departs("Selu")
def rounded_defaults(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if node.opset >= 6:
        return None
    return runtime(replace(node, attributes={"alpha": 1.6732, "gamma": 1.0507, **node.attributes}), operands)


# ---- onnxruntime has no kernels for opset 29 ----


@departs("Gemm")
def gemm_of_any_rank(node: Node, operands: Operands, runtime: Runtime) -> Results:
    a, b, *c = _present(operands)
    if a.ndim == 2:
        return None
    a = a.swapaxes(-1, -2) if node.attributes.get("transA") and a.ndim > 1 else a
    shape = (*a.shape[:-1], b.shape[0 if node.attributes.get("transB") else 1])
    rows = math.prod(shape[:-1])
    addends = [np.broadcast_to(each, shape).reshape(rows, shape[-1]) for each in c]
    return [runtime(_changed(node, "transA"), [a.reshape(rows, a.shape[-1]), b, *addends])[0].reshape(shape)]


@departs("Log1p", "Expm1")
def near_zero(node: Node, operands: Operands, runtime: Runtime) -> Results:
    return [getattr(np, node.op_type.lower())(_present(operands)[0].astype(F64))]


@departs("LogCumSumExp")
def log_cum_sum_exp(node: Node, operands: Operands, runtime: Runtime) -> Results:
    return [np.logaddexp.accumulate(_present(operands)[0].astype(F64), _integer(node, "axis", 0))]


@departs("ScatterND", "ScatterElements")
def scattered_mean(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if node.attributes.get("reduction") != "mean":
        return None
    (x, indices, updates), adding = _present(operands), _changed(node, reduction="add")
    (counts,) = runtime(adding, [np.ones(x.shape, F32), indices, np.ones(updates.shape, F32)])
    return [runtime(adding, operands)[0] / counts]


# ---- onnxruntime's Python interface has no bfloat16 or 4-bit integers, and gets float32 in place of float16 ----


@departs("Cast", "CastLike")
def cast(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, *like = _present(operands)
    to = node.attributes.get("to")
    code = TensorProto.DataType.Value(to) if isinstance(to, str) else _integer(node, "to", 0)
    dtype = like[0].dtype if like else _type(code)
    if dtype not in (F16, BF16):
        # onnxruntime rejects a `round_mode`, which ONNX says to ignore for these types.
        return runtime(replace(node, attributes={} if like else {"to": code}), operands)
    return [x.astype(F64).astype(dtype)]


@departs("Clip")
def default_bounds(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, low, high = (*operands, None, None)[:3]
    if x is None or node.opset < 11 or x.dtype not in (F16, BF16):
        return None
    largest = np.asarray(ml_dtypes.finfo(x.dtype).max)
    return runtime(node, [x, np.asarray(-largest) if low is None else low, largest if high is None else high])


@departs("Constant", "ConstantOfShape")
def constant(node: Node, operands: Operands, runtime: Runtime) -> Results:
    if not isinstance(value := node.attributes.get("value"), np.ndarray) or value.dtype != BF16:
        return None
    return [runtime(_changed(node, value=value.astype(F32)), operands)[0].astype(BF16)]


@departs("EyeLike")
def eye_of_any_type(node: Node, operands: Operands, runtime: Runtime) -> Results:
    (x,) = _present(operands)
    dtype = _type(code) if (code := _integer(node, "dtype", 0)) else x.dtype
    return [runtime(_changed(node, "dtype"), [x.astype(F32)])[0].astype(dtype)]


@departs("QuantizeLinear", f"{MICROSOFT}.QuantizeLinear")
def quantize_to_4_bits(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, scale, *zero = _present(operands)
    if not zero or "int4" not in zero[0].dtype.name:
        return None
    limits = ml_dtypes.iinfo(zero[0].dtype)
    return [runtime(node, [x, scale, zero[0].astype(I8)])[0].clip(limits.min, limits.max).astype(zero[0].dtype)]


@departs("DequantizeLinear", f"{MICROSOFT}.DequantizeLinear")
def dequantize(node: Node, operands: Operands, runtime: Runtime) -> Results:
    widened = [each.astype(I8) if "int4" in each.dtype.name else each for each in _present(operands)]
    dtype = _type(code) if (code := _integer(node, "output_dtype", 0)) else widened[1].dtype
    return [runtime(_changed(node, "output_dtype"), widened)[0].astype(dtype)]


@departs("QuantizeLinear")
def quantize(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """The division is in the scale's type, or in `precision`. onnxruntime only adds the zero point and saturates."""
    x, scale, *zero = _present(operands)
    dtype = _type(code) if (code := _integer(node, "precision", 0)) else scale.dtype
    if x.dtype == scale.dtype == dtype == F32:
        return runtime(_changed(node, "precision"), operands)
    axis, divisors = _integer(node, "axis", 1), scale.astype(dtype)
    if block_size := _integer(node, "block_size", 0):
        divisors = divisors.take(np.arange(x.shape[axis]) // block_size, axis)
    elif scale.ndim:
        divisors = divisors.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    quotients = np.asarray(np.divide(x.astype(dtype), divisors)).astype(F32)
    return runtime(_changed(node, "precision"), [quotients, np.ones(scale.shape, F32), *zero])


# ---- Forms that onnxruntime rejects, or has no kernel for ----


@departs("Tan")
def tangent_of_double(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """The tangent of a large double has nothing to do with that of the nearest float32."""
    (x,) = _present(operands)
    return [np.tan(x)] if x.dtype == F64 else None


@departs("Upsample", "Resize")
def nearest_of_any_type(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, *others = operands
    if x is None or x.dtype in (F32, I32, I8, U8) or node.attributes.get("mode", "nearest") != "nearest":
        return None
    return [x.take(runtime(node, [np.arange(x.size, dtype=I32).reshape(x.shape), *others])[0])]


@departs("Pad")
def long_reflection(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime rejects a reflection longer than its axis. ONNX refers to `numpy.pad`, which reflects again."""
    x, pads, _, axes = (*operands, None, None, None)[:4]
    if x is None or node.attributes.get("mode") != "reflect":
        return None
    ends = np.zeros((x.ndim, 2), I64)
    ends[slice(None) if axes is None else axes] = np.reshape(
        _numbers(node, "pads") if pads is None else pads, (2, -1)
    ).T
    kept = x[tuple(slice(max(-low, 0), size + min(high, 0)) for size, (low, high) in zip(x.shape, ends, strict=True))]
    return None if (ends.max(axis=1) < kept.shape).all() else [np.pad(kept, ends.clip(0), "reflect")]


@departs("QuantizeLinear", "DequantizeLinear")
def one_block(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime takes a vector of one scale to be for the whole tensor, and then rejects `block_size`."""
    return runtime(_changed(node, "block_size"), operands) if _present(operands)[1].shape == (1,) else None


@departs("ReduceMax", "ReduceMin")
def extremum_of_no_bools(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, *axes = _present(operands)
    return runtime(node, [x.astype(U8), *axes]) if x.dtype == bool and not x.size else None


@departs("ScatterND", "ScatterElements")
def extremum_of_bools(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, indices, updates = _present(operands)
    is_rejected = x.dtype == bool and node.attributes.get("reduction") in ("max", "min")
    return runtime(node, [x.astype(U8), indices, updates.astype(U8)]) if is_rejected else None


@departs("OneHot")
def one_hot_of_any_type(node: Node, operands: Operands, runtime: Runtime) -> Results:
    indices, depth, values = _present(operands)
    return [values[runtime(node, [indices.astype(I64), depth.astype(I64), np.array([0, 1], I64)])[0]]]


@departs("CenterCropPad")
def shape_of_int32(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, shape = _present(operands)
    return runtime(node, [x, shape.astype(I64)])


@departs("Einsum")
def implied_capitals(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime rejects a capital letter in a result that the equation leaves implied. NumPy sorts them first."""
    if "->" in (equation := str(node.attributes["equation"])) or equation == equation.lower():
        return None
    return [np.einsum(equation, *(each.astype(F64 if each.dtype in FLOATS else I64) for each in _present(operands)))]


@departs("If")
def chosen_branch(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """The oracle runs a node on its own, without the graph whose tensors a branch reads."""
    condition, *read = _present(operands)
    branch = node.attributes["then_branch" if condition.item() else "else_branch"]
    assert isinstance(branch, Node)
    return runtime(branch, read)


@departs("RNN", "GRU", "LSTM")
def batch_first(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime rejects the layout 1."""
    if not node.attributes.get("layout"):
        return None
    swapped = [
        each.swapaxes(0, 1) if each is not None and position in (0, 5, 6) else each
        for position, each in enumerate(operands)
    ]
    y, *states = runtime(_changed(node, "layout"), swapped)
    return [y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in states)]


@departs("Attention")
def short_mask(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime rejects a mask with fewer columns than keys, which opset 23 broadcasts and later ones pad."""
    query, key, value, mask, past, *others = (*operands, None, None)
    if key is None or mask is None:
        return None
    missing = key.shape[-2] + (0 if past is None else past.shape[2]) - mask.shape[-1]
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, missing)]
    hidden = False if mask.dtype == bool else -np.inf
    mask = np.pad(mask, widths, "edge") if node.opset < 24 else np.pad(mask, widths, constant_values=hidden)
    return runtime(node, [query, key, value, mask, past, *others][: len(operands)])


@departs("GRU", "LSTM")
def recurrence_in_doubles(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime has kernels for doubles, which only raise an error."""
    return runtime(node, [each.astype(F32) if each is not None and each.dtype == F64 else each for each in operands])


@departs("LRN")
def any_window_of_channels(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime takes only 4 axes and an odd size."""
    (x,), size = _present(operands), _integer(node, "size", 0)
    if x.ndim == 4 and size % 2:
        return None
    alpha, beta, bias = (
        np.asarray(node.attributes.get(*each)) for each in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1))
    )
    windows = (x[:, max(each - (size - 1) // 2, 0) : each + size // 2 + 1].astype(F64) for each in range(x.shape[1]))
    return [x / (bias + alpha / size * np.stack([(each**2).sum(axis=1) for each in windows], axis=1)) ** beta]


@departs("RMSNormalization")
def scale_of_another_type(node: Node, operands: Operands, runtime: Runtime) -> Results:
    return runtime(node, [each.astype(F32) for each in _present(operands)])


# The input positions of the optional zero points of onnxruntime's own operators. Each follows its scale.
ZERO_POINTS = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), (2, 5, 7)),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearAveragePool"), (2, 4)),
}


@departs(*ZERO_POINTS)
def missing_zero_points(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime's schemas make these zero points optional, with the default 0, but it fails or aborts without them.

    It also rejects a vector of one scale or zero point, which it takes for its other operators.
    """
    positions = ZERO_POINTS[node.op_type]
    filled, zero = [*operands, None][: positions[-1] + 1], np.zeros((), _present(operands)[0].dtype)
    for position in positions:
        scale, given = filled[position - 1 : position + 1]
        filled[position - 1 : position + 1] = np.squeeze(np.asarray(scale)), zero if given is None else given.squeeze()
    return runtime(node, filled)


@departs("ConvInteger")
def zero_point_for_each_filter(node: Node, operands: Operands, runtime: Runtime) -> Results:
    x, w, x_zero, w_zero = (*operands, None, None)[:4]
    if w is None or w_zero is None or not w_zero.ndim:
        return None
    # Each filter's results come from a run with that filter's zero point.
    runs = [runtime(node, [x, w, x_zero, np.asarray(zero)])[0] for zero in w_zero]
    return [np.stack([run[:, channel] for channel, run in enumerate(runs)], axis=1)]


@departs("MatMulInteger", "QLinearMatMul")
def parameters_for_each_row(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime has no kernel for per-row parameters, nor for 16-bit scales."""
    is_scaled, padded = node.op_type == "QLinearMatMul", [*operands, None, None]
    a, a_zero, b, b_zero = (padded[position] for position in ((0, 2, 3, 5) if is_scaled else (0, 2, 1, 3)))
    if a is None or b is None or a_zero is None or not a_zero.ndim:
        return None
    shape = (-1, 1) if a_zero.ndim == 1 else a_zero.shape
    sums = (a.astype(I32) - a_zero.reshape(shape)) @ (b.astype(I32) - (0 if b_zero is None else b_zero))
    if not is_scaled:
        return [sums]
    _, a_scale, _, _, b_scale, _, scale, zero = _present(operands)
    factor = a_scale.astype(F32).reshape(shape) * b_scale.astype(F32) / scale.astype(F32)
    limits = np.iinfo(zero.dtype)
    return [(np.rint(sums.astype(F32) * factor) + zero).clip(limits.min, limits.max).astype(zero.dtype)]


# ---- Results that are not the specified ones ----

# The input positions, in each product of bytes, of each factor and its zero point, and of the result's zero point.
BYTE_PRODUCTS = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (((0, 2), (1, 3)), None)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (((0, 2), (3, 5)), 7)),
    "QGemm": (((0, 2), (3, 5)), 8),
}


@departs(*BYTE_PRODUCTS)
def mixed_signs(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime's products of uint8 and int8 saturate on a CPU without VNNI, and some other mixtures have no kernel.

    Adding 128 to an int8 and to its zero point changes no sum, so all becomes uint8.
    """
    factors, result_position = BYTE_PRODUCTS[node.op_type]
    filled = [*operands, *[None] * (4 - len(operands))]
    for position, zero_position in factors:
        if (factor := filled[position]) is not None and filled[zero_position] is None:
            filled[zero_position] = np.zeros((), factor.dtype)
    zero = filled[result_position] if result_position and result_position < len(filled) else None
    shifted = [each if each is None or each.dtype != I8 else np.asarray(each.view(U8) ^ 128) for each in filled]
    (result,) = runtime(node, shifted)
    return [np.asarray(result ^ 128).view(I8) if zero is not None and zero.dtype == I8 else result]


@departs("Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "QLinearAveragePool")
def automatic_pads(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """ONNX's formulas for `auto_pad` count the dilation, never give a negative pad, and do not depend on `ceil_mode`.

    onnxruntime rejects or ignores a dilation there, lets a stride past the kernel shift the windows, and rounds up.
    """
    if (auto_pad := node.attributes.get("auto_pad", "NOTSET")) == "NOTSET":
        return None
    x, *others = _present(operands)
    sizes = np.array(x.shape[1:-1] if node.attributes.get("channels_last") else x.shape[2:])
    kernel = np.array(_numbers(node, "kernel_shape") or others[2 if node.op_type == "QLinearConv" else 0].shape[2:])
    strides, dilations = (np.array(_numbers(node, name, [1] * len(sizes))) for name in ("strides", "dilations"))
    if auto_pad == "VALID" or ((dilations == 1) & (strides <= kernel)).all():
        return runtime(_changed(node, "ceil_mode"), operands)
    padding = np.maximum((-(-sizes // strides) - 1) * strides + (kernel - 1) * dilations + 1 - sizes, 0)
    lows = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
    return runtime(_changed(node, "auto_pad", "ceil_mode", pads=[*lows.tolist(), *(padding - lows).tolist()]), operands)


@departs("MaxPool", "AveragePool")
def long_pads(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime rejects a pad as long as the kernel, which `auto_pad` gives a dilated one, so this pads first."""
    (x,), pads = _present(operands), _numbers(node, "pads")
    if not pads or (np.reshape(pads, (2, -1)) < _numbers(node, "kernel_shape")).all():
        return None

    def pooled(array: Array, fill: float) -> Array:
        ends = [(0, 0), (0, 0), *np.reshape(pads, (2, -1)).T]
        return runtime(_changed(node, "pads"), [np.pad(array.astype(F32), ends, constant_values=fill)])[0]

    if node.op_type == "MaxPool":
        return [pooled(x, -np.inf)]
    return [pooled(x, 0) / pooled(np.ones_like(x), _integer(node, "count_include_pad", 0))]


@departs("Resize", "Upsample")
def one_axis_at_a_time(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """From opset 11, ONNX gives each result's coordinates, but onnxruntime copies an operand that keeps its shape.

    It also interpolates along only some choices of axes. So each axis in turn becomes the width of an image.
    """
    x, *others = (each for each in _present(operands) if each.size)
    wanted = others[0] if others else np.array(node.attributes["scales"], F32)
    axes = [axis % x.ndim for axis in _numbers(node, "axes", range(x.ndim))]
    old = np.take(x.shape, axes)
    new = wanted if wanted.dtype == I64 else (old.astype(F32) * wanted).astype(I64)
    changed = [
        (axis, each)
        for axis, each, size in zip(axes, wanted, old, strict=True)
        if each != (size if wanted.dtype == I64 else 1)
    ]
    ranks = {"linear": range(2, 6), "cubic": (2, 4)}.get(str(node.attributes.get("mode")))
    is_rejected = ranks and (x.ndim not in ranks or any(axis < x.ndim - 2 for axis, _ in changed))
    if not (node.opset >= 11 if (new == old).all() else is_rejected):
        return [x] if (new == old).all() else None
    for axis, each in changed:
        rows = np.moveaxis(x, axis, -1)
        # The height doubles, so that the shape always changes.
        image, setting = rows.reshape(1, -1, 1, rows.shape[-1]), np.array([1, 1, 2, each], wanted.dtype)
        if wanted.dtype == I64:
            setting[1] = image.shape[1]
        unused = [np.zeros(0, F32)] * ((node.opset >= 11) + (wanted.dtype == I64))
        inputs = [image, *(each if node.opset < 13 else None for each in unused), setting]
        (resized,) = runtime(replace(_changed(node, "axes", "scales"), opset=max(node.opset, 9)), inputs)
        x = np.moveaxis(resized[:, :, 0].reshape(*rows.shape[:-1], -1), -1, axis)
    return [x]


@departs("QuantizeLinear")
def huge_quotients(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime has no kernel for opset 28, and onnx's reference wraps a quotient to int32 before saturating it.

    No drawn scale brings these bounds within a byte's range.
    """
    if node.opset < 28:
        return None
    x, *parameters = _present(operands)
    return runtime(node, [np.asarray(x.astype(F32).clip(-1e5, 1e5)), *parameters])


@departs("Attention")
def one_causal_query(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """After a cache, onnxruntime lets a lone query see every new key. It masks the first of two as ONNX says."""
    query, key, value, mask, *others = (*operands, None)
    if query is None or query.shape[-2] > 1 or not node.attributes.get("is_causal") or len(node.outputs) == 1:
        return None
    doubled = [query.repeat(2, -2), key, value, None if mask is None else mask.repeat(2, -2), *others]
    results = runtime(node, doubled[: len(operands)])
    return [each if position in (1, 2) else each[..., :1, :] for position, each in enumerate(results)]


@departs("Attention")
def masked_scores(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime gives a masked score as the lowest finite number. ONNX defines it as -inf."""
    if len(node.outputs) < 4 or _integer(node, "qk_matmul_output_mode", 0) != 2:
        return None
    *others, scores = runtime(node, operands)
    return [*others, np.where(scores == ml_dtypes.finfo(scores.dtype).min, -np.inf, scores)]


@departs("Dropout")
def mask_of_ones(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """Before opset 12 onnxruntime's mask is all zeros, as if all were dropped. ONNX's reference gives ones."""
    x = _present(operands)[0]
    return [x, np.ones(x.shape, bool)] if node.opset < 12 and len(node.outputs) > 1 else None


@departs("Pow", "ReduceProd", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceMean")
def integers_as_doubles(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime uses doubles here, which round and saturate. ONNX defines no overflow; NumPy and accy wrap."""
    x, *others = _present(operands)
    if x.dtype in FLOATS:
        return None
    if node.op_type == "Pow":
        return [x ** others[0].astype(I64)]
    axes, keepdims = others[0].tolist() if others else _numbers(node, "axes"), bool(_integer(node, "keepdims", 1))
    chosen = tuple(axes) if axes or node.attributes.get("noop_with_empty_axes") else None
    if node.op_type == "ReduceProd":
        return [x.prod(chosen, keepdims=keepdims)]
    if node.op_type != "ReduceMean":
        terms = x * x if node.op_type == "ReduceSumSquare" else abs(x) if node.op_type == "ReduceL1" else x
        return [np.sum(terms, chosen, keepdims=keepdims)]
    sums = np.asarray(x.astype(object).sum(chosen, keepdims=keepdims), object)
    return [np.vectorize(lambda total: int(Fraction(total * sums.size, x.size)), [I64])(sums)]


@departs("MaxPool", "GlobalMaxPool")
def maximum_of_minus_infinity(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime starts each maximum from the lowest finite number, so a window of -inf gives that."""
    (y,) = runtime(node, operands)
    return [np.where(y == np.finfo(y.dtype).min, -np.inf, y) if y.dtype in FLOATS else y]


@departs("LogSoftmax")
def infinite_logit(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime keeps -inf beside a logit of +inf. By ONNX's definition, and in Softmax, the row is NaN."""
    (y,), (probabilities,) = (runtime(replace(node, op_type=name), operands) for name in ("LogSoftmax", "Softmax"))
    return [np.where(np.isnan(probabilities), np.nan, y)]


@departs("QLinearSoftmax")
def softmax_of_one_element(node: Node, operands: Operands, runtime: Runtime) -> Results:
    """onnxruntime's table of exponentials overflows for a row of one element, whose probability is 1."""
    x, axis = _present(operands)[0], _integer(node, "axis", -1)
    count = x.shape[axis] if _integer(node, "opset", 13) >= 13 else math.prod(x.shape[axis:])
    return [np.full_like(x, np.iinfo(x.dtype).max)] if count == 1 else None
