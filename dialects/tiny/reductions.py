"""Reductions and contractions: sum, max and matmul."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from accy.dialects.records import Operand, R
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.base import Known, TinyOp, require
from accy.dialects.tiny.layout import Axes
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec, compact
from accy.support.rounding import ceil_div

# The interpreter leaves a matmul's weights unwidened if they have more elements than this, to save memory.
UNWIDENED_ELEMENTS = 1 << 22
BLOCK_ELEMENTS = 1 << 18
# An integer product is split along its reduction into parts no shorter than this, or else takes a wider float.
SHORTEST_PART = 64


def is_unwidened(array: Array) -> bool:
    return array.itemsize < 8 and array.size > UNWIDENED_ELEMENTS


def column_slices(matrix: Array, elements: int = 0) -> Iterator[Array]:
    """Slices along the last axis, of about BLOCK_ELEMENTS or `elements` if that is more."""
    step = max(1, max(BLOCK_ELEMENTS, elements) * matrix.shape[-1] // matrix.size)
    return (matrix[..., start : start + step] for start in range(0, matrix.shape[-1], step))


def column_blocks(matrix: Array, elements: int = 0) -> Iterator[Array]:
    """The `column_slices`, each widened by itself."""
    widened = (DType.I32 if np.can_cast(matrix.dtype, np.int64) else DType.F32).widened
    return map(widened, column_slices(matrix, elements))


def accumulator_dtype(operands: Sequence[TensorSpec]) -> DType:
    return DType.F32 if any(operand.dtype.is_float for operand in operands) else DType.I32


class Reduction(TinyOp[Axes]):
    record_type = Axes
    input = Operand(0)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Axes, dtype: DType, shape: Shape) -> TensorSpec:
        source = operands[0]
        require(
            list(record.axes) == [axis for axis in range(len(source.shape)) if axis in record.axes],
            f"needs distinct axes of {source} in rising order, not {list(record.axes)}",
        )
        kept = tuple(size for axis, size in enumerate(source.shape) if axis not in record.axes)
        return TensorSpec(accumulator_dtype(operands) if cls.modular else source.dtype, kept)


class Sum(Reduction):
    name = "tiny.sum"
    modular = True

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0].sum(self.record.axes, initial=-0.0 if self.spec.dtype.is_float else 0))

    def bounds(self, *operands: Known) -> Interval:
        shape = spec_of(self.input).shape
        return operands[0].range.times(Interval.around(math.prod(shape[axis] for axis in self.record.axes)))


class Max(Reduction):
    name = "tiny.max"
    takes_narrow = True

    def evaluate(self, *operands: Array) -> Array:
        (x,), axes = operands, self.record.axes
        maxima = np.asarray(x.max(axes))
        if self.spec.dtype.is_float and (maxima == 0).any():
            return np.where(maxima == 0, np.where(np.signbit(x).all(axes), -0.0, 0.0), maxima)
        return maxima

    def bounds(self, *operands: Known) -> Interval:
        return operands[0].range


class Product(TinyOp[R]):
    """A contraction, matmul or conv: each result element is a sum of products of the two operands' elements."""

    lhs, rhs = Operand(0), Operand(1)
    modular = takes_narrow = True

    @property
    def depth(self) -> int:
        """The length of the reduction, K: how many products each result element sums."""
        raise NotImplementedError

    @property
    def macs(self) -> int:
        """The multiply-adds of the user's model that this operation stands for."""
        raise NotImplementedError

    def contract(self, left: Array, right: Array, fill: float = 0) -> Array:
        """Applies this contraction to two other float arrays. `fill` is the left one's padding value."""
        raise NotImplementedError


def product_dtype(operands: Sequence[TensorSpec], *offsets: int) -> DType:
    if (accumulator := accumulator_dtype(operands)).is_float:
        narrow = all(operand.dtype is not DType.I32 for operand in operands)
        require(narrow and not any(offsets), "takes neither i32 nor an offset together with floats")
    return accumulator


@dataclass(frozen=True)
class Offsets:
    lhs_offset: int = 0
    rhs_offset: int = 0
    # The compiler added this product to scatter, gather or rotate, so none of its multiply-adds is the model's.
    moves_only: bool = field(default=False, kw_only=True)


class Matmul(Product[Offsets]):
    """(lhs + lhs_offset) @ (rhs + rhs_offset), on operands of rank 2 or more with the same batch axes."""

    name = "tiny.matmul"
    record_type = Offsets

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Offsets, dtype: DType, shape: Shape) -> TensorSpec:
        accumulator = product_dtype(operands, record.lhs_offset, record.rhs_offset)
        left, right = (operand.shape for operand in operands)
        require(
            len(left) == len(right) >= 2 and left[:-2] == right[:-2] and left[-1] == right[-2],
            f"cannot multiply {list(left)} by {list(right)}",
        )
        require(Interval.around(record.lhs_offset, record.rhs_offset).within(DType.I32.range), "needs i32 offsets")
        return TensorSpec(accumulator, (*left[:-1], right[-1]))

    @property
    def offsets(self) -> tuple[int, int]:
        return self.record.lhs_offset, self.record.rhs_offset

    @property
    def depth(self) -> int:
        return spec_of(self.lhs).shape[-1]

    @property
    def macs(self) -> int:
        return 0 if self.record.moves_only else self.spec.elements * self.depth

    def contract(self, left: Array, right: Array, fill: float = 0) -> Array:
        return left @ right

    def evaluate(self, *operands: Array) -> Array:
        left, right = operands
        if is_unwidened(right):
            return np.concatenate([self._multiply(left, block) for block in column_slices(right, left.size)], -1)
        return self._multiply(left, right)

    def _multiply(self, *operands: Array) -> Array:
        if self.spec.dtype.is_float:
            return float_product(*map(DType.F32.widened, operands))
        stored = zip((compact(operand, keep=2) for operand in operands), self.offsets, strict=True)
        a, b = (operand.astype(np.int64) + offset if offset else operand for operand, offset in stored)
        return np.broadcast_to(integer_product(a, b), (*self.spec.shape[:-1], operands[1].shape[-1]))

    def bounds(self, *operands: Known) -> Interval:
        ranges = [known.range.plus(offset) for known, offset in zip(operands, self.offsets, strict=True)]
        low, high = ranges[0].times(ranges[1]).times(Interval.around(self.depth))
        for side, axis in ((0, -1), (1, -2)):
            if (constant := operands[side].elements) is not None:
                tighter = dot_bounds(compact(constant, keep=2), axis, ranges[1 - side], self.offsets[side])
                low, high = max(low, tighter.low), min(high, tighter.high)
        return Interval(low, high)


def magnitude(integers: Array) -> int:
    """A bound on the absolute values, of at least 1."""
    if integers.itemsize == 1:
        return 255 if integers.dtype == np.uint8 else 128
    return max(1, *map(abs, Interval.of(integers)))


def _exact_terms(kind: type[np.floating], largest_term: int) -> int:
    """How many integers of this magnitude a float type sums exactly, in any order: it holds each up to 2^precision."""
    return (2 << np.finfo(kind).nmant) // largest_term


def exact_type(depth: int, largest_term: int) -> type[np.number]:
    """The fastest type for an integer product that sums `depth` terms, each of magnitude at most `largest_term`."""
    enough = min(depth, SHORTEST_PART)
    return next((kind for kind in (np.float32, np.float64) if _exact_terms(kind, largest_term) >= enough), np.int64)


def integer_product(a: Array, b: Array, largest_term: int | None = None) -> Array:
    """The exact product in int64, through BLAS where the operands' magnitudes allow.

    The reduction is split into parts that a float sums exactly. With `largest_term`, a bound on the product of any two
    elements, the operands may be whole floats.
    """
    depth, largest_term = a.shape[-1], largest_term or magnitude(a) * magnitude(b)
    if not issubclass(kind := exact_type(depth, largest_term), np.floating):
        # NumPy multiplies integers with a plain dot loop, which is fast only along contiguous memory.
        return np.asarray(np.einsum("...mk,...nk->...mn", *(np.ascontiguousarray(each, kind) for each in (a, b.mT))))
    step = ceil_div(depth, ceil_div(depth, _exact_terms(kind, largest_term)))
    parts = (slice(start, start + step) for start in range(0, depth, step))
    sums = (np.asarray(a[..., part], kind) @ np.asarray(b[..., part, :], kind) for part in parts)
    return np.asarray(reduce(operator.iadd, (each.astype(np.int64) for each in sums)))


def float_product(a: Array, b: Array) -> Array:
    result: Array = a @ b
    if result.all():
        return result
    # NumPy's accumulators start from +0, but a sum whose terms are all -0 is -0.
    signs = [np.copysign(1.0, each) for each in (a, b)]
    return np.where((result == 0) & (signs[0] @ signs[1] == -a.shape[-1]), -0.0, result)


def dot_bounds(weights: Array, axis: int, other: Interval, offset: int = 0) -> Interval:
    """The range of dot products of constant `weights`, plus `offset`, with values in `other`.

    Each weight is multiplied by whichever end of `other` its sign makes the extreme.
    """
    blocks = (block + offset for block in column_blocks(weights.mT if axis == -1 else weights))
    sums = [(np.maximum(block, 0).sum(-2), np.minimum(block, 0).sum(-2)) for block in blocks]
    positive, negative = (np.concatenate(parts, -1).astype(object) for parts in zip(*sums, strict=True))
    return Interval(
        (positive * other.low + negative * other.high).min(),
        (positive * other.high + negative * other.low).max(),
    )
