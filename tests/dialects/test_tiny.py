import numpy as np
import pytest
from xdsl.ir import Block

from accy.dialects import tiny
from accy.dialects.text import parse_module, print_module
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.interpreter import apply, evaluate
from accy.dialects.tiny.ranges import Ranges
from accy.support.diagnostics import Source
from accy.support.dtypes import DType, Interval
from accy.support.sampling import sample_inputs
from tests.helpers import HARDWARE, agrees_with_ref, program

HEAD = """
input a : i8[5, 18]
input b : u8[5, 18]
input c : i32[18, 3] in [-40000, 9]
const s : f32[3] = [0.001, 0.02, 0.3]
"""
# One use of each primitive. A new one needs a line here, which gives it all the tests below.
SAMPLES = {
    tiny.Add: "a + b",
    tiny.Sub: "a - b",
    tiny.Mul: "c * c",
    tiny.Neg: "-a",
    tiny.Abs: "abs(c)",
    tiny.Shl: "a << 24",
    tiny.Shr: "c >> 3",
    tiny.Maximum: "maximum(a, b)",
    tiny.Minimum: "minimum(a, b)",
    tiny.Cast: "cast(b, i32)",
    tiny.Wrap: "wrap(c, u8)",
    tiny.Requant: "requant(c, s, i8, zero=100)",
    tiny.Broadcast: "a + 1",
    tiny.Reshape: "reshape(a, [9, 10])",
    tiny.Transpose: "transpose(c)",
    tiny.Sum: "sum(a, axis=1)",
    tiny.Max: "max(c, axis=0)",
    tiny.Matmul: "b @ c",
}
each_sample = pytest.mark.parametrize("kind", tiny.PRIMITIVES, ids=lambda kind: kind.name)


def sample(kind):
    source = program(f"{HEAD}y = {SAMPLES[kind]}\noutput y")
    assert any(type(op) is kind for op in source.module.ops)
    return source


@each_sample
def test_round_trip(kind):
    text = print_module(sample(kind).module, locations=True)
    assert print_module(parse_module(Source("p.mlir", text)), locations=True) == text


@each_sample
def test_the_range_holds_every_value(kind):
    source = sample(kind)
    proven = Ranges.of(source.module)[source.module.body.block.last_op.operands[0]].range
    for seed in range(10):
        inputs = sample_inputs(source.compile("ref").inputs, seed, extremes=seed % 2)
        assert Interval.of(evaluate(source.module, inputs)["y"]).within(proven)


@each_sample
@pytest.mark.parametrize("hw", HARDWARE[:2], ids=["default", "small"])
def test_on_the_rtl(kind, hw):
    agrees_with_ref(sample(kind), hw=hw, opt=0, extremes=True)


@pytest.mark.parametrize(
    ("declarations", "expression", "expected"),
    [
        ("input x : i32[1]", "x", (-(2**20), 2**20)),
        ("input x : i8[1]", "x * x", (0, 16384)),
        ("input x : i8[1] in [-7, 3]", "x >> 1", (-4, 1)),
        ("input x : i8[1] in [-7, -3]", "abs(x)", (3, 7)),
        ("input x : u8[4, 3]", "sum(x, axis=1)", (0, 765)),
        ("input x : u8[1] in [10, 20]", "requant(x, 0.25, i8, zero=-1)", (1, 4)),
        ("input x : u8[1] in [10, 20]", "wrap(x, i8)", (10, 20)),
        ("input x : u8[2] in [1, 10]\nconst w : i8[2, 2] = [[5, 1], [-3, 1]]", "x @ w", (-25, 47)),
        (
            "input x : u8[2] in [1, 10]\nconst w : i8[2, 2] = [[6, 2], [-2, 2]]",
            "transpose(w - 1) @ x",
            (-25, 47),
        ),
        ("const p : i8[2] = [1, 9]\nconst q : i8[2] = [9, 1]", "p + q", (10, 10)),
    ],
)
def test_ranges_are_tight(declarations, expression, expected):
    module = program(f"{declarations}\ny = {expression}\noutput y").module
    assert Ranges.of(module)[module.body.block.last_op.operands[0]].range == expected


def test_bounds_do_not_grow_without_end_under_a_wrap():
    lines = [
        "input v0 : i32[]",
        *(f"v{n + 1} = v{n} * v{n} + 1" for n in range(300)),
        "y = wrap(v300, i32)",
        "output y",
    ]
    expected = 3
    for _ in range(300):
        expected = (expected * expected + 1) % 2**32
    assert int(program("\n".join(lines)).run({"v0": 3})["y"]) % 2**32 == expected


@pytest.mark.parametrize(
    "values", [[0.0, -0.0], [np.inf, -np.inf, np.nan], [1e-45, 0.1, 3.4028235e38], np.arange(100) / 7]
)
def test_float_constants_keep_their_bits_through_text(values):
    array = np.array(values, np.float32)
    text = str(Builder(Block()).constant(array, DType.F32).owner)
    assert apply(parse_module(Source("p.mlir", text)).body.block.first_op).tobytes() == array.tobytes()
