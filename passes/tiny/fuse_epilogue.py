"""Operator fusion: forms `tiny.fusion` chains."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.records import EMPTY
from accy.passes.mixed_inputs import widening_ops
from accy.passes.rewrites import Rewrites

fired = Rewrites("fuse-epilogue", "product", "reduction", "elementwise")

HEADS = (tiny.Product, tiny.Reduction, tiny.MaxPool, tiny.Elementwise)
Chain = list[tiny.TinyOp]


@dataclass(frozen=True)
class FuseEpilogue(ModulePass):
    """Group a computation with the elementwise operations that follow it, to run as one kernel.

        Z = X @ W;  H = requant(relu(Z + b), s, i8)   ->   H = fusion { matmul, add, maximum, requant }

    A chain ends at a value that anything else uses, or at `limit` operations. The cast and the scaling of a
    matmul's narrow operand join no chain, since they belong in its loads.
    """

    name = "fuse-epilogue"
    limit: int = 12

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        by_last_op: dict[object, Chain] = {}
        widening = widening_ops(op)
        for each in op.ops:
            if isinstance(each, HEADS) and each not in widening:
                chain = self._chain_to_extend(each, by_last_op)
                chain.append(each)
                by_last_op[each] = chain
        for chain in by_last_op.values():
            if len(chain) > 1:
                _wrap(chain, op)

    def _chain_to_extend(self, op: tiny.TinyOp, by_last_op: dict[object, Chain]) -> Chain:
        if not isinstance(op, tiny.Elementwise):
            return []
        chains = [
            by_last_op[value.owner]
            for value in op.operands
            if value.owner in by_last_op and all(use.operation is op for use in value.uses)
        ]
        chains = [chain for chain in chains if len(chain) < self.limit]
        if not chains:
            return []
        # A product's accumulators are the widest values, so they gain the most by staying on chip.
        best = max(chains, key=lambda chain: (isinstance(chain[0], tiny.Product), len(chain)))
        return by_last_op.pop(best[-1])


def _wrap(chain: Chain, module: ModuleOp) -> None:
    first, last = chain[0], chain[-1]
    fired(
        "product"
        if isinstance(first, tiny.Product)
        else "reduction"
        if isinstance(first, tiny.Reduction | tiny.MaxPool)
        else "elementwise"
    )
    fusion = tiny.Fusion.of(EMPTY, (), last.result.type, last.location)
    module.body.block.insert_op_after(fusion, last)
    fusion.result.name_hint, last.result.name_hint = last.result.name_hint, None
    last.result.replace_all_uses_with(fusion.result)
    for op in chain:
        module.body.block.detach_op(op)
    fusion.body.add_ops([*chain, tiny.Yield.of(EMPTY, [last.result], location=last.location)])
