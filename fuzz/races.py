"""Finds races on shared memory. The core's warps take turns in a fixed order, so a run can hide a missing barrier."""

from collections import defaultdict

import numpy as np

from accy.dialects.simt.binary import Launch
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Kind, Mode
from accy.dialects.simt.lanes import Known
from accy.dialects.simt.tracing import Step, Trace, Tracer
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array


def check_races(launch: Launch, hardware: Hardware) -> None:
    """Between two barriers of the first block, no thread may read a byte that another writes.

    Several may write one, since spare threads repeat the work of others.
    """
    recorder = _Recorder(launch, hardware)
    list(recorder.traces())
    for barriers, writes in recorder.writes.items():
        if reads := recorder.reads[barriers]:
            (written, writers), (read, readers) = (np.concatenate(each, axis=1) for each in (writes, reads))
            lowest, highest = np.full(launch.shared_bytes, launch.threads), np.full(launch.shared_bytes, -1)
            np.minimum.at(lowest, written, writers)
            np.maximum.at(highest, written, writers)
            if (raced := read[(highest[read] >= 0) & ((lowest[read] != readers) | (highest[read] != readers))]).size:
                raise CheckError(f"race: one thread reads byte {raced[0]} of shared memory while another writes it")


class _Recorder(Tracer):
    def __init__(self, launch: Launch, hardware: Hardware) -> None:
        super().__init__(launch, hardware, range(1), worst=False)
        # By the number of barriers before them: rows of bytes, and of the threads that touch them.
        self.reads: dict[int, list[Array]] = defaultdict(list)
        self.writes: dict[int, list[Array]] = defaultdict(list)

    def access_cost(self, trace: Trace, step: Step, base: Known | None) -> int:
        if step.uses_shared and base is not None:
            instruction, active = step.instruction, trace.mask & trace.members[:, None]
            starts = base.value * (1 if instruction.mode is Mode.ADDRESS else 4) + instruction.immediate
            touched = np.add.outer(np.broadcast_to(starts, active.shape)[active], np.arange(instruction.form.size))
            accesses = np.stack([touched.ravel(), np.flatnonzero(active).repeat(instruction.form.size)])
            (self.writes if step.kind is Kind.SHARED_STORE else self.reads)[trace.barriers].append(accesses)
        return super().access_cost(trace, step, base)
