"""The tiling problem of a gather. The load unit reads a tile's indices, and then the elements that they pick."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.isa import Bank
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.epilogue_writer import Source
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tiles
from accy.passes.tpu.tiling.operand import Operand, line_beats
from accy.passes.tpu.tiling.problem import VectorProblem
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, HardwareLoop, TileBuffer, chip_layout
from accy.support.dtypes import DType, Shape


class GatherProblem(VectorProblem):
    vectors = 1, 2, 4, 8, 16, 64
    shortlist = 3

    def __init__(self, kernel: kernels.Gather, epilogue: Epilogue) -> None:
        (table, indices), lane = (epilogue.buffers[view.buffer] for view in kernel.sources), epilogue.lane
        self.picked = _Picked(
            "rows", Bank.OPERAND, kernel.table, table, epilogue.hardware, lane=lane, kernel=kernel, indices=indices
        )
        super().__init__(epilogue, [self.picked], rows=tuple(range(lane))[-2:])
        self.reduction_tiles = [[()]]

    def output_tiles(self) -> Iterator[Shape]:
        return (tile for tile in self.boxes() if self.picked.entries(tile).bytes <= isa.INDEX_BYTES)

    def source(self, tile_buffer: TileBuffer, tiles: Tiles) -> Source:
        return Source(tile_buffer, self.lane)


@dataclass(eq=False, kw_only=True)
class _Picked(Operand):
    """The elements that a tile of indices picks. `indices` is the buffer that holds those."""

    kernel: kernels.Gather
    indices: SSAValue

    def layout(self, sizes: Shape) -> ChipLayout:
        return chip_layout(replace(self.kernel.output, dtype=self.view.dtype), sizes, self.lane, self.hardware)

    def entries(self, sizes: Shape) -> ChipLayout:
        """The layout of a tile's entries in the index bank."""
        return chip_layout(replace(self.kernel.indices, dtype=DType.I32), sizes, None, self.hardware)

    def beats(self, sizes: Shape) -> int:
        *rows, lanes = sizes
        row = lanes if self.kernel.indices.strides[-1] else line_beats(self.view, -1, lanes, self.hardware)
        return math.prod(rows) * row + self.entries(sizes).bytes // isa.INDEX_ENTRY_BYTES + self.hardware.latency

    def declare(self, layer: LayerWriter, sizes: Shape, full_axes: frozenset[int]) -> TileBuffer:
        tile, (strides, size) = super().declare(layer, sizes, full_axes), self.entries(sizes)
        entries = TileBuffer(self.kernel.indices, self.indices, layer.buffer("indices", Bank.INDEX, size), strides)
        return _PickedTile(self.view, self.backing, tile.buffer, tile.strides, kernel=self.kernel, entries=entries)


@dataclass(kw_only=True)
class _PickedTile(TileBuffer):
    kernel: kernels.Gather
    entries: TileBuffer

    def load(self, writer: LayerWriter, tiles: Tiles, part: Tiles | None = None) -> None:
        entries, kernel, dtype = self.entries, self.kernel, self.entries.view.dtype
        loops = [HardwareLoop(axis, tiles[axis].size) for axis, stride in enumerate(entries.strides) if stride]
        loops = [loop for loop in reversed(loops) if loop.count > 1]
        indices = isa.Load(
            tuple(loop.count for loop in loops),
            entries.memory_address(tiles, loops),
            entries.address(tiles, loops),
            Bank.INDEX,
            run=dtype.size,
            beats=1,
            signed=dtype.range.low < 0,
            rows=kernel.rows,
            pitch=kernel.pitch,
        )
        writer.rotate(entries.buffer)
        writer.job(indices, [entries.backing, entries.buffer])
        rows, loops = self.transfer(isa.Load, tiles, tiles, writer.hardware.bus_bytes, kernel.pitch)
        indexed = replace(rows, indexed=True, index=entries.address(tiles, loops))
        writer.job(indexed, [self.backing, self.buffer, entries.buffer])
