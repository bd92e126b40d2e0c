"""`kernel-tile-shared`: shared-memory tiling of products, chosen by the cost model."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.kernel.compute import Compute
from accy.passes.kernel.utils.schedules import best_staged, costs_of
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-tile-shared", "one chunk", "several chunks")


@dataclass(frozen=True)
class TileShared(ModulePass):
    """Let a block copy a product's operands into shared memory, a chunk at a time, if that lowers the cost.

    The copy reads through the operands' index maps, and lays both out along the reduced axis, whatever
    they were. Each thread keeps its tile of outputs.
    """

    name = "kernel-tile-shared"
    shared_operands: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for compute in op.ops:
            if not isinstance(compute, Compute) or ((current := compute.record.schedule) and current.depth):
                continue
            costs, per_thread = costs_of(compute, self.shared_operands), (1, 1)
            staged = best_staged(
                costs, tuple(split.per_thread for split in current.axes[-2:]) if current else per_thread
            )
            if staged and (not current or costs.cycles(staged) < costs.cycles(current)):
                fired("several chunks" if staged.depth < compute.record.reduce[-1] else "one chunk")
                compute.record = replace(compute.record, schedule=staged)
