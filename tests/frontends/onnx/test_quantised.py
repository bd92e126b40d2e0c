"""Quantised ONNX models have onnxruntime's bits, and --check says where they do not."""

import itertools
import sys
from functools import cache

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import accy
from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.runtime.onnx.session import Runtime
from accy.support.diagnostics import CheckError
from examples.resnet_model import quantise, seeded_weights
from tests.frontends.onnx.quantised_models import Sketch
from tests.helpers import accy_run

IDENTICAL = "bit-identical to onnxruntime"
IMAGES = np.random.default_rng(1).normal(size=(4, 1, 3, 32, 32)).astype(np.float32)
VARIANTS = list(itertools.product(("qoperator", "qdq"), (True, False), (True, False)))
either_byte = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    @cache
    def build(form="qoperator", signed=True, per_channel=True):
        path = tmp_path_factory.mktemp("resnet") / "small.onnx"
        return quantise(seeded_weights(), list(IMAGES), path, form, signed, per_channel)

    return build


def verdict(path, inputs, target="ref"):
    model = accy.load(path)
    return model.check(inputs, model.run(inputs, target)).comparisons[1].message


def float_operations(model):
    """The operations that produce or read floats, except for constants and their use as scales."""
    ops = [op for op in model.module.ops if isinstance(op, tiny.TinyOp)]
    computing = [op for op in ops if op.computes and not isinstance(op, tiny.Requant | tiny.Input | tiny.Constant)]
    return [op.name for op in computing if any(spec_of(each).dtype.is_float for each in (*op.operands, op.result))]


@pytest.fixture
def agrees(tmp_path):
    def check(sketch, *outputs, floats=(), target="ref", expected=IDENTICAL):
        path = sketch.save(tmp_path / "model.onnx", *outputs)
        assert expected in verdict(path, sketch.inputs, target)
        assert floats is None or float_operations(accy.load(path)) == list(floats)
        return accy.load(path).run(sketch.inputs, "ref")

    return check


# ---- A whole network ----


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_the_network_is_integer_between_its_ends_and_has_onnxruntimes_bits(network, variant):
    assert float_operations(accy.load(network(*variant))) == ["tiny.quantise", "tiny.dequantise"]
    for image in (IMAGES[0], IMAGES[1] * 2):
        assert verdict(network(*variant), {"input": image}) == IDENTICAL


@pytest.mark.parametrize("target", ["vulkan", "tpu"])
@pytest.mark.parametrize("variant", [VARIANTS[index] for index in (0, 3, 5, 6)], ids=str)
def test_the_network_on_other_targets(network, variant, target):
    assert verdict(network(*variant), {"input": IMAGES[2]}, target) == IDENTICAL


def test_both_forms_give_what_a_default_session_does_for_int8_operators(network):
    (expected,) = onnxruntime.InferenceSession(network()).run(None, {"input": IMAGES[0]})
    for form in ("qoperator", "qdq"):
        assert accy.load(network(form)).run([IMAGES[0]], "ref")["logits"].tobytes() == expected.tobytes()


@pytest.mark.parametrize("form", ["qoperator", "qdq"])
def test_weights_stay_bytes(network, form):
    constants = [op.spec for op in accy.load(network(form, False)).module.ops if isinstance(op, tiny.Constant)]
    assert {str(spec.dtype) for spec in constants if np.prod(spec.shape) > 20} <= {"i8", "u8"}


# ---- Operators ----


@pytest.mark.parametrize("dtype, weights", [(np.int8, np.int8), (np.uint8, np.uint8), (np.uint8, np.int8)])
def test_products_with_zero_points(agrees, dtype, weights):
    s = Sketch(dtype)
    x, a, zero = s.input(s.bytes(2, 4, 7, 6)), s.input(s.bytes(2, 5, 40)), s.zero(-7)
    w, b, w_zero = s.bytes(6, 2, 3, 2, dtype=weights), s.bytes(40, 6, dtype=weights), s.zero(9, weights)
    zeros, bias = s.zero(np.arange(6) - 2, weights), s.random.integers(-9999, 9999, 6, np.int32)
    window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    gemm = s.input(s.bytes(40, 5)), 0.02, zero, b.T, s.scales(6), zeros, bias
    agrees(
        s,
        s.QLinearConv(x, 0.02, zero, w, s.scales(6), w_zero, 0.04, s.zero(5), bias, **window),
        s.ConvInteger(x, w, zero, w_zero, **window),
        s.MatMulInteger(a, b, zero, zeros),
        s.MatMulInteger(a, s.input(s.bytes(2, 40, 3, dtype=weights))),
        s.QLinearMatMul(a, 0.02, zero, b, s.scales(6), zeros, 0.1, s.zero(5)),
        s.QGemm(*gemm, 0.1, s.zero(5), transA=1, transB=1, alpha=0.7),
    )
    agrees(s, s.QGemm(*gemm, transA=1, transB=1), floats=None)


@pytest.mark.parametrize("target", ["ref", "vulkan", "tpu"])
def test_biases_wrap(agrees, target):
    s = Sketch()
    x, w, bias = s.input(s.bytes(1, 8, 4, 4)), s.bytes(2, 8, 3, 3), np.int32([2**31 - 9, -(2**31) + 9])
    y = s.QLinearConv(x, 1e-4, s.zero(-128), w, 1e-4, s.zero(0), 0.25, s.zero(0), bias, pads=[1] * 4)
    z = s.QLinearConv(x, 1e-4, s.zero(0), w, 1e-4, s.zero(0), 0.25, s.zero(0), bias, pads=[1] * 4)
    assert [set(plane.flat) for plane in agrees(s, y, z, target=target)[z][0]] == [{-86, 86}] * 2


@either_byte
def test_add_rounds_as_onnxruntime_does_however_its_operands_broadcast(agrees, dtype):
    s = Sketch(dtype)
    row = np.arange(256).astype(dtype)
    square = np.tile(row, (256, 1))
    pairs = [(square, square.T), (row, row[:, None]), (row[:, None], row), (row[:, None, None], row[:, None])]
    pairs += [each for one in row[::37] for each in ((one, row), (row, one), (one, np.roll(row, 100)[one]))]
    # Many of these sums are all but ties.
    sums = [s.QLinearAdd(s.input(a), 0.03, s.zero(3), s.input(b), 0.07, s.zero(-5), 0.02, s.zero(7)) for a, b in pairs]
    agrees(s, *sums, s.QLinearAdd(s.input(row), 0.03, s.zero(0), row[::-1], 0.07, s.zero(1), 0.05))


@either_byte
@pytest.mark.parametrize("scale, is_integer", [(0.0517, True), (0.06, False)])
def test_mul_and_concat_need_floats_only_for_ties(agrees, dtype, scale, is_integer):
    s = Sketch(dtype)
    row = np.arange(256).astype(dtype)
    a, b = (s.input(row), 0.03, s.zero(3)), (s.input(row[:, None]), 0.01, s.zero(-5))
    for y in (s.QLinearMul(*a, *b, scale, s.zero(7)), s.QLinearConcat(scale, s.zero(7), *a, *a, axis=-1)):
        agrees(s, y, floats=() if is_integer else None)


@either_byte
def test_global_average_pool(agrees, dtype):
    s = Sketch(dtype)
    operands = s.input(s.bytes(2, 30, 7, 7)), 0.03, s.zero(-9), 0.007, s.zero(-30)
    agrees(s, *(s.QLinearGlobalAveragePool(*operands, channels_last=last) for last in (0, 1)))


WINDOWS = [
    {"kernel_shape": [1, 1]},
    {"kernel_shape": [7, 6]},
    {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1},
    {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    {"kernel_shape": [2, 3], "strides": [2, 1], "auto_pad": "SAME_LOWER", "channels_last": 1},
]


@either_byte
@pytest.mark.parametrize("target", ["ref", "tpu"])
def test_average_pools(agrees, dtype, target):
    s = Sketch(dtype)
    operands = s.input(s.bytes(2, 20, 7, 6)), 0.03, s.zero(-9), 0.021713, s.zero(-30)
    agrees(s, *(s.QLinearAveragePool(*operands, **window) for window in WINDOWS), target=target)


def test_an_average_pool_rounds_ties_to_even_and_check_allows_that(agrees):
    s = Sketch()
    grid, x = (0.03, s.zero(3)), s.bytes(1, 8, 400)
    y = s.QLinearAveragePool(s.input(x), *grid, *grid, kernel_shape=[2], strides=[2])
    found = agrees(s, y, expected="each layer agrees")[y]
    assert (found == np.rint(x.reshape(1, 8, -1, 2).mean(-1) - 3) + 3).all()


@either_byte
@pytest.mark.parametrize("alpha", [0.1, 0.0, -0.3, 1.7])
def test_leaky_relu(agrees, dtype, alpha):
    s = Sketch(dtype)
    y = s.QLinearLeakyRelu(s.input(np.arange(256).astype(dtype)), 0.03, s.zero(9), 0.0217, s.zero(-90), alpha=alpha)
    agrees(s, y, floats=() if alpha > 0 else None, target="tpu")


@either_byte
def test_operators_that_need_floats_or_bools(agrees, dtype):
    s = Sketch(dtype)
    x, chances = (s.input(s.bytes(50, 4, 6)), 0.05, s.zero(9)), (1 / 255, s.zero(-128))
    other = s.input(s.bytes(6)), 0.0713, s.zero(0)
    agrees(s, s.QLinearWhere(s.input(s.bytes(50, 4, 6) % 2 == 0), *x, *other, 0.0713, s.zero(0)))
    softmaxes = (s.QLinearSoftmax(*x, *chances, axis=1, opset=opset) for opset in (11, 13))
    agrees(s, s.QLinearSigmoid(*x, *chances), *softmaxes, floats=None, expected="onnxruntime")


@either_byte
@pytest.mark.parametrize("target", ["ref", "vulkan", "tpu"])
def test_quantising_and_dequantising(agrees, dtype, target):
    s = Sketch(dtype)
    x, q = s.input(np.arange(-300, 300, dtype=np.float32).reshape(4, 150) / 200), s.input(s.bytes(4, 150))
    grids = [
        ((0.01, s.zero(5)), {}),
        ((s.input(np.float32(0.01)), s.input(s.zero(5))), {}),
        ((s.scales(4), s.zero([1, 2, 3, 4])), {"axis": -2}),
        ((s.scales((4, 3)), s.bytes(4, 3)), {"block_size": 64}),
    ]
    outputs = [
        operator(source, *grid, **layout)
        for grid, layout in grids
        for operator, source in ((s.QuantizeLinear, x), (s.DequantizeLinear, q))
    ]
    outputs += [s.QuantizeLinear(x, 0.01), s.DequantizeLinear(s.input(np.int32([2**31 - 1, -77])), 0.3)]
    for source in (x, s.Abs(x), s.input(np.zeros(3, np.float32))):
        outputs += s.DynamicQuantizeLinear(source, outputs=3)
    agrees(s, *outputs, floats=None, target=target)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int16, np.uint16])
def test_constants_of_other_widths_dequantise(agrees, dtype):
    s = Sketch()
    agrees(s, s.DequantizeLinear(np.arange(8).astype(dtype), 0.3, np.array(5).astype(dtype)))


def test_scales_at_run_time(agrees):
    s = Sketch(np.uint8)
    x, *grid = s.DynamicQuantizeLinear(s.input(IMAGES[0]), outputs=3)
    agrees(s, s.QLinearConv(x, *grid, s.bytes(4, 3, 3, 3), 0.01, s.zero(2), 0.1, s.zero(0)), floats=None)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda s, x: s.QuantizeLinear(s.floats(3), 0.1, np.int32(0)), "only integers of 4, 8 and 16 bits"),
        (lambda s, x: s.DequantizeLinear(x, s.scales(5), axis=1), "cannot broadcast .* along axis 1"),
        (lambda s, x: s.MatMulInteger(x, s.bytes(3, 3), np.uint8(1)), "one type|zero point"),
        (lambda s, x: s.QLinearAdd(x, s.scales(3), None, x, 0.1, None, 0.1), "one scale"),
        (lambda s, x: s.QLinearAdd(x, 0.0, None, x, 0.1, None, 0.1), "positive"),
        (lambda s, x: s.QLinearConcat(0.1, s.zero(0), x, 0.1, s.zero(0), axis="last"), "'axis' to be of type INT"),
        (lambda s, x: s.QLinearAveragePool(x, 0.1, None, 0.1, kernel_shape=2), "'kernel_shape' to be of type INTS"),
        (lambda s, x: s.quantised(s.MatMul(s.floats(3, 3), s.floats(3, 3), odd=1)), "'odd'"),
    ],
)
def test_refusals(tmp_path, make, message):
    s = Sketch()
    with pytest.raises(accy.Error, match=message):
        accy.load(s.save(tmp_path / "model.onnx", make(s, s.input(s.bytes(2, 3)))))


# ---- QDQ patterns ----


def convolution(s, bias_factor=1.0):
    w, scales = s.weights(6, 4, 3, 3)
    bias = s.random.integers(-9999, 9999, 6, np.int32)
    bias = s.DequantizeLinear(bias, scales * np.float32(0.05 * bias_factor), axis=0)
    return s.Conv(s.floats(1, 4, 9, 9), w, bias, pads=[1] * 4)


def moved(s):
    x = s.pair(s.MaxPool(s.floats(1, 4, 8, 8), kernel_shape=[2, 2]))
    x = s.pair(s.Pad(s.Relu(s.Transpose(x, perm=[0, 2, 3, 1])), [0, 1, 0, 0, 0, 0, 2, 0]))
    x = s.pair(s.Pad(s.Squeeze(s.Slice(x, [1], [6], [1]), [0]), [1, 0, 0, 0, 0, 0], 0.77))
    return s.Flatten(s.Reshape(s.Concat(x, x, axis=1), s.Shape(s.Concat(x, x, axis=1))))


def float_weights(s):
    grid = s.scales(6), s.zero(np.zeros(6), np.int8)
    w = s.QuantizeLinear(s.Identity(s.random.normal(0, 0.4, (6, 20)).astype(np.float32)), *grid, axis=0)
    bias = s.random.normal(size=6).astype(np.float32)
    return s.Gemm(s.floats(9, 20), s.DequantizeLinear(w, *grid, axis=0), bias, transB=1)


def reshaped_weights(s):
    return s.Conv(s.floats(1, 4, 5, 5), s.Unsqueeze(s.weights(6, 4)[0], [2, 3]))


def rearranged_weights(s):
    joined = s.Concat(s.weights(3, 20)[0], s.DequantizeLinear(s.bytes(4, 20, dtype=np.int8), 0.007), axis=0)
    padded = s.Pad(s.Slice(joined, [6, 0], [0, 18], [0, 1], [-2, 1]), [1, 0, 0, 2])
    return s.MatMul(s.floats(9, 20), s.Transpose(s.Gather(padded, [3, 0, 1, 1, 2])))


def shared(s):
    q = s.quantised(convolution(s), 0.3)
    x, twin = (s.DequantizeLinear(q, 0.3, s.zero(3)) for _ in range(2))
    return s.Add(s.pair(s.Add(x, twin), 0.47), x)


def split(s):
    first, _, last = s.Split(s.floats(2, 9, 5), [2, 3, 4], axis=1, outputs=3)
    return s.Concat(s.pair(last), first, axis=1)


PATTERNS = {
    "conv": convolution,
    "near bias scale": lambda s: convolution(s, 1.005),
    "other bias scale": lambda s: convolution(s, 3.0),
    "gemm with another bias scale": lambda s: s.Gemm(
        s.floats(9, 20), s.weights(20, 6, axis=1)[0], s.DequantizeLinear(np.arange(6, dtype=np.int32) * 300, 0.01)
    ),
    "float weights": float_weights,
    "reshaped weights": reshaped_weights,
    "rearranged weights": rearranged_weights,
    "gemm with beta": lambda s: s.Gemm(s.floats(3, 4), s.weights(4, 4, axis=1)[0], s.scales(4, 9), beta=0.5),
    "transposed conv": lambda s: s.ConvTranspose(
        s.floats(1, 4, 5, 5), s.weights(4, 3, 2, 2, axis=1)[0], strides=[2, 2]
    ),
    "overhanging windows": lambda s: s.AveragePool(
        s.floats(1, 4, 7, 7, scale=0.53), kernel_shape=[3, 2], strides=[3, 2], ceil_mode=1, count_include_pad=1
    ),
    "matmul": lambda s: s.MatMul(s.floats(2, 9, 20), s.weights(20, 6, axis=1)[0]),
    "transposed weights": lambda s: s.MatMul(s.floats(9, 20), s.Transpose(s.weights(6, 20)[0])),
    "two activations": lambda s: s.MatMul(s.floats(9, 2), s.floats(2, 9)),
    "dense": lambda s: s.Add(s.MatMul(s.floats(9, 20), s.weights(20, 6, axis=1)[0]), s.scales(6, 3)),
    "pool": lambda s: s.GlobalAveragePool(s.floats(1, 40, 3, 3, scale=0.53)),
    "windows": lambda s: s.AveragePool(s.floats(1, 4, 7, 7, scale=0.53), kernel_shape=[3, 2]),
    "mean": lambda s: s.ReduceMean(s.floats(1, 40, 3, 3, scale=0.53), [-1, -2], keepdims=0),
    "leaky": lambda s: s.LeakyRelu(s.floats(300, scale=0.53), alpha=0.2),
    "maxima": lambda s: s.ReduceMin(s.ReduceMax(s.GlobalMaxPool(s.floats(9, 4, 2, 2)), [0]), [2]),
    "repeats": lambda s: s.Tile(
        s.Dropout(s.Resize(s.floats(1, 4, 3, 3), None, np.float32([1, 1, 2, 3]))), [2, 1, 1, 1]
    ),
    "split": split,
    "data movement": moved,
    "shared": shared,
    "pairs in a row": lambda s: s.pair(s.pair(s.floats(300), 0.0713, -4), 0.0713, -4),
    "concat": lambda s: s.Concat(s.floats(200), s.floats(200, scale=0.11), axis=0),
}


@either_byte
@pytest.mark.parametrize("name", PATTERNS)
def test_patterns_fuse(agrees, dtype, name):
    s = Sketch(dtype)
    agrees(s, s.quantised(PATTERNS[name](s), 0.3137, -2))


@pytest.mark.parametrize("name", ["windows", "mean", "leaky", "maxima", "repeats", "split", "reshaped weights"])
def test_patterns_on_the_core(agrees, name):
    s = Sketch()
    agrees(s, s.quantised(PATTERNS[name](s), 0.3137, -2), target="tpu")


@pytest.mark.parametrize("target", ["ref", "tpu"])
def test_dead_channels_give_their_biases(agrees, target):
    """At the scale that quantisers give a channel of zeros, a bias of 4 would be 2^32 steps."""
    s = Sketch()
    w = s.bytes(3, 2, 3, 3) * np.int8([1, 0, 0]).reshape(3, 1, 1, 1)
    w = s.DequantizeLinear(w, np.float32([0.01, 2**-23, 2**-23]), axis=0)
    y = s.quantised(s.Conv(s.floats(1, 2, 5, 5, scale=0.008), w, np.float32([0.5, 4, -3])), 0.05, 0)
    assert [set(plane.flat) for plane in agrees(s, y, target=target)[y][0, 1:]] == [{80}, {-60}]


@pytest.mark.parametrize("dilation", [1, 2])
def test_only_a_dilated_average_pool_stays_float(tmp_path, dilation):
    s = Sketch()
    y = s.quantised(s.AveragePool(s.floats(1, 2, 9), kernel_shape=[2], dilations=[dilation]))
    assert bool(float_operations(accy.load(s.save(tmp_path / "model.onnx", y)))) == (dilation > 1)


def test_an_input_is_quantised_once_and_under_its_nodes_name(tmp_path):
    s = Sketch()
    x, grid = s.input(IMAGES[0]), (0.05, s.zero(3))
    sides = [s.DequantizeLinear(s.QuantizeLinear(s.Flatten(x), *grid, name=name), *grid) for name in "ab"]
    direct = s.QuantizeLinear(x, *grid)
    path = s.save(tmp_path / "model.onnx", s.quantised(s.Add(*sides), 0.11), direct)
    assert accy.load(path).compile("tpu").measure(s.inputs).report["host_ops"] == ["a"]


@pytest.mark.parametrize("zero", [-128, 0])
def test_activations_fuse(agrees, zero):
    s = Sketch()
    activations = s.Relu(convolution(s)), s.Clip(convolution(s), 0.0, 6.0), s.Clip(convolution(s), None, 1.0)
    agrees(s, *(s.quantised(each, 0.11, zero) for each in activations), expected="onnxruntime")


def test_only_the_ends_are_floats_where_layout_operators_lie_outside_them(agrees):
    s = Sketch()
    x = s.pair(s.MaxPool(s.input(IMAGES[0]), kernel_shape=[2, 2]))
    agrees(s, s.Flatten(s.Relu(x)), floats=["tiny.quantise", "tiny.dequantise"])


def test_what_does_not_fuse_stays_float(agrees, tmp_path):
    s = Sketch()
    y = convolution(s)
    by_input_channel = s.Conv(s.floats(1, 4, 5, 5), s.weights(4, 4, 1, 1, axis=1)[0])
    with_alpha = s.Gemm(s.floats(3, 4), s.weights(4, 4, axis=1)[0], s.scales(4, 9), alpha=0.5)
    blended = s.Resize(s.floats(1, 2, 5, 5), None, np.float32([1, 1, 2, 2]), mode="linear")
    others = s.Sigmoid(s.floats(99)), s.Add(s.floats(99), 0.3), by_input_channel, with_alpha, blended
    outputs = [y, *(s.quantised(each, 0.11) for each in (y, *others))]
    for target in ("ref", "tpu"):
        agrees(s, *outputs, floats=None, expected="onnxruntime", target=target)
    assert sum(isinstance(op, tiny.Requant) for op in accy.load(tmp_path / "model.onnx").module.ops) == 0


# ---- --check ----


@pytest.fixture
def planted(monkeypatch):
    """One element of each residual sum of the second stage is off by 40."""
    evaluate = tiny.RequantAdd.evaluate

    def faulty(self, *operands):
        result = evaluate(self, *operands).copy()
        if result.shape == (1, 20, 4, 4):
            result[0, 3, 1, 2] += 40 if result[0, 3, 1, 2] < 0 else -40
        return result

    monkeypatch.setattr(tiny.RequantAdd, "evaluate", faulty)


def test_check_reports_both_comparisons(network):
    result = accy_run(network("qdq"), "--target", "ref", "--seed", 1, "--check")
    assert result.exit_code == 0 and "bit-identical to ref" in result.stdout and IDENTICAL in result.stdout


@pytest.mark.parametrize(
    "form, layer", [("qoperator", "com.microsoft.QLinearAdd 'layer2.0.add_quant'"), ("qdq", "Add 'layer2.0.add'")]
)
def test_check_names_the_first_layer_that_differs(network, planted, here, form, layer):
    np.save("image.npy", IMAGES[0])
    result = accy_run(network(form), "--target", "ref", "--input", "input=image.npy", "--check")
    assert result.exit_code == 3
    assert f"the first layer that differs from onnxruntime is {layer}" in result.stderr
    assert "1 of 320 elements differ; the worst is at [0, 3, 1, 2]" in result.stderr


def test_check_allows_floats_a_tolerance_and_no_more(tmp_path, monkeypatch):
    s = Sketch()
    y = s.Sqrt(s.Exp(s.Tanh(s.input(IMAGES[0])), name="exp"))
    path, evaluate = s.save(tmp_path / "model.onnx", y), tiny.Exp.evaluate
    assert "from onnxruntime, where up to 0.0016 is allowed" in verdict(path, s.inputs)
    monkeypatch.setattr(tiny.Exp, "evaluate", lambda self, x: evaluate(self, x) * 1.01)
    with pytest.raises(CheckError, match="Exp 'exp'"):
        verdict(path, s.inputs)


def test_a_float_that_rounds_the_other_way_is_no_failure(tmp_path):
    s = Sketch()
    # onnxruntime leaves this Relu, and so the product, in floats. Half of the sums are ties.
    y = s.pair(s.Relu(s.MatMul(s.floats(99, 2, scale=0.1), s.floats(2, 99, scale=0.1))), 0.02 * 11, 0)
    assert "each layer agrees" in verdict(s.save(tmp_path / "model.onnx", y), s.inputs)


def test_a_fault_that_writing_the_layers_out_hides_still_fails(network):
    model, inputs = accy.load(network()), {"input": IMAGES[0]}
    with pytest.raises(CheckError, match="differs from onnxruntime"):
        model.check(inputs, {"logits": model.run(inputs, "ref")["logits"] + 1e-5})


def test_products_of_mixed_signs_reach_onnxruntime_unsigned(tmp_path):
    s = Sketch(np.uint8)
    x = s.input(np.full((2, 64), 255, np.uint8))
    y = s.MatMulInteger(x, s.input(np.full((64, 2), 127, np.int8)))
    runtime = Runtime(accy.load(s.save(tmp_path / "model.onnx", y)).graph, {})
    weights = runtime.model.graph.node[-1].input[1]
    outputs = runtime.run(s.inputs, [weights])
    assert outputs[weights].dtype == np.uint8 and (outputs[y] == 255 * 127 * 64).all()


def test_check_says_when_onnxruntime_is_missing(network, monkeypatch):
    path = network()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = accy_run(path, "--target", "ref", "--seed", 1, "--check")
    assert result.exit_code == 0 and "onnxruntime is not installed" in result.stderr


def test_check_says_when_onnxruntime_cannot_run_the_model(tmp_path):
    s = Sketch()
    y = s.QLinearMatMul(s.input(s.bytes(2, 2)), 0.1, s.zero(0), s.bytes(2, 2), 0.1, s.zero(0), 9.0, np.uint8(0))
    result = accy_run(s.save(tmp_path / "model.onnx", y), "--target", "ref", "--seed", 1, "--check")
    assert result.exit_code == 0 and "onnxruntime cannot run this model" in result.stderr
