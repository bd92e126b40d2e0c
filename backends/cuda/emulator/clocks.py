"""Vector clocks, which track the happens-before relation within one cluster.

Each warp has a clock: for each agent, the time up to which that agent's accesses happen before it. The agents are:

- each thread, whose time is that of its warpgroup;
- each thread again, for its accesses that have since passed a proxy fence;
- each warp's tensor core, whose time counts wgmma operations;
- each mbarrier, whose time counts its initialisation and its phases;
- each thread that issues bulk stores, whose time counts those.
"""

from collections.abc import Hashable

import numpy as np

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import WARP, Values

# The completion time of an operation that is still in flight.
NEVER = np.iinfo(np.int32).max
NAMED_PER_BLOCK = 256


class Agents:
    """Assigns each agent its index in a vector clock."""

    def __init__(self, blocks: int, lanes_per_block: int) -> None:
        self.threads = blocks * lanes_per_block
        self.first_fenced, self.first_tensor_core = self.threads, 2 * self.threads
        self.first_named = self.first_tensor_core + self.threads // WARP
        self.count = self.first_named + blocks * NAMED_PER_BLOCK
        self._named: dict[Hashable, int] = {}

    def named(self, name: Hashable) -> int:
        """The index of an agent that is allocated on demand: an mbarrier, or a thread's bulk stores."""
        agent = self._named.setdefault(name, self.first_named + len(self._named))
        if agent >= self.count:
            raise Fault("unsupported", f"more than {NAMED_PER_BLOCK} mbarriers and storing threads in a block")
        return agent

    def clock(self) -> Values:
        return np.zeros(self.count, np.int32)
