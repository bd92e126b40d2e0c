"""Finds a source constant among an image's constants, so that an `.accy` file stores its elements once.

Targets transpose weights, pad their rows, narrow integers and pack i4. A strided view undoes all of that. The view is
found from the bytes alone, and then checked against them, so no backend has to report its layouts.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from accy.support.dtypes import Array, DType, Shape, TensorSpec
from accy.support.packing import unpacked

# The elements that are compared before a whole candidate is.
PROBES = 256
CHUNK_ELEMENTS = 1 << 22


class SourceConstant(NamedTuple):
    data: bytes
    spec: TensorSpec

    @staticmethod
    def flat(data: bytes) -> "SourceConstant":
        return SourceConstant(data, TensorSpec(DType.U8, (len(data),)))


class ConstantView(NamedTuple):
    """A source constant as a view of the image's constant number `constant`. Strides count elements."""

    constant: int
    stored_dtype: DType
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]

    def of(self, stored: Array) -> Array:
        strides = [stride * stored.itemsize for stride in self.strides]
        return np.ndarray(self.shape, stored.dtype, stored, strides=strides)

    def read(self, constants: Sequence[bytes]) -> SourceConstant:
        view = self.of(_elements(data := constants[self.constant], self.stored_dtype))
        if not (
            self.stored_dtype is self.dtype is not DType.I4 and view.flags.c_contiguous and view.nbytes == len(data)
        ):
            data = view.astype(self.dtype.numpy, copy=False).tobytes()
        return SourceConstant(data, TensorSpec(self.dtype, self.shape))


def find_views(sources: Sequence[SourceConstant], constants: Sequence[bytes]) -> list[ConstantView | None]:
    """A view for each of `sources`, or None if the compiler has changed its values or dropped it."""
    # Reordering and padding with zeros keep the number of set bits, so that picks the few constants worth trying.
    by_popcount = defaultdict[int, list[int]](list)
    for index, data in enumerate(constants if sources else ()):
        by_popcount[_popcount(np.frombuffer(data, np.uint8), DType.U8)].append(index)

    def matches(source: SourceConstant) -> Iterator[ConstantView]:
        dtype, shape = source.spec.dtype, tuple(size for size in source.spec.shape if size > 1)
        array = np.frombuffer(source.data, dtype.numpy).reshape(shape)
        for stored_dtype in dict.fromkeys([dtype, *[DType.I8, DType.U8] * dtype.is_integer]):
            for index in by_popcount[_popcount(array.ravel(), stored_dtype)]:
                stored = _elements(constants[index], stored_dtype)
                for strides in _candidate_strides(shape, stored.size, packed=stored_dtype is DType.I4):
                    view = ConstantView(index, stored_dtype, dtype, shape, strides)
                    if _has_same_bits(view.of(stored), array):
                        yield view

    return [next(matches(source), None) for source in sources]


def _elements(data: bytes, dtype: DType) -> Array:
    if dtype is DType.I4:
        return unpacked(np.frombuffer(data, np.uint8))
    return np.frombuffer(data, dtype.numpy, len(data) // dtype.size)


def _popcount(flat: Array, dtype: DType) -> int:
    chunks = (flat[start : start + CHUNK_ELEMENTS] for start in range(0, flat.size, CHUNK_ELEMENTS))
    mask = 0x0F if dtype is DType.I4 else 0xFF
    return sum(int(np.bitwise_count(chunk.astype(dtype.numpy).view(np.uint8) & mask).sum()) for chunk in chunks)


def _candidate_strides(shape: Shape, length: int, *, packed: bool) -> Iterator[tuple[int, ...]]:
    """Each order of the axes, in rows of the innermost few, at the pitch with which the rows fill `length` elements."""
    for order in permutations(range(len(shape))):
        sizes = [shape[axis] for axis in order]
        for split in range(len(shape)):
            rows, row = math.prod(sizes[:split]), math.prod(sizes[split:])
            # The last row has no padding, but for the spare half of a byte of i4.
            pitch, spare = divmod(length - row, rows - 1) if split else (row, length - row)
            if pitch >= row + bool(split) and 0 <= spare <= packed:
                outer = [pitch * math.prod(sizes[at + 1 : split]) for at in range(split)]
                strides = outer + [math.prod(sizes[at + 1 :]) for at in range(split, len(shape))]
                yield tuple(strides[order.index(axis)] for axis in range(len(shape)))


def _has_same_bits(view: Array, array: Array) -> bool:
    def agree(index: tuple[Array, ...] | slice) -> bool:
        return view[index].astype(array.dtype).tobytes() == array[index].tobytes()

    probes = np.unravel_index(np.random.default_rng(0).integers(array.size, size=PROBES), array.shape)
    step = max(1, CHUNK_ELEMENTS * len(array) // array.size)
    return agree(probes) and all(agree(slice(start, start + step)) for start in range(0, len(array), step))
