"""Stripes: the rows that each kernel of a chain computes in each step, and the rolling buffers between the kernels.

A rolling buffer holds the stripe that its producer computed last, under the halo: the rows of earlier stripes that the
consumer's windows still need. No row is computed twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.kernels import DEPTH, LANE, H, W
from accy.dialects.views import View
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.depthwise import window_row_pitch
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tile
from accy.passes.tpu.tiling.tile_buffer import TileBuffer
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up

# The most steps that may have code of their own, outside a pipeline's loop.
MOST_PEELED = 12


class Window(NamedTuple):
    """What a consumer reads along one axis: for its index i, `stride` + `halo` indices from i * `stride` - `low`."""

    stride: int
    low: int
    halo: int


class Link(NamedTuple):
    """A kernel, and the one whose first operand is its output. This is all that a chain knows of kinds of kernel."""

    producer: kernels.WindowKernel
    consumer: kernels.WindowKernel

    @staticmethod
    def between(producer: kernels.Kernel, consumer: kernels.Kernel) -> "Link | None":
        """The link, if the consumer can run on stripes of the producer's output and uses it in no other way."""
        if not (isinstance(producer, kernels.WindowKernel) and isinstance(consumer, kernels.WindowKernel)):
            return None
        if isinstance(consumer, kernels.Conv) and consumer.gathered:
            return None
        (image, shape), *others = consumer.views_with_shapes
        is_whole = (image, shape) == (replace(producer.output, buffer=image.buffer), producer.shape)
        is_only_view = all(view.buffer != image.buffer for view, _ in others)
        is_only_output = all(view.buffer != producer.output.buffer for view in producer.more_outputs)
        fits_loop = max(producer.shape[W], consumer.shape[W]) <= isa.MAX_TRIP_COUNT
        return Link(producer, consumer) if is_whole and is_only_view and is_only_output and fits_loop else None

    @property
    def operand(self) -> int:
        """The number of the consumer's buffer that the producer writes."""
        return self.consumer.image.buffer

    @property
    def rows(self) -> Window:
        return self._window(0)

    @property
    def columns(self) -> Window:
        return self._window(1)

    def _window(self, index: int) -> Window:
        dim = self.consumer.window_dims[index]
        return Window(dim.stride, dim.low, max(0, dim.dilated_size(self.consumer.reduce[index]) - dim.stride))

    @property
    def keeps_lanes(self) -> bool:
        """Whether each of the consumer's lanes reads only the same lane of the producer, so that both can be sliced."""
        return self.consumer.channel_axis == LANE

    def strides(self, lanes: int, hardware: Hardware) -> Shape:
        """The strides of a rolling buffer with this many `lanes`, for the producer's axes."""
        size = self.producer.output.dtype.size
        pixel = round_up(lanes, hardware.array) * size
        return 0, 0, window_row_pitch(self.consumer, pixel * self.producer.shape[W], hardware), pixel, size

    def source(self, buffer: SSAValue, strides: Shape, *, sliced: bool) -> TileBuffer:
        """The consumer's first operand in a rolling buffer, for a tile whose first row of input is at the top."""
        full_axes = frozenset(range(W, DEPTH + 1)) - ({LANE} if sliced else set())
        image = View(0, self.producer.output.dtype, strides, self.rows.low * strides[H])
        return halo.windows(self.consumer, image, buffer, full_axes)


class Stripes(NamedTuple):
    """One kernel's axis, cut into stripes. Step t has `size` indices from `start` + t * `size`, clipped to `extent`."""

    extent: int
    size: int
    start: int = 0

    def top(self, step: int) -> int:
        return self.start + step * self.size

    def tile(self, step: int, counter: int | None) -> Tile | None:
        """The stripe of a step, from which it advances with `counter`. None if it lies outside the axis."""
        start, stop = max(0, self.top(step)), min(self.extent, self.top(step + 1))
        return Tile(start, stop - start, counter, first=start == 0) if stop > start else None

    @property
    def steps(self) -> int:
        return ceil_div(self.extent - self.start, self.size)

    @property
    def steady_steps(self) -> range:
        """The steps that have a stripe of full size, and not the first, and so can share a loop."""
        return range(-self.start // self.size + 1, (self.extent - self.start) // self.size)

    @property
    def largest(self) -> int:
        return min(self.size, self.extent)


class Pipeline(NamedTuple):
    """The stripes of kernels that share a loop, in which each is one of `lags` iterations behind the first."""

    stripes: Sequence[Stripes]
    lags: Sequence[int]

    @staticmethod
    def of(extents: Sequence[int], windows: Sequence[Window], size: int, lags: Sequence[int]) -> "Pipeline":
        """The last kernel's stripes have this `size`, and each producer's end where its consumer's windows do."""
        found = [Stripes(extents[-1], size, -lead(windows))]
        for extent, (stride, low, overlap) in zip(reversed(extents[:-1]), reversed(windows), strict=True):
            found.insert(0, Stripes(extent, found[0].size * stride, found[0].start * stride - low + overlap))
        return Pipeline(found, lags)

    @property
    def steps(self) -> int:
        return max(each.steps for each in self.stripes)

    @property
    def loop(self) -> range:
        """The iterations of the steady state, in which every kernel has a full stripe."""
        ranges = [(each.steady_steps, lag) for each, lag in zip(self.stripes, self.lags, strict=True)]
        start = max(steps.start + lag for steps, lag in ranges)
        return range(start, max(start, min(steps.stop + lag for steps, lag in ranges)))

    @property
    def is_compact(self) -> bool:
        """Whether few iterations are peeled, which is not so for windows that lie far out in the padding."""
        return self.steps - len(self.loop) <= MOST_PEELED

    def iterations(self, layer: LayerWriter) -> Iterator[tuple[int, int | None]]:
        """Yield the prologue's iterations, the loop's first with its counter, and the epilogue's."""
        loop = self.loop
        yield from ((iteration, None) for iteration in range(loop.start))
        if loop:
            yield from ((loop.start + tile.start, tile.counter) for tile in layer.tiles(len(loop), 1))
        yield from ((iteration, None) for iteration in range(loop.stop, self.steps + self.lags[-1]))


def lead(windows: Sequence[Window]) -> int:
    """How far the last kernel's stripes must start before its index 0, so that no other's start after its own."""
    most, ahead, scale = 0, 0, 1
    for stride, low, overlap in reversed(windows):
        ahead, scale = ahead * stride + overlap - low, scale * stride
        most = max(most, ceil_div(ahead, scale))
    return most
