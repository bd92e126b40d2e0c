"""`fuse-epilogue`: the fusion rules for a computation and the elementwise operations that follow it."""

from dataclasses import dataclass
from itertools import pairwise

from accy.dialects import tiny
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.fuse import Fuse, Group

fired = Rewrites("fuse-epilogue", "product", "pool, reduction or chain", "value reused")


@dataclass(frozen=True)
class FuseEpilogue(Fuse):
    """Group a computation with the elementwise operations that follow it, to run as one kernel with one result.

        Z = X @ W;  H = requant(relu(Z + b), s, i8)   ->   H = fusion { matmul, add, maximum, requant }

    The epilogue is a chain, which ends at a value that anything else uses, or at `limit` operations. With `graphs`, it
    is any graph with one result, such as a GELU, and only products and pools get one.
    """

    name = "fuse-epilogue"
    graphs: bool = False

    def is_fusible(self, op: tiny.TinyOp) -> bool:
        return super().is_fusible(op) and not (self.graphs and isinstance(op, tiny.Reduction))

    def admits(self, group: Group) -> bool:
        if not self.graphs:
            return is_chain(group)
        return epilogue_head(group) is not None or all(isinstance(op, tiny.Elementwise) for op in group.ops)

    def is_complete(self, group: Group) -> bool:
        return not self.graphs or (head_of(group) is not None and len(group.results) == 1)

    def formed(self, group: Group) -> None:
        fired("product" if isinstance(head_of(group), tiny.Product) else "pool, reduction or chain")
        fired("value reused", any(len({use.operation for use in op.result.uses}) > 1 for op in group.ops[:-1]))


def head_of(group: Group) -> tiny.TinyOp | None:
    """The product, reduction or pool of a group whose other operations are an elementwise epilogue, or else None."""
    heads = [op for op in group.ops if not isinstance(op, tiny.Elementwise)]
    if len(heads) == 1 and isinstance(heads[0], tiny.Product | tiny.Reduction | tiny.MaxPool):
        return None if any(value.owner in group for value in heads[0].operands) else heads[0]
    return None


def epilogue_head(group: Group) -> tiny.TinyOp | None:
    """The head of a group, if it feeds every result. Any other value is better computed apart than made a result."""
    if (head := head_of(group)) is None:
        return None
    fed = {head.result}
    fed.update(op.result for op in group.ops if not fed.isdisjoint(op.operands))
    return head if fed.issuperset(group.results) else None


def is_chain(group: Group) -> bool:
    """Whether `group` is one computation and then elementwise operations, each the only user of the one before."""
    return (isinstance(group.ops[0], tiny.Elementwise) or head_of(group) is not None) and all(
        isinstance(later, tiny.Elementwise) and _is_only_user(later, earlier) for earlier, later in pairwise(group.ops)
    )


def _is_only_user(user: tiny.TinyOp, op: tiny.TinyOp) -> bool:
    return op.result in user.operands and all(use.operation is user for use in op.result.uses)
