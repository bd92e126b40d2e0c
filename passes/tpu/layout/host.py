"""The work that the host can do while it copies: permute a tensor, quantise an input and dequantise an output."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.layouts import Strided, merge_axes
from accy.support.dtypes import Shape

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


def ops_after_input(value: SSAValue) -> list[tiny.TinyOp]:
    """The chain of reshapes, transposes and quantises after `value`, each the only user of the one before."""
    return _chain(value, HOST_INPUT_OPS)


def ops_before_output(view: tiny.TinyOp) -> list[tiny.TinyOp]:
    """`view` and the like chain of reshapes, transposes and dequantises after it, if that ends in an output."""
    chain = [view, *_chain(view.result, (*LAYOUT_OPS, tiny.Dequantise))]
    output = chain[-1].result.get_user_of_unique_use()
    return chain if isinstance(view, LAYOUT_OPS) and isinstance(output, tiny.Output) else []


def _chain(value: SSAValue, kinds: tuple[type[tiny.TinyOp], ...]) -> list[tiny.TinyOp]:
    chain: list[tiny.TinyOp] = []
    while isinstance(op := value.get_user_of_unique_use(), kinds):
        chain.append(op)
        value = op.result
    return chain


def host_layout(layout: Strided, chain: Sequence[tiny.TinyOp], *, is_input: bool) -> Strided | None:
    """Where a port's elements lie, in their order. `chain` leads from an input to `layout`, or from that to an output.

    Its axes are split where no single stride can step through one. None if even that is not enough.
    """
    for op in reversed(chain) if is_input else chain:
        if isinstance(op, tiny.Transpose):
            if (axes := _split_axes(layout, spec_of(op.result if is_input else op.input).shape)) is None:
                return None
            order = np.argsort(op.record.axes).tolist() if is_input else op.record.axes
            pieces = [piece for axis in order for piece in axes[axis]]
            layout = Strided(layout.dtype, tuple(size for size, _ in pieces), tuple(stride for _, stride in pieces))
    return layout


def _split_axes(layout: Strided, shape: Shape) -> list[list[tuple[int, int]]] | None:
    """`layout` reshaped to `shape`, with each axis as one or more pieces: a size and a stride, outermost first."""
    sizes, (strides,) = merge_axes(layout.shape, [layout.strides])
    runs, axes = list(zip(sizes, strides, strict=True)), []
    for size in reversed(shape):
        pieces, left = [(1, 0)] * (size == 1), size
        while left > 1:
            length, stride = runs.pop()
            if max(length, left) % (taken := min(length, left)):
                return None
            pieces.insert(0, (taken, stride))
            runs += [(length // taken, stride * taken)] * (length > taken)
            left //= taken
        axes.append(pieces)
    return axes[::-1]


def only_outputs_read(value: SSAValue) -> bool:
    """Whether only outputs read `value`, directly or through reshapes and transposes."""
    worklist = [value]
    while worklist:
        for user in (use.operation for use in tiny.uses(worklist.pop())):
            if not isinstance(user, (tiny.Output, *LAYOUT_OPS)):
                return False
            worklist += user.results
    return True
