"""What the backend builds out of Vulkan's looser operations gives IEEE's very bits."""

import re

import ml_dtypes
import numpy as np
import pytest

from accy.backends.vulkan import floats
from accy.support import ieee
from tests.helpers import agrees_with_ref, at_the_devices_mercy, backend_of, program

COUNT = 1 << 18
FRACTIONS = [0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x8000, 0x1_8000, 0x40_0000, 0x7F_E000, 0x7F_F000, 0x7F_FFFF]


def operands(seed):
    """Any bits; the ends and the ties of every binade; and small whole numbers, which make exact results."""
    random = np.random.default_rng(seed)
    any_bits = random.integers(1 << 32, size=COUNT, dtype=np.uint32)
    edges = any_bits & 0xFF80_0000 | random.choice(FRACTIONS, COUNT).astype(np.uint32)
    special = random.choice(np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3e-45, 2, 0.5], np.float32), COUNT)
    whole = (random.integers(-300, 300, COUNT) / 2).astype(np.float32)
    return random.permutation(np.concatenate([any_bits.view(np.float32), edges.view(np.float32), special, whole]))


def assert_exact(expression, function, target="vulkan"):
    a, b = operands(0), operands(1)
    text = f"input a : f32[{a.size}]\ninput b : f32[{a.size}]\ny = {expression}\noutput y"
    found = program(text).run([a, b], backend_of(target))["y"]
    with np.errstate(all="ignore"):
        wrong = ~ieee.identical(found.astype(np.float64), expected := function(a, b).astype(np.float64))
        if re.search(r" [-+*] ", expression):
            wrong &= ~at_the_devices_mercy(target, a, b, a * b, a + b, expected)
    assert not wrong.any(), (a[wrong][:3], b[wrong][:3], found[wrong][:3])


EXACT = {
    "a / b": np.divide,
    "sqrt(a)": lambda a, b: np.sqrt(a),
    "a * b + a": lambda a, b: a * b + a,
    "(a + b) - a": lambda a, b: (a + b) - a,
    "round(a)": lambda a, b: np.rint(a),
    "maximum(a, b)": ieee.maximum,
    "minimum(a, b)": ieee.minimum,
    "clip(a, -1, 0)": lambda a, b: ieee.minimum(ieee.maximum(a, np.float32(-1)), np.float32(0)),
    "cast(a, i32)": lambda a, b: np.trunc(np.nan_to_num(a.astype(np.float64)).clip(-(2**31), 2**31 - 1)) + 0,
    "cast(a, f16)": lambda a, b: a.astype(np.float16),
    "cast(cast(a, f16), f32)": lambda a, b: a.astype(np.float16),
    "cast(a, bf16)": lambda a, b: a.astype(ml_dtypes.bfloat16),
    "a * 0": lambda a, b: a * 0,
    "a + 0": lambda a, b: a + 0,
    "0 - a": lambda a, b: 0 - a,
    "a - a": lambda a, b: a - a,
    "a * (cast(b, u8) > 300)": lambda a, b: a * 0,
    "a * (where(cast(b, u8) > 300, b, 1) - 1)": lambda a, b: a * 0,
}


@pytest.mark.parametrize("expression", EXACT)
def test_floats(expression):
    assert_exact(expression, EXACT[expression])


@pytest.mark.parametrize("ulps", [-6, 6])
@pytest.mark.parametrize("expression", ["a / b", "sqrt(a)"])
def test_a_device_whose_estimates_are_off(monkeypatch, expression, ulps):
    """Vulkan allows 2.5 units for a quotient and about 5 for a root. Lavapipe's own are exact."""
    for name in ("estimate_quotient", "estimate_root"):
        exact = getattr(floats, name)
        monkeypatch.setattr(floats, name, lambda *given, exact=exact: exact(*given) * (1 + ulps * 2.0**-23))
    assert_exact(expression, EXACT[expression])


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_every_narrow_float_widens(name, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        found = program(f"input x : {name}[65536]\ny = cast(x, f32)\noutput y").run([x], "vulkan")["y"]
        assert ieee.identical(found, x.astype(np.float32)).all()


@pytest.mark.parametrize(
    ("scale", "zero"), [(2**-24, 0), (3e-8, 5), (1.0, 2**31 - 1), (1.0, -(2**31)), (1.00001, 2**31 - 200), (1e30, 128)]
)
@pytest.mark.parametrize("extremes", [False, True])
def test_requant(scale, zero, extremes):
    lines = [f"{name} = requant(x, {scale}, {name}8, zero={zero})" for name in "iu"]
    text = "\n".join(["input x : i32[65536] in [-2147483648, 2147483647]", *lines, "output i, u"])
    agrees_with_ref(program(text), target="vulkan", extremes=extremes)
