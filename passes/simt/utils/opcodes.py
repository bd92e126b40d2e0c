"""Instruction selection's tables: the operations that map to one instruction each."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16, f32, i32
from xdsl.ir import Attribute

from accy.dialects.simt.isa import Opcode

COMMUTATIVE: dict[type, Opcode] = {
    arith.AddiOp: Opcode.ADD,
    arith.MuliOp: Opcode.MUL,
    arith.MinSIOp: Opcode.MIN,
    arith.MaxSIOp: Opcode.MAX,
    arith.AndIOp: Opcode.AND,
    arith.OrIOp: Opcode.OR,
    arith.XOrIOp: Opcode.XOR,
    arith.AddfOp: Opcode.FADD,
    arith.MulfOp: Opcode.FMUL,
    arith.MinimumfOp: Opcode.FMIN,
    arith.MaximumfOp: Opcode.FMAX,
}
NON_COMMUTATIVE: dict[type, Opcode] = {
    arith.SubiOp: Opcode.SUB,
    arith.ShLIOp: Opcode.SHL,
    arith.ShRSIOp: Opcode.SAR,
    arith.ShRUIOp: Opcode.SHR,
    arith.SubfOp: Opcode.FSUB,
}
# The opcode, whether the operands are swapped, and whether the result is negated.
COMPARISONS = {
    "eq": (Opcode.EQ, False, False),
    "ne": (Opcode.EQ, False, True),
    "slt": (Opcode.LT, False, False),
    "sge": (Opcode.LT, False, True),
    "sgt": (Opcode.LT, True, False),
    "sle": (Opcode.LT, True, True),
    "oeq": (Opcode.FEQ, False, False),
    "une": (Opcode.FEQ, False, True),
    "olt": (Opcode.FLT, False, False),
    "ogt": (Opcode.FLT, True, False),
    "ole": (Opcode.FLE, False, False),
    "oge": (Opcode.FLE, True, False),
}
DOTS = {
    (True, True): Opcode.DOT_SS,
    (True, False): Opcode.DOT_SU,
    (False, True): Opcode.DOT_US,
    (False, False): Opcode.DOT_UU,
}
# Keyed by the operation, its operand's type and its result's type.
CONVERSIONS: dict[tuple[type, Attribute, Attribute], Opcode] = {
    (arith.SIToFPOp, i32, f32): Opcode.CVT_F32_I32,
    (arith.FPToSIOp, f32, i32): Opcode.CVT_I32_F32,
    (arith.ExtFOp, f16, f32): Opcode.CVT_F32_F16,
    (arith.TruncFOp, f32, f16): Opcode.CVT_F16_F32,
    (arith.ExtFOp, bf16, f32): Opcode.CVT_F32_BF16,
    (arith.TruncFOp, f32, bf16): Opcode.CVT_BF16_F32,
}
# The global and the shared store for each size in bytes.
STORE_OPCODES = {1: (Opcode.ST_8, Opcode.STS_8), 2: (Opcode.ST_16, Opcode.STS_16), 4: (Opcode.ST_32, Opcode.STS_32)}
