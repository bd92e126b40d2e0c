"""What a kernel declares to the planner (its axes, its operands and its instruction), and the plan that it gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from typing import ClassVar, NamedTuple, Protocol

from accy.dialects.tpu import kernels
from accy.dialects.tpu.isa import MAX_TRIP_COUNT, Bank, Reduction, Unit
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.epilogue_writer import EpilogueWriter, Source
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tiles, balanced_size
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.tile_buffer import TileBuffer
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div


class Reuse(Enum):
    """How an operand stays on chip across the loops in which it is invariant."""

    # It does not: each step loads its own tile.
    NONE = "none"
    # One tile, which covers the whole reduction, is loaded before those loops.
    HOISTED = "load hoisted"
    # One such tile is loaded in their first iteration.
    PEELED = "load peeled"
    # Every tile that their first iteration loads is kept, side by side.
    PANEL = "panel kept"


class Plan(NamedTuple):
    # A tile size for each axis of the kernel's `shape`, and then of its `reduce`.
    sizes: Shape
    # The loop order of the axes of `shape`, outermost first. The reduction's loops are inside those.
    order: Shape
    # One for each operand.
    reuse: tuple[Reuse, ...]
    # Whether the loops over a constant operand are unrolled, to leave its zero tiles out.
    sparse: bool = False
    # Whether the last tile of the innermost row axis is peeled, and stored strip by strip as it is finished.
    strips: bool = False


class Fits(Protocol):
    def __call__(self, plan: Plan, slots: int, *, borrow: bool = False) -> bool:
        """Whether a plan fits on chip with `slots` for each buffer: in the usual shares, unless it may `borrow`."""


class Buffers(NamedTuple):
    """The on-chip buffers that a kernel's instructions address, in the layer that they are added to."""

    layer: LayerWriter
    plan: Plan
    operands: Sequence[TileBuffer]
    epilogue: EpilogueWriter

    @property
    def accumulator(self) -> TileBuffer:
        return self.epilogue.accumulator


def box(extents: Shape, points: int) -> Shape:
    """The sizes of a tile of up to this many `points`, which is filled from its last axis."""
    sizes: list[int] = []
    for extent in reversed(extents):
        sizes.insert(0, balanced_size(extent, min(points // math.prod(sizes), MAX_TRIP_COUNT)))
    return tuple(sizes)


class Problem(ABC):
    """The tiling problem of one kernel.

    Its axes are, in order: batch axes, which are tiled by 1; `rows`; the `lane` axis; and the reduced axes.
    """

    # The unit that runs the kernel's instruction.
    unit: ClassVar[Unit]
    # How many of the best plans by the estimate go on to the exact model.
    shortlist: ClassVar[int] = 1
    # A plan that is estimated within this factor of the unit's peak goes on alone, as no other could gain much.
    near_peak: ClassVar[float] = 0
    # Whether plans are ranked by their busiest unit instead of their critical path. That favours larger steps, which
    # keep the array fed while a network's next page of code is fetched.
    by_roofline: ClassVar[bool] = False
    # The tile sizes to try along an axis of vectors, in vectors.
    vectors: ClassVar[Shape] = ()
    # Roughly the words of code for one load, for one instruction, and for a tile's epilogue.
    words: ClassVar[tuple[int, int, int]] = 6, 7, 14

    # Which tiles of a constant operand are not all zeros, if that is known.
    live: kernels.LiveTiles | None = None
    # The tile sizes to try for the reduced axes, in tiers. A tier is tried only if nothing in those before it fits.
    reduction_tiles: Sequence[Sequence[Shape]] = ()
    # The average number of extra steps that the array takes before each run along the last of `rows`.
    lead: float = 0

    def __init__(self, epilogue: Epilogue, operands: Sequence[Operand], rows: Shape, products: int = 1) -> None:
        """`products` is how many instructions a step takes: one for each pair of limbs."""
        self.epilogue, self.operands, self.rows, self.products = epilogue, operands, rows, products
        self.hardware, self.shape, self.reduce = epilogue.hardware, epilogue.kernel.shape, epilogue.kernel.reduce
        self.extents, self.rank, self.lane = self.shape + self.reduce, len(self.shape), epilogue.lane
        self.batch = tuple(range(self.lane - len(rows)))
        self.lanes_inner, self.lanes_outer = (*self.batch, *rows, self.lane), (*self.batch, self.lane, *rows)

        array, reduced = self.hardware.array, math.prod(self.reduce)
        if self.unit is Unit.MATRIX:
            reduced = math.prod(self.reduce[:-1]) * ceil_div(self.reduce[-1], array)
        self.set_passes(reduced)

    def set_passes(self, steps: int) -> None:
        """Say how many `steps` one product takes for one vector of the output."""
        # The cycles that the unit spends on each row of the output, and on all of them if it never waits.
        self.passes = self.products * ceil_div(self.shape[-1], self.hardware.array) * steps
        self.peak_cycles = math.prod(self.shape[:-1]) * self.passes

    # The search space.

    @property
    def vector_axes(self) -> set[int]:
        """The axes along which the instruction takes a whole vector at a time."""
        return {self.lane, len(self.extents) - 1} if self.unit is Unit.MATRIX else {self.lane}

    def output_tiles(self) -> Iterable[Shape]:
        """The tile sizes to try for the axes of `shape`."""
        return ()

    def orders(self, tile: Shape) -> Sequence[Shape]:
        return [self.lanes_inner]

    def reuses(self, sizes: Shape, order: Shape) -> Sequence[Sequence[Reuse]]:
        """The ways to try of reusing each operand."""
        return [[Reuse.NONE]] * len(self.operands)

    def fixed_plans(self, fits: Fits) -> Iterable[Plan]:
        """Plans that go to the exact model whatever their estimate. The first is the one to use without a search."""
        return ()

    def can_skip(self, plan: Plan) -> bool:
        """Whether a plan's tiles allow leaving the zero tiles out."""
        return False

    # The instruction.

    @abstractmethod
    def instruction(self, buffers: Buffers, tiles: Tiles, part: Tiles, *, accumulate: bool) -> None:
        """Emit one step of the reduction, for a `part` of the `tiles` that are on chip."""

    def parts(self, plan: Plan, tiles: Tiles) -> Sequence[Tiles]:
        """The parts of `tiles` that need computing."""
        return [tiles]

    def finish(self, buffers: Buffers, tiles: Tiles, computed: Collection[Tiles]) -> None:
        """Emit the end of an output tile, of which the parts in `computed` are in the accumulators."""
        buffers.epilogue.finish(tiles)

    def bypasses_accumulators(self, sizes: Shape) -> bool:
        """Whether the instruction feeds the epilogue directly."""
        return False

    def step_cycles(self, sizes: Shape, vectors: int) -> float:
        """For a kernel on the vector unit, the cycles of one step on an output tile of this many `vectors`."""
        return vectors * math.prod(sizes[self.rank :]) * self.hardware.vector_cycles

    def macs(self, plan: Plan) -> int:
        """The useful multiply-adds, for the report."""
        return 0

    # What follows from the declaration.

    def widths(self, extent: int) -> list[int]:
        array = self.hardware.array
        return sorted({balanced_size(extent, min(vectors * array, MAX_TRIP_COUNT), array) for vectors in self.vectors})

    def most_rows(self, lanes: int) -> int:
        """How many rows of a tile with this many `lanes` fit the accumulators, and at least 1."""
        vectors = self.hardware.bytes_in(Bank.ACCUMULATOR) // self.hardware.wide_bytes
        return max(1, vectors // ceil_div(lanes, self.hardware.array))

    def boxes(self) -> Iterator[Shape]:
        """Output tiles of each width, with as many rows as fit the accumulators, and with ever fewer."""
        extents = tuple(self.shape[axis] for axis in self.rows)
        for lanes in self.widths(self.shape[-1]):
            most = self.most_rows(lanes)
            for rows in dict.fromkeys(box(extents, most >> shift) for shift in range(most.bit_length())):
                yield (*[1] * len(self.batch), *rows, lanes)

    def streamed(self, sizes: Shape) -> Plan:
        """The plan of these tile sizes with the loops in the axes' order, and no reuse."""
        return Plan(sizes, self.lanes_inner, (Reuse.NONE,) * len(self.operands))

    def full_axes(self, order: Shape, operand: Operand, reuse: Reuse) -> frozenset[int]:
        """The axes that an operand's buffer holds in full."""
        if reuse is not Reuse.PANEL:
            return frozenset()
        inside = *order[order.index(operand.invariant[0]) :], *range(self.rank, len(self.extents))
        return frozenset(inside).difference(operand.invariant)

    def held(self, sizes: Shape, full_axes: frozenset[int]) -> Shape:
        """The sizes of a buffer that holds `full_axes` in full, and a tile of the others."""
        return tuple(self.extents[axis] if axis in full_axes else size for axis, size in enumerate(sizes))


class VectorProblem(Problem):
    """A kernel whose one operand streams through the vector unit, which may reduce it."""

    unit = Unit.VECTOR

    @abstractmethod
    def source(self, tile_buffer: TileBuffer, tiles: Tiles) -> Source:
        """How the vector unit steps through the operand's `tiles`."""

    def bypasses_accumulators(self, sizes: Shape) -> bool:
        return sizes[self.rank :] == self.reduce

    def reduction(self, reduction: Reduction) -> Reduction:
        """The instruction's form of a kernel's reduction, which takes its type from the operand."""
        return Reduction.FMAX if reduction is Reduction.MAX and self.operands[0].view.dtype.is_float else reduction

    def instruction(self, buffers: Buffers, tiles: Tiles, part: Tiles, *, accumulate: bool) -> None:
        source = self.source(buffers.operands[0], tiles)
        if self.bypasses_accumulators(buffers.plan.sizes):
            buffers.epilogue.finish(tiles, source)
        else:
            buffers.epilogue.accumulate(tiles, source, combine=accumulate)

    def finish(self, buffers: Buffers, tiles: Tiles, computed: Collection[Tiles]) -> None:
        if not self.bypasses_accumulators(buffers.plan.sizes):
            buffers.epilogue.finish(tiles)
