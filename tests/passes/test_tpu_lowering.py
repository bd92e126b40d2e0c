"""Floats, tables, gathers and general windows on the TPU: right answers, and the kernels that give them."""

import json

import numpy as np
import pytest

import accy
from accy.dialects import tiny
from accy.dialects.records import format_value
from accy.dialects.tiny import PoolParams, WindowDim
from accy.passes.rewrites import counting_rewrites
from tests.frontends.onnx.quantised_models import Sketch
from tests.helpers import SMALL, accy_run, agrees_with_ref, cycles, matmul, program

FLOATS = "f32", "f32"


def source(statements):
    return program(statements.replace("; ", "\n") + "\noutput y")


def fires(rewrite, made, **settings):
    """Checks a run on the RTL, and returns its report if the lowering made `rewrite`."""
    with counting_rewrites() as counts:
        report = agrees_with_ref(made, **settings)
    return counts[f"lower-to-tpu: {rewrite}"] and report


# ---- Fusions ----

LAYER_NORM = (
    "input x : f32[64, 384]; input gain : f32[384]; input bias : f32[384]; d = x - mean(x, axis=1, keepdims=True); "
    "y = d / sqrt(mean(d * d, axis=1, keepdims=True) + 1e-5) * gain + bias"
)
GELU_LAYER = "input x : f32[64, 128]; input w : f32[128, 256]; h = x @ w; y = 0.5 * h * (1 + erf(h * 0.70710678))"


@pytest.mark.parametrize(
    ("statements", "goal"),
    [("input x : f32[64, 256]; y = softmax(x)", 12_000), (LAYER_NORM, 18_000), (GELU_LAYER, 170_000)],
    ids=["softmax", "layer norm", "gelu"],
)
def test_a_transformers_layers_are_one_kernel_each(statements, goal):
    report = agrees_with_ref(source(statements))
    assert len(report["layers"]) == 1 and report["cycles"] <= goal and report["host_ops"] == []


@pytest.mark.parametrize(
    "statements",
    [
        "input x : f32[3, 700]; y = softmax(x)",
        "input x : f16[2, 900]; y = sum(x, axis=1)",
        "input x : f32[9, 20]; y = softmax(x, axis=0)",
        "input x : f32[5, 9]; input w : f32[9, 7]; h = x @ w; y = erf(h) * tanh(h) / log(abs(h) + 2) + erf(h * h)",
        "input x : f32[1, 999]; input w : f32[999, 1]; h = x @ w; y = erf(h) * tanh(h) + erf(h * h) / sqrt(abs(h))",
    ],
    ids=["long rows", "long rows of halves", "strided rows", "many temporaries", "after split-K"],
)
def test_what_does_not_fit_is_split(statements):
    made = source(statements)
    report = agrees_with_ref(made, hw=SMALL)
    assert report["macs"] == made.compile("tpu", 0).estimate()["macs"]


def test_a_row_kernel_has_results_for_elements_and_for_rows():
    made = program("input x : f32[37, 50]\nm = max(x, axis=1, keepdims=True)\ny = exp(x - m)\noutput y, m")
    assert len(fires("rows kept on chip", made)["layers"]) == 1


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("function", ["softmax", "layer_norm"])
def test_rows_of_halves_are_widened_in_their_kernel(function, dtype):
    assert len(agrees_with_ref(source(f"input x : {dtype}[9, 50]; y = {function}(x)"))["layers"]) == 1


@pytest.mark.parametrize(("rows", "layers"), [(4, 1), (500, 2)])
def test_costly_arithmetic_on_many_rows_results_fills_the_lanes(rows, layers):
    made = source(f"input x : f32[{rows}, 20]; y = log(sum(exp(x), axis=1)) + 1")
    assert len(fires("rows kept on chip", made)["layers"]) == layers
    assert cycles(made) < cycles(made, opt=0)


# ---- Float products ----


@pytest.mark.parametrize(
    ("shape", "types"),
    [((64, 64, 64), FLOATS), ((100, 70, 48), FLOATS), ((128, 256, 128), ("bf16", "i8")), ((8, 200, 512), FLOATS)],
)
def test_a_product_keeps_the_lanes_busy(shape, types):
    assert cycles(matmul(*shape, types=types)) <= 1.08 * np.prod(shape) / 16 + 1500


def test_a_convolution_keeps_the_lanes_busy():
    made = source("input x : f32[1, 16, 28, 28]; input w : f32[32, 16, 3, 3]; y = relu(conv2d(x, w, pad=1))")
    estimate = made.compile("tpu").estimate()
    assert estimate["macs"] == 28 * 28 * 32 * 16 * 9 and estimate["predicted_cycles"][0] <= 1.08 * estimate["macs"] / 16


@pytest.mark.parametrize("filters", [12, 24])
def test_a_grouped_convolution_is_one_product_of_an_input_that_the_host_pads(filters):
    made = source(f"input x : f16[2, 12, 9, 20]; input w : f32[{filters}, 1, 3, 2]; y = conv2d(x, w, pad=1, groups=12)")
    assert [layer["float_product"] for layer in agrees_with_ref(made)["layers"]] == [True]


@pytest.mark.parametrize("shape", [(1, 10_007, 1), (3, 2001, 2), (40, 515, 1)])
def test_a_product_with_few_sums_splits_its_depth(shape):
    rows, depth, columns = shape
    report = fires("split-K", matmul(*shape, "relu(A @ B)", FLOATS))
    assert report["cycles"] <= rows * depth * columns + 2500 and report["macs"] == np.prod(shape)


@pytest.mark.parametrize("hw", [{}, SMALL], ids=["default", "small"])
@pytest.mark.parametrize("wide", ["f32", "f16", "bf16"])
def test_scaled_weights_are_widened_on_chip(wide, hw):
    made = source(
        f"input W : i4[40, 3, 8]; input s : {wide}[40, 3, 1]; input x : {wide}[24, 20]; "
        f"y = reshape(cast(W, {wide}) * s, [40, 24]) @ x"
    )
    assert len(fires("scaled on chip", made, hw=hw)["layers"]) == 1


def test_an_unused_view_of_scaled_weights_needs_nothing():
    scaled = "input W : i8[4, 6]; input s : f32[6]; input x : f32[6]; w = cast(W, f32) * s; unused = transpose(w)"
    assert len(fires("scaled on chip", source(f"{scaled}; y = w @ x"), opt=0)["layers"]) == 1


def test_the_summary_says_what_float_products_cost(here):
    (here / "p.tiny").write_text("input x : f32[32, 32]\ninput q : i8[32, 32]\ny = x @ x\nz = q @ q\noutput y, z")
    report = json.loads(accy_run("p.tiny", "--json").stdout)
    first, second = report["layers"]
    assert (first["float_product"], second["float_product"]) == (True, False)
    assert (share := report["float_product_share"]) == first["cycles"] / report["cycles"]
    assert f"{share:.1%} of the cycles; quantising would move" in accy_run("p.tiny", "--estimate").stdout
    (here / "p.tiny").write_text("input x : f32[32, 32]\ny = exp(x)\noutput y")
    assert "quantising" not in accy_run("p.tiny", "--estimate").stdout


# ---- Byte tables ----


def activated(path, activation, scale, dtype=np.int8):
    s = Sketch(dtype)
    y = s.pair(s.Conv(s.floats(1, 16, 32, 32), s.weights(16, 16, 3, 3)[0], pads=[1] * 4), 0.5, -4)
    return accy.load(s.save(path / "model.onnx", s.quantised(activation(s, y), scale, -100))), s.inputs


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("activation", "scale"),
    [
        (lambda s, x: s.LeakyRelu(x, alpha=0.1), 0.217),
        # These scales make ties, which only the float steps round as onnxruntime does.
        (lambda s, x: s.LeakyRelu(x, alpha=0.1), 0.3),
        (lambda s, x: s.Sigmoid(x), 1 / 255),
        (lambda s, x: s.HardSwish(x), 0.11),
        (lambda s, x: s.Mul(s.Tanh(x), s.Erf(x)), 0.01),
    ],
)
def test_a_function_of_a_byte_has_refs_bits_at_no_extra_cycles(tmp_path, activation, scale, dtype):
    plain = cycles(activated(tmp_path, lambda s, x: x, 0.5, dtype)[0])
    model, inputs = activated(tmp_path, activation, scale, dtype)
    result = model.compile("tpu").measure(inputs)
    np.testing.assert_equal(result.outputs, model.run(inputs, "ref"))
    assert result.report["cycles"] <= 1.02 * plain and result.report["host_ops"] == []


@pytest.mark.parametrize("hw", [{}, SMALL], ids=["default", "small"])
def test_a_kernel_can_have_several_tables(hw):
    made = source(
        "input a : i8[40, 9]; input b : u8[9] in [3, 200]; y = cast(tanh(a / 50) * 100, i8) * cast(log(b) * 40, u8)"
    )
    assert fires("byte table", made, hw=hw)


def test_a_short_integer_function_is_not_worth_a_table():
    assert not fires("byte table", source("input a : i8[64]; y = clip((a * 3) >> 2, -9, 9)"))


# ---- Gathers and windows ----


@pytest.mark.parametrize(
    "statements",
    [
        "input t : f32[300, 50]; input i : i32[700]; y = gather(t, i)",
        "input t : i8[5, 201]; input i : u8[3, 300]; y = gather(t, i, axis=1)",
        "input t : bf16[7, 3, 5]; input x : f32[4, 3]; y = gather(t, argmax(x, axis=1) - 3, axis=1)",
    ],
    ids=["more indices than entries", "single elements", "computed indices"],
)
@pytest.mark.parametrize("hw", [{}, SMALL], ids=["default", "small"])
def test_gathers(statements, hw):
    assert fires("gather", source(statements), hw=hw)


@pytest.mark.parametrize("dtype", ["i8", "f16"])
@pytest.mark.parametrize(
    ("shape", "record"),
    [
        ((2, 3, 5, 4, 6), PoolParams((2, 3, 2), (WindowDim(2, 1, 1), WindowDim(1, 1), WindowDim(2, -1, 0, 2)))),
        ((1, 2, 3, 3, 4, 3), PoolParams((2, 2, 2, 2), (WindowDim(high=1),) * 4)),
        ((1, 2, 70_000), PoolParams((3,), (WindowDim(5000, 2, 2),))),
    ],
)
def test_any_pool(shape, record, dtype):
    result = tiny.MaxPool.infer([accy.i8(shape)], record, accy.i8, ()).shape
    x, y = (f"tensor<{'x'.join(map(str, each))}x{dtype}>" for each in (shape, result))
    text = f'%x = tiny.input {{name = "x"}} : {x}\n%y = tiny.max_pool %x {format_value(record)} : {y}\n'
    agrees_with_ref(program(text + 'tiny.output %y {name = "y"}', "pool.mlir"))
