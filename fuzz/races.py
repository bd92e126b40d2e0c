"""Finds races on the SIMT core. Its warps take turns in a fixed order, so a run can hide one."""

from collections import defaultdict

import numpy as np

from accy.dialects.simt.binary import Launch
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Kind, Mode, Opcode
from accy.dialects.simt.lanes import KnownValue
from accy.dialects.simt.tracing import Decoded, Trace, Tracer
from accy.fuzz.writers import second_writer
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array


def check_races(launch: Launch, hardware: Hardware) -> None:
    _check_global_stores(launch, hardware)
    if launch.shared_bytes:
        _check_shared_memory(launch, hardware)


def _check_global_stores(launch: Launch, hardware: Hardware) -> None:
    """No two threads of a launch may store to the same byte, even the same value."""
    recorder = _Recorder(launch, hardware, launch.blocks, shared=False)
    list(recorder.traces())
    stores = [each for writes in recorder.writes.values() for each in writes]
    if stores and (clash := second_writer(*np.concatenate(stores, axis=1))):
        byte, first, second = clash
        raise CheckError(f"second writer: threads {first} and {second} both store byte {byte} of global memory")


def _check_shared_memory(launch: Launch, hardware: Hardware) -> None:
    """Between two barriers of the first block, no thread may read a byte that another writes.

    Several may write one, since spare threads repeat the work of others.
    """
    recorder = _Recorder(launch, hardware, 1, shared=True)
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
    """Records the first `blocks` blocks' accesses to shared memory, or their stores to global memory except spills."""

    def __init__(self, launch: Launch, hardware: Hardware, blocks: int, *, shared: bool) -> None:
        super().__init__(launch, hardware, range(blocks), worst=False)
        self.shared = shared
        # The accesses after each number of barriers: a row of byte addresses, and a row of the threads that touch them.
        self.reads: dict[int, list[Array]] = defaultdict(list)
        self.writes: dict[int, list[Array]] = defaultdict(list)

    def access_cost(self, trace: Trace, step: Decoded, base: KnownValue | None) -> int:
        is_global_store = step.kind is Kind.STORE and step.instruction.opcode is not Opcode.SPILL
        if (step.uses_shared if self.shared else is_global_store) and base is not None:
            instruction, active = step.instruction, trace.mask & trace.warps[:, None]
            starts = base.value * (1 if instruction.mode is Mode.ADDRESS else 4) + instruction.immediate
            touched = np.add.outer(np.broadcast_to(starts, active.shape)[active], np.arange(instruction.form.size))
            accesses = np.stack([touched.ravel(), self.threads[active].repeat(instruction.form.size)])
            is_store = is_global_store or step.kind is Kind.SHARED_STORE
            (self.writes if is_store else self.reads)[trace.barriers].append(accesses)
        return super().access_cost(trace, step, base)
