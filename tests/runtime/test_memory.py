"""A large matrix of weights is never widened whole, nor printed."""

import tracemalloc

import numpy as np
import pytest

import accy
from accy.dialects.tiny import reductions
from accy.runtime.checking.checker import Checker
from accy.support.comparison import ANY_TARGET


def use_small_blocks(monkeypatch, elements):
    monkeypatch.setattr(reductions, "UNWIDENED_ELEMENTS", elements)
    monkeypatch.setattr(reductions, "BLOCK_ELEMENTS", elements)
    monkeypatch.setattr("accy.runtime.stages.constant_views.CHUNK_ELEMENTS", elements)


@pytest.mark.parametrize(("dtype", "depth"), [(accy.f32, 512), (accy.i8, 2048)])
def test_each_step_allocates_a_few_copies_at_most(here, monkeypatch, dtype, depth):
    use_small_blocks(monkeypatch, 1 << 14)
    random = np.random.default_rng(0)
    x, w = ((random.normal(size=shape) * 20).astype(dtype.numpy) for shape in ((1, depth), (depth, 2048)))
    source = accy.program(dtype(1, depth))(lambda x: x @ w)
    doubling = accy.program(dtype(4))(lambda x: x * 2)
    doubling.run([np.ones(4)], "vulkan")

    def within(copies, step):
        tracemalloc.start()
        try:
            result = step()
            assert tracemalloc.get_traced_memory()[1] < copies * w.nbytes
        finally:
            tracemalloc.stop()
        return result

    compiled = within(2.5, lambda: source.compile("vulkan"))
    within(0.5, lambda: compiled.save("p.accy"))
    loaded = within(2.5, lambda: accy.load("p.accy"))
    outputs = loaded.run([x])
    within(2, lambda: loaded.check([x], outputs))


@pytest.mark.parametrize("dtype", [accy.f32, accy.f16, accy.bf16, accy.i4, accy.u8, accy.bool])
def test_blocks_give_the_same_verdicts(monkeypatch, dtype):
    random = np.random.default_rng(0)
    w = random.normal(size=(2, 16, 21)) if dtype.is_float else random.integers(0, 8, (2, 16, 21))
    w[0, 0, 0] = 2.0**-130
    x = random.normal(size=(2, 1, 16)).astype(np.float32)
    source = accy.program(accy.f32(2, 1, 16))(lambda x: accy.tanh(x).astype(dtype) @ w.astype(dtype.numpy))
    module, exact = source.lower("ref"), source(x)

    def verdicts():
        checker = Checker(module, {"x": x})
        return [checker.compare({"out": exact * scale}, ANY_TARGET) for scale in (1, 1 + 2.0**-22, 1.5)]

    whole = verdicts()
    use_small_blocks(monkeypatch, 128)
    for blocked, expected in zip(verdicts(), whole, strict=True):
        assert blocked.status is expected.status and blocked.allowed_error == pytest.approx(expected.allowed_error)
