"""Each elementwise `tiny` operation as lane operations.

In a lane every integer and bool is an i32, and every float an f32. `from_memory` and `to_memory` convert the rest.
"""

from collections.abc import Callable, Sequence
from typing import Generic

import numpy as np
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import Relation
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tpu.dag import LEAVES, DagBuilder, T
from accy.dialects.tpu.lane import Op
from accy.passes import approximations
from accy.passes.approximations import float_bits
from accy.passes.tpu.lowering import lane_floats
from accy.passes.tpu.lowering.lane_floats import OUTCOMES, LaneFloat
from accy.support.dtypes import DType, Interval, compact

WRAPS = {DType.I8: Op.WRAP_I8, DType.U8: Op.WRAP_U8, DType.I4: Op.WRAP_I4}
WIDEN = {DType.F16: Op.FROM_F16, DType.BF16: Op.FROM_BF16}
NARROW = {DType.F16: Op.TO_F16, DType.BF16: Op.TO_BF16}
# The most tensors that one lane operation reads, which is the vector unit's number of read ports.
MAX_SOURCES = 3


def number(builder: DagBuilder[T], value: float, dtype: DType) -> int:
    """A constant of `dtype`, as a lane holds it."""
    return builder.constant(float_bits(value) if dtype.is_float else int(value))


def from_memory(builder: DagBuilder[T], value: int, dtype: DType) -> int:
    return builder.emit(WIDEN[dtype], value) if dtype in WIDEN else value


def to_memory(builder: DagBuilder[T], value: int, dtype: DType) -> int:
    if dtype not in NARROW:
        return value
    node = builder.nodes[value]
    return node.args[0] if node.op is WIDEN[dtype] else builder.emit(NARROW[dtype], value)


def emit_elementwise(builder: DagBuilder[T], op: tiny.TinyOp, operands: Sequence[int]) -> int:
    """The value of `op`, given its operands' values."""
    if isinstance(op, tiny.Compare | tiny.Where):
        return _Selections(builder).emit(op, *operands)
    if not op.spec.dtype.is_float:
        return _Integers(builder).emit(op, *operands)
    floats = [LaneFloat(builder, value) for value in operands]
    if exact := _exact(op, *floats):
        return exact.value
    dtype = op.spec.dtype
    return from_memory(builder, to_memory(builder, _rounded(op, *floats).value, dtype), dtype)


def rounding_before(op: tiny.TinyOp, ranges: Ranges) -> tiny.Round | None:
    """The `round` whose result `op` converts to an integer, if one lane operation can do both.

    That operation turns a NaN into the type's minimum, where `op` gives 0.
    """
    if not (isinstance(op, tiny.Convert) and op.spec.dtype.is_integer and isinstance(op.input.owner, tiny.Round)):
        return None
    return op.input.owner if op.spec.dtype.range.low == 0 or _is_never_nan(op.input.owner.input, ranges) else None


def _is_never_nan(value: SSAValue, ranges: Ranges) -> bool:
    """Whether `value` is an integer's float, plus finite constants and times normal ones, as in quantised operators."""
    while isinstance(op := value.owner, tiny.Add | tiny.Mul) and (constant := ranges[op.rhs].constant) is not None:
        sizes = abs(compact(constant))
        if not np.isfinite(sizes).all() or (isinstance(op, tiny.Mul) and sizes.min() < np.finfo(np.float32).tiny):
            return False
        value = op.lhs
    return isinstance(op, tiny.Convert) and spec_of(op.input).dtype.is_integer


def emit_nearest(builder: DagBuilder[T], x: int, dtype: DType) -> int:
    """The integer of `dtype` that is nearest to the float `x`."""
    return builder.emit(Op.NEAREST, x, *map(builder.constant, (0, *dtype.range)))


def _exact(op: tiny.TinyOp, x: LaneFloat[T], *others: LaneFloat[T]) -> LaneFloat[T] | None:
    """The result of a float operation that gives a value of its own type without rounding, or None for any other."""
    match op:
        case tiny.Neg():
            return -x
        case tiny.Abs():
            return x.absolute()
        case tiny.Maximum() | tiny.Minimum():
            return x.apply(Op.FMAX if isinstance(op, tiny.Maximum) else Op.FMIN, *others)
        case tiny.Round():
            return lane_floats.round_half_even(x)
    return None


def _rounded(op: tiny.TinyOp, x: LaneFloat[T], *others: LaneFloat[T]) -> LaneFloat[T]:
    """The result of a float operation in f32, which has enough bits that rounding it again to 16 is harmless."""
    functions: dict[type, Callable[..., LaneFloat[T]]] = {
        tiny.Add: LaneFloat.__add__,
        tiny.Sub: lambda x, y: x.apply(Op.FSUB, y),
        tiny.Mul: LaneFloat.__mul__,
        tiny.Div: lane_floats.divide,
        tiny.Sqrt: lane_floats.sqrt,
        tiny.Exp: LaneFloat.exp,
        # The product flushes a subnormal, which comparisons would not take for zero.
        tiny.Log: lambda x: approximations.log(x * 1),
        tiny.Tanh: approximations.tanh,
        tiny.Sigmoid: lane_floats.sigmoid,
        tiny.Erf: approximations.erf,
    }
    source = spec_of(op.operands[0]).dtype
    match op:
        case tiny.Convert() if source.is_float:
            return x
        case tiny.Convert():
            return (_sticky(x) if (source, op.spec.dtype) == (DType.I32, DType.BF16) else x).apply(Op.FROM_I32)
        case tiny.Dequantise():
            scale, zero = others or (x.number(op.record.scale.array[0]), x.word(op.record.zero))
            if source is DType.I32:
                return x.apply(Op.FROM_I32).apply(Op.FSUB, zero.apply(Op.FROM_I32)) * scale
            return x.apply(Op.SUB, zero).apply(Op.FROM_I32) * scale
    return functions[type(op)](x, *others)


def _sticky(x: LaneFloat[T]) -> LaneFloat[T]:
    """An i32, rounded to an odd multiple of 256 if no f32 might hold it, so that only its rounding to bf16 counts."""
    odd = x.apply(Op.AND, x.word(255)).apply(Op.ADD, x.word(255)).apply(Op.OR, x).apply(Op.AND, x.word(-256))
    return x.apply(Op.ABS).apply(Op.SELECT, x.word(1 << 24), x, odd, x.word(OUTCOMES[Relation.LT]))


class _Recipes(Generic[T]):
    def __init__(self, builder: DagBuilder[T]) -> None:
        self.builder = builder

    def with_numbers(self, op: Op, x: int, *numbers: int) -> int:
        return self.builder.emit(op, x, *map(self.builder.constant, numbers))


class _Selections(_Recipes[T]):
    def emit(self, op: tiny.Compare | tiny.Where, x: int, *others: int) -> int:
        builder = self.builder
        truth = builder.constant(1), builder.constant(0)
        if isinstance(op, tiny.Compare):
            select = Op.FSELECT if spec_of(op.operands[0]).dtype.is_float else Op.SELECT
            return builder.emit(select, x, *others, *truth, builder.constant(OUTCOMES[op.record.relation]))
        test = builder.nodes[x]
        if test.op in (Op.SELECT, Op.FSELECT) and test.args[2:4] == truth:
            arguments = *test.args[:2], *others, test.args[4]
            if len({each for each in arguments if builder.constant_of(each) is None}) <= MAX_SOURCES:
                return builder.emit(test.op, *arguments)
        return builder.emit(Op.SELECT, x, truth[1], *others, builder.constant(OUTCOMES[Relation.NE]))


class _Integers(_Recipes[T]):
    """Operations that give integers. Limits by constants merge, and move into a conversion's saturation."""

    def emit(self, op: tiny.TinyOp, x: int, *others: int) -> int:
        builder, dtype = self.builder, op.spec.dtype
        match op:
            case tiny.Add() | tiny.Sub() | tiny.Mul() | tiny.Abs():
                plain = {tiny.Add: Op.ADD, tiny.Sub: Op.SUB, tiny.Mul: Op.MUL, tiny.Abs: Op.ABS}
                return builder.emit(plain[type(op)], x, *others)
            case tiny.Neg():
                return builder.emit(Op.SUB, builder.constant(0), x)
            case tiny.Shl():
                return self.with_numbers(Op.MUL, x, 1 << op.record.amount)
            case tiny.Shr():
                return self.with_numbers(Op.SHR, x, op.record.amount)
            case tiny.Maximum() | tiny.Minimum():
                return self._extremum(Op.MAX if isinstance(op, tiny.Maximum) else Op.MIN, x, *others)
            case tiny.Cast():
                return x
            case tiny.Wrap():
                return builder.emit(WRAPS[dtype], x) if dtype in WRAPS else x
            case tiny.Convert():
                return self.with_numbers(Op.TRUNCATE, x, *dtype.range)
            case tiny.Requant():
                return self._requant(op, x, *others)
            case tiny.RequantAdd():
                return self._requant_add(op, x, *others)
            case tiny.Quantise():
                return self._quantise(op, x, *others)
        raise TypeError(f"{op.name} has no recipe")

    def _limits(self, value: int) -> tuple[int, Interval]:
        """`value` as another value, clamped to an interval."""
        op, args, _ = self.builder.nodes[value]
        numbers = [each for arg in args[1:] if (each := self.builder.constant_of(arg)) is not None]
        low, high = DType.I32.range
        if op is Op.CLAMP:
            return args[0], Interval(*numbers)
        if op in (Op.MAX, Op.MIN) and numbers:
            return args[0], Interval(numbers[0], high) if op is Op.MAX else Interval(low, numbers[0])
        return value, DType.I32.range

    def _extremum(self, op: Op, x: int, y: int) -> int:
        if self.builder.constant_of(x) is not None:
            x, y = y, x
        bound, node = self.builder.constant_of(y), self.builder.nodes[x]
        if bound is None:
            return self.builder.emit(op, x, y)
        limit = max if op is Op.MAX else min
        if node.op in (Op.CLAMP, Op.NEAREST, Op.TRUNCATE):
            ends = (self.builder.constant(limit(self.builder.nodes[end].number, bound)) for end in node.args[-2:])
            return self.builder.emit(node.op, *node.args[:-2], *ends)
        inner, limits = self._limits(x)
        # A limit is the first section's work on what comes from memory, and else the last's, to share a pass.
        if inner == x and node.op in LEAVES:
            return self.builder.emit(op, x, y)
        return self.with_numbers(Op.CLAMP, inner, *(limit(end, bound) for end in limits))

    def _requant(self, op: tiny.Requant, x: int, scale: int) -> int:
        """The scale is positive, so `requant` is monotonic, and a clamp before it is another after it."""
        inner, limits = self._limits(x)
        factor, ends = LaneFloat(self.builder, scale), op.spec.dtype.range
        if factor.constant is not None:
            x, ends = inner, Interval.of(op.evaluate(np.array(limits), np.array(factor.constant)))
        elif all(limit in (0, end) for limit, end in zip(limits, DType.I32.range, strict=True)):
            x, ends = inner, Interval.of(op.evaluate(np.array(limits), np.array(2.0**64)))
        return self.with_numbers(Op.NEAREST, (self._float(x) * factor).value, op.record.zero, *ends)

    def _requant_add(self, op: tiny.RequantAdd, a: int, b: int) -> int:
        left, right, constant = op.record.coefficients
        total = self._float(a).fma(left, self._float(b).fma(right, constant))
        return self.with_numbers(Op.NEAREST, total.value, 0, *op.spec.dtype.range)

    def _quantise(self, op: tiny.Quantise, x: int, *parameters: int) -> int:
        builder, ends = self.builder, op.spec.dtype.range
        scale, zero = parameters or (
            number(builder, op.record.scale.array[0], DType.F32),
            builder.constant(op.record.zero),
        )
        steps = lane_floats.divide(LaneFloat(builder, x), LaneFloat(builder, scale)).value
        if (known := builder.constant_of(zero)) is not None:
            return self.with_numbers(Op.NEAREST, steps, known, *ends)
        reach = ends.high - ends.low
        return self.with_numbers(
            Op.CLAMP, builder.emit(Op.ADD, self.with_numbers(Op.NEAREST, steps, 0, -reach, reach), zero), *ends
        )

    def _float(self, x: int) -> LaneFloat[T]:
        return LaneFloat(self.builder, self.builder.emit(Op.FROM_I32, x))
