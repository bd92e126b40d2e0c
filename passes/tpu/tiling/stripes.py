"""Stripes: the rows that each kernel of a chain computes in each step, and the rolling buffers between the kernels.

A rolling buffer holds the stripe that its producer computed last, under the halo: the rows of earlier stripes that the
consumer's windows still need. No row is computed twice.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.kernels import DEPTH, LANE, H, W
from accy.dialects.views import View
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.depthwise import window_row_pitch
from accy.passes.tpu.tiling.tile_buffer import TileBuffer
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up


class Link(NamedTuple):
    """A kernel, and the one whose first operand is its output. This is all that a chain knows of kinds of kernel.

    The consumer's row y reads the producer's rows from y * `stride` - `low`, and `stride` + `halo_rows` of them.
    """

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
    def stride(self) -> int:
        return self.consumer.window_dims[0].stride

    @property
    def low(self) -> int:
        return self.consumer.window_dims[0].low

    @property
    def halo_rows(self) -> int:
        """How many of the producer's rows two successive rows of the consumer have in common."""
        return max(0, self.consumer.window_dims[0].dilated_size(self.consumer.reduce[0]) - self.stride)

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
        image = View(0, self.producer.output.dtype, strides, self.low * strides[H])
        return halo.windows(self.consumer, image, buffer, full_axes)


class Stripes(NamedTuple):
    """One kernel's stripes. Step t has the `height` rows from `start` + t * `height`, less those outside `extent`."""

    extent: int
    height: int
    start: int

    def top(self, step: int) -> int:
        return self.start + step * self.height

    def rows(self, step: int) -> range:
        return range(max(0, self.top(step)), min(self.extent, self.top(step + 1)))

    @property
    def first_step(self) -> int:
        """The first step that has any rows."""
        return -self.start // self.height

    @property
    def steps(self) -> int:
        return ceil_div(self.extent - self.start, self.height)

    @property
    def steady_steps(self) -> range:
        """The steps after the first that have a stripe of full height, and so can share a loop."""
        return range(self.first_step + 1, (self.extent - self.start) // self.height)

    @property
    def tile_height(self) -> int:
        return min(self.height, self.extent)


def lead_rows(links: Sequence[Link]) -> int:
    """How far the last kernel's stripes must start above its row 0, so that no other kernel's start below its own."""
    lead, ahead, scale = 0, 0, 1
    for link in reversed(links):
        ahead, scale = ahead * link.stride + link.halo_rows - link.low, scale * link.stride
        lead = max(lead, ceil_div(ahead, scale))
    return lead


def stripes_of(extents: Sequence[int], links: Sequence[Link], height: int) -> list[Stripes]:
    """Each kernel's stripes, if the last one's have this `height`. A producer's end where its consumer's windows do."""
    found = [Stripes(extents[-1], height, -lead_rows(links))]
    for extent, link in zip(reversed(extents[:-1]), reversed(links), strict=True):
        _, rows, start = found[0]
        found.insert(0, Stripes(extent, rows * link.stride, start * link.stride - link.low + link.halo_rows))
    return found
