"""The fast path: runs many CTAs as one NumPy vector, for kernels whose only synchronisation is `bar.sync 0`."""

from collections.abc import Sequence

import numpy as np

from accy.backends.cuda.emulator.decoding import SHARED_BASE
from accy.backends.cuda.emulator.epochs import RaceCheckedMemory, stamp
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.hazards import shared_offsets
from accy.backends.cuda.emulator.lanes import PARKED, WARP, Continuation, Lanes, Mask, Values
from accy.backends.cuda.emulator.launch import Launch
from accy.backends.cuda.emulator.memory import random_bytes, round_up

# A vector this long hides Python's overhead and still fits the processor's cache.
MAX_LANES = 1 << 14
MAX_REGISTER_BYTES, MAX_SHARED_BYTES = 1 << 28, 1 << 22


def run_batches(launch: Launch) -> None:
    call = launch.call
    lanes = min(MAX_LANES, MAX_REGISTER_BYTES // (4 * len(launch.kernel.slots.widths) + 4))
    size = max(1, min(lanes // call.threads, MAX_SHARED_BYTES // (call.shared_bytes + 1)))
    for first in launch.random.permutation(range(0, call.blocks, size)):
        Batch(launch, np.arange(first, min(first + size, call.blocks))).run()


class Batch(Lanes):
    def __init__(self, launch: Launch, blocks: Values) -> None:
        kernel, call = launch.kernel, launch.call
        local, threads = np.divmod(np.arange(len(blocks) * call.threads), call.threads)
        super().__init__(kernel.entry, kernel.steps, blocks[local], threads, np.ones(len(threads), bool))
        self.launch = launch
        self.registers = launch.registers(self.blocks, threads)
        stride = round_up(call.shared_bytes, 16)
        self._shared = RaceCheckedMemory(
            random_bytes(launch.random, stride * len(blocks)), kernel.slots.smallest_store["shared"], "shared"
        )
        self._shared_starts = local * stride
        self._epochs = np.zeros(self.width, np.int64)
        self._stamps = stamp(self.blocks, 0, threads)
        self._at_barrier: dict[int, Mask] = {}

    def stamps(self) -> Values:
        return self.of_active(self._stamps)

    def _offsets(self, addresses: Values, size: int) -> Values:
        offsets: Values = shared_offsets(addresses, size, SHARED_BASE, self.launch.call.shared_bytes)
        offsets += self.of_active(self._shared_starts)
        return offsets

    def load_shared(self, addresses: Values, size: int) -> Values:
        return self._shared.load(self._offsets(addresses, size), size, self.stamps())

    def store_shared(self, addresses: Values, values: Values) -> None:
        self.side_effects += self._shared.store(self._offsets(addresses, values.itemsize), values, self.stamps())

    def synchronise(self) -> Sequence[Continuation] | None:
        if self.all_active:
            self._shared.all_ordered()
            self._next_epoch(self.live)
            return None
        self._at_barrier[self.pc] = self.active | self._at_barrier.get(self.pc, False)
        self._release()
        return [Continuation(self.active, PARKED)]

    def exited(self) -> None:
        if self._at_barrier:
            self._release()

    def _next_epoch(self, lanes: Mask) -> None:
        self._epochs += lanes
        self._stamps = stamp(self.blocks, self._epochs, self.threads)

    def _release(self) -> None:
        """Releases the CTAs whose live threads have all reached a barrier."""
        threads = self.launch.call.threads
        arrived = np.logical_or.reduce(list(self._at_barrier.values()))
        released = arrived > np.repeat((self.live > arrived).reshape(-1, threads).any(axis=1), threads)
        warp_starts = np.flatnonzero(self.threads % WARP == 0)
        warps_seen = np.zeros(len(warp_starts), bool)
        self._next_epoch(released)
        for pc, lanes in list(self._at_barrier.items()):
            going = lanes & released
            warps = np.logical_or.reduceat(going, warp_starts)
            if (split := warps & warps_seen).any():
                fault = Fault("divergence", "the threads of a warp are at different barriers")
                raise fault.at(self.location(pc, int(warp_starts[split.argmax()])))
            warps_seen |= warps
            if going.any():
                self.schedule(pc + 1, going)
            self._at_barrier[pc] = lanes > going
            if not self._at_barrier[pc].any():
                del self._at_barrier[pc]
