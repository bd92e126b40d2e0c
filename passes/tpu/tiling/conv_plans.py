"""Chooses how to tile a convolution: enumerates the plans that fit, and ranks them by their estimated cycles."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.ir import SSAValue

from accy.dialects.tpu import kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import WORD_BYTES, Bank, Unit
from accy.dialects.tpu.kernels import DEPTH, KH, LANE, H, W
from accy.dialects.tpu.timing import pipeline_cycles
from accy.dialects.views import View
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.conv import ConvPlan, ConvWriter, weights_layout
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.loop_nest import LayerWriter, balanced_size
from accy.passes.tpu.tiling.tiler import Tiler
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div

# How many of the best plans by the estimate go on to the exact model.
SHORTLIST = 3
NEAR_PEAK = 1.005
# Tile sizes to try, in vectors.
VECTORS = (1, 2, 4, 8, 16, 64)
# Roughly the words of code for a step's two loads, for one matrix instruction, and for a tile's epilogue.
LOAD_WORDS, MATRIX_WORDS, EPILOGUE_WORDS = 18, 13, 36


class ConvTiler(Tiler[ConvPlan]):
    def __init__(
        self, kernel: kernels.Conv, buffers: Sequence[SSAValue], hardware: Hardware, *, output_on_chip: bool = False
    ) -> None:
        self.kernel, self.buffers, self.hardware = kernel, buffers, hardware
        self.epilogue, self.pipeline = (
            Epilogue(kernel, buffers, hardware, output_on_chip=output_on_chip),
            pipeline_cycles(hardware),
        )

    def write(self, layer: LayerWriter, plan: ConvPlan) -> None:
        ConvWriter(self.kernel, self.buffers, self.epilogue, layer, plan).write()

    def margin(self) -> int:
        return halo.margin(self.kernel)

    def macs(self, plan: ConvPlan) -> int:
        return self.kernel.macs

    def candidates(self) -> list[ConvPlan]:
        array, filters = self.hardware.array, self.kernel.shape[LANE]
        tiles = (
            (1, 1, *pixels, width)
            for width in self.widths(filters)
            for pixels in halo.output_tiles(self.kernel, self.max_pixels(width))
        )
        smallest = ConvPlan((1, 1, 1, 1, min(filters, array), 1, 1, min(self.kernel.reduce[-1], array)))
        return self.shortlist(self.plans(tiles, (False, True)), self.estimate) or [smallest]

    def shortlist(self, plans: Iterable[ConvPlan], estimate: Callable[[ConvPlan], float]) -> list[ConvPlan]:
        """The best few plans by `estimate`, or only the best if it is so near the array's peak that none can gain."""
        best = heapq.nsmallest(SHORTLIST, plans, estimate)
        least = math.prod(self.kernel.shape[:LANE]) * self._passes
        return best[:1] if best and estimate(best[0]) < NEAR_PEAK * least else best

    @property
    def _passes(self) -> int:
        """How many array-sized weight tiles each output pixel is multiplied by."""
        kernel, array = self.kernel, self.hardware.array
        vectors = ceil_div(kernel.shape[LANE], array) * ceil_div(kernel.reduce[-1], array)
        return vectors * math.prod(kernel.reduce[:2]) * len(kernel.products)

    def widths(self, extent: int) -> list[int]:
        array = self.hardware.array
        return sorted({balanced_size(extent, vectors * array, array) for vectors in VECTORS})

    def max_pixels(self, filters: int) -> int:
        vectors = self.hardware.bytes_in(Bank.ACCUMULATOR) // self.hardware.wide_bytes
        return max(1, vectors // ceil_div(filters, self.hardware.array))

    def plans(self, tiles: Iterable[Shape], orders: Sequence[bool]) -> Iterator[ConvPlan]:
        """The plans for these output tiles: each with the most filter taps that still allow double buffering."""
        kernel, depths = self.kernel, self.widths(self.kernel.reduce[-1])
        for tile in (tile for tile in tiles if self.epilogue.fits(tile, 2)):
            for taps in halo.window_tiles(kernel):
                fitting = [sizes for depth in depths if self._fits(sizes := (*tile, *taps, depth))]
                for sizes in fitting:
                    yield from (
                        ConvPlan(sizes, each) for each in (orders if sizes[KH:] == kernel.reduce else orders[-1:])
                    )
                if fitting:
                    break

    def _fits(self, sizes: Shape) -> bool:
        kernel, hardware = self.kernel, self.hardware
        layouts = (Bank.RHS, weights_layout), (Bank.LHS, halo.image_layout)
        return all(2 * layout(kernel, sizes, hardware).bytes <= hardware.bytes_in(bank) for bank, layout in layouts)

    def estimate(self, plan: ConvPlan, vector_cycles: float = 0) -> float:
        """The cycles of a plan: the busiest unit's work, with the pipeline's fill and drain.

        `vector_cycles` is other work that the vector unit has in the same layer.
        """
        kernel, hardware, sizes, array = self.kernel, self.hardware, plan.sizes, self.hardware.array
        counts = [*map(ceil_div, kernel.shape + kernel.reduce, sizes)]
        tiles, steps, taps = math.prod(counts[:KH]), math.prod(counts[KH:]), sizes[KH:DEPTH]
        matrix = math.prod(kernel.shape[:H]) * self._row_cycles(sizes) * self._passes

        pixels = sizes[H] * sizes[W]
        image = halo.image_beats(kernel, sizes, hardware)
        weights = math.prod(taps) * sizes[DEPTH] * self._beats(kernel.weights, sizes[LANE], LANE)
        image_reuse = counts[LANE] if steps == 1 and not plan.filters_outer else 1
        weight_reuse = counts[H] * counts[W] if steps == 1 and plan.filters_outer else 1
        operands = sum(
            self._beats(view, sizes[LANE], LANE) * (pixels if any(view.strides[H:LANE]) else 1)
            for view in self.epilogue.loaded
        )
        loads = tiles * (steps * (image / image_reuse + weights / weight_reuse) + operands)

        drain = len(self.epilogue.drain) * (pixels * ceil_div(sizes[LANE], array) + self.pipeline[Unit.VECTOR])
        store = pixels * self._beats(kernel.output, sizes[LANE], LANE) * self.epilogue.stored
        words = LOAD_WORDS + MATRIX_WORDS * len(kernel.products)
        # The two accumulator banks ping-pong between filling and draining, as do each operand's two slots.
        ping_pong = (matrix + tiles * (drain + self.pipeline[Unit.MATRIX]) + vector_cycles) / 2
        round_trips = (matrix + loads + tiles * steps * (self.pipeline[Unit.LOAD] + self.pipeline[Unit.MATRIX])) / 2
        issue = tiles * (steps * words + EPILOGUE_WORDS)
        busiest = max(matrix, loads, tiles * drain + vector_cycles, tiles * store, ping_pong, round_trips, issue)
        fetch = (words + EPILOGUE_WORDS) * (1 << sum(count > 1 for count in counts)) * WORD_BYTES / hardware.bus_bytes
        return busiest + image + weights / 2 + drain + store + fetch / 4 + loads / 1000

    def _row_cycles(self, sizes: Shape) -> int:
        """The cycles for all pixels to pass one weight tile. No output tile is faster than loading those weights."""
        heights, widths = (
            [(size, extent // size), (extent % size, extent % size > 0)]
            for extent, size in zip(self.kernel.shape[H:LANE], sizes[H:LANE], strict=True)
        )
        return sum(max(height * width, self.hardware.array) * m * n for height, m in heights for width, n in widths)

    def _beats(self, view: View, count: int, axis: int) -> int:
        is_run = view.strides[axis] == view.dtype.size
        return (
            ceil_div(count * view.dtype.size, self.hardware.bus_bytes) if is_run else count if view.strides[axis] else 1
        )
