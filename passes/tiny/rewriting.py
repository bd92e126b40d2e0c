"""Rewrite patterns on `tiny` operations, and how the passes apply them with xDSL's pattern driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import UnionType
from typing import get_type_hints

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
)
from xdsl.rewriter import InsertPoint

from accy.dialects import tiny
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.dead_code import erase_dead

Rule = Callable[[tiny.TinyOp, Builder], SSAValue | None]


class Pattern(RewritePattern):
    """A pattern that replaces an operation's result by another value.

    A subclass defines `rewrite(self, op, build)`, which returns that value, or None if it does not match. As with
    xDSL's `op_type_rewrite_pattern`, the annotation of `op` selects the operations that it is offered.
    """

    rewrite: Callable[..., SSAValue | None]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, _root(type(self))) and op.parent:
            previous = op.prev_op
            if (value := self.rewrite(op, Builder(op.parent, op.location, before=op))) is not None:
                for new in ops_between(previous, op):
                    rewriter.handle_operation_insertion(new)
                rewriter.replace(op, (), [value])


@dataclass
class RangePattern(Pattern):
    """A pattern that consults the range analysis."""

    ranges: Ranges


def apply_patterns(module: ModuleOp, patterns: Sequence[RewritePattern]) -> None:
    """Offers each top-level operation to `patterns`, which may be any of xDSL's kind. The first that matches wins.

    There is one sweep, in program order, in which the operations that replace one are offered next. They inherit
    its location, and the operations that only it used are erased with it.
    """
    sweep = _Sweep(module.body.block, patterns)
    listener = PatternRewriterListener(operation_insertion_handler=[sweep.inserted.append])
    try:
        PatternRewriteWalker(sweep, apply_recursively=False, listener=listener).rewrite_module(module)
        return
    except _Abort as abort:
        (error,) = abort.args
    raise error


def rewrite(module: ModuleOp, rule: Rule) -> None:
    """`apply_patterns` for one function, which is offered every `tiny` operation with a result."""
    apply_patterns(module, [_Callback(rule)])


def ops_between(previous: Operation | None, op: Operation) -> list[Operation]:
    """The operations after `previous`, or from the start of the block, and before `op`."""
    ops, each = [], op.prev_op
    while each is not None and each is not previous:
        ops.append(each)
        each = each.prev_op
    return ops[::-1]


@dataclass
class _Callback(Pattern):
    rule: Rule

    def rewrite(self, op: tiny.TinyOp, build: Builder) -> SSAValue | None:
        return self.rule(op, build)


@cache
def _root(pattern: type[RewritePattern]) -> type | UnionType:
    """The operations that a pattern can match."""
    root: type | UnionType = Operation
    if issubclass(pattern, Pattern):
        root = get_type_hints(pattern.rewrite).get("op", tiny.TinyOp)
    return root


class _Abort(BaseException):
    """Carries an exception past xDSL's driver, which would attach the whole module to it as text."""


@dataclass
class _Sweep(RewritePattern):
    """The pattern that the driver runs: it rewrites one operation, and then whatever replaced it.

    xDSL's own recursion visits new operations last to first, and walks the module again after any change.
    """

    block: Block
    patterns: Sequence[RewritePattern]
    inserted: list[Operation] = field(default_factory=list)
    by_kind: dict[type[Operation], list[RewritePattern]] = field(default_factory=dict)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        pending = self._offer(op, rewriter)
        while pending:
            if (new := pending.pop()).parent:
                rewriter.has_done_action, rewriter.insertion_point = False, InsertPoint.before(new)
                pending += self._offer(new, rewriter)

    def _offer(self, op: Operation, rewriter: PatternRewriter) -> list[Operation]:
        """Applies the first pattern that matches, and returns the operations that it inserted, last first."""
        if (patterns := self.by_kind.get(kind := type(op))) is None:
            patterns = self.by_kind[kind] = [each for each in self.patterns if issubclass(kind, _root(type(each)))]
        # A fusion's body is left alone, since it must stay one kernel.
        if not patterns or op.parent is not self.block:
            return []
        operands = op.operands[:]
        for pattern in patterns:
            try:
                pattern.match_and_rewrite(op, rewriter)
            except Exception as error:
                raise _Abort(error) from None
            if rewriter.has_done_action:
                inserted, self.inserted[:] = self.inserted[::-1], []
                for new in inserted:
                    if type(new.location) is UnknownLoc:
                        new.location = op.location
                erase_dead([each.op for each in operands if type(each) is OpResult])
                return inserted
        return []
