"""The pattern driver of the `tiny` passes, and dead-code removal."""

import pytest
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.records import EMPTY
from accy.passes.dead_code import erase_dead
from accy.passes.manager import PassManager
from accy.passes.registry import parse_passes
from accy.passes.tiny.rewriting import Pattern, apply_patterns, rewrite
from accy.support.diagnostics import Error
from tests.helpers import program


def module_of(*statements):
    return program("\n".join(["input x : i32[4]", "input unused : i8[1]", *statements, "output y\n"])).module.clone()


def names(module):
    return [op.name.removeprefix("tiny.") for op in module.ops if not isinstance(op, tiny.Input | tiny.Output)]


class SubToAdd(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tiny.Sub, rewriter: PatternRewriter):
        negated = tiny.Neg.of(EMPTY, [op.rhs], op.result.type)
        rewriter.replace(op, [negated, tiny.Add.of(EMPTY, [op.lhs, negated.result], op.result.type)])


class NegOfNeg(Pattern):
    def rewrite(self, op: tiny.Neg, build):
        return inner.input if isinstance(inner := op.input.owner, tiny.Neg) else None


def test_what_a_plain_xdsl_pattern_builds_inherits_the_location():
    apply_patterns(module := module_of("y = x - abs(x)"), [SubToAdd()])
    assert names(module) == ["abs", "neg", "add"]
    assert [span_of(op).line for op in module.ops] == [1, 2, 3, 3, 3, 4]


def test_new_operations_are_offered_to_the_patterns_and_dead_producers_go():
    apply_patterns(module := module_of("dead = abs(x)", "y = x - (-x)"), [SubToAdd(), NegOfNeg()])
    assert names(module) == ["abs", "add"]


def test_a_rule_sees_each_operation_once_in_program_order():
    seen = []

    def rule(op, build):
        seen.append(op.name.removeprefix("tiny."))
        if isinstance(op, tiny.Sub):
            return build.op(tiny.Add, op.lhs, build.op(tiny.Neg, op.rhs))

    rewrite(module_of("y = abs(x - x)"), rule)
    assert seen == ["input", "input", "sub", "neg", "add", "abs"]


def test_a_fusion_is_left_alone():
    PassManager().run(parse_passes("fuse-epilogue"), module := module_of("y = abs(x - x)"))
    apply_patterns(module, [SubToAdd()])
    assert "tiny.sub" in [op.name for op in module.walk()] and names(module) == ["fusion"]


def test_an_error_in_a_rule_comes_out_as_it_was_raised():
    def rule(op, build):
        raise Error("refused") from KeyError()

    with pytest.raises(Error, match="refused") as caught:
        rewrite(module_of("y = -x"), rule)
    assert isinstance(caught.value.__cause__, KeyError) and not hasattr(caught.value, "__notes__")


def test_dead_code_removal_keeps_inputs_and_what_it_is_told_to():
    module = module_of("dead = -abs(x)", "y = x + x")
    erase_dead(module.ops, lambda op: isinstance(op, tiny.Neg))
    assert names(module) == ["abs", "add"]
    erase_dead(module.ops)
    assert names(module) == ["add"] and len(module.ops) == 4
