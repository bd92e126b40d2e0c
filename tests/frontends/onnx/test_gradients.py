"""The derivatives of imported operators."""

import subprocess
import sys

import numpy as np

import accy
from tests.frontends.onnx.texts import saved
from tests.helpers import ROOT


def test_every_operator_has_the_derivatives_that_jax_gives():
    # JAX starts threads, which other tests' processes should not inherit.
    command = [sys.executable, "-m", "tests.frontends.onnx.gradient_table"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_second_derivatives_of_a_power(tmp_path):
    """The points include those at which the power is 1."""
    x, y = np.float32([1, 1, 2, 0.5, 3]), np.float32([0, 2.5, 0, 1, -1.5])
    graph = "(float[5] x, float[5] y) => (float loss) { p = Pow(x, y) loss = ReduceSum <keepdims = 0> (p) }"
    found = accy.load(saved(tmp_path, graph)).grad().jvp("x").run([x, y, np.ones(5)], "ref")
    np.testing.assert_allclose(found["d_x"], y * (y - 1) * x ** (y - 2), 1e-5, 1e-6)
    np.testing.assert_allclose(found["d_y"], x ** (y - 1) * (1 + y * np.log(x)), 1e-5, 1e-6)


def test_a_run_time_square_has_its_second_derivative_at_zero(tmp_path):
    graph = "(float[3] x, float y) => (float loss) { p = Pow(x, y) loss = ReduceSum <keepdims = 0> (p) }"
    found = accy.load(saved(tmp_path, graph)).grad("x").jvp("x").run([[0, 1, -1], 2, np.ones(3)], "ref")
    np.testing.assert_allclose(found["d_x"], 2, 1e-6)
