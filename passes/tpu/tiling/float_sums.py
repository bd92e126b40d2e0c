"""Float sums and multiply-accumulates, whose partial sums go round through the lanes' adders and a bank.

A partial sum can be read again only `TURNAROUND` cycles after its last addition began, so an instruction interleaves
the sums of all its outputs, and pauses if they are too few. A sum with few outputs is split into several partial sums
for each. The order of the additions depends only on the shape of the tile.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accy.dialects.tpu import isa, latencies
from accy.dialects.tpu.lane import LaneControl, Sum
from accy.passes.tpu.tiling.streams import Instruction, Stream, instruction
from accy.support.rounding import ceil_div

TURNAROUND = latencies.VECTOR + 1


def accumulate(
    counts: Sequence[int],
    inner_axes: int,
    factors: Sequence[Stream],
    sums: Stream,
    *,
    ports: int,
    from_zero: bool,
    masked_lanes: int = 0,
) -> Instruction:
    """Add one factor, or the product of two, to `sums`: a step a cycle, given `TURNAROUND` steps in the inner axes.

    `sums` must vary along the first `inner_axes` loops, and only along those.
    """
    inner_steps = math.prod(counts[:inner_axes])
    job = isa.Vector(
        tuple(counts),
        lane=LaneControl(sum=Sum.FMA if len(factors) > 1 else Sum.FADD),
        inner_axes=inner_axes,
        pause=max(0, TURNAROUND - inner_steps) if math.prod(counts) > inner_steps else 0,
        from_zero=from_zero,
        masked_lanes=masked_lanes,
    )
    first, second = factors[0], factors[1] if len(factors) > 1 else None
    pinned = [first, None if second == first else second, sums]
    return instruction(job, [first, sums, None, second], sums, pinned, ports)


def partial_count(outputs: int, terms: int, room: int) -> int:
    """The fastest number of partial sums for each of `outputs` vectors of `terms` terms, in `room` vectors at most."""

    def cycles(partials: int) -> int:
        return (ceil_div(terms, partials) + partials.bit_length() - 1) * max(outputs * partials, TURNAROUND)

    options = (1 << shift for shift in range(TURNAROUND.bit_length() + 1))
    return min((each for each in options if each == 1 or (each <= terms and each * outputs <= room)), key=cycles)


class FloatSum(NamedTuple):
    """The sums of one factor, or of the products of two, whose streams have strides for these loops in order."""

    # The loops over the output vectors, the loop over the terms that is split, and any further loops over terms.
    outer: tuple[int, ...]
    terms: int
    more_terms: tuple[int, ...]
    factors: Sequence[Stream]
    # The vector unit's read ports.
    ports: int
    # If the lanes are to be summed too, into lane 0, how many elements the split loop covers.
    row_length: int | None = None

    def instructions(self, sums: Stream, partials: int, pitch: int, array: int) -> Iterator[Instruction]:
        """Leave the results in `sums`, which has strides for `outer`. Its `partials` copies are `pitch` apart."""
        ragged = (self.row_length or 0) % array
        whole = self.terms - bool(ragged)
        while partials > max(1, whole):
            partials //= 2
        rounds, rest = divmod(whole, partials)
        if rounds:
            yield self._add(sums, pitch, start=0, width=partials, rounds=rounds)
        if rest:
            yield self._add(sums, pitch, start=whole - rest, width=rest)
        if ragged:
            yield self._add(sums, pitch, start=whole, width=1, masked_lanes=array - ragged)
        add, strides = LaneControl(sum=Sum.FADD), (*sums.strides(len(self.outer)), pitch)
        while partials := partials // 2:
            low, high = sums.moved(strides), sums.moved(strides, partials * pitch)
            yield instruction(isa.Vector((*self.outer, partials), lane=add), [low, high], low, ports=self.ports)
        for fold in range(1, array.bit_length()):
            if array >> fold < (self.row_length or 0):
                yield instruction(isa.Vector(self.outer, lane=add, fold=fold), [sums], sums)

    def _add(
        self, sums: Stream, pitch: int, *, start: int, width: int, rounds: int = 1, masked_lanes: int = 0
    ) -> Instruction:
        """Add `rounds` runs of `width` terms from `start` on, each term of a run to its own partial sum."""
        axes, streams = len(self.outer), []
        for factor in self.factors:
            strides = factor.strides(axes + 1 + len(self.more_terms))
            step = strides[axes]
            streams.append((factor, start * step, (step, *strides[:axes], width * step, *strides[axes + 1 :])))
        streams.append((sums, 0, (pitch, *sums.strides(axes), *[0] * (1 + len(self.more_terms)))))
        counts = (width, *self.outer, rounds, *self.more_terms)
        # A mask applies at the last step of the first loop, so a masked instruction keeps that loop of one step.
        kept = [axis for axis, count in enumerate(counts) if count > 1 or (masked_lanes and not axis)]
        *factors, partial = (
            stream.moved([strides[axis] for axis in kept], offset) for stream, offset, strides in streams
        )
        inner_axes = sum(axis <= axes for axis in kept)
        return accumulate(
            [counts[axis] for axis in kept],
            inner_axes,
            factors,
            partial,
            ports=self.ports,
            from_zero=not start,
            masked_lanes=masked_lanes,
        )
