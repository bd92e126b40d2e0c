import numpy as np
import pytest
from xdsl.ir import Block

import accy
from accy.dialects import tiny
from accy.dialects.text import parse_module, print_module
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.interpreter import evaluate, evaluate_float64
from accy.dialects.tiny.ranges import Ranges
from accy.support.diagnostics import Source
from accy.support.dtypes import DType, Interval
from accy.support.sampling import sample_inputs
from tests.helpers import HARDWARE, HARDWARE_OF, agrees_with_ref, program

HEAD = """
input a : i8[5, 18]
input b : u8[5, 18]
input c : i32[18, 3] in [-40000, 9]
const s : f32[3] = [0.001, 0.02, 0.3]
input x : f32[5, 18]
input h : f16[18]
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
    tiny.StopGradient: "stop_gradient(a) + 1",
    tiny.Conv: "conv2d(reshape(b, [1, 3, 5, 6]) - 9, reshape(a, [5, 3, 2, 3]), [2, 1], 1)",
    tiny.Slice: "a[1:, ::-2] + b[-1, 3:12]",
    tiny.Pad: "pad(a, [[1, 0], [2, 3]], -7) + pad(b, [[0, 1], [5, 0]], max(c))",
    tiny.Concat: "concat([a, transpose(c), b])",
    tiny.MaxPool: "maxpool2d(reshape(a, [1, 2, 5, 9]), 3, 2, 1)",
    tiny.RequantAdd: "requant_add(a, 0.02, 3, wrap(b, i8), 0.05, -9, 0.06, 1)",
}
FLOAT_SAMPLES = {
    # A function of the language is called on the input, unless a row below has a better sample.
    **{
        kind: f"{kind.name.removeprefix('tiny.')}({', '.join('xh'[: kind.operand_count])})"
        for kind in tiny.PRIMITIVES
        if getattr(kind, "in_language", False)
    },
    tiny.Add: "x + h",
    tiny.Sub: "(h - x) * (1 - x) * (x - 1)",
    tiny.Mul: "x * x * h",
    tiny.Neg: "-x",
    tiny.Minimum: "minimum(x, 0.25)",
    tiny.Div: "x / (abs(h) + 1) + 1 / (x * x + 1)",
    tiny.Sqrt: "sqrt(x * x + 1)",
    tiny.Round: "round(x) * x",
    tiny.Log: "log(x * x + 1)",
    tiny.Convert: "cast(x, bf16) * cast(h * 9, i8)",
    tiny.Compare: "(x < h) * x + (a >= b)",
    tiny.Where: "where(a > 0, x, h) * where(x > 0, 1, x)",
    tiny.Broadcast: "x * reshape(h, [1, 18]) + sum(x, 1, keepdims=True)",
    tiny.Reshape: "reshape(x, [9, 10])",
    tiny.Transpose: "transpose(reshape(x, [5, 3, 6]), [2, 0, 1])",
    tiny.StopGradient: "softmax(x - stop_gradient(max(x)))",
    tiny.Sum: "sum(x, axis=1) * sum(h)",
    tiny.Max: "max(x, axis=0) * max(h)",
    tiny.Conv: "conv1d(reshape(x, [3, 6, 5]), reshape(h, [2, 3, 3]), 2, [[4, 1]], 2, 2)",
    tiny.Matmul: "(x @ h) @ a + reshape(x, [5, 1, 18]) @ (transpose(x) @ x)",
    tiny.Slice: "x[::-2, 1::3] * h[2:8]",
    tiny.Pad: "pad(x, [[1, 0], [2, 3]], sum(h)) * pad(x, [[0, 1], [3, 2]], 0.5)",
    tiny.Concat: "concat([x, h[None], a, x * x])",
    tiny.Gather: "gather(x, clip(a, -18, 17), axis=1) * gather(h, b)",
    tiny.MaxPool: "maxpool2d(reshape(x, [1, 2, 5, 9]), [2, 3], [1, 2], [[1, 0], [2, 1]])",
    tiny.Softmax: "softmax(x, axis=0) * softmax(h)",
    tiny.LayerNorm: "layer_norm(x, h, 1) + rms_norm(x, axis=0)",
    tiny.Gelu: 'gelu(x) * gelu(h, approximate="tanh")',
    tiny.Sin: "sin(x)",
    tiny.Cos: "cos(h)",
    tiny.Attention: "attention(reshape(x, [6, 5, 3]), reshape(h, [2, 3, 3]), reshape(x, [2, 3, 15]), causal=True)",
}
# The language has no spelling for these.
IR_SAMPLES = {
    tiny.Quantise: ("f32", "{scale = f32 [2.0e-02], zero = -3}", "i8"),
    tiny.Dequantise: ("ui8", "{scale = f32 [3.0e-01], zero = 100}", "f32"),
}
each_sample = pytest.mark.parametrize("kind", SAMPLES, ids=lambda kind: kind.name)
each_float_sample = pytest.mark.parametrize("kind", FLOAT_SAMPLES, ids=lambda kind: kind.name)


def test_every_primitive_has_a_sample():
    assert SAMPLES.keys() | FLOAT_SAMPLES.keys() | IR_SAMPLES.keys() == {*tiny.PRIMITIVES, *tiny.COMPOSITES}


def sample(kind, floats=False):
    head = HEAD if floats else HEAD.partition("input x")[0]
    source = program(
        f"{head}y = {(FLOAT_SAMPLES if floats else SAMPLES)[kind]}\n"
        + ("loss = sum(y * y)\noutput y, loss" if floats else "output y")
    )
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


@each_float_sample
@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("target", ["tpu", "gpu"])
def test_floats_on_the_rtl(kind, level, target):
    source = sample(kind, floats=True)
    for each in (source, source.grad(of="loss").vmap(2)):
        hw = HARDWARE_OF[target][level // 2]
        agrees_with_ref(each, target=target, opt=level, hw=hw, round_trip=each is source and not level)


@pytest.mark.parametrize(
    ("kind", "floats"), [(kind, False) for kind in SAMPLES] + [(kind, True) for kind in FLOAT_SAMPLES]
)
@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_through_a_driver(kind, floats, target):
    agrees_with_ref(sample(kind, floats), target=target, extremes=True)


@pytest.mark.parametrize("kind", IR_SAMPLES, ids=lambda kind: kind.name)
@pytest.mark.parametrize("target", ["tpu", "gpu", "vulkan", "cuda"])
def test_from_ir(kind, target):
    taken, record, given = IR_SAMPLES[kind]
    source = program(
        f'%x = tiny.input {{name = "x"}} : tensor<5x18x{taken}>\n'
        f"%y = {kind.name} %x {record} : tensor<5x18x{given}>\n"
        'tiny.output %y {name = "y"}',
        "sample.mlir",
    )
    for each in (source, source.vmap(2)):
        agrees_with_ref(each, target=target, round_trip=True)


@each_float_sample
@pytest.mark.parametrize("reverse", [False, True], ids=["jvp", "grad"])
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_meet_finite_differences(kind, reverse, order):
    source, random = sample(kind, floats=True), np.random.default_rng(0)
    inputs = sample_inputs(source.compile("ref").inputs, 0)
    if order == 2:
        gradient = source.grad(of="loss")

        @accy.program(**source.parameters)
        def source(**given):
            return {"loss": sum((each * each).sum() for each in gradient(**given).values())}

    point, way = ({name: random.standard_normal(inputs[name].shape) for name in "xh"} for _ in range(2))
    ahead, behind = (
        evaluate_float64(source.module, inputs | {name: point[name] + step * way[name] for name in way})["loss"]
        for step in (1e-6, -1e-6)
    )
    if reverse:
        gradients = evaluate_float64(source.grad(of="loss").module, inputs | point)
        slope = sum((gradients[name] * way[name]).sum() for name in way)
    else:
        slope = evaluate_float64(source.jvp().module, inputs | point | {f"d_{name}": way[name] for name in way})[
            "d_loss"
        ]
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "floats"), [(kind, False) for kind in SAMPLES] + [(kind, True) for kind in FLOAT_SAMPLES]
)
@pytest.mark.parametrize("in_axes", [0, {"a": 1, "c": -1, "x": 2}, {"b": 0, "h": -1}], ids=["all", "some", "others"])
def test_vmap_is_a_loop(kind, floats, in_axes):
    source = sample(kind, floats)
    axes = {name: in_axes and in_axes.get(name) for name in source.parameters}
    batched = source.vmap(3, axes)
    inputs = sample_inputs(batched.compile("ref").inputs, 0)
    found = batched.run(inputs, "ref")["y"]
    for index in range(3):
        one = {name: array if axes[name] is None else array.take(index, axes[name]) for name, array in inputs.items()}
        assert np.array_equal(found[index], source.run(one, "ref")["y"])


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
    assert parse_module(Source("p.mlir", text)).body.block.first_op.array.tobytes() == array.tobytes()
