"""How far quantising may move a program's outputs, from evaluating its trees again with noise on each product."""

from collections.abc import Sequence

import numpy as np

from accy.fuzz import oracle
from accy.fuzz.trees import CONVOLUTIONS, Array, Axes, Band, Node, post_order

# For each product, the axes along which its first operands each share a scale. None stands for a whole tensor.
SHARED_SCALES: dict[str, tuple[Axes, ...]] = {
    "@": (-1, -2),
    "attention": (-1, -1, -1),
    "conv2d": (None, (1, 2, 3)),
}
DRAWS = 6
# The noise is of a whole step, twice the most that rounding adds, and this many times its worst effect is allowed.
# A row's few elements say less of what the worst is than a whole tensor's.
ROW_MARGIN, TENSOR_MARGIN = 5, 1.5


def _noisy(x: Node, axes: Axes, rng: np.random.Generator) -> Node:
    step = abs(x.array).max(axes, keepdims=True) / 127
    return oracle.floating("input", x.type, x.array + step * rng.uniform(-1, 1, x.shape))


def _draw(outputs: Sequence[Node], rng: np.random.Generator) -> list[Array]:
    replaced: dict[Node, Node] = {}
    for node in post_order(outputs):
        if shared := SHARED_SCALES.get(node.operation):
            operands = oracle.reevaluated(node.operands, replaced)
            operands[: len(shared)] = (_noisy(*each, rng) for each in zip(operands, shared, strict=False))
            # A convolution's result is rounded too, and so are attention's probabilities.
            result = oracle.apply(node.operation, *operands, inline=False, **node.keywords)
            replaced[node] = _noisy(result, shared[0], rng)
    return [node.array for node in oracle.reevaluated(outputs, replaced)]


def quantised_bands(outputs: Sequence[Node], rng: np.random.Generator) -> list[Band]:
    """Each output's tolerance, which is one for each row, or after a convolution one for the whole tensor."""
    bands = []
    for node, *draws in zip(outputs, *(_draw(outputs, rng) for _ in range(DRAWS)), strict=True):
        assert node.band
        is_static = any(each.operation in CONVOLUTIONS for each in post_order([node]))
        effects = abs(np.array(draws) - node.array).max(0)
        error = TENSOR_MARGIN * effects.max() if is_static else ROW_MARGIN * effects.max(-1, keepdims=True)
        bands.append(Band(node.array, node.band.low - error, node.band.high + error))
    return bands
