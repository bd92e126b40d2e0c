"""Lowers each elementwise `tiny` operation to scalar arithmetic on an i32 or an f32."""

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import f32, i1, i8, i32
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.kernel.launch import ByteFma, Quantisation, Requant
from accy.dialects.records import EMPTY
from accy.dialects.tensors import spec_of
from accy.passes.kernel.utils.emitter import Emitter
from accy.support.dtypes import DType, Interval

ON_INTEGERS: dict[type, type[Operation]] = {
    tiny.Add: arith.AddiOp,
    tiny.Sub: arith.SubiOp,
    tiny.Mul: arith.MuliOp,
    tiny.Maximum: arith.MaxSIOp,
    tiny.Minimum: arith.MinSIOp,
    tiny.Abs: math.AbsIOp,
}
# The results of these operations are exact in their operands' type, so they need no rounding.
EXACT_ON_FLOATS: dict[type, type[Operation]] = {
    tiny.Neg: arith.NegfOp,
    tiny.Abs: math.AbsFOp,
    tiny.Maximum: arith.MaximumfOp,
    tiny.Minimum: arith.MinimumfOp,
    tiny.Round: math.RoundEvenOp,
}
ON_FLOATS: dict[type, type[Operation]] = {
    tiny.Add: arith.AddfOp,
    tiny.Sub: arith.SubfOp,
    tiny.Mul: arith.MulfOp,
    tiny.Div: arith.DivfOp,
    tiny.Sqrt: math.SqrtOp,
    tiny.Exp: math.ExpOp,
    tiny.Log: math.LogOp,
    tiny.Tanh: math.TanhOp,
    tiny.Erf: math.ErfOp,
}
# Smaller numbers, or their rounding errors, may be subnormal, which a device may flush.
SMALLEST_SAFE = 2.0**-100


def scalar(op: tiny.TinyOp, operands: list[SSAValue], emit: Emitter) -> SSAValue:
    dtype, first = op.spec.dtype, operands[0]
    match op:
        case tiny.Compare():
            name = op.record.relation.name.lower()
            prefix = ("u" if name == "ne" else "o") if first.type == f32 else "" if name in ("eq", "ne") else "s"
            return emit.op(arith.ExtUIOp, emit.compare(prefix + name, *operands), result=i32)
        case tiny.Where():
            test = first.owner.input if isinstance(first.owner, arith.ExtUIOp) else first
            test = test if test.type == i1 else emit.compare("ne", first, emit.constant(0))
            return emit.op(arith.SelectOp, test, *operands[1:])
        case tiny.Convert():
            return _converted(first, spec_of(op.operands[0]).dtype, dtype, emit)
        case tiny.RequantAdd():
            return _requant_add(op, first, operands[1], emit)
        case tiny.Quantise():
            return _quantised(first, op.record, dtype, emit)
        case tiny.Dequantise():
            return _dequantised(first, op.record, emit)
        case tiny.Sigmoid():
            return emit.rounded(_sigmoid(first, emit), dtype)
        case _ if dtype.is_float and type(op) in EXACT_ON_FLOATS:
            return emit.op(EXACT_ON_FLOATS[type(op)], *operands)
        case _ if dtype.is_float:
            # An f32 has more than twice the bits of the others, so rounding again is the same as rounding once.
            return emit.rounded(emit.op(ON_FLOATS[type(op)], *operands), dtype)
        case tiny.Wrap() if dtype is DType.I4:
            return emit.op(arith.ShRSIOp, emit.op(arith.ShLIOp, first, emit.constant(28)), emit.constant(28))
        case tiny.Wrap() if dtype.size == 1:
            return emit.widen(emit.op(arith.TruncIOp, first, result=i8), dtype)
        case tiny.Cast() | tiny.Wrap():
            return first
        case tiny.Requant():
            return emit.pure_op(Requant, Quantisation(dtype, op.record.zero), *operands)
        case tiny.Neg():
            return emit.op(arith.SubiOp, emit.constant(0), first)
        case tiny.Shl() | tiny.Shr():
            kind = arith.ShLIOp if isinstance(op, tiny.Shl) else arith.ShRSIOp
            return emit.op(kind, first, emit.constant(op.record.amount))
    return emit.op(ON_INTEGERS[type(op)], *operands)


def literal(bits: int, dtype: DType, emit: Emitter) -> SSAValue:
    return emit.constant(bits) if dtype.is_integer else emit.float_constant(float(np.int32(bits).view(np.float32)))


def _converted(value: SSAValue, source: DType, dtype: DType, emit: Emitter) -> SSAValue:
    if dtype.is_integer:
        value = emit.op(arith.FPToSIOp, value, result=i32)
        return _clamped(value, dtype.range, emit) if dtype.size == 1 else value
    if (source, dtype) == (DType.I32, DType.BF16):
        # Rounding to f32 first could make a tie. So a large number's low byte becomes a sticky bit above it.
        carried = emit.op(arith.AddiOp, emit.op(arith.AndIOp, value, emit.constant(255)), emit.constant(255))
        coarse = emit.op(arith.AndIOp, emit.op(arith.OrIOp, value, carried), emit.constant(-256))
        is_small = emit.compare("slt", emit.op(math.AbsIOp, value), emit.constant(1 << 24))
        value = emit.op(arith.SelectOp, is_small, value, coarse)
    return emit.rounded(emit.as_float(value), dtype)


def _clamped(value: SSAValue, limits: Interval, emit: Emitter) -> SSAValue:
    return emit.op(arith.MinSIOp, emit.op(arith.MaxSIOp, value, emit.constant(limits.low)), emit.constant(limits.high))


def _nearest_integer(value: SSAValue, limits: Interval, emit: Emitter) -> SSAValue:
    return _clamped(emit.op(arith.FPToSIOp, emit.op(math.RoundEvenOp, value), result=i32), limits, emit)


def _requant_add(op: tiny.RequantAdd, a: SSAValue, b: SSAValue, emit: Emitter) -> SSAValue:
    left, right, constant = op.record.coefficients
    # A constant that small can only break a tie, for which its sign is enough.
    accumulator = emit.float_constant(np.sign(constant) * max(abs(constant), SMALLEST_SAFE))
    for byte, weight in ((b, right), (a, left)):
        accumulator = emit.pure_op(ByteFma, EMPTY, emit.as_float(byte), emit.float_constant(weight), accumulator)
    return _nearest_integer(accumulator, op.spec.dtype.range, emit)


def _quantised(x: SSAValue, grid: tiny.QuantParams, dtype: DType, emit: Emitter) -> SSAValue:
    steps = emit.op(arith.DivfOp, x, emit.float_constant(grid.scale.array[0]))
    value = emit.op(arith.AddiOp, _nearest_integer(steps, dtype.range.plus(-grid.zero), emit), emit.constant(grid.zero))
    return emit.op(arith.SelectOp, emit.compare("une", steps, steps), emit.constant(dtype.range.low), value)


def _dequantised(x: SSAValue, grid: tiny.QuantParams, emit: Emitter) -> SSAValue:
    value, scale = emit.as_float(emit.op(arith.SubiOp, x, emit.constant(grid.zero))), float(grid.scale.array[0])
    # A subnormal scale comes in two parts, since the product may be normal.
    for factor in (scale / SMALLEST_SAFE, SMALLEST_SAFE) if abs(scale) < SMALLEST_SAFE else (scale,):
        value = emit.op(arith.MulfOp, value, emit.float_constant(factor))
    return value


def _sigmoid(x: SSAValue, emit: Emitter) -> SSAValue:
    """The sigmoid, computed from exp(-|x|), which cannot overflow."""
    small, one = emit.op(math.ExpOp, emit.op(arith.NegfOp, emit.op(math.AbsFOp, x))), emit.float_constant(1)
    numerator = emit.op(arith.SelectOp, emit.compare("olt", x, emit.float_constant(0)), small, one)
    return emit.op(arith.DivfOp, numerator, emit.op(arith.AddfOp, small, one))
