"""The names and the kinds of layers, on both cores."""

import pytest

import accy
from accy.backends.reports import with_distinct_names
from accy.runtime.stages.layers import cycles_of
from tests.frontends.onnx.quantised_models import Sketch
from tests.helpers import program

NETWORK = """
input x : i8[1, 16, 6, 6]
input w : i8[16, 16, 3, 3]
input d : i8[16, 1, 3, 3]
input v : i8[16, 40]
input rows : i32[3] in [0, 15]
a = requant(conv2d(x, w, pad=1), 0.002, i8)
b = requant(conv2d(a, d, pad=1, groups=16), 0.01, i8)
c = maxpool2d(b, 2)
total = sum(c, axis=(2, 3))
scores = wrap(total, i8) @ v
input z : f32[4, 40]
p = softmax(z)
input t : f32[4, 48]
normed = layer_norm(t)
picked = gather(v, rows)
output scores, p, normed, picked
"""
KINDS = {
    "a": "conv",
    "b": "depthwise",
    "c": "max_pool",
    "scores": "matmul",
    "p": "softmax",
    "normed": "layer_norm",
    "picked": "gather",
}


@pytest.mark.parametrize("target", ["tpu", "gpu"])
def test_a_layer_has_its_statements_name_and_its_kind(target):
    layers = program(NETWORK).compile(target, 1).estimate()["layers"]
    kinds = {layer["name"]: layer["kind"] for layer in layers}
    assert len(kinds) == len(layers) and kinds.items() >= KINDS.items() and "reduction" in kinds.values()


@pytest.mark.parametrize("target", ["tpu", "gpu"])
def test_the_layers_of_one_statement_have_distinct_names(target):
    source = "input x : i8[4, 16]\ninput w : i8[16, 16]\ny = x @ w + 1\noutput y"
    estimate = program(source).compile(target, 0).estimate()
    assert [(each["name"], each["kind"]) for each in estimate["layers"]] == [("y", "matmul"), ("y#1", "elementwise")]
    assert cycles_of("y", estimate).start == 0 < cycles_of("y#1", estimate).start
    assert cycles_of("y", estimate).stop == cycles_of("y#1", estimate).stop


def test_a_layer_that_only_ends_in_a_statement_leaves_it_its_name():
    layers = [
        {"name": "scaled", "first": "gate", "kind": "conv", "macs": 64},
        {"name": "scaled", "first": "", "kind": "elementwise", "macs": 0},
        {"name": "scaled", "first": "", "kind": "copy", "macs": 0},
    ]
    assert [each["name"] for each in with_distinct_names(layers)] == ["scaled#1", "scaled", "scaled#2"]


def test_a_suffix_avoids_the_models_own_names():
    layers = [{"name": name, "macs": 0} for name in ("y", "y#1", "y", "y")]
    assert [each["name"] for each in with_distinct_names(layers)] == ["y#2", "y#1", "y#3", "y"]


def test_a_models_layers_are_named_after_its_operators_and_not_their_q_and_dq_nodes(tmp_path):
    sketch = Sketch()
    x = sketch.pair(sketch.Conv(sketch.floats(1, 16, 8, 8), sketch.weights(16, 16, 3, 3)[0], name="stem"))
    x = sketch.pair(sketch.AveragePool(x, kernel_shape=[2, 2], name="pool"))
    x = sketch.quantised(
        sketch.Softmax(sketch.pair(sketch.ReduceMean(x, [2, 3], keepdims=0, name="mean")), name="soft")
    )
    layers = accy.load(sketch.save(tmp_path / "model.onnx", x)).compile("tpu", 1).estimate()["layers"]
    named = [(each["name"], each["kind"]) for each in layers]
    assert named == [("stem", "conv"), ("pool", "average_pool"), ("mean", "mean"), ("soft", "softmax")]
