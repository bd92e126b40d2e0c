"""Maps each elementwise `tiny` operation to a stage of a kernel's epilogue."""

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tpu.isa import QUANTISED_ADD_BITS, Alu, QuantisedAdd
from accy.dialects.tpu.kernels import Stage
from accy.support.dtypes import DType

BINARY: dict[type, Alu] = {
    tiny.Add: Alu.ADD,
    tiny.Sub: Alu.SUB,
    tiny.Mul: Alu.MUL,
    tiny.Maximum: Alu.MAX,
    tiny.Minimum: Alu.MIN,
}
WRAPS = {DType.I8: Alu.WRAP_I8, DType.U8: Alu.WRAP_U8}


def stage_of(op: tiny.TinyOp, running: SSAValue) -> Stage | None:
    """The stage that applies `op` to `running`, without its second operand. None if `op` changes no 32-bit lane."""
    match op:
        case tiny.Cast():
            return None
        case tiny.Wrap():
            return Stage(WRAPS[op.spec.dtype]) if op.spec.dtype in WRAPS else None
        case tiny.Requant():
            return Stage(requant=op.spec.dtype, zero=op.record.zero)
        case tiny.RequantAdd():
            quantised_add = QuantisedAdd(*op.record.fixed_point, swapped=op.operands[0] is not running)
            return Stage(Alu.REQUANT_ADD, op.spec.dtype, quantised_add=quantised_add)
        case tiny.Neg():
            return Stage(Alu.SUB_FROM)
        case tiny.Abs():
            return Stage(Alu.ABS)
        case tiny.Shl() | tiny.Shr():
            return Stage(Alu.SHL if isinstance(op, tiny.Shl) else Alu.SHR, immediate=op.record.amount)
        case tiny.Sub() if op.operands[0] is not running:
            return Stage(Alu.SUB_FROM)
    return Stage(BINARY[type(op)])


def quantised_add_bits(op: tiny.RequantAdd) -> int:
    """The signed width that holds every intermediate sum of a quantised add, for any operands, rounding included."""
    left, right, base, fraction_bits = op.record.fixed_point
    ends = spec_of(op.operands[0]).dtype.range
    largest = max(abs(a * left + b * right + base) for a in (0, *ends) for b in ends)
    # Each rounding to 24 bits adds less than 2^-23 of it, and the last rounding a half.
    largest += (largest >> 21) + 2 + (1 << fraction_bits >> 1)
    return max(largest.bit_length() + 1, QUANTISED_ADD_BITS + 1 if max(left, right) >> QUANTISED_ADD_BITS - 8 else 0)
