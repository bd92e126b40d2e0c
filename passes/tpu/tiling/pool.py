"""Tiles a max pool."""

import math
from collections.abc import Sequence
from itertools import product

from xdsl.ir import SSAValue

from accy.dialects.tpu import kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Alu, Bank, Reduction
from accy.dialects.tpu.kernels import KH, KW, LANE, H, W
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.epilogue import Epilogue, Source
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tiles, balanced_size
from accy.passes.tpu.tiling.tile_buffer import HardwareLoop, TileBuffer
from accy.passes.tpu.tiling.tiler import Tiler
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

# Roughly the cycles that a tile takes besides its own steps.
TILE_CYCLES = 24
VECTORS = (1, 4, 16)


def max_over_window(kernel: kernels.Pool, tile_buffer: TileBuffer, tiles: Tiles) -> Source:
    """The source that reduces `tile_buffer` to its maximum over the window positions of `tiles`."""
    loops = [HardwareLoop(axis, tiles[axis].size) for axis in (KW, KH) if tiles[axis].size > 1]
    mask = halo.padding_mask(kernel, tile_buffer.backing)
    fill = DType.I32.range.low if mask else 0
    return Source(tile_buffer, LANE, loops, Reduction.MAX, len(loops), fill=fill, mask=mask)


class PoolTiler(Tiler[Shape]):
    """Tiles a `tpu.pool`. A plan is a tile size for each axis of the kernel's shape and then of its window."""

    def __init__(self, kernel: kernels.Pool, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        self.kernel, self.hardware, self.backing = kernel, hardware, buffers[kernel.image.buffer]
        self.epilogue = Epilogue(kernel, buffers, hardware)

    def default_plan(self) -> Shape:
        kernel, hardware = self.kernel, self.hardware
        lanes = {balanced_size(kernel.shape[LANE], each * hardware.array, hardware.array) for each in VECTORS}
        room = hardware.bytes_in(Bank.ACCUMULATOR) // hardware.wide_bytes
        plans = [
            (1, 1, *pixels, width, *taps)
            for width, taps in product(sorted(lanes), halo.window_tiles(kernel))
            for pixels in halo.output_tiles(kernel, max(1, room // ceil_div(width, hardware.array)))
        ]
        smallest = 1, 1, 1, 1, min(lanes), 1, 1
        return min(filter(self._fits, plans), key=self.estimate, default=smallest)

    def candidates(self) -> list[Shape]:
        return [self.default_plan()]

    def _fits(self, sizes: Shape) -> bool:
        return self.epilogue.fits(sizes[:KH], 2, halo.image_layout(self.kernel, sizes, self.hardware).bytes)

    def estimate(self, sizes: Shape) -> float:
        kernel, hardware = self.kernel, self.hardware
        tiles = math.prod(map(ceil_div, kernel.shape + kernel.reduce, sizes))
        steps = sizes[H] * sizes[W] * ceil_div(sizes[LANE], hardware.array) * math.prod(sizes[KH:])
        load = halo.image_beats(kernel, sizes, hardware)
        return tiles * max(steps + TILE_CYCLES, load, hardware.latency) + min(steps, load)

    def margin(self) -> int:
        return halo.margin(self.kernel)

    def write(self, layer: LayerWriter, sizes: Shape) -> None:
        kernel, image = self.kernel, halo.InputTile(self.kernel, self.backing, layer, Bank.OPERAND, sizes)
        single_pass = sizes[KH:] == kernel.reduce
        epilogue = self.epilogue.writer(layer, sizes, from_source=single_pass)
        for outer in layer.nest(kernel.shape, sizes[:KH]):
            if epilogue.accumulator:
                layer.rotate(epilogue.accumulator.buffer)
            for taps in layer.nest(kernel.reduce, sizes[KH:], peel=True):
                image.load(tiles := outer + taps)
                source = max_over_window(kernel, image.tile_buffer, tiles)
                if single_pass:
                    epilogue.finish(tiles, source)
                else:
                    epilogue.accumulate(tiles, source, None if all(tile.first for tile in taps) else Alu.MAX)
            if not single_pass:
                epilogue.finish(outer)
