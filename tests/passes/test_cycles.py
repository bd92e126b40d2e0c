"""How fast compiled programs are. Cycle counts are deterministic, so the headline ones are pinned."""

import math

import numpy as np
import pytest

import accy
from tests.helpers import ROOT, agrees_with_ref, cycles, matmul, program


@pytest.mark.parametrize(
    ("shape", "pinned", "goal"),
    [
        ((512, 512, 512), 525_016, 532_000),
        ((256, 256, 256), 66_264, 68_200),
        ((128, 384, 384), 74_456, 76_800),
        ((1, 512, 512), 16_826, 17_300),
        ((100, 70, 50), 2_565, 2_790),
        ((64, 64, 64), 1_632, 1_700),
    ],
)
def test_the_benchmark_rows(shape, pinned, goal):
    assert agrees_with_ref(matmul(*shape))["cycles"] == pinned <= goal
    assert f"| {' x '.join(map(str, shape))} | {pinned:,} |" in (ROOT / "docs/BENCHMARKS.md").read_text()


def floor(rows, depth, columns):
    """The array's time with its tile padding, or the port's, whichever is longer."""
    tiles = math.ceil(depth / 16) * math.ceil(columns / 16)
    loads = rows * math.ceil(depth / 16) + depth * math.ceil(columns / 16)
    return max(max(rows, 16) * tiles, loads, rows * math.ceil(columns / 4))


def test_other_shapes_are_as_near_their_limit():
    random = np.random.default_rng(0)
    shapes = [
        (511, 513, 497),
        (257, 255, 250),
        (127, 380, 390),
        (2, 500, 520),
        (97, 75, 49),
        (65, 63, 66),
        (512, 512, 1),
    ]
    shapes += [tuple(np.rint(2 ** random.uniform(3, 11, 3)).astype(int).tolist()) for _ in range(40)]
    slow = {shape: taken for shape in shapes if (taken := cycles(matmul(*shape))) > 1.03 * floor(*shape) + 900}
    assert slow == {}


def test_each_level_is_faster_than_the_one_below():
    digits = accy.load(ROOT / "examples/digits.tiny")
    assert cycles(digits, 0) > 2 * cycles(digits, 1) > 2 * cycles(digits, 2)


@pytest.mark.parametrize("expression", ["(A - 128) @ B", "(A - 3) @ (B + 5)", "A @ transpose(B)", "relu(A @ B)"])
def test_what_costs_nothing(expression):
    types = ("u8", "i8")
    assert agrees_with_ref(matmul(128, 128, 128, expression, types))["cycles"] <= cycles(matmul(128, 128, 128)) + 20


def test_a_large_zero_point_costs_no_second_limb():
    assert agrees_with_ref(matmul(128, 128, 128, "(A + 1000) @ B"))["cycles"] < 1.25 * cycles(matmul(128, 128, 128))


@pytest.mark.parametrize(("bound", "limbs"), [(255, 1), (256, 2), (65_535, 2), (65_536, 3), (2**24, 4)])
def test_an_operand_takes_as_few_limbs_as_its_range_needs(bound, limbs):
    text = f"input A : i32[32, 32] in [{-bound}, {bound}]\ninput B : i8[32, 32]\nC = wrap(A @ B, i32)\noutput C"
    report = agrees_with_ref(program(text), extremes=True)
    assert (report["cycles_by_cause"]["busy"], report["macs"]) == (limbs * 128, 32**3)


@pytest.mark.parametrize("expression", ["X @ W", "W @ X"])
def test_zero_tiles_cost_no_time_and_count_as_no_work(expression, here):
    live = np.random.default_rng(0).random((16, 16)) < 0.25
    np.save("w.npy", np.kron(live, np.full((16, 16), -3)))
    source = program(f'input X : i8[256, 256]\nconst W : i8[256, 256] = load("w.npy")\nY = {expression}\noutput Y')
    report = agrees_with_ref(source)
    assert report["macs"] == live.sum() * 16 * 16 * 256
    assert report["cycles"] < 0.4 * 65_536


def test_small_activations_are_never_stored():
    assert agrees_with_ref(accy.load(ROOT / "examples/digits.tiny"))["bytes_written"] == 450 * 10 * 4


def test_the_next_layer_loads_while_this_one_runs():
    one = "input A : i8[64, 64]\ninput B : i8[64, 64]\nC = requant(A @ B, 0.01, i8)\noutput C\n"
    both = one + one.replace("A", "P").replace("B", "Q").replace("C", "R")
    report = agrees_with_ref(program(both))
    assert report["cycles_by_cause"]["load"] < 1.2 * agrees_with_ref(program(one))["cycles_by_cause"]["load"]


@pytest.mark.parametrize(
    ("inputs", "expression", "beats"),
    [
        ("input A : i32[65536]\ninput B : i32[65536]", "relu(A + B)", 32_768),
        ("input A : i8[262144]", "sum(A)", 16_384),
        ("input A : i8[1024, 256]", "max(A, axis=1)", 16_384),
        ("input A : i8[1024, 256]", "sum(A, axis=0)", 16_384),
        ("input A : i8[512, 512]", "reshape(transpose(relu(A)), [-1])", 32_768),
    ],
)
def test_streaming_kernels_keep_the_port_busy(inputs, expression, beats):
    assert agrees_with_ref(program(f"{inputs}\nY = {expression}\noutput Y"))["cycles"] < 1.12 * beats


@pytest.mark.parametrize("expression", ["(A + 500 + 500) @ B", "(1000 - A) @ B", "cast(A - 128, i8) @ B", "W @ B"])
def test_other_spellings_of_a_zero_point_cost_no_second_limb(expression):
    head = "input A : u8[64, 64]\ninput B : i8[64, 64]\ninput W : i32[64, 64] in [1000, 1511]\n"
    report = agrees_with_ref(program(f"{head}C = {expression}\noutput C"), extremes=True)
    assert report["cycles_by_cause"]["busy"] == 64**3 // 256


@pytest.mark.parametrize(("rows", "share"), [(1, 0.5), (1, 0.999), (64, 0.7)])
def test_skipping_tiles_never_slows_a_product_down(rows, share, here):
    np.save("w.npy", np.kron(np.random.default_rng(0).random((64, 64)) < share, np.ones((16, 16), np.int8)))
    source = program(f'input X : i8[{rows}, 1024]\nconst W : i8[1024, 1024] = load("w.npy")\nY = X @ W\noutput Y')
    assert cycles(source, 2) <= cycles(source, 1) <= cycles(matmul(rows, 1024, 1024), 1)
