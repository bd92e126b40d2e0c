"""Chains on the systolic core: kernels that share a layer, and pass stripes to each other through rolling buffers."""

import numpy as np
import pytest

import accy
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu import tile
from accy.passes.tpu.tiling.chain import ChainPlanner
from accy.passes.tpu.tiling.partition import partition
from tests.helpers import HARDWARE, agrees_with_ref, cycles


def conv(x, filters, taps, **settings):
    random, depth = np.random.default_rng(filters), x.shape[1] // settings.get("groups", 1)
    weights = accy.constant(random.integers(-127, 128, (filters, depth, taps, taps)).astype(np.int8))
    bias = accy.constant(random.integers(-999, 999, (filters, 1, 1)).astype(np.int32))
    sums = accy.conv2d(x + 3, weights, **{"pad": taps // 2} | settings) + bias
    return accy.requant(sums, 0.015 / taps / depth**0.5, accy.i8, zero=-3)


def depthwise(x, taps=3, **settings):
    return conv(x, x.shape[1], taps, groups=x.shape[1], **settings)


def inverted_residual(x, expansion=3, stride=1):
    y = conv(depthwise(conv(x, expansion * x.shape[1], 1), stride=stride), x.shape[1], 1)
    return accy.requant_add(y, 0.07, -3, x, 0.05, -3, 0.09, -3) if stride == 1 else y


def conv_conv_pool(x):
    return accy.maxpool2d(conv(conv(x, 20, 3), 24, 3, dilation=2, pad=2), 3, 2, 1)


def channelwise(x):
    return accy.maxpool2d(depthwise(conv(x, 40, 1), 5), 2, 2)


def two_tables(x):
    def activated(y, scale):
        return accy.cast(accy.tanh(accy.cast(y, accy.f32) * scale) * 100.0, accy.i8)

    return activated(conv(activated(conv(x, 16, 3), 0.02), 16, 3), 0.03)


def five_kernels(x):
    return conv(depthwise(conv(depthwise(conv(x, 16, 3)), 32, 1), stride=2, pad=[[0, 1], [0, 1]]), 16, 1)


def rows_of_padding(x):
    """The last windows lie almost wholly below the image, and the strided kernel skips rows."""
    return conv(conv(conv(x, 16, 1), 16, 3, pad=[[4, 5], [1, 1]]), 16, 1, stride=3)


def on(body, *shape):
    return accy.program(accy.i8(*shape))(lambda x: body(x))


@pytest.mark.parametrize(
    ("body", "height", "lanes", "hw", "rewrite"),
    [
        (inverted_residual, 2, None, {}, "chain skewed"),
        (inverted_residual, 1, None, HARDWARE[2], "halo moved after the last stripe"),
        (inverted_residual, 30, None, {}, "chain of three or more"),
        (conv_conv_pool, 2, None, {}, "stripes in a loop"),
        (conv_conv_pool, 4, None, HARDWARE[2], "tiles followed one by one"),
        (channelwise, 1, 16, {}, "chain sliced"),
        (two_tables, 5, None, {}, "halo moved"),
        (five_kernels, 1, None, {}, "stripes in a loop"),
        (rows_of_padding, 1, None, {}, "halo moved after the last stripe"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_any_height_of_stripe_gives_the_answer(body, height, lanes, hw, rewrite, monkeypatch):
    monkeypatch.setattr(ChainPlanner, "_shapes", lambda self: [(height, lanes)])
    monkeypatch.setattr(tile._Tiler, "spans", lambda self, chains: [range(len(self.steps))])
    with counting_rewrites() as fired:
        agrees_with_ref(on(body, 2, 16, 19, 9), hw=hw, stall_percent=20)
    assert fired[f"tpu-tile: {rewrite}"]


def test_an_inverted_residual_is_one_layer_that_spares_the_port_both_expanded_images():
    source, hw = on(lambda x: inverted_residual(x, 6), 1, 16, 56, 56), {"bus_bytes": 4}
    report, expanded_image_beats = source.compile(hw=hw).estimate(), 96 * 56 * 56 // 4
    assert len(report["layers"]) == 1 and report["macs"] == source.compile(opt=0).estimate()["macs"]
    assert report["predicted_cycles"][0] < 1.1 * expanded_image_beats < cycles(source, 1, hw) / 3


def test_a_pool_hides_behind_the_array_even_in_wide_rows():
    alone = on(lambda x: conv(x, 16, 3), 1, 8, 16, 416)
    assert cycles(on(lambda x: accy.maxpool2d(conv(x, 16, 3), 2, 2), 1, 8, 16, 416)) < 1.04 * cycles(alone)


def test_weights_that_do_not_fit_beside_the_stripes_are_streamed():
    with counting_rewrites() as fired:
        on(lambda x: inverted_residual(x, 6), 1, 160, 20, 20).compile(hw={"bus_bytes": 8})
    assert fired["tpu-tile: chain's weights streamed"]


def test_a_stripe_that_is_too_wide_for_the_banks_is_sliced():
    with counting_rewrites() as fired:
        on(lambda x: depthwise(conv(x, 192, 1), stride=2), 1, 16, 56, 56).compile(hw={"scratchpad_kib": 32})
    assert fired["tpu-tile: chain sliced"]


def test_chains_are_chosen_over_the_whole_run_and_confirmed_by_the_exact_model():
    singles = {range(index, index + 1): 10 for index in range(4)}
    estimates = singles | {range(2): 16, range(1, 3): 14, range(2, 4): 16, range(4): 25, range(3): 29}
    asked = []

    def exact(span):
        asked.append(span)
        return (estimates | {range(4): 33})[span]

    # The pair in the middle gains most, but the outer two together gain more.
    assert partition(range(4), estimates, exact) == [range(2), range(2, 4)]
    assert range(4) in asked and range(3) not in asked


def test_a_wider_array_is_no_slower_on_a_small_scratchpad():
    def separable_layers(x):
        for filters, stride in [(64, 1), (128, 2), (128, 1), (256, 2)]:
            x = conv(depthwise(x, stride=stride), filters, 1)
        return x

    narrow, wide = (
        cycles(on(separable_layers, 1, 32, 48, 48), 2, {"array": size, "scratchpad_kib": 32}) for size in (16, 32)
    )
    assert wide < narrow
