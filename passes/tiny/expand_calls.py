"""Inlines the expansions of custom calls."""

from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.builder import Builder
from accy.passes.tiny.rewriting import Pattern, apply_patterns, ops_between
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


@dataclass
class ExpandCall(Pattern):
    """A custom call -> what its `expand` rule builds."""

    should_expand: Callable[[tiny.CustomCall], bool]
    # For each operation that a rule built, how many expansions led to it.
    depths: dict[Operation, int] = field(default_factory=dict)

    def rewrite(self, op: tiny.CustomCall, build: Builder) -> SSAValue | None:
        if not self.should_expand(op):
            return None
        if (depth := self.depths.get(op, 0)) == MAX_EXPANSION_DEPTH:
            raise Error(
                f"{op.record} is still a call after {MAX_EXPANSION_DEPTH} expansions; a rule calls itself", span_of(op)
            )
        previous = op.prev_op
        result: SSAValue = op.rule("expand", "a target other than ref")(build, op, op.operands)
        self.depths |= dict.fromkeys(ops_between(previous, op), depth + 1)
        return result


def expand_calls(module: ModuleOp, should_expand: Callable[[tiny.CustomCall], bool]) -> None:
    apply_patterns(module, [pattern := ExpandCall(should_expand)])
    # What the rules built has not been range-checked, so the module must be checked again.
    for marker in [op for op in module.ops if isinstance(op, tiny.RangesChecked) and pattern.depths]:
        module.body.block.erase_op(marker)
