"""`ref`'s quick paths give the bits of the plain definitions."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

import accy
from accy.dialects import tiny
from accy.dialects.tiny.convolution import SpatialAxis, WindowDim
from accy.dialects.tiny.interpreter import apply, output_values
from accy.dialects.tiny.reductions import integer_product
from accy.support.special import erf


@pytest.mark.parametrize("depth", [1, 63, 259, 1024, 1025, 5000])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (np.int8(-128), np.int8(-127)),
        (np.uint8(255), np.uint8(255)),
        (255, np.int8(127)),
        (4097, 4097),
        ((1 << 23) + 1, (1 << 23) + 1),
        ((1 << 27) + 1, -(1 << 27) - 1),
        (np.int32(-(1 << 31)), np.int32((1 << 31) - 1)),
    ],
)
def test_integer_products_are_exact_at_the_ends_of_their_ranges(left, right, depth):
    a, b = np.full((2, depth), left), np.full((depth, 3), right)
    a[0, 0] = b[0, 0] = 1
    exact = a.astype(object) @ b.astype(object)
    assert not ((integer_product(a, b).astype(object) - exact) % (1 << 64)).any()


def test_erf_is_within_two_units_in_the_last_place():
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(-7, 7, 20_000), 2.0 ** random.uniform(-140, 2, 20_000)])
    exact = np.array([*map(math.erf, x)])
    assert (abs(erf(x) - exact) <= 2 * np.spacing(abs(exact))).all()
    assert str(erf(np.array([-0.0, 0.0, np.inf, -np.inf, np.nan])).tolist()) == "[-0.0, 0.0, 1.0, -1.0, nan]"


@pytest.mark.parametrize("dtype", [accy.i8, accy.u8])
def test_the_table_of_a_quantised_add_has_every_pair(dtype):
    source = accy.program(a=dtype(256, 256), b=dtype(256))(lambda a, b: accy.requant_add(a, 0.3, 3, b, 0.7, 5, 0.9, 7))
    values = np.arange(256).astype(dtype.numpy)
    inputs = {"a": np.repeat(values, 256).reshape(256, 256), "b": values}
    plain = output_values(source.lower("ref"), inputs, np.asarray, apply)
    assert np.array_equal(source.run(inputs, "ref")["out"], plain["out"])


def test_constant_expressions_run_once_for_a_compiled_program(here, monkeypatch):
    (here / "p.tiny").write_text("input x : f32[2]\nconst c : f32[2] = [1, 2]\ny = x * exp(c)\noutput y\n")
    compiled, calls = accy.load(here / "p.tiny").compile("ref"), []
    monkeypatch.setattr(tiny.Exp, "evaluate", lambda self, x: calls.append(x) or np.exp(x))
    first, second = (compiled.run([[1, 1]])["y"] for _ in range(2))
    assert len(calls) == 1 and np.array_equal(first, second) and np.allclose(first, np.exp([1, 2]))


def test_dead_values_are_freed():
    def chain(x):
        for _ in range(40):
            x = x * x
        return x

    compiled, x = accy.program(accy.f32(1 << 16))(chain).compile("ref"), np.ones(1 << 16, np.float32)
    tracemalloc.start()
    try:
        compiled.run([x])
        assert tracemalloc.get_traced_memory()[1] < 6 * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_tap_overlaps_the_input_where_its_position_is_an_element():
    for stride, low, dilation, spacing in itertools.product((1, 2, 3, 6), (-3, 0, 2, 9), (1, 2), (1, 2, 4, 5)):
        axis = SpatialAxis(WindowDim(stride, low, 0, dilation, spacing), size=7, taps=3, outputs=9)
        for tap in range(axis.taps):
            reads = {output: (output * stride + tap * dilation - low) / spacing for output in range(axis.outputs)}
            outputs, inputs = axis.overlap(tap)
            expected = [(output, read) for output, read in reads.items() if read in range(axis.size)]
            assert [*zip(range(axis.outputs)[outputs], range(axis.size)[inputs], strict=True)] == expected


@pytest.mark.parametrize("largest", [255, 16_383, 1_000_001])
def test_an_integer_convolution_is_exact_past_the_precision_of_float32(largest):
    types = {"x": accy.i32(1, 15, 9).within(0, largest), "w": accy.i8(1, 15, 9).within(0, 15)}
    source = accy.program(**types)(lambda x, w: accy.conv1d(x, w))
    assert source(np.full((1, 15, 9), largest), np.full((1, 15, 9), 15)).item() == 15 * 9 * 15 * largest


def test_expanded_weights_are_not_kept():
    weights = np.random.default_rng(0).integers(-9, 9, (8, 256, 256), np.int8)

    def chain(x):
        for layer in weights:
            x = x @ accy.cast(accy.constant(layer, accy.i8), accy.f32)
        return x

    compiled = accy.program(accy.f32(256))(chain).compile("ref")
    tracemalloc.start()
    try:
        compiled.run([np.ones(256)])
        assert tracemalloc.get_traced_memory()[0] < weights.nbytes
    finally:
        tracemalloc.stop()
