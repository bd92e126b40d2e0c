"""What the host can do as it copies: permute, quantise an input and dequantise an output."""

from xdsl.ir import SSAValue

from accy.dialects import tiny

MOVES = (tiny.Reshape, tiny.Transpose)
ON_THE_WAY_IN = (*MOVES, tiny.Quantise)


def input_behind(value: SSAValue) -> tiny.Input | None:
    """The input from which the host can make it, if nothing else reads that input or any step on the way."""
    while value.has_one_use() and isinstance(value.owner, ON_THE_WAY_IN):
        value = value.owner.operands[0]
    return value.owner if value.has_one_use() and isinstance(value.owner, tiny.Input) else None


def only_leaves(value: SSAValue) -> bool:
    """Whether only outputs read it, perhaps permuted."""
    waiting = [value]
    while waiting:
        for user in (use.operation for use in waiting.pop().uses):
            if not isinstance(user, (tiny.Output, tiny.Yield, *MOVES)):
                return False
            waiting += fusion.results if isinstance(user, tiny.Yield) and (fusion := user.parent_op()) else user.results
    return True
