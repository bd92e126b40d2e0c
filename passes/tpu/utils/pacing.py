"""Resolves the read-after-write hazards between vector instructions, which the unit neither forwards nor interlocks.

The unit runs in order and every result takes equally long, so there are no other hazards within it.
"""

import math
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
        job, buffers = (
            op.record,
            {each.field: buffer for each, buffer in zip(op.record.accesses(), op.operands, strict=True)},
        )
        # Partial sums that start from zero depend only on the instruction's own writes.
        sources = [number for number in job.reads if not (job.from_zero and number == 2)]
        delay, wait = job.delay, job.wait.vector
        for lag, earlier in enumerate(self.in_flight[:wait]):
            reads = [_reads(job, number) for number in sources if buffers[f"source{number}"] is earlier.buffer]
            writes = _Sweep(earlier.job.counts, earlier.job.output, _step_cycles(earlier.job))
            if reads and (earlier.layer is not layer or any(each.address.terms for each in (writes, *reads))):
                wait = lag
                break
            for each in reads:
                delay = max(delay, latencies.VECTOR - earlier.age - _lead(writes, each, self.hardware.wide_bytes))
        if (delay, wait) != (job.delay, job.wait.vector):
            op.record = job = replace(job, delay=delay, wait=job.wait._replace(vector=wait))
        cycles = self.hardware.issue_cycles(job)
        older = (each._replace(age=each.age + cycles) for each in self.in_flight[:wait])
        self.in_flight = [
            _InFlight(job, buffers.get("output"), layer),
            *(each for each in older if each.age < latencies.VECTOR),
        ]


class _Sweep(NamedTuple):
    """The accesses of one stream: at least `step_cycles` apart, and the first at least `start` cycles in."""

    counts: tuple[int, ...]
    address: Address
    step_cycles: int
    start: int = 0

    def addresses(self, *, backwards: bool = False) -> Iterable[int]:
        """The addresses of as many steps as the pipeline holds, from the first step or back from the last."""
        axes = [
            [index * stride for index in range(count)[:: -1 if backwards else 1][: latencies.VECTOR]]
            for count, stride in zip(self.counts, self.address.strides or (0,) * len(self.counts), strict=True)
        ]
        return (self.address.offset + sum(parts) for parts in islice(product(*reversed(axes)), latencies.VECTOR))


def _step_cycles(job: isa.Vector) -> int:
    return 1 + sum(read.alone and not read.held for read in job.reads.values())


def _reads(job: isa.Vector, number: int) -> _Sweep:
    """A source that is not alone is read in a step's last cycle, and beside a reduction only in a run's last step."""
    steps = math.prod(job.counts[: job.inner_axes]) if job.reduction and number else 1
    start = 0 if job.reads[number].alone else _step_cycles(job) + steps - 2
    return _Sweep(job.counts, getattr(job, f"source{number}"), _step_cycles(job), start)


@lru_cache(maxsize=4096)
def _lead(writes: _Sweep, reads: _Sweep, line: int) -> int:
    """The fewest cycles from a write's step to a read of the same `line` bytes, less one, with no gap between them."""
    latest: dict[int, int] = {}
    for steps_left, address in enumerate(writes.addresses(backwards=True)):
        latest.setdefault(address // line, steps_left * writes.step_cycles)
    return reads.start + min(
        step * reads.step_cycles + latest.get(address // line, latencies.VECTOR)
        for step, address in enumerate(reads.addresses())
    )
