"""Prefix sums, and scans by other associative operations."""

import math
from collections.abc import Callable

import numpy as np

from accy.dialects.tiny import Relation
from accy.dialects.tiny.algorithms.movement import around_axis, concatenated, padded, sliced
from accy.dialects.tiny.array_builder import ArrayBuilder, T

# A block of a prefix sum costs its length for each element, and each level of blocks costs a few kernels. So a tensor
# gets the longest blocks, between these limits, that keep a level within this many terms.
SHORTEST_BLOCK, LONGEST_BLOCK, LEVEL_TERMS = 4, 64, 1 << 16


def cumsum(build: ArrayBuilder[T], x: T, axis: int) -> T:
    """The inclusive prefix sums along `axis`, in the accumulator's type, with linear work.

    The range that the analysis finds for integers is no wider than that of their sum, so positions that are counted
    from a mask can index a table of the mask's length.
    """
    return build.reshape(_prefix_sums(build, around_axis(build, x, axis)), x.shape)


def _prefix_sums(build: ArrayBuilder[T], x: T) -> T:
    """Scans axis 1 of 3 in blocks, and adds to each block the scanned sums of those before it."""
    outer, length, inner = x.shape
    block = min(max(LEVEL_TERMS // math.prod(x.shape), SHORTEST_BLOCK), LONGEST_BLOCK)
    if length < 2 * block:
        return _masked_sums(build, x)
    count, remainder = divmod(length, block)
    blocks = build.reshape(sliced(build, x, 1, np.s_[: count * block]), (outer * count, block, inner))
    local = build.reshape(_masked_sums(build, blocks), (outer, count, block, inner))
    sums = build.reshape(sliced(build, local, 2, np.s_[-1:]), (outer, count, inner))
    carries = padded(build, _prefix_sums(build, sliced(build, sums, 1, np.s_[:-1])), 1, 1, 0, 0)
    head = build.reshape(local + build.reshape(carries, (outer, count, 1, inner)), (outer, count * block, inner))
    if not remainder:
        return head
    tail = _masked_sums(build, sliced(build, x, 1, np.s_[-remainder:])) + sliced(build, head, 1, np.s_[-1:])
    return concatenated(build, [head, tail], 1)


def _masked_sums(build: ArrayBuilder[T], x: T) -> T:
    """A short scan as one reduction. A product with a triangle of ones would spread a NaN or an infinity backwards."""
    outer, length, inner = x.shape
    positions = np.arange(length)
    is_counted = build.compare(build.indices(positions[:, None]), Relation.LE, build.indices(positions[:, None, None]))
    terms = build.where(is_counted, build.reshape(x, (outer, 1, length, inner)), build.scalar_like(0, x))
    return build.sum(terms, [2])


def scan(
    build: ArrayBuilder[T],
    x: T,
    axis: int,
    combine: Callable[[T, T], T],
    segments: T | None = None,
    longest: int | None = None,
) -> T:
    """Hillis and Steele's inclusive scan, in log2(n) steps.

    With `segments`, which broadcasts against `x` and is sorted along `axis`, the scan starts again wherever that
    changes. No segment is longer than `longest`.
    """
    for step in range(((longest or x.shape[axis]) - 1).bit_length()):
        earlier, later = np.s_[: -(1 << step)], np.s_[1 << step :]
        own = sliced(build, x, axis, later)
        combined = combine(sliced(build, x, axis, earlier), own)
        if segments is not None:
            first, second = (sliced(build, segments, axis, part) for part in (earlier, later))
            combined = build.where(build.compare(first, Relation.EQ, second), combined, own)
        x = concatenated(build, [sliced(build, x, axis, np.s_[: 1 << step]), combined], axis)
    return x
