"""`kernel-licm`: loop-invariant code motion."""

from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.kernel.launch import LOADS, is_written
from accy.passes.kernel.utils.bodies import LaunchPass, is_innermost, is_outside, is_pure, loops
from accy.passes.kernel.utils.indices import IndexAnalysis, constant_of
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-licm", "arithmetic", "load")

DIVISIONS = (arith.DivUIOp, arith.RemUIOp, arith.DivSIOp, arith.RemSIOp)


@dataclass(frozen=True)
class Licm(LaunchPass):
    """Hoist loop-invariant operations out of their loops.

    Each hoisted load holds a register throughout, so only `loads` of them are hoisted, and only out of an innermost
    loop. A load, or a division that could be by zero, stays in a loop that may not run.
    """

    name = "kernel-licm"
    loads: int = 4

    def rewrite(self, body: Block) -> None:
        indices = IndexAnalysis()
        for loop in loops(body):
            runs = bool(indices.trip_count(loop))
            load_budget = self.loads if runs and is_innermost(loop) else 0
            for op in list(loop.body.block.ops):
                kind: type = type(op)
                is_load = load_budget > 0 and kind in LOADS and not is_written(op.operands[0])
                if (is_load or (is_pure(kind) and (runs or not _may_trap(op)))) and _is_invariant(op, loop):
                    fired("load" if is_load else "arithmetic")
                    op.detach()
                    Rewriter.insert_op(op, InsertPoint.before(loop))
                    load_budget -= is_load


def _may_trap(op: Operation) -> bool:
    return isinstance(op, DIVISIONS) and not constant_of(op.rhs)


def _is_invariant(op: Operation, loop: scf.ForOp) -> bool:
    return all(is_outside(operand, loop) for operand in op.operands)
