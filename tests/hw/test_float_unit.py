"""Each float instruction against NumPy, bit for bit, on a million random and edge operands."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from accy.dialects.simt import isa
from tests.helpers import program

COUNT = 1 << 20
FRACTIONS = [0, 1, 2, 0x1000, 0x8000, 0x3FFFFF, 0x400000, 0x400001, 0x7FE000, 0x7FF000, 0x7FFFFE, 0x7FFFFF]
EXPONENTS = [0, 1, 2, 24, 63, 102, 103, 112, 113, 126, 127, 128, 142, 143, 150, 157, 158, 190, 253, 254, 255]
EDGES = np.array([sign << 31 | e << 23 | f for sign in (0, 1) for e in EXPONENTS for f in FRACTIONS], np.uint32)


def floats(bits):
    return bits.astype(np.uint32).view(np.float32)


def operands():
    """Every pair of edges, then any bits, numbers of about one size, and short ones, which make ties."""
    random = np.random.default_rng(0)
    a, b, c = bits = random.integers(1 << 32, size=(3, COUNT), dtype=np.uint32)
    bits[:, 1::2] = bits[:, 1::2] & 0x87FFFFFF | 0x38000000
    bits[:, 3::4] &= np.uint32(0xFFFFFFFF) << random.integers(24, size=(3, COUNT // 4), dtype=np.uint32)
    nudges = random.integers(-3, 4, COUNT)
    # Sums that cancel, products that cancel, and products that end among the subnormals.
    b[2::16] = (a[2::16] ^ 1 << 31) + nudges[2::16]
    with np.errstate(all="ignore"):
        c[1::8] = (-floats(a[1::8]) * floats(b[1::8])).view(np.uint32) + nudges[1::8]
    a[5::16] &= 0x87FFFFFF
    c[5::32] &= 0x807FFFFF
    pairs = EDGES.size**2
    a[:pairs], b[:pairs], c[:pairs] = EDGES.repeat(EDGES.size), np.tile(EDGES, EDGES.size), random.choice(EDGES, pairs)
    return bits


def fma(a, b, c):
    """The product is exact in float64. The sum is rounded to odd there, which keeps the second rounding right."""
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    error = (product - (total - (total - product))) + (c - (total - product))
    inexact_and_even = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(inexact_and_even, np.nextafter(total, error * np.inf), total).astype(np.float32)


def extremum(pick, zeros):
    return lambda a, b, c: np.where(
        (a == 0) & (b == 0), floats(zeros(a.view(np.uint32), b.view(np.uint32))), pick(a, b)
    )


MEANINGS = {
    "fadd": lambda a, b, c: a + b,
    "fsub": lambda a, b, c: a - b,
    "fmul": lambda a, b, c: a * b,
    "fma": fma,
    "fmin": extremum(np.minimum, np.bitwise_or),
    "fmax": extremum(np.maximum, np.bitwise_and),
    "flt": lambda a, b, c: (a < b).astype(np.int32),
    "fle": lambda a, b, c: (a <= b).astype(np.int32),
    "feq": lambda a, b, c: (a == b).astype(np.int32),
    "fdiv": lambda a, b, c: a / b,
    "fsqrt": lambda a, b, c: np.sqrt(b),
    "cvt.f32.i32": lambda a, b, c: b.view(np.int32).astype(np.float32),
    "cvt.i32.f32": lambda a, b, c: np.nan_to_num(b.astype(np.float64)).clip(-(2**31), 2**31 - 1).astype(np.int32),
    "cvt.f32.f16": lambda a, b, c: b.view(np.float16)[::2].astype(np.float32),
    "cvt.f16.f32": lambda a, b, c: b.astype(np.float16),
    "cvt.f32.bf16": lambda a, b, c: b.view(bfloat16)[::2].astype(np.float32),
    "cvt.bf16.f32": lambda a, b, c: b.astype(bfloat16),
}


@pytest.mark.parametrize(
    "opcode", [each for each in isa.Opcode if isa.FORMS[each].is_float], ids=lambda each: each.mnemonic
)
def test_instruction(opcode):
    fields, bits = isa.FORMS[opcode].operands, operands()
    registers = {"d": "r4", "a": "r1", "b": "r2", "c": "r3"}
    ports = "".join(f'input {{name = "{name}", dtype = i32, shape = [{COUNT}]}}\n' for name in fields[1:])
    loads = "  ".join(f"ld.32 {registers[name]}, [{name} + 4*r7]" for name in fields[1:])
    text = f"""{ports}output {{name = "y", dtype = i32, shape = [{COUNT}]}}
        kernel {{blocks = {COUNT // 256}, threads = 256}}
        {loads}  {opcode.mnemonic} {", ".join(registers[name] for name in fields)}  st.32 [y + 4*r7], r4  exit"""
    result = program(text, "test.simt").compile().measure(dict(zip("abc", bits.view(np.int32), strict=True)))
    with np.errstate(all="ignore"):
        expected = MEANINGS[opcode.mnemonic](*bits.view(np.float32))
        got = result.outputs["y"].view(np.uint32).astype(f"u{expected.itemsize}")
        is_right = np.where(np.isnan(expected), np.isnan(got.view(expected.dtype)), got == expected.view(got.dtype))
    assert [[hex(each) for each in (*bits[:, at], got[at])] for at in np.flatnonzero(~is_right)[:5]] == []
    assert (result.outputs["y"].view(np.uint32) == got).all()
    assert result.report["predicted_cycles"] == [result.report["cycles"]] * 2
