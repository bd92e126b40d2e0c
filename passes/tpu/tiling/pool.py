"""The tiling problem of a max pool."""

from collections.abc import Iterator

from accy.dialects.tpu import kernels
from accy.dialects.tpu.isa import Bank, Reduction
from accy.dialects.tpu.kernels import KH, KW, LANE, H, W
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.epilogue_writer import Source
from accy.passes.tpu.tiling.layer_writer import Tiles
from accy.passes.tpu.tiling.problem import VectorProblem
from accy.passes.tpu.tiling.tile_buffer import HardwareLoop, TileBuffer
from accy.support.dtypes import Shape


class PoolProblem(VectorProblem):
    vectors = 1, 4, 16

    def __init__(self, kernel: kernels.Pool, epilogue: Epilogue) -> None:
        self.kernel, backing = kernel, epilogue.buffers[kernel.image.buffer]
        image = halo.Image("image", Bank.OPERAND, kernel.image, backing, epilogue.hardware, lane=LANE, kernel=kernel)
        super().__init__(epilogue, [image], rows=(H, W))
        self.reduction_tiles = [halo.window_tiles(kernel)]

    def output_tiles(self) -> Iterator[Shape]:
        return halo.output_tiles(self.shape, self.widths(self.shape[LANE]), self.most_rows)

    def source(self, tile_buffer: TileBuffer, tiles: Tiles) -> Source:
        loops = [HardwareLoop(axis, tiles[axis].size) for axis in (KW, KH) if tiles[axis].size > 1]
        mask = halo.padding_mask(self.kernel, tile_buffer.backing)
        return Source(tile_buffer, LANE, loops, self.reduction(Reduction.MAX), mask=mask)
