"""Operators on 16-bit floats, and their derivatives, keep their intermediates in f32."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import accy
from tests.frontends.onnx.texts import normal, saved

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
# More elements than float16 can count.
MANY = 70_000
# For each node, operands whose sum, square or product does not fit 16 bits, though the result does.
CASES = {
    "Softmax(a)": [np.zeros(MANY)],
    "Softmax <axis = 0> (a)": [4 * normal(64, 2)],
    # The small terms add up to 1%, though float16 holds each as 0.
    "Softmax <axis = 1> (a)": [np.append(0, np.full(5 * MANY, -17.5))[None]],
    "LogSoftmax(a)": [np.zeros(MANY)],
    "ReduceLogSumExp(a)": [np.full(MANY, 12)],
    "ReduceMean(a)": [np.full(MANY, 3)],
    "ReduceSum(a)": [np.repeat([60_000, 1, -60_000], [2, 300, 2])],
    "ReduceL2(a)": [np.full(300, 300)],
    "ReduceSumSquare(a)": [np.full(MANY, 1e-4)],
    "GlobalAveragePool(a)": [np.full((1, 1, MANY), 3)],
    "AveragePool <kernel_shape = [300]> (a)": [np.full((1, 1, 301), 300)],
    "LayerNormalization(a, b)": [1000 * normal(2, 300), np.ones(300)],
    "RMSNormalization(a, b)": [1000 * normal(2, 300), np.ones(300)],
    "BatchNormalization(a, b, b, c, d)": [[[60_000]], [1], [-60_000], [60_000]],
    "Gemm <beta = 2.0> (a, b, c)": [[[300]], [[300]], [-44_000]],
    "Conv(a, b, c)": [[[[300]]], [[[300]]], [-60_000]],
    "Sum(a, a, b, c)": [[60_000, 256], [-60_000, 1], [-60_000, -512]],
    "Mean(a, a)": [[60_000]],
    "LeakyRelu <alpha = 1e-8> (a)": [[-60_000]],
    'Gelu <approximate = "tanh"> (a)': [[-300, -3, 300]],
    "HardSwish(a)": [[-2.99, 60_000]],
    "Pow(a, b)": [[200, 0.01], [2, -2]],
}
SOFTMAXES = [node for node in CASES if node.startswith("Softmax")]
ON_VULKAN = ["Softmax(a)", "ReduceL2(a)", "GlobalAveragePool(a)", "Sum(a, a, b, c)"]


def assert_rounded(found, exact, dtype, ulps):
    limits = ml_dtypes.finfo(TYPES[dtype])
    np.testing.assert_allclose(found, exact, ulps * float(limits.eps), float(limits.smallest_subnormal))


def operands(node, dtype):
    return {name: np.asarray(x, np.float32).astype(TYPES[dtype]) for name, x in zip("abcd", CASES[node], strict=False)}


def results(folder, node, dtype, inputs, target):
    parameters = ", ".join(f"{dtype}{list(x.shape)} {name}" for name, x in inputs.items())
    return accy.load(saved(folder, f"({parameters}) => ({dtype}[] y) {{ y = {node} }}", 23)).run(inputs, target)["y"]


@pytest.mark.parametrize(
    ("node", "dtype", "target"),
    [*itertools.product(CASES, TYPES, ["ref"]), *itertools.product(ON_VULKAN, ["float16"], ["vulkan"])],
)
def test_results_are_those_of_f32_rounded(tmp_path, node, dtype, target):
    inputs = operands(node, dtype)
    exact = results(tmp_path, node, "float", inputs, "ref")
    # A float16 Softmax also rounds its powers and their sum to 11 bits.
    assert_rounded(results(tmp_path, node, dtype, inputs, target), exact, dtype, 1.5 if node in SOFTMAXES else 0.51)


def test_derivatives_of_a_long_softmax(tmp_path):
    graph = f"""(float16[{MANY}] x, float16[{MANY}] w) => (float16[] y, float16 loss) {{
        y = Softmax(x) loss = MatMul(y, w) }}"""
    program, x, w = accy.load(saved(tmp_path, graph)), np.zeros(MANY), np.resize([100, 300], MANY)
    exact = (w - 200) / MANY
    assert_rounded(program.grad("x", of="loss").run([x, w], "ref")["x"], exact, "float16", 1.5)
    assert_rounded(program.jvp("x").run([x, w, w], "ref")["d_y"], exact, "float16", 1.5)


@pytest.mark.parametrize("target", ["ref", "vulkan"])
@pytest.mark.parametrize("function", [accy.softmax, accy.mean])
def test_the_languages_softmax_and_mean(function, target):
    def program(dtype):
        return accy.program(x=dtype(MANY), w=accy.f32(MANY))(lambda x, w: (function(x) * w).sum()).value_and_grad("x")

    inputs = [np.ones(MANY), np.resize([0.25, 0.75], MANY)]
    found, exact = program(accy.f16).run(inputs, target), program(accy.f32).run(inputs, "ref")
    assert_rounded(found["x"], exact["x"], "float16", 1)
    # Each of the softmax's results is a subnormal number with 8 bits.
    np.testing.assert_allclose(found["out"], exact["out"], 2**-8)


def test_a_gradient_adds_up_many_uses_in_f32(tmp_path):
    nodes = " ".join(f"s{n + 1} = Add(s{n}, x)" for n in range(300))
    program = accy.load(saved(tmp_path, f"(bfloat16 x, bfloat16 s0) => (bfloat16 s300) {{ {nodes} }}"))
    assert program.grad("x").run([0, 0], "ref")["x"] == 300


def test_a_product_of_constants_rounds_once(tmp_path):
    factors = np.float16([[300, 1], [300, 1], [2**-8, 1]])
    graph = "(float16[2] x) => (float16[2] y) { p = ReduceProd <axes = [0], keepdims = 0> (k) y = Mul(x, p) }"
    assert accy.load(saved(tmp_path, graph, 13, {"k": factors})).run([[1, 1]], "ref")["y"].tolist() == [351.5, 1]


def test_gemm_of_empty_factors_gives_its_bias(tmp_path):
    graph = "(float16[2] c) => (float16[1, 2] y) { y = Gemm(a, b, c) }"
    path = saved(tmp_path, graph, constants={"a": np.zeros((1, 0), np.float16), "b": np.zeros((0, 2), np.float16)})
    assert accy.load(path).run([[1, 2]], "ref")["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize("power", [16, -7, 2.5])
@pytest.mark.parametrize(("dtype", "name"), [(accy.f16, "float16"), (accy.bf16, "bfloat16")])
def test_pythons_powers_round_once(dtype, name, power):
    x = 1 + np.arange(64) / 128
    assert_rounded(accy.program(x=dtype(64))(lambda x: x**power).run([x], "ref")["out"], x**power, name, 0.51)
