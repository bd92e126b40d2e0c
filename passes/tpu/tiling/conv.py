"""Writes the loops of a convolution, for a given plan. The matrix unit walks the windows itself."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.kernels import DEPTH, KH, KW, LANE, H, W
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.blocks import Block, ChipLayout, Step, lay_out
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, Tiles
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "filters kept", "image kept", "taps cut")


class Plan(NamedTuple):
    """A tile size for each of the kernel's axes, and whether the filters or the pixels are the outer loop.

    If a tile takes the whole reduction, the outer loop's operand stays on chip throughout the inner one.
    """

    sizes: Shape
    filters_outer: bool = False


def weights_layout(kernel: kernels.Conv, sizes: Shape, hardware: Hardware) -> ChipLayout:
    # The array always takes a full set of weight vectors.
    return lay_out(kernel.weights, (*sizes[:DEPTH], round_up(sizes[DEPTH], hardware.array)), LANE, hardware)


class ConvWriter:
    def __init__(
        self, kernel: kernels.Conv, buffers: Sequence[SSAValue], epilogue: Epilogue, layer: LayerWriter, plan: Plan
    ) -> None:
        self.kernel, self.layer, self.plan, sizes = kernel, layer, plan, plan.sizes
        self.image = halo.Image(kernel, buffers[kernel.image.buffer], layer, Bank.LHS, sizes)
        self.window, self.bounds = halo.window_of(kernel, self.image.buffer)
        layout = weights_layout(kernel, sizes, layer.hardware)
        buffer = layer.buffer("weights", Bank.RHS, layout.bytes)
        self.weights = Block(kernel.weights, buffers[kernel.weights.buffer], buffer, layout.strides)
        self.epilogue = epilogue.writer(layer, sizes, from_source=False)
        assert self.epilogue.sums is not None
        self.sums = self.epilogue.sums
        self.keeps = sizes[KH:] == kernel.reduce
        self._whole = tuple(Tile(0, size) for size in kernel.reduce)
        fired("filters kept" if plan.filters_outer else "image kept", self.keeps)
        fired("taps cut", sizes[KH:DEPTH] != kernel.reduce[:2])

    def write(self) -> None:
        layer, shape, sizes = self.layer, self.kernel.shape, self.plan.sizes
        for batch in layer.nest(shape[:H], sizes[:H]):
            if self.plan.filters_outer:
                for filters in layer.tiles(shape[LANE], sizes[LANE]):
                    self.keep_filters(batch, filters)
                    for pixels in layer.nest(shape[H:LANE], sizes[H:LANE]):
                        self.tile((*batch, *pixels, filters))
                continue
            for pixels in layer.nest(shape[H:LANE], sizes[H:LANE]):
                for filters in layer.tiles(shape[LANE], sizes[LANE], peel=self.keeps):
                    self.tile((*batch, *pixels, filters))

    def keep_filters(self, batch: Tiles, filters: Tile) -> None:
        if self.keeps:
            self._load_weights((*batch, Tile(0, 1), Tile(0, 1), filters, *self._whole))

    def tile(self, outer: tuple[Tile, ...]) -> None:
        self.layer.rotate(self.sums.buffer)
        for inner in self.layer.nest(self.kernel.reduce, self.plan.sizes[KH:], peel=True):
            tiles = outer + inner
            # Weights first: they seldom wait for the layer before, and loads run in order.
            if not (self.keeps and self.plan.filters_outer):
                self._load_weights(tiles)
            if not self.keeps or self.plan.filters_outer or outer[LANE].first:
                self.image.load(tiles)
            for number, feeds in enumerate(self.kernel.products):
                self._matrix(tiles, *feeds, accumulate=number > 0 or not all(tile.first for tile in inner))
        self.epilogue.finish(outer)

    def _load_weights(self, tiles: Tiles) -> None:
        self.layer.rotate(self.weights.buffer)
        self.weights.load(self.layer, tiles)

    def _matrix(
        self, tiles: Tiles, image_feed: isa.OperandFormat, weight_feed: isa.OperandFormat, *, accumulate: bool
    ) -> None:
        array = self.layer.hardware.array

        def steps(*axes: int) -> list[Step]:
            return [Step(axis, tiles[axis].size) for axis in axes if tiles[axis].size > 1]

        depth, filters = (Step(axis, ceil_div(tiles[axis].size, array), array) for axis in (DEPTH, LANE))
        rows, reduced = steps(W, H) or [Step(W, 1)], [depth, *steps(KW, KH)]
        walk, fill = [*rows, *reduced, *[filters] * (filters.count > 1)], self.kernel.fill >> 8 * image_feed.limb
        job = isa.Matrix(
            tuple(step.count for step in walk),
            lhs=self.image.block.address(tiles, walk),
            rhs=self.weights.address(tiles, walk),
            accumulator=self.sums.address(tiles, walk),
            window=self.window.address(tiles, walk) if self.window else isa.Address(),
            row_axes=len(rows),
            reduce_axes=len(reduced),
            accumulate=accumulate,
            masked_lanes=-tiles[DEPTH].size % array,
            lhs_format=image_feed,
            rhs_format=weight_feed,
            rhs_pitch=self.weights.strides[DEPTH],
            fill=fill if image_feed is self.kernel.image_limbs[-1] else fill % 256,
            **self.bounds,
        )
        self.layer.job(job, [self.image.buffer, self.weights.buffer, self.sums.buffer])
