"""The work that the host can do while it copies: permute a tensor, quantise an input and dequantise an output."""

from xdsl.ir import SSAValue

from accy.dialects import tiny

LAYOUT_OPS = (tiny.Reshape, tiny.Transpose)
HOST_INPUT_OPS = (*LAYOUT_OPS, tiny.Quantise)


def host_input(value: SSAValue) -> tiny.Input | None:
    """The input from which the host can compute `value`, if nothing else reads that input or any step between."""
    while value.has_one_use() and isinstance(value.owner, HOST_INPUT_OPS):
        value = value.owner.operands[0]
    return value.owner if value.has_one_use() and isinstance(value.owner, tiny.Input) else None


def only_outputs_read(value: SSAValue) -> bool:
    """Whether only outputs read `value`, directly or through reshapes and transposes."""
    worklist = [value]
    while worklist:
        for user in (use.operation for use in worklist.pop().uses):
            if not isinstance(user, (tiny.Output, tiny.Yield, *LAYOUT_OPS)):
                return False
            worklist += (
                fusion.results if isinstance(user, tiny.Yield) and (fusion := user.parent_op()) else user.results
            )
    return True
