"""The operations that the `tpu` target runs, and the `tpu-check-types` pass, which holds a program to them."""

from dataclasses import dataclass

from xdsl.ir import Operation

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.tiny.legalise import Legalise, LegalOps, Obstacle
from accy.passes.tpu.utils.host import host_input, only_outputs_read
from accy.support.dtypes import DType


@dataclass(frozen=True)
class CheckTypes(Legalise):
    """`legalise` for `tpu`: refuse floats, bools, i4, `gather`, and the windows beyond the core.

    An f32 constant may be moved, output, or used as a scale. The host quantises an input that nothing else reads, and
    dequantises what only outputs read.
    """

    name = "tpu-check-types"
    target: str = "tpu"


def _host_part(op: tiny.TinyOp) -> list[Operation]:
    """The operations that the host runs for `op`: a final dequantise, or a quantise with the input that it reads."""
    if isinstance(op, tiny.Dequantise):
        return [op] * only_outputs_read(op.result)
    return [op, source] if isinstance(op, tiny.Quantise) and (source := host_input(op.operands[0])) else []


def _integers(op: tiny.TinyOp) -> Obstacle | None:
    if not op.computes and op.spec.dtype is DType.F32:
        return None
    for dtype in (spec_of(value).dtype for value in (*op.operands[::-1], op.result)):
        if dtype is DType.I4:
            return Obstacle("whose narrowest type is a byte", dtype)
        if dtype not in (DType.I8, DType.U8, DType.I32):
            return Obstacle("which computes only with integers", dtype)
    return None


def _plain_windows(op: tiny.Conv | tiny.MaxPool) -> Obstacle | None:
    if len(op.record.slides) > 2:
        return Obstacle("whose windows have one or two axes")
    is_plain = all(dim.low >= 0 and dim.input_dilation == 1 for dim in op.record.slides)
    if not is_plain or (isinstance(op, tiny.Conv) and op.record.flip):
        return Obstacle("whose windows cannot have a flipped kernel, negative padding or input dilation")
    return None


def _data_dependent_addresses(op: tiny.Gather) -> Obstacle:
    return Obstacle("whose addresses cannot depend on data", advice="where the indices are known, take slices")


TPU_OPS = LegalOps(
    {
        **dict.fromkeys((tiny.Input, tiny.Constant, tiny.Layout, tiny.Slice, tiny.Pad, tiny.Concat), (_integers,)),
        **dict.fromkeys((tiny.Elementwise, tiny.Reduction, tiny.Matmul), (_integers,)),
        **dict.fromkeys((tiny.Conv, tiny.MaxPool), (_integers, _plain_windows)),
        tiny.Requant: (),
        tiny.Gather: (_data_dependent_addresses,),
    },
    on_host=_host_part,
)
