"""The `tpu-check-types` pass: refuses what the core cannot run."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of, statement_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import operations
from accy.dialects.tpu.isa import QUANTISED_ADD_BITS
from accy.passes.tpu.utils.host import host_input, only_outputs_read
from accy.passes.tpu.utils.stages import quantised_add_bits
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

LEGAL = (DType.I8, DType.U8, DType.I32)
OTHER_TARGETS = "the targets that can run it are gpu, vulkan, cuda and ref"


@dataclass(frozen=True)
class CheckTypes(ModulePass):
    """Refuse floats, bools, i4, `gather`, and the windows and the `requant_add` that are beyond the core.

    An f32 constant may be moved, output, or used as a scale. The host quantises an input that nothing else reads, and
    dequantises what only outputs read.
    """

    name = "tpu-check-types"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [each for each in operations(op) if isinstance(each, tiny.TinyOp)]
        on_host = {each for edge in ops for each in _host_part(edge)}
        if refused := [(each, dtype) for each in ops if each not in on_host and (dtype := _illegal_dtype(each))]:
            # Blame a computation, not the input or conversion before it, which would tell the user less.
            each, dtype = min(refused, key=lambda pair: _is_input_or_conversion(pair[0]))
            reason = "whose narrowest type is a byte" if dtype is DType.I4 else "which computes only with integers"
            raise _refusal(each, f" with {dtype}", reason)
        for each in ops:
            if unsupported := _why_unsupported(each):
                raise _refusal(each, "", unsupported)


def _refusal(op: tiny.TinyOp, detail: str, reason: str) -> Error:
    span, name = span_of(op), op.name.removeprefix("tiny.")
    # An ONNX model has no source line to show, so name the node.
    node = f" (in '{statement_of(op)}')" if span and span.file.lower().endswith(".onnx") else ""
    return Error(f"{name}{detail}{node} cannot run on tpu, {reason}", span, [OTHER_TARGETS])


def _is_input_or_conversion(op: tiny.TinyOp) -> bool:
    return isinstance(op, tiny.Input | tiny.Convert | tiny.Quantise | tiny.Dequantise) or not op.computes


def _host_part(op: tiny.TinyOp) -> list[Operation]:
    """The operations that the host runs for `op`: a final dequantise, or a quantise with the input that it reads."""
    if isinstance(op, tiny.Dequantise):
        return [op] * only_outputs_read(op.result)
    return [op, source] if isinstance(op, tiny.Quantise) and (source := host_input(op.operands[0])) else []


def _illegal_dtype(op: tiny.TinyOp) -> DType | None:
    if isinstance(op, tiny.Requant) or (not op.computes and op.spec.dtype is DType.F32):
        return None
    dtypes = [spec_of(value).dtype for value in (*op.operands[::-1], op.result)]
    return next((dtype for dtype in dtypes if dtype not in LEGAL), None)


def _why_unsupported(op: tiny.TinyOp) -> str | None:
    if isinstance(op, tiny.Gather):
        return "whose addresses cannot depend on data"
    if isinstance(op, tiny.RequantAdd) and (bits := quantised_add_bits(op)) > QUANTISED_ADD_BITS:
        return f"which adds in {QUANTISED_ADD_BITS} bits; scales as far apart as these need {bits}"
    if not isinstance(op, tiny.Conv | tiny.MaxPool):
        return None
    if len(op.record.slides) > 2:
        return "whose windows have one or two axes"
    is_plain = all(dim.low >= 0 and dim.input_dilation == 1 for dim in op.record.slides)
    if not is_plain or (isinstance(op, tiny.Conv) and op.record.flip):
        return "whose windows cannot have a flipped kernel, negative padding or input dilation"
    return None
