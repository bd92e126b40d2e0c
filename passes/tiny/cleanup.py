"""xDSL's two clean-up passes, with the descriptions that `--list-passes` shows."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from accy.passes.rewrites import Rewrites

merged, removed = Rewrites("cse", "operation removed"), Rewrites("dce", "operation removed")


class Cse(CommonSubexpressionElimination):
    """Compute each repeated expression once."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        before = len(op.ops)
        super().apply(ctx, op)
        merged("operation removed", before - len(op.ops))


class Dce(DeadCodeElimination):
    """Remove operations that no output depends on. Unused inputs stay."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        before = len(op.ops)
        super().apply(ctx, op)
        removed("operation removed", before - len(op.ops))
