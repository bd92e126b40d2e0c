"""Splits one spatial axis of a convolution into phases, each of which is a convolution with no input dilation.

Under input dilation, successive outputs meet different taps of the kernel, in a cycle. Each step of that cycle is a
phase (a polyphase decomposition). A phase may also compute several neighbouring outputs from one wider window, as if
they were more filters. Its kernel is then a Toeplitz matrix of the user's.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from accy.dialects.tiny import WindowDim
from accy.dialects.tiny.convolution import SpatialAxis


class TapRun(NamedTuple):
    """Where the user's `taps` lie in a phase's window, for some of the `pixels` that it computes side by side.

    For the first of those pixels they are `step` apart, from the window's tap `first`. Each further pixel has them
    `shift` taps later.
    """

    taps: range
    pixels: range
    first: int
    step: int
    shift: int


class Phase(NamedTuple):
    """`windows` windows, each of which gives `pixels` neighbouring outputs: from output `first`, and `period` apart."""

    first: int
    pixels: int
    period: int
    windows: int
    # The input position of the first window's first tap, which may lie in the padding.
    start: int
    stride: int
    dilation: int
    taps: int
    # Empty if all of the user's taps fall on gaps of the input dilation.
    runs: tuple[TapRun, ...]

    @property
    def extent(self) -> int:
        """How many input positions the windows span."""
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def products(self) -> int:
        """The pairs of an output and one of the user's taps."""
        return self.windows * sum(len(run.taps) * len(run.pixels) for run in self.runs)


def cycle_length(window: WindowDim) -> int:
    """After how many outputs the same taps meet elements of the input again."""
    return window.input_dilation // math.gcd(window.input_dilation, window.stride)


def spread(axis: SpatialAxis) -> SpatialAxis:
    """The axis once its input dilation is written to memory."""
    window = axis.window
    size = (axis.size - 1) * window.input_dilation + 1
    return axis._replace(window=WindowDim(window.stride, window.low, window.high, window.dilation), size=size)


@lru_cache(maxsize=1024)
def phases(axis: SpatialAxis, pixels: int, *, undilated: bool) -> tuple[Phase, ...]:
    """Phases that give each output once, `pixels` at a time. The outputs that are left over have a phase of their own.

    If `undilated`, each window has a tap for every position that it spans.
    """
    period, rest = math.lcm(pixels, cycle_length(axis.window)), axis.outputs % pixels
    whole = axis.outputs - rest
    groups = [(first, pixels, len(range(first, whole, period))) for first in range(0, min(period, whole), pixels)]
    groups += [(whole, rest, 1)] * bool(rest)
    return tuple(_phase(axis, first, count, period, windows, undilated=undilated) for first, count, windows in groups)


def _phase(axis: SpatialAxis, first: int, pixels: int, period: int, windows: int, *, undilated: bool) -> Phase:
    window, spacing, cycle = axis.window, axis.window.input_dilation, cycle_length(axis.window)
    tap_period = spacing // math.gcd(spacing, window.dilation)
    step, shift = tap_period * window.dilation // spacing, cycle * window.stride // spacing
    # These runs count in input positions, until the window's start and its dilation are known.
    runs = []
    for pixel in range(min(cycle, pixels)):
        origin = (first + pixel) * window.stride - window.low
        for tap in range(min(tap_period, axis.taps)):
            position, gap = divmod(origin + tap * window.dilation, spacing)
            if not gap:
                taps, alike = range(tap, axis.taps, tap_period), range(pixel, pixels, cycle)
                runs.append(TapRun(taps, alike, position, step * (len(taps) > 1), shift * (len(alike) > 1)))
    start = min((run.first for run in runs), default=0)
    ends = (run.first + (len(run.taps) - 1) * run.step + (len(run.pixels) - 1) * run.shift for run in runs)
    distances = (each for run in runs for each in (run.first - start, run.step, run.shift))
    dilation = 1 if undilated else math.gcd(*distances) or 1
    in_taps = tuple(
        TapRun(run.taps, run.pixels, (run.first - start) // dilation, run.step // dilation, run.shift // dilation)
        for run in runs
    )
    taps_spanned = (max(ends, default=0) - start) // dilation + 1
    return Phase(
        first, pixels, period, windows, start, period * window.stride // spacing, dilation, taps_spanned, in_taps
    )


def padded_range(size: int, found: tuple[Phase, ...]) -> range:
    """The positions of an axis of `size`, and those outside it that the phases read."""
    reading = [phase for phase in found if phase.runs]
    return range(
        min([0, *(each.start for each in reading)]), max([size, *(each.start + each.extent for each in reading)])
    )
