"""Recurrent layers, attention, activations, normalisations and onnxruntime's own operators, on every target."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import accy
from accy.frontends.onnx.recurrent import MAX_STEPS
from tests.frontends.onnx.texts import agrees_with_onnxruntime, by_onnxruntime, normal, saved
from tests.helpers import accy_run, backend_of

TARGETS = ["ref", "tpu", "gpu", "vulkan", "cuda"]
X = normal(2, 4, 6)
BYTES = np.random.default_rng(0).integers(0, 256, (3, 1, 8), np.uint8)
# Each family's nodes, which read `x` and give `y`, and their constants.
FAMILIES = {
    "recurrent": (
        """_, a = LSTM <hidden_size = 2, direction = "bidirectional"> (x, w4, r4, , lengths)
        _g, b = GRU <hidden_size = 2, linear_before_reset = 1> (a, w3, r3) _r, y = RNN <hidden_size = 2> (b, w1, w1)""",
        {"w4": normal(2, 8, 6) / 2, "r4": normal(2, 8, 2), "w3": normal(1, 6, 2), "r3": -normal(1, 6, 2)}
        | {"w1": normal(1, 2, 2), "lengths": np.int32([2, 1, 0, 2])},
    ),
    "attention": (
        """q = RotaryEmbedding <num_heads = 3, interleaved = 1> (x, cos, sin)
        y = Attention <q_num_heads = 3, kv_num_heads = 3, is_causal = 1> (q, x, x, mask)""",
        {"cos": np.cos(normal(2, 4, 1)), "sin": np.sin(normal(2, 4, 1)), "mask": normal(4, 4) > -0.5},
    ),
    "activations": (
        """a = Elu(x) b = Selu(x) c = Celu <alpha = 2.0> (x) d = Mish(x) e = Softplus(x) f = Softsign(x) g = Swish(x)
        y = Concat <axis = 0> (a, b, c, d, e, f, g)""",
        {},
    ),
    "normalisations": (
        """a = InstanceNormalization(x, v, v) b = GroupNormalization <num_groups = 2> (a, v, v) c = LpNormalization(b)
        d = Unsqueeze(c, last) y = LRN <size = 3, alpha = 1.0> (d)""",
        {"v": normal(4), "last": np.array([3])},
    ),
    "upsampling": (
        """a = ConvTranspose <strides = [2], auto_pad = "SAME_LOWER"> (x, w)
        b = ConvTranspose <output_shape = [13]> (a, w)
        c = Flatten <axis = 2> (b) y = Resize <mode = "cubic"> (c, , by)""",
        {"w": normal(4, 4, 3) / 4, "by": np.float32([1, 1.5])},
    ),
    "contrib": (
        """q = com.microsoft.QuantizeLinear(x, step, zero) d = com.microsoft.DequantizeLinear(q, step, zero)
        n = com.microsoft.SkipLayerNormalization(d, x, v, v) g = com.microsoft.BiasGelu(n, v)
        y = com.microsoft.MatMulNBits <K = 6, N = 3, block_size = 16> (g, w, scales)""",
        {"step": np.float32(2**-14), "zero": np.uint16(30000), "v": normal(6), "w": BYTES, "scales": normal(3, 1) / 8},
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_on_each_target(tmp_path, family, target):
    nodes, constants = FAMILIES[family]
    path = saved(tmp_path, f"(float[2, 4, 6] x) => (float[] y) {{ {nodes} }}", 24, constants)
    agrees_with_onnxruntime(path, {"x": X}, backend_of(target))


@pytest.mark.parametrize("target", TARGETS)
def test_small_results_keep_their_digits(tmp_path, target):
    graph = (
        "(float[6] x, float[3] far) => (float[] e, float[] l, float[] s) { e = Elu(x) l = Log1p(x) s = Softplus(far) }"
    )
    x, far = np.float32([-1e-30, -1e-8, -3e-5, -0.01, -0.49, -0.51]), np.float32([-80, -20, 100])
    found = accy.load(saved(tmp_path, graph, 29)).run([x, far], backend_of(target))
    for name, expected in {"e": np.expm1(x), "l": np.log1p(x), "s": np.logaddexp(far, 0)}.items():
        np.testing.assert_allclose(found[name], expected, 2e-5)


def test_log1p_and_expm1_keep_the_sign_of_zero(tmp_path):
    path = saved(tmp_path, "(float[2] x) => (float[] y) { l = Log1p(x) y = Expm1(l) }", 29)
    assert np.signbit(accy.load(path).run([np.float32([-0.0, 0])], "ref")["y"]).tolist() == [True, False]


# ---- Recurrent layers ----


def lstm(folder, attributes="", **changed):
    nodes = f"y = LSTM <hidden_size = 2 {attributes}> (x, w, r) loss = ReduceSum <keepdims = 0> (y)"
    constants = {"w": normal(1, 8, 3), "r": normal(1, 8, 2)} | changed
    return saved(folder, f"(float[steps, 1, 3] x) => (float[] y, float loss) {{ {nodes} }}", constants=constants)


def test_the_gradient_of_a_sequence_is_not_quadratic(tmp_path):
    short, long = (accy.load(lstm(tmp_path), dims={"steps": steps}).grad(of="loss") for steps in (8, 32))
    elements = [sum(np.prod(op.type.shape) for op in each.operations) for each in (short, long)]
    assert elements[1] < 5 * elements[0]


@pytest.mark.parametrize(
    ("steps", "attributes", "changed", "message"),
    [
        (MAX_STEPS + 1, "", {}, "has 4,097 time steps, and at most 4,096 can be unrolled"),
        (2, ', direction = "sideways"', {}, "has the unknown direction 'sideways'"),
        (2, ', activations = ["Tanh"]', {}, "needs 3 activations, not 1"),
        (2, ', activations = ["Tanh", "Tanh", "Sine"]', {}, "has the unknown activation 'Sine'"),
        (2, ', activations = ["Tanh", "Tanh", "Affine"]', {}, "needs an activation_alpha and an activation_beta"),
        (2, "", {"w": normal(1, 6, 3)}, r"needs weights or biases of \[1, 8, 3\]"),
    ],
)
def test_bad_recurrences_are_refused(tmp_path, steps, attributes, changed, message):
    with pytest.raises(accy.Error, match=f"LSTM 'y' {message}"):
        accy.load(lstm(tmp_path, attributes, **changed), dims={"steps": steps})


# ---- What onnxruntime's tools write ----


def feed_forward(folder):
    nodes = """p = MatMul(x, up) b = Add(p, bias) d = Div(b, root) e = Erf(d) s = Add(e, one) m = Mul(b, s)
        g = Mul(m, half) r = MatMul(g, down) t = Add(r, x) y = LayerNormalization(t, bias, bias)"""
    constants = {"up": normal(32, 32) / 6, "down": normal(32, 32).T / 6, "bias": normal(32)}
    constants |= {"root": np.sqrt(np.float32(2)), "one": np.float32(1), "half": np.float32(0.5)}
    return saved(folder, f"(float[1, 4, 32] x) => (float[1, 4, 32] y) {{ {nodes} }}", 17, constants)


def operators_of(path):
    return {f"{node.domain}.{node.op_type}" for node in onnx.load(path).graph.node}


def test_an_optimised_model(tmp_path):
    options, path = onnxruntime.SessionOptions(), tmp_path / "optimised.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(feed_forward(tmp_path), options)
    assert operators_of(path) >= {"com.microsoft.Gelu", "com.microsoft.SkipLayerNormalization"}
    agrees_with_onnxruntime(path, {"x": normal(1, 4, 32)})


def test_a_model_with_4_bit_weights_and_16_bit_activations(tmp_path):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": normal(1, 4, 32)}])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(
        feed_forward(tmp_path),
        path := tmp_path / "quantised.onnx",
        Reader(),
        activation_type=quantization.QuantType.QUInt16,
        weight_type=quantization.QuantType.QInt4,
        per_channel=True,
        extra_options={"UseQDQContribOps": True},
    )
    assert "com.microsoft.QuantizeLinear" in operators_of(path)
    np.save(x := tmp_path / "x.npy", normal(1, 4, 32))
    result = accy_run(path, "--target=ref", f"--input=x={x}", "--check")
    assert result.exit_code == 0 and "onnxruntime" in result.stdout, result.output


def test_4_bit_weights_stay_narrow_in_memory(tmp_path):
    node = "y = com.microsoft.MatMulNBits <K = 512, N = 256, block_size = 32> (x, w, s)"
    graph = f"(float[1, 512] x) => (float[] y) {{ {node} }}"
    weights = np.random.default_rng(0).integers(0, 256, (256, 16, 16), np.uint8)
    path = saved(tmp_path, graph, constants={"w": weights, "s": normal(256, 16) / 400})
    agrees_with_onnxruntime(path, {"x": normal(1, 512)})
    accy.load(path).compile("vulkan").save(artifact := tmp_path / "model.accy")
    assert artifact.stat().st_size < 512 * 256 * 3


def test_16_bit_integers_are_only_moved_and_dequantised(tmp_path):
    graph = "(float[3] x) => (int16[] y) {{ q = QuantizeLinear <output_dtype = 5> (x, s) y = {} }}"
    path, x = (
        saved(tmp_path, graph.format("Transpose(q)"), constants={"s": np.float32(1)}),
        np.float32([-4e4, 2.5, 4e4]),
    )
    assert accy.load(path).run([x], "ref")["y"].tolist() == by_onnxruntime(path, {"x": x})["y"].tolist()
    with pytest.raises(accy.Error, match=r"Add 'y' computes with int16\[3\]"):
        accy.load(saved(tmp_path, graph.format("Add(q, q)"), constants={"s": np.float32(1)}))
