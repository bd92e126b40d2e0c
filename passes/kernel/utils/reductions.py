"""The arithmetic of a sum or a maximum, in an i32 or an f32."""

import math

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue

from accy.dialects.kernel.compute import Combine
from accy.passes.kernel.utils.emitter import Emitter
from accy.support.dtypes import DType

# How many partial results a thread combines between two barriers.
FAN_IN = 16


def identity(emit: Emitter, combine: Combine, kind: Attribute) -> SSAValue:
    if kind == f32:
        return emit.float_constant(-math.inf if combine is Combine.MAX else -0.0)
    return emit.constant(DType.I32.range.low if combine is Combine.MAX else 0)


def accumulate(emit: Emitter, combine: Combine, accumulator: SSAValue, value: SSAValue) -> SSAValue:
    if accumulator.type == f32:
        return emit.op(arith.MaximumfOp if combine is Combine.MAX else arith.AddfOp, accumulator, value)
    return emit.op(arith.MaxSIOp if combine is Combine.MAX else arith.AddiOp, accumulator, value)


def radices(spread: int) -> list[int]:
    """How many partial results each thread combines in each round of a butterfly among `spread` threads."""
    bits = spread.bit_length() - 1
    rounds = math.ceil(bits / math.log2(FAN_IN))
    return [1 << (bits + number) // rounds for number in range(rounds)]
