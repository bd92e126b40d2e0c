"""Convolution, along any number of spatial axes."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from accy.dialects.records import Operand
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.base import Known, require
from accy.dialects.tiny.reductions import (
    Product,
    dot_bounds,
    exact_type,
    float_product,
    integer_product,
    magnitude,
    product_dtype,
)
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

    def overlap(self, tap: int) -> tuple[slice, slice]:
        """The outputs for which a tap reads the input and not the fill value, and the elements that it reads."""
        stride, spacing = self.window.stride, self.window.input_dilation
        offset, common = tap * self.window.dilation - self.window.low, math.gcd(stride, spacing)
        # Output i reads the element (i * stride + offset) / spacing, if that is a whole number and on the axis.
        step, hop = spacing // common, stride // common
        first = max(0, -(offset // stride))
        first += (-offset // common * pow(hop, -1, step) - first) % step
        last = min(self.outputs - 1, ((self.size - 1) * spacing - offset) // stride)
        if offset % common or first > last:
            return slice(0), slice(0)
        start = (first * stride + offset) // spacing
        return slice(first, last + 1, step), slice(start, start + (last - first) // step * hop + 1, hop)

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
        if self.spec.dtype.is_float:
            return self._convolve(float_product, x, w, 0)
        # The input is much smaller than its im2col matrix, so it is measured and converted first.
        largest = max(magnitude(x), abs(fill := self.record.fill)) * magnitude(w)
        x = x.astype(exact_type(self.depth, largest))
        return self._convolve(partial(integer_product, largest_term=largest), x, w, fill)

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
        order = slice(None, None, -1 if self.record.flip else 1)
        taps = itertools.product(*([*map(axis.overlap, range(axis.taps))][order] for axis in self.axes))
        count = max(1, IM2COL_ELEMENTS // math.prod((*x.shape[:2], *self.spec.shape[2:])))
        total = math.prod(spec_of(self.weights).shape[2:])
        for first in range(0, total, count):
            patches = np.full((*x.shape[:2], min(count, total - first), *self.spec.shape[2:]), fill, x.dtype)
            for index, overlaps in enumerate(itertools.islice(taps, count)):
                outputs, inputs = zip(*overlaps, strict=True)
                patches[:, :, index][..., *outputs] = x[..., *inputs]
            yield slice(first, first + count), patches.reshape(*patches.shape[:3], -1)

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
