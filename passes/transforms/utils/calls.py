"""A custom call that lacks a transform's rule, but can be expanded, is transformed as its expansion."""

from collections.abc import Collection

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.passes.tiny.expand_calls import DEEPEST
from accy.passes.transforms.utils.drafts import Draft, Writer


def with_rule(draft: Draft, rule: str, moving: Collection[str]) -> Draft:
    """Only calls that depend on the inputs `moving` need the rule. The others keep all of theirs."""
    for _ in range(DEEPEST):
        if not (due := _lacking(draft, rule, moving)):
            break
        write, values = Writer(), dict[SSAValue, SSAValue]()
        for op, operands in draft.inputs_and_steps:
            known = [values[operand] for operand in operands]
            if isinstance(op, tiny.CustomCall) and op in due:
                values[op.result] = op.rule("expand", rule)(write.copying(op, draft), op, known)
            else:
                values[op.result] = write.copy(op, known, draft)
        for output, value in draft.outputs.values():
            write.copying(output, draft).output(values[value], output.record)
        draft = write.draft()
    return draft


def _lacking(draft: Draft, rule: str, moving: Collection[str]) -> set[tiny.CustomCall]:
    reached, calls = {op.result for name, op in draft.inputs.items() if name in moving}, set()
    for op, operands in draft.steps:
        if not reached.isdisjoint(operands):
            reached.add(op.result)
            if isinstance(op, tiny.CustomCall) and not op.has_rule(rule) and op.has_rule("expand"):
                calls.add(op)
    # A later derivative would be the expansion's, and not the one that the user gave.
    return {call for call in calls if not (rule == "batch" and call.has_rule("jvp"))}
