"""A quantised RESIZE_BILINEAR by a power of two runs as an integer depthwise convolution."""

import numpy as np
import pytest

import accy
from tests.frontends.tflite.models import Sketch


def upsampling(folder, shape, sizes, dtype="int8", **options):
    s = Sketch(dtype)
    x = s.input(shape, name="x")
    y = s.like(x, (shape[0], *sizes, shape[3]), "y")
    s.finish(s.op("RESIZE_BILINEAR", [x, s.ints(sizes)], y, "ResizeBilinear", **options))
    return accy.load(s.saved(folder)), s


@pytest.mark.parametrize(
    ("dtype", "sizes", "options"),
    [
        ("int8", (10, 12), {"half_pixel_centers": True}),
        ("uint8", (40, 6), {"half_pixel_centers": True}),
        ("int8", (17, 11), {"align_corners": True}),
        ("uint8", (1, 24), {}),
    ],
)
def test_the_rtl_has_refs_bits_and_is_within_a_step_of_litert(dtype, sizes, options, tmp_path):
    model, s = upsampling(tmp_path, (2, 5, 6, 19), sizes, dtype, **options)
    ours, (theirs,) = model.run(s.inputs, "tpu")["y"], s.litert()
    assert np.array_equal(ours, model.run(s.inputs, "ref")["y"])
    assert abs(ours.astype(int) - theirs).max() <= 1


def test_it_takes_under_two_cycles_for_each_vector_of_its_result(tmp_path):
    model, _ = upsampling(tmp_path, (1, 32, 32, 32), (64, 64), half_pixel_centers=True)
    estimate = model.compile("tpu").estimate()
    assert {layer["kind"] for layer in estimate["layers"]} == {"resize"}
    assert estimate["predicted_cycles"][0] < 2 * (64 * 64 * 2)
