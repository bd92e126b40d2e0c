"""The one way in which `tiny` passes replace operations, so that none of them loses a source location."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tiny.builder import Builder

Rule = Callable[[tiny.TinyOp, Builder], SSAValue | None]


def rewrite(module: ModuleOp, rule: Rule) -> None:
    """Offer each top-level operation to `rule`, in order, and also those that the rule builds.

    The rule returns the value to use instead, or None. What it builds takes the old operation's position and
    location. Operations that only the old one used are removed with it.
    """
    block = module.body.block
    op = block.first_op
    while op is not None:
        following = op.next_op
        if isinstance(op, tiny.TinyOp):
            previous = op.prev_op
            if (replacement := rule(op, Builder(block, op.location, before=op))) is not None:
                first_new = block.first_op if previous is None else previous.next_op
                replacement.name_hint = replacement.name_hint or op.result.name_hint
                op.result.replace_all_uses_with(replacement)
                built = _ops_between(first_new, op)
                _erase_with_dead_producers(op)
                following = next((new for new in built if new.parent is not None), following)
        op = following


def _ops_between(first: Operation | None, end: Operation) -> list[Operation]:
    ops = []
    while first is not None and first is not end:
        ops.append(first)
        first = first.next_op
    return ops


def _erase_with_dead_producers(op: Operation) -> None:
    unused = [op]
    while unused:
        op = unused.pop()
        producers = dict.fromkeys(operand.owner for operand in op.operands)
        op.detach()
        op.erase()
        unused += [
            producer
            for producer in producers
            if isinstance(producer, tiny.TinyOp) and not isinstance(producer, tiny.Input) and not producer.result.uses
        ]
