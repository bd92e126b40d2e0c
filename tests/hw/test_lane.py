"""Each operation of the TPU's vector lane against NumPy, on the RTL of one lane."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from accy.dialects import function_tables
from accy.dialects.tpu.lane import PLACEMENTS, LaneControl, Logic, Narrow, Op, Outcome, Scale, Sum, Widen, Wrap
from accy.support import ieee
from tests.helpers import ROOT
from tests.hw import lane
from tests.hw.floats import floats, fma, operands
from tests.hw.lane import flushed, words

COUNT = 1 << 19
BITS = operands(COUNT)
I32 = -(2**31), 2**31 - 1


def on_floats(function):
    return lambda *bits: function(*map(floats, bits))


def flushing(function):
    return lambda *bits: flushed(function(*(flushed(floats(each)) for each in bits)))


def on_integers(function):
    return lambda *bits: function(*(words(each).view(np.int32).astype(np.int64) for each in bits))


def significand(bits):
    return floats(bits & 0x7FFFFF | 0x3F800000)


def select(read):
    def meaning(x, y, then, otherwise, outcomes):
        x, y = read(x), read(y)
        outcome = np.select([x < y, x == y, x > y], [Outcome.LESS, Outcome.EQUAL, Outcome.GREATER], Outcome.UNORDERED)
        return np.where(outcome & outcomes, then, otherwise)

    return meaning


def nearest(x, zero, low, high):
    return np.clip(np.nan_to_num(np.rint(floats(x)).astype(float), nan=-np.inf) + zero, low, high).astype(np.int64)


# Each operation's meaning, and the constants to try. QUOTIENT is tested as a step of division, with the recipes.
MEANINGS = {
    Op.ADD: on_integers(np.add),
    Op.SUB: on_integers(np.subtract),
    Op.MUL: on_integers(np.multiply),
    Op.ABS: on_integers(np.abs),
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.MIN: on_integers(np.minimum),
    Op.MAX: on_integers(np.maximum),
    Op.SHR: on_integers(np.right_shift),
    Op.CLAMP: on_integers(np.clip),
    Op.WRAP_I8: lambda x: x.astype(np.int8),
    Op.WRAP_U8: lambda x: x.astype(np.uint8),
    Op.WRAP_I4: on_integers(lambda x: (x + 8) % 16 - 8),
    Op.SELECT: select(lambda bits: bits.view(np.int32)),
    Op.FSELECT: select(floats),
    Op.FMIN: on_floats(ieee.minimum),
    Op.FMAX: on_floats(ieee.maximum),
    Op.FADD: flushing(np.add),
    Op.FSUB: flushing(np.subtract),
    Op.FMUL: flushing(np.multiply),
    Op.FMA: flushing(fma),
    Op.SIGNIFICAND: significand,
    Op.REMAINDER: lambda q, y, x: flushed(fma(-flushed(floats(q)), flushed(floats(y)), significand(x))),
    Op.FROM_I32: lambda x: x.view(np.int32).astype(np.float32),
    Op.FROM_F16: lambda x: x.astype(np.uint16).view(np.float16).astype(np.float32),
    Op.FROM_BF16: lambda x: x.astype(np.uint16).view(bfloat16).astype(np.float32),
    Op.TO_F16: lambda x: floats(x).astype(np.float16),
    Op.TO_BF16: lambda x: floats(x).astype(bfloat16),
    Op.NEAREST: nearest,
    Op.TRUNCATE: lambda x, *limits: np.clip(np.nan_to_num(floats(x).astype(float)), *limits).astype(np.int64),
}
RELATIONS = [(outcomes,) for outcomes in (1, 2, 4, 8, 13)]
CONSTANTS = {
    Op.SHR: [(0,), (1,), (18,), (31,)],
    Op.CLAMP: [(-5, 70000), (0, I32[1]), (I32[0], -9)],
    Op.SELECT: RELATIONS,
    Op.FSELECT: RELATIONS,
    Op.NEAREST: [(0, *I32), (3, -128, 127), (I32[0], *I32), (I32[1], *I32)],
    Op.TRUNCATE: [I32, (0, 255)],
}
FUNCTIONS = {Op.EXP: np.exp, Op.RECIPROCAL: np.reciprocal, Op.RSQRT: lambda x: 1 / np.sqrt(x)}


def assert_same(got, expected, inputs):
    """Bit for bit, but that any NaN is as good as another."""
    if expected.dtype.kind in "iu":
        is_right = got == words(expected)
    else:
        low = got.astype(f"u{expected.itemsize}")
        is_right = (low == got) & ieee.identical(
            *(each.astype(np.float32) for each in (low.view(expected.dtype), expected))
        )
    assert [[hex(each[at]) for each in (*inputs, got)] for at in np.flatnonzero(~is_right)[:5]] == []


def test_the_function_tables_are_current():
    assert (ROOT / "hw/common/function_tables_pkg.sv").read_text() == function_tables.package(), "run `make isa`"


@pytest.mark.parametrize("op", [op for op in Op if op not in (*FUNCTIONS, Op.QUOTIENT)], ids=lambda op: op.name)
def test_operation(op):
    for placement in PLACEMENTS[op]:
        for constants in CONSTANTS.get(op, [()]):
            inputs = [*BITS, ~BITS[2]][: len(placement.arguments) - len(constants)]
            if len(inputs) == 1:
                # Small integers of every length, and floats of the sizes that integers and f16 have.
                shifted = BITS[1].view(np.int32) >> (BITS[2] % 32).astype(np.int32)
                sized = BITS[1] & 0x807FFFFF | (96 + BITS[0] % 67) << 23
                inputs = [
                    np.concatenate([BITS[0, ::2], words(shifted[::3]), sized[::3], np.arange(1 << 16, dtype=np.uint32)])
                ]
            control, rows = lane.placed(placement, [*inputs, *constants], inputs[0].size)
            with np.errstate(all="ignore"):
                assert_same(lane.run([control], np.zeros(len(rows)), rows), MEANINGS[op](*inputs, *constants), inputs)


@pytest.mark.parametrize("op", FUNCTIONS, ids=lambda op: op.name)
def test_the_function_unit_is_within_two_ulps(op):
    spread = np.random.default_rng(0).uniform(-90, 90, COUNT).astype(np.float32)
    x = np.concatenate([floats(BITS[0]), spread, np.float32([88.72283, 88.72284, -87.33654, -87.33655])])
    with np.errstate(all="ignore"):
        errors = lane.ulps(floats(lane.apply(op, x)), FUNCTIONS[op](flushed(x).astype(float)))
    assert errors.max() < 2, x[errors.argmax()]


def test_the_function_unit_is_exact_at_one():
    assert floats(lane.apply(Op.EXP, np.float32([0, -0.0]))).tolist() == [1, 1]
    assert floats(lane.apply(Op.RECIPROCAL, np.float32([1, -4]))).tolist() == [1, -0.25]
    assert floats(lane.apply(Op.RSQRT, np.float32([1, 4]))).tolist() == [1, 0.5]


def test_control_travels_with_its_data():
    """Random control words, back to back and among idle cycles, give what their sections give one at a time."""
    random, count = np.random.default_rng(1), 1 << 15
    sections = {"logic_op": Logic, "widen": Widen, "scale": Scale, "sum": Sum, "narrow": Narrow, "wrap": Wrap}
    controls = []
    for _ in range(500):
        fields = {name: random.choice(list(kind)) * (random.random() < 0.5) for name, kind in sections.items()}
        low, high = sorted(random.integers(*I32, 2).tolist())
        settings = {"outcomes": random.integers(16), "shift": random.integers(32), "zero": random.integers(-99, 99)}
        fields["sum"] *= fields["scale"] < Scale.EXP
        numbers = {name: int(value) for name, value in (fields | settings).items()}
        controls.append(LaneControl(**numbers, clamp=random.random() < 0.5, low=low, high=high))
    choices, rows = random.integers(len(controls), size=count), np.stack([*BITS, ~BITS[2]], axis=1)[-2 * count + 1 :: 2]
    together = lane.run(controls, choices, rows, bubbles=True)
    nothing = dict.fromkeys([*sections, "clamp"], 0)
    for names in (["logic_op"], ["widen"], ["scale"], ["sum"], ["narrow", "clamp"], ["wrap"]):
        alone = [replace(each, **nothing | {name: getattr(each, name) for name in names}) for each in controls]
        order = np.argsort(choices)
        rows[order, 0] = lane.run(alone, choices[order], rows[order])
    assert (rows[:, 0] == together).all()
