"""The tiling problem of elementwise kernels, reductions, and kernels whose epilogue reduces rows."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from accy.dialects.tpu import kernels
from accy.dialects.tpu.isa import MAX_TRIP_COUNT, Bank
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.epilogue_writer import Source
from accy.passes.tpu.tiling.layer_writer import Tiles, balanced_size
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Fits, Plan, VectorProblem
from accy.passes.tpu.tiling.tile_buffer import (
    ChipLayout,
    HardwareLoop,
    TileBuffer,
    chip_layout,
    vector_axis,
)
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

# An instruction has six hardware loops: two that reduce, one that picks a lane, two over rows and one over vectors.
ROW_AXES = REDUCED_AXES = 2
# A tile may take 1/share of each bank. Smaller tiles start and end sooner, but cost more instructions.
SHARES = (3, 6, 12, 24, 48)
SMALLEST_SHARE_LINES = 16
# More vectors of results in a tile would only make the first load and the last store longer.
MOST_VECTORS = 256
# Each of a row's own values costs a tile the pipeline's latency, which favours larger tiles.
ROW_SHARES = (2, 3, 6, 12)


class _CrossLaneSource(Operand):
    """The source of a cross-lane reduction. Each vector of results is made from a full set of its rows."""

    def layout(self, sizes: Shape) -> ChipLayout:
        assert self.padded is not None
        if sizes[self.padded] > self.hardware.array:
            return super().layout(sizes)
        return chip_layout(self.view, sizes, self.lane, self.hardware)


class MapProblem(VectorProblem):
    def __init__(self, kernel: kernels.Map, epilogue: Epilogue) -> None:
        self.kernel, lane, view = kernel, epilogue.lane, kernel.source
        self.source_lane = lane + len(kernel.reduce) if kernel.cross_lane else lane
        backing = epilogue.buffers[view.buffer]
        source = (_CrossLaneSource if kernel.cross_lane else Operand)(
            "source",
            Bank.OPERAND,
            view,
            backing,
            epilogue.hardware,
            lane=vector_axis(view, self.source_lane),
            padded=lane if kernel.cross_lane else None,
        )
        super().__init__(epilogue, [source], rows=tuple(range(lane))[-ROW_AXES:])

    def fixed_plans(self, fits: Fits) -> Iterator[Plan]:
        first, *others = ROW_SHARES if self.kernel.reduces_rows else SHARES
        shares = [first, *(share for share in others if self.hardware.operand_lines // share >= SMALLEST_SHARE_LINES)]
        yield from (self.streamed(self._largest(share, fits)) for share in shares)
        # The array's banks are free, and help where a tile's own are too small to hide the pipelines' latencies.
        yield (largest := self.streamed(self._largest(first, partial(fits, borrow=True))))
        if self.kernel.reduces_rows and self.rows:
            yield largest._replace(strips=True)

    def _largest(self, share: int, fits: Fits) -> Shape:
        """The largest tile that takes 1/`share` of each bank, grown from one vector in the source's memory order."""
        array, lane = self.hardware.array, self.rank - 1
        sizes = [
            min(extent, array) if axis in (lane, self.source_lane) else 1 for axis, extent in enumerate(self.extents)
        ]
        if self.kernel.reduces_rows:
            sizes[lane] = self.extents[lane]
        while not self.kernel.reduces_rows and not fits(self.streamed(tuple(sizes)), 1) and sizes[lane] > 1:
            sizes[lane] //= 2
        rows, reduced = (
            list(range(self.rank))[-1 - ROW_AXES :],
            list(range(self.rank, len(self.extents)))[-REDUCED_AXES:],
        )
        strides = self.kernel.source.strides
        order = sorted(rows + reduced, key=lambda axis: (axis != self.source_lane, strides[axis] if reduced else -axis))
        for axis in order:
            if sizes[axis] == (extent := self.extents[axis]):
                continue
            granule = sizes[axis] if sizes[axis] == array else 1
            options = range(sizes[axis], min(round_up(extent, granule), MAX_TRIP_COUNT // 2) + 1, granule)
            if axis == lane and sizes[axis] < min(array, extent):
                break

            def too_large(size: int, axis: int = axis) -> bool:
                tile = *sizes[:axis], size, *sizes[axis + 1 :]
                is_long = math.prod(tile[:lane]) * ceil_div(tile[lane], array) > MOST_VECTORS
                return (is_long and not self.kernel.reduces_rows) or not fits(self.streamed(tile), share)

            largest = (
                options[max(0, bisect_left(options, True, key=too_large) - 1)]
                if too_large(options[-1])
                else options[-1]
            )
            sizes[axis] = balanced_size(extent, largest, granule)
            if sizes[axis] < extent:
                break
        return tuple(sizes)

    def source(self, tile_buffer: TileBuffer, tiles: Tiles) -> Source:
        array, lane, kernel = self.hardware.array, self.source_lane, self.kernel
        loops = [
            HardwareLoop(axis, tiles[axis].size) for axis in reversed(range(self.rank, len(tiles))) if axis != lane
        ]
        loops = [loop for loop in loops if loop.count > 1]
        source = Source(tile_buffer, lane, loops, self.reduction(kernel.reduction))
        if not kernel.cross_lane:
            return source
        size = tiles[lane].size
        vectors = HardwareLoop(lane, ceil_div(size, array), array)
        result_lanes = HardwareLoop(self.rank - 1, min(tiles[self.rank - 1].size, array))
        return source._replace(loops=[vectors, *loops, result_lanes], cross_lane=True, masked_lanes=-size % array)
