"""Dead-code removal, for passes and front ends that clean up after themselves. The `dce` pass is xDSL's."""

from collections.abc import Callable, Iterable

from xdsl.ir import Operation, OpResult
from xdsl.traits import Pure


def is_pure_value(op: Operation) -> bool:
    return bool(op.results) and op.has_trait(Pure)


def erase_dead(candidates: Iterable[Operation], removable: Callable[[Operation], bool] = is_pure_value) -> None:
    """Erases each unused candidate that is `removable`, and then the producers in its block that only it used."""
    worklist = list(candidates)
    while worklist:
        op = worklist.pop()
        if (block := op.parent) and all(result.first_use is None for result in op.results) and removable(op):
            worklist += [each.op for each in op.operands if isinstance(each, OpResult) and each.op.parent is block]
            block.erase_op(op)
