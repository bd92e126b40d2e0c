"""Layout operations on images: those that must cost the TPU nothing, and those that must stay copies."""

import re

import numpy as np
import pytest

from accy.passes.rewrites import counting_rewrites
from tests.helpers import SMALL, agrees_with_ref, program

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
IMAGE = "input x : i8[1, 16, 6, 6]"
CONV = "requant(conv2d({}, <16, 16, 3, 3>, pad=1), 0.002, i8)".format


def source(statements):
    """A program in which `<2, 3>` stands for a random i8 constant of that shape."""
    random, constants = np.random.default_rng(0), []

    def constant(match):
        values = random.integers(-128, 128, [*map(int, match[1].split(","))])
        constants.append(f"const w{len(constants)} : i8[{match[1]}] = {values.tolist()}\n")
        return f"w{len(constants) - 1}"

    body = re.sub(r"<([\d, ]+)>", constant, statements.replace("; ", "\n"))
    return program("".join(constants) + body + "\noutput y")


def run(statements, **settings):
    """Checks a run on the RTL, at -O1 so that each kernel is a layer. Returns how many there are, and the rewrites."""
    with counting_rewrites() as counts:
        report = agrees_with_ref(source(statements), opt=1, **settings)
    return len(report["layers"]), {name.partition(": ")[2] for name, count in counts.items() if count}


def nhwc_conv(x, filters, channels):
    return f"transpose(conv2d(transpose({x}, {TO_NCHW}), <{filters}, {channels}, 3, 3>, pad=1), {TO_NHWC})"


FREE = {
    "epilogues between transposes": (
        f"input x : i8[2, 6, 7, 16]; a = requant(relu({nhwc_conv('x', 16, 16)} + <16>), 0.002, i8); "
        f"y = requant({nhwc_conv('a', 16, 16)} + x + a, 0.002, i8)",
        2,
        "epilogue hoisted",
    ),
    "an NHWC flatten": (
        f"input x : i8[2, 3, 3, 16]; a = requant({nhwc_conv('x', 24, 16)}, 0.002, i8); "
        "y = reshape(a, [2, 216]) @ <216, 10>",
        2,
        "epilogue hoisted",
    ),
    "an NCHW flatten": (
        f"{IMAGE}; y = relu(reshape({CONV('x')}, [1, 576])) @ <576, 10>",
        2,
        "flatten into weights",
    ),
    "a flatten whose weights are an input": (
        f"{IMAGE}; input w : i8[576, 10]; y = reshape({CONV('x')}, [1, 576]) @ w",
        2,
        "flatten into weights",
    ),
    "a pad before a convolution": (
        f"{IMAGE}; y = conv2d(pad({CONV('x')}, [[0, 0], [0, 0], [0, 1], [2, 1]], value=-7), <16, 16, 3, 3>, stride=2)",
        2,
        "into a convolution",
    ),
    "an NHWC pad": (
        f"input x : i8[1, 5, 6, 16]; y = {nhwc_conv('pad(x, [[0, 0], [2, 0], [0, 1], [0, 0]])', 16, 16)}",
        1,
        "transposed",
    ),
    "a pad before a pool": (
        f"{IMAGE}; y = maxpool2d(pad(relu({CONV('x')}), [[0, 0], [0, 0], [1, 1], [1, 0]]), 3, stride=2)",
        2,
        "into a pool",
    ),
    "a concat of branches": (
        f"{IMAGE}; a = {CONV('x')}; b = requant(conv2d(x, <5, 16, 1, 1>), 0.004, i8); "
        "y = conv2d(concat([b, a, maxpool2d(a, 3, stride=1, pad=1)], axis=1), <16, 37, 1, 1>)",
        4,
        "stored in place",
    ),
    "a dense block": (
        f"{IMAGE}; a = {CONV('x')}; b = {CONV('a')}; "
        "c = requant(conv2d(concat([a, b], axis=1), <16, 32, 3, 3>, pad=1), 0.002, i8); y = concat([a, b, c], axis=1)",
        3,
        "concat extended",
    ),
    "a split": (
        f"{IMAGE}; a = requant(conv2d(x, <32, 16, 1, 1>), 0.004, i8); y = {CONV('a[:, 16:]')} + a[:, :16]",
        2,
        None,
    ),
    "a pad of the channels": (
        f"{IMAGE}; y = pad({CONV('x')}, [[0, 0], [0, 16], [0, 0], [0, 0]])",
        2,
        "stored in place",
    ),
}


@pytest.mark.parametrize("name", FREE)
def test_a_layout_operation_takes_no_layer(name):
    statements, layers, rewrite = FREE[name]
    count, fired = run(statements)
    assert count == layers and (rewrite is None or rewrite in fired)


@pytest.mark.parametrize("name", ["a concat of branches", "a dense block", "an NCHW flatten"])
def test_layouts_on_a_small_core(name):
    assert FREE[name][2] in run(FREE[name][0], hw=SMALL)[1]


PAD = "[[0, 0], [0, 0], [1, 1], [1, 1]]"
KEPT = {
    "a pad that differs from the convolution's own": (
        f"{IMAGE}; y = conv2d(pad(x, {PAD}, value=3), <16, 16, 3, 3>, pad=1)",
        "into a convolution",
    ),
    "a pad of a float with ones": (
        f"input x : f32[1, 2, 4, 4]; input w : f32[2, 2, 3, 3]; y = conv2d(pad(x, {PAD}, value=1), w)",
        "into a convolution",
    ),
    "a pad of a convolution's channels": (
        f"{IMAGE}; y = conv2d(pad(x, [[0, 0], [1, 0], [1, 1], [1, 1]]), <4, 17, 3, 3>)",
        "into a convolution",
    ),
    "a pad that can be a window's maximum": (f"{IMAGE}; y = maxpool2d(pad(x, {PAD}), 3)", "into a pool"),
    "a window of only pads": (f"{IMAGE}; y = maxpool2d(pad(relu(x), {PAD}), 1)", "into a pool"),
    "a flatten before a float product": (
        f"{IMAGE}; input w : f32[576, 4]; y = reshape({CONV('x')}, [1, 576]) @ w",
        "flatten into weights",
    ),
    "a concat with a wider type": (
        f"{IMAGE}; input z : i32[1, 1, 6, 6]; y = concat([{CONV('x')}, z], axis=1)",
        "stored in place",
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_layout_operation_stays(name):
    statements, rewrite = KEPT[name]
    assert rewrite not in run(statements)[1]
