from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.kernel.compute import Compute
from accy.passes.kernel.utils.schedules import best_direct, best_staged, costs_of, is_open
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-tile-registers", "several points", "rounds")


@dataclass(frozen=True)
class TileRegisters(ModulePass):
    """Give each thread a tile of outputs, and each kernel the block that the cost model likes best.

    A product's tile is the one that will be best after `kernel-tile-shared`, if that pays. `shared_operands`
    says that an instruction can take one operand straight from shared memory.
    """

    name = "kernel-tile-registers"
    shared_operands: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for compute in op.ops:
            if isinstance(compute, Compute) and is_open(compute):
                costs = costs_of(compute, self.shared_operands)
                schedule, staged = best_direct(costs), best_staged(costs)
                if staged and costs.cycles(staged) < costs.cycles(schedule):
                    schedule = replace(staged, depth=0)
                fired("several points", schedule.held > 1)
                fired("rounds", any(split.rounds > 1 for split in schedule.axes))
                compute.record = replace(compute.record, schedule=schedule)
