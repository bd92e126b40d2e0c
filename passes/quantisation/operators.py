"""Patterns that replace float arithmetic between `dequantise` and `quantise` by integer arithmetic."""

from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.quantised import BYTES
from accy.dialects.tiny.values import Value
from accy.passes.quantisation.utils import arithmetic
from accy.passes.quantisation.utils.folding import Constant, FoldingBuilder, like, scalar_of, unbroadcast, with_rank
from accy.passes.quantisation.utils.values import Parameters, Quantised
from accy.passes.tiny.rewriting import Pattern
from accy.support.dtypes import Array, DType

# A bias whose scale is this close to the accumulator's is added as it is, as in onnxruntime.
BIAS_TOLERANCE = 0.01
# The float program would not wrap, so a rounded bias must leave the accumulator headroom for the products.
MAX_BIAS = 2.0**30


class OperatorPattern(Pattern):
    """quantise(f(dequantise(x), ...)) -> f in integers, with the location of f, if nothing else needs f's floats."""

    def rewrite(self, op: tiny.Quantise, builder: Builder) -> SSAValue | None:
        producer = op.input.owner
        is_needed = any(not isinstance(use.operation, tiny.Quantise) for use in op.input.uses)
        if not isinstance(producer, tiny.TinyOp) or (is_needed and not isinstance(producer, tiny.Dequantise)):
            return None
        builder.location, build = producer.location, FoldingBuilder(builder)
        result = Parameters.of(op, build)
        integers = self.fused(producer, result, build) if result.key else None
        return integers.ssa if integers else None

    def fused(self, op: tiny.TinyOp, result: Parameters, build: FoldingBuilder) -> Value | None:
        """The result of `op`, quantised with `result`, which is static and per tensor, or None if it does not match."""
        raise NotImplementedError


def _per_tensor(floats: SSAValue, result: Parameters, build: FoldingBuilder) -> Quantised | None:
    """Matches dequantised integers of the result's type, with static per-tensor parameters."""
    x = Quantised.match(floats, build, (result.zero.dtype,))
    return x if x and x.parameters.key else None


class FuseRescale(OperatorPattern):
    """quantise(dequantise(x)) -> x if the parameters are equal, and else a `requant` that gives the same bytes."""

    def fused(self, op: tiny.TinyOp, result: Parameters, build: FoldingBuilder) -> Value | None:
        x = Quantised.match(op.result, build) if isinstance(op, tiny.Dequantise) else None
        return arithmetic.rescale(x, result) if x and x.parameters.key else None


class FuseLeakyRelu(OperatorPattern):
    """where(x < 0, x * alpha, x) is the max or min of x and x * alpha. Rounding is monotonic, so each is rescaled."""

    def fused(self, op: tiny.TinyOp, result: Parameters, build: FoldingBuilder) -> Value | None:
        if not (isinstance(op, tiny.Where) and compares_with_zero(op, op.if_false, tiny.Relation.LT, build)):
            return None
        sloped, x = op.if_true.owner, _per_tensor(op.if_false, result, build)
        if not (x and isinstance(sloped, tiny.Mul) and sloped.lhs is op.if_false):
            return None
        if (alpha := scalar_of(build.value(sloped.rhs))) is None:
            return None
        plain, scaled = (arithmetic.rescale(x, result, factor) for factor in (1, alpha))
        extremum = tiny.Maximum if alpha <= 1 else tiny.Minimum
        return plain and scaled and plain.apply(extremum, scaled).broadcast(op.spec.shape)


def compares_with_zero(op: tiny.Where, x: SSAValue, relation: tiny.Relation, build: FoldingBuilder) -> bool:
    test = op.condition.owner
    if not (isinstance(test, tiny.Compare) and test.lhs is x and test.record.relation is relation):
        return False
    return scalar_of(build.value(test.rhs)) == 0


class FuseAddOrMul(OperatorPattern):
    """a + b -> `requant_add`, and a * b -> an integer product and its requantisation."""

    def fused(self, op: tiny.TinyOp, result: Parameters, build: FoldingBuilder) -> Value | None:
        if not isinstance(op, tiny.Add | tiny.Mul):
            return None
        a, b = (_per_tensor(each, result, build) for each in op.operands)
        if not (a and b):
            return None
        if isinstance(op, tiny.Mul):
            return arithmetic.multiply(a, b, result).broadcast(op.spec.shape)
        ratios = (scalar_of(each.scale / result.scale) or 0 for each in (a, b))
        fits = all(tiny.RequantAdd.MIN_MULTIPLIER <= each <= tiny.RequantAdd.MAX_MULTIPLIER for each in ratios)
        return arithmetic.add(a, b, result).broadcast(op.spec.shape) if fits else None


class FuseMean(OperatorPattern):
    """sum(x) / n, over axes or over windows -> an exact integer sum, and one requantisation."""

    def fused(self, op: tiny.TinyOp, result: Parameters, build: FoldingBuilder) -> Value | None:
        if not (isinstance(op, tiny.Div) and isinstance(divisor := build.value(op.rhs), Constant)):
            return None
        summed = _only_source(op.lhs)
        if not isinstance(summed, tiny.Sum | tiny.Conv) or not (x := _per_tensor(summed.input, result, build)):
            return None
        x, divisor = x._replace(integers=x.integers.broadcast(spec_of(summed.input).shape)), unbroadcast(divisor)
        if isinstance(summed, tiny.Sum):
            if scalar_of(divisor) is None:
                return None
            return arithmetic.mean(x, summed.record.axes, result, divisor.reshape(())).reshape(op.spec.shape)
        dims, ones = summed.record.slides, build.value(summed.weights)
        is_depthwise = summed.record.groups == ones.shape[0] == x.integers.shape[1]
        is_plain = all(dim.dilation == dim.input_dilation == 1 for dim in dims) and summed.spec == op.spec
        if not (is_depthwise and is_plain and scalar_of(ones) == 1):
            return None
        return arithmetic.average_pool(x, ones.shape[2:], dims, divisor, result)


def _only_source(value: SSAValue) -> Operation | None:
    """The operation that produces `value`, perhaps through a reshape, if nothing else reads either."""
    if isinstance(value.owner, tiny.Reshape) and value.has_one_use():
        value = value.owner.input
    return value.owner if isinstance(value.owner, Operation) and value.has_one_use() else None


@dataclass
class FuseProduct(OperatorPattern):
    """A matmul or a convolution, plus a constant bias or times a number -> an i32 accumulator and a `requant`."""

    # The additions whose bias did not have the accumulator's scale, each with whether it was too large for that scale.
    rescaled_biases: dict[Operation, bool] = field(default_factory=dict)

    def fused(self, op: tiny.TinyOp, result: Parameters, build: FoldingBuilder) -> Value | None:
        product: Operation | None = op
        if isinstance(op, tiny.Add | tiny.Mul):
            term, other = op.operands if isinstance(_only_source(op.lhs), tiny.Product) else op.operands[::-1]
            product = _only_source(term)
        if not (isinstance(product, tiny.Product) and (factors := _factors(product, build))):
            return None
        (x, w), bias, build.builder.location = factors, None, product.location
        alpha = scalar_of(build.value(other)) if isinstance(op, tiny.Mul) else 1
        if alpha is None or not (x.parameters.are_static and w.parameters.are_static):
            return None
        if isinstance(op, tiny.Add):
            if not (biased := self._with_bias(op, other, product, x, w)):
                return None
            w, bias = biased
        acc = arithmetic.accumulator(_integer_product(product, x, w), bias)
        scale = x.scale * alpha * _along_result(product, w.scale) / result.scale
        return arithmetic.requantise(acc, scale, result.zero).reshape(op.spec.shape)

    def _with_bias(
        self, add: tiny.Add, addend: SSAValue, product: tiny.Product, x: Quantised, w: Quantised
    ) -> tuple[Quantised, Value] | None:
        """The weights to use, and the bias as i32 at the scale of their accumulator."""
        build, shape = x.integers.build, product.spec.shape
        quantised = Quantised.match(addend, build, (*BYTES, DType.I32))
        if not isinstance(floats := quantised.floats() if quantised else build.value(addend), Constant):
            return None

        def placed(value: Value) -> Value:
            return unbroadcast(value.broadcast(add.spec.shape).reshape(shape))

        unit = x.scale * _along_result(product, w.scale)
        if quantised and quantised.zero.dtype is DType.I32 and scalar_of(quantised.zero) == 0:
            scale = _elements(placed(quantised.scale))
            if np.allclose(scale, _elements(unit), rtol=BIAS_TOLERANCE, atol=0):
                return w, placed(quantised.integers)
        steps = abs(_elements(with_rank(placed(floats) / unit, len(shape))))
        if not np.isfinite(steps).all():
            return None
        if is_oversized := bool((steps > MAX_BIAS).any()):
            if not isinstance(w.integers, Constant):
                return None
            w = _coarsened(product, w, steps)
            unit = x.scale * _along_result(product, w.scale)
        if quantised or is_oversized:
            self.rescaled_biases[add] = is_oversized
        return w, (placed(floats) / unit).apply(tiny.Round).cast(DType.I32)


def _elements(x: Value) -> Array:
    assert isinstance(x, Constant)
    return x.array


def _coarsened(product: tiny.Product, w: Quantised, bias_steps: Array) -> Quantised:
    """The weights, with each output channel's scale doubled until its bias fits.

    Quantisers give a dead channel, whose weights are all zero, a minute scale. Other weights lose low bits, but
    those are about 2^-30 of the bias each.
    """
    build, is_conv = w.integers.build, isinstance(product, tiny.Conv)
    by_channel = np.moveaxis(bias_steps, 1 if is_conv else -1, 0)
    largest = by_channel.reshape(len(by_channel), -1).max(1)
    factors = 2.0 ** np.ceil(np.log2(np.maximum(largest / MAX_BIAS, 1)))
    factor = build.constant(factors.reshape(-1, *[1] * (len(w.integers.shape) - 1) * is_conv), DType.F32)
    coarser = Parameters(w.scale * factor, w.zero)
    return Quantised(coarser.quantise(w.floats().broadcast(spec_of(product.operands[1]).shape)), coarser)


class FuseProductToFloats(Pattern):
    """A matmul or a convolution of dequantised operands -> f32(the integer product) * the two scales.

    The scales may be computed at run time, such as one for each row of the activations.
    """

    def rewrite(self, op: tiny.Product, builder: Builder) -> SSAValue | None:
        if op.depth * 255 * 255 > DType.I32.range.high or not (factors := _factors(op, FoldingBuilder(builder))):
            return None
        x, w = factors
        return (_integer_product(op, x, w).cast(DType.F32) * x.scale * _along_result(op, w.scale)).ssa


def _factors(op: tiny.Product, build: FoldingBuilder) -> tuple[Quantised, Quantised] | None:
    """Matches two dequantised operands whose scales do not vary along the axes that the product sums over."""
    x, w = (Quantised.match(each, build) for each in op.operands)
    if not (x and w):
        return None
    x_shape, w_shape = (with_rank(each.scale, len(op.spec.shape)).shape for each in (x, w))
    summed = x_shape[1:] + w_shape[1:] if isinstance(op, tiny.Conv) else (x_shape[-1], w_shape[-2])
    return (x, w) if set(summed) == {1} else None


def _integer_product(op: tiny.Product, *factors: Quantised) -> Value:
    operands = zip(factors, op.operands, strict=True)
    return like(op, *(each.centred().broadcast(spec_of(floats).shape) for each, floats in operands))


def _along_result(op: tiny.Product, weight_scale: Value) -> Value:
    """Shapes the weights' scales to broadcast over the product. A convolution has its channels on axis 1."""
    if isinstance(op, tiny.Matmul):
        return weight_scale
    return weight_scale.reshape(with_rank(weight_scale, len(op.spec.shape)).shape[:-1])
