"""Each float instruction against NumPy, bit for bit, on a million random and edge operands."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from accy.dialects.simt import isa
from tests.helpers import program
from tests.hw.floats import extremum, fma, operands

COUNT = 1 << 20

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
    fields, bits = isa.FORMS[opcode].operands, operands(COUNT)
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
