"""`--check` against LiteRT, in the process of its own that users get."""

import numpy as np
import pytest

import accy
from accy.dialects import tiny
from accy.frontends.tflite import layers
from accy.runtime.programs import NotPassedError
from tests.frontends.tflite.models import Sketch, classifier
from tests.helpers import accy_run


def shifted_adds(monkeypatch, steps):
    """Plants a fault in ref, so that only LiteRT can see it."""
    right = tiny.RequantAdd.evaluate
    monkeypatch.setattr(tiny.RequantAdd, "evaluate", lambda *given: np.clip(right(*given), -100, 100) + steps)


def test_the_first_wrong_layer_is_named(here, monkeypatch):
    path = classifier().saved(here)
    done = accy_run(path, "--target", "ref", "--seed", 0, "--check")
    assert done.exit_code == 0 and "LiteRT's reference kernels" in done.stdout
    shifted_adds(monkeypatch, 2)
    done = accy_run(path, "--target", "ref", "--seed", 0, "--check")
    assert done.exit_code == 3
    assert (
        "model.tflite:3:1: error: check failed: the first layer that differs from LiteRT is ADD 'net/add'"
        in done.stderr
    )


@pytest.mark.parametrize(
    ("operator", "steps", "status"), [("RELU", 1, "passed"), ("RELU", 2, "failed"), ("RESHAPE", 1, "failed")]
)
def test_only_a_layer_that_rounds_is_allowed_one_step(operator, steps, status, tmp_path):
    s = Sketch()
    x = s.input((4,), [1, 2, 3, 4])
    model = accy.load(
        s.finish(s.op(operator, [x, *[s.ints([4])] * (operator == "RESHAPE")], s.like(x))).saved(tmp_path)
    )
    spoiled = {name: array + np.int8(steps) for name, array in model.run(s.inputs, "ref").items()}
    with pytest.raises(NotPassedError) as caught:
        model.check(s.inputs, spoiled)
    assert caught.value.verdict.fields["comparisons"]["LiteRT"]["status"] == status


def test_floats_get_a_tolerance_and_no_more(tmp_path, monkeypatch):
    s, right = classifier("float32"), layers.convolved
    monkeypatch.setattr(layers, "convolved", lambda *given: right(*given) * 1.01)
    model = accy.load(s.saved(tmp_path))
    with pytest.raises(accy.Error, match="the first layer that differs from LiteRT is CONV_2D 'net/expand/Relu6'"):
        model.check(s.inputs, model.run(s.inputs, "ref"))


@pytest.mark.parametrize(
    ("operator", "reason"), [("FLOOR", "failed to prepare"), ("ADD", "its reference kernels abort")]
)
def test_a_model_that_litert_cannot_run_is_checked_against_ref_alone(operator, reason, here):
    s = Sketch()
    x = s.input((4,))
    # LiteRT has no quantised FLOOR, and its ADD cannot scale up by this much.
    y = s.tensor((4,), "int8", 1e-9)
    path = s.finish(s.op("FLOOR", [x], y) if operator == "FLOOR" else s.op("ADD", [x, x], y, "Add")).saved(here)
    done = accy_run(path, "--target", "ref", "--seed", 0, "--check")
    assert done.exit_code == 0 and "not compared with LiteRT's" in done.stderr and reason in done.stderr
