"""A quantised SOFTMAX is near the true one, and has the same bits on every target."""

import numpy as np
import pytest

import accy
from accy.dialects import tiny
from tests.frontends.tflite.models import Sketch
from tests.helpers import backend_of


def softmax(folder, shape, scale):
    s = Sketch()
    x = s.input(s.tensor(shape, None, scale, 14, "x"))
    y = s.op("SOFTMAX", [x], s.tensor(shape, None, 1 / 256, -128, "y"), "Softmax", beta=1.0)
    return accy.load(s.finish(y).saved(folder)), s.inputs["x"]


@pytest.mark.parametrize(
    ("length", "scale"), [(1, 0.1), (2, 1e-4), (10, 0.3), (1001, 0.1), (1024, 0.1), (50_000, 0.06)]
)
def test_it_is_near_the_true_softmax(length, scale, tmp_path):
    model, x = softmax(tmp_path, (8, length), scale)
    # One large element over many small ones, whose sum matters, is the hardest case for a fixed-point sum.
    x[:4] = np.arange(-128, 0, 32)[:, None]
    x[:4, 0] = 127
    exponentials = np.exp(x * float(np.float32(scale)))
    steps = (256 * exponentials / exponentials.sum(1, keepdims=True)).clip(0, 255)
    assert abs(model.run([x], "ref")["y"] + 128.0 - steps).max() < 0.75


def test_no_error_that_exp_may_have_changes_a_bit(tmp_path, monkeypatch):
    model, x = softmax(tmp_path, (200_000, 4), 0.02)
    expected, right, rng = model.run([x], "ref")["y"], tiny.Exp.evaluate, np.random.default_rng(0)
    monkeypatch.setattr(
        tiny.Exp, "evaluate", lambda op, x: right(op, x) * (1 + rng.choice([-1, 1], x.shape) * 2.0**-21)
    )
    assert np.array_equal(model.run([x], "ref")["y"], expected)


@pytest.mark.parametrize("target", ["tpu", "gpu", "vulkan", "cuda"])
@pytest.mark.parametrize("shape", [(40, 12), (1, 1100)])
def test_every_target_has_refs_bits(target, shape, tmp_path):
    model, x = softmax(tmp_path, shape, 0.05)
    assert np.array_equal(model.run([x], backend_of(target))["y"], model.run([x], "ref")["y"])
