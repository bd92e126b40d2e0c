"""The generator's decisions, drawn from Hypothesis. The first option of each is the simplest, and shrinks to it."""

import math
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from hypothesis import strategies as st

from accy.fuzz.trees import Array, Bounds, Shape

T = TypeVar("T")

# Words, lanes, tiles, blocks, banks and the limits on loops are powers of two or small multiples of them.
SHORT_SIZES = (1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 10, 12, 15, 16, 16, 17, 18, 20, 24, 31, 32, 33, 34, 48, 63, 64, 65)
LONG_SIZES = sorted({96, 100, 300, 900, *((1 << bits) + off for bits in range(7, 20) for off in (-1, 0, 1, 2, 4))})
RANKS = (0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6)


@cache
def _integers_below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def below(self, count: int) -> int:
        return self._draw(_integers_below(count))

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def chance(self, probability: float) -> bool:
        return self.below(64) >= 64 * (1 - probability)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]

    def rng(self) -> np.random.Generator:
        """A generator for arrays. They come from a seed, since shrinking each element would take too many runs."""
        return np.random.default_rng(self.below(1 << 16))

    def size(self, budget: int) -> int:
        longest = [size for size in LONG_SIZES if size <= budget][-15:]
        if self.chance(0.2) and longest:
            return self.one_of(longest)
        return self.one_of([size for size in SHORT_SIZES if size <= budget] or [1])

    def shape(self, budget: int) -> Shape:
        """A shape of at most about `budget` elements, drawn from the last axis, which matters most."""
        sizes: list[int] = []
        for later in reversed(range(self.one_of(RANKS))):
            # Leave some of the budget for the other axes, since an axis of one element hides a wrong stride.
            left = max(1, budget // math.prod(sizes) >> later)
            sizes.append(self.size(left if len(sizes) < 2 else min(left, 5)))
        return tuple(sizes if self.chance(0.25) else reversed(sizes))

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        return tuple(size if self.chance(0.5) else 1 for size in shape)

    def elements(self, shape: Shape, bounds: Bounds) -> Array:
        """Integers in `bounds`, often only the extremes: random values cancel out, and hide a narrow accumulator."""
        style, rng = self.one_of(("high", "low", "ends", "ends", *["uniform"] * 6)), self.rng()
        if style == "uniform":
            return np.asarray(rng.integers(*bounds, shape, endpoint=True))
        share_low = {"high": 0.0, "low": 1.0}.get(style, rng.random())
        return np.where(rng.random(shape) < share_low, *bounds)

    def with_zero_tiles(self, array: Array) -> Array:
        tile, rng = self.one_of((4, 4, 8, 16, 32)), self.rng()
        live = rng.random([-(-size // tile) for size in array.shape[-2:]]) < rng.random()
        return np.asarray(array * live.repeat(tile, 0).repeat(tile, 1)[: array.shape[-2], : array.shape[-1]])
