"""The forms that fill the array for a convolution with few channels or filters, narrow groups or input dilation."""

import numpy as np
import pytest

import accy
from accy.dialects.tiny import WindowDim
from accy.dialects.tiny.convolution import SpatialAxis
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.lowering.phases import phases
from tests.helpers import HARDWARE, agrees_with_ref, cycles, program
from tests.passes.test_convolutions import layer, pool, residual


def conv(image, weights, settings="", x="x", w="w"):
    """A layer whose weights are an input."""
    return program(
        f"input x : u8{image}\ninput w : i8{weights}\ny = requant(conv2d({x}, {w}, {settings}), 0.001, u8)\noutput y"
    )


@pytest.mark.parametrize("hw", HARDWARE[:3], ids=str)
@pytest.mark.parametrize(
    ("source", "rewrites"),
    [
        (layer(3, 64, 22, 7, pool, stride=2), ["windows gathered", "repacked by the host"]),
        (layer(3, 16, 12, 3, pool), ["taps of a row folded"]),
        (conv([1, 1, 30, 6], [32, 1, 10, 2], "pad=1"), ["taps of a column folded", "repacked by the host"]),
        (layer(3, 16, 32, 4, stride=4, pad=0), ["space to depth"]),
        (layer(3, 3, 23, 3, residual), ["pixels packed", "repacked by the core"]),
        (layer(16, 2, 16, 3, dtype=np.uint8, zero=100), ["pixels packed", "weights kept to a byte"]),
        (conv([1, 1, 24, 32], [1, 1, 3, 3], "pad=1"), ["pixels packed", "repacked by the core"]),
        (conv([1, 32, 6, 6], [32, 4, 3, 3], "pad=1, groups=8"), ["groups merged", "repacked by the host"]),
        (conv([1, 32, 9, 9], [32, 4, 3, 3], "groups=8", w="relu(w)"), ["groups merged", "repacked by the core"]),
        (layer(40, 40, 12, 3, residual, groups=5), ["groups merged"]),
        (conv([1, 16, 25, 3], [16, 1, 3, 2], "groups=16, pad=1", x="minimum(x, 200)"), ["depthwise down the columns"]),
        (conv([1, 32, 16, 32], [2, 32, 3, 3], "pad=1"), ["weights transposed"]),
        (layer(12, 24, 12, 3, groups=12), ["channels repeated"]),
        (layer(16, 16, 12, 5, groups=8), ["channels repeated"]),
        (layer(20, 16, 9, 3, input_dilation=2), ["input dilation in phases", "gaps' fill added"]),
        (layer(20, 4, 9, 2, input_dilation=2), ["input dilation in phases", "pixels packed"]),
        (layer(48, 32, 9, 1, input_dilation=2), ["phase with no taps"]),
        (conv([1, 4, 5, 5], [4, 4, 3, 3], "input_dilation=2", x="x - 9"), ["input dilation written out"]),
    ],
    ids=[
        "gathered",
        "folded rows",
        "folded columns",
        "space to depth",
        "pixels with a remainder",
        "pixels of uint8 weights",
        "pixels of input weights",
        "groups by the host",
        "groups by the core",
        "groups left over",
        "tall depthwise",
        "transposed weights",
        "multiplier",
        "pairs of channels",
        "phases",
        "phases side by side",
        "empty phases",
        "zero point in the gaps",
    ],
)
def test_each_form_keeps_the_answer_and_the_count(source, rewrites, hw):
    with counting_rewrites() as counts:
        report = agrees_with_ref(source, hw=hw, round_trip=not hw, saved=not hw)
    fired = {label.partition(": ")[2] for label, count in counts.items() if count}
    assert hw or fired >= set(rewrites)
    assert report["macs"] == sum(op.macs for op in source.lower("ref").walk() if op.name == "tiny.conv")


@pytest.mark.parametrize(
    ("image", "weights", "settings", "most"),
    [
        ([1, 128, 14, 14], [128, 4, 3, 3], "pad=1, groups=32", 16_000),
        ([1, 3, 112, 112], [24, 3, 3, 3], "pad=1, stride=2", 15_500),
        ([1, 1, 128, 128], [1, 1, 3, 3], "pad=1", 9_000),
        ([1, 32, 64, 64], [3, 32, 3, 3], "pad=1", 40_000),
        ([1, 32, 28, 28], [64, 1, 3, 3], "pad=1, groups=32", 9_000),
        ([1, 64, 28, 28], [64, 2, 3, 3], "pad=1, groups=32", 20_000),
        ([1, 104, 14, 14], [104, 8, 3, 3], "pad=1, groups=13", 15_500),
        ([1, 64, 16, 16], [64, 64, 4, 4], "pad=2, input_dilation=2", 68_000),
    ],
    ids=["grouped", "stem", "one channel", "three filters", "multiplier", "pairs", "odd groups", "transposed"],
)
def test_narrow_layers_with_input_weights_are_fast(image, weights, settings, most):
    assert cycles(conv(image, weights, settings)) <= most


def test_a_strided_convolutions_gradient_multiplies_no_zeros():
    @accy.program(accy.f32(1, 16, 16, 16), accy.f32(16, 16, 3, 3))
    def strided(x, w):
        return accy.sum(accy.conv2d(x, w, stride=2, pad=1))

    report = agrees_with_ref(strided.grad("x"))
    assert report["cycles"] < 1.5 * report["macs"] / 16


@pytest.mark.parametrize(("weights", "groups"), [((20, 16, 3, 3), 1), ((16, 8, 1, 3), 2), ((16, 1, 4, 4), 16)], ids=str)
def test_an_infinite_weight_gives_nan_where_it_meets_a_gap(weights, groups):
    source = program(
        f"input x : f32[1, 16, 9, 9]\ninput w : f32{list(weights)}\n"
        f"y = conv2d(x, w, input_dilation=2, groups={groups})\noutput y"
    )
    inputs = {"x": np.ones((1, 16, 9, 9), np.float32), "w": np.ones(weights, np.float32)}
    inputs["w"][9, 0, 0, 1] = np.inf
    with counting_rewrites() as counts:
        y, expected = (source.run(inputs, target=target)["y"] for target in ("tpu", "ref"))
    assert counts["lower-to-tpu: gaps' NaNs added"] and np.isnan(y[0, 9]).any() and np.isinf(y[0, 9]).any()
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (2, 1), (2, 16)])
@pytest.mark.parametrize("dtype", [accy.f32, accy.bf16, accy.i8], ids=str)
def test_the_gaps_decide_the_sign_of_a_sum_of_zeros(is_constant, taps, groups, dtype):
    x, w = np.zeros((1, 16, 9, 9), np.float32), -np.ones((16, 16 // groups, taps, taps), np.int8)
    w[3, 0, 0, 0] = w[5] = 1

    @accy.program(x=accy.f32(*x.shape), given=dtype(*w.shape))
    def source(x, given):
        return accy.conv2d(x, accy.constant(w, dtype) if is_constant else given, input_dilation=2, groups=groups)

    y, expected = (source.run([x, w], target=target)["out"] for target in ("tpu", "ref"))
    assert y.tobytes() == expected.tobytes() and np.signbit(y).mean() > 0.8


@pytest.mark.parametrize("pixels", [1, 2, 3, 4])
@pytest.mark.parametrize("window", [WindowDim(2, 1, 3), WindowDim(1, -1, 2, 2, 3), WindowDim(6, 4, 0, 3, 4)], ids=str)
def test_phases_give_each_output_its_own_taps_once(window, pixels):
    size, taps = 11, 4
    axis = SpatialAxis(window, size, taps, window.output_size(size, taps))
    expected = [
        (output, tap, position // window.input_dilation)
        for output in range(axis.outputs)
        for tap in range(taps)
        if not (position := output * window.stride + tap * window.dilation - window.low) % window.input_dilation
    ]
    found = [
        (
            phase.first + number * phase.period + pixel,
            tap,
            phase.start + number * phase.stride + (run.first + steps * run.step + shifts * run.shift) * phase.dilation,
        )
        for phase in phases(axis, pixels, undilated=False)
        for number in range(phase.windows)
        for run in phase.runs
        for shifts, pixel in enumerate(run.pixels)
        for steps, tap in enumerate(run.taps)
    ]
    assert sorted(found) == expected
