"""The compiler's work, counted in calls, grows no faster than the program."""

import cProfile
import pstats

import pytest

import accy
from accy.support.diagnostics import Source

DENSE = "input v0 : i8[16, 16]\ninput W : i8[16, 16]", "requant(relu({} @ W), 0.01, i8)"
CONVOLUTION = "input v0 : i8[1, 4, 6, 6]\ninput W : i8[4, 4, 3, 3]", "requant(conv2d({}, W, pad=1), 0.01, i8)"
MIXED = "input v0 : bf16[8, 8]\ninput Q : i8[8, 8]\ninput s : bf16[8]\nW = cast(Q, bf16) * s", "cast({} @ W, bf16)"


def calls(head, layer, count, target):
    layers = [f"v{index + 1} = {layer.format(f'v{index}')}" for index in range(count)]
    source = Source("chain.tiny", "\n".join([head, *layers, f"output v{count}"]))
    with cProfile.Profile() as profile:
        accy.Program.of(source).compile(target)
    return {function: each[1] for function, each in pstats.Stats(profile).stats.items() if "passes" in function[0]}


@pytest.mark.parametrize(("chain", "target"), [(DENSE, "tpu"), (CONVOLUTION, "tpu"), (DENSE, "gpu"), (MIXED, "cuda")])
def test_layers_that_share_their_weights_cost_no_more_each(chain, target):
    few, many = calls(*chain, 10, target), calls(*chain, 50, target)
    assert not {function: count for function, count in many.items() if count > max(1000, 12 * few.get(function, 0))}
