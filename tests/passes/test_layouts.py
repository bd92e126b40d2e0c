"""Layout operations on images: those that must cost the TPU nothing, and those that must stay copies."""

import re

import numpy as np
import pytest
from xdsl.context import Context

import accy
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.lower import LowerToTpu
from tests.frontends.onnx.quantised_models import Sketch
from tests.helpers import SMALL, agrees_with_ref, program

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
IMAGE = "input x : i8[1, 16, 6, 6]"
CONV = "requant(conv2d({}, <16, 16, 3, 3>, pad=1), 0.002, i8)".format


def source(statements):
    """A program in which `<2, 3>` stands for a random i8 constant of that shape."""
    random, constants = np.random.default_rng(0), []

    def constant(match):
        values = random.integers(-128, 128, [*map(int, match[1].split(","))])
        constants.append(f"const w{len(constants)} : i8[{match[1]}] = {values.tolist()}\n")
        return f"w{len(constants) - 1}"

    body = re.sub(r"<([\d, ]+)>", constant, statements.replace("; ", "\n"))
    return program("".join(constants) + body + "\noutput y")


def run(statements, **settings):
    """Checks a run on the RTL, at -O1 so that each kernel is a layer. Returns how many there are, and the rewrites."""
    with counting_rewrites() as counts:
        report = agrees_with_ref(source(statements), opt=1, **settings)
    return len(report["layers"]), {name.partition(": ")[2] for name, count in counts.items() if count}


def nhwc_conv(x, filters, channels):
    return f"transpose(conv2d(transpose({x}, {TO_NCHW}), <{filters}, {channels}, 3, 3>, pad=1), {TO_NHWC})"


def shuffled(x, groups, channels=32):
    split = f"reshape({x}, [1, {groups}, {channels // groups}, 6, 6])"
    return f"reshape(transpose({split}, [0, 2, 1, 3, 4]), [1, {channels}, 6, 6])"


WIDE = f"{IMAGE}; a = requant(conv2d(x, <32, 16, 1, 1>), 0.004, i8)"
FREE = {
    "a shuffle": (f"{WIDE}; y = conv2d({shuffled('a', 4)}, <16, 32, 3, 3>)", 2, "shuffle into weights"),
    "an NHWC shuffle": (
        f"input x : i8[1, 6, 6, 16]; a = requant({nhwc_conv('x', 32, 16)}, 0.002, i8); "
        "b = reshape(transpose(reshape(a, [1, 6, 6, 4, 8]), [0, 1, 2, 4, 3]), [1, 6, 6, 32]); "
        f"y = {nhwc_conv('b', 16, 32)}",
        2,
        "shuffle into weights",
    ),
    "upsampling by gathers": (
        f"{IMAGE}; const twice : i32[12] = {sorted([*range(6)] * 2)}; "
        f"y = gather(gather({CONV('x')}, twice, axis=2), twice, axis=3)",
        1,
        "gather to upsampling",
    ),
    "a flatten at an output": (f"{WIDE}; y = reshape(a, [1, 1152])", 1, "reshape left to the output"),
    "depth-to-space at an output": (
        f"{WIDE}; y = reshape(transpose(reshape(a, [1, 8, 2, 2, 6, 6]), [0, 1, 4, 2, 5, 3]), [1, 8, 12, 12])",
        1,
        "reshape left to the output",
    ),
    "epilogues between transposes": (
        f"input x : i8[2, 6, 7, 16]; a = requant(relu({nhwc_conv('x', 16, 16)} + <16>), 0.002, i8); "
        f"y = requant({nhwc_conv('a', 16, 16)} + x + a, 0.002, i8)",
        2,
        "epilogue hoisted",
    ),
    "an NHWC flatten": (
        f"input x : i8[2, 3, 3, 16]; a = requant({nhwc_conv('x', 24, 16)}, 0.002, i8); "
        "y = reshape(a, [2, 216]) @ <216, 10>",
        2,
        "epilogue hoisted",
    ),
    "an NCHW flatten": (
        f"{IMAGE}; y = relu(reshape({CONV('x')}, [1, 576])) @ <576, 10>",
        2,
        "flatten into weights",
    ),
    "a flatten whose weights are an input": (
        f"{IMAGE}; input w : i8[576, 10]; y = reshape({CONV('x')}, [1, 576]) @ w",
        2,
        "flatten into weights",
    ),
    "a pad before a convolution": (
        f"{IMAGE}; y = conv2d(pad({CONV('x')}, [[0, 0], [0, 0], [0, 1], [2, 1]], value=-7), <16, 16, 3, 3>, stride=2)",
        2,
        "into a convolution",
    ),
    "an NHWC pad": (
        f"input x : i8[1, 5, 6, 16]; y = {nhwc_conv('pad(x, [[0, 0], [2, 0], [0, 1], [0, 0]])', 16, 16)}",
        1,
        "transposed",
    ),
    "a pad before a pool": (
        f"{IMAGE}; y = maxpool2d(pad(relu({CONV('x')}), [[0, 0], [0, 0], [1, 1], [1, 0]]), 3, stride=2)",
        2,
        "into a pool",
    ),
    "a concat of branches": (
        f"{IMAGE}; a = {CONV('x')}; b = requant(conv2d(x, <5, 16, 1, 1>), 0.004, i8); "
        "y = conv2d(concat([b, a, maxpool2d(a, 3, stride=1, pad=1)], axis=1), <16, 37, 1, 1>)",
        4,
        "stored in place",
    ),
    "an activation after a concat": (
        f"{IMAGE}; a = concat([{CONV('x')}, maxpool2d(x, 3, stride=1, pad=1)], axis=1) * reshape(<32>, [32, 1, 1]); "
        "y = maximum(requant(a, 0.01, i8), requant(a, 0.002, i8))",
        2,
        "epilogue hoisted above a concat",
    ),
    "a concat of inputs": (
        f"{IMAGE}; input z : i8[1, 6, 6, 5]; a = concat([transpose(z, {TO_NCHW}), x], axis=1); y = maxpool2d(a, 2)",
        1,
        "input written into a concat",
    ),
    "a dense block": (
        f"{IMAGE}; a = {CONV('x')}; b = {CONV('a')}; "
        "c = requant(conv2d(concat([a, b], axis=1), <16, 32, 3, 3>, pad=1), 0.002, i8); y = concat([a, b, c], axis=1)",
        3,
        "concat extended",
    ),
    "a split": (
        f"{IMAGE}; a = requant(conv2d(x, <32, 16, 1, 1>), 0.004, i8); y = {CONV('a[:, 16:]')} + a[:, :16]",
        2,
        None,
    ),
    "a pad of the channels": (
        f"{IMAGE}; y = pad({CONV('x')}, [[0, 0], [0, 16], [0, 0], [0, 0]])",
        2,
        "stored in place",
    ),
}


@pytest.mark.parametrize("name", FREE)
def test_a_layout_operation_takes_no_layer(name):
    statements, layers, rewrite = FREE[name]
    count, fired = run(statements)
    assert count == layers and (rewrite is None or rewrite in fired)


@pytest.mark.parametrize("name", ["a concat of branches", "a dense block", "an NCHW flatten"])
def test_layouts_on_a_small_core(name):
    assert FREE[name][2] in run(FREE[name][0], hw=SMALL)[1]


PAD = "[[0, 0], [0, 0], [1, 1], [1, 1]]"
KEPT = {
    "a concat of inputs that is an output": (
        f"{IMAGE}; input z : i8[1, 5, 6, 6]; y = concat([z, x], axis=1); p = maxpool2d(y, 2); output p",
        "input written into a concat",
    ),
    "a gather that tiles": (
        f"{IMAGE}; const twice : i32[12] = {[*range(6)] * 2}; y = gather({CONV('x')}, twice, axis=2)",
        "gather to upsampling",
    ),
    "a widening after a concat": (
        f"{IMAGE}; y = concat([{CONV('x')}, {CONV('x')}], axis=1) * 1000",
        "epilogue hoisted above a concat",
    ),
    "a shuffle before groups": (
        f"{WIDE}; y = conv2d({shuffled('a', 4)}, <32, 16, 1, 1>, groups=2)",
        "shuffle into weights",
    ),
    "a permutation of pixels too": (
        f"{WIDE}; b = transpose(reshape(a, [1, 16, 2, 6, 6]), [0, 2, 1, 4, 3]); "
        "y = conv2d(reshape(b, [1, 32, 6, 6]), <4, 32, 1, 1>)",
        "shuffle into weights",
    ),
    "a flatten of two readers": (f"{WIDE}; y = reshape(a, [1152]); z = y + 1; output z", "reshape left to the output"),
    "a small pool": (f"{IMAGE}; y = maxpool2d(x, 3, stride=2)", "one axis at a time"),
    "a pad that differs from the convolution's own": (
        f"{IMAGE}; y = conv2d(pad(x, {PAD}, value=3), <16, 16, 3, 3>, pad=1)",
        "into a convolution",
    ),
    "a pad of a float with ones": (
        f"input x : f32[1, 2, 4, 4]; input w : f32[2, 2, 3, 3]; y = conv2d(pad(x, {PAD}, value=1), w)",
        "into a convolution",
    ),
    "a pad of a convolution's channels": (
        f"{IMAGE}; y = conv2d(pad(x, [[0, 0], [1, 0], [1, 1], [1, 1]]), <4, 17, 3, 3>)",
        "into a convolution",
    ),
    "a pad that can be a window's maximum": (f"{IMAGE}; y = maxpool2d(pad(x, {PAD}), 3)", "into a pool"),
    "a window of only pads": (f"{IMAGE}; y = maxpool2d(pad(relu(x), {PAD}), 1)", "into a pool"),
    "a flatten before a float product": (
        f"{IMAGE}; input w : f32[576, 4]; y = reshape({CONV('x')}, [1, 576]) @ w",
        "flatten into weights",
    ),
    "a concat with a wider type": (
        f"{IMAGE}; input z : i32[1, 1, 6, 6]; y = concat([{CONV('x')}, z], axis=1)",
        "stored in place",
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_layout_operation_stays(name):
    statements, rewrite = KEPT[name]
    assert rewrite not in run(statements)[1]


@pytest.mark.parametrize(
    "permuted",
    [
        shuffled("a", 2),
        shuffled("a", 4),
        "a[:, ::-1]",
        "concat([a[:, 1::2], a[:, ::2]], axis=1)",
        "gather(a, picks, axis=1)",
    ],
    ids=["2 groups", "4 groups", "reversed", "strided", "gathered"],
)
def test_the_array_permutes_channels(permuted):
    picks = f"const picks : i32[32] = {[each * 5 % 32 - 9 for each in range(32)]}"
    statements = f"{WIDE}; {picks}; y = conv2d({permuted}, <32, 1, 3, 3>, groups=32)"
    assert "permutation by the array" in run(statements)[1]


@pytest.mark.parametrize("hw", [{}, SMALL], ids=["on chip", "in memory"])
def test_a_layer_that_extends_the_concat_that_it_reads_does_not_wait_for_itself(hw):
    statements = f"input x : i8[1, 16, 20, 20]; a = {CONV('x')}; y = maxpool2d(concat([a, {CONV('a')}], axis=1), 2)"
    assert "own writes not awaited" in run(statements, hw=hw)[1]


def run_model(sketch, output, folder):
    with counting_rewrites() as counts:
        report = agrees_with_ref(accy.load(sketch.save(folder / "model.onnx", output)), opt=1)
    return [layer["kind"] for layer in report["layers"]], {name.partition(": ")[2] for name in +counts}


def quantised_conv(sketch, x, channels=16):
    return sketch.pair(sketch.Conv(x, sketch.weights(16, channels, 1, 1)[0]))


def upsampled(sketch, x, factors):
    return sketch.pair(sketch.Resize(x, None, np.array([1, 1, *factors], np.float32)))


@pytest.mark.parametrize(("factors", "copies"), [((2, 2), 0), ((1, 3), 0), ((2, 1), 0), ((3, 2), 1)])
def test_a_convolution_stores_its_result_upsampled(factors, copies, tmp_path):
    sketch = Sketch()
    large = upsampled(sketch, quantised_conv(sketch, sketch.floats(2, 16, 3, 5)), factors)
    kinds, fired = run_model(sketch, quantised_conv(sketch, large), tmp_path)
    assert kinds == ["conv", *["resize"] * copies, "conv"] and ("stored upsampled" in fired) != copies


def test_an_upsampling_is_rescaled_first_and_stored_into_its_concat(tmp_path):
    sketch = Sketch()
    small, skip = (quantised_conv(sketch, sketch.floats(1, 16, side, side)) for side in (4, 8))
    joined = sketch.pair(sketch.Concat(skip, upsampled(sketch, small, (2, 2)), axis=1), scale=0.07)
    kinds, fired = run_model(sketch, quantised_conv(sketch, joined, 32), tmp_path)
    assert kinds == ["conv"] * 3 and {"epilogue hoisted", "stored upsampled", "stored in place"} <= fired


def test_a_resize_gathers_whole_pixels(tmp_path):
    sketch = Sketch()
    large = upsampled(sketch, quantised_conv(sketch, sketch.floats(1, 16, 16, 16)), (1.5, 1.5))
    report = agrees_with_ref(accy.load(sketch.save(tmp_path / "model.onnx", quantised_conv(sketch, large))))
    assert report["cycles"] < 4_000


@pytest.mark.parametrize(
    ("image", "settings", "rewrite"),
    [
        ("i8[2, 20, 9, 8]", "3, stride=1, pad=1", "one axis at a time"),
        ("i8[1, 32, 12, 12]", "13, stride=1, pad=6", "maxima of maxima"),
        ("u8[1, 32, 20, 30]", "[1, 14], stride=[1, 2], pad=[[0, 0], [13, 2]]", "maxima of maxima"),
        ("f32[1, 16, 40, 8]", "[17, 2], stride=1", "maxima of maxima"),
    ],
)
def test_a_wide_pool_is_separated(image, settings, rewrite):
    assert rewrite in run(f"input x : {image}; y = maxpool2d(x, {settings})")[1]


@pytest.mark.parametrize(
    ("statements", "is_one_step"),
    [
        ("input x : i8[40]; input z : i8[40]; y = cast(round(cast(x * z, f32) * 0.025 + 3), i8)", True),
        ("input x : f32[40]; y = cast(round(sqrt(x) * 100), u8)", True),
        ("input x : f32[40]; y = cast(round(sqrt(x) * 100), i8)", False),
    ],
    ids=["a quantised product", "NaN to u8", "NaN to i8"],
)
def test_rounding_and_converting_is_one_step_where_no_nan_can_tell(statements, is_one_step):
    assert ("rounded as it is converted" in run(statements)[1]) == is_one_step


def test_a_long_chain_of_concats_is_one_buffer():
    steps = "; ".join(f"v{n + 1} = concat([v{n}, x + {n + 1000}])" for n in range(400))
    lowered = source(f"input x : i8[16]; v0 = x * 1000; {steps}; y = v400").module.clone()
    LowerToTpu().apply(Context(), lowered)
    assert sum(op.name == "tpu.map" for op in lowered.ops) == 401


@pytest.mark.parametrize("factor", ["3", "<3>"], ids=["a number", "for each channel"])
def test_elementwise_work_on_three_channels_fills_the_lanes(factor):
    scaled = f"input x : u8[1, 40, 40, 3]; a = requant((x - 128) * {factor}, 0.01, i8)"
    report = agrees_with_ref(source(f"{scaled}; y = {nhwc_conv('a', 16, 3)}"))
    assert report["layers"][0]["kind"] == "elementwise" and report["layers"][0]["cycles"] < 40 * 40
