from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from accy.passes.kernel.utils.bodies import LaunchPass, blocks, has_barrier, is_innermost, loops, replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import IndexAnalysis, Linear, constant_of, is_linear
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-unroll", "whole", "in part")

# These become parts of other instructions.
FREE = (arith.ConstantOp, arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, scf.YieldOp)


@dataclass(frozen=True)
class Unroll(LaunchPass):
    """Repeat the body of each innermost loop, up to `limit` operations.

    A loop that fits whole disappears, and the one around it is next. Otherwise the trips that are left over
    follow the loop as straight code. Loops with a barrier, or with an unknown number of trips, stay.
    """

    name = "kernel-unroll"
    limit: int = 96

    def rewrite(self, body: Block) -> None:
        for loop in loops(body):
            if is_innermost(loop) and not has_barrier(loop) and (trips := IndexAnalysis().trip_count(loop)):
                most = self.limit // max(1, sum(_counts(op) for block in blocks(loop.body.block) for op in block.ops))
                if trips <= most:
                    fired("whole")
                    replace(loop, _repeat(loop, Emitter.ahead_of(loop), loop.lb, range(trips), loop.iter_args))
                elif most > 1:
                    fired("in part")
                    _unroll(loop, trips, min(range(most, most // 2, -1), key=lambda factor: trips % factor))


def _counts(op: Operation) -> bool:
    return type(op) not in FREE and not is_linear(op)


def _unroll(loop: scf.ForOp, trips: int, factor: int) -> None:
    emit, step, whole = Emitter.ahead_of(loop), constant_of(loop.step) or 0, trips - trips % factor
    if whole == factor:
        replace(loop, _repeat(loop, emit, loop.lb, range(trips), loop.iter_args))
        return
    block = Block(arg_types=loop.body.block.arg_types)
    inner = Emitter(block, loop.location)
    inner.add(scf.YieldOp(*_repeat(loop, inner, block.args[0], range(factor), block.args[1:])))
    end, stride = emit.index(Linear.of(loop.lb) + whole * step), emit.constant(factor * step, is_index=True)
    unrolled = emit.add(scf.ForOp(loop.lb, end, stride, loop.iter_args, block))
    replace(loop, _repeat(loop, emit, loop.lb, range(whole, trips), unrolled.results))


def _repeat(
    loop: scf.ForOp, emit: Emitter, counter: SSAValue, trips: range, carried: Sequence[SSAValue]
) -> Sequence[SSAValue]:
    *ops, last = loop.body.block.ops
    for trip in trips:
        position = emit.index(Linear.of(counter) + trip * (constant_of(loop.step) or 0))
        values: dict[SSAValue, SSAValue] = dict(zip(loop.body.block.args, [position, *carried], strict=True))
        for op in ops:
            emit.add(op.clone(values) if op.regions else op.clone_without_regions(values), op.location)
        carried = [values.get(operand, operand) for operand in last.operands]
    return carried
