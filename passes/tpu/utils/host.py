"""The work that the host can do while it copies: permute a tensor, quantise an input and dequantise an output."""

from itertools import islice

from xdsl.ir import SSAValue

from accy.dialects import tiny

LAYOUT_OPS = (tiny.Reshape, tiny.Transpose)
HOST_INPUT_OPS = (*LAYOUT_OPS, tiny.Quantise)


def is_on_host(op: tiny.TinyOp) -> bool:
    """Whether `op` is a float edge of a quantised model: a quantise of an input, or a dequantise for outputs."""
    if isinstance(op, tiny.Dequantise):
        return only_outputs_read(op.result)
    return isinstance(op, tiny.Quantise) and host_input(op.operands[0]) is not None


def host_input(value: SSAValue) -> tiny.Input | None:
    """The input from which the host can compute `value`, if nothing else reads that input or any step between."""
    while _has_one_use(value := tiny.definition(value)) and isinstance(value.owner, HOST_INPUT_OPS):
        value = value.owner.operands[0]
    return value.owner if _has_one_use(value) and isinstance(value.owner, tiny.Input) else None


def _has_one_use(value: SSAValue) -> bool:
    return len(list(islice(tiny.uses(value), 2))) == 1


def only_outputs_read(value: SSAValue) -> bool:
    """Whether only outputs read `value`, directly or through reshapes and transposes."""
    worklist = [value]
    while worklist:
        for user in (use.operation for use in tiny.uses(worklist.pop())):
            if not isinstance(user, (tiny.Output, *LAYOUT_OPS)):
                return False
            worklist += user.results
    return True
