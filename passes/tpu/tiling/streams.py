"""Writes one vector instruction from the streams and constants that its lanes take: its sources, turns and loops."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.isa import Address, Bank, Element, Feed
from accy.dialects.tpu.lane import OPERANDS
from accy.support.dtypes import DType


class Stream(NamedTuple):
    """The vectors that an instruction reads or writes in a buffer on chip. With `splat`, elements instead."""

    buffer: SSAValue
    address: Address
    element: Element = Element.WORD
    splat: bool = False

    @property
    def bank(self) -> Bank:
        return ops.buffer_of(self.buffer).record.bank

    def strides(self, axes: int) -> tuple[int, ...]:
        return self.address.strides or (0,) * axes

    def moved(self, strides: Sequence[int], offset: int = 0) -> "Stream":
        """The same stream with other strides, and `offset` bytes further on."""
        start, _, terms = self.address
        return self._replace(address=Address(start + offset, tuple(strides) if any(strides) else (), terms))


class Instruction(NamedTuple):
    job: isa.Vector
    buffers: list[SSAValue]


def element_of(dtype: DType) -> Element:
    return Element.I8 if dtype is DType.I8 else {1: Element.U8, 2: Element.HALF, 4: Element.WORD}[dtype.size]


def instruction(
    job: isa.Vector,
    operands: Sequence[Stream | int | None],
    output: Stream | None,
    pinned: Sequence[Stream | None] = (),
    ports: int = 1,
) -> Instruction:
    """Complete `job` so that the lane's operands take streams and constants, and the result goes to `output`.

    The first sources are those in `pinned`, for an instruction that reduces, masks or clears a particular one.
    The first `ports` sources can be read in one cycle.
    """
    axes = len(job.counts)

    def constant_axes(stream: Stream) -> int:
        return len(list(takewhile((0).__eq__, stream.strides(axes))))

    # The sources that are read most often come first, and so share a step's cycle.
    others = (each for each in dict.fromkeys(operands) if isinstance(each, Stream) and each not in pinned)
    sources = [*pinned, *sorted(others, key=constant_axes)]
    immediates = [each for each in dict.fromkeys(operands) if isinstance(each, int) and each]
    settings: dict[str, Any] = {f"immediate{index}": word for index, word in enumerate(immediates)}
    for name, operand in zip(OPERANDS, operands, strict=False):
        if isinstance(operand, Stream):
            settings[name] = Feed(Feed.SOURCE0 + sources.index(operand))
        elif operand:
            settings[name] = Feed(Feed.IMMEDIATE0 + immediates.index(operand))

    streams = [*sources, output]
    if not (job.inner_axes or job.masked_lanes or job.bounded):
        settings["counts"], streams = _merge_loops(job.counts, streams)
        axes = len(settings["counts"])
    *sources, output = streams
    banks: list[Bank] = []
    for index, stream in enumerate(sources):
        if stream:
            # Each step of a reduction must read, as must one that adds to what this instruction writes.
            can_hold = stream != output and not (index == 0 and job.reduction)
            alone = stream.bank in banks or index >= ports
            read = isa.Read(stream.element, stream.splat, constant_axes(stream) * can_hold, alone)
            settings |= {f"source{index}": stream.address, f"bank{index}": stream.bank, f"read{index}": read}
            banks.append(stream.bank)
    if output:
        settings |= {"output": output.address, "output_bank": output.bank, "output_element": output.element}
    return Instruction(replace(job, **settings), [stream.buffer for stream in streams if stream])


def _merge_loops(
    counts: Sequence[int], streams: Sequence[Stream | None]
) -> tuple[tuple[int, ...], list[Stream | None]]:
    """Drop the loops of one step, and merge each loop into the one inside it if every stream runs straight on."""
    loops: list[tuple[int, list[int]]] = []
    for axis, count in enumerate(counts):
        strides = [stream.strides(len(counts))[axis] if stream else 0 for stream in streams]
        if (
            loops
            and loops[-1][0] * count <= isa.MAX_TRIP_COUNT
            and strides == [loops[-1][0] * each for each in loops[-1][1]]
        ):
            loops[-1] = loops[-1][0] * count, loops[-1][1]
        elif count > 1:
            loops.append((count, strides))
    merged = [stream and stream.moved([strides[index] for _, strides in loops]) for index, stream in enumerate(streams)]
    return tuple(count for count, _ in loops), merged
