"""Gathers, scatters, scans and sorts: on every target, at the sizes that take other algorithms, and on bad input."""

import numpy as np
import pytest

import accy
from tests.frontends.onnx.texts import by_onnxruntime, normal, saved
from tests.helpers import backend_of

INF, NAN = np.inf, np.nan


def model(folder, nodes, inputs, outputs="y", opset=28, **constants):
    declared = ", ".join(
        f"{'float' if x.dtype.kind == 'f' else 'int64'}{list(x.shape)} {name}" for name, x in inputs.items()
    )
    results = ", ".join(f"{'int64' if name == 'i' else 'float'}[] {name}" for name in outputs.split())
    constants = {name: np.asarray(each) for name, each in constants.items()}
    return saved(folder, f"({declared}) => ({results}) {{ {nodes} }}", opset, constants)


def run(folder, nodes, inputs, outputs="y", opset=28, **constants):
    return accy.load(model(folder, nodes, inputs, outputs, opset, **constants)).run(inputs, "ref")


@pytest.mark.parametrize("target", ["ref", "tpu", "gpu", "vulkan", "cuda"])
def test_on_every_target(tmp_path, target):
    nodes = """
        top, i = TopK(x, two)
        scattered = ScatterElements <axis = 1, reduction = "add"> (x, i, top)
        gathered = GatherND(x, rows)
        cached = TensorScatter <axis = 1> (x, top, starts)
        sums = CumSum(x, one)
        hot = OneHot(starts, five, values)
        loss = NegativeLogLikelihoodLoss(x, starts)
        gram = Einsum <equation = "ij,kj"> (x, x)
        waves = Sin(x)"""
    inputs = {"x": normal(3, 5), "rows": np.array([[2], [-3]]), "starts": np.array([3, 0, 1])}
    outputs = "top i scattered gathered cached sums hot loss gram waves"
    path = model(tmp_path, nodes, inputs, outputs, 24, one=1, two=[2], five=5, values=np.float32([-1, 2]))
    found = accy.load(path).run(inputs, backend_of(target))
    for name, expected in by_onnxruntime(path, inputs).items():
        np.testing.assert_allclose(found[name], expected, 2e-5, 2e-6, err_msg=name)


@pytest.mark.parametrize(("length", "count"), [(20, 20), (1000, 5), (5000, 50), (700, 700)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable_and_puts_nan_above_infinity(tmp_path, length, count, largest):
    x = np.random.default_rng(0).choice(np.float32([-INF, -1, -0.0, 0, 2, INF, NAN]), (2, length))
    x[1] = normal(length)
    found = run(tmp_path, f"y, i = TopK <largest = {largest}> (x, k)", {"x": x}, "y i", k=[count])
    ranks = np.nan_to_num(x, nan=20, posinf=10, neginf=-10)
    order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :count]
    np.testing.assert_array_equal(found["i"], order)
    np.testing.assert_array_equal(found["y"], np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_large_scatter_and_the_gradient_of_a_large_gather(tmp_path, is_constant):
    x, updates, rows = normal(3000, 2), normal(2000, 2), np.random.default_rng(0).integers(-3000, 3000, (2000, 1))
    given, constants = ({}, {"rows": rows}) if is_constant else ({"rows": rows}, {})
    inputs, sums = {"x": x, "updates": updates, **given}, np.zeros_like(x)
    np.add.at(sums, rows[:, 0], updates)
    found = run(tmp_path, 'y = ScatterND <reduction = "add"> (x, rows, updates)', inputs, **constants)
    np.testing.assert_allclose(found["y"], x + sums, 1e-5, 1e-6)
    nodes = "g = GatherND(x, rows) p = Mul(g, updates) y = ReduceSum <keepdims = 0> (p)"
    gradient = accy.load(model(tmp_path, nodes, inputs, **constants)).grad("x")
    assert not any(op.name == "matmul" for op in gradient.operations)
    np.testing.assert_allclose(gradient.run(inputs, "ref")["x"], sums, 1e-5, 1e-6)


def test_a_long_cumulative_sum_keeps_nan_from_what_precedes_it(tmp_path):
    x = np.append(np.ones(4000, np.float32), np.float32([INF, 1, NAN, *[1] * 93]))
    np.testing.assert_array_equal(run(tmp_path, "y = CumSum(x, k)", {"x": x}, k=0)["y"], x.cumsum())


@pytest.mark.parametrize("name", ["Log1p", "Expm1"])
def test_small_operands_and_the_sign_of_zero_are_kept(tmp_path, name):
    x = np.float32([0, -0.0, *np.geomspace(1e-30, 80, 500), *-np.geomspace(1e-30, 0.999, 500)])
    path = model(tmp_path, f"y = {name}(x)", {"x": x}, opset=29)
    for target in ("ref", "vulkan"):
        y = accy.load(path).run([x], target)["y"]
        np.testing.assert_allclose(y, getattr(np, name.lower())(x.astype(np.float64)), 1e-6)
        assert (np.signbit(y) == np.signbit(x)).all()


def test_a_computed_index_out_of_bounds_gathers_nan_and_scatters_nothing(tmp_path):
    nodes = "j = Neg(n) g = GatherElements(x, j) s = ScatterElements(x, j, u)"
    found = run(tmp_path, nodes, {"x": np.float32([1, 2, 3]), "n": np.array([1, -3]), "u": np.float32([8, 9])}, "g s")
    np.testing.assert_array_equal(found["g"], [3, NAN])
    np.testing.assert_array_equal(found["s"], [1, 2, 8])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = GatherND(x, n)", r"'n' has 4 .* outside its range \[-3, 2\]"),
        ("y = TensorScatter <axis = 1> (x, x, three)", "needs a write index for each sample"),
        ("y = ScatterND(x, three, x)", "needs updates of"),
        ("y, i = TopK(x, huge)", "cannot take 1000000000 elements"),
        ("y = OneHot(n, huge, pair)", "needs a depth from 1 to 16,777,216"),
        ("e = Expand(x, large) y, i = TopK <axis = 0> (e, many)", "TopK .* the limit for one tensor"),
        ('y = Einsum <equation = "ij,jk"> (x, x)', "has the sizes 5 and 3 for 'j'"),
        ('y = Einsum <equation = "ij->iq"> (x)', "each in an operand"),
        ('y = Einsum <equation = "i+j"> (x)', "needs an equation of letters"),
    ],
)
def test_refusals(tmp_path, nodes, message):
    constants = {"three": [3], "huge": [10**9], "pair": np.float32([0, 1]), "large": [1 << 22, 3, 5]}
    constants["many"] = [1 << 20]
    with pytest.raises(accy.Error, match=message):
        run(tmp_path, nodes, {"x": normal(3, 5), "n": np.array([4])}, **constants)
