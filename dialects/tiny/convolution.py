"""Convolution, along any number of spatial axes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from accy.dialects.records import Operand
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.base import Known, require
from accy.dialects.tiny.reductions import Product, dot_bounds, float_product, integer_product, product_dtype
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec

# Positions along a padded axis must fit an index.
LONGEST_AXIS = 1 << 30
# `ref` builds the im2col matrix in chunks of about this many elements.
IM2COL_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class WindowDim:
    """One spatial dimension of a convolution's or a pool's window, like XLA's WindowDimension.

    The input's elements are spaced `input_dilation` apart, and then padded by `low` before and `high` after. Negative
    padding crops.
    """

    stride: int = 1
    low: int = 0
    high: int = 0
    dilation: int = 1
    input_dilation: int = 1

    def padded_size(self, size: int) -> int:
        return self.low + (size - 1) * self.input_dilation + 1 + self.high

    def dilated_size(self, taps: int) -> int:
        return (taps - 1) * self.dilation + 1

    def output_size(self, size: int, taps: int) -> int:
        return (self.padded_size(size) - self.dilated_size(taps)) // self.stride + 1

    def with_output_size(self, outputs: int, size: int, taps: int) -> "WindowDim":
        """This dimension, with the high padding that gives exactly `outputs` outputs."""
        return replace(
            self, high=self.high + (outputs - 1) * self.stride + self.dilated_size(taps) - self.padded_size(size)
        )

    @property
    def has_padding(self) -> bool:
        """Whether the window can read a fill value: from padding, or from a gap that input dilation leaves."""
        return max(self.low, self.high, self.input_dilation - 1) > 0


@dataclass(frozen=True)
class ConvParams:
    slides: tuple[WindowDim, ...]
    groups: int = 1
    # The value of the padding, and of the gaps that input dilation leaves.
    fill: int = 0
    # The kernel's taps run backwards along each axis.
    flip: bool = False
    # The multiply-adds to count for the user's model, if they differ from the operation's: fewer if a rewrite
    # has added products with zeros, and none for an average pool.
    useful_macs: int | None = None


class SpatialAxis(NamedTuple):
    """A window dimension, with the sizes of the input, the kernel and the output along it."""

    window: WindowDim
    size: int
    taps: int
    outputs: int

    def products(self, *, transposed: bool) -> int:
        """The multiply-adds along this axis: pairs of a tap and an output that fall on no gap of the input dilation.

        In a `transposed` convolution each input element meets each tap, but the pads crop some of those products
        away. So its count is by input elements, unless the outputs that remain have fewer taps than that.
        """
        window = self.window
        by_outputs = self._taps_off_gaps(-window.low, window.stride, self.outputs, window.input_dilation)
        if not transposed:
            return by_outputs
        first = window.low - window.dilated_size(self.taps) + 1
        return min(by_outputs, self._taps_off_gaps(first, window.input_dilation, self.size, window.stride))

    def _taps_off_gaps(self, first: int, step: int, windows: int, period: int) -> int:
        """How many taps fall on a multiple of `period`, over windows that start at `first` and lie `step` apart."""
        starts, taps = _residues(first, step, windows, period), _residues(0, -self.window.dilation, self.taps, period)
        return sum(starts[residue] * number for residue, number in taps.items())


def _residues(start: int, step: int, count: int, modulus: int) -> Counter[int]:
    """How many terms of an arithmetic progression have each residue."""
    found = Counter[int]()
    for index in range(min(count, modulus)):
        found[(start + index * step) % modulus] += len(range(index, count, modulus))
    return found


class Conv(Product[ConvParams]):
    """Convolves an input [N, C, ...] with weights [O, C / groups, ...] to give [N, O, ...]: NCHW and OIHW in 2-D."""

    name = "tiny.conv"
    record_type = ConvParams
    input, weights = Operand(0), Operand(1)

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: ConvParams, dtype: DType, shape: Shape) -> TensorSpec:
        (x, w), slides, groups = operands, record.slides, record.groups
        rank = len(slides) + 2
        require(rank > 2, "needs a spatial axis")
        require(
            len(x.shape) == len(w.shape) == rank,
            f"takes [N, C, ...] and [O, C / groups, ...] of {rank} axes, not {x} and {w}",
        )
        require(groups > 0, f"needs at least 1 group, not {groups}")
        for count, role in ((x.shape[1], "input"), (w.shape[0], "output")):
            require(count % groups == 0, f"cannot split {count} {role} channels into {groups} groups")
        each = " in each group" * (groups > 1)
        require(
            x.shape[1] == groups * w.shape[1],
            f"has {x.shape[1] // groups} input channels{each} in {x}, but the weights {w} take {w.shape[1]}",
        )
        fits = record.fill == 0 if x.dtype.is_float else Interval.around(record.fill).within(x.dtype.range)
        require(fits, f"cannot fill {x.dtype} with {record.fill}")
        outputs = map(checked_output_size, slides, x.shape[2:], w.shape[2:])
        return TensorSpec(product_dtype(operands, record.fill), (x.shape[0], w.shape[0], *outputs))

    @property
    def axes(self) -> list[SpatialAxis]:
        shapes = (spec_of(value).shape[2:] for value in (*self.operands, self.result))
        return list(map(SpatialAxis, self.record.slides, *shapes))

    @property
    def depth(self) -> int:
        return math.prod(spec_of(self.weights).shape[1:])

    @property
    def macs(self) -> int:
        """The multiply-adds of the user's model: border taps count, and the zeros between strides do not.

        A flipped kernel makes a transposed convolution, such as a convolution's input gradient.
        """
        if self.record.useful_macs is not None:
            return self.record.useful_macs
        per_axis = (axis.products(transposed=self.record.flip) for axis in self.axes)
        return self.spec.shape[0] * math.prod(spec_of(self.weights).shape[:2]) * math.prod(per_axis)

    def evaluate(self, *operands: Array) -> Array:
        x, w = operands
        return self._convolve(float_product if self.spec.dtype.is_float else integer_product, x, w, self.record.fill)

    def contract(self, left: Array, right: Array, fill: float = 0) -> Array:
        return self._convolve(np.matmul, left, right, fill)

    def _convolve(self, product: Callable[[Array, Array], Array], x: Array, w: Array, fill: float) -> Array:
        if self.spec.dtype.is_float:
            x, w = np.asarray(x, np.float64), np.asarray(w, np.float64)
        groups = self.record.groups
        w = w.reshape(groups, w.shape[0] // groups, w.shape[1], -1)
        terms = (
            product(w[..., taps].reshape(*w.shape[:2], -1), patches.reshape(x.shape[0], groups, -1, patches.shape[-1]))
            for taps, patches in self._im2col(x, fill)
        )
        return reduce(np.add, terms).reshape(self.spec.shape)

    def _im2col(self, x: Array, fill: float) -> Iterator[tuple[slice, Array]]:
        """Yields the im2col matrix in chunks: a slice of the taps, and their input patches as [N, C, tap, output]."""
        axes, x = self.axes, x.reshape(*x.shape[:2], -1)
        # Each channel ends with the fill value, to which `take` clips every index past it.
        outside, x = x.shape[-1], np.concatenate([x, np.full((*x.shape[:2], 1), fill, x.dtype)], -1)
        taps = np.unravel_index(np.arange(math.prod(shape := [axis.taps for axis in axes])), shape)
        count = max(1, IM2COL_ELEMENTS // math.prod((*x.shape[:2], *self.spec.shape[2:])))
        for first in range(0, taps[0].size, count):
            chunk, index, stride = slice(first, first + count), np.zeros((1, 1), np.intp), outside
            for (window, size, length, outputs), tap in zip(axes, taps, strict=True):
                tap = length - 1 - tap[chunk, None] if self.record.flip else tap[chunk, None]
                position, gap = np.divmod(
                    np.arange(outputs) * window.stride + tap * window.dilation - window.low, window.input_dilation
                )
                stride //= size
                offset = np.where((gap == 0) & (position >= 0) & (position < size), position * stride, outside)
                index = (index[:, :, None] + offset[:, None, :]).reshape(len(offset), -1)
            yield chunk, x.take(index, -1, mode="clip")

    def bounds(self, *operands: Known) -> Interval:
        x, w = operands
        is_padded = any(window.has_padding for window in self.record.slides)
        values = Interval.around(*x.range, *[self.record.fill] * is_padded)
        if w.elements is None:
            return values.times(w.range).times(Interval.around(self.depth))
        return dot_bounds(w.elements.reshape(-1, self.depth), -1, values)


def checked_output_size(window: WindowDim, size: int, taps: int) -> int:
    for role in ("stride", "dilation", "input_dilation"):
        require((step := getattr(window, role)) > 0, f"needs a {role} of at least 1, not {step}")
    longest = max(window.stride, window.dilation, abs(window.low) + size * window.input_dilation + abs(window.high))
    require(longest <= LONGEST_AXIS, f"spans {longest:,} positions of an axis; the limit is {LONGEST_AXIS:,}")
    span, padded = window.dilated_size(taps), window.padded_size(size)
    require(span <= padded, f"has a kernel that spans {span} positions, but the input with its pads has only {padded}")
    return window.output_size(size, taps)
