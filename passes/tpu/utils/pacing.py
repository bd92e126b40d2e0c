"""Resolves the read-after-write hazards between vector instructions, which the unit neither forwards nor interlocks.

The unit runs in order and every result takes equally long, so there are no other hazards within it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from accy.dialects.tpu import isa, latencies, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Address


def pace(layers: Iterable[ops.Layer], hardware: Hardware) -> None:
    """Give each vector instruction the least `delay` that keeps its reads behind the writes that they need.

    Where that cannot be known, or the writer is in an earlier layer and may have finished anyway, it waits instead.
    """
    pacer = _Pacer(hardware)
    for layer in layers:
        pacer.run(layer.body, layer)


class _InFlight(NamedTuple):
    """An instruction whose writes may not have landed, if all since then followed it with no gap."""

    job: isa.Vector
    buffer: SSAValue | None
    layer: ops.Layer
    # The cycles that the later instructions take to issue.
    age: int = 0


class _Pacer:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        # The latest first.
        self.in_flight: list[_InFlight] = []

    def run(self, block: Block, layer: ops.Layer) -> None:
        for op in block.ops:
            if isinstance(op, ops.Vector):
                self._issue(op, layer)
            elif isinstance(op, ops.Rotate):
                dead = op.operands[0]
                self.in_flight = [
                    each._replace(buffer=None) if each.buffer is dead else each for each in self.in_flight
                ]
            elif isinstance(op, ops.Loop):
                # The second iteration is as close to an earlier one as any will be.
                for _ in range(min(op.record.count, 2)):
                    self.run(op.body, layer)

    def _issue(self, op: ops.Vector, layer: ops.Layer) -> None:
        job, written, reads = op.record, None, []
        for access, buffer in zip(job.accesses(), op.operands, strict=True):
            if access.writes:
                written = buffer
            elif not (job.from_zero and access.field == "source2"):
                reads.append((buffer, getattr(job, access.field)))
        delay, wait = job.delay, job.wait.vector
        for lag, earlier in enumerate(self.in_flight[:wait]):
            addresses = [address for buffer, address in reads if buffer is earlier.buffer]
            if addresses and (
                earlier.layer is not layer or any(each.terms for each in (earlier.job.output, *addresses))
            ):
                wait = lag
                break
            for address in addresses:
                lead = _lead(earlier.job.counts, earlier.job.output, job.counts, address, self.hardware.wide_bytes)
                delay = max(delay, latencies.VECTOR - earlier.age - lead)
        if (delay, wait) != (job.delay, job.wait.vector):
            op.record = job = replace(job, delay=delay, wait=job.wait._replace(vector=wait))
        cycles = job.issue_cycles(self.hardware.array)
        older = (each._replace(age=each.age + cycles) for each in self.in_flight[:wait])
        self.in_flight = [_InFlight(job, written, layer), *(each for each in older if each.age < latencies.VECTOR)]


@lru_cache(maxsize=4096)
def _lead(write_counts: tuple[int, ...], write: Address, read_counts: tuple[int, ...], read: Address, line: int) -> int:
    """The fewest steps that separate a write from a read of the same `line` bytes, if the reader follows at once."""
    latest: dict[int, int] = {}
    for steps_left, address in enumerate(_addresses(write_counts, write, backwards=True)):
        latest.setdefault(address // line, steps_left)
    reads = enumerate(_addresses(read_counts, read, backwards=False))
    return min(step + latest.get(address // line, latencies.VECTOR) for step, address in reads)


def _addresses(counts: tuple[int, ...], address: Address, *, backwards: bool) -> Iterable[int]:
    """The addresses of as many steps as the pipeline holds, from the first step or back from the last."""
    axes = [
        [index * stride for index in range(count)[:: -1 if backwards else 1][: latencies.VECTOR]]
        for count, stride in zip(counts, address.strides or (0,) * len(counts), strict=True)
    ]
    return (address.offset + sum(parts) for parts in islice(product(*reversed(axes)), latencies.VECTOR))
