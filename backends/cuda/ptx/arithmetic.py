"""Instruction selection for a launch's pure operations, in PTX that runs on sm_80 and later."""

from collections.abc import Callable, Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import bf16, f16, f32, i1, i8, i32
from xdsl.ir import Attribute, Operation

from accy.backends.cuda.ptx.builder import B32, B64, PRED, REGISTER_TYPES, Operand, PtxBuilder, register_class
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import INDEX, predicate_of
from accy.support.dtypes import DType, Interval
from accy.support.rounding import ceil_div

INTEGER_OPCODES: dict[type, str] = {
    arith.AddiOp: "add.s32",
    arith.SubiOp: "sub.s32",
    arith.MuliOp: "mul.lo.s32",
    arith.DivUIOp: "div.u32",
    arith.RemUIOp: "rem.u32",
    arith.AndIOp: "and.b32",
    arith.OrIOp: "or.b32",
    arith.XOrIOp: "xor.b32",
    arith.ShLIOp: "shl.b32",
    arith.ShRUIOp: "shr.u32",
    arith.ShRSIOp: "shr.s32",
    arith.MinSIOp: "min.s32",
    arith.MaxSIOp: "max.s32",
    math.AbsIOp: "abs.s32",
}
# An explicit rounding mode also keeps ptxas from contracting a multiply and an add into an FMA.
FLOAT_OPCODES: dict[type, str] = {
    arith.AddfOp: "add.rn.f32",
    arith.SubfOp: "sub.rn.f32",
    arith.MulfOp: "mul.rn.f32",
    math.FmaOp: "fma.rn.f32",
    arith.DivfOp: "div.rn.f32",
    math.SqrtOp: "sqrt.rn.f32",
    arith.NegfOp: "neg.f32",
    math.AbsFOp: "abs.f32",
    arith.MaximumfOp: "max.NaN.f32",
    arith.MinimumfOp: "min.NaN.f32",
    math.RoundEvenOp: "cvt.rni.f32.f32",
}
PREDICATE_OPCODES: dict[type, str] = {arith.AndIOp: "and.pred", arith.OrIOp: "or.pred"}
BY_TYPE: dict[Attribute, dict[type, str]] = {
    INDEX: INTEGER_OPCODES,
    i32: INTEGER_OPCODES,
    f32: FLOAT_OPCODES,
    i1: PREDICATE_OPCODES,
}
# Keyed by the operation, its operand type and its result type. None means that no instruction is needed.
CONVERSIONS: dict[tuple[type, Attribute, Attribute], str | None] = {
    (arith.ExtSIOp, i8, i32): "cvt.s32.s8",
    (arith.ExtUIOp, i8, i32): "cvt.u32.u8",
    (arith.TruncIOp, i32, i8): None,
    (arith.IndexCastOp, i32, INDEX): None,
    (arith.IndexCastOp, INDEX, i32): None,
    (arith.BitcastOp, f32, i32): None,
    (arith.BitcastOp, i32, f32): None,
    (arith.SIToFPOp, i32, f32): "cvt.rn.f32.s32",
    (arith.FPToSIOp, f32, i32): "cvt.rzi.s32.f32",
    (arith.ExtFOp, f16, f32): "cvt.f32.f16",
    (arith.TruncFOp, f32, f16): "cvt.rn.f16.f32",
    (arith.ExtFOp, bf16, f32): "cvt.f32.bf16",
    (arith.TruncFOp, f32, bf16): "cvt.rn.bf16.f32",
}
COMPARISONS = {
    **{name: f"{name}.s32" for name in ("eq", "ne")},
    **{f"s{name}": f"{name}.s32" for name in ("lt", "le", "gt", "ge")},
    **{f"o{name}": f"{name}.f32" for name in ("eq", "lt", "le", "gt", "ge")},
    "une": "neu.f32",
}


def select_instruction(op: Operation, operands: Sequence[Operand], code: PtxBuilder) -> Operand | None:
    """Emits `op` and returns its result, or None if no rule covers it."""
    kind: type = type(op)
    operand_type, result_type = op.operands[0].type, op.results[0].type
    if kind in RULES:
        return RULES[kind](op, code, *operands)
    if (
        kind in (arith.DivUIOp, arith.RemUIOp)
        and operand_type == INDEX
        and isinstance(by := operands[1], int)
        and by > 0
    ):
        return (quotient if kind is arith.DivUIOp else remainder)(code, operands[0], by)
    if opcode := BY_TYPE.get(operand_type, {}).get(kind):
        return code.emit_value(opcode, *operands, into=register_class(result_type))
    if (kind, operand_type, result_type) == (arith.ExtUIOp, i1, i32):
        return code.emit_value("selp.b32", 1, 0, operands[0])
    if (kind, operand_type, result_type) not in CONVERSIONS:
        return None
    opcode, source = CONVERSIONS[kind, operand_type, result_type], code.in_register(operands[0])
    return code.emit_value(opcode, source, into=register_class(result_type)) if opcode else source


def quotient(code: PtxBuilder, index: Operand, by: int) -> str:
    """Divides an index below 2^31 by a constant, with a multiply and a shift. ptxas would emit a full division."""
    bits = (by - 1).bit_length()
    if by.bit_count() == 1:
        return code.emit_value("shr.u32", index, bits) if bits else code.in_register(index)
    return code.emit_value("shr.u32", code.emit_value("mul.hi.u32", index, ceil_div(1 << 31 + bits, by)), bits - 1)


def remainder(code: PtxBuilder, index: Operand, by: int) -> str:
    if by.bit_count() == 1:
        return code.emit_value("and.b32", index, by - 1)
    return code.emit_value("mad.lo.s32", quotient(code, index, by), -by, index)


def _select(op: Operation, code: PtxBuilder, condition: Operand, *sides: Operand) -> Operand | None:
    into = register_class(op.results[0].type)
    return None if into == PRED else code.emit_value(f"selp.{REGISTER_TYPES[into]}", *sides, condition, into=into)


def _compare(op: arith.CmpiOp | arith.CmpfOp, code: PtxBuilder, *operands: Operand) -> Operand | None:
    comparison = COMPARISONS.get(predicate_of(op))
    return (
        code.emit_value(f"setp.{comparison}", *operands, into=PRED)
        if comparison and op.lhs.type in (INDEX, i32, f32)
        else None
    )


def _copy_sign(op: Operation, code: PtxBuilder, magnitude: Operand, sign: Operand) -> Operand | None:
    return code.emit_value("copysign.f32", sign, magnitude) if op.results[0].type == f32 else None


def _byte(op: kernel.Byte, code: PtxBuilder, word: Operand) -> Operand:
    return code.emit_value(f"bfe.{_int_type(op.record.signed)}", word, 8 * op.record.index, 8)


def _pack(op: kernel.Pack, code: PtxBuilder, *words: Operand) -> Operand:
    halves = [code.emit_value("prmt.b32", *words[first : first + 2], "0x40") for first in (0, 2)]
    return code.emit_value("prmt.b32", *halves, "0x5410")


def _dot(op: kernel.Dot4, code: PtxBuilder, *operands: Operand) -> Operand:
    return code.emit_value(f"dp4a.{_int_type(op.record.lhs_signed)}.{_int_type(op.record.rhs_signed)}", *operands)


def _int_type(signed: bool) -> str:
    return "s32" if signed else "u32"


def _requant(op: kernel.Requant, code: PtxBuilder, value: Operand, scale: Operand) -> Operand:
    """Requantises a value. `cvt` saturates, so it goes to s64 if the zero point could bring such a value into range."""
    zero, scaled = (
        op.record.zero,
        code.emit_value("mul.rn.f32", code.emit_value("cvt.rn.f32.s32", code.in_register(value)), scale),
    )
    low, high = op.record.dtype.range.plus(-zero)
    kind, into = ("s32", B32) if Interval(low, high).within(DType.I32.range) else ("s64", B64)
    integer = code.emit_value(f"cvt.rni.{kind}.f32", scaled, into=into)
    integer = code.emit_value(f"min.{kind}", code.emit_value(f"max.{kind}", integer, low, into=into), high, into=into)
    return code.emit_value("add.s32", code.emit_value("cvt.u32.u64", integer) if into == B64 else integer, zero)


RULES: dict[type, Callable[..., Operand | None]] = {
    arith.SelectOp: _select,
    arith.CmpiOp: _compare,
    arith.CmpfOp: _compare,
    math.CopySignOp: _copy_sign,
    kernel.Byte: _byte,
    kernel.Pack: _pack,
    kernel.Dot4: _dot,
    kernel.Requant: _requant,
}
