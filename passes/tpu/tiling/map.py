"""Tiles elementwise kernels and reductions."""

from bisect import bisect_left
from collections.abc import Sequence

from xdsl.ir import SSAValue

from accy.dialects.tpu import kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import MAX_TRIP_COUNT, Alu, Bank, Reduction
from accy.passes.tpu.tiling.epilogue import Epilogue, Source
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tiles, balanced_size
from accy.passes.tpu.tiling.tile_buffer import (
    ChipLayout,
    HardwareLoop,
    TileBuffer,
    chip_layout,
    is_resident,
    vector_axis,
)
from accy.passes.tpu.tiling.tiler import Tiler
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div, round_up

# An instruction has six hardware loops: two that reduce, one that picks a lane, two over rows and one over vectors.
ROW_AXES = REDUCED_AXES = 2
# A tile may take 1/share of each bank. Smaller tiles start and end sooner, but cost more instructions.
SHARES = (3, 6, 12, 24, 48)
SMALLEST_SHARE_LINES = 16


class MapTiler(Tiler[Shape]):
    """Tiles a `tpu.map`. A plan is a tile size for each axis of the kernel's `shape` and then of its `reduce`."""

    def __init__(self, kernel: kernels.Map, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        self.kernel, self.hardware = kernel, hardware
        self.backing = buffers[kernel.source.buffer]
        self.epilogue = Epilogue(kernel, buffers, hardware)
        self.extents = kernel.shape + kernel.reduce
        self.rank = len(kernel.shape)
        self.source_lane = len(self.extents) - 1 if kernel.cross_lane else self.rank - 1

    def default_plan(self) -> Shape:
        return self._largest(SHARES[0])

    def candidates(self) -> list[Shape]:
        lines = self.hardware.operand_lines
        shares = [share for share in SHARES if share == SHARES[0] or lines // share >= SMALLEST_SHARE_LINES]
        return list(dict.fromkeys(map(self._largest, shares)))

    def _largest(self, share: int) -> Shape:
        """The largest tile that takes 1/`share` of each bank, grown from one vector in the source's memory order."""
        array, lane = self.hardware.array, self.rank - 1
        sizes = [
            min(extent, array) if axis in (lane, self.source_lane) else 1 for axis, extent in enumerate(self.extents)
        ]
        while not self._fits(sizes, 1) and sizes[lane] > 1:
            sizes[lane] //= 2
        rows, reduced = (
            list(range(self.rank))[-1 - ROW_AXES :],
            list(range(self.rank, len(self.extents)))[-REDUCED_AXES:],
        )
        strides = self.kernel.source.strides
        order = sorted(rows + reduced, key=lambda axis: (axis != self.source_lane, strides[axis] if reduced else -axis))
        for axis in order:
            extent = self.extents[axis]
            granule = sizes[axis] if sizes[axis] in (array, extent) else 1
            options = range(sizes[axis], min(round_up(extent, granule), MAX_TRIP_COUNT // 2) + 1, granule)
            if axis == lane and sizes[axis] < min(array, extent):
                break

            def too_large(size: int, axis: int = axis) -> bool:
                return not self._fits([*sizes[:axis], size, *sizes[axis + 1 :]], share)

            largest = (
                options[max(0, bisect_left(options, True, key=too_large) - 1)]
                if too_large(options[-1])
                else options[-1]
            )
            sizes[axis] = balanced_size(extent, largest, granule)
            if sizes[axis] < extent:
                break
        return tuple(sizes)

    def _source_layout(self, sizes: Sequence[int]) -> ChipLayout:
        sizes, lane, view = list(sizes), self.rank - 1, self.kernel.source
        if self.kernel.cross_lane and sizes[lane] > self.hardware.array:
            # Each vector of results is made from a full set of rows.
            sizes[lane] = round_up(sizes[lane], self.hardware.array)
        return chip_layout(view, sizes, vector_axis(view, self.source_lane), self.hardware)

    def _fits(self, sizes: Sequence[int], share: int) -> bool:
        return self.epilogue.fits(sizes, share, 0 if is_resident(self.backing) else self._source_layout(sizes).bytes)

    def write(self, layer: LayerWriter, sizes: Shape) -> None:
        kernel, rank = self.kernel, self.rank
        tile_buffer = TileBuffer.in_place(kernel.source, self.backing)
        if not is_resident(self.backing):
            layout = self._source_layout(sizes)
            tile_buffer = TileBuffer(
                kernel.source, self.backing, layer.buffer("source", Bank.OPERAND, layout.bytes), layout.strides
            )
        single_pass = sizes[rank:] == kernel.reduce
        epilogue = self.epilogue.writer(layer, sizes, from_source=single_pass)
        combine = Alu.MAX if kernel.reduction is Reduction.MAX else Alu.ADD
        for outer in layer.nest(kernel.shape, sizes[:rank]):
            if epilogue.accumulator:
                layer.rotate(epilogue.accumulator.buffer)
            for inner in layer.nest(kernel.reduce, sizes[rank:], peel=True):
                tiles = outer + inner
                if tile_buffer.is_staged:
                    layer.rotate(tile_buffer.buffer)
                    tile_buffer.load(layer, tiles)
                if single_pass:
                    epilogue.finish(tiles, self._source(tile_buffer, tiles))
                else:
                    first = all(tile.first for tile in inner)
                    epilogue.accumulate(tiles, self._source(tile_buffer, tiles), None if first else combine)
            if not single_pass:
                epilogue.finish(outer)

    def _source(self, tile_buffer: TileBuffer, tiles: Tiles) -> Source:
        array, lane, kernel = self.hardware.array, self.source_lane, self.kernel
        loops = [
            HardwareLoop(axis, tiles[axis].size) for axis in reversed(range(self.rank, len(tiles))) if axis != lane
        ]
        loops = [loop for loop in loops if loop.count > 1]
        source = Source(tile_buffer, lane, loops, kernel.reduction, len(loops))
        if not kernel.cross_lane:
            return source
        size = tiles[lane].size
        vectors = HardwareLoop(lane, ceil_div(size, array), array)
        result_lanes = HardwareLoop(self.rank - 1, min(tiles[self.rank - 1].size, array))
        return source._replace(
            loops=[vectors, *loops, result_lanes],
            reduce_axes=len(loops) + 1,
            cross_lane=True,
            masked_lanes=-size % array,
            fill=DType.I32.range.low if kernel.reduction is Reduction.MAX and size % array else 0,
        )
