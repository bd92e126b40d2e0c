"""Fusions of graphs on gpu, vulkan and cuda: how many kernels they make, and the row kernel under each schedule."""

import numpy as np
import pytest

from accy.fuzz.cases import Answer
from accy.fuzz.check import check
from accy.fuzz.targets import Run
from tests.helpers import GPU_HARDWARE, agrees_with_ref, cycles, program

TARGETS = pytest.mark.parametrize("target", ["gpu", "vulkan", "cuda"])
SOFTMAX = "input x : f32[{}]\ny = softmax(x, axis={})\noutput y"
LAYER_NORM = """input x : f32[{0}, {1}]
    input gain : f32[{1}]
    input bias : f32[{1}]
    d = x - mean(x, axis=1, keepdims=True)
    y = d / sqrt(mean(d * d, axis=1, keepdims=True) + 1e-5) * gain + bias
    output y"""
GELU_LAYER = """input x : f32[{0}, {1}]
    input w : f32[{1}, {2}]
    h = x @ w
    y = 0.5 * h * (1 + erf(h * 0.70710678))
    output y"""
PAIRWISE = "input a : f32[{0}, 1, {1}]\ninput b : f32[1, {0}, {1}]\nd = a - b\ny = sum(d * d, axis=2)\noutput y"
# Three sweeps, with outputs of both kinds from each.
INTEGERS = """input x : i8[{0}]
    a = abs(x)
    top = max(a, axis={1}, keepdims=True)
    d = top - x
    total = sum(minimum(d, 100), axis={1}, keepdims=True)
    y = wrap(d - total, i8)
    output a, top, d, total, y"""


def kernels(source, target, **options):
    return len(program(source).compile(target, **options).kernels)


@TARGETS
@pytest.mark.parametrize(
    "source",
    [
        pytest.param(SOFTMAX.format("9, 70", 1), id="softmax"),
        pytest.param(SOFTMAX.format("3, 21, 10", 1), id="softmax across rows"),
        pytest.param(LAYER_NORM.format(5, 96), id="layer norm"),
        pytest.param(GELU_LAYER.format(8, 16, 12), id="gelu layer"),
        pytest.param(PAIRWISE.format(6, 20), id="pairwise"),
        pytest.param(INTEGERS.format("5, 3, 12", "(0, 2)"), id="two reduced axes"),
        pytest.param(INTEGERS.format("7, 1", 1), id="rows of one"),
        pytest.param("input x : f32[30]\ne = exp(x)\na = e * x + e\nb = e - 1\noutput b, e, a", id="several results"),
        pytest.param(
            """input x : f16[2, 6, 3, 4]
            input gain : f16[6, 1, 1]
            groups = reshape(x * x, [2, 2, 36])
            y = reshape(groups - max(groups, axis=2, keepdims=True), [2, 6, 3, 4]) * gain
            output y""",
            id="groups of channels",
        ),
    ],
)
def test_one_kernel(source, target):
    assert kernels(source, target) == 1
    agrees_with_ref(program(source), target=target)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("hw", GPU_HARDWARE[1:3])
def test_other_cores(level, hw):
    agrees_with_ref(program(INTEGERS.format("3, 150", 1)), target="gpu", opt=level, hw=hw, extremes=True)


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
@pytest.mark.parametrize(("shape", "axis"), [("2, 20003", 1), ("3000, 7", 0)])
def test_few_long_rows_are_shared_out(shape, axis, target):
    source = INTEGERS.format(shape, axis)
    assert max(np.prod(kernel.grid) for kernel in program(source).compile(target).kernels) > 4
    agrees_with_ref(program(source), target=target)


def test_a_long_row_does_not_compute_its_exponentials_twice():
    assert [kernels(SOFTMAX.format(f"2, {length}", 1), "gpu") for length in (2048, 20_000)] == [1, 2]


def test_differences_of_all_pairs_never_reach_memory():
    artifact = program(PAIRWISE.format(256, 64)).compile("vulkan")
    inputs = {"a": np.ones((256, 1, 64), np.float32), "b": np.full((1, 256, 64), 3, np.float32)}
    result = artifact.measure(inputs)
    assert result.report["device_bytes"] < 1 << 19 and (result.outputs["y"] == 256).all()


@pytest.mark.parametrize(
    ("source", "pinned"),
    [
        (SOFTMAX.format("64, 256", 1), 46_216),
        (LAYER_NORM.format(64, 384), 56_806),
        (GELU_LAYER.format(64, 128, 256), 244_528),
    ],
    ids=["softmax", "layer norm", "gelu layer"],
)
def test_cycles(source, pinned):
    assert cycles(program(source), target="gpu") == pinned


def scheduled(shape, reduce, schedule):
    """y = x - max(x) and the sum of y, for each row of bytes."""
    x = np.random.default_rng(0).integers(-128, 0, (*shape, *reduce), dtype=np.int8)
    axes = tuple(range(len(shape), x.ndim))
    y = x - x.max(axes, keepdims=True)
    total = y.sum(axes, dtype=np.int32)
    text = f"""kernel.device
        %x = kernel.buffer : memref<{x.size}xi8>
        kernel.input %x {{name = "x", dtype = i8, shape = {list(x.shape)}}}
        %y = kernel.buffer : memref<{x.size}xi8>
        %total = kernel.buffer : memref<{total.size}xi32>
        kernel.rows %x, %y, %total {{shape = {list(shape)}, reduce = {list(reduce)}, schedule = {{{schedule}}},
            operands = [{{buffer = 0, dtype = i8, strides = {list(x.strides)}}}],
            outputs = [{{buffer = 1, dtype = i8, strides = {list(x.strides)}}},
                {{buffer = 2, dtype = i32, strides = {[*total.strides, *[0] * len(reduce)]}}}]}} {{
        ^bb0(%element: i32):
          %top = kernel.reduce %element {{combine = max}} : i32
          %below = arith.subi %element, %top : i32
          %sum = kernel.reduce %below {{combine = sum}} : i32
          kernel.yield %below, %sum
        }}
        kernel.output %y {{name = "y", dtype = i8, shape = {list(x.shape)}}}
        kernel.output %total {{name = "total", dtype = i32, shape = {list(shape)}}}"""
    return program(text, "rows.mlir"), {"x": x}, {"y": Answer.exactly(y), "total": Answer.exactly(total)}


@TARGETS
@pytest.mark.parametrize(
    ("shape", "reduce", "schedule"),
    [
        pytest.param((7,), (5,), "rows = 3", id="a thread for each row"),
        pytest.param((5,), (2, 44), "rows = 2, spread = 4, step = 4", id="ragged both ways"),
        pytest.param((2, 3), (2, 11), "rows = 4, spread = 8, held = true", id="held"),
        pytest.param((3,), (21,), "rows = 2, spread = 32, held = true", id="two rounds, with idle lanes"),
    ],
)
def test_schedules(target, shape, reduce, schedule):
    check(*scheduled(shape, reduce, schedule), Run(target, seed=1))
