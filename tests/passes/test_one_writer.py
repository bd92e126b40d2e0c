"""Each output element has one writer, although the last block along an axis overlaps the one before it."""

import numpy as np
import pytest

from accy.fuzz.cases import Answer
from accy.fuzz.check import check
from accy.fuzz.targets import Run
from accy.passes.kernel import expand
from accy.passes.kernel.utils.overlaps import Overlap
from accy.support.diagnostics import CheckError
from tests.helpers import agrees_with_ref, matmul, program

TARGETS = pytest.mark.parametrize("target", ["gpu", "vulkan", "cuda"])
STAGED = {"kind": "gpu", "tile_m": 6, "thread_m": 2, "tile_n": 15, "thread_n": 3, "tile_k": 5}


def run_scheduled(target, shape, axes, depth=0, spread=1):
    """A byte tensor, copied, or with a `depth` summed, under the given splits."""
    x = np.random.default_rng(0).integers(-9, 9, (*shape, depth or 1), dtype=np.int8)
    y = x.sum(axis=-1, dtype=np.int8)
    reads = f"operands = [{{buffer = 0, dtype = i8, strides = {list(y.strides)}}}]"
    if depth:
        reads = (
            f"reduce = [{depth}], combine = sum, sources = [{{buffer = 0, dtype = i8, strides = {list(x.strides)}}}]"
        )
    text = f"""kernel.device
        %x = kernel.buffer : memref<{x.size}xi8>
        kernel.input %x {{name = "x", dtype = i8, shape = {list(x.shape)}}}
        %y = kernel.buffer : memref<{y.size}xi8>
        kernel.compute %x, %y {{shape = {list(shape)}, {reads}, schedule = {{axes = [{axes}], spread = {spread}}},
            output = {{buffer = 1, dtype = i8, strides = {list(y.strides)}}}}} {{
        ^bb0(%value: i32):
          kernel.yield %value
        }}
        kernel.output %y {{name = "y", dtype = i8, shape = {list(shape)}}}"""
    return check(program(text, "scheduled.mlir"), {"x": x}, {"y": Answer.exactly(y)}, Run(target, seed=1))[1].report


@TARGETS
@pytest.mark.parametrize(
    ("shape", "axes", "reduction"),
    [
        pytest.param((37,), "{threads = 3, width = 4, copies = 2}", (), id="overlap ends inside a thread"),
        pytest.param((44,), "{threads = 4, width = 4, copies = 2}", (), id="packed bytes"),
        pytest.param((23,), "{threads = 4, iterations = 5}", (), id="peeled"),
        pytest.param(
            (7, 17), "{threads = 2, iterations = 3}, {threads = 2, width = 2, iterations = 3}", (), id="two loops"
        ),
        pytest.param((5, 3, 9), "{threads = 2, iterations = 2}, {copies = 2}, {threads = 4}", (), id="hoisted"),
        pytest.param(
            (5, 15), "{threads = 2, copies = 2}, {width = 2, copies = 2, iterations = 3}", (5,), id="reduction"
        ),
        pytest.param((11,), "{threads = 2, copies = 2, iterations = 2}", (9, 4), id="spread reduction"),
    ],
)
def test_ragged_schedules(target, shape, axes, reduction):
    report = run_scheduled(target, shape, axes, *reduction)
    assert target != "gpu" or report["global_stores"] <= np.prod(shape)


@pytest.mark.parametrize(
    "settings",
    [{"target": "gpu"}, {"target": "cuda", "hw": {"sm": 80}}, {"target": "vulkan", "schedule": STAGED}],
    ids=lambda settings: settings["target"],
)
@pytest.mark.parametrize("level", [0, 2])
def test_a_ragged_product(settings, level):
    settings = settings if level else {"target": settings["target"]}
    report = agrees_with_ref(matmul(37, 11, 41, types=("f32", "f32")), opt=level, **settings)
    assert report.get("global_stores", 37 * 41) == 37 * 41


@TARGETS
def test_a_second_writer_of_the_same_value_is_reported(target, monkeypatch):
    monkeypatch.setattr(Overlap, "representative", lambda *_: None)
    with pytest.raises(CheckError, match="second writer"):
        run_scheduled(target, (7,), "{threads = 4}")


def test_a_second_writer_of_shared_memory_is_reported_on_vulkan(monkeypatch):
    monkeypatch.setattr("accy.backends.kernels.Expand", lambda: expand.Expand(duplicate_staging=True))
    with pytest.raises(CheckError, match=r"second writer: .* of shared memory"):
        agrees_with_ref(matmul(37, 11, 41), target="vulkan", schedule=STAGED)


def test_a_store_past_a_buffer_is_reported_on_vulkan(monkeypatch):
    monkeypatch.setattr(
        expand.Emitter, "is_below", lambda emit, index, _: emit.compare("slt", *map(emit.index, (index, index + 1)))
    )
    with pytest.raises(CheckError, match="stray write: element 100 is outside buffer 1"):
        agrees_with_ref(program("input x : f32[100]\ny = -x\noutput y"), target="vulkan", opt=0)
