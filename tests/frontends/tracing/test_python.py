"""Programs written in Python."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

import accy
from tests.helpers import accy_opt, program

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


class Pair(NamedTuple):
    low: object
    high: object


def test_parameters_and_outputs():
    @accy.program(accy.f32(2, lane=3), k=accy.i32().within(0, 9))
    def named(x, k, unused=None):
        return {"total": x.sum("lane"), "scaled": x * k}

    assert repr(named) == "<Program (x: f32[2, lane=3], k: i32[] in [0, 9]) -> (total: f32[2], scaled: f32[2, lane=3])>"
    assert [op.name for op in named.operations] == ["sum", "convert", "broadcast", "mul"]
    assert named.out("scaled") == 1 and named.run([X, 2], "gpu")["total"].tolist() == [-3, 6]
    for body, names in [(lambda *v: v[0], ["out"]), (lambda *v: [*v], ["out0", "out1"]), (Pair, ["low", "high"])]:
        assert list(accy.program(accy.f32, accy.f32())(body).outputs) == names
    assert list(accy.program(accy.i8, z=accy.i8)(lambda *v, **w: 1).parameters) == ["v0", "z"]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: np.exp(x) + X * x - np.maximum(x, 0.5),
        lambda x: x**3 + abs(x) ** 0.5 + (x * x + 1) ** -1.5,
        lambda x: np.where((x > 0) & ~(x > 2) | (x == -2), x, 7),
        lambda x: x[:, None, :] * x[..., None] + x.T.mT[None].reshape(2, 1, -1),
        lambda x: np.mean(x, axis=0, keepdims=True) / np.sum(x) + x.max(-1).argmax() + len(x),
        lambda x: np.where((X > 0) & (x < 3) ^ (x > 1), np.negative(x), np.power(x, 2)) * (x.dtype == np.float32),
        lambda x: (2 - x).astype(np.int8) @ np.ones(3, np.float32),
    ],
)
def test_it_means_what_numpy_means(body):
    assert np.allclose(accy.program(accy.f32(2, 3))(body).run([X], "gpu")["out"], body(X))


def test_it_is_the_same_program_as_in_tiny_and_runs_on_every_target(here):
    @accy.program(x=accy.i8(5, 4), w=accy.u8(4, 3))
    def layer(x, w):
        return {"y": accy.requant(accy.relu(x @ w + 7), 0.01, accy.i8, zero=1)}

    text = program("input x : i8[5, 4]\ninput w : u8[4, 3]\ny = requant(relu(x @ w + 7), 0.01, i8, zero=1)\noutput y")
    assert list(map(repr, layer.verify().operations)) == list(map(repr, text.operations))
    inputs = {"x": np.arange(20).reshape(5, 4) - 9, "w": np.full((4, 3), 200)}
    for target in ("ref", "tpu", "gpu"):
        assert (layer.run(inputs, target)["y"] == text.run(inputs, "ref")["y"]).all()
    (here / "p.mlir").write_text(layer.ir())
    assert accy_opt("p.mlir", "--emit", "binary").stdout_bytes == text.prepare().binary()
    assert isinstance(layer.lower(), ModuleOp) and "simt.kernel" in str(layer.lower("gpu"))


@pytest.mark.parametrize(("power", "x", "slope"), [(1.5, 0, 0), (2.5, 4, 20), (-2, 1e-10, -2e30), (-0.5, 4, -1 / 16)])
def test_the_slope_of_a_power(power, x, slope):
    assert accy.program(accy.f32)(lambda x: x**power).grad()(x) == pytest.approx(slope)


def test_a_program_can_call_another():
    square = accy.program(accy.f32(2, 3))(lambda x: x * x)
    both = accy.program(accy.f32(2, 3))(lambda y: square(y) + square(x=X))
    assert np.array_equal(both(X + 1), (X + 1) ** 2 + X**2)


LEAKED = []
accy.program(accy.f32(3))(lambda x: LEAKED.append(x) or x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "a Python `if`"),
        (lambda x: x + LEAKED[0], "leaked from another trace"),
        (lambda x: x + x.T.reshape(2, 3).named("a", "b"), "named 'b' and 'lane'"),
        (lambda x: x.sum("lame"), "axis named 'lame'"),
        (lambda x: x @ x, "cannot multiply"),
        (lambda x: float(x.sum()), "a Python number"),
        (lambda x: np.arcsin(x), "numpy.arcsin cannot take"),
        (lambda x: x + "1", "not str"),
        (lambda x: x + None, "not NoneType"),
        (lambda x: x.argmax(0, None, True), "too many positional"),
        (lambda x: np.reshape(x, (3, 2), "A"), "no memory layout"),
        (lambda x: x.astype(np.uint32), "is no element type"),
        (lambda x: 2**x, "a number of halves"),
        (lambda x: x[x], "must be a whole number or a slice"),
        (lambda x: x.astype(accy.f16) * 1e9, "too large for f16"),
        (lambda x: x.astype(accy.i32) + 1, "may not fit i32"),
    ],
)
def test_an_error_points_at_the_python_line(body, message):
    with pytest.raises(accy.Error, match=re.escape(message)) as caught:
        accy.program(accy.f32(2, lane=3))(body).verify()
    assert str(caught.value).startswith(f"{__file__}:{body.__code__.co_firstlineno}:")
    assert re.search(r"\n +\(lambda x: .*\n +\^+", str(caught.value))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: LEAKED[0] + 1, "only inside an @accy.program"),
        (lambda: accy.program(lambda x: x), "needs the parameters' types"),
        (lambda: accy.program(y=accy.f32(2))(lambda x: x), "do not fit the parameters"),
        (lambda: accy.program(X)(lambda x: x), "needs a type"),
        (lambda: accy.program(accy.f32(0))(lambda x: x), "empty axis"),
        (lambda: accy.program(accy.f32(2).within(0, 1))(lambda x: x), "only integers have ranges"),
        (lambda: accy.program(accy.f32(2))(lambda x: None), "returns nothing"),
        (lambda: accy.program(accy.f32(2))(lambda x: x).out("y"), "no output of the program"),
        (lambda: accy.f32(2.5), "whole numbers"),
    ],
)
def test_bad_use(attempt, message):
    with pytest.raises(accy.Error, match=message):
        attempt()
