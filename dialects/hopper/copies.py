"""Copies that run beside the threads, and the ways to wait for them and for each other.

A barrier or a tile is named by two operands: what holds it, and its index there, in barriers or in bytes.
"""

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.ir import Attribute

from accy.dialects.hopper.launch import BARRIERS, MAP, TILES, Count, Inner, TensorMap
from accy.dialects.kernel.launch import INDEX
from accy.dialects.records import Empty
from accy.dialects.tiny.base import require

BARRIER = BARRIERS, INDEX
# Of a barrier's arrivals, and of the bytes that it waits for.
LARGEST_COUNT = (1 << 20) - 1


class Counted(Inner[Count]):
    record_type = Count
    takes = BARRIER

    def check(self) -> None:
        super().check()
        require(0 < self.record.count <= LARGEST_COUNT, f"needs a count of 1 to {LARGEST_COUNT:,}")


class InitBarrier(Counted):
    """Each phase ends after `count` arrivals, and once the bytes that are expected have come."""

    name = "hopper.init_barrier"


class Expect(Counted):
    """Arrives, and makes the phase wait for `count` bytes."""

    name = "hopper.expect"


class Arrive(Inner[Empty]):
    name = "hopper.arrive"
    takes = BARRIER


class ArriveAt(Inner[Empty]):
    """At the barrier of the block that has the last operand for its rank."""

    name = "hopper.arrive_at"
    takes = (*BARRIER, INDEX)


class Wait(Inner[Empty]):
    """For the end of the phase that has the last operand for its parity. A new barrier has just ended an odd one."""

    name = "hopper.wait"
    takes = (*BARRIER, INDEX)


class Copy(Inner[Empty]):
    """It takes a map first, and the coordinates of the box's corner last."""

    @property
    def rank(self) -> int:
        declaration = self.operands[0].owner if self.operands else None
        return len(declaration.record.shape) if isinstance(declaration, TensorMap) else 0

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return (*self.takes, *[INDEX] * self.rank)


class Load(Copy):
    """A box into a tile, with zeros for what is outside the tensor. The barrier counts all of the box's bytes."""

    name = "hopper.load"
    takes = (MAP, TILES, INDEX, *BARRIER)


class Multicast(Copy):
    """A load for each block whose rank is a bit of a mask. Each gets it in its own tile, at its own barrier."""

    name = "hopper.multicast"
    takes = (*Load.takes, INDEX)


class Store(Copy):
    """A tile into a box, less what is outside the tensor."""

    name = "hopper.store"
    takes = (MAP, TILES, INDEX)


class Queue(Enum):
    MMA = auto()
    # One of these counts as done once it has read its tile.
    STORE = auto()


@dataclass(frozen=True)
class Groups:
    of: Queue


class Commit(Inner[Groups]):
    """Makes a group of what was started since the last."""

    name = "hopper.commit"
    record_type = Groups
    operand_count = 0


@dataclass(frozen=True)
class Backlog:
    of: Queue
    leave: int = 0


class Drain(Inner[Backlog]):
    """Waits for all groups but the last `leave`."""

    name = "hopper.drain"
    record_type = Backlog
    operand_count = 0

    def check(self) -> None:
        super().check()
        require(0 <= self.record.leave < 8, "can leave 0 to 7 groups")


class Hazard(Enum):
    # New barriers, before other blocks use them.
    BARRIERS = auto()
    # The thread's accesses to shared memory, before the copy engine's.
    SHARED = auto()
    # Its accesses to registers, before those of `hopper.mma`.
    REGISTERS = auto()


@dataclass(frozen=True)
class Ordered:
    of: Hazard


class Fence(Inner[Ordered]):
    name = "hopper.fence"
    record_type = Ordered
    operand_count = 0


class SyncCluster(Inner[Empty]):
    name = "hopper.sync_cluster"
    operand_count = 0


class SyncWarpgroup(Inner[Empty]):
    """At a named barrier of its own, from 1 to 15."""

    name = "hopper.sync_warpgroup"
    takes = (INDEX,)
