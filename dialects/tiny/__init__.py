"""The `tiny` dialect: tensors with static shapes, explicit broadcasts and a few primitives.

Integer operations wrap at their result's type. The range check proves that a source program never sees
them do so, and later rewrites are then free to use any identity that holds modulo 2^32.
"""

from xdsl.ir import Dialect

from accy.dialects.tiny.base import Known, TinyOp
from accy.dialects.tiny.elementwise import (
    Abs,
    Add,
    Amount,
    Cast,
    Elementwise,
    Maximum,
    Minimum,
    Mul,
    Neg,
    Requant,
    Shl,
    Shr,
    Sub,
    Wrap,
    ZeroPoint,
)
from accy.dialects.tiny.layout import Axes, Broadcast, Layout, Reshape, Transpose
from accy.dialects.tiny.reductions import Matmul, Max, Offsets, Reduction, Sum
from accy.dialects.tiny.structure import (
    Constant,
    Declaration,
    Fusion,
    Input,
    Name,
    Output,
    RangesChecked,
    Values,
    Yield,
)

PRIMITIVES = (
    *(Add, Sub, Mul, Neg, Abs, Shl, Shr, Maximum, Minimum, Cast, Wrap, Requant),
    *(Broadcast, Reshape, Transpose, Sum, Max, Matmul),
)
Tiny = Dialect("tiny", [Input, Constant, Output, Fusion, Yield, RangesChecked, *PRIMITIVES])

__all__ = [
    "PRIMITIVES", "Abs", "Add", "Amount", "Axes", "Broadcast", "Cast", "Constant", "Declaration", "Elementwise",
    "Fusion", "Input", "Known", "Layout", "Matmul", "Max", "Maximum", "Minimum", "Mul", "Name", "Neg", "Offsets",
    "Output", "RangesChecked", "Reduction", "Requant", "Reshape", "Shl", "Shr", "Sub", "Sum", "Tiny", "TinyOp",
    "Transpose", "Values", "Wrap", "Yield", "ZeroPoint",
]  # fmt: skip
