"""Counts on the SIMT core. They are deterministic, so a change that moves one shows here."""

import numpy as np
import pytest

import accy
from accy.fuzz.cases import Answer
from accy.fuzz.check import check
from accy.fuzz.targets import Run
from tests.helpers import GPU_HARDWARE, ROOT, agrees_with_ref, cycles, matmul, program


def on_gpu(source, **settings):
    return agrees_with_ref(source, target="gpu", **settings)


def one(declaration, expression):
    return program(f"input A : {declaration}\nY = {expression}\noutput Y")


def relu_of_sum(size):
    return program(f"input A : i32[{size}]\ninput B : i32[{size}]\nC = relu(A + B)\noutput C")


def test_a_small_product_takes_few_instructions_and_loads():
    report = on_gpu(matmul(8, 8, 8, "relu(A @ B)"))
    assert (report["instructions"], report["global_loads"], report["global_stores"]) == (656, 80, 64)


@pytest.mark.parametrize(
    ("source", "pinned", "goal"),
    [
        pytest.param(lambda: matmul(128, 128, 128), 55_208, 60_000, id="128^3"),
        pytest.param(lambda: matmul(100, 70, 50), 12_497, 18_000, id="100x70x50"),
        pytest.param(lambda: relu_of_sum(65536), 34_374, 41_000, id="relu"),
        pytest.param(lambda: one("i8[262144]", "sum(A)"), 17_038, 23_500, id="sum"),
    ],
)
def test_the_benchmarks_cycles(source, pinned, goal):
    assert on_gpu(source())["cycles"] == pinned <= goal


def test_each_level_gains():
    naive, scalar, tiled = (cycles(matmul(128, 128, 128), level, target="gpu") for level in (0, 1, 2))
    assert naive > 2 * scalar > 20 * tiled


@pytest.mark.parametrize("shape", [(120, 120, 120), (132, 132, 132), (127, 129, 131), (96, 256, 160), (512, 512, 512)])
def test_other_products_are_fast_and_do_not_spill(shape):
    prepared = matmul(*shape).prepare("gpu")
    assert prepared.artifact().load().estimate()["utilization"] > 0.45 and "spill" not in prepared.assembly()


@pytest.mark.parametrize("size", [60_000, 65_535, 70_001, 655_360])
def test_other_streams_keep_the_port_busy(size):
    assert 0.8 * cycles(relu_of_sum(size), target="gpu") < size / 2
    assert 0.8 * cycles(one(f"i8[{4 * size + 1}]", "sum(A)"), target="gpu") < size / 4


@pytest.mark.parametrize(
    ("level", "hw"), [(0, {}), (1, {}), (1, GPU_HARDWARE[2]), *((2, each) for each in GPU_HARDWARE)]
)
def test_the_digits(level, hw):
    assert on_gpu(accy.load(ROOT / "examples/digits.tiny"), opt=level, hw=hw)["macs"] == 450 * (64 * 32 + 32 * 10)


@pytest.mark.parametrize("hw", GPU_HARDWARE[:3])
@pytest.mark.parametrize(
    "source",
    [
        lambda: matmul(67, 301, 45, types=("u8", "i8")),
        lambda: matmul(64, 64, 64, "wrap(transpose(A) @ transpose(B), i32)", ("i32", "u8")),
        lambda: matmul(1, 1000, 36, types=("u8", "u8")),
        lambda: one("i8[40, 7, 130]", "max(A, axis=(0, 2))"),
        lambda: one("u8[1001, 52]", "sum(A, axis=0)"),
    ],
)
def test_chunks_and_their_tails(source, hw):
    on_gpu(source(), hw=hw, extremes=True)


@pytest.mark.parametrize(("expression", "level"), [("sum(A)", 0), ("max(A) + 1", 2), ("wrap(A @ A, i32)", 2)])
def test_a_long_reduction_spans_launches(expression, level):
    report = on_gpu(one("i8[1200001]", expression), opt=level)
    assert len(report["layers"]) >= 3


@pytest.mark.parametrize(("channels", "hw"), [(16, {}), (5, {}), (70, GPU_HARDWARE[2])])
def test_a_product_is_tiled_through_any_index_map(channels, hw):
    """A 3 x 3 convolution, with channels last."""
    random, row, taps = np.random.default_rng(0), 34 * channels, 3 * channels
    x, w = random.integers(-128, 128, (6, 34, channels)), random.integers(-128, 128, (3, 3, channels, 64))
    views = f"""{{buffer = 0, dtype = i8, strides = [{row}, {channels}, 0, {row}, 1]}},
        {{buffer = 1, dtype = i8, strides = [0, 0, 1, {64 * taps}, 64]}}"""
    text = f"""kernel.device {{{", ".join(f"{key} = {value}" for key, value in hw.items())}}}
        %x = kernel.buffer : memref<{x.size}xi8>
        kernel.input %x {{name = "x", dtype = i8, shape = {list(x.shape)}}}
        %w = kernel.buffer : memref<{w.size}xi8>
        kernel.input %w {{name = "w", dtype = i8, shape = {list(w.shape)}}}
        %y = kernel.buffer : memref<8192xi32>
        kernel.compute %x, %w, %y {{macs = {8192 * 3 * taps}, shape = [4, 32, 64], reduce = [3, {taps}],
            combine = product, sources = [{views}], output = {{buffer = 2, dtype = i32, strides = [8192, 256, 4]}}}} {{
        ^bb0(%sum: i32):
          kernel.yield %sum
        }}
        kernel.output %y {{name = "y", dtype = i32, shape = [4, 32, 64]}}"""
    y = sum(x[i : i + 4, j : j + 32] @ w[i, j] for i in range(3) for j in range(3)).astype(np.int32)
    source = program(text, "convolution.mlir")
    report = check(source, {"x": x, "w": w}, {"y": Answer.exactly(y)}, Run("gpu"))[1].report
    assert "barrier" in source.prepare().assembly()
    assert channels != 16 or report["utilization"] > 0.3


def test_spilled_values_come_back():
    names = [f"v{number}" for number in range(12)]
    loads = "".join(f"ld.32 {name}, [x + 4*r7 + {4 * number}]\n" for number, name in enumerate(names))
    sums = "".join(f"mad v0, v0, 3, {name}\n" for name in reversed(names[1:]))
    text = f"""input {{name = "x", dtype = i32, shape = [60]}} output {{name = "y", dtype = i32, shape = [48]}}
        kernel {{blocks = 8, threads = 6}} {loads} {sums} st.32 [y + 4*r7], v0 exit"""
    prepared = program(text, "p.simt").prepare(hw=GPU_HARDWARE[1])
    result, expected = prepared.artifact().load().measure({"x": list(range(60))}), list(range(48))
    for number in range(11, 0, -1):
        expected = [3 * total + index + number for index, total in enumerate(expected)]
    assert "reload" in prepared.assembly() and result.outputs["y"].tolist() == expected
    assert result.report["predicted_cycles"] == [result.report["cycles"]] * 2
