"""Kernels: whole layers over strided views of buffers, before they are cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from accy.dialects.tiny import WindowDim
from accy.dialects.tpu.isa import Alu, OperandFormat, QuantisedAdd, Reduction
from accy.dialects.views import View
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div


@dataclass(frozen=True)
class Stage:
    """One elementwise step on the kernel's running value.

    The other operand is `view`, or the running value with `same`, or else `immediate`. With `requant`, the
    step is a requantisation to that type and the other operand is its scale, as float32 bits. With a `quantised_add`,
    it is the sum of the two that is requantised.
    """

    op: Alu = Alu.COPY
    requant: DType | None = None
    view: View | None = None
    same: bool = False
    immediate: int = 0
    zero: int = 0
    quantised_add: QuantisedAdd | None = None


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Computes a value at each point of `shape`, passes it through `stages` and writes it to `output`.

    The views that the value comes from have strides for `shape` and then for `reduce`. The last axis of
    `shape` lies along the lanes.
    """

    name: str = field(compare=False)
    line: int = field(default=0, compare=False)
    # The name of the statement where it starts, if that is another.
    first: str = field(default="", compare=False)
    shape: Shape
    reduce: Shape = ()
    stages: tuple[Stage, ...] = ()
    output: View

    @property
    def sources(self) -> tuple[View, ...]:
        raise NotImplementedError

    @property
    def spans(self) -> list[tuple[View, Shape]]:
        """Each view, with the sizes of its axes."""
        sources = [(view, self.shape + self.reduce) for view in self.sources]
        return sources + [(view, self.shape) for view in (*self.stage_views, self.output)]

    @property
    def stage_views(self) -> list[View]:
        return [stage.view for stage in self.stages if stage.view]


@dataclass(frozen=True, kw_only=True)
class Map(Kernel):
    """The value is `source`, folded over the axes of `reduce` if there are any."""

    source: View
    reduction: Reduction = Reduction.NONE

    @property
    def sources(self) -> tuple[View, ...]:
        return (self.source,)

    @property
    def cross_lane(self) -> bool:
        """Whether the source lies along the last reduced axis, so that lanes are folded together."""
        return bool(self.reduce) and (self.source.strides[-1] == self.source.dtype.size or self.shape[-1] == 1)


@dataclass(frozen=True)
class LiveTiles:
    """Which array-sized tiles of a constant operand hold anything but zeros.

    There is a string for each group of its columns (of its rows, with `lhs`), with a 1 or a 0 for each
    tile along the reduced axis.
    """

    groups: tuple[str, ...]
    lhs: bool = False

    @cached_property
    def runs(self) -> int:
        return sum(f"0{group}".count("01") for group in self.groups)

    @cached_property
    def share(self) -> float:
        return sum(group.count("1") for group in self.groups) / sum(map(len, self.groups))


def limb_products(
    lhs: Sequence[OperandFormat], rhs: Sequence[OperandFormat]
) -> list[tuple[OperandFormat, OperandFormat]]:
    """The pairs of limbs whose product reaches the low 32 bits."""
    return [(left, right) for left in lhs for right in rhs if left.limb + right.limb < 4]


@dataclass(frozen=True, kw_only=True)
class Matmul(Kernel):
    """The value is a matrix product. `shape` is batch axes, rows and columns; `reduce` is the depth."""

    lhs: View
    rhs: View
    lhs_limbs: tuple[OperandFormat, ...]
    rhs_limbs: tuple[OperandFormat, ...]
    live: LiveTiles | None = None
    # A product with the identity, which is how the array transposes, does no useful arithmetic.
    moves_only: bool = False

    @property
    def sources(self) -> tuple[View, ...]:
        return self.lhs, self.rhs

    @property
    def products(self) -> list[tuple[OperandFormat, OperandFormat]]:
        return limb_products(self.lhs_limbs, self.rhs_limbs)

    @property
    def transposed(self) -> bool:
        """Whether the right operand lies along the depth, and enters the array a column at a time."""
        return self.rhs.strides[-1] == self.rhs.dtype.size and self.reduce[0] > 1

    def macs(self, array: int) -> int:
        dense = 0 if self.moves_only else math.prod(self.shape + self.reduce)
        if self.live is None:
            return dense
        extent, depth = self.shape[-2 if self.live.lhs else -1], self.reduce[0]
        live_elements = sum(
            min(array, extent - group * array) * min(array, depth - tile * array)
            for group, tiles in enumerate(self.live.groups)
            for tile in range(ceil_div(depth, array))
            if tiles[tile] == "1"
        )
        return dense // (extent * depth) * live_elements


# The axes of a sliding kernel's `shape`, and then of its `reduce`. Only a convolution has the last.
BATCH, GROUP, H, W, LANE, KH, KW, DEPTH = range(8)


@dataclass(frozen=True, kw_only=True)
class WindowKernel(Kernel):
    """The value comes from a window on `image`, whose axes are the batch, the groups, `sizes` and the channels."""

    image: View
    sizes: Shape
    window_dims: tuple[WindowDim, ...]

    @property
    def channel_axis(self) -> int:
        raise NotImplementedError

    @property
    def spans(self) -> list[tuple[View, Shape]]:
        channels = (self.shape + self.reduce)[self.channel_axis]
        return [(self.image, (*self.shape[:H], *self.sizes, channels)), *super().spans]

    def is_padded(self, side: int) -> bool:
        """Whether a window reaches past the image, down it for side 0 and across it for side 1."""
        return self.window_dims[side].low > 0 or self.input_extent(side) > self.window_dims[side].low + self.sizes[side]

    def input_extent(self, side: int) -> int:
        """How many places all the windows cover, from the first pad on."""
        slide = self.window_dims[side]
        return (self.shape[H + side] - 1) * slide.stride + slide.dilated_size(self.reduce[side])


@dataclass(frozen=True, kw_only=True)
class Pool(WindowKernel):
    """The value is the window's maximum."""

    @property
    def channel_axis(self) -> int:
        return LANE

    @property
    def sources(self) -> tuple[View, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class Conv(WindowKernel):
    """The value is the sum of the window's products with `weights`. Pads hold `fill`."""

    weights: View
    image_limbs: tuple[OperandFormat, ...]
    weight_limbs: tuple[OperandFormat, ...]
    fill: int = 0
    # The useful ones.
    macs: int = field(default=0, compare=False)

    @property
    def channel_axis(self) -> int:
        return DEPTH

    @property
    def sources(self) -> tuple[View, ...]:
        return (self.weights,)

    @property
    def products(self) -> list[tuple[OperandFormat, OperandFormat]]:
        return limb_products(self.image_limbs, self.weight_limbs)
