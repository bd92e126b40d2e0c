"""The blocks of one cluster, whose warpgroups take turns in a seeded order.

A bulk load lands only when no thread can run, and then just one does, so that each is as late as it can be.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from accy.backends.cuda.emulator.clocks import Agents
from accy.backends.cuda.emulator.decoding import SHARED_BASE
from accy.backends.cuda.emulator.epochs import stamp
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.hazards import Accessors, SharedMemory, outside, shared_offsets
from accy.backends.cuda.emulator.lanes import WARP, WARPGROUP, Lanes, Mask, Values
from accy.backends.cuda.emulator.launch import RANK_SHIFT, Launch
from accy.backends.cuda.emulator.memory import garbage, rounded_up
from accy.backends.cuda.emulator.phases import Mbarrier
from accy.backends.cuda.emulator.tensor_core import TensorCore
from accy.support.diagnostics import CheckError

LANES = np.arange(WARPGROUP)
WARP_OF = LANES // WARP


def run_clusters(launch: Launch) -> None:
    for index in launch.random.permutation(launch.call.blocks // launch.call.cluster):
        Cluster(launch, int(index)).run()


@dataclass
class Meeting:
    """One use of a barrier, by all live threads unless it expects a number."""

    clock: Values
    expected: int | None = None
    arrived: int = 0
    over: bool = False


class Cluster:
    def __init__(self, launch: Launch, index: int) -> None:
        self.launch, size = launch, launch.call.cluster
        self.agents = Agents(size, rounded_up(launch.call.threads, WARPGROUP))
        self.blocks = [Block(self, index * size + rank, rank) for rank in range(size)]
        self.groups = [group for block in self.blocks for group in block.groups]
        self.loads_in_flight: list[Callable[[], None]] = []
        self.meetings: list[Meeting] = []

    def run(self) -> None:
        random, loads = Random(int(self.launch.random.integers(1 << 62))), self.loads_in_flight
        while True:
            if runnable := [group for group in self.groups if group.wake()]:
                random.choice(runnable).run()
            elif loads:
                loads.pop(random.randrange(len(loads)))()
            elif stuck := [wait for group in self.groups for wait in group.stuck()]:
                raise CheckError("deadlock: no thread can go on" + "".join(f"\n  in {wait}" for wait in stuck))
            else:
                return

    def settle(self) -> None:
        """Ends the meetings at the cluster's barrier that all live threads have come to."""
        arrivals = min(int(group.cluster_arrivals[group.live].min(initial=len(self.meetings))) for group in self.groups)
        for meeting in self.meetings[:arrivals]:
            meeting.over = True

    def block(self, rank: int) -> "Block":
        if rank >= len(self.blocks):
            raise Fault("out of bounds", f"the cluster has no block of rank {rank}")
        if self.blocks[rank].gone:
            raise Fault("early exit", f"block {self.blocks[rank].index}, whose shared memory this reaches, has exited")
        return self.blocks[rank]


class Block:
    def __init__(self, cluster: Cluster, index: int, rank: int) -> None:
        launch, agents = cluster.launch, cluster.agents
        self.cluster, self.index, self.rank, self.size = cluster, index, rank, launch.call.shared_bytes
        self.base = rank << RANK_SHIFT | SHARED_BASE
        lanes = rounded_up(launch.call.threads, WARPGROUP)
        self.first_thread = rank * lanes
        data = garbage(launch.random, rounded_up(self.size + 1, 128))
        self.shared = SharedMemory(data, launch.kernel.slots.smallest_store["shared"], agents, self.first_thread, lanes)
        self.mbarriers: dict[int, Mbarrier] = {}
        self.meetings: dict[int, Meeting] = {}
        self.epoch = self.spare_registers = 0
        self.gone = False
        # When each thread of another block last arrived at an mbarrier here.
        self.visited_at = np.zeros(agents.threads, np.int32)
        self.groups = [Warpgroup(self, number) for number in range(lanes // WARPGROUP)]

    def offset(self, address: int, size: int, alignment: int) -> int:
        offset = address - self.base
        if not 0 <= offset <= self.size - size:
            raise outside(offset, size, self.size)
        if address % alignment:
            raise Fault("misaligned", f"the shared address {address:#x} is no multiple of {alignment}")
        return offset

    def settle(self) -> None:
        """Ends the meetings at the block's barriers that are complete. They count whole warps."""
        live = WARP * sum(len(group.warps_of(group.live)) for group in self.groups)
        for barrier, meeting in list(self.meetings.items()):
            if meeting.arrived >= (meeting.expected or live):
                meeting.over = True
                self.epoch += meeting.arrived >= live
                del self.meetings[barrier]

    def retire(self) -> None:
        self.gone = True
        clock = np.max([group.clocks for group in self.groups], axis=(0, 1))
        self.shared.check_idle(clock)
        if (clock[: len(self.visited_at)] < self.visited_at).any():
            raise Fault("early exit", "the block may exit before another block's arrival at one of its mbarriers")


class Warpgroup(Lanes):
    def __init__(self, block: Block, number: int) -> None:
        self.block, self.cluster, self.launch, self.number = block, block.cluster, block.cluster.launch, number
        kernel, agents, threads = self.launch.kernel, self.cluster.agents, number * WARPGROUP + LANES
        blocks = np.full(WARPGROUP, block.index)
        super().__init__(kernel.entry, kernel.steps, blocks, threads, threads < self.launch.call.threads)
        self.registers = self.launch.registers(blocks, threads)
        self.as_agents = block.first_thread + threads
        self.clocks = np.zeros((WARPGROUP // WARP, agents.count), np.int32)
        self.time = 1
        # The mbarriers whose initialisation has been fenced, which even a relaxed arrival makes known.
        self.fenced_mbarriers = agents.clock()
        self.cluster_arrivals, self.cluster_waits = np.zeros(WARPGROUP, int), np.zeros(WARPGROUP, int)
        self.register_limits = np.full(WARPGROUP // WARP, kernel.registers_per_thread())
        self.tensor_core = TensorCore()
        # For each lane that has issued bulk stores: how many, and how many it had at each commit.
        self.stores: dict[int, int] = {}
        self.store_groups: dict[int, list[int]] = {}

    def active_lanes(self) -> Values:
        return LANES if self.count == WARPGROUP else self.active.nonzero()[0]

    @staticmethod
    def warps_of(lanes: Mask) -> list[int]:
        flags = lanes.tobytes()
        return [warp for warp in range(WARPGROUP // WARP) if 1 in flags[warp * WARP : (warp + 1) * WARP]]

    def tick(self) -> int:
        """A time that covers what the threads have done, and nothing that they will do."""
        self.time += 1
        return self.time - 1

    def order_warps(self) -> None:
        """What each active lane has done comes before what the others of its warp do next."""
        self.clocks[self.pick(WARP_OF), self.pick(self.as_agents)] = self.tick()

    def release(self, into: Values, lanes: Mask) -> None:
        for warp in self.warps_of(lanes):
            np.maximum(into, self.clocks[warp], out=into)
        into[self.as_agents[lanes]] = self.tick()

    def acquire(self, clock: Values, lanes: Mask) -> None:
        for warp in self.warps_of(lanes):
            np.maximum(self.clocks[warp], clock, out=self.clocks[warp])

    def stamps(self) -> Values:
        return self.pick(stamp(self.blocks, self.block.epoch, self.threads))

    def _accessors(self, among: Values | None) -> Accessors:
        lanes = (self.active_lanes() if among is None else self.active_lanes()[among])[:, None]
        return Accessors(self.clocks, lanes >> 5, self.as_agents[lanes], self.time)

    def load_shared(self, addresses: Values, size: int, among: Values | None = None) -> Values:
        """`among` says which of the active lanes the addresses are from, if not from all."""
        offsets = shared_offsets(addresses, size, self.block.base, self.block.size)
        return self.block.shared.load(offsets, size, self._accessors(among))

    def store_shared(self, addresses: Values, values: Values, among: Values | None = None) -> None:
        offsets = shared_offsets(addresses, values.itemsize, self.block.base, self.block.size)
        self.effects += self.block.shared.store(offsets, values, self._accessors(among))

    def exited(self) -> None:
        self.block.settle()
        self.cluster.settle()
        if not any(group.live.any() for group in self.block.groups):
            self.block.retire()
