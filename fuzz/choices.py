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
def _numbers_below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def below(self, count: int) -> int:
        return self._draw(_numbers_below(count))

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def chance(self, probability: float) -> bool:
        return self.below(64) >= 64 * (1 - probability)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]

    def numbers(self) -> np.random.Generator:
        """Arrays come from a seed, since shrinking their elements one by one would take too many runs."""
        return np.random.default_rng(self.below(1 << 16))

    def size(self, room: int) -> int:
        longest = [size for size in LONG_SIZES if size <= room][-15:]
        if self.chance(0.2) and longest:
            return self.one_of(longest)
        return self.one_of([size for size in SHORT_SIZES if size <= room] or [1])

    def shape(self, room: int) -> Shape:
        """From the last axis, which decides the most."""
        sizes: list[int] = []
        for later in reversed(range(self.one_of(RANKS))):
            # Later axes are left some room, since an axis of one element hides a wrong stride.
            left = max(1, room // math.prod(sizes) >> later)
            sizes.append(self.size(left if len(sizes) < 2 else min(left, 5)))
        return tuple(sizes if self.chance(0.25) else reversed(sizes))

    def stretchable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        return tuple(size if self.chance(0.5) else 1 for size in shape)

    def elements(self, shape: Shape, bounds: Bounds) -> Array:
        """Often only the ends of the range: random values cancel out, and hide a narrow accumulator."""
        style, numbers = self.one_of(("high", "low", "ends", "ends", *["uniform"] * 6)), self.numbers()
        if style == "uniform":
            return np.asarray(numbers.integers(*bounds, shape, endpoint=True))
        share_low = {"high": 0.0, "low": 1.0}.get(style, numbers.random())
        return np.where(numbers.random(shape) < share_low, *bounds)

    def with_zero_tiles(self, array: Array) -> Array:
        tile, numbers = self.one_of((4, 4, 8, 16, 32)), self.numbers()
        live = numbers.random([-(-size // tile) for size in array.shape[-2:]]) < numbers.random()
        return np.asarray(array * live.repeat(tile, 0).repeat(tile, 1)[: array.shape[-2], : array.shape[-1]])
