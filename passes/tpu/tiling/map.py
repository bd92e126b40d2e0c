"""Tiles elementwise kernels and reductions."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from accy.dialects.tpu import kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import MAX_TRIP_COUNT, Alu, Bank, Reduction
from accy.passes.tpu.tiling.blocks import Block, ChipLayout, Step, is_resident, lay_out, splat_or
from accy.passes.tpu.tiling.epilogue import Epilogue, Source
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tiles, balanced
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div, round_up

# An instruction walks six axes: two folded, one that picks a lane, two of rows, and one of vectors.
ROW_AXES = FOLDED_AXES = 2
# The share of each bank that one tile may take. Smaller tiles start and end sooner, but cost more instructions.
SHARES = (3, 6, 12, 24, 48)
SMALLEST_SHARE_LINES = 16


class MapTiler:
    """A plan is a tile size for each axis of the kernel's shape and then of its reduction."""

    def __init__(self, kernel: kernels.Map, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        self.kernel, self.hardware = kernel, hardware
        self.home = buffers[kernel.source.buffer]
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
        """Start from one vector, and grow one axis after another in the source's memory order."""
        array, lane = self.hardware.array, self.rank - 1
        sizes = [
            min(extent, array) if axis in (lane, self.source_lane) else 1 for axis, extent in enumerate(self.extents)
        ]
        while not self._fits(sizes, 1) and sizes[lane] > 1:
            sizes[lane] //= 2
        rows, folded = (
            list(range(self.rank))[-1 - ROW_AXES :],
            list(range(self.rank, len(self.extents)))[-FOLDED_AXES:],
        )
        strides = self.kernel.source.strides
        order = sorted(rows + folded, key=lambda axis: (axis != self.source_lane, strides[axis] if folded else -axis))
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
            sizes[axis] = balanced(extent, largest, granule)
            if sizes[axis] < extent:
                break
        return tuple(sizes)

    def _source_layout(self, sizes: Sequence[int]) -> ChipLayout:
        sizes, lane, view = list(sizes), self.rank - 1, self.kernel.source
        if self.kernel.cross_lane and sizes[lane] > self.hardware.array:
            # Each vector of results is made from a full set of rows.
            sizes[lane] = round_up(sizes[lane], self.hardware.array)
        return lay_out(view, sizes, splat_or(view, self.source_lane), self.hardware)

    def _fits(self, sizes: Sequence[int], share: int) -> bool:
        return self.epilogue.fits(sizes, share, 0 if is_resident(self.home) else self._source_layout(sizes).bytes)

    def write(self, layer: LayerWriter, sizes: Shape) -> None:
        kernel, rank = self.kernel, self.rank
        block = Block.in_place(kernel.source, self.home)
        if not is_resident(self.home):
            layout = self._source_layout(sizes)
            block = Block(kernel.source, self.home, layer.buffer("source", Bank.OPERAND, layout.bytes), layout.strides)
        at_once = sizes[rank:] == kernel.reduce
        epilogue = self.epilogue.writer(layer, sizes, from_source=at_once)
        combine = Alu.MAX if kernel.reduction is Reduction.MAX else Alu.ADD
        for outer in layer.nest(kernel.shape, sizes[:rank]):
            if epilogue.sums:
                layer.rotate(epilogue.sums.buffer)
            for inner in layer.nest(kernel.reduce, sizes[rank:], peel=True):
                tiles = outer + inner
                if block.moves:
                    layer.rotate(block.buffer)
                    block.load(layer, tiles)
                if at_once:
                    epilogue.finish(tiles, self._source(block, tiles))
                else:
                    first = all(tile.first for tile in inner)
                    epilogue.accumulate(tiles, self._source(block, tiles), None if first else combine)
            if not at_once:
                epilogue.finish(outer)

    def _source(self, block: Block, tiles: Tiles) -> Source:
        array, lane, kernel = self.hardware.array, self.source_lane, self.kernel
        walk = [Step(axis, tiles[axis].size) for axis in reversed(range(self.rank, len(tiles))) if axis != lane]
        walk = [step for step in walk if step.count > 1]
        fields: dict[str, Any] = {"reduction": kernel.reduction, "reduce_axes": len(walk) + kernel.cross_lane}
        if kernel.cross_lane:
            size = tiles[lane].size
            walk = [
                Step(lane, ceil_div(size, array), array),
                *walk,
                Step(self.rank - 1, min(tiles[self.rank - 1].size, array)),
            ]
            fill = DType.I32.range.low if kernel.reduction is Reduction.MAX and size % array else 0
            fields |= {"cross_lane": True, "masked_lanes": -size % array, "fill": fill}
        return Source(block, lane, walk, fields)
