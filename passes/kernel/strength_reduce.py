"""`kernel-strength-reduce`: turns indices that are affine in a loop's counter into induction variables."""

from collections import defaultdict
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import MemoryReadEffect

from accy.dialects.kernel.launch import INDEX
from accy.passes.kernel.utils.bodies import LaunchPass, blocks, erase_dead_ops, has_barrier, is_outside, loops, replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import IndexAnalysis, Linear, constant_of, is_linear
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-strength-reduce", "index carried", "counter replaced")


@dataclass(frozen=True)
class StrengthReduce(LaunchPass):
    """Increment indices in each iteration of a loop, instead of computing them from its counter.

        for i in 0..8: load a[t + 64 * i]   ->   for p in t..t + 512 step 64: load a[p]

    The first index replaces the counter if nothing else uses the counter. The exceptions are a loop with a barrier,
    whose trip count must be visibly uniform, and a data-dependent index, which would hide the trip count from the cost
    model. A loop with more than `limit` such indices stays as it is.
    """

    name = "kernel-strength-reduce"
    limit: int = 6

    def rewrite(self, body: Block) -> None:
        for loop in loops(body):
            if loop.step.type == INDEX and (step := constant_of(loop.step)):
                pointers = _pointers(loop)
                if 0 < len(pointers) <= self.limit:
                    _carry(loop, step, pointers)


# Maps an index's variable terms to the operations that compute them, each with its own constant term.
Pointers = dict[Linear, list[tuple[Operation, int]]]


def _pointers(loop: scf.ForOp) -> Pointers:
    indices, counter = IndexAnalysis(lambda value: is_outside(value, loop)), loop.body.block.args[0]
    moving: dict[Operation, Linear] = {}
    for op in (op for block in blocks(loop.body.block) for op in block.ops if is_linear(op)):
        index = indices.linear(op.results[0])
        if [value for value, _ in index.terms if not is_outside(value, loop)] == [counter]:
            moving[op] = index
    pointers: Pointers = defaultdict(list)
    for op, index in moving.items():
        if index.terms != ((counter, 1),) and any(use.operation not in moving for use in op.results[0].uses):
            pointers[Linear(index.terms)].append((op, index.constant))
    return pointers


def _is_data_dependent(value: SSAValue) -> bool:
    """Whether `value` depends on a load."""
    worklist, seen = [value], set[Operation]()
    while worklist:
        op = owner.parent_op() if isinstance(owner := worklist.pop().owner, Block) else owner
        if op is not None and op not in seen:
            if op.has_trait(MemoryReadEffect):
                return True
            seen.add(op)
            worklist += op.operands
    return False


def _carry(loop: scf.ForOp, step: int, pointers: Pointers) -> None:
    block, emit = loop.body.block, Emitter.ahead_of(loop)
    counter, last, trip_count = block.args[0], block.last_op, IndexAnalysis().trip_count(loop)
    assert last is not None
    fired("index carried", len(pointers))
    start = IndexAnalysis(lambda _: True).linear(loop.lb)
    starts, strides = [], []
    for pointer, ops in pointers.items():
        factor = dict(pointer.terms)[counter]
        starts.append(emit.index(pointer + (Linear.of(counter) * -1 + start) * factor))
        strides.append(factor * step)
        carried = Linear.of(block.insert_arg(INDEX, len(block.args)))
        for op, constant in ops:
            replace(op, [Emitter.ahead_of(op).index(carried + constant)])
    erase_dead_ops(block)
    bounds, added = [loop.lb, loop.ub, loop.step], list(block.args[-len(pointers) :])
    if (
        not counter.uses
        and trip_count is not None
        and strides[0] > 0
        and not (has_barrier(loop) or _is_data_dependent(starts[0]))
    ):
        fired("counter replaced")
        first, stride = starts.pop(0), strides.pop(0)
        bounds = [first, emit.index(Linear.of(first) + trip_count * stride), emit.constant(stride, is_index=True)]
        added[0].replace_all_uses_with(counter)
        block.erase_arg(added.pop(0))
    stepping = Emitter.ahead_of(last)
    stepped = (stepping.index(Linear.of(each) + stride) for each, stride in zip(added, strides, strict=True))
    last.operands = [*last.operands, *stepped]
    reduced = scf.ForOp(bounds[0], bounds[1], bounds[2], [*loop.iter_args, *starts], loop.detach_region(0))
    replace(loop, emit.add(reduced).results[: len(loop.results)])
