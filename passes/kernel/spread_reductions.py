"""`kernel-spread-reductions`: block-wide reductions, for kernels with few results."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.kernel.compute import Combine, Compute, Schedule, Split
from accy.dialects.kernel.launch import WORD_BYTES
from accy.passes.rewrites import Rewrites
from accy.support.rounding import powers_of_two

fired = Rewrites("kernel-spread-reductions", "spread")


@dataclass(frozen=True)
class SpreadReductions(ModulePass):
    """Give each result of a `sum` or `max` a whole block, where a thread each would leave the device idle.

    The threads interleave along the reduced axis, and then combine their partial results through shared memory.
    """

    name = "kernel-spread-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for compute in op.ops:
            if isinstance(compute, Compute) and compute.record.combine in (Combine.SUM, Combine.MAX):
                record, device = compute.record, compute.device
                spread = powers_of_two(min(record.reduce[-1], device.threads, device.shared_bytes // WORD_BYTES))[-1]
                if not record.schedule and record.points < device.threads and spread >= device.lanes:
                    fired("spread")
                    compute.record = replace(record, schedule=Schedule((Split(),) * len(record.shape), spread))
