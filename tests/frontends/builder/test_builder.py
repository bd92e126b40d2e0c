"""The builder that the front ends share."""

import itertools

import numpy as np
import pytest
from xdsl.utils.exceptions import VerifyException

import accy
from accy.dialects.tiny.array_builder import broadcast_shape
from tests.helpers import program


def test_the_broadcasting_rule_is_numpys():
    shapes = [shape for rank in range(3) for shape in itertools.product(range(3), repeat=rank)]
    for pair in itertools.product(shapes, repeat=2):
        try:
            expected = np.broadcast_shapes(*pair)
        except ValueError:
            with pytest.raises(VerifyException, match="cannot broadcast"):
                broadcast_shape(*pair)
        else:
            assert broadcast_shape(*pair) == expected


@pytest.mark.parametrize(
    ("before", "culprit", "after"),
    [
        ("sum(x, [1, ", "1", "])"),
        ("sum(x, [", '"q"', ', "q"])'),
        ("sum(x, ", "True", ", keepdims=True)"),
        ("sum(x, 1, keepdims=", "1", ")"),
        ("pad(x, [[0, ", "-1", "], [-1, 0]])"),
        ("pad(x, 1, ", "x", ")"),
        ("requant_add(x, 1, ", "k", ", x, k, 0, k, 0)"),
        ("x[", "2", ", 2]"),
    ],
)
def test_an_error_points_at_its_argument_among_equal_ones(before, culprit, after):
    with pytest.raises(accy.Error) as caught:
        program(f"input x : i8[2, 3]\nk = 300\ny = {before}{culprit}{after}\noutput y")
    span, start = caught.value.span, len(f"y = {before}") + 1
    assert (span.line, span.column, span.end_column) == (3, start, start + len(culprit))


def test_settings_can_be_numpy_values_and_ranges():
    def operations(axes, shape):
        traced = accy.program(accy.f32(2, 3, 4))(lambda x: accy.reshape(accy.sum(x, axes, keepdims=True), shape))
        return [*map(repr, traced.operations)]

    assert operations(range(2), np.array([2, 2])) == operations((0, np.int8(1)), (2, -1))


def test_a_trace_goes_on_after_an_error_or_a_translation_inside_it():
    @accy.program(accy.f32(2))
    def outer(x):
        with pytest.raises(accy.Error, match="softmax needs exactly one axis"):
            accy.softmax(x, "lane")
        with pytest.raises(accy.Error, match="maximum cannot broadcast"):
            accy.maximum(x, np.ones(3))
        return program("input a : f32[2]\nb = a * 2\noutput b")(x) + x

    assert outer([1, 2]).tolist() == [3, 6]
