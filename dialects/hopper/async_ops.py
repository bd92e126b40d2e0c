"""TMA copies, and synchronisation: mbarriers, async groups, fences, and warpgroup and cluster barriers.

An mbarrier is two operands: its array and its index. A shared-memory tile is its buffer and a byte offset.
"""

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.ir import Attribute

from accy.dialects.hopper.launch import MBARRIERS, SMEM, TENSOR_MAP, Count, DeviceOp, TensorMap
from accy.dialects.kernel.launch import INDEX
from accy.dialects.records import Empty
from accy.dialects.tiny.base import require

BARRIER = MBARRIERS, INDEX
# The limit on an mbarrier's arrival count and on its tx-count.
MAX_BARRIER_COUNT = (1 << 20) - 1


class CountedBarrierOp(DeviceOp[Count]):
    record_type = Count
    operand_kinds = BARRIER

    def check(self) -> None:
        super().check()
        require(0 < self.record.count <= MAX_BARRIER_COUNT, f"needs a count of 1 to {MAX_BARRIER_COUNT:,}")


class InitBarrier(CountedBarrierOp):
    """`mbarrier.init`: each phase completes after `count` arrivals, once all expected bytes have landed."""

    name = "hopper.init_barrier"


class ArriveExpectTx(CountedBarrierOp):
    """`mbarrier.arrive.expect_tx`: arrives, and makes the current phase also wait for `count` bytes."""

    name = "hopper.arrive_expect_tx"


class Arrive(DeviceOp[Empty]):
    name = "hopper.arrive"
    operand_kinds = BARRIER


class ArriveRemote(DeviceOp[Empty]):
    """Arrives at the same mbarrier in another CTA of the cluster. The last operand is that CTA's rank."""

    name = "hopper.arrive_remote"
    operand_kinds = (*BARRIER, INDEX)


class Wait(DeviceOp[Empty]):
    """Waits for the phase whose parity is the last operand. On a fresh mbarrier, parity 1 passes at once."""

    name = "hopper.wait"
    operand_kinds = (*BARRIER, INDEX)


class TmaCopy(DeviceOp[Empty]):
    """`cp.async.bulk.tensor`. The first operand is a tensor map, and the last ones are the box's coordinates."""

    @property
    def rank(self) -> int:
        declaration = self.operands[0].owner if self.operands else None
        return len(declaration.record.shape) if isinstance(declaration, TensorMap) else 0

    @property
    def signature(self) -> tuple[Attribute | None, ...]:
        return (*self.operand_kinds, *[INDEX] * self.rank)


class TmaLoad(TmaCopy):
    """Loads a box into a shared-memory tile. Out-of-bounds elements are zero, and the mbarrier counts them too."""

    name = "hopper.tma_load"
    operand_kinds = (TENSOR_MAP, SMEM, INDEX, *BARRIER)


class TmaMulticast(TmaCopy):
    """A TMA load into every CTA whose rank is set in a mask. Each CTA's own tile and mbarrier receive it."""

    name = "hopper.tma_multicast"
    operand_kinds = (*TmaLoad.operand_kinds, INDEX)


class TmaStore(TmaCopy):
    """Stores a shared-memory tile to a box, dropping out-of-bounds elements."""

    name = "hopper.tma_store"
    operand_kinds = (TENSOR_MAP, SMEM, INDEX)


class GroupKind(Enum):
    WGMMA = auto()
    # A store counts as complete once it has read its source tile (`wait_group.read`).
    TMA_STORE = auto()


@dataclass(frozen=True)
class AsyncGroup:
    kind: GroupKind


class CommitGroup(DeviceOp[AsyncGroup]):
    """Closes the async operations that were issued since the last commit into one group."""

    name = "hopper.commit_group"
    record_type = AsyncGroup
    operand_count = 0


@dataclass(frozen=True)
class PendingGroups:
    kind: GroupKind
    pending: int = 0


class WaitGroup(DeviceOp[PendingGroups]):
    """Waits until at most the `pending` most recent groups are incomplete."""

    name = "hopper.wait_group"
    record_type = PendingGroups
    operand_count = 0

    def check(self) -> None:
        super().check()
        require(0 <= self.record.pending < 8, "can leave 0 to 7 groups pending")


class FenceKind(Enum):
    # Orders mbarrier initialisation before use by other CTAs.
    MBARRIER_INIT = auto()
    # Orders the thread's shared-memory accesses before TMA's.
    ASYNC_PROXY = auto()
    # Orders the thread's register accesses before those of `hopper.wgmma`.
    WGMMA = auto()


@dataclass(frozen=True)
class FenceSpec:
    kind: FenceKind


class Fence(DeviceOp[FenceSpec]):
    name = "hopper.fence"
    record_type = FenceSpec
    operand_count = 0


class SyncCluster(DeviceOp[Empty]):
    name = "hopper.sync_cluster"
    operand_count = 0


class SyncWarpgroup(DeviceOp[Empty]):
    """Synchronises a warpgroup at a named barrier of its own. The operand is the barrier's id, from 1 to 15."""

    name = "hopper.sync_warpgroup"
    operand_kinds = (INDEX,)
