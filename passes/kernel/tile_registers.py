"""`kernel-tile-registers`: register tiling, chosen by the cost model."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.kernel.compute import Compute
from accy.dialects.kernel.rows import Rows
from accy.passes.kernel.utils.row_schedules import RowWork, best_rows
from accy.passes.kernel.utils.schedules import best_direct, best_staged, costs_of, needs_schedule
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-tile-registers", "several points", "tile loop")


@dataclass(frozen=True)
class TileRegisters(ModulePass):
    """Give each thread a tile of outputs, and each kernel the block with the lowest estimated cost.

    A product's tile is the one that will be best after `kernel-tile-shared`, if that pays. `shared_operands`
    says that an instruction can take one operand straight from shared memory.
    """

    name = "kernel-tile-registers"
    shared_operands: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for compute in op.ops:
            if isinstance(compute, Rows) and not compute.record.schedule:
                compute.record = replace(compute.record, schedule=best_rows(RowWork.of(compute)))
            elif isinstance(compute, Compute) and needs_schedule(compute):
                costs = costs_of(compute, self.shared_operands)
                schedule, staged = best_direct(costs), best_staged(costs)
                if staged and costs.cycles(staged) < costs.cycles(schedule):
                    schedule = replace(staged, depth=0)
                fired("several points", schedule.per_thread > 1)
                fired("tile loop", any(split.iterations > 1 for split in schedule.axes))
                compute.record = replace(compute.record, schedule=schedule)
