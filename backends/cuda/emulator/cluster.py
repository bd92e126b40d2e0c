"""The concurrent path: runs one cluster, interleaving its warpgroups in a seeded order.

A bulk load completes only when no thread can run, and then only one does, so that each is as late as it can be.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from accy.backends.cuda.emulator.clocks import Agents
from accy.backends.cuda.emulator.decoding import SHARED_BASE
from accy.backends.cuda.emulator.epochs import stamp
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.hazards import Accessors, SharedMemory, out_of_bounds, shared_offsets
from accy.backends.cuda.emulator.lanes import WARP, WARPGROUP, Lanes, Mask, Values
from accy.backends.cuda.emulator.launch import RANK_SHIFT, Launch
from accy.backends.cuda.emulator.mbarrier_state import Mbarrier
from accy.backends.cuda.emulator.memory import random_bytes, round_up
from accy.backends.cuda.emulator.tensor_core import TensorCore
from accy.support.diagnostics import CheckError

LANES = np.arange(WARPGROUP)
WARP_OF = LANES // WARP


def run_clusters(launch: Launch) -> None:
    for index in launch.random.permutation(launch.call.blocks // launch.call.cluster):
        Cluster(launch, int(index)).run()


@dataclass
class BarrierPhase:
    """One use of a barrier. It waits for `expected` threads, or for all live threads if that is None."""

    clock: Values
    expected: int | None = None
    arrived: int = 0
    complete: bool = False


class Cluster:
    def __init__(self, launch: Launch, index: int) -> None:
        self.launch, size = launch, launch.call.cluster
        self.agents = Agents(size, round_up(launch.call.threads, WARPGROUP))
        self.blocks = [Block(self, index * size + rank, rank) for rank in range(size)]
        self.groups = [group for block in self.blocks for group in block.groups]
        self.loads_in_flight: list[Callable[[], None]] = []
        self.barrier_phases: list[BarrierPhase] = []

    def run(self) -> None:
        random, loads = Random(int(self.launch.random.integers(1 << 62))), self.loads_in_flight
        while True:
            if runnable := [group for group in self.groups if group.wake()]:
                random.choice(runnable).run()
            elif loads:
                loads.pop(random.randrange(len(loads)))()
            elif blocked := [wait for group in self.groups for wait in group.blocked()]:
                raise CheckError("deadlock: no thread can go on" + "".join(f"\n  in {wait}" for wait in blocked))
            else:
                return

    def update_barriers(self) -> None:
        """Completes the phases of the cluster barrier at which all live threads have arrived."""
        arrivals = min(
            int(group.cluster_arrivals[group.live].min(initial=len(self.barrier_phases))) for group in self.groups
        )
        for phase in self.barrier_phases[:arrivals]:
            phase.complete = True

    def block(self, rank: int) -> "Block":
        if rank >= len(self.blocks):
            raise Fault("out of bounds", f"the cluster has no block of rank {rank}")
        if self.blocks[rank].has_exited:
            raise Fault("early exit", f"block {self.blocks[rank].index}, whose shared memory this reaches, has exited")
        return self.blocks[rank]


class Block:
    def __init__(self, cluster: Cluster, index: int, rank: int) -> None:
        launch, agents = cluster.launch, cluster.agents
        self.cluster, self.index, self.rank, self.size = cluster, index, rank, launch.call.shared_bytes
        self.base = rank << RANK_SHIFT | SHARED_BASE
        lanes = round_up(launch.call.threads, WARPGROUP)
        self.first_thread = rank * lanes
        data = random_bytes(launch.random, round_up(self.size + 1, 128))
        self.shared = SharedMemory(data, launch.kernel.slots.smallest_store["shared"], agents, self.first_thread, lanes)
        self.mbarriers: dict[int, Mbarrier] = {}
        self.barrier_phases: dict[int, BarrierPhase] = {}
        self.epoch = self.register_pool = 0
        self.has_exited = False
        # The time at which each thread of another CTA last arrived at one of this CTA's mbarriers.
        self.remote_arrival_time = np.zeros(agents.threads, np.int32)
        self.groups = [Warpgroup(self, number) for number in range(lanes // WARPGROUP)]

    def offset(self, address: int, size: int, alignment: int) -> int:
        offset = address - self.base
        if not 0 <= offset <= self.size - size:
            raise out_of_bounds(offset, size, self.size)
        if address % alignment:
            raise Fault("misaligned", f"the shared address {address:#x} is no multiple of {alignment}")
        return offset

    def update_barriers(self) -> None:
        """Completes the CTA's named barriers that have all their arrivals, which are counted in whole warps."""
        live = WARP * sum(len(group.warps_of(group.live)) for group in self.groups)
        for barrier, phase in list(self.barrier_phases.items()):
            if phase.arrived >= (phase.expected or live):
                phase.complete = True
                self.epoch += phase.arrived >= live
                del self.barrier_phases[barrier]

    def retire(self) -> None:
        self.has_exited = True
        clock = np.max([group.clocks for group in self.groups], axis=(0, 1))
        self.shared.check_idle(clock)
        if (clock[: len(self.remote_arrival_time)] < self.remote_arrival_time).any():
            raise Fault("early exit", "the block may exit before another block's arrival at one of its mbarriers")


class Warpgroup(Lanes):
    def __init__(self, block: Block, number: int) -> None:
        self.block, self.cluster, self.launch, self.number = block, block.cluster, block.cluster.launch, number
        kernel, agents, threads = self.launch.kernel, self.cluster.agents, number * WARPGROUP + LANES
        blocks = np.full(WARPGROUP, block.index)
        super().__init__(kernel.entry, kernel.steps, blocks, threads, threads < self.launch.call.threads)
        self.registers = self.launch.registers(blocks, threads)
        self.thread_agents = block.first_thread + threads
        self.clocks = np.zeros((WARPGROUP // WARP, agents.count), np.int32)
        self.time = 1
        # The mbarriers whose initialisation has been fenced, which even a relaxed cluster arrival publishes.
        self.fenced_mbarriers = agents.clock()
        self.cluster_arrivals, self.cluster_waits = np.zeros(WARPGROUP, int), np.zeros(WARPGROUP, int)
        self.register_limits = np.full(WARPGROUP // WARP, kernel.registers_per_thread())
        self.tensor_core = TensorCore()
        # By lane: how many bulk stores it has issued, and how many it had issued at each commit.
        self.stores: dict[int, int] = {}
        self.store_groups: dict[int, list[int]] = {}

    def active_lanes(self) -> Values:
        return LANES if self.count == WARPGROUP else self.active.nonzero()[0]

    @staticmethod
    def warps_of(lanes: Mask) -> list[int]:
        flags = lanes.tobytes()
        return [warp for warp in range(WARPGROUP // WARP) if 1 in flags[warp * WARP : (warp + 1) * WARP]]

    def tick(self) -> int:
        """Advances time. The result covers the threads' past accesses and none of their future ones."""
        self.time += 1
        return self.time - 1

    def order_warps(self) -> None:
        """Orders each active lane's past accesses before the future accesses of the rest of its warp."""
        self.clocks[self.of_active(WARP_OF), self.of_active(self.thread_agents)] = self.tick()

    def release(self, into: Values, lanes: Mask) -> None:
        for warp in self.warps_of(lanes):
            np.maximum(into, self.clocks[warp], out=into)
        into[self.thread_agents[lanes]] = self.tick()

    def acquire(self, clock: Values, lanes: Mask) -> None:
        for warp in self.warps_of(lanes):
            np.maximum(self.clocks[warp], clock, out=self.clocks[warp])

    def stamps(self) -> Values:
        return self.of_active(stamp(self.blocks, self.block.epoch, self.threads))

    def _accessors(self, among: Values | None) -> Accessors:
        lanes = (self.active_lanes() if among is None else self.active_lanes()[among])[:, None]
        return Accessors(self.clocks, lanes >> 5, self.thread_agents[lanes], self.time)

    def load_shared(self, addresses: Values, size: int, among: Values | None = None) -> Values:
        """Loads from shared memory. If only some active lanes supply addresses, `among` says which."""
        offsets = shared_offsets(addresses, size, self.block.base, self.block.size)
        return self.block.shared.load(offsets, size, self._accessors(among))

    def store_shared(self, addresses: Values, values: Values, among: Values | None = None) -> None:
        offsets = shared_offsets(addresses, values.itemsize, self.block.base, self.block.size)
        self.side_effects += self.block.shared.store(offsets, values, self._accessors(among))

    def exited(self) -> None:
        self.block.update_barriers()
        self.cluster.update_barriers()
        if not any(group.live.any() for group in self.block.groups):
            self.block.retire()
