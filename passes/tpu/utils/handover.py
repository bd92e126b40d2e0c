"""The bytes of a resident value that a layer writes last, and whether a later instruction reads any of them."""

from collections.abc import Iterable
from typing import NamedTuple

from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.hardware import Hardware

VECTOR_ELEMENT_BYTES = {isa.Element.WORD: 4, isa.Element.HALF: 2, isa.Element.I8: 1, isa.Element.U8: 1}


class _Bytes(NamedTuple):
    """A set of addresses: `start` plus the position of each bit that is set in `mask`."""

    start: int
    mask: int

    def overlaps(self, other: "_Bytes") -> bool:
        low, high = sorted((self, other))
        return bool(low.mask >> high.start - low.start & high.mask)


def _swept(start: int, width: int, axes: Iterable[tuple[int, int]], hardware: Hardware) -> _Bytes | None:
    """The bytes under a run of `width` as it steps along (count, stride) `axes`, or None if no bank is that large."""
    mask = (1 << width) - 1
    for count, stride in axes:
        if mask.bit_length() + (count - 1) * abs(stride) > 2 * hardware.reach_bytes:
            return None
        start, covered = start + min(0, (count - 1) * stride), 1
        while covered < count:
            mask |= mask << min(covered, count - covered) * abs(stride)
            covered *= 2
    return _Bytes(start, mask)


def _trip_counts(op: ops.JobOp[isa.Job]) -> list[int]:
    return [loop.record.count for loop in ops.enclosing_loops(op)][::-1]


class LastWrite:
    """The bytes that a vector instruction writes in the last iteration of its loops."""

    def __init__(self, op: ops.Vector, hardware: Hardware) -> None:
        job, trips, self.hardware = op.record, _trip_counts(op), hardware
        start = job.output.offset + sum((trips[counter] - 1) * stride for counter, stride in job.output.terms)
        width = hardware.array * VECTOR_ELEMENT_BYTES[job.output_element]
        self._written = _swept(start, width, zip(job.counts, job.output.strides, strict=False), hardware)

    def feeds(self, reader: ops.Matrix, job: isa.Matrix | None = None) -> bool:
        """Whether the activations of `reader`, or of a `job` in its place, may include one of those bytes."""
        job, trips = job or reader.record, _trip_counts(reader)
        axes = [*zip(job.counts, job.lhs.strides, strict=False), (max(1, job.filter_rows), job.lhs_row_pitch)]
        axes += [(trips[counter], stride) for counter, stride in job.lhs.terms]
        read = _swept(job.lhs.offset, self.hardware.array * (4 if job.lhs_format.wide else 1), axes, self.hardware)
        return read is None or self._written is None or read.overlaps(self._written)
