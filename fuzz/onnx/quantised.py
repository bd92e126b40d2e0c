"""Generators of the quantised operators: ONNX's, and onnxruntime's own."""

import math

import ml_dtypes
import numpy as np

from accy.fuzz.onnx.drawing import ANY_RANK, Draw, draws
from accy.fuzz.onnx.layers import IMAGES, filters, gemm_shapes, image_shape, pooling, right_factor
from accy.fuzz.onnx.layout import NOT_SCALAR, resized
from accy.fuzz.onnx.models import (
    BF16,
    BOOL,
    F16,
    F32,
    I8,
    I32,
    MICROSOFT,
    U8,
    Attribute,
    Attributes,
    Type,
    Value,
    type_code,
)
from accy.fuzz.trees import Array, Shape

BYTES = (I8, U8)
# The further integer types of QuantizeLinear and DequantizeLinear, from opset 21.
WEIGHT_TYPES = tuple(np.dtype(each) for each in ("int16", "uint16", ml_dtypes.int4, ml_dtypes.uint4))
# onnxruntime's own operators have one version, which is drawn beside these opsets of ONNX.
BESIDE = (10, 13, 21)


def integers(draw: Draw, shape: Shape, dtype: Type) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(draw.random.integers(limits.min, limits.max, shape, endpoint=True)).astype(dtype)


def first_bytes(draw: Draw, ranks: tuple[int, ...] = ANY_RANK) -> Value:
    before = draw.previous
    if before and before.dtype in BYTES and before.rank in ranks and before.array.size:
        return before
    shape = image_shape(draw) if ranks == IMAGES else draw.shape(ranks)
    return draw.given(integers(draw, shape, draw.one_of(BYTES)), is_main=True)


def scale_of(draw: Draw, shape: Shape = (), about: float = 0.05, dtype: Type = F32, varies: float = 0.1) -> Value:
    """Powers of two and their small multiples make ties."""
    if draw.chance(0.25):
        scales = 2.0 ** round(math.log2(about)) * draw.random.choice([0.5, 1, 1.5, 2], shape)
    else:
        scales = about * draw.random.uniform(0.5, 2, shape)
    return draw.setting(scales, dtype, varies=varies)


def zero_of(draw: Draw, dtype: Type, shape: Shape = (), varies: float = 0.1) -> Value:
    limits = ml_dtypes.iinfo(dtype)
    middle, spread = (limits.min + limits.max + 1) // 2, draw.one_of((0, 5, 5, limits.max))
    zeros = draw.random.integers(middle - spread, middle + spread, shape, endpoint=True)
    return draw.setting(np.clip(zeros, limits.min, limits.max), dtype, varies=varies)


def _parameters(draw: Draw, dtype: Type, about: float = 0.05, *, may_lack_zero: bool = False) -> list[Value | None]:
    """A scale and a zero point for a whole tensor."""
    shape = (1,) if draw.chance(0.1) else ()
    return [scale_of(draw, shape, about), None if may_lack_zero and draw.chance(0.2) else zero_of(draw, dtype, shape)]


def sum_scale(depth: int) -> float:
    """A scale that spreads sums of `depth` products of bytes, each scaled by about 0.05, over a byte's range."""
    return 0.4 * math.sqrt(depth)


def _granularity(draw: Draw, x: Value) -> tuple[Shape, Attributes]:
    """The shape of a scale for the whole tensor, for an axis or for blocks, and the attributes that say which."""
    if not (x.rank and draw.has("axis") and draw.chance(0.6)):
        return (), draw.some(block_size=0)
    axis = draw.axis(x.rank)
    attributes = draw.unless_default("axis", axis, 1)
    if not (draw.has("block_size") and draw.chance(0.5)):
        return (x.shape[axis],), attributes
    block_size = draw.between(1, 3)
    return resized(x.shape, axis, -(-x.shape[axis] // block_size)), attributes | {"block_size": block_size}


@draws("QuantizeLinear", takes_infinities=True, weight=2)
def quantize(draw: Draw) -> None:
    # In opsets 19 to 22, the scale of an int32 operand is an int32 too.
    x = draw.first(types=[each for each in draw.types() if each != I32 or not 19 <= draw.opset < 23])
    shape, attributes = _granularity(draw, x)
    scale_type = F32 if draw.opset < 19 else x.dtype if draw.opset < 23 else draw.type_among((F32, F16, BF16))
    attributes |= draw.some(saturate=1, precision=type_code(draw.one_of((F32, scale_type))))
    attributes |= draw.some(output_dtype=type_code(dtype := draw.one_of(BYTES)))
    needs_zero = dtype != U8 and "output_dtype" not in attributes
    zero = zero_of(draw, dtype, shape) if needs_zero or draw.chance(0.7) else None
    draw.node(x, scale_of(draw, shape, 0.03, scale_type), zero, **attributes)


@draws("DequantizeLinear", weight=2)
def dequantize(draw: Draw) -> None:
    if draw.chance(0.6):
        x = first_bytes(draw)
    elif draw.opset >= 21 and draw.chance(0.6):
        x = draw.setting(integers(draw, draw.shape(), dtype := draw.one_of(WEIGHT_TYPES)), dtype)
    else:
        x = draw.given(draw.random.integers(-50_000, 50_000, draw.shape(), np.int32), is_main=True)
    shape, attributes = _granularity(draw, x)
    scale_type = draw.type_among((F32, F16, BF16)) if draw.opset >= 19 else F32
    attributes |= draw.some(output_dtype=type_code(draw.type_among((F32, F16, BF16))))
    # An int32 has no zero point.
    zero = zero_of(draw, x.dtype, shape) if x.dtype != I32 and draw.chance(0.7) else None
    draw.step.is_elementwise = True
    draw.node(x, scale_of(draw, shape, dtype=scale_type), zero, **attributes)


@draws("QDQ of 4 and 16 bits", takes_infinities=True, weight=4, opsets=(21,))
@draws(f"{MICROSOFT}.QuantizeLinear", f"{MICROSOFT}.DequantizeLinear", takes_infinities=True, opsets=BESIDE)
def round_trip(draw: Draw) -> None:
    """Only a DequantizeLinear can read integers of 4 or 16 bits that are computed at run time."""
    prefix = f"{MICROSOFT}." * draw.op_type.startswith(MICROSOFT)
    x, dtype = draw.first(types=(F32,)), draw.one_of((*WEIGHT_TYPES, *BYTES) if prefix else WEIGHT_TYPES)
    attributes: Attributes = {"axis": (axis := draw.axis(x.rank))} if x.rank and draw.chance(0.5) else {}
    shape = (x.shape[axis],) if attributes else ()
    parameters = scale_of(draw, shape, 2 / ml_dtypes.iinfo(dtype).max), zero_of(draw, dtype, shape)
    draw.step.is_exact, draw.step.has_fine_steps = True, dtype.itemsize == 2
    for op_type in ("QuantizeLinear", "DequantizeLinear"):
        x = draw.as_operator(prefix + op_type).node(x, *parameters, **attributes)


@draws("DynamicQuantizeLinear", weight=4)
def dynamic_quantize(draw: Draw) -> None:
    draw.step.is_exact = True
    draw.nodes(3, draw.first())


# ---- Products ----


def _weights(draw: Draw, shape: Shape) -> Value:
    return draw.given(integers(draw, shape, draw.one_of(BYTES)))


def _bias(draw: Draw, shape: Shape) -> Value | None:
    return draw.given(draw.random.integers(-9000, 9000, shape, np.int32)) if draw.chance(0.6) else None


@draws("ConvInteger", "QLinearConv", weight=6)
def conv(draw: Draw) -> None:
    x = first_bytes(draw, IMAGES)
    shape, attributes = filters(draw, x.shape)
    w, channels = _weights(draw, shape), draw.one_of(((), shape[:1]))
    if draw.op_type == "ConvInteger":
        zeros = (zero_of(draw, *each) if draw.chance(0.7) else None for each in ((x.dtype, ()), (w.dtype, channels)))
        draw.node(x, w, *zeros, **attributes)
        return
    factors = x, *_parameters(draw, x.dtype), w, scale_of(draw, channels), zero_of(draw, w.dtype, channels)
    result = _parameters(draw, draw.one_of(BYTES), sum_scale(math.prod(shape[1:])))
    draw.node(*factors, *result, _bias(draw, shape[:1]), **attributes)


@draws("MatMulInteger", "QLinearMatMul", weight=4)
def matmul(draw: Draw) -> None:
    a = first_bytes(draw, NOT_SCALAR[:-1])
    b = _weights(draw, right_factor(draw, a.shape))
    rows: Shape = ()
    columns: Shape = ()
    if a.rank > 1 and b.rank > 1:
        # For a batch of matrices, the parameters of the rows or the columns have the batch's axes too.
        rows = draw.one_of(((), (), a.shape[:1] if a.rank == 2 else resized(a.shape, -1, 1)))
        columns = draw.one_of(((), b.shape[1:] if b.rank == 2 else resized(b.shape, -2, 1)))
    zeros = zero_of(draw, a.dtype, rows), zero_of(draw, b.dtype, columns)
    if draw.op_type == "MatMulInteger":
        draw.node(a, b, *(zero if draw.chance(0.7) else None for zero in zeros))
        return
    dtype = draw.type_among(draw.types(1))
    # ONNX does not say in which type the scales are combined.
    draw.step.slack = dtype != F32
    result = scale_of(draw, (), sum_scale(a.shape[-1]), dtype), zero_of(draw, draw.one_of(BYTES))
    draw.node(
        a, scale_of(draw, rows, dtype=dtype), zeros[0], b, scale_of(draw, columns, dtype=dtype), zeros[1], *result
    )


@draws("QGemm", weight=2, opsets=BESIDE)
def gemm(draw: Draw) -> None:
    a = first_bytes(draw, (2,))
    right, result, attributes = gemm_shapes(draw, a.shape)
    b, columns = _weights(draw, right), draw.one_of(((), result[1:]))
    factors = a, *_parameters(draw, a.dtype), b, scale_of(draw, columns), zero_of(draw, b.dtype, columns)
    last = _parameters(draw, a.dtype, sum_scale(max(a.shape))) if draw.chance(0.7) else []
    draw.node(*factors, _bias(draw, draw.narrower(result)), *last, **attributes, **draw.some(alpha=draw.number(0.3, 2)))


# ---- onnxruntime's other operators ----


@draws("QLinearAdd", "QLinearMul", weight=2, opsets=BESIDE)
def binary(draw: Draw) -> None:
    a = first_bytes(draw)
    b = draw.given(integers(draw, draw.partner(a.shape), a.dtype))
    first, second, result = (_parameters(draw, a.dtype, about, may_lack_zero=True) for about in (0.05, 0.05, 0.15))
    draw.node(a, *first, b, *second, *result)


def _unary(draw: Draw, x: Value, **attributes: Attribute) -> None:
    may_lack_zero = draw.op_type != "QLinearGlobalAveragePool"
    about = 1 / 200 if draw.op_type == "QLinearSigmoid" else 0.05
    sides = (_parameters(draw, x.dtype, each, may_lack_zero=may_lack_zero) for each in (0.05, about))
    draw.node(x, *(parameter for side in sides for parameter in side), **attributes)


@draws("QLinearLeakyRelu", opsets=BESIDE)
def leaky_relu(draw: Draw) -> None:
    _unary(draw, first_bytes(draw), **draw.some(alpha=draw.number()))


@draws("QLinearSigmoid", opsets=BESIDE)
def sigmoid(draw: Draw) -> None:
    # onnxruntime computes QLinearSigmoid in floats, as it does the next two, with roundings of its own.
    draw.step.slack = 1
    _unary(draw, first_bytes(draw))


@draws("QLinearSoftmax", opsets=BESIDE)
def softmax(draw: Draw) -> None:
    x, draw.step.slack = first_bytes(draw, NOT_SCALAR[2:]), 1
    result = draw.setting(1 / 256, F32), draw.setting(np.iinfo(x.dtype.name).min, x.dtype)
    attributes = draw.some(axis=draw.axis(x.rank, since=1))
    draw.node(x, *_parameters(draw, x.dtype), *result, opset=draw.one_of((11, 13)), **attributes)


@draws("QLinearAveragePool", weight=2, opsets=BESIDE)
def average_pool(draw: Draw) -> None:
    x, layout, draw.step.slack = first_bytes(draw, IMAGES), draw.some(channels_last=draw.flag()), 1
    _unary(
        draw, x, **pooling(draw, x.shape[1:-1] if layout.get("channels_last") else x.shape[2:], dilates=False), **layout
    )


@draws("QLinearGlobalAveragePool", opsets=BESIDE)
def global_average_pool(draw: Draw) -> None:
    _unary(draw, first_bytes(draw, IMAGES), **draw.some(channels_last=draw.flag()))


@draws("QLinearConcat", opsets=BESIDE)
def concat(draw: Draw) -> None:
    x = first_bytes(draw, NOT_SCALAR)
    axis, result = draw.axis(x.rank, since=1), _parameters(draw, x.dtype)
    shapes = [resized(x.shape, axis, draw.between(1, 3)) for _ in range(draw.between(1, 2))]
    parts = [x, *(draw.given(integers(draw, shape, x.dtype)) for shape in shapes)]
    triples = [(part, *(result if draw.chance(0.3) else _parameters(draw, x.dtype))) for part in parts]
    draw.node(*result, *(each for triple in triples for each in triple), axis=axis)


@draws("QLinearWhere", opsets=BESIDE)
def where(draw: Draw) -> None:
    a = first_bytes(draw)
    b, result = draw.given(integers(draw, draw.narrower(a.shape), a.dtype)), _parameters(draw, a.dtype)
    first, second = (result if draw.chance(0.3) else _parameters(draw, a.dtype) for _ in range(2))
    draw.node(draw.operand(draw.partner(a.shape), BOOL), a, *first, b, *second, *result)
