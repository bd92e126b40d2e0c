"""How reports identify the kernel that some `tiny` operations become: its name, its line and its kind."""

from collections.abc import Sequence

from xdsl.ir import Operation

from accy.dialects import tiny
from accy.dialects.locations import operator_of
from accy.dialects.tensors import spec_of
from accy.passes.layouts import is_upsampling
from accy.passes.rows import is_reducing

# The kinds that an imported operator gives, by a part of its name, where its primitives would not tell.
OPERATOR_KINDS = {
    "softmax": "softmax",
    "layernorm": "layer_norm",
    "averagepool": "average_pool",
    "mean": "mean",
    "resize": "resize",
    "upsample": "resize",
    "argmax": "argmax",
    "argmin": "argmin",
}
MOVEMENT_KIND_OF_OP: dict[type[Operation], str] = {tiny.Gather: "gather", tiny.Concat: "concat", tiny.Pad: "pad"}
# The kinds whose kernels have multiply-adds or windows. A kernel that only prepares their operands is a "copy".
HEAD_KINDS = "conv", "depthwise", "matmul", "max_pool"


def named_ops(ops: Sequence[Operation]) -> Sequence[Operation]:
    """The operations that a kernel is named after. A user knows a layer by its operator, not by a Q or DQ node."""
    computations = [op for op in ops if not isinstance(op, tiny.Layout)]
    return [op for op in computations if "quantize" not in _operator(op)] or computations or ops


def kind_of(ops: Sequence[Operation]) -> str:
    """What the kernel of `ops` does. docs/COMMANDS.md lists the kinds."""
    for op in ops:
        if isinstance(op, tiny.Matmul):
            return "rotation" if op.record.moves_only and op.spec.dtype.is_integer else "matmul"
        if isinstance(op, tiny.MaxPool):
            return "max_pool"
        if isinstance(op, tiny.Conv) and op.macs:
            return "depthwise" if 1 < op.record.groups == spec_of(op.input).shape[1] else "conv"
    # Where a kernel reduces, what comes before and after is only its prologue and epilogue.
    reductions = [op for op in ops if isinstance(op, tiny.TinyOp) and (is_reducing(op) or isinstance(op, tiny.Conv))]
    types = set(map(type, ops))
    if reductions and types >= {tiny.Sum, tiny.Sqrt, tiny.Broadcast}:
        return "layer_norm"
    for op in reductions or named_ops(ops):
        if kind := next((kind for part, kind in OPERATOR_KINDS.items() if part in _operator(op)), None):
            return kind
    if conv := next((op for op in ops if isinstance(op, tiny.Conv)), None):
        # A convolution without multiply-adds sums windows, or else repeats channels for another one.
        return "average_pool" if conv.spec.shape[1] == spec_of(conv.input).shape[1] else "copy"
    if reductions:
        return "softmax" if types >= {tiny.Max, tiny.Exp, tiny.Sum} else "reduction"
    if any(isinstance(op, tiny.Elementwise) for op in ops):
        return "elementwise"
    return "resize" if is_upsampling(ops[-1]) else MOVEMENT_KIND_OF_OP.get(type(ops[-1]), "copy")


def _operator(op: Operation) -> str:
    """The imported operator's name, in a spelling that ONNX and TFLite share."""
    return (operator_of(op) or "").replace("_", "").lower()
