"""A custom call that lacks a transform's rule, but can be expanded, is transformed as its expansion."""

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.passes.tiny.expand_calls import DEEPEST
from accy.passes.transforms.drafts import Draft, Writer


def with_rule(draft: Draft, rule: str) -> Draft:
    for _ in range(DEEPEST):
        calls = (op for op, _ in draft.steps if isinstance(op, tiny.CustomCall))
        if not (due := {call for call in calls if not call.has_rule(rule) and call.has_rule("expand")}):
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
