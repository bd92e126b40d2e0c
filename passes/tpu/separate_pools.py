"""The `tpu-separate-pools` pass: splits a wide max pool into narrow ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tiny import WindowDim
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.convolution import SpatialAxis
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import rewrite
from accy.passes.tpu.lowering.conv_forms import LAYER_CYCLES
from accy.support.rounding import ceil_div

fired = Rewrites("tpu-separate-pools", "one axis at a time", "maxima of maxima")

# A pool's spatial axes.
Pool = Sequence[SpatialAxis]


@dataclass(frozen=True)
class SeparatePools(ModulePass):
    """Split a max pool wherever that is estimated to save cycles. The vector unit takes a cycle for each tap.

    13 x 13 taps   ->   13 x 1, then 1 x 13             13 taps   ->   4, then 4 that are 3 apart
    """

    name = "tpu-separate-pools"
    array: int = 16
    bus_bytes: int = 16

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(each, tiny.MaxPool) for each in op.ops):
            rewrite(op, self._rewrite)

    def _rewrite(self, op: tiny.TinyOp, build: Builder) -> SSAValue | None:
        if not isinstance(op, tiny.MaxPool):
            return None
        options: list[list[Pool]] = [[op.axes], *_by_axis(op.axes), *_by_dilation(op.axes)]
        pools = min(options, key=lambda option: sum(self._cycles(op, pool) for pool in option))
        if len(pools) == 1:
            return None
        fired("maxima of maxima" if sum(axis.taps > 1 for axis in op.axes) == 1 else "one axis at a time")
        x = op.input
        for pool in pools:
            record = tiny.PoolParams(tuple(axis.taps for axis in pool), tuple(axis.window for axis in pool))
            x = build.op(tiny.MaxPool, x, record=record)
        return x

    def _cycles(self, op: tiny.MaxPool, pool: Pool) -> int:
        """The time of the busier of the vector unit and the memory port."""
        batch, channels = op.spec.shape[:2]
        steps = math.prod(axis.outputs * axis.taps for axis in pool) * ceil_div(channels, max(1, self.array))
        pixels = max(math.prod(axis.size for axis in pool), math.prod(axis.outputs for axis in pool))
        beats = pixels * ceil_div(channels * op.spec.dtype.size, max(1, self.bus_bytes))
        return LAYER_CYCLES + batch * max(steps, beats)


def _unchanged(size: int) -> SpatialAxis:
    return SpatialAxis(WindowDim(), size, 1, size)


def _by_axis(pool: Pool) -> Iterator[list[Pool]]:
    """Each way to pool along one axis, and then along the others."""
    wide = [number for number, axis in enumerate(pool) if axis.taps > 1]
    for first in wide if len(wide) > 1 else ():
        yield [
            [axis if number == first else _unchanged(axis.size) for number, axis in enumerate(pool)],
            [_unchanged(axis.outputs) if number == first else axis for number, axis in enumerate(pool)],
        ]


def _by_dilation(pool: Pool) -> Iterator[list[Pool]]:
    """Each way to make a pool along one axis from the maxima of short windows, and a dilated pool over those."""
    wide = [number for number, axis in enumerate(pool) if axis.taps > 1]
    if len(wide) != 1 or pool[at := wide[0]].window.dilation > 1 or pool[at].window.low < 0:
        return
    dim, size, taps, outputs = pool[at]
    for dilation in range(2, 2 * math.isqrt(taps)):
        # The short windows are at least `dilation` long, so that they leave no gap.
        count = taps // dilation
        length = taps - (count - 1) * dilation
        # Only those that cover an input element are computed. The others are the second pool's padding.
        first = max(-dim.low, 1 - length)
        middle = min(size - 1, (outputs - 1) * dim.stride - dim.low + (count - 1) * dilation) - first + 1
        short = WindowDim(low=-first).with_output_size(middle, size, length)
        dilated = WindowDim(dim.stride, dim.low + first, dilation=dilation).with_output_size(outputs, middle, count)
        others = [_unchanged(axis.outputs) for axis in pool]
        yield [
            [*pool[:at], SpatialAxis(short, size, length, middle), *pool[at + 1 :]],
            [*others[:at], SpatialAxis(dilated, middle, count, outputs), *others[at + 1 :]],
        ]
