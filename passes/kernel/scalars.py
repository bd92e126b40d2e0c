"""What each elementwise `tiny` operation does to one element, which a thread holds as an i32 or an f32."""

from typing import Any

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, f32, i8
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.kernel.launch import Quantisation, Requant
from accy.passes.kernel.emitter import Emitter
from accy.support.dtypes import DType

DIRECT: dict[type, type[Operation]] = {
    tiny.Add: arith.AddiOp,
    tiny.Sub: arith.SubiOp,
    tiny.Mul: arith.MuliOp,
    tiny.Maximum: arith.MaxSIOp,
    tiny.Minimum: arith.MinSIOp,
    tiny.Abs: math.AbsIOp,
}


def scalar(op: tiny.TinyOp[Any], operands: list[SSAValue], emit: Emitter) -> SSAValue:
    match op:
        case tiny.Wrap() if op.spec.dtype.size == 1:
            return emit.widen(emit.op(arith.TruncIOp, operands[0], result=i8), op.spec.dtype)
        case tiny.Cast() | tiny.Wrap():
            return operands[0]
        case tiny.Requant():
            return emit.ours(Requant, Quantisation(op.spec.dtype, op.record.zero), *operands)
        case tiny.Neg():
            return emit.op(arith.SubiOp, emit.constant(0), operands[0])
        case tiny.Shl() | tiny.Shr():
            kind = arith.ShLIOp if isinstance(op, tiny.Shl) else arith.ShRSIOp
            return emit.op(kind, operands[0], emit.constant(op.record.amount))
    return emit.op(DIRECT[type(op)], *operands)


def literal(bits: int, dtype: DType, emit: Emitter) -> SSAValue:
    if dtype.is_integer:
        return emit.constant(bits)
    return emit.add(arith.ConstantOp(FloatAttr(float(np.int32(bits).view(np.float32)), f32))).results[0]
