"""The order of nodes, If, and the folding of operators that have no handler."""

import numpy as np
import pytest

import accy
from tests.frontends.onnx.texts import agrees_with_onnxruntime, normal, saved

X = {"x": normal(3)}


def branching(condition, then_nodes="p = Neg(x)", else_nodes="q = Abs(x)", name="y"):
    then_graph, else_graph = (f"() => (float[] {each.split()[0]}) {{ {each} }}" for each in (then_nodes, else_nodes))
    return f"{name} = If <then_branch = t {then_graph}, else_branch = e {else_graph}> ({condition})"


def test_nodes_may_come_in_any_order(tmp_path):
    nodes = f"y = Add(z, a) {branching('k', 'p = Neg(b)', name='z')} b = Exp(a) a = Relu(x)"
    path = saved(tmp_path, f"(float[3] x) => (float[] y) {{ {nodes} }}", constants={"k": np.array(True)})
    a = np.maximum(X["x"], 0)
    np.testing.assert_allclose(accy.load(path).run(X, "ref")["y"], a - np.exp(a), 1e-6)


def test_a_cycle_is_refused(tmp_path):
    with pytest.raises(accy.Error, match="has a cycle of nodes, on which Add 'a' depends"):
        accy.load(saved(tmp_path, "(float[3] x) => (float[] y) { a = Add(x, y) y = Relu(a) }"))


@pytest.mark.parametrize("size", [3, 4])
def test_a_shape_chooses_a_branch(tmp_path, size):
    nested = branching("k", "r = Exp(x)", "s = Tanh(x)", name="q")
    nodes = f"n = Size(x) k = Equal(n, three) {branching('k', else_nodes=nested)}"
    path = saved(tmp_path, f"(float[N] x) => (float[] y) {{ {nodes} }}", constants={"three": np.array(3)})
    agrees_with_onnxruntime(path, {"x": normal(size)})


def test_a_flag_chooses_a_branch_and_the_other_is_not_imported(tmp_path):
    nodes = branching("flag", else_nodes="q = Det(x)")
    model = accy.load(saved(tmp_path, f"(float[3] x, bool flag) => (float[] y) {{ {nodes} }}"))
    assert (model.run(X | {"flag": True}, "ref")["y"] == -X["x"]).all()
    with pytest.raises(accy.Error, match="Det 'q' is not a supported operator"):
        model.run(X | {"flag": False}, "ref")
    with pytest.raises(accy.Error, match="takes its condition from the input 'flag', whose value is not given"):
        model.compile("ref")


def test_a_branch_on_data_is_refused(tmp_path):
    nodes = f"m = ReduceMax(x) k = IsNaN(m) {branching('k')}"
    with pytest.raises(accy.Error, match="If 'y' takes its condition from the data in 'x'"):
        accy.load(saved(tmp_path, f"(float[3] x) => (float[] y) {{ {nodes} }}"), inputs=X)


@pytest.mark.parametrize(
    "nodes",
    [
        "k = Atan(c)",
        "i = NonZero(c) k = Cast <to = 1> (i)",
        "s = Shape(x) t = BitwiseAnd(s, s) k = Cast <to = 1> (t)",
        "s = SplitToSequence(c) k = ConcatFromSequence <axis = 0> (s)",
    ],
)
def test_constants_are_folded_without_a_handler(tmp_path, nodes):
    path = saved(tmp_path, f"(float[3] x) => (float[] y) {{ {nodes} y = Mul(x, k) }}", constants={"c": normal(3)})
    agrees_with_onnxruntime(path, X)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Atan(x)", "Atan 'y' is not a supported operator"),
        ("y = RandomNormalLike(c)", "RandomNormalLike 'y' is not a supported operator"),
        ("y = Det(c)", "Det 'y' cannot be folded"),
        ("y = Atan <slope = 1.0> (c)", "Atan 'y' has the attribute 'slope', which ONNX does not define"),
        ("y = HannWindow(huge)", "HannWindow 'y' .* elements"),
    ],
)
def test_what_cannot_be_folded_is_refused(tmp_path, nodes, message):
    constants = {"c": normal(3), "huge": np.array(2**40)}
    with pytest.raises(accy.Error, match=message):
        accy.load(saved(tmp_path, f"(float[3] x) => (float[] y) {{ {nodes} }}", constants=constants))
