"""The tiling problem of a convolution whose windows the DMA gathers.

A tile of the image is then explicit im2col: each output pixel has a row that holds its whole window, with one tap
after another and no gap, so that only the last vector of the row is partly empty. The weights' rows match.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from accy.dialects.tpu import kernels
from accy.dialects.tpu.kernels import DEPTH, KH, KW, LANE, H, W
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.conv import ConvProblem
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tiles
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, TileBuffer
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up


def _window_strides(sizes: Shape, unit: int) -> tuple[int, int, int]:
    """The strides of KH, KW and DEPTH, if the elements of a window are `unit` bytes apart."""
    return sizes[KW] * sizes[DEPTH] * unit, sizes[DEPTH] * unit, unit


@dataclass(eq=False, kw_only=True)
class _Windows(halo.Image):
    def layout(self, sizes: Shape) -> ChipLayout:
        """The on-chip layout of a tile, with a stride for each of the kernel's axes."""
        hardware, size = self.hardware, self.view.dtype.size
        row = hardware.row_pitch(round_up(math.prod(sizes[KH:]), hardware.array) * size)
        strides = 0, 0, sizes[W] * row, row, 0, *_window_strides(sizes, size)
        return ChipLayout(strides, round_up(sizes[H] * sizes[W] * row, hardware.line_bytes))

    def beats(self, sizes: Shape) -> int:
        taps, strides = sizes[KH] * sizes[KW], self.layout(sizes).strides
        return sizes[H] * sizes[W] * taps * self.pixel_beats(sizes[DEPTH], strides[KW if taps > 1 else W])

    def declare(self, layer: LayerWriter, sizes: Shape, full_axes: frozenset[int]) -> TileBuffer:
        layout = self.layout(sizes)
        buffer = layer.buffer(self.name, self.bank, layout.bytes)
        return TileBuffer(halo.window_view(self.kernel, self.view), self.backing, buffer, layout.strides)


class _Weights(Operand):
    def layout(self, sizes: Shape) -> ChipLayout:
        hardware, size = self.hardware, self.view.dtype.size
        row = hardware.row_pitch(round_up(sizes[LANE], hardware.array) * size)
        rows = round_up(math.prod(sizes[KH:]), hardware.array)
        return ChipLayout((0, 0, 0, 0, size, *_window_strides(sizes, row)), round_up(rows * row, hardware.line_bytes))


class GatheredConvProblem(ConvProblem):
    image_type, weights_type = _Windows, _Weights

    def __init__(self, kernel: kernels.Conv, epilogue: Epilogue) -> None:
        super().__init__(kernel, epilogue)
        # A remainder tile keeps the strides of a whole one, so only a single tap can be cut along its depth.
        *wider, single_tap = self.reduction_tiles
        self.reduction_tiles = [*([(*tier[0][:2], kernel.reduce[-1])] for tier in wider), single_tap]
        self.set_passes(ceil_div(math.prod(kernel.reduce), self.hardware.array))

    def reduced_extents(self, tiles: Tiles) -> Sequence[int]:
        return 1, 1, math.prod(tile.size for tile in tiles[KH:])
