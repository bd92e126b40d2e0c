from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import operations
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

LEGAL = (DType.I8, DType.U8, DType.I32)
ELSEWHERE = "the targets that can run it are gpu, vulkan, cuda and ref"


@dataclass(frozen=True)
class CheckTypes(ModulePass):
    """Refuse floats, bools, i4 and convolutions. An f32 constant may be moved, output, or used as a scale."""

    name = "tpu-check-types"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in operations(op):
            if isinstance(each, tiny.Conv):
                raise Error(f"conv{len(each.record.slides)}d cannot run on tpu", span_of(each), [ELSEWHERE])
        refused = [
            (each, dtype) for each in operations(op) if isinstance(each, tiny.TinyOp) and (dtype := _illegal(each))
        ]
        if refused:
            # What the user asked for says more than what leads up to it.
            each, dtype = min(
                refused, key=lambda pair: isinstance(pair[0], tiny.Input | tiny.Convert) or not pair[0].computes
            )
            reason = "whose narrowest type is a byte" if dtype is DType.I4 else "which computes only with integers"
            problem = f"{each.name.removeprefix('tiny.')} with {dtype} cannot run on tpu, {reason}"
            raise Error(problem, span_of(each), [ELSEWHERE])


def _illegal(op: tiny.TinyOp[Any]) -> DType | None:
    if isinstance(op, tiny.Requant) or (not op.computes and op.spec.dtype is DType.F32):
        return None
    dtypes = [spec_of(value).dtype for value in (*op.operands[::-1], op.result)]
    return next((dtype for dtype in dtypes if dtype not in LEGAL), None)
