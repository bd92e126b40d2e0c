"""Emits the loop nest of a convolution, for a given plan.

This is implicit im2col: the matrix unit's address generator steps through the windows of an NHWC tile, so no column
matrix is ever stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.kernels import DEPTH, KH, KW, LANE, H, W
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tile, Tiles
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, HardwareLoop, TileBuffer, chip_layout
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

fired = Rewrites("tpu-tile", "filters kept", "image kept", "window tiled")


class ConvPlan(NamedTuple):
    """A tile size for each of the kernel's axes, and whether the filters or the pixels are the outer loop.

    If a tile covers the whole reduction, the outer loop's operand is stationary: it stays on chip throughout the inner
    loop.
    """

    sizes: Shape
    filters_outer: bool = False


def weights_layout(kernel: kernels.Conv, sizes: Shape, hardware: Hardware) -> ChipLayout:
    # The array always takes a full set of weight vectors.
    return chip_layout(kernel.weights, (*sizes[:DEPTH], round_up(sizes[DEPTH], hardware.array)), LANE, hardware)


class ConvWriter:
    def __init__(
        self, kernel: kernels.Conv, buffers: Sequence[SSAValue], epilogue: Epilogue, layer: LayerWriter, plan: ConvPlan
    ) -> None:
        self.kernel, self.layer, self.plan, sizes = kernel, layer, plan, plan.sizes
        self.image = halo.InputTile(kernel, buffers[kernel.image.buffer], layer, Bank.LHS, sizes)
        self.mask = halo.padding_mask(kernel, self.image.buffer)
        layout = weights_layout(kernel, sizes, layer.hardware)
        buffer = layer.buffer("weights", Bank.RHS, layout.bytes)
        self.weights = TileBuffer(kernel.weights, buffers[kernel.weights.buffer], buffer, layout.strides)
        self.epilogue = epilogue.writer(layer, sizes, from_source=False)
        assert self.epilogue.accumulator is not None
        self.accumulator = self.epilogue.accumulator
        self.stationary = sizes[KH:] == kernel.reduce
        self._whole = tuple(Tile(0, size) for size in kernel.reduce)
        fired("filters kept" if plan.filters_outer else "image kept", self.stationary)
        fired("window tiled", sizes[KH:DEPTH] != kernel.reduce[:2])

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
                for filters in layer.tiles(shape[LANE], sizes[LANE], peel=self.stationary):
                    self.tile((*batch, *pixels, filters))

    def keep_filters(self, batch: Tiles, filters: Tile) -> None:
        if self.stationary:
            self._load_weights((*batch, Tile(0, 1), Tile(0, 1), filters, *self._whole))

    def tile(self, outer: tuple[Tile, ...]) -> None:
        self.layer.rotate(self.accumulator.buffer)
        for inner in self.layer.nest(self.kernel.reduce, self.plan.sizes[KH:], peel=True):
            tiles = outer + inner
            # Weights first: they seldom wait for the layer before, and loads run in order.
            if not (self.stationary and self.plan.filters_outer):
                self._load_weights(tiles)
            if not self.stationary or self.plan.filters_outer or outer[LANE].first:
                self.image.load(tiles)
            for number, formats in enumerate(self.kernel.products):
                self._matrix(tiles, *formats, accumulate=number > 0 or not all(tile.first for tile in inner))
        self.epilogue.finish(outer)

    def _load_weights(self, tiles: Tiles) -> None:
        self.layer.rotate(self.weights.buffer)
        self.weights.load(self.layer, tiles)

    def _matrix(
        self, tiles: Tiles, image_format: isa.OperandFormat, weight_format: isa.OperandFormat, *, accumulate: bool
    ) -> None:
        array = self.layer.hardware.array

        def loops_over(*axes: int) -> list[HardwareLoop]:
            return [HardwareLoop(axis, tiles[axis].size) for axis in axes if tiles[axis].size > 1]

        depth, filters = (HardwareLoop(axis, ceil_div(tiles[axis].size, array), array) for axis in (DEPTH, LANE))
        rows, reduced = loops_over(W, H) or [HardwareLoop(W, 1)], [depth, *loops_over(KW, KH)]
        loops, fill = [*rows, *reduced, *[filters] * (filters.count > 1)], self.kernel.fill >> 8 * image_format.limb
        job = isa.Matrix(
            tuple(loop.count for loop in loops),
            lhs=self.image.tile_buffer.address(tiles, loops),
            rhs=self.weights.address(tiles, loops),
            accumulator=self.accumulator.address(tiles, loops),
            window=self.mask.coordinates.address(tiles, loops) if self.mask else isa.Address(),
            row_axes=len(rows),
            reduce_axes=len(reduced),
            accumulate=accumulate,
            masked_lanes=-tiles[DEPTH].size % array,
            lhs_format=image_format,
            rhs_format=weight_format,
            rhs_pitch=self.weights.strides[DEPTH],
            fill=fill if image_format is self.kernel.image_limbs[-1] else fill % 256,
            bounded=self.mask is not None,
            bounds=self.mask.bounds if self.mask else isa.Window(),
        )
        self.layer.job(job, [self.image.buffer, self.weights.buffer, self.accumulator.buffer])
