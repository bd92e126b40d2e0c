"""`program.quantize`: how close its results stay to float, what it leaves in floats, and the input that it refuses."""

import numpy as np
import onnx
import pytest

import accy
from accy.dialects import tiny
from accy.passes.quantisation.utils.layers import float_products, layer_name
from examples import resnet_model
from tests.frontends.onnx.texts import saved
from tests.helpers import accy_opt, agrees_with_ref, program

LOWEST = np.finfo(np.float32).min
TYPES = {np.dtype(each.numpy): each for each in accy.DType}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def weights(*shape, seed=1):
    """A matrix that keeps its input's magnitude, or such filters."""
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:] if len(shape) > 2 else shape[0])))


def traced(function, **inputs):
    return accy.program(**{name: TYPES[each.dtype](*each.shape) for name, each in inputs.items()})(function)


def error(found, exact, axis=None):
    """The largest relative error of the vectors along `axis`."""
    return np.max(np.sqrt(np.square(found - exact).sum(axis) / np.square(exact).sum(axis)))


def quantised(source, inputs=None, **options):
    """Calibrates on the one sample, if it is given."""
    samples = inputs and {name: each[None] for name, each in inputs.items()}
    return source.quantize(samples, verbose=False, **options)


def in_floats(small):
    return [layer_name(op) for op in float_products(small.lower("ref"))]


def count(small, kind):
    return sum(isinstance(op, kind) for op in small.module.ops)


def rotations(small):
    return sum(isinstance(op, tiny.Matmul) and op.record.moves_only for op in small.module.ops)


def block(x, mask):
    """A transformer's block, with two query heads to one of keys and values."""
    h = accy.rms_norm(x)
    q = (h @ weights(32, 32)).reshape(-1, 2, 16).transpose(1, 0, 2)
    k, v = ((h @ weights(32, 16, seed=seed))[None] for seed in (2, 3))
    x = x + accy.attention(q, k, v, mask).transpose(1, 0, 2).reshape(x.shape) @ weights(32, 32, seed=4)
    return x + accy.gelu(accy.layer_norm(x) @ weights(32, 24) + normal(24)) @ weights(24, 32)


@pytest.fixture(scope="module")
def transformer():
    inputs = {"x": normal(5, 32), "mask": np.float32([0, 0, 0, -np.inf, 0])}
    return traced(block, **inputs), inputs


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """The float model, its calibration data, and the file that onnxruntime's quantiser makes of both."""
    folder, layers, images = tmp_path_factory.mktemp("resnet"), resnet_model.seeded_weights(), normal(6, 1, 3, 32, 32)
    onnx.save(resnet_model.Network(layers).model(32), folder / "float.onnx")
    return accy.load(folder / "float.onnx"), images, resnet_model.quantise(layers, images, folder / "peer.onnx")


CONVOLUTIONS = """
input x : f32[1, 2, 4, 4]
const v : f32[3, 2, 3, 3] = 0.25
const w : f32[2, 3, 1, 1] = 0.5
first = conv2d(x, v, pad=1)
second = conv2d(relu(first), w)
output second
"""


# ---- Matrix products ----


def test_a_transformer_needs_no_calibration_and_keeps_its_signature(transformer, capsys):
    source, inputs = transformer
    before, small = source.ir(), source.quantize()
    assert (small.parameters, small.outputs, source.ir()) == (source.parameters, source.outputs, before)
    assert error(small(**inputs), source(**inputs), -1) < 0.025
    assert (in_floats(small), small.accuracy, capsys.readouterr().out) == ([], None, "")
    # The three projections share one rotation, and a depth of 24 has none.
    assert rotations(small.verify()) == 3


@pytest.mark.parametrize("depth", [32, 33])
def test_each_row_and_each_channel_has_its_own_scale(depth):
    x = normal(9, depth) * np.float32(10.0 ** np.arange(-12, 15, 3))[:, None]
    gains = np.float32(10.0 ** np.arange(-6, 6))
    source = traced(lambda x: x @ (weights(depth, 12) * gains), x=x)
    assert error(source.quantize()(x) / gains.astype(float), source(x) / gains.astype(float), -1) < 0.025


def test_the_rotation_spreads_an_outlier_and_calibration_drops_one_that_gains_nothing():
    x, w = normal(32, 64), weights(64, 16)
    x[:, 5], w[5] = x[:, 5] * 20, w[5] / 20
    source = traced(lambda x: x @ w, x=x)
    rotated, plain = (quantised(source, {"x": samples}) for samples in (x, np.sign(x)))
    assert (rotations(rotated), rotations(plain)) == (1, 0)
    assert error(rotated(x), source(x)) < error(plain(x), source(x)) * 0.7


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, False])
def test_masked_keys_stay_out_of_every_scale(hidden):
    q, k, v = normal(2, 4, 16), normal(2, 6, 16, seed=1), normal(2, 6, 16, seed=2)
    mask = np.arange(6) < 4 if hidden is False else np.float32([0, 0, 0, 0, hidden, hidden])
    source = traced(lambda q, k, v, mask: accy.attention(q, k, v, mask), q=q, k=k, v=v, mask=mask)
    small, gains = source.quantize(), np.float32([1, 1, 1, 1, 1e12, 1e12])[:, None]
    assert error(found := small(q, k, v, mask), source(q, k, v, mask), -1) < 0.025
    assert (small(q, k * gains, v * gains, mask) == found).all()


def test_flat_attention_over_many_keys_keeps_its_probabilities():
    """Each is 1/1000, which would round to zero if the division came before the quantisation."""
    s, v = normal(2, 1000) / 10, normal(1000, 8) + 1
    source = traced(lambda s, v: accy.softmax(s) @ v, s=s, v=v)
    assert error(source.quantize()(s, v), source(s, v), -1) < 0.003


@pytest.mark.parametrize("depth", [16, 17])
def test_a_row_of_zeros_stays_zero_and_a_nan_stays_in_its_row(depth):
    x = normal(4, depth)
    x[0], x[1, 3], x[2, 3] = 0, np.nan, np.inf
    y = traced(lambda x: x @ weights(depth, 8), x=x).quantize()(x)
    assert not y[0].any() and not np.isfinite(y[1:3]).any() and error(y[3], x[3] @ weights(depth, 8)) < 0.02


def test_sixteen_bit_floats_keep_their_types():
    x, w = normal(4, 16).astype(np.float16), weights(16, 8).astype(np.float16)
    source = traced(lambda x: (x @ w).astype(accy.f16), x=x)
    small = source.quantize()
    assert (small.outputs, in_floats(small)) == (source.outputs, [])
    assert error(small(x).astype(float), source(x).astype(float)) < 0.02


def test_an_embedding_table_and_the_head_that_is_tied_to_it_are_bytes():
    table, ids = normal(600, 32), np.int32([3, 599, 0])

    @accy.program(ids=accy.i32(3))
    def source(ids):
        rows = accy.constant(table)
        return rows.take(ids, 0) @ rows.T

    small = source.quantize()
    large = [op.spec.dtype for op in small.module.ops if isinstance(op, tiny.Constant) and op.spec.elements > 600]
    assert set(large) == {accy.i8} and error(small(ids), source(ids), -1) < 0.02
    with pytest.raises(accy.Error, match="outside"):
        small(np.int32([600, 0, 0]))


def test_a_patch_embedding_needs_no_calibration():
    x = normal(2, 3, 8, 12)
    source = traced(lambda x: accy.conv2d(x, weights(5, 3, 4, 4), stride=4), x=x)
    assert error(source.quantize()(x), source(x)) < 0.02


def test_a_layer_can_be_wide_or_stay_in_floats():
    text = "input x : f32[8, 2]\nconst w : f32[2, 2] = [[0, 0], [1, -2]]\nup_1 = x @ w\nup_2 = x @ w\noutput up_1, up_2"
    source, x = program(text), normal(8, 2) * np.float32([100, 1])

    def errors(**options):
        return [error(found, source(x)["up_1"]) for found in source.quantize(**options)(x).values()]

    (narrow, wide), (_, kept) = errors(wide="up_2"), errors(keep_float=["up_2"])
    assert narrow > 0.05 and wide < narrow / 100 and kept == 0
    assert errors(wide="up_*") == [wide, wide] and in_floats(source.quantize(keep_float="up_2")) == ["up_2"]


def test_the_widest_activations_cannot_overflow_a_deep_product():
    x = np.ones((1, 4096), np.float32)
    source = traced(lambda x: (x @ np.ones((4096, 1), np.float32), x @ x.T), x=x)
    assert np.allclose([*source.quantize(wide="*").verify()(x).values()], 4096, rtol=0.01)


# ---- Convolutions ----


def test_a_resnet_is_as_close_to_float_as_onnxruntimes(resnet):
    source, images, path = resnet
    small, peer = source.quantize({"input": images}, verbose=False), accy.load(path)
    exact, ours, theirs = (np.array([each(image) for image in images]) for each in (source, small, peer))
    assert error(ours, exact) <= error(theirs, exact) and in_floats(small) == []
    assert small.accuracy.outputs["logits"].relative_error == pytest.approx(error(ours, exact), rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_input_normalisation_and_a_batch_norm_are_folded_in(dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 7, 7, 3)).astype(dtype)
    mean, deviation = np.float32([[[0.485]], [[0.456]], [[0.406]]]), np.float32([[[0.229]], [[0.224]], [[0.225]]])

    def network(x):
        x = (x.astype(accy.f32).transpose(0, 3, 1, 2) / 255 - mean) / deviation
        x = (accy.conv2d(x, weights(8, 3, 3, 3), pad=1) - normal(8, 1, 1)) / 1.3 * normal(8, 1, 1, seed=2) + 0.5
        return accy.conv2d(accy.relu(x), weights(4, 8, 3, 3))

    small = quantised(source := traced(network, x=pixels), {"x": pixels})
    assert error(small(pixels), source(pixels)) < 0.02
    # The one multiplication that is left scales the last accumulator.
    floats = [
        op for op in small.module.ops if isinstance(op, tiny.Add | tiny.Sub | tiny.Div) and op.spec.dtype.is_float
    ]
    assert floats == [] and count(small, tiny.Requant) == 1


def test_a_filters_rounding_errors_cancel_on_a_flat_image():
    x, w = np.ones((1, 1, 7, 7), np.float32), np.full((1, 1, 7, 7), 10.4, np.float32)
    w[0, 0, 0, 0] = 127
    source = traced(lambda x: accy.conv2d(x, w), x=x)
    assert quantised(source, {"x": x})(x).item() == pytest.approx(w.sum(), abs=0.5)


@pytest.mark.parametrize("option", ["wide", "keep_float"])
def test_a_wider_layer_is_spared_the_rounding_of_an_input_that_it_shares(here, option):
    x, a, b = normal(1, 3, 4, 4), weights(8, 3, 1, 1), weights(4, 8, 1, 1)
    a[0], b[:, 0] = 100 * a[0], 0
    np.savez("w.npz", a=a, b=b)
    text = """input x : f32[1, 3, 4, 4]
        const a : f32[8, 3, 1, 1] = load("w.npz")
        const b : f32[4, 8, 1, 1] = load("w.npz")
        h = relu(conv2d(x, a))
        kept = conv2d(h, b)
        other = conv2d(h, -b)
        output kept, other"""
    source = program(text)
    found, exact = quantised(source, {"x": x}, **{option: "kept"})(x), source(x)
    assert error(found["kept"], exact["kept"]) < 0.02 < 0.1 < error(found["other"], exact["other"])


def test_a_layers_error_includes_the_rounding_before_an_activation():
    x, a, b, bias = normal(1, 3, 6, 6), weights(8, 3, 3, 3), weights(4, 8, 1, 1), np.zeros((8, 1, 1), np.float32)
    bias[0] = -80
    source = traced(lambda x: accy.conv2d((h := accy.conv2d(x, a) + bias) * accy.sigmoid(h), b), x=x)
    accuracy = quantised(source, {"x": x}).accuracy
    assert max(accuracy.layers.values()) == pytest.approx(accuracy.outputs["out"].relative_error, rel=0.2)
    assert max(accuracy.layers.values()) > 0.05


def test_a_float_pool_is_no_float_product(tmp_path):
    graph = "(float[1, 16, 8, 8] x) => (float[] y) { y = AveragePool <kernel_shape = [2, 2]> (x) }"
    assert accy.load(saved(tmp_path, graph)).compile("tpu").estimate()["float_product_share"] == 0


def test_a_dead_filter_gives_its_bias():
    x, w, bias = normal(1, 4, 5, 5), weights(4, 4, 3, 3), np.float32([0, 2, 0.5, 0])[:, None, None]
    w[1:3] *= np.float32([0, 1e-30])[:, None, None, None]
    source = traced(lambda x: accy.conv2d(accy.conv2d(x, w) + bias, weights(4, 4, 1, 1)), x=x)
    assert error(quantised(source, {"x": x})(x), source(x)) < 0.02


def test_ranges_come_from_every_sample():
    samples = normal(40, 1, 2, 4, 4)
    samples[-1] *= 20
    source = program(CONVOLUTIONS)
    small = source.quantize({"x": samples, "labels": np.arange(7)}, verbose=False)
    assert error(small(samples[-1]), source(samples[-1])) < 0.03


def test_calibration_prints_the_outputs_errors_and_the_worst_layer_first(capsys):
    text = "input x : f32[8, 2]\nconst v : f32[2, 2] = [[1, 1], [1, 1]]\nconst w : f32[2, 2] = [[0, 0], [1, -2]]\n"
    source = program(text + "good = x @ v\nbad = x @ w\noutput good, bad")
    accuracy = source.quantize([normal(3, 8, 2) * np.float32([100, 1])]).accuracy
    assert list(accuracy.layers) == ["bad", "good"] and accuracy.samples == 3
    assert accuracy.layers["bad"] == pytest.approx(accuracy.outputs["bad"].relative_error, rel=1e-3)
    assert accuracy.outputs["bad"].least_cosine < accuracy.outputs["bad"].cosine < accuracy.outputs["good"].cosine
    assert capsys.readouterr().out == f"{accuracy}\n"


# ---- An ordinary program ----


@pytest.mark.parametrize("target", ["tpu", "vulkan"])
def test_targets_agree_with_ref(transformer, resnet, target):
    for small in (transformer[0].quantize(), resnet[0].quantize({"input": resnet[1]}, verbose=False)):
        report = agrees_with_ref(small, target=target)
        assert target != "tpu" or report["float_product_share"] == 0


def test_a_rotation_has_its_own_kind_and_counts_for_no_multiply_adds():
    estimate = traced(lambda x: x @ weights(32, 8), x=normal(4, 32)).quantize().compile("tpu").estimate()
    macs = {layer["kind"]: layer["macs"] for layer in estimate["layers"]}
    assert (macs["rotation"], macs["matmul"], estimate["macs"]) == (0, 4 * 32 * 8, 4 * 32 * 8)


def test_it_survives_a_file_and_text(transformer, tmp_path):
    source, inputs = transformer
    (small := source.quantize()).compile("ref").artifact.save(tmp_path / "small.accy")
    for again in (accy.load(tmp_path / "small.accy"), program(small.ir(), "small.mlir")):
        assert (again(**inputs) == small(**inputs)).all()


def test_the_pass_gives_what_the_method_does(here):
    (here / "p.tiny").write_text(CONVOLUTIONS)
    np.savez("data.npz", x=(samples := normal(3, 1, 2, 4, 4)))
    printed = accy_opt("p.tiny", "-p", 'quantize{calibration="data.npz" wide="second"}').stdout
    small = program(CONVOLUTIONS).quantize({"x": samples}, wide="second", verbose=False)
    assert (program(printed, "p.mlir")(samples[0]) == small(samples[0])).all()


def test_calibration_data_settles_a_models_symbolic_dimensions(tmp_path):
    head = '<ir_version: 10, opset_import: ["" : 21]> model (float[n, 2] x) => (float[n, 1] y)'
    onnx.save(onnx.parser.parse_model(head + "<float[2, 1] w = {1, 2}> { y = MatMul(x, w) }"), tmp_path / "m.onnx")
    model = accy.load(tmp_path / "m.onnx")
    assert model.quantize({"x": normal(3, 5, 2)}, verbose=False).outputs == {"y": accy.f32(5, 1)}
    with pytest.raises(accy.Error, match="'n'"):
        model.quantize()


# ---- Bad input ----

SAMPLES = normal(3, 1, 2, 4, 4)


def spoiled(number):
    samples = SAMPLES.copy()
    samples[1, 0, 1, 2, 3] = number
    return samples


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, r"'first' needs calibration data(?s:.*)'x' of shape \[N, 1, 2, 4, 4\]"),
        ({"images": SAMPLES}, r"no samples of the input 'x'(?s:.*)it holds: images"),
        ({}, "no samples of the input 'x'"),
        ({"x": SAMPLES[:0]}, "no samples of the input 'x'"),
        ({"x": []}, "no samples of the input 'x'"),
        ({"x": SAMPLES[0]}, r"has shape \[1, 2, 4, 4\], but needs \[N, 1, 2, 4, 4\]"),
        ({"x": [SAMPLES[0], SAMPLES]}, "is not an array"),
        ({"x": SAMPLES.astype(str)}, "not real numbers"),
        ("data.npz", "a mapping from names to arrays"),
        ({"x": spoiled(np.nan)}, r"sample 1 of 'x' has a NaN at \[0, 1, 2, 3\]"),
        ({"x": spoiled(np.inf)}, "an infinity in 'x', for calibration sample 1"),
        ({"x": 0 * SAMPLES}, "'first': its input is zero in every calibration sample"),
        (
            {"x": -abs(SAMPLES)},
            r"'second': its input is zero in every calibration sample(?s:.*)keep_float=\['second'\]",
        ),
    ],
)
def test_bad_calibration_data(calibration, message):
    with pytest.raises(accy.Error, match=message):
        program(CONVOLUTIONS).quantize(calibration)


def test_a_layer_whose_range_is_zero_can_stay_in_floats():
    source = program(CONVOLUTIONS)
    small = source.quantize({"x": -abs(SAMPLES)}, keep_float="second", verbose=False)
    assert in_floats(small) == ["second"] and not small(-abs(SAMPLES[0])).any()


def test_inputs_need_as_many_samples_each(transformer):
    with pytest.raises(accy.Error, match="2 of 'x', 1 of 'mask'"):
        transformer[0].quantize({"x": normal(2, 5, 32), "mask": normal(1, 5)})


def test_a_program_that_is_already_quantised(transformer, resnet):
    for small in (
        transformer[0].quantize(),
        transformer[0].quantize(wide="*"),
        accy.load(resnet[2]),
        program("input a : i8[2, 2]\nb = a @ a\noutput b"),
    ):
        with pytest.raises(accy.Error, match="already quantised"):
            small.quantize()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (lambda x: x @ weights(2, 2), {"wide": "nothing"}, "no layer 'nothing'"),
        (lambda x: x @ weights(2, 2), {"keep_float": [1]}, "a layer's name, or a list of names"),
        (lambda x: x @ np.float32([[1], [np.nan]]), {}, "its weights hold a NaN or an infinity"),
        (lambda x: accy.broadcast_to(x.sum(), (1, 70_000)) @ weights(70_000, 1), {}, "may overflow the 32-bit"),
    ],
)
def test_other_refusals(source, options, message):
    with pytest.raises(accy.Error, match=message):
        traced(source, x=normal(2, 2)).quantize(**options)
