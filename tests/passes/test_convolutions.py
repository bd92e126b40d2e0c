"""Convolutions and pools on the systolic core: the cycles that networks rest on, and the odd cases."""

import numpy as np
import pytest

import accy
from accy.passes.rewrites import counting_rewrites
from tests.helpers import HARDWARE, agrees_with_ref, cycles, program

RANDOM = np.random.default_rng(0)


def layer(channels, filters, side, taps, then=lambda y, x: y, dtype=np.int8, zero=0, **settings):
    weights = RANDOM.integers(
        np.iinfo(dtype).min, np.iinfo(dtype).max + 1, (filters, channels // settings.get("groups", 1), taps, taps)
    )
    bias, scales = RANDOM.integers(-9999, 9999, (filters, 1, 1)), RANDOM.uniform(1e-4, 1e-3, (filters, 1, 1))

    @accy.program(accy.i8(1, channels, side, side))
    def network(x):
        w = accy.constant(weights.astype(dtype)) - zero
        sums = accy.conv2d(x + 5, w, **{"pad": taps // 2} | settings) + accy.constant(bias.astype(np.int32))
        return then(accy.requant(sums, accy.constant(scales.astype(np.float32)), accy.i8, zero=-3), x)

    return network


def residual(y, x):
    return accy.requant_add(y, 0.07, 3, x, 0.02, -128, 0.05, -100)


def pool(y, x):
    return accy.maxpool2d(y, 3, 2, 1)


@pytest.mark.parametrize(
    ("source", "least"),
    [
        (layer(64, 64, 56, 3, residual), 0.99),
        (layer(512, 512, 7, 3), 0.99),
        (layer(128, 256, 28, 3, stride=2), 0.99),
        (layer(64, 128, 56, 1, stride=2), 0.97),
        (layer(64, 256, 56, 1), 0.99),
        (layer(48, 80, 37, 5, dilation=2), 0.99),
        (layer(512, 512, 7, 3, dtype=np.uint8, zero=100), 0.99),
        # 147 products of each 160 are of use.
        (layer(3, 64, 224, 7, pool, stride=2), 0.88),
        # A pass uses 9 of a column's 16 multipliers, and the port is about as busy as the array.
        (layer(96, 96, 28, 3, groups=96), 0.36),
    ],
    ids=["residual", "7x7", "strided", "downsample", "pointwise", "dilated", "uint8", "first", "depthwise"],
)
def test_a_layer_is_one_kernel_that_keeps_the_array_busy(source, least):
    report = source.compile().estimate()
    assert len(report["layers"]) == 1 and least <= report["utilization"] < 1


def test_memory_holds_no_im2col_matrix():
    compiled = layer(16, 16, 40, 3).compile()
    image, weights = 16 * 40 * 40, 16 * 16 * 9
    assert compiled.executable.stream.boot_word * 16 < 2 * image + weights + 2048


@pytest.mark.parametrize("hw", HARDWARE[:3], ids=str)
def test_unsigned_weights_with_a_zero_point_stay_bytes(hw):
    with counting_rewrites() as fired:
        agrees_with_ref(layer(17, 17, 11, 3, residual, np.uint8, 100), hw=hw, round_trip=not hw, saved=True)
    assert fired["lower-to-tpu: weights kept to a byte"]


@pytest.mark.parametrize(
    ("side", "size", "stride", "pad"), [(16, 3, 2, 1), (15, 3, 2, 0), (17, 2, 2, 0), (14, 2, 2, 1), (12, 3, 1, 1)]
)
def test_a_pool_is_fused_with_its_convolution(side, size, stride, pad):
    source = layer(32, 24, side, 3, lambda y, x: accy.maxpool2d(y, size, stride, pad) + 1)
    assert len(agrees_with_ref(source, stall_percent=20)["layers"]) == 1


@pytest.mark.parametrize(
    "text",
    [
        "input x : u8[1, 2, 70000]\ninput w : i8[3, 2, 5]\ny = conv1d(x - 7, w, pad=2)",
        "input x : i8[1, 1, 2, 70000]\ny = maxpool2d(x, [1, 3], 1, [0, 1])",
        "input x : i32[2, 5, 6, 7] in [-70000, 70000]\ninput w : i32[4, 5, 3, 2] in [-300, 300]\n"
        "y = conv2d(x, w, pad=2)",
        "input x : i8[1, 4, 5, 5]\ninput w : i8[4, 4, 2, 2]\ny = conv2d(x, w, stride=9, pad=40, dilation=17)",
        "input x : i8[3, 20, 600]\ninput w : i8[2, 20, 301]\ny = conv1d(x, w, pad=150)",
    ],
    ids=["long", "long pool", "limbs", "mostly pads", "many taps"],
)
def test_windows_too_large_for_the_coordinates_or_the_banks(text):
    for hw in HARDWARE[:2]:
        agrees_with_ref(program(f"{text}\noutput y"), hw=hw)


@pytest.mark.parametrize("hw", HARDWARE[:3], ids=str)
@pytest.mark.parametrize(
    "source",
    [
        layer(40, 40, 13, 3, residual, groups=40),
        layer(17, 17, 14, 5, dtype=np.uint8, zero=100, groups=17, stride=2),
        layer(16, 16, 15, 3, pool, groups=16, dilation=2, pad=2),
        layer(5, 5, 23, 9, groups=5, stride=(1, 2), dilation=(2, 3), pad=5),
        program("input x : i8[3, 20, 70]\ninput w : i8[20, 1, 17]\ny = conv1d(x, w, pad=8, groups=20)\noutput y"),
        program(
            "input x : i32[2, 5, 6, 7] in [-70000, 70000]\ninput w : i32[5, 1, 3, 2] in [-300, 300]\n"
            "y = conv2d(x, w, pad=2, groups=5)\noutput y"
        ),
    ],
    ids=["3x3", "strided", "dilated", "phases of both", "one axis", "limbs"],
)
def test_depthwise_mode_takes_any_window(source, hw):
    report = agrees_with_ref(source, hw=hw, round_trip=not hw)
    assert report["macs"] == source.compile(hw=hw | {"depthwise": 0}).estimate()["macs"]


@pytest.mark.parametrize(
    ("channels", "side", "taps", "settings"),
    [(32, 56, 3, {}), (240, 14, 5, {}), (960, 7, 3, {}), (64, 28, 7, {}), (64, 32, 3, {"dilation": 2, "pad": 2})],
)
def test_depthwise_mode_does_at_least_48_multiply_adds_a_cycle(channels, side, taps, settings):
    source = layer(channels, channels, side, taps, groups=channels, **settings)
    assert channels * (side * taps) ** 2 >= 48 * cycles(source)


@pytest.mark.parametrize("exponent", [-59, -16, 16, 59])
def test_a_requant_add_takes_scales_as_far_apart_as_the_language_does(exponent):
    source = f"input a : u8[256]\ny = requant_add(a, {1.1 * 2.0**exponent}, 3, a, 1.1, 7, 1.0, 9)\noutput y"
    agrees_with_ref(program(source), extremes=True)


def then_conv(channels, filters, taps, **settings):
    weights = RANDOM.integers(-128, 128, (filters, channels, taps, taps)).astype(np.int8)
    return lambda y, x: accy.requant(accy.conv2d(y + 3, accy.constant(weights), **settings), 1e-3, accy.i8)


def then_depthwise(y, x):
    weights = accy.constant(RANDOM.integers(-128, 128, (48, 1, 3, 3)).astype(np.int8))
    return accy.requant(accy.conv2d(y + 3, weights, stride=2, pad=1, groups=48), 1e-2, accy.i8)


def then_scaled_pool(y, x):
    return accy.maxpool2d(y, 2, 2) * accy.constant(np.arange(32, dtype=np.int32).reshape(32, 1, 1)) * 3


@pytest.mark.parametrize(
    ("source", "hw"),
    [
        (layer(16, 40, 56, 1, then_conv(40, 9, 1, stride=2)), {}),
        (layer(24, 24, 28, 1, then_conv(24, 7, 2, stride=2)), HARDWARE[2]),
        (layer(16, 48, 56, 1, then_depthwise), {}),
        (layer(64, 32, 14, 1, then_scaled_pool), HARDWARE[2]),
        (program("input x : i8[2, 24, 20, 20]\ny = maxpool2d(maxpool2d(x, 2, 1), 3, 2, 1)\noutput y"), HARDWARE[3]),
    ],
    ids=["two convolutions", "small banks", "depthwise", "pool with operands", "two pools"],
)
def test_a_producer_and_its_consumer_share_stripes(source, hw):
    report = agrees_with_ref(source, hw=hw, stall_percent=20)
    assert len(report["layers"]) == 1 and report["macs"] == source.compile(opt=0).estimate()["macs"]


def test_stripes_spare_a_narrow_port_the_expanded_image():
    source, hw = layer(8, 64, 56, 1, then_conv(64, 8, 1)), {"bus_bytes": 4}
    expanded_image_beats = 64 * 56 * 56 // 4
    assert cycles(source, 2, hw) < expanded_image_beats < cycles(source, 1, hw) / 2


def test_a_convolution_is_fused_with_both_its_neighbours():
    source = layer(16, 48, 84, 1, lambda y, x: accy.maxpool2d(then_conv(48, 48, 1)(y, x), 2, 2))
    layers = source.compile(hw={"bus_bytes": 4}).estimate()["layers"]
    assert [each["macs"] // 84**2 for each in layers] == [16 * 48 + 48 * 48]


def test_convolutions_that_keep_the_array_busy_stay_apart():
    assert len(layer(32, 32, 14, 3, then_conv(32, 32, 3, pad=1)).compile().estimate()["layers"]) == 2


def test_a_tile_that_spans_the_image_loads_no_padding():
    padded_image_beats = 960 * 9 * 9 // 16
    assert agrees_with_ref(layer(960, 960, 7, 3, groups=960))["cycles"] < 1.05 * padded_image_beats


def test_a_deep_convolution_keeps_its_image_while_its_weights_stream():
    with counting_rewrites() as fired:
        agrees_with_ref(layer(136, 36, 4, 3), hw=HARDWARE[2])
    assert fired["tpu-tile: panel kept"]
