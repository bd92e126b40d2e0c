"""A stable sort of each row, which can stop at the first k elements.

Short runs are sorted by counting, for each element, those that precede it. Bitonic merges join the runs, in
O(n log^2 k) work. For a small k, one linear pass first narrows each row to the k blocks with the best elements.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from accy.dialects.tiny import Relation
from accy.dialects.tiny.algorithms.movement import batch_gather, clamped, padded, sliced
from accy.dialects.tiny.array_builder import ArrayBuilder, T
from accy.support.dtypes import DType

# The length of the runs that are sorted by counting. It is a power of two, as the merges need.
RUN = 32
# Whole rows are sorted by counting, which takes the fewest kernels, if that makes at most this many comparisons.
COUNTED_PAIRS = 1 << 18


def argsort(build: ArrayBuilder[T], keys: T, count: int | None = None, *, descending: bool = False) -> T:
    """The positions of the first `count` elements, in sorted order, of each row of a matrix of floats or i32.

    Equal keys keep their order, and a NaN is greater than every number.
    """
    length = keys.shape[1]
    tags = build.broadcast(build.indices(np.arange(length)), keys.shape)
    if is_float := build.is_float(keys):
        # A NaN becomes an infinity, and its tag sets it apart from the real ones.
        keys = build.stop_gradient(keys)
        is_nan = build.compare(keys, Relation.NE, keys)
        keys = build.where(is_nan, math.inf, keys)
        tags = build.where(is_nan, tags, tags + length) if descending else build.where(is_nan, tags + length, tags)
    tags = _Entries(build, keys, tags, descending, 2 * length).leading(count or length).tags
    if is_float:
        tags = build.where(build.compare(tags, Relation.LT, length), tags, tags - length)
    return clamped(build, tags, 0, length - 1)


def _positions(build: ArrayBuilder[T], x: T, wanted: T) -> T:
    """The first position of each wanted number in its row of `x`, or else the row's last."""
    rows, length = x.shape
    is_match = build.compare(
        build.reshape(x, (rows, 1, length)), Relation.EQ, build.reshape(wanted, (*wanted.shape, 1))
    )
    return length - 1 - build.max(build.where(is_match, build.indices(np.arange(length)[::-1]), 0), [2])


@dataclass
class _Entries(Generic[T]):
    """Keys, with the tags that break their ties."""

    build: ArrayBuilder[T]
    keys: T
    tags: T
    descending: bool
    # The tag of padding, which is greater than any other.
    last_tag: int

    def leading(self, count: int) -> "_Entries[T]":
        rows, length = self.keys.shape
        if length <= RUN or rows * length * length <= COUNTED_PAIRS:
            return self._counted(count)
        # This size leaves as many blocks as candidates.
        if (block := math.isqrt(length // count)) > 2 and count <= RUN * block:
            return self._candidates(count, block).leading(count)
        runs = self._padded_to(RUN)._reshaped(-1, RUN)._counted(RUN)
        while runs.keys.shape[0] > rows:
            runs = runs._merged(rows, count)
        return runs._sliced(1, np.s_[:count])

    def _candidates(self, count: int, block: int) -> "_Entries[T]":
        """The entries of the `count` blocks whose own first entries come first. No other entry can be among those."""
        build, rows = self.build, self.keys.shape[0]
        blocks = self._padded_to(block)._reshaped(rows, -1, block)
        winners = blocks._firsts()
        positions = _positions(build, winners.tags, winners.leading(count).tags)
        return blocks._mapped(lambda each: batch_gather(build, each, positions))._reshaped(rows, -1)

    def _firsts(self) -> "_Entries[T]":
        """The entry that sorts first along axis 2 of 3."""
        build = self.build

        def oriented(keys: T) -> T:
            return keys if self.descending else -keys if build.is_float(keys) else -1 - keys

        keys = oriented(build.max(oriented(self.keys), [2], keep=True))
        tags = build.where(build.compare(self.keys, Relation.EQ, keys), self.tags, self.last_tag)
        return self._like(build.reshape(keys, keys.shape[:2]), -build.max(-tags, [2]))

    def _counted(self, count: int) -> "_Entries[T]":
        build, (rows, length) = self.build, self.keys.shape
        ranks = build.sum(self._reshaped(rows, 1, length)._precedes(self._reshaped(rows, length, 1)), [2])
        # Padding shares one rank. The ranks that this leaves unused take the last entry, which is padding too.
        positions = _positions(build, ranks, build.indices(np.arange(count)[None]))
        return self._mapped(lambda each: batch_gather(build, each, positions))

    def _merged(self, rows: int, count: int) -> "_Entries[T]":
        """Merges each row's sorted runs in pairs. Once a run holds `count` entries, only the better half is kept."""
        length = self.keys.shape[1]
        halves = self._reshaped(rows, -1)._padded_to(2 * length)._exchanged(2 * length, 1)
        if length >= count:
            halves = halves._sliced(1, np.s_[:length])
        merged_length = halves.keys.shape[1]
        for bit in reversed(range(length.bit_length() - 1)):
            halves = halves._exchanged(2, 1 << bit)
        return halves._reshaped(-1, merged_length)

    def _exchanged(self, length: int, stride: int) -> "_Entries[T]":
        """As [*, length, stride], compares each entry with its mirror image on axis 1, and puts the two in order."""
        build, own = self.build, self._reshaped(-1, length, stride)
        other = own._sliced(1, np.s_[::-1])
        is_first = build.compare(build.indices(np.arange(length)[:, None]), Relation.LT, length // 2)
        stays = build.compare(own._precedes(other), Relation.EQ, is_first)
        return self._like(build.where(stays, own.keys, other.keys), build.where(stays, own.tags, other.tags))

    def _precedes(self, other: "_Entries[T]") -> T:
        compare = self.build.compare
        by_key = compare(self.keys, Relation.GT if self.descending else Relation.LT, other.keys)
        by_tag = compare(self.tags, Relation.LT, other.tags)
        return self.build.where(compare(self.keys, Relation.EQ, other.keys), by_tag, by_key)

    def _padded_to(self, multiple: int) -> "_Entries[T]":
        build, added = self.build, -self.keys.shape[1] % multiple
        lowest, highest = (-math.inf, math.inf) if build.is_float(self.keys) else DType.I32.range
        keys = padded(build, self.keys, 1, 0, added, lowest if self.descending else highest)
        return self._like(keys, padded(build, self.tags, 1, 0, added, self.last_tag))

    def _reshaped(self, *shape: int) -> "_Entries[T]":
        rest = math.prod(self.keys.shape) // abs(math.prod(shape))
        return self._mapped(lambda each: self.build.reshape(each, [rest if size < 0 else size for size in shape]))

    def _sliced(self, axis: int, part: slice) -> "_Entries[T]":
        return self._mapped(lambda each: sliced(self.build, each, axis, part))

    def _mapped(self, function: Callable[[T], T]) -> "_Entries[T]":
        return self._like(function(self.keys), function(self.tags))

    def _like(self, keys: T, tags: T) -> "_Entries[T]":
        return _Entries(self.build, keys, tags, self.descending, self.last_tag)
