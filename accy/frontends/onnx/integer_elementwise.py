"""onnxruntime's quantised elementwise operators, Concat and Softmax, from the com.microsoft domain."""

from dataclasses import replace

from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import dequantised, quantised
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.movement import concat
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.activations import leaky_relu
from accy.frontends.onnx.normalisations import softmax
from accy.frontends.onnx.quantisation import operand, per_tensor, scalar, zero_for
from accy.frontends.onnx.registry import MICROSOFT, handles
from accy.passes.quantisation.utils import arithmetic


@handles("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    build: NodeBuilder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    if not (b and b_scale and y_scale):
        raise VerifyException("needs two operands and three scales")
    require(a.dtype == b.dtype, f"needs operands of one type, not {a} and {b}")
    is_add, given = build.node.op_type == "QLinearAdd", [a_scale, a_zero, b_scale, b_zero, y_scale, y_zero]
    if is_add:
        roles = zip(given, ("scale", "zero point") * 3, strict=True)
        given = [each and Tensor.of(build.known(each, role)) for each, role in roles]
    sides = operand(build, a, given[0], given[1]), operand(build, b, given[2], given[3])
    result = per_tensor(build, given[4], given[5], a.dtype)
    return build.result((arithmetic.add if is_add else arithmetic.multiply)(*sides, result))


# ---- Operators that dequantise, compute in floats and quantise. QDQ fusion makes integers of those that it can. ----


def _floats(build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantised(build, x, scalar(build, scale), scalar(build, zero_for(zero, x.dtype)))


def _bytes(build: NodeBuilder, floats: Tensor, scale: Tensor | None, zero: Tensor) -> Tensor:
    if not (scale and scale.is_float):
        raise VerifyException("needs a float scale for its result")
    return quantised(build, floats, scalar(build, scale), scalar(build, zero))


@handles("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(build: NodeBuilder, y_scale: Tensor, y_zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    require(bool(parts) and len(parts) % 3 == 0, "needs a scale and a zero point with each tensor")
    floats = (_floats(build, *parts[start : start + 3]) for start in range(0, len(parts), 3))
    first, *others = (_bytes(build, each, y_scale, zero_for(y_zero, y_zero.dtype)) for each in floats)
    return concat(build, first, *others, axis=axis) if others else first


@handles("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    build: NodeBuilder,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sides = _floats(build, a, a_scale, a_zero), _floats(build, b, b_scale, b_zero)
    return build.where(condition, *(_bytes(build, each, y_scale, zero_for(y_zero, a.dtype)) for each in sides))


@handles("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    floats = leaky_relu(build, _floats(build, x, x_scale, x_zero), alpha=alpha)
    return _bytes(build, floats, y_scale, zero_for(y_zero, x.dtype))


@handles("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    floats = build.eltwise(tiny.Sigmoid, _floats(build, x, x_scale, x_zero))
    return _bytes(build, floats, y_scale, zero_for(y_zero, x.dtype))


@handles("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """`opset` is that of the float Softmax that this node replaces. The default axis is the last in any opset."""
    floats = softmax(
        replace(build, node=replace(build.node, opset=opset)), _floats(build, x, x_scale, x_zero), axis=axis
    )
    return _bytes(build, floats, y_scale, zero_for(y_zero, x.dtype))
