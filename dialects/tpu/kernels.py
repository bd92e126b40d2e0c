"""Kernels: whole layers over strided views of buffers, before they are cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from accy.dialects.tiny import WindowDim
from accy.dialects.tpu.dag import COPY, ROW_REDUCTIONS, Node
from accy.dialects.tpu.isa import TABLE_BYTES, OperandFormat, Reduction
from accy.dialects.views import View
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Computes a value at each point of `shape`, which is the source of the epilogue `nodes`. dag.py describes those.

    The source views have strides for `shape` and then for `reduce`. The last axis of `shape` lies along the lanes.
    """

    name: str = field(compare=False)
    line: int = field(default=0, compare=False)
    # The name of the kernel's first statement, if it differs from `name`.
    first: str = field(default="", compare=False)
    # What the kernel does, for reports: "conv", "softmax" and so on.
    kind: str = field(default="kernel", compare=False)
    shape: Shape
    reduce: Shape = ()
    nodes: tuple[Node, ...] = COPY
    reads: tuple[View, ...] = ()
    # Each table has one axis, of `TABLE_BYTES` entries.
    tables: tuple[View, ...] = ()
    output: View
    more_outputs: tuple[View, ...] = ()

    @property
    def sources(self) -> tuple[View, ...]:
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[View, ...]:
        return self.output, *self.more_outputs

    @property
    def reads_an_output_buffer(self) -> bool:
        """Whether the kernel reads a buffer that it writes, such as a concat's. It never reads the same elements."""
        written = {view.buffer for view in self.outputs}
        return any(view.buffer in written for view, _ in self.views_with_shapes if view not in self.outputs)

    @property
    def reduces_rows(self) -> bool:
        """Whether the epilogue reduces along the last axis, so that a tile must hold whole rows."""
        return any(node.op in ROW_REDUCTIONS for node in self.nodes)

    @property
    def views_with_shapes(self) -> list[tuple[View, Shape]]:
        """Each view, with the sizes of its axes."""
        return [
            *((view, self.shape + self.reduce) for view in self.sources),
            *((view, self.shape) for view in (*self.reads, *self.outputs)),
            *((view, (TABLE_BYTES,)) for view in self.tables),
        ]


@dataclass(frozen=True, kw_only=True)
class Map(Kernel):
    """An elementwise kernel over `source`, or its reduction over the axes of `reduce` if there are any.

    The reduction is SUM or MAX, in floating point if the source is f32. Without one, the epilogue may reduce rows.
    """

    source: View
    reduction: Reduction = Reduction.NONE

    @property
    def sources(self) -> tuple[View, ...]:
        return (self.source,)

    @property
    def cross_lane(self) -> bool:
        """Whether the last reduced axis of the source lies along the lanes, which needs a cross-lane reduction."""
        return bool(self.reduce) and (self.source.strides[-1] == self.source.dtype.size or self.shape[-1] == 1)

    @property
    def sums_floats(self) -> bool:
        return self.reduction is Reduction.SUM and self.source.dtype.is_float


@dataclass(frozen=True)
class LiveTiles:
    """A block-sparsity mask: which array-sized tiles of a constant operand are not all zeros.

    There is a string for each group of the operand's columns (its rows, with `lhs`), with a 1 or a 0 for each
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
    """A matrix product. `shape` is the batch axes, rows and columns; `reduce` is the depth, K."""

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
        """Whether the right operand is contiguous along the depth, and so enters the array a column at a time."""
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


@dataclass(frozen=True)
class Factor:
    """An operand of a float product: elements of any type, perhaps times a scale and rounded to its type."""

    elements: View
    scale: View | None = None


@dataclass(frozen=True, kw_only=True)
class FloatProduct(Kernel):
    """The sum of `lhs` * `rhs` over `reduce`, in f32 on the vector lanes. A convolution's image overlaps itself."""

    lhs: Factor
    rhs: Factor
    # The multiply-adds of the user's model that this kernel accounts for.
    macs: int = 0

    @property
    def sources(self) -> tuple[View, ...]:
        return tuple(view for each in (self.lhs, self.rhs) for view in (each.elements, each.scale) if view)


@dataclass(frozen=True, kw_only=True)
class Gather(Kernel):
    """The element of `table` that lies `indices` * `pitch` bytes further on. An index is in [-`rows`, `rows`)."""

    table: View
    indices: View
    rows: int
    pitch: int

    @property
    def sources(self) -> tuple[View, ...]:
        return self.table, self.indices

    @property
    def views_with_shapes(self) -> list[tuple[View, Shape]]:
        every_row = replace(self.table, strides=(*self.table.strides, self.pitch))
        return [(every_row, (*self.shape, self.rows)), *super().views_with_shapes]


# The axes of a window kernel's `shape`, and then of its `reduce`. LANE is the output channel. Only a convolution
# has DEPTH, the input channel.
BATCH, GROUP, H, W, LANE, KH, KW, DEPTH = range(8)


@dataclass(frozen=True, kw_only=True)
class WindowKernel(Kernel):
    """A sliding-window kernel over `image`, which is NHWC with a group axis: batch, group, `sizes` and channels."""

    image: View
    sizes: Shape
    window_dims: tuple[WindowDim, ...]

    @property
    def channel_axis(self) -> int:
        raise NotImplementedError

    @property
    def views_with_shapes(self) -> list[tuple[View, Shape]]:
        channels = (self.shape + self.reduce)[self.channel_axis]
        return [(self.image, (*self.shape[:H], *self.sizes, channels)), *super().views_with_shapes]

    def is_padded(self, axis: int) -> bool:
        """Whether any window extends past the image along a spatial axis: 0 for H, 1 for W."""
        return self.window_dims[axis].low > 0 or self.input_extent(axis) > self.window_dims[axis].low + self.sizes[axis]

    def input_extent(self, axis: int) -> int:
        """How many elements all the windows span along a spatial axis, from the start of the low padding."""
        dim = self.window_dims[axis]
        return (self.shape[H + axis] - 1) * dim.stride + dim.dilated_size(self.reduce[axis])


@dataclass(frozen=True, kw_only=True)
class Pool(WindowKernel):
    """A max pool."""

    @property
    def channel_axis(self) -> int:
        return LANE

    @property
    def sources(self) -> tuple[View, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class Conv(WindowKernel):
    """A convolution of `image` with `weights`. The padding holds `fill`."""

    weights: View
    image_limbs: tuple[OperandFormat, ...]
    weight_limbs: tuple[OperandFormat, ...]
    fill: int = 0
    # Whether the DMA gathers each window into one row of an im2col matrix, so that its taps follow each other along the
    # array's depth with no gap. The image is then read from memory, and no window reaches past it.
    gathered: bool = False
    # The useful multiply-adds, without those on zeros that the compiler added.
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

    @property
    def transposed(self) -> bool:
        """Whether the weights are contiguous along the depth, and so enter the array a column at a time."""
        return self.weights.strides[DEPTH:] == (self.weights.dtype.size,) and not self.gathered


@dataclass(frozen=True, kw_only=True)
class Depthwise(Conv):
    """A convolution in which each channel has one filter of its own, so that it has no DEPTH."""

    @property
    def channel_axis(self) -> int:
        return LANE
