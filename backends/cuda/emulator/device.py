"""The emulator's implementation of `Machine`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from accy.backends.cuda.emulator.batch import run_batches
from accy.backends.cuda.emulator.cluster import run_clusters
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.launch import Kernel, Launch, check_limits
from accy.backends.cuda.emulator.memory import Heap
from accy.backends.cuda.emulator.program import Module
from accy.backends.cuda.machine import Bytes, Call

# The emulated GPU is so small that a persistent kernel loops even over a small problem.
MULTIPROCESSORS, MIN_CLUSTERS = 4, 2


@contextmanager
def _reported(location: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise fault.at(location) from None


class Emulator:
    """Runs PTX. `seed` decides the contents of uninitialised memory, and the order of all unordered events."""

    def __init__(self, seed: int = 0, sm: int = 90) -> None:
        self.name, self.sm = f"PTX emulator (sm_{sm})", sm
        self._random = np.random.default_rng(seed)
        self._heap = Heap(self._random)

    def require_usable(self) -> None:
        """A forked process has its own copy of the emulator, which works."""

    def allocate(self, size: int) -> int:
        return self._heap.allocate(size)

    def free(self, address: int) -> None:
        with _reported("a call of free"):
            self._heap.free(address)

    def write(self, address: int, data: Bytes) -> None:
        with _reported("a write by the host"):
            self._heap.exactly(address, data.size)[:] = data.ravel()

    def read(self, address: int, size: int) -> Bytes:
        with _reported("a read by the host"):
            return self._heap.exactly(address, size).copy()

    def load(self, ptx: str) -> Module:
        return Module(ptx, self.sm)

    def resident_clusters(self, module: Module, call: Call) -> int:
        self._kernel(module, call)
        return max(MIN_CLUSTERS, MULTIPROCESSORS // call.cluster)

    def run(self, module: Module, calls: Sequence[Call]) -> list[float] | None:
        for call in calls:
            kernel = self._kernel(module, call)
            with _reported(f"the launch of {call.entry}"):
                launch = Launch(kernel, call, self._heap, self._random)
            with np.errstate(all="ignore"):
                (run_clusters if kernel.slots.concurrent or call.cluster > 1 else run_batches)(launch)
        return None

    def _kernel(self, module: Module, call: Call) -> Kernel:
        with _reported(f"the launch of {call.entry}"):
            if call.entry not in module.kernels:
                raise Fault("bad launch", "the module has no such entry")
            check_limits(module.kernels[call.entry], call, self.sm)
        return module.kernels[call.entry]
