"""Generators of the groups of nodes that the importer rewrites. The oracle evaluates them node by node, in floats."""

import math

import numpy as np

from accy.fuzz.onnx.drawing import GENERATORS, Draw, draws
from accy.fuzz.onnx.layers import IMAGES, filters, gemm_shapes, pooling
from accy.fuzz.onnx.layout import NOT_SCALAR, resized, with_list
from accy.fuzz.onnx.models import F32, I32, Attributes, Type, Value
from accy.fuzz.onnx.quantised import BYTES, first_bytes, integers, scale_of, sum_scale, zero_of
from accy.fuzz.trees import Array, Shape

# Each span of opsets writes these patterns differently.
QDQ_OPSETS = (10, 11, 13, 18, 21)
# How near a tie the floats must be, in quantisation steps, for integer arithmetic to round to the other side.
NEAR_TIE = 0.002
DATA_MOVEMENT = (
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Tile"),
    *("Gather", "Resize", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Pad", "Split", "Concat"),
    *("Relu", "Clip", "Pad", "Relu", "Clip"),
)
Parameters = tuple[Value, Value]


def _parameters(draw: Draw, dtype: Type, about: float = 0.05) -> Parameters:
    """A constant scale and zero point, since only constant ones are fused."""
    return scale_of(draw, about=about, varies=0), zero_of(draw, dtype, varies=0)


def _dequantised(draw: Draw, x: Value, parameters: Parameters | None = None) -> Value:
    return draw.as_operator("DequantizeLinear").node(x, *(parameters or _parameters(draw, x.dtype)))


def _dequantised_along_an_axis(draw: Draw, x: Value) -> Value:
    """The parameters may be inputs. The zero points may be equal, as they must be for a Pad or a Relu to move."""
    axis = draw.axis(x.rank)
    sizes = (x.shape[axis],)
    zero = zero_of(draw, x.dtype, sizes)
    if draw.chance(0.5):
        zero = draw.setting(np.full(sizes, zero.array[0]), x.dtype, varies=0)
    return draw.as_operator("DequantizeLinear").node(x, scale_of(draw, sizes, varies=0.3), zero, axis=axis)


def _applied(draw: Draw, op_type: str, x: Value) -> Value:
    """The first result of the operator's own generator, which reads `x` if that suits it."""
    inner = draw.as_operator(op_type)
    inner.previous, inner.is_folded = x, False
    GENERATORS[op_type].draw(inner)
    return draw.case.values[draw.step.results[0]]


def _finish(draw: Draw, x: Value, parameters: Parameters, slack: float = 0) -> None:
    """Quantises the result, perhaps after an activation."""
    if draw.chance(0.3):
        x = _applied(draw, draw.one_of(("Relu", "Clip")), x)
    if x.dtype == F32:
        draw.step.slack = NEAR_TIE + slack
        draw.as_operator("QuantizeLinear").node(x, *parameters)


@draws("QDQ data movement", weight=6, opsets=QDQ_OPSETS)
def data_movement(draw: Draw) -> None:
    source = first_bytes(draw, IMAGES[:-1])
    parameters = _parameters(draw, source.dtype)
    if draw.opset >= 13 and draw.chance(0.3):
        x = _dequantised_along_an_axis(draw, source)
    else:
        x = _dequantised(draw, source, parameters) if draw.chance(0.8) else draw.first(IMAGES[:-1], [F32])
    for _ in range(draw.between(0, 2)):
        x = _applied(draw, draw.one_of(DATA_MOVEMENT), x)
    if draw.chance(0.7) or not draw.step.nodes:
        _finish(draw, x, parameters if draw.chance(0.5) else _parameters(draw, draw.one_of(BYTES)))


@draws("QDQ arithmetic", weight=4, opsets=QDQ_OPSETS)
def arithmetic(draw: Draw) -> None:
    op_type = draw.one_of(("Add", "Mul", "Concat", "LeakyRelu", "AveragePool", "GlobalAveragePool", "ReduceMean"))
    source, inner = first_bytes(draw, IMAGES if "Pool" in op_type else NOT_SCALAR), draw.as_operator(op_type)
    x, dtype = _dequantised(draw, source), source.dtype if draw.chance(0.9) else draw.one_of(BYTES)
    if op_type in ("Add", "Mul", "Concat"):
        axis = draw.axis(x.rank)
        shape = resized(x.shape, axis, 2) if op_type == "Concat" else draw.partner(x.shape)
        other = _dequantised(draw, draw.given(integers(draw, shape, dtype)))
        y = inner.node(*draw.one_of(((x, other), (other, x))), **({"axis": axis} if op_type == "Concat" else {}))
    elif op_type == "AveragePool":
        attributes = pooling(inner, x.shape[2:])
        # Fused, in onnxruntime as in accy, the pool counts what `ceil_mode` adds as pads, and in floats it does not.
        # The generator of QLinearAveragePool draws that form.
        if attributes.get("ceil_mode"):
            attributes.pop("count_include_pad", None)
        y = inner.node(x, **attributes)
    else:
        y = _applied(draw, op_type, x)
    _finish(draw, y, _parameters(draw, dtype, 0.15 if op_type in ("Add", "Mul") else 0.05))


def _weights(draw: Draw, shape: Shape, channel_axis: int) -> tuple[Value, Value]:
    """Dequantised weights and their scale, which may be for each index of an axis: mostly of the channels."""
    dtype, axis = draw.one_of(BYTES), channel_axis if draw.chance(0.9) else draw.between(0, len(shape) - 1)
    order = list(range(len(shape)))
    if draw.chance(0.2):
        order = draw.random.permutation(len(shape)).tolist()
    stored = tuple(shape[order.index(position)] for position in range(len(shape)))
    is_per_axis = draw.opset >= 13 and draw.chance(0.6)
    attributes: Attributes = {"axis": draw.signed(order[axis], len(shape))} if is_per_axis else {}
    sizes = (shape[axis],) * is_per_axis
    is_flattened = axis == 0 and order == sorted(order) and draw.chance(0.3)
    if is_flattened:
        stored, attributes = (shape[0], math.prod(shape[1:])), {"axis": 0} if is_per_axis else {}
    parameters = scale_of(draw, sizes, varies=0), zero_of(draw, dtype, sizes, varies=0)
    if draw.chance(0.2):
        floats = draw.setting(draw.random.normal(0, 3, stored), F32, varies=0)
        whole = draw.as_operator("QuantizeLinear").node(floats, *parameters, **attributes)
    else:
        whole = draw.setting(integers(draw, stored, dtype), dtype)
    w = draw.as_operator("DequantizeLinear").node(whole, *parameters, **attributes)
    if order != sorted(order):
        w = draw.as_operator("Transpose").node(w, perm=order)
    if is_flattened:
        w = draw.as_operator("Reshape").node(w, draw.setting(shape, varies=0))
    return w, parameters[0]


def _bias(draw: Draw, count: int, unit: Array) -> Value:
    """Floats, or integers whose scale is that of the products or another."""
    if draw.chance(0.3) or unit.size not in (1, count):
        return draw.setting(draw.random.normal(0, 9, count), F32, varies=0.1)
    whole = draw.setting(draw.random.integers(-4000, 4000, count), I32, varies=0)
    scale = draw.setting(unit * draw.one_of((1, 1, 1, 1.7)), F32, varies=0)
    return draw.as_operator("DequantizeLinear").node(whole, scale, **({"axis": 0} if unit.ndim else {}))


@draws("QDQ products", weight=6, opsets=QDQ_OPSETS)
def products(draw: Draw) -> None:
    op_type = draw.one_of(("Conv", "Gemm", "MatMul"))
    source = first_bytes(draw, {"Conv": IMAGES, "Gemm": (2,), "MatMul": (1, 2, 3)}[op_type])
    parameters, inner = _parameters(draw, source.dtype), draw.as_operator(op_type)
    x = _dequantised(draw, source, parameters)
    if op_type == "Conv":
        (shape, attributes), axis = filters(inner, x.shape), 0
    elif op_type == "Gemm":
        shape, _, attributes = gemm_shapes(inner, x.shape)
        axis = 0 if attributes.get("transB") else 1
        attributes |= inner.some(alpha=draw.one_of((1.0, 1.0, 0.7, -0.5)), beta=draw.one_of((1.0, 1.0, 0.5)))
    else:
        shape, attributes = (*draw.narrower(x.shape[:-2]), x.shape[-1], draw.between(1, 5)), {}
        axis = len(shape) - 1
    w, scale = _weights(draw, shape, axis)
    unit = np.asarray(parameters[0].array * scale.array)
    bias = _bias(draw, shape[axis], unit) if draw.chance(0.6) or (op_type == "Gemm" and draw.opset < 11) else None
    y = inner.node(x, w, bias if op_type != "MatMul" else None, **attributes)
    if bias and op_type == "MatMul":
        y = draw.as_operator("Add").node(*draw.one_of(((y, bias), (bias, y))))
    result = _parameters(draw, draw.one_of(BYTES), sum_scale(math.prod(shape) // shape[axis]))
    # A bias is rounded to a multiple of the products' scale.
    _finish(draw, y, result, float(unit.max() / result[0].array) / 2 if bias else 0)


@draws("QDQ dead channels", opsets=QDQ_OPSETS[2:])
def dead_channels(draw: Draw) -> None:
    """Channels with so minute a scale that their bias is no i32 at the scale of the products."""
    source, inner = first_bytes(draw, IMAGES), draw.as_operator("Conv")
    x = _dequantised(draw, source)
    (shape, attributes), dtype = filters(inner, x.shape), draw.one_of(BYTES)
    scale = draw.setting(draw.random.choice([1e-8, 1e-10, 0.001], shape[0]), F32, varies=0)
    whole = draw.setting(integers(draw, shape, dtype), dtype, varies=0)
    w = draw.as_operator("DequantizeLinear").node(whole, scale, zero_of(draw, dtype, shape[:1], varies=0), axis=0)
    y = inner.node(x, w, draw.setting(draw.random.normal(0, 9, shape[0]), F32, varies=0), **attributes)
    _finish(draw, y, _parameters(draw, draw.one_of(BYTES), 0.3))


@draws("Log of a sum of Exp", weight=2, opsets=(1, 11, 13))
def log_sum_exp(draw: Draw) -> None:
    exp = draw.as_operator("Exp")
    x, reduce_sum = draw.first(NOT_SCALAR, [F32]), draw.as_operator("ReduceSum")
    attributes = reduce_sum.some(keepdims=draw.flag(), noop_with_empty_axes=draw.flag())
    with_list(reduce_sum, exp.node(x), "axes", draw.axes(x.rank) if draw.chance(0.7) else None, attributes)
    draw.as_operator("Log").node(draw.case.values[draw.step.results[0]])
