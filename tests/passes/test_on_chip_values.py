"""Networks whose activations stay in the scratchpad, and whose layers overlap."""

import pytest

from accy.passes.rewrites import counting_rewrites
from tests.helpers import HARDWARE, agrees_with_ref, cycles, program


def network(shape, *layers):
    """Each layer is (filters, or 0 if depthwise; taps; stride), and perhaps the number of a value to add to it."""
    lines, channels = [f"input v0 : i8{list(shape)}"], shape[1]
    for number, (filters, taps, stride, *added) in enumerate(layers, 1):
        groups, depth, channels = (1, channels, filters) if filters else (channels, 1, channels)
        sums = f"conv2d(v{number - 1}, w{number}, pad={taps // 2}, stride={stride}, groups={groups}) + b{number}"
        value = f"requant({sums}, {0.01 / (taps * depth**0.5)}, i8)"
        for other in added:
            value = f"requant_add({value}, 0.5, 1, v{other}, 0.25, 2, 0.6, 3)"
        lines += [
            f"input w{number} : i8[{channels}, {depth}, {taps}, {taps}]",
            f"input b{number} : i32[{channels}, 1, 1] in [-999, 999]",
            f"v{number} = {value}",
        ]
    return program("\n".join([*lines, f"output v{len(layers)}"]))


def separable(blocks, channels=64, side=12):
    return network((1, channels, side, side), (channels, 1, 1), *[(0, 3, 1), (channels, 1, 1)] * blocks)


def residual(blocks):
    pairs = [[(16, 3, 1), (16, 3, 1, 2 * block + 1)] for block in range(blocks)]
    return network((1, 16, 16, 16), (16, 1, 1), *(each for pair in pairs for each in pair), (16, 1, 1))


NETWORKS = {
    "separable": separable(2, 48, 6),
    "residual": residual(2),
    "ragged channels": network((2, 5, 9, 6), (7, 3, 1), (0, 3, 2), (21, 1, 1), (0, 5, 1, 3), (3, 3, 1)),
}


@pytest.mark.parametrize("stall_percent", [0, 40])
@pytest.mark.parametrize("hw", [HARDWARE[0], HARDWARE[4]], ids=["default", "fpga"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_small_network_runs_in_place(name, hw, stall_percent):
    with counting_rewrites() as fired:
        report = agrees_with_ref(NETWORKS[name], hw=hw, stall_percent=stall_percent)
    assert fired["tpu-keep-on-chip: image moved"] >= len(report["layers"]) - 2 > 0


def test_a_layer_starts_on_what_is_ready():
    with counting_rewrites() as fired:
        agrees_with_ref(separable(2), stall_percent=20)
    assert fired["tpu-start-early: reduction split"] and fired["tpu-synchronise: last tile not awaited"]


def test_a_further_separable_block_costs_little_more_than_the_array_needs():
    # The depthwise mode takes two steps to fill its window at the start of each row.
    array_cycles = 12 * 14 * 4 + 12 * 12 * 4 * 4
    assert cycles(separable(4)) - cycles(separable(2)) <= 2 * 1.08 * array_cycles


def test_a_residual_takes_no_port_from_the_array():
    assert cycles(residual(3)) - cycles(residual(1)) <= 2 * 1.03 * (2 * 16 * 16 * 9)


def test_images_take_the_banks_that_no_tile_needs():
    with counting_rewrites() as fired:
        network((1, 16, 32, 32), (16, 1, 1), (64, 1, 1), (0, 3, 1), (16, 1, 1), (16, 1, 1)).compile()
    assert fired["tpu-keep-on-chip: image moved"] == 4


def test_an_image_whose_rows_cannot_be_padded_stays_in_memory():
    source = program(
        "input x : i8[24, 16]\ninput m : i8[16, 16]\ninput w : i8[16, 1, 3, 3]\n"
        "image = transpose(reshape(wrap(x @ m, i8), [1, 4, 6, 16]), [0, 3, 1, 2])\n"
        "y = conv2d(image, w, pad=1, groups=16)\noutput y"
    )
    with counting_rewrites() as fired:
        agrees_with_ref(source)
    assert not fired["tpu-keep-on-chip: image moved"]


def test_a_longer_program_starts_no_later():
    def first_layer(blocks):
        return separable(blocks).compile().estimate()["layers"][0]["cycles"]

    assert first_layer(8) <= first_layer(1) + 100


def test_a_bias_is_loaded_once_for_all_the_tiles_of_its_layer():
    with counting_rewrites() as fired:
        agrees_with_ref(network((1, 16, 24, 24), (40, 1, 1)), stall_percent=20)
    assert fired["tpu-tile: read held"] == 1


@pytest.mark.parametrize(("dilation", "is_kept"), [(3, True), (4, False)])
def test_an_image_stays_in_memory_if_the_array_could_not_gather_its_rows(dilation, is_kept):
    source = program(
        "input x : i8[1, 16, 16, 16]\ninput m : i8[16, 16, 1, 1]\ninput w : i8[16, 1, 3, 3]\n"
        f"y = conv2d(wrap(conv2d(x, m), i8), w, pad={dilation}, dilation={dilation}, groups=16)\noutput y"
    )
    with counting_rewrites() as fired:
        agrees_with_ref(source, hw=HARDWARE[4])
    assert fired["tpu-keep-on-chip: image moved"] == is_kept


@pytest.mark.parametrize("opt", [1, 2])
def test_an_independent_layer_waits_for_its_accumulator_bank_to_drain(opt):
    lines = [f"input x{n} : i8[96, 4]\ninput w{n} : i8[4, 48]\ny{n} = x{n} @ w{n}\noutput y{n}" for n in range(3)]
    agrees_with_ref(program("\n".join(lines)), opt=opt, stall_percent=30)
