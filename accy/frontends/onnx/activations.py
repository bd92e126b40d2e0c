"""Activation functions. Those of several steps compute 16-bit floats in f32."""

from accy.dialects import tiny
from accy.dialects.tiny import Relation, array_functions
from accy.dialects.tiny.base import require
from accy.frontends.graphs import arithmetic
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import handles


@handles("Relu")
def relu(build: NodeBuilder, x: Tensor) -> Tensor:
    return array_functions.relu(build, x)


@handles("LeakyRelu")
def leaky_relu(build: NodeBuilder, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    require(x.is_float, f"takes floats, not {x}")
    wide = build.widened(x)
    return build.cast(arithmetic.prelu(build, wide, Tensor.of(alpha, wide.dtype)), x.dtype)


@handles("HardSigmoid")
def hard_sigmoid(build: NodeBuilder, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return arithmetic.hard_sigmoid(build, x, alpha=alpha, beta=beta)


handles("HardSwish")(arithmetic.hard_swish)
handles("PRelu")(arithmetic.prelu)


@handles("Gelu")
def gelu(build: NodeBuilder, x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"has the unknown approximation {approximate!r}")
    record = tiny.GeluParams(tiny.Cubic.CUBE if approximate == "tanh" else None)
    return build.cast(build.op(tiny.Gelu, build.widened(x), record=record), x.dtype)


@handles("ThresholdedRelu")
def thresholded_relu(build: NodeBuilder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return build.where(build.compare(build.widened(x), Relation.GT, alpha), x, 0)


def _exponential_unit(build: NodeBuilder, x: Tensor, alpha: float, width: float = 1, gain: float = 1) -> Tensor:
    """gain * (x if x > 0 else alpha * expm1(x / width))."""
    wide = build.widened(x)
    is_positive = build.compare(wide, Relation.GT, 0)
    # The exponential of a large positive x would overflow, and make the gradient NaN.
    negative = build.where(is_positive, 0, wide)
    result = build.where(
        is_positive, wide, arithmetic.expm1(build, negative if width == 1 else negative / width) * alpha
    )
    return build.cast(result if gain == 1 else result * gain, x.dtype)


@handles("Elu")
def elu(build: NodeBuilder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_unit(build, x, alpha)


@handles("Celu")
def celu(build: NodeBuilder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "needs an alpha that is not 0")
    return _exponential_unit(build, x, alpha, width=alpha)


@handles("Selu")
def selu(build: NodeBuilder, x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return _exponential_unit(build, x, alpha, gain=gamma)


@handles("Selu", before=6)
def old_selu(build: NodeBuilder, x: Tensor, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Tensor:
    return selu(build, x, alpha=alpha, gamma=gamma)


@handles("Softplus")
def softplus(build: NodeBuilder, x: Tensor) -> Tensor:
    """max(x, 0) + log1p(exp(-|x|)). Both terms take one side at 0, so the derivatives there are right."""
    wide = build.widened(x)
    is_positive = build.compare(wide, Relation.GT, 0)
    exponential = build.eltwise(tiny.Exp, build.where(is_positive, -wide, wide))
    return build.cast(build.where(is_positive, wide, 0) + arithmetic.log1p(build, exponential), x.dtype)


@handles("Mish")
def mish(build: NodeBuilder, x: Tensor) -> Tensor:
    """x * tanh(softplus(x)), which is x * n / (n + 2) with n = e^x * (e^x + 2)."""
    wide = build.widened(x)
    # From 20 on, the quotient is 1 even in float64. The clamp keeps n finite.
    exponential = build.eltwise(tiny.Exp, build.eltwise(tiny.Minimum, wide, 20))
    n = exponential * (exponential + 2)
    return build.cast(wide * (n / (n + 2)), x.dtype)


@handles("Softsign")
def softsign(build: NodeBuilder, x: Tensor) -> Tensor:
    wide = build.widened(x)
    return build.cast(wide / (build.eltwise(tiny.Abs, wide) + 1), x.dtype)


@handles("Swish")
def swish(build: NodeBuilder, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    wide = build.widened(x)
    return build.cast(wide * build.eltwise(tiny.Sigmoid, wide if alpha == 1 else wide * alpha), x.dtype)
