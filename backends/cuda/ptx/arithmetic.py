"""What each of a launch's pure operations becomes in PTX that any card from sm_80 on takes."""

from collections.abc import Callable, Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import bf16, f16, f32, i1, i8, i32
from xdsl.ir import Attribute, Operation

from accy.backends.cuda.ptx.code import DECLARED_AS, TRUTH, WIDE, WORD, Code, Operand, class_of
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
# An explicit rounding also keeps the assembler from fusing a product with a sum.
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
# By the operation, and the types that it takes and gives. None leaves the bits as they are.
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


def computed(op: Operation, operands: Sequence[Operand], code: Code) -> Operand | None:
    """None if there is no rule for it."""
    kind: type = type(op)
    taken, given = op.operands[0].type, op.results[0].type
    if kind in RULES:
        return RULES[kind](op, code, *operands)
    if kind in (arith.DivUIOp, arith.RemUIOp) and taken == INDEX and isinstance(by := operands[1], int) and by > 0:
        return (quotient if kind is arith.DivUIOp else remainder)(code, operands[0], by)
    if opcode := BY_TYPE.get(taken, {}).get(kind):
        return code.get(opcode, *operands, into=class_of(given))
    if (kind, taken, given) == (arith.ExtUIOp, i1, i32):
        return code.get("selp.b32", 1, 0, operands[0])
    if (kind, taken, given) not in CONVERSIONS:
        return None
    opcode, source = CONVERSIONS[kind, taken, given], code.held(operands[0])
    return code.get(opcode, source, into=class_of(given)) if opcode else source


def quotient(code: Code, index: Operand, by: int) -> str:
    """Of a number below 2^31. The assembler would divide by a constant the long way, even by 1."""
    bits = (by - 1).bit_length()
    if by.bit_count() == 1:
        return code.get("shr.u32", index, bits) if bits else code.held(index)
    return code.get("shr.u32", code.get("mul.hi.u32", index, ceil_div(1 << 31 + bits, by)), bits - 1)


def remainder(code: Code, index: Operand, by: int) -> str:
    if by.bit_count() == 1:
        return code.get("and.b32", index, by - 1)
    return code.get("mad.lo.s32", quotient(code, index, by), -by, index)


def _select(op: Operation, code: Code, condition: Operand, *sides: Operand) -> Operand | None:
    into = class_of(op.results[0].type)
    return None if into == TRUTH else code.get(f"selp.{DECLARED_AS[into]}", *sides, condition, into=into)


def _compare(op: arith.CmpiOp | arith.CmpfOp, code: Code, *operands: Operand) -> Operand | None:
    test = COMPARISONS.get(predicate_of(op))
    return code.get(f"setp.{test}", *operands, into=TRUTH) if test and op.lhs.type in (INDEX, i32, f32) else None


def _with_sign(op: Operation, code: Code, size: Operand, sign: Operand) -> Operand | None:
    return code.get("copysign.f32", sign, size) if op.results[0].type == f32 else None


def _byte(op: kernel.Byte, code: Code, word: Operand) -> Operand:
    return code.get(f"bfe.{_word(op.record.signed)}", word, 8 * op.record.index, 8)


def _pack(op: kernel.Pack, code: Code, *words: Operand) -> Operand:
    halves = [code.get("prmt.b32", *words[first : first + 2], "0x40") for first in (0, 2)]
    return code.get("prmt.b32", *halves, "0x5410")


def _dot(op: kernel.Dot4, code: Code, *operands: Operand) -> Operand:
    return code.get(f"dp4a.{_word(op.record.lhs_signed)}.{_word(op.record.rhs_signed)}", *operands)


def _word(signed: bool) -> str:
    return "s32" if signed else "u32"


def _requant(op: kernel.Requant, code: Code, value: Operand, scale: Operand) -> Operand:
    """The conversion saturates. That is too soon if the zero point can bring such a value back into range."""
    zero, scaled = op.record.zero, code.get("mul.rn.f32", code.get("cvt.rn.f32.s32", code.held(value)), scale)
    low, high = op.record.dtype.range.plus(-zero)
    kind, into = ("s32", WORD) if Interval(low, high).within(DType.I32.range) else ("s64", WIDE)
    whole = code.get(f"cvt.rni.{kind}.f32", scaled, into=into)
    whole = code.get(f"min.{kind}", code.get(f"max.{kind}", whole, low, into=into), high, into=into)
    return code.get("add.s32", code.get("cvt.u32.u64", whole) if into == WIDE else whole, zero)


RULES: dict[type, Callable[..., Operand | None]] = {
    arith.SelectOp: _select,
    arith.CmpiOp: _compare,
    arith.CmpfOp: _compare,
    math.CopySignOp: _with_sign,
    kernel.Byte: _byte,
    kernel.Pack: _pack,
    kernel.Dot4: _dot,
    kernel.Requant: _requant,
}
