"""Generators of the elementwise operators."""

import numpy as np
from onnx import TensorProto

from accy.fuzz.onnx.drawing import ANY_RANK, Draw, draws
from accy.fuzz.onnx.models import BOOL, F64, FLOATS, I64, Attributes, Type, Value, type_code
from accy.fuzz.trees import Shape


@draws("Abs", "Neg", "Exp", "Tanh", "Sigmoid", "Round", "Floor", "Ceil", "Sign", "Reciprocal", elementwise=True)
@draws("Sin", "Cos", "Tan", "Expm1", elementwise=True)
@draws("Relu", "HardSwish", "Softplus", "Softsign", "Mish", "Not", "IsNaN", elementwise=True)
def unary(draw: Draw) -> None:
    draw.node(draw.first(may_be_empty=True))


@draws("Erf", elementwise=True)
def erf(draw: Draw) -> None:
    x = draw.first()
    if x.dtype not in FLOATS:
        draw.must_refuse("float")
    draw.node(x)


@draws("Log", "Log1p", "Sqrt", elementwise=True)
def of_positives(draw: Draw) -> None:
    draw.node(_mostly_positive(draw))


def _mostly_positive(draw: Draw) -> Value:
    """A NaN among the results would leave no gradient to check."""
    if draw.previous or draw.chance(0.3):
        return draw.first()
    dtype = draw.type_among(draw.types())
    return draw.given(np.asarray(abs(draw.elements(draw.shape(), dtype))), is_main=True)


@draws("LeakyRelu", "HardSigmoid", "Gelu", "IsInf", elementwise=True, weight=2)
def with_attributes(draw: Draw) -> None:
    attributes = draw.some(
        alpha=draw.number(),
        beta=draw.number(),
        approximate=draw.one_of(("none", "tanh")),
        detect_negative=draw.flag(),
        detect_positive=draw.flag(),
    )
    draw.node(draw.first(), **attributes)


@draws("Elu", "Selu", "Celu", "Swish", "ThresholdedRelu", elementwise=True, weight=2)
def with_alpha(draw: Draw) -> None:
    alpha = draw.number(0.3, 2) * draw.one_of((1, 1, -1))
    draw.node(draw.first(), **draw.some(alpha=alpha, gamma=draw.number(0.3, 2)))


def _second_shape(draw: Draw, a: Value) -> tuple[Shape, Attributes]:
    """The shape of a binary operator's second operand, and the attributes that broadcast it before opset 7."""
    if not draw.has("broadcast"):
        return draw.partner(a.shape), {}
    if draw.chance(0.2):
        return a.shape, draw.some(broadcast=0)
    start = draw.between(0, a.rank)
    if draw.chance(0.3) or start == a.rank:
        return a.shape[start:], {"broadcast": 1}
    sizes = a.shape[start : draw.between(start + 1, a.rank)]
    return (1,) * len(sizes) if draw.chance(0.15) else sizes, {"broadcast": 1, "axis": start}


@draws("Add", "Sub", "Mul", "And", "Or", "Xor", elementwise=True)
@draws("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", elementwise=True)
def binary(draw: Draw) -> None:
    a = draw.first(may_be_empty=True)
    shape, attributes = _second_shape(draw, a)
    draw.node(a, draw.operand(shape, a.dtype), **attributes)


@draws("Div", "Mod", elementwise=True, weight=2)
def division(draw: Draw) -> None:
    a = draw.first()
    shape, attributes = _second_shape(draw, a)
    divisors = draw.elements(shape, a.dtype)
    if a.dtype not in FLOATS:
        # ONNX defines neither a division by zero nor the overflow of the lowest integer divided by -1.
        divisors[(divisors == 0) | ((divisors.astype(I64) == -1) & (a.array == np.iinfo(a.dtype.name).min).any())] = 3
    if draw.op_type == "Mod":
        attributes = {"fmod": 1} if a.dtype in FLOATS and draw.opset < 28 else draw.some(fmod=draw.flag())
        if a.dtype in FLOATS and not draw.is_folded:
            draw.may_refuse("Mod .* takes floats at run time")
    draw.node(a, draw.given(divisors), **attributes)


@draws("Pow", elementwise=True, weight=3)
def power(draw: Draw) -> None:
    x = _mostly_positive(draw)
    shape, attributes = _second_shape(draw, x)
    dtype = x.dtype if draw.opset < 12 or draw.chance(0.5) else draw.one_of(draw.types(1))
    if x.dtype not in FLOATS:
        y = draw.setting(draw.random.integers(0, 5, shape), dtype, varies=0.3)
    elif dtype in FLOATS and draw.chance(0.5):
        # The importer has forms of its own for a lone constant exponent.
        y = draw.given(np.full(shape, draw.one_of((0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, 17)), dtype))
    else:
        y = draw.operand(shape, dtype)
    draw.node(x, y, **attributes)


@draws("Min", "Max", elementwise=True)
@draws("Sum", "Mean")
def variadic(draw: Draw) -> None:
    x = draw.first()
    common = np.broadcast_shapes(x.shape, draw.partner(x.shape))
    shapes = [draw.narrower(common) if draw.opset >= 8 else x.shape for _ in range(draw.between(0, 3))]
    draw.node(x, *(draw.operand(shape, x.dtype) for shape in shapes))


@draws("Where", elementwise=True, weight=2)
def where(draw: Draw) -> None:
    a = draw.first(types=draw.types(1))
    common = np.broadcast_shapes(a.shape, draw.partner(a.shape))
    draw.node(draw.operand(draw.narrower(common), BOOL), a, draw.operand(draw.narrower(common), a.dtype))


@draws("PRelu", elementwise=True, weight=2)
def prelu(draw: Draw) -> None:
    if draw.opset >= 7:
        shape = draw.narrower((x := draw.first()).shape)
    else:
        x = draw.first(ANY_RANK[3:])
        shape = draw.one_of(((1,), x.shape[1:2], x.shape[1:2], x.shape))
    draw.node(x, draw.operand(shape, x.dtype))


@draws("Clip", elementwise=True, weight=2)
def clip(draw: Draw) -> None:
    x = draw.first()
    if draw.has("min"):
        draw.node(x, **draw.some(min=draw.number(-2, 0.5), max=draw.number(0.5, 2)))
        return
    bounds = draw.elements((2,), x.dtype)
    # ONNX does not say what a NaN bound does, nor before opset 13 what bounds in the wrong order do.
    bounds[bounds != bounds] = 0
    if draw.opset < 13 or draw.chance(0.8):
        bounds.sort()
    draw.node(x, *(draw.given(np.asarray(bound)) if draw.chance(0.7) else None for bound in bounds))


@draws("Cast", "CastLike", data_movement=True, weight=2)
def cast(draw: Draw) -> None:
    x = draw.first()
    dtype = draw.one_of([each for each in draw.types(of_output=True) if _is_defined(x, each)])
    if x.dtype in FLOATS and dtype == I64 and not draw.is_folded:
        draw.may_refuse("makes int64 from floats at run time")
    # These two are about 8-bit floats alone, and must change nothing else.
    attributes = draw.some(saturate=1, round_mode=draw.one_of(("up", "down", "nearest")))
    if draw.op_type == "CastLike":
        draw.node(x, draw.setting(np.zeros(draw.shape()), dtype, varies=0.5), **attributes)
    else:
        code = type_code(dtype)
        draw.node(x, to=TensorProto.DataType.Name(code) if draw.opset < 6 else code, **attributes)


def _is_defined(x: Value, dtype: Type) -> bool:
    """ONNX leaves a float's cast to an integer undefined if it is out of range."""
    if x.dtype not in FLOATS or dtype.kind not in "iu":
        return True
    limits, floats = np.iinfo(dtype.name), x.array.astype(F64)
    return bool(((floats >= limits.min) & (floats < limits.max)).all())
