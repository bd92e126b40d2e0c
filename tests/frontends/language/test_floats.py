"""Floats as the manual has them: types, special values, error bounds, and the way in and out of files."""

import math

import ml_dtypes
import numpy as np
import pytest

import accy
from accy.support.dtypes import DType
from accy.support.ieee import identical
from tests.helpers import accy_run, agrees_with_ref, at_the_devices_mercy, backend_of, program

INF, NAN = math.inf, math.nan
HEAD = "input f : f32[2]\ninput h : f16[2]\ninput b : bf16[2]\ninput i : i8[2]\ninput m : bool[2]\nn = 3\n"


@pytest.mark.parametrize(
    ("dtype", "expressions"),
    [
        ("f16", "h + 1; h * 0.5; -h; relu(h); h * m; where(m, h, 0); max(h); mean(h); softmax(h); exp(h); h / h"),
        ("f32", "h + b; h + i; i * 0.5; i / i; mean(i); exp(i); h @ h; i @ b; sum(h); h + 70000; h * n; 1 / 3"),
        ("i32", "argmax(h); m + m; sum(m); where(m, 1, 0); m + 1; where(m, i, 300)"),
        ("i8", "round(i); where(m, i, 0); cast(f, i8); cast(m, i8)"),
        ("bool", "h < f; i == 3; cast(f, bool); maximum(m, m); max(m); True"),
    ],
)
def test_types(dtype, expressions):
    for expression in expressions.split("; "):
        assert str(program(f"{HEAD}y = {expression}\noutput y").outputs["y"].dtype) == dtype, expression


@pytest.mark.parametrize("target", ["ref", "tpu", "gpu", "vulkan", "cuda"])
@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("x + 0", [-0.0, INF, NAN], [0.0, INF, NAN]),
        ("x * 0 + (x - x)", [1, INF, NAN], [0, NAN, NAN]),
        ("1 / -x", [0.0, -0.0, INF], [-INF, INF, -0.0]),
        ("relu(x)", [-0.0, -INF, NAN], [0.0, 0.0, NAN]),
        ("maximum(x, -x)", [-0.0, 0.0, NAN], [0.0, 0.0, NAN]),
        ("minimum(x, -x)", [-0.0, 0.0, NAN], [-0.0, -0.0, NAN]),
        ("round(x)", [0.5, 1.5, -0.4, 2.5, 8388607.5, 1e30], [0, 2, -0.0, 2, 8388608, 1e30]),
        ("cast(x, i8)", [-1.9, 1.9, 200, -INF, NAN], [-1, 1, 127, -128, 0]),
        ("cast(x, i32)", [3e9, -3e9, NAN], [2**31 - 1, -(2**31), 0]),
        ("cast(x, f16)", [65519, 65520, 2**-25, 1.0001 * 2**-25], [65504, INF, 0, 2**-24]),
        ("cast(wrap(cast(x, i32) + 1, i32), bf16)", [2**30 + 2**22, -(2**30)], [2**30 + 2**23, -(2**30)]),
        ("x * x", [1e-20, 1e-23], [1e-40, 0]),
        ("(x != x) + 2 * (x >= x)", [NAN, 1], [1, 2]),
        ("sum(x)", [-0.0] * 37, -0.0),
        ("x @ x", [1.0] * 36 + [INF], INF),
        ("max(x)", [-INF] * 70 + [-0.0, 0.0, -0.0], 0.0),
        ("max(x)", [1.0] * 70 + [NAN, 2], NAN),
        ("argmax(x)", [1, 3, 3, 2], 1),
        ("argmax(x)", [1, INF, NAN, NAN], 2),
        ("softmax(x)", [1000, -INF, 1000], [0.5, 0, 0.5]),
        ("where(x > 0, x, -inf)", [1, 0], [1, -INF]),
    ],
)
def test_special_values(target, expression, x, expected):
    y = program(f"input x : f32[{len(x)}]\ny = {expression}\noutput y").run({"x": x}, backend_of(target))["y"]
    expected = np.array(expected, y.dtype).astype(np.float64)
    assert (identical(y.astype(np.float64), expected) | at_the_devices_mercy(target, expected) & (y == 0)).all(), y


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("erf", np.vectorize(math.erf)),
    ],
)
@pytest.mark.parametrize("target", ["tpu", "gpu", "vulkan", "cuda"])
def test_functions_are_within_four_ulp(name, function, target):
    random, count = np.random.default_rng(0), 1 << 16
    any_bits = random.integers(1 << 32, size=count, dtype=np.uint32).view(np.float32)
    x = np.concatenate([any_bits, *(random.uniform(-end, end, count).astype("f4") for end in (1.2, 5, 110))])
    x[:6] = 0.0, -0.0, INF, -INF, NAN, 1
    y = program(f"input x : f32[{x.size}]\ny = {name}(x)\noutput y").run({"x": x}, backend_of(target))["y"]
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.float64))
        is_right = identical(y, exact.astype(np.float32)) | at_the_devices_mercy(target, x, exact)
        assert is_right[:5].all() and (np.signbit(y) == np.signbit(exact))[~np.isnan(exact)].all()
        assert (abs(y - exact) / DType.F32.ulp(exact))[~is_right].max() <= 4


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sinusoids_of_any_float_are_within_their_bound(name):
    random, count = np.random.default_rng(0), 1 << 15
    any_bits = random.integers(1 << 32, size=count, dtype=np.uint32).view(np.float32)
    x = np.concatenate([any_bits, random.uniform(-7, 7, count), np.arange(count) * np.pi / 2], dtype=np.float32)
    x[:5] = 0.0, -0.0, INF, -INF, NAN
    y = program(f"input x : f32[{x.size}]\ny = {name}(x)\noutput y").run({"x": x}, "ref")["y"]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        is_right = identical(y, exact.astype(np.float32))
        assert is_right[:5].all() and (is_right | (abs(y - exact) <= 4 * DType.F32.ulp(exact) + 2.0**-26)).all()


def test_a_reduction_in_several_launches():
    agrees_with_ref(program("input x : bf16[530001]\ny = sum(x)\nz = max(x)\noutput y, z"), target="gpu")


def test_the_float_product_keeps_the_lanes_busy():
    source = program("input A : f32[64, 64]\ninput B : f32[64, 64]\nC = A @ B\noutput C")
    report = agrees_with_ref(source, target="gpu")
    assert report["cycles"] <= 29_800 and report["utilization"] == 64**3 / 16 / report["cycles"]


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("expression", ["exp(i)", "f + 1", "i < 3", "i", "where(m, h, b)"])
def test_the_tpu_takes_every_type(expression, level):
    agrees_with_ref(program(f"{HEAD}y = {expression}\noutput y, m, h, b"), opt=level)


def test_arrays_are_rounded_once_and_bf16_travels_as_float32(here):
    (here / "p.tiny").write_text("input x : bf16[2]\ninput m : bool[2]\ny = where(m, x, -x)\noutput y, m")
    x = np.array([1 + 2**-8 + 2**-40, 3])
    np.savez("in.npz", x=x, m=[1, 0])
    assert accy_run("p.tiny", "--target", "gpu", "--inputs", "in.npz", "--output", "out.npz").exit_code == 0
    with np.load("out.npz") as saved:
        assert (saved["y"].dtype, saved["y"].tolist(), saved["m"].dtype) == (np.float32, [1 + 2**-7, -3], bool)
    assert accy.load("p.tiny")(np.array([2, 3], ml_dtypes.bfloat16), [True, True])["y"].tolist() == [2, 3]
    with pytest.raises(accy.Error, match=r"1e\+39 at \[0\], which is too large for bf16"):
        accy.load("p.tiny")([1e39, INF], [1, 1])
    with pytest.raises(accy.Error, match=r"has 2 at \[1\]"):
        accy.load("p.tiny")(x, [1, 2])


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.0001, 3)])
def test_check_allows_rounding_and_no_more(here, monkeypatch, factor, status):
    (here / "p.tiny").write_text("input x : f32[8, 40]\ny = softmax(x @ transpose(x) / 40)\noutput y")
    measure = accy.Compiled.measure

    def skewed(self, inputs, **watching):
        result = measure(self, inputs, **watching)
        result.outputs["y"][3, 3] *= factor if result.report else 1
        return result

    monkeypatch.setattr(accy.Compiled, "measure", skewed)
    result = accy_run("p.tiny", "--target", "gpu", "--check")
    assert result.exit_code == status
    assert "1 of 64 elements differ; the worst is at [3, 3]" in result.stderr if status else "within" in result.stdout
