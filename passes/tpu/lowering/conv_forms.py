"""The forms in which a convolution can run on the array, and an estimate of the cycles of each.

The array multiplies `array` channels of one tap by `array` filters, so a convolution with few of either leaves most of
it idle. A form regroups the same products to fill it, at the price of some products with zeros and of longer loads.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.convolution import SpatialAxis
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import DEPTHWISE_ROWS, Bank
from accy.passes.layouts import readers
from accy.passes.tpu.layout.host import host_input
from accy.passes.tpu.lowering.phases import Phase, cycle_length, padded_range, phases, spread
from accy.passes.tpu.tiling.tile_buffer import run_beats
from accy.support.dtypes import DType, Interval
from accy.support.rounding import ceil_div, round_up

ROWS, COLUMNS = 0, 1
# Roughly the cycles that one more layer takes to start and to drain.
LAYER_CYCLES = 200
# The share of the port's cycles that counts although the array hides them, since tiles never overlap perfectly.
EXPOSED_TRANSFERS = 0.1
# Roughly the share of a small kernel's cycles that sharing a layer with its neighbours saves.
CHAIN_OVERLAP = 0.15
# Each phase is a kernel to compile, so an input dilation with more of them is written to memory instead.
MOST_PHASES = 256
# Pixels are packed into at most this many vectors.
PACKED_VECTORS = 4
# An image is padded in memory only to this many times its size, or to `SMALL_IMAGE_PIXELS`.
MOST_PADDING, SMALL_IMAGE_PIXELS = 4, 4096


class Origin(Enum):
    """Who writes an operand, which decides what another layout of it costs."""

    # The compiler, which can repeat its elements too.
    CONSTANT = auto()
    # The host, which permutes and pads at no cost.
    HOST = auto()
    # The core, which has to copy it.
    CORE = auto()

    @staticmethod
    def of(value: SSAValue, ranges: Ranges) -> "Origin":
        if ranges[value].constant is not None:
            return Origin.CONSTANT
        return Origin.HOST if host_input(value) else Origin.CORE


@dataclass(frozen=True)
class Convolution:
    """What the choice of a form depends on. `channels` and `filters` are those of one group."""

    batch: int
    groups: int
    channels: int
    filters: int
    # H and W. With one spatial axis, the batch serves as H.
    axes: tuple[SpatialAxis, ...]
    image: Origin
    weights: Origin
    image_dtype: DType
    output_dtype: DType
    fill: int
    # Whether a later kernel reads the result, which it can do on chip only if each pixel has vectors of its own.
    is_chained: bool

    @staticmethod
    def of(op: tiny.Conv, ranges: Ranges) -> "Convolution":
        (filters, channels, *_), groups = spec_of(op.weights).shape, op.record.groups
        batch, axes = planar_axes(op)
        result: SSAValue = op.result
        while isinstance(user := result.get_user_of_unique_use(), tiny.Elementwise) and not user.spec.dtype.is_float:
            result = user.result
        return Convolution(
            batch,
            groups,
            channels,
            filters // groups,
            axes,
            Origin.of(op.input, ranges),
            Origin.of(op.weights, ranges),
            ranges.storage(op.input),
            ranges.storage(result),
            op.record.fill,
            is_chained=not all(isinstance(each, tiny.Output | tiny.Dequantise) for each in readers(result)),
        )

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 == self.channels == self.filters

    @property
    def dilates_input(self) -> bool:
        return any(axis.window.input_dilation > 1 for axis in self.axes)

    @property
    def spreads(self) -> list[bool]:
        """The choices for `Form.spread`. For phases, what the fill value in the gaps adds must be a constant."""
        count = math.prod(min(cycle_length(axis.window), axis.outputs) for axis in self.axes)
        has_phases = count <= MOST_PHASES and (not self.fill or self.weights is Origin.CONSTANT)
        return [False] * has_phases + [True] if self.dilates_input else [False]


def planar_axes(op: tiny.Conv | tiny.MaxPool) -> tuple[int, tuple[SpatialAxis, ...]]:
    """The batch, and the axes H and W. With one spatial axis the batch serves as H, which gives the array more rows."""
    batch = op.spec.shape[0]
    if len(op.axes) == 1:
        return 1, (SpatialAxis(tiny.WindowDim(), batch, 1, batch), *op.axes)
    return batch, tuple(op.axes)


class GroupSpan(NamedTuple):
    """The user's groups from `first`, which a kernel runs as `groups` wider ones, each of `merged`."""

    first: int
    groups: int
    merged: int


class Form(NamedTuple):
    # How many neighbouring groups run as one, with block-diagonal weights.
    merged: int = 1
    # Whether the groups lie along the lanes instead, in the array's depthwise mode. All of them are then `merged`.
    depthwise: bool = False
    # Whether that mode slides down the columns, and not along the rows. Each slide starts with steps that give nothing.
    slides_down: bool = False
    # How many neighbouring outputs of a row lie side by side along the lanes, as more filters.
    pixels: int = 1
    # The axis whose taps are folded into the depth. The image is then contiguous along it, and padded in memory.
    folded: int | None = None
    # Whether the other axis's taps follow with no gap, which takes a DMA run for each tap of each window.
    gathered: bool = False
    # Whether the input dilation is written to memory, and not split into phases.
    spread: bool = False

    def spans(self, conv: Convolution) -> list[GroupSpan]:
        """The groups that are merged `merged` at a time, and those that are left over."""
        whole, rest = divmod(conv.groups, self.merged)
        return [GroupSpan(0, whole, self.merged), *[GroupSpan(conv.groups - rest, 1, rest)] * bool(rest)]

    def kernels(self, conv: Convolution) -> list[tuple[GroupSpan, Phase, Phase]]:
        """A kernel's groups, its phase of H and its phase of W, for each kernel."""
        rows, columns = self.phases(conv)
        return list(product(self.spans(conv), rows, columns))

    def axes(self, conv: Convolution) -> tuple[SpatialAxis, ...]:
        return tuple(map(spread, conv.axes)) if self.spread else conv.axes

    def phases(self, conv: Convolution) -> list[tuple[Phase, ...]]:
        """The phases of H, and those of W."""
        return [
            phases(axis, self.pixels if number == COLUMNS else 1, undilated=number == self.folded)
            for number, axis in enumerate(self.axes(conv))
        ]

    def padded_ranges(self, conv: Convolution) -> list[range]:
        return [padded_range(axis.size, found) for axis, found in zip(self.axes(conv), self.phases(conv), strict=True)]


@lru_cache(maxsize=256)
def best_form(conv: Convolution, hardware: Hardware, *, may_pack_pixels: bool = True) -> tuple[float, Form]:
    """The least estimated cycles of an integer convolution, and the first form that has them."""
    forms = (form for form in _forms(conv, hardware) if may_pack_pixels or form.pixels == 1)
    return min(((_cycles(conv, form, hardware), form) for form in forms), key=lambda each: each[0])


def float_form(conv: Convolution, hardware: Hardware) -> Form:
    """The form of a float convolution, which runs on the vector lanes and so has no array to fill."""

    def cycles(form: Form) -> float:
        vectors = conv.batch * conv.channels * ceil_div(conv.groups * conv.filters, hardware.array)
        return sum(vectors * rows.products * columns.products + LAYER_CYCLES for _, rows, columns in form.kernels(conv))

    plain = Form(conv.groups if conv.is_depthwise else 1, conv.is_depthwise)
    return min((plain._replace(spread=each) for each in conv.spreads), key=cycles)


def _forms(conv: Convolution, hardware: Hardware) -> Iterator[Form]:
    array, groups = hardware.array, conv.groups

    def tiles(merged: int) -> tuple[int, bool]:
        """The weight tiles for each tap. Of two equal counts, that with whole vectors of channels can stay on chip."""
        sizes = [
            (span.groups, span.merged * conv.channels, span.merged * conv.filters) for span in Form(merged).spans(conv)
        ]
        total = sum(count * ceil_div(depth, array) * ceil_div(lanes, array) for count, depth, lanes in sizes)
        return total, merged * conv.channels % array > 0

    # A count that does not divide the groups takes a second kernel.
    counts = range(1, min(groups, 2 * array) + 1)
    densest = min(counts, key=tiles), min((count for count in counts if groups % count == 0), key=tiles)
    for is_spread in conv.spreads:
        if conv.is_depthwise and hardware.depthwise:
            yield from (Form(groups, depthwise=True, slides_down=down, spread=is_spread) for down in (False, True))
            if groups > array // 2:
                continue
        for merged in sorted({1, *densest}):
            yield from _packings(conv, Form(merged, spread=is_spread), array)


def _packings(conv: Convolution, base: Form, array: int) -> Iterator[Form]:
    """`base`, and the forms that add packed pixels or folded taps to it, which need a pixel to be one group."""
    if base.merged < conv.groups:
        yield base
        return
    columns, filters = base.axes(conv)[COLUMNS], conv.groups * conv.filters
    fitting = [vectors * array // filters for vectors in range(1, PACKED_VECTORS + 1)]
    counts = {1, *fitting, *(count for count in range(2, min(array, fitting[-1])) if columns.outputs % count == 0)}
    counts.add(cycle_length(columns.window))
    can_fold = conv.groups * conv.channels % array and Interval.around(conv.fill).within(conv.image_dtype.range)
    for pixels in sorted(count for count in counts if 0 < count <= min(array, columns.outputs)):
        yield (packed := base._replace(pixels=pixels))
        padded = math.prod(map(len, packed.padded_ranges(conv)))
        if can_fold and padded <= max(SMALL_IMAGE_PIXELS, MOST_PADDING * math.prod(axis.size for axis in conv.axes)):
            for gathered, folded in product((False, True), (COLUMNS, ROWS)):
                yield packed._replace(folded=folded, gathered=gathered)


def _cycles(conv: Convolution, form: Form, hardware: Hardware) -> float:
    each = [_kernel_cycles(conv, form, *kernel, hardware) for kernel in form.kernels(conv)]
    copies = _image_copy_cycles(conv, form, hardware) + _weight_copy_cycles(conv, form, hardware)
    return sum(each) + len(each) * LAYER_CYCLES + copies + _unchained_cycles(conv, form, sum(each), hardware)


def _unchained_cycles(conv: Convolution, form: Form, cycles: float, hardware: Hardware) -> float:
    """What a form of these `cycles` loses if it cannot pass stripes of rows on chip to its neighbours, or from them."""
    pixel = conv.groups * conv.filters * conv.output_dtype.size
    beats = conv.batch * math.prod(axis.outputs for axis in conv.axes) * ceil_div(pixel, hardware.bus_bytes)
    if form.slides_down and (conv.is_chained or conv.image is Origin.CORE):
        # Small images stay on chip whole, and lose only the overlap of the layers.
        return CHAIN_OVERLAP * cycles if _stays_on_chip(conv, form, hardware) else beats
    return beats if form.pixels > 1 and conv.is_chained else 0


def _kernel_cycles(
    conv: Convolution, form: Form, span: GroupSpan, rows: Phase, columns: Phase, hardware: Hardware
) -> float:
    array, bus, size = hardware.array, hardware.bus_bytes, conv.image_dtype.size
    groups, windows = span.groups, rows.windows * columns.windows
    depth, lanes = span.merged * conv.channels, span.merged * conv.filters * columns.pixels
    is_grouped, output_bytes = span.merged < conv.groups, lanes * conv.output_dtype.size
    pitch = output_bytes if form.pixels > 1 or is_grouped else hardware.row_pitch(output_bytes)
    drain = windows * max(ceil_div(lanes, array), run_beats(output_bytes, array, pitch, bus))
    if not (rows.runs and columns.runs):
        return conv.batch * groups * drain

    taps, runs, pitch = 1, 1, depth * size if is_grouped else hardware.row_pitch(depth * size)
    for number, phase in enumerate((rows, columns)):
        if number == form.folded:
            runs, pitch, depth = runs * phase.windows, phase.stride * depth * size, phase.taps * depth
        else:
            step = math.gcd(phase.stride, phase.dilation * (phase.taps > 1))
            runs *= phase.windows * phase.taps if form.gathered else ceil_div(phase.extent, step)
            taps *= phase.taps
    loads = runs * run_beats(depth * size, pitch, depth * size if form.gathered else array, bus)
    if form.depthwise:
        across, along = (columns, rows) if form.slides_down else (rows, columns)
        steps, weight_rows = _depthwise_steps(across, along, array, size), taps
    else:
        tiles = ceil_div(taps * depth, array) if form.gathered else taps * ceil_div(depth, array)
        steps, weight_rows = tiles * max(windows, array), taps * depth
        # The image is loaded again for each tile of lanes, whose weights and whose sums must fit on chip.
        room = (
            hardware.bytes_in(Bank.RHS) // (tiles * array),
            hardware.bytes_in(Bank.ACCUMULATOR) // hardware.wide_bytes,
        )
        loads *= ceil_div(lanes, max(array, min(room[0] // 2, room[1]) // array * array))
    if _stays_on_chip(conv, form, hardware):
        loads = 0
    loads += weight_rows * ceil_div(lanes, bus)
    return conv.batch * groups * (max(steps * ceil_div(lanes, array), loads, drain) + EXPOSED_TRANSFERS * loads)


def _stays_on_chip(conv: Convolution, form: Form, hardware: Hardware) -> bool:
    """Whether the kernel is likely to read its image in place, where the kernel before it has left it."""
    is_aligned = form.folded is None and (
        form.merged == conv.groups or not form.merged * conv.channels % hardware.array
    )
    pixel = round_up(conv.groups * conv.channels, hardware.array) * conv.image_dtype.size
    size = conv.batch * math.prod(axis.size for axis in conv.axes) * pixel
    return conv.image is Origin.CORE and is_aligned and 2 * size <= hardware.resident_bytes


def _depthwise_steps(rows: Phase, columns: Phase, array: int, element_bytes: int) -> int:
    """The array's steps for one vector of channels in depthwise mode. tiling/depthwise.py describes its passes."""
    period = min(columns.taps, columns.stride // math.gcd(columns.stride, columns.dilation))
    passes = period * ceil_div(ceil_div(columns.taps, period), array // DEPTHWISE_ROWS)
    row = passes * (columns.windows - 1) + columns.taps
    return ceil_div(rows.taps, DEPTHWISE_ROWS if element_bytes == 1 else 1) * max(rows.windows * row, array)


def _image_copy_cycles(conv: Convolution, form: Form, hardware: Hardware) -> float:
    if conv.image is not Origin.CORE or (form.folded is None and not form.spread):
        return 0
    pixel, bus = conv.groups * conv.channels * conv.image_dtype.size, hardware.bus_bytes
    pixels, padded = math.prod(axis.size for axis in conv.axes), math.prod(map(len, form.padded_ranges(conv)))
    is_dense = form.folded == COLUMNS and hardware.row_pitch(pixel) == pixel and not form.spread
    copy = conv.batch * pixels * (pixel / min(bus, hardware.array) if is_dense else run_beats(pixel, bus, pixel, bus))
    if padded == pixels:
        # An image that needs no copy still has to pass through memory.
        return copy + LAYER_CYCLES * (not is_dense)
    return copy + conv.batch * padded * pixel / min(bus, hardware.array) + 2 * LAYER_CYCLES


def _weight_copy_cycles(conv: Convolution, form: Form, hardware: Hardware) -> float:
    if conv.weights is Origin.CONSTANT or keeps_weights(form):
        return 0
    kernels = form.kernels(conv)
    if conv.weights is Origin.HOST and len(kernels) == 1 == form.pixels:
        return 0
    runs, run = (conv.filters, conv.channels) if transposes_weights(conv, form) else (conv.channels, conv.filters)
    tap = runs * max(ceil_div(run, hardware.array), run_beats(run, 0, run, hardware.bus_bytes))
    return sum(
        LAYER_CYCLES + span.groups * span.merged * len(down.taps) * len(across.taps) * len(across.pixels) * tap
        for span, rows, columns in kernels
        for down, across in product(rows.runs, columns.runs)
    )


def transposes_weights(conv: Convolution, form: Form) -> bool:
    """Whether the weights are laid out along the depth, so that the core repeats them for each pixel in longer runs."""
    return conv.weights is Origin.HOST and form.pixels > 1 and not form.gathered and conv.channels > conv.filters


def keeps_weights(form: Form) -> bool:
    """Whether each kernel's weights are a slice of the user's, and so need no other layout."""
    return (form.depthwise or form.merged == 1) and form.pixels == 1 and form.folded is None
