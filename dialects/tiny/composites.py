"""Composite operations: softmax, layer norm, GELU and attention. Each is defined by its decomposition into primitives.

They compute in f32 and give f32. Where common spellings of one formula round differently, a field of the record says
which is meant, so that recognising a spelling changes no bit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TypeVar

import numpy as np
from xdsl.ir import Block, SSAValue

from accy.dialects.records import Operand, R
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.array_builder import ArrayBuilder, T
from accy.dialects.tiny.base import TinyOp, check_size, require
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.elementwise import Maximum, Minimum, Relation
from accy.dialects.tiny.floats import Erf, Exp, Sqrt, Tanh
from accy.dialects.tiny.layout import Axes
from accy.dialects.tiny.reductions import Max, Product
from accy.dialects.tiny.values import ValueBuilder
from accy.support.dtypes import Array, DType, Shape, TensorSpec

V = TypeVar("V")


class Composite(TinyOp[R]):
    """An operation that is defined by primitives. A subclass defines `infer` and `decompose`.

    Its value, error bounds and derivatives follow from the decomposition.
    """

    @staticmethod
    def decompose(build: ArrayBuilder[T], record: R, *operands: T) -> T:  # type: ignore[misc]
        raise NotImplementedError

    def decomposed(self, builder: Builder, operands: Sequence[SSAValue]) -> SSAValue:
        build = ValueBuilder(builder)
        return self.decompose(build, self.record, *map(build.value, operands)).ssa

    @cached_property
    def decomposition(self) -> Block:
        """The primitives, in a block of their own whose arguments stand for the operands. The last gives the result."""
        block = Block(arg_types=self.operand_types)
        self.decomposed(Builder(block, self.location), block.args).name_hint = self.result.name_hint
        return block

    @property
    def primitives(self) -> list[TinyOp]:
        return [op for op in self.decomposition.ops if isinstance(op, TinyOp)]

    @property
    def macs(self) -> int:
        return sum(op.macs for op in self.primitives if isinstance(op, Product))

    def interpret(self, step: Callable[..., V], *operands: V) -> V:
        """Runs the decomposition. `step` gives a primitive's value from the operation and its operands' values."""
        values: dict[SSAValue, V] = dict(zip(self.decomposition.args, operands, strict=True))
        last_use = {operand: op for op in self.primitives for operand in op.operands}
        for op in (ops := self.primitives):
            values[op.result] = step(op, *(values[operand] for operand in op.operands))
            values = {value: held for value, held in values.items() if last_use.get(value) is not op}
        return values[ops[-1].result]

    def evaluate(self, *operands: Array) -> Array:
        return self.interpret(lambda op, *arrays: np.asarray(op.evaluate(*arrays)), *operands)

    def exact(self, *operands: Array) -> Array:
        return self.interpret(TinyOp.exact, *operands)


def _checked_input(x: TensorSpec, axes: tuple[int, ...] = ()) -> TensorSpec:
    require(x.dtype is DType.F32, f"takes f32, not {x.dtype}")
    Max.infer([x], Axes(axes), x.dtype, ())
    return x


def _require_f32(number: float, role: str) -> None:
    require(bool(np.isfinite(DType.F32.rounded(np.array(number, np.float64)))), f"needs a finite f32 as its {role}")


@dataclass(frozen=True)
class SoftmaxParams:
    axes: tuple[int, ...]
    # Multiplies by the reciprocal of the sum, in place of dividing by the sum.
    reciprocal: bool = False


class Softmax(Composite[SoftmaxParams]):
    name = "tiny.softmax"
    record_type = SoftmaxParams
    input = Operand(0)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: SoftmaxParams, dtype: DType, shape: Shape) -> TensorSpec:
        return _checked_input(operands[0], record.axes)

    @staticmethod
    def decompose(
        build: ArrayBuilder[T], record: SoftmaxParams, *operands: T, rounded: Callable[[T], T] = lambda exact: exact
    ) -> T:
        """`rounded` is applied to the exponentials and their sum, for a format that defines softmax by such steps."""
        exponentials = rounded(build.eltwise(Exp, array_functions.minus_max(build, operands[0], record.axes)))
        denominator = rounded(build.sum(exponentials, record.axes, keep=True))
        return exponentials * (1 / denominator) if record.reciprocal else exponentials / denominator


@dataclass(frozen=True)
class LayerNormParams:
    axes: tuple[int, ...]
    epsilon: float
    # An RMS norm, which does not subtract the mean.
    rms: bool = False
    # Multiplies by the reciprocal of the deviation, in place of dividing by the deviation.
    reciprocal: bool = False


class LayerNorm(Composite[LayerNormParams]):
    """(x - mean) / sqrt(variance + epsilon). A layer's weight and bias are separate operations."""

    name = "tiny.layer_norm"
    record_type = LayerNormParams
    input = Operand(0)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: LayerNormParams, dtype: DType, shape: Shape) -> TensorSpec:
        _require_f32(record.epsilon, "epsilon")
        return _checked_input(operands[0], record.axes)

    @staticmethod
    def centred_and_deviation(build: ArrayBuilder[T], record: LayerNormParams, x: T) -> tuple[T, T]:
        centred = x if record.rms else x - array_functions.mean(build, x, record.axes, keep=True)
        variance = array_functions.mean(build, centred * centred, record.axes, keep=True)
        return centred, build.eltwise(Sqrt, variance + record.epsilon)

    @staticmethod
    def decompose(build: ArrayBuilder[T], record: LayerNormParams, *operands: T) -> T:
        centred, deviation = LayerNorm.centred_and_deviation(build, record, operands[0])
        return centred * (1 / deviation) if record.reciprocal else centred / deviation


class Halved(Enum):
    """Where GELU's factor of a half goes, with `gate` as 1 + erf(...) or 1 + tanh(...)."""

    INPUT = auto()  # (x / 2) * gate
    GATE = auto()  # x * (gate / 2)
    PRODUCT = auto()  # (x * gate) / 2


class Cubic(Enum):
    """How the tanh form of GELU evaluates its polynomial, with c as GELU_CUBIC."""

    CUBE = auto()  # (x + x * x * x * c) * scale
    CHAIN = auto()  # (x + c * x * x * x) * scale
    FACTORED = auto()  # x * scale * (1 + c * x * x)


GELU_CUBIC = 0.044715
# Past this magnitude, GELU's tanh is 1 or -1 even in float64.
GELU_SATURATION = 16
# How far from the exact constant, relative to it, a `scale` that was written with few digits may be.
GELU_SCALE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class GeluParams:
    # If set, this is the tanh form, and otherwise the erf form.
    tanh: Cubic | None = None
    # The scale of the argument of erf or tanh, if it is not `exact_scale`.
    scale: float | None = None
    # Divides by the scale, as in x / sqrt(2).
    divides: bool = False
    halved: Halved = Halved.INPUT

    @property
    def exact_scale(self) -> float:
        factor = math.sqrt(2 / math.pi if self.tanh else 0.5)
        return 1 / factor if self.divides else factor

    @property
    def is_gelu(self) -> bool:
        return self.scale is None or abs(self.scale / self.exact_scale - 1) <= GELU_SCALE_TOLERANCE


class Gelu(Composite[GeluParams]):
    name = "tiny.gelu"
    record_type = GeluParams
    input = Operand(0)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: GeluParams, dtype: DType, shape: Shape) -> TensorSpec:
        require(record.is_gelu, f"needs a scale of about {record.exact_scale:.6f}, not {record.scale}")
        return _checked_input(operands[0])

    @staticmethod
    def decompose(build: ArrayBuilder[T], record: GeluParams, *operands: T) -> T:
        (x,), scale = operands, record.scale or record.exact_scale

        def scaled(value: T) -> T:
            return value / scale if record.divides else value * scale

        if record.tanh:
            # The clamp changes no value. Without it, a square that overflows would make the derivative 0 * inf.
            t = build.eltwise(Minimum, build.eltwise(Maximum, x, -GELU_SATURATION), GELU_SATURATION)
            if record.tanh is Cubic.FACTORED:
                argument = scaled(t) * (GELU_CUBIC * t * t + 1)
            else:
                argument = scaled(t + (t * t * t * GELU_CUBIC if record.tanh is Cubic.CUBE else GELU_CUBIC * t * t * t))
            curve = build.eltwise(Tanh, argument)
        else:
            curve = build.eltwise(Erf, scaled(x))
        if record.halved is Halved.INPUT:
            return x * 0.5 * (curve + 1)
        return x * ((curve + 1) * 0.5) if record.halved is Halved.GATE else x * (curve + 1) * 0.5


@dataclass(frozen=True)
class AttentionParams:
    scale: float = 1.0
    # Divides the scores by the scale.
    divides: bool = False
    # If set, query i sees only the keys up to i + causal: 0 for a prompt, or the number of keys in a cache before it.
    causal: int | None = None
    # The score that stands where a bool mask is false.
    fill: float = -math.inf
    # A probability that is NaN counts as zero, so a query that sees no key gives zeros. PyTorch exports this.
    nan_to_zero: bool = False


class Attention(Composite[AttentionParams]):
    """softmax(query @ key.mT * scale) @ value, on operands of [..., heads, tokens, channels] of any float types.

    The keys and values may have fewer heads: each then serves a group of adjacent query heads. A fourth operand, of the
    scores' shape, is a mask: an f32 that is added to the scores, or a bool that is true for those that count.
    """

    name = "tiny.attention"
    record_type = AttentionParams
    # The mask is optional, so `infer` counts the operands.
    operand_count = None
    query, key, value = Operand(0), Operand(1), Operand(2)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: AttentionParams, dtype: DType, shape: Shape) -> TensorSpec:
        require(len(operands) in (3, 4), f"takes 3 operands, or 4 with a mask, not {len(operands)}")
        require(all(each.dtype.is_float for each in operands[:3]), "takes floats as its query, key and value")
        query, key, value = (each.shape for each in operands[:3])
        given = f"not {list(query)}, {list(key)} and {list(value)}"
        require(
            len(query) == len(key) >= 2 and (query[:-3], query[-1], key[:-1]) == (key[:-3], key[-1], value[:-1]),
            f"needs a query of [..., L, D], a key of [..., S, D] and a value of [..., S, E], {given}",
        )
        require(
            len(query) < 3 or query[-3] % key[-3] == 0, f"needs a whole number of query heads for each key's, {given}"
        )
        check_size(scores := TensorSpec(DType.F32, (*query[:-1], key[-2])))
        for mask in operands[3:]:
            is_mask = mask.shape == scores.shape and mask.dtype in (DType.BOOL, DType.F32)
            require(is_mask, f"needs a mask of bool or f32 with the scores' shape, {list(scores.shape)}, not {mask}")
        _require_f32(record.scale, "scale")
        if record.fill != -math.inf:
            _require_f32(record.fill, "fill")
        require(record.causal is None or abs(record.causal) <= 1 << 30, "needs a causal offset of at most 2^30")
        return TensorSpec(DType.F32, (*query[:-1], value[-1]))

    @staticmethod
    def decompose(build: ArrayBuilder[T], record: AttentionParams, *operands: T) -> T:
        query, key, value, *masks = operands
        *batch, rows, columns = range(rank := len(query.shape))

        def product(left: T, right: T) -> T:
            """A group's heads become further rows of one product, so that no key or value is repeated."""
            stacked = math.prod(left.shape[:-1]) // math.prod(right.shape[:-2])
            grouped = build.reshape(left, (*right.shape[:-2], stacked, left.shape[-1]))
            return build.reshape(array_functions.matmul(build, grouped, right), (*left.shape[:-1], right.shape[-1]))

        scores = product(query, build.transpose(key, [*batch, columns, rows]))
        if record.scale != 1:
            scores = scores / record.scale if record.divides else scores * record.scale
        for mask in masks:
            scores = scores + mask if build.is_float(mask) else build.where(mask, scores, record.fill)
        if record.causal is not None:
            last_seen = build.indices(np.arange(query.shape[-2])[:, None] + record.causal)
            is_seen = build.compare(build.indices(np.arange(key.shape[-2])), Relation.LE, last_seen)
            scores = build.where(is_seen, scores, -math.inf)
        weights = Softmax.decompose(build, SoftmaxParams((rank - 1,)), scores)
        if record.nan_to_zero:
            weights = build.where(build.compare(weights, Relation.NE, weights), 0, weights)
        return product(weights, value)
