"""One CTA's shared memory, which checks with vector clocks that conflicting accesses are ordered.

Asynchronous accesses are tracked in units of 16 bytes, and those of threads in cells as large as the smallest store.
"""

from typing import NamedTuple

import numpy as np

from accy.backends.cuda.emulator.clocks import NEVER, Agents
from accy.backends.cuda.emulator.epochs import cells_of, chunk
from accy.backends.cuda.emulator.faults import Fault, check_aligned, forbid
from accy.backends.cuda.emulator.lanes import WARP, WARPGROUP, Values
from accy.backends.cuda.machine import Bytes

UNIT = 16
EARLY_READ = "read before completion"
NOT_WAITED = "shared memory that a bulk load writes, and no mbarrier wait has shown that load to be over"
WGMMA_READS = "this overwrites shared memory that a wgmma may still be reading"
STORE_READS = "this overwrites shared memory that a bulk store may still be reading"


def shared_offsets(addresses: Values, size: int, base: int, limit: int) -> Values:
    check_aligned(addresses, size)
    offsets = addresses - np.uint32(base)
    if int(offsets.max()) + size > limit:
        lane = int(offsets.argmax())
        raise out_of_bounds(int(addresses[lane]) - base, size, limit, lane)
    return offsets.astype(np.int64)


def out_of_bounds(offset: int, size: int, limit: int, lane: int = 0) -> Fault:
    return Fault("out of bounds", f"{size} bytes at {offset} in the block's {limit} bytes of shared memory", lane)


class Accessors(NamedTuple):
    """Threads of one warpgroup. `warps` and `threads` are columns, with a row for each access."""

    # The vector clock of each warp of the warpgroup.
    clocks: Values
    warps: Values
    # The threads' agent indices.
    threads: Values
    time: int

    def races_with(self, agents: Values, times: Values) -> Values:
        """Which of these earlier accesses by other agents do not happen before the accessors."""
        unordered: Values = (self.clocks[self.warps, agents] < times) & (agents != self.threads)
        return unordered


class SharedMemory:
    def __init__(self, data: Bytes, granularity: int, agents: Agents, first_thread: int, lanes: int) -> None:
        self.data, self.units, self._granularity, self._agents = data, data.view(chunk(UNIT)), granularity, agents
        self._first_thread = first_thread
        units, cells = len(self.units), len(data) // granularity
        self._cores = (
            agents.first_tensor_core + np.arange(first_thread, first_thread + lanes, WARP).reshape(-1, 4) // WARP
        )
        # Each pair is an agent and a time.
        self._loader, self._loaded_at = np.zeros(units, np.intp), np.zeros(units, np.int32)
        self._storer, self._stored_at = np.zeros(units, np.intp), np.zeros(units, np.int32)
        self._writer, self._written_at = np.zeros(cells, np.int16), np.zeros(cells, np.int32)
        self._reader = np.zeros((lanes // WARP, cells), np.int16)
        self._read_at = np.zeros((lanes // WARP, cells), np.int32)
        self._multiplied_at = np.zeros((lanes // WARPGROUP, units), np.int32)
        # The units that threads have accessed since a bulk load last wrote them. Other units need no check by cell.
        self._written, self._read = np.zeros(units, bool), np.zeros(units, bool)
        self.in_mbarrier = np.zeros(len(data), bool)

    def load(self, offsets: Values, size: int, who: Accessors) -> Values:
        units, cells = offsets[:, None] >> 4, cells_of(offsets, size, self._granularity)
        forbid(who.races_with(self._loader[units], self._loaded_at[units]), EARLY_READ, f"this reads {NOT_WAITED}")
        if np.count_nonzero(self._written[units]):
            unordered = who.races_with(self._writer[cells], self._written_at[cells])
            forbid(unordered, "race", "this reads shared memory that another thread writes, with no barrier between")
        warps = (who.threads - self._first_thread) >> 5
        self._reader[warps, cells], self._read_at[warps, cells], self._read[units] = (who.threads, who.time, True)
        return self.data.view(chunk(size)).take(offsets // size)

    def store(self, offsets: Values, values: Values, who: Accessors) -> bool:
        """Stores the values, and returns True if memory changed."""
        units, cells = offsets[:, None] >> 4, cells_of(offsets, values.itemsize, self._granularity)
        granules = self.data.view(chunk(self._granularity))
        values = values.view(granules.dtype).reshape(cells.shape)
        forbid(self.in_mbarrier[cells * self._granularity], "race", "this overwrites an mbarrier")
        forbid(who.races_with(self._loader[units], self._loaded_at[units]), "race", f"this writes {NOT_WAITED}")
        forbid(who.races_with(self._storer[units], self._stored_at[units]), "race", STORE_READS)
        if np.count_nonzero(multiplied_at := self._multiplied_at[:, units[:, 0]]):
            forbid(who.clocks[:, self._cores].min(axis=2)[who.warps[:, 0]] < multiplied_at.T, "race", WGMMA_READS)
        if np.count_nonzero(self._read[units]):
            unordered = who.races_with(self._reader[:, cells], self._read_at[:, cells]).swapaxes(0, 1)
            forbid(unordered, "race", "this writes shared memory that another thread reads, with no barrier between")
        changed = granules[cells] != values
        granules[cells] = values
        unordered = (who.races_with(self._writer[cells], self._written_at[cells]) & changed) | (
            granules[cells] != values
        )
        forbid(
            unordered, "race", "threads write different values to one address in shared memory, with no barrier between"
        )
        self._writer[cells], self._written_at[cells], self._written[units] = who.threads, who.time, True
        return bool(np.count_nonzero(changed))

    def read_for_wgmma(self, units: Values, clock: Values, warpgroup: int, time: int) -> Values:
        """Reads a `wgmma` operand. `clock` is the minimum of the four warps' clocks."""
        self._check_async_read(units, clock, None)
        self._multiplied_at[warpgroup][units] = time
        return self.units.take(units)

    def read_for_store(self, units: Values, clock: Values, thread: int, agent: int, time: int) -> Values:
        self._check_async_read(units, clock, thread)
        self._storer[units], self._stored_at[units] = agent, time
        return self.units.take(units)

    def begin_load(self, units: Values | slice, clock: Values, thread: int, mbarrier: int) -> None:
        if np.count_nonzero(self.in_mbarrier.view(np.uint64).reshape(-1, 2)[units]):
            raise Fault("race", "this overwrites an mbarrier")
        if (self._multiplied_at[:, units].max(axis=1) > clock[self._cores].min(axis=1)).any():
            raise Fault("race", WGMMA_READS)
        if np.count_nonzero(clock.take(self._loader[units]) < self._loaded_at[units]):
            raise Fault("race", f"this writes {NOT_WAITED}")
        if np.count_nonzero(clock.take(self._storer[units]) < self._stored_at[units]):
            raise Fault("race", STORE_READS)
        if np.count_nonzero(self._read[units]):
            readers, times = self._by_unit(self._reader, units), self._by_unit(self._read_at, units)
            if np.count_nonzero((clock.take(readers) < times) & (readers != thread)):
                raise Fault("race", "this overwrites shared memory that a thread may still be reading")
        self._check_writers(units, clock, thread)
        self._read[units] = self._written[units] = False
        self._loader[units], self._loaded_at[units] = mbarrier, NEVER

    def end_load(self, units: Values | slice, time: int) -> None:
        self._loaded_at[units] = time

    def check_idle(self, clock: Values) -> None:
        """Checks that no asynchronous access outlives the CTA.

        `clock` is the maximum of its threads' clocks at exit.
        """
        if (clock[self._loader] < self._loaded_at).any():
            raise Fault("early exit", "the block exits without having waited for a bulk load into its shared memory")
        if (clock[self._storer] < self._stored_at).any():
            raise Fault("early exit", "the block exits while a bulk store may still be reading its shared memory")
        if (self._multiplied_at.max(axis=1, initial=0) > clock[self._cores].min(axis=1)).any():
            raise Fault("early exit", "the block exits without having waited for a wgmma")

    def _by_unit(self, table: Values, units: Values | slice) -> Values:
        return table.reshape(*table.shape[:-1], -1, UNIT // self._granularity)[..., units, :]

    def _check_async_read(self, units: Values, clock: Values, thread: int | None) -> None:
        if np.count_nonzero(clock.take(self._loader.take(units)) < self._loaded_at.take(units)):
            raise Fault(EARLY_READ, f"this reads {NOT_WAITED}")
        self._check_writers(units, clock, thread)

    def _check_writers(self, units: Values | slice, clock: Values, thread: int | None) -> None:
        if not np.count_nonzero(self._written[units]):
            return
        writers, times = self._by_unit(self._writer, units), self._by_unit(self._written_at, units)
        if np.count_nonzero((clock.take(writers) < times) & (writers != thread)):
            raise Fault("race", "another thread writes this shared memory, with no barrier between")
        if np.count_nonzero(clock[self._agents.first_fenced :].take(writers) < times):
            raise Fault("missing proxy fence", "a thread wrote this shared memory, with no fence.proxy.async since")
