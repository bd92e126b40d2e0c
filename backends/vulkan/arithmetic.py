"""What each of a launch's pure operations becomes in SPIR-V. An i8, f16 or bf16 is the low bits of a word."""

import operator
from collections.abc import Callable, Mapping

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import bf16, f16, f32, i1, i8, i32
from xdsl.ir import Attribute, Operation, SSAValue

from accy.backends.vulkan import floats
from accy.backends.vulkan.values import Value
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import INDEX, WORD_BYTES, predicate_of
from accy.dialects.spirv.isa import Glsl, Op

Rule = Callable[..., Value]


def _byte(word: Value, index: int, signed: bool) -> Value:
    return (word << 24 - 8 * index).signed_shift(24) if signed else word >> 8 * index & 0xFF


def _identity(x: Value) -> Value:
    return x


INTEGER_RULES: dict[type, Rule] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    arith.DivUIOp: operator.floordiv,
    arith.RemUIOp: operator.mod,
    arith.AndIOp: operator.and_,
    arith.OrIOp: operator.or_,
    arith.XOrIOp: operator.xor,
    arith.ShLIOp: operator.lshift,
    arith.ShRUIOp: operator.rshift,
    arith.ShRSIOp: Value.signed_shift,
    arith.MinSIOp: lambda a, b: a.glsl(Glsl.SMin, b),
    arith.MaxSIOp: lambda a, b: a.glsl(Glsl.SMax, b),
    math.AbsIOp: lambda x: x.glsl(Glsl.SAbs),
}
FLOAT_RULES: dict[type, Rule] = {
    arith.AddfOp: operator.add,
    arith.SubfOp: operator.sub,
    arith.MulfOp: operator.mul,
    # The driver is free to fuse these two. GLSL's own Fma promises no more than that, and may lose infinities.
    math.FmaOp: lambda a, b, c: a.apply(Op.FMul, b).apply(Op.FAdd, c),
    arith.DivfOp: floats.divide,
    math.SqrtOp: floats.square_root,
    arith.NegfOp: floats.negated,
    math.AbsFOp: floats.magnitude,
    math.CopySignOp: floats.copy_sign,
    arith.MaximumfOp: floats.maximum,
    arith.MinimumfOp: floats.minimum,
    math.RoundEvenOp: floats.round_even,
}
# Keyed by the operation, its operand's type and its result's type.
CONVERSIONS: dict[tuple[type, Attribute, Attribute], Rule] = {
    (arith.ExtSIOp, i8, i32): lambda x: _byte(x, 0, True),
    (arith.ExtUIOp, i8, i32): lambda x: _byte(x, 0, False),
    (arith.ExtUIOp, i1, i32): lambda x: x.as_word,
    (arith.TruncIOp, i32, i8): _identity,
    (arith.IndexCastOp, i32, INDEX): _identity,
    (arith.IndexCastOp, INDEX, i32): _identity,
    (arith.BitcastOp, f32, i32): lambda x: x.bits,
    (arith.BitcastOp, i32, f32): lambda x: x.from_bits,
    (arith.SIToFPOp, i32, f32): lambda x: x.to_float,
    (arith.FPToSIOp, f32, i32): floats.to_integer,
    (arith.ExtFOp, f16, f32): floats.from_f16,
    (arith.TruncFOp, f32, f16): floats.to_f16,
    (arith.ExtFOp, bf16, f32): floats.from_bf16,
    (arith.TruncFOp, f32, bf16): floats.to_bf16,
}
CONVERSION_OPS = {kind for kind, _, _ in CONVERSIONS}
SYMBOLS = {
    "eq": "==",
    "ne": "!=",
    "slt": "<",
    "sle": "<=",
    "sgt": ">",
    "sge": ">=",
    "oeq": "==",
    "une": "!=",
    "olt": "<",
    "ole": "<=",
    "ogt": ">",
    "oge": ">=",
}


def emit_pure_op(op: Operation, values: Mapping[SSAValue, Value]) -> Value | None:
    """Emit SPIR-V for a pure operation and return its result, or None if no rule covers the operation."""
    kind: type = type(op)
    operand_type, operands = op.operands[0].type, [values[each] for each in op.operands]
    if kind is arith.ExtFOp and operand_type == f16 and isinstance(narrowing := op.operands[0].owner, arith.TruncFOp):
        return floats.nearest_f16(values[narrowing.input])
    if kind in INTEGER_RULES:
        return INTEGER_RULES[kind](*operands) if operand_type in (INDEX, i32) else None
    if kind in FLOAT_RULES:
        return FLOAT_RULES[kind](*operands) if operands[0].is_float else None
    if kind in CONVERSION_OPS:
        rule = CONVERSIONS.get((kind, operand_type, op.results[0].type))
        return rule(*operands) if rule else None
    match op:
        case arith.SelectOp():
            return operands[2].where(operands[0], operands[1])
        case arith.CmpiOp() | arith.CmpfOp() if operand_type in (INDEX, i32, f32) and predicate_of(op) in SYMBOLS:
            return operands[0].test(SYMBOLS[predicate_of(op)], operands[1])
        case kernel.Byte():
            return _byte(operands[0], op.record.index, op.record.signed)
        case kernel.Lane():
            vector, module = operands[0], operands[0].module
            kind_id = module.float32 if op.result.type == f32 else module.word
            return vector.emit(Op.CompositeExtract, kind_id, vector.id, op.record.index)
        case kernel.Pack():
            return operands[0] & 0xFF | (operands[1] & 0xFF) << 8 | (operands[2] & 0xFF) << 16 | operands[3] << 24
        case kernel.Dot4():
            left, right, accumulator = operands
            for index in range(WORD_BYTES):
                accumulator += _byte(left, index, op.record.lhs_signed) * _byte(right, index, op.record.rhs_signed)
            return accumulator
        case kernel.Requant():
            return floats.requant(operands[0], operands[1], op.record.dtype, op.record.zero)
    return None
