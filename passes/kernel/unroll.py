"""`kernel-unroll`: full and partial loop unrolling."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from accy.passes.kernel.utils.bodies import LaunchPass, blocks, has_barrier, is_innermost, loops, replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import IndexAnalysis, Linear, constant_of, is_linear
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-unroll", "whole", "in part")

# These operations are folded into other instructions, so they do not count towards the limit.
FREE = (arith.ConstantOp, arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, scf.YieldOp)


@dataclass(frozen=True)
class Unroll(LaunchPass):
    """Unroll each innermost loop, up to `limit` operations.

    A loop that fits is fully unrolled, and the loop around it is tried next. Otherwise the remaining iterations follow
    the loop as straight-line code. Loops with a barrier, or with an unknown trip count, stay.
    """

    name = "kernel-unroll"
    limit: int = 96

    def rewrite(self, body: Block) -> None:
        for loop in loops(body):
            if is_innermost(loop) and not has_barrier(loop) and (trip_count := IndexAnalysis().trip_count(loop)):
                size = sum(_is_instruction(op) for block in blocks(loop.body.block) for op in block.ops)
                max_factor = self.limit // max(1, size)
                if trip_count <= max_factor:
                    fired("whole")
                    replace(loop, _repeat(loop, Emitter.ahead_of(loop), loop.lb, range(trip_count), loop.iter_args))
                elif max_factor > 1:
                    fired("in part")
                    factors = range(max_factor, max_factor // 2, -1)
                    _unroll(loop, trip_count, min(factors, key=lambda factor: trip_count % factor))


def _is_instruction(op: Operation) -> bool:
    return type(op) not in FREE and not is_linear(op)


def _unroll(loop: scf.ForOp, trip_count: int, factor: int) -> None:
    emit, step, whole = Emitter.ahead_of(loop), constant_of(loop.step) or 0, trip_count - trip_count % factor
    if whole == factor:
        replace(loop, _repeat(loop, emit, loop.lb, range(trip_count), loop.iter_args))
        return
    block = Block(arg_types=loop.body.block.arg_types)
    inner = Emitter(block, loop.location)
    inner.add(scf.YieldOp(*_repeat(loop, inner, block.args[0], range(factor), block.args[1:])))
    end, stride = emit.index(Linear.of(loop.lb) + whole * step), emit.constant(factor * step, is_index=True)
    unrolled = emit.add(scf.ForOp(loop.lb, end, stride, loop.iter_args, block))
    replace(loop, _repeat(loop, emit, loop.lb, range(whole, trip_count), unrolled.results))


def _repeat(
    loop: scf.ForOp, emit: Emitter, counter: SSAValue, iterations: range, carried: Sequence[SSAValue]
) -> Sequence[SSAValue]:
    *ops, last = loop.body.block.ops
    for iteration in iterations:
        position = emit.index(Linear.of(counter) + iteration * (constant_of(loop.step) or 0))
        values: dict[SSAValue, SSAValue] = dict(zip(loop.body.block.args, [position, *carried], strict=True))
        for op in ops:
            emit.add(op.clone(values) if op.regions else op.clone_without_regions(values), op.location)
        carried = [values.get(operand, operand) for operand in last.operands]
    return carried
