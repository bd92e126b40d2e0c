"""Shared by the passes over launch bodies: their base class, loop queries, and dead-code removal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import Pure

from accy.dialects.kernel.launch import LOADS, Barrier, Launch
from accy.passes.dead_code import erase_dead

# xDSL does not mark these operations as pure, though they have no effects.
ALSO_PURE = (arith.DivUIOp, arith.RemUIOp, arith.CmpiOp, arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp)


@dataclass(frozen=True)
class LaunchPass(ModulePass):
    """A pass that rewrites the body of each `kernel.launch`, and then removes dead code from it."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for launch in op.ops:
            # A launch of another dialect has effects that these passes know nothing of.
            if type(launch) is Launch:
                self.rewrite(launch.body)
                erase_dead_ops(launch.body)

    def rewrite(self, body: Block) -> None:
        raise NotImplementedError


@cache
def is_pure(kind: type) -> bool:
    return (
        issubclass(kind, Operation)
        and not issubclass(kind, scf.YieldOp)
        and (kind in ALSO_PURE or kind.has_trait(Pure))
    )


def blocks(block: Block) -> Iterator[Block]:
    """`block` and all the blocks nested in it, inner ones first."""
    for op in block.ops:
        for region in op.regions:
            for inner in region.blocks:
                yield from blocks(inner)
    yield block


def loops(body: Block) -> list[scf.ForOp]:
    """The loops in `body`, inner ones first."""
    return [loop for block in blocks(body) if isinstance(loop := block.parent_op(), scf.ForOp)]


def is_innermost(loop: scf.ForOp) -> bool:
    return len(loops(loop.body.block)) == 1


def has_barrier(loop: scf.ForOp) -> bool:
    return any(type(op) is Barrier for block in blocks(loop.body.block) for op in block.ops)


def is_outside(value: SSAValue, loop: Operation) -> bool:
    return not loop.is_ancestor(value.owner)


def replace(op: Operation, values: Sequence[SSAValue] = ()) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.detach()
    op.erase(safe_erase=False)


def erase_dead_ops(block: Block) -> None:
    """Remove the arithmetic and the loads whose results nothing uses."""
    erase_dead(block.walk(), lambda op: is_pure(kind := type(op)) or kind in LOADS)
