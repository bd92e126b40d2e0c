"""Inlines the expansions of custom calls."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.builder import Builder
from accy.passes.tiny.rewriting import rewrite
from accy.support.diagnostics import Error

MAX_EXPANSION_DEPTH = 16


@dataclass(frozen=True)
class ExpandCalls(ModulePass):
    """Replace each `custom_call` by what its `expand` rule builds.

    With `keep_numpy`, a call that has a NumPy meaning stays as it is.
    """

    name = "expand-calls"
    keep_numpy: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        def should_expand(call: tiny.CustomCall) -> bool:
            if self.keep_numpy and not call.has_rule("expand"):
                call.rule("numpy", "ref")
            return not (self.keep_numpy and call.has_rule("numpy"))

        if any(isinstance(each, tiny.CustomCall) for each in op.ops):
            expand_calls(op, should_expand)


def expand_calls(module: ModuleOp, should_expand: Callable[[tiny.CustomCall], bool]) -> None:
    depths: dict[Operation, int] = {}

    def expand(call: tiny.TinyOp, build: Builder) -> SSAValue | None:
        if not isinstance(call, tiny.CustomCall) or not should_expand(call):
            return None
        if (depth := depths.get(call, 0)) == MAX_EXPANSION_DEPTH:
            raise Error(
                f"{call.record} is still a call after {MAX_EXPANSION_DEPTH} expansions; a rule calls itself",
                span_of(call),
            )
        previous = call.prev_op
        result: SSAValue = call.rule("expand", "a target other than ref")(build, call, call.operands)
        new = call.prev_op
        while new is not None and new is not previous:
            depths[new], new = depth + 1, new.prev_op
        return result

    rewrite(module, expand)
    # What the rules built has not been range-checked, so the module must be checked again.
    for claim in [op for op in module.ops if isinstance(op, tiny.RangesChecked) and depths]:
        module.body.block.erase_op(claim)
