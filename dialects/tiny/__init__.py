"""The `tiny` dialect: tensors with static shapes, explicit broadcasts and a few primitives.

Integer operations wrap at their result's type. The range check proves that a source program never sees
them do so, and later rewrites are then free to use any identity that holds modulo 2^32. Float operations
are IEEE's, and no rewrite changes what they give.
"""

from xdsl.ir import Dialect

from accy.dialects.tiny.base import Known, TinyOp
from accy.dialects.tiny.convolution import Conv, Slide, Sliding
from accy.dialects.tiny.custom import Callee, CustomCall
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
from accy.dialects.tiny.floats import (
    Approximated,
    Compare,
    Convert,
    Div,
    Erf,
    Exp,
    Log,
    Relation,
    Round,
    Sigmoid,
    Sqrt,
    Tanh,
    Test,
    Where,
)
from accy.dialects.tiny.layout import Axes, Broadcast, Layout, Reshape, StopGradient, Transpose
from accy.dialects.tiny.pieces import Along, Concat, Gather, Pad, Pieces, Slice, Steps
from accy.dialects.tiny.pooling import MaxPool, Pooling
from accy.dialects.tiny.quantised import Dequantise, Grid, Quantise, RequantAdd, Weights
from accy.dialects.tiny.reductions import Matmul, Max, Offsets, Product, Reduction, Sum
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
    *(Div, Sqrt, Round, Exp, Log, Tanh, Sigmoid, Erf, Convert, Compare, Where),
    *(Broadcast, Reshape, Transpose, StopGradient, Sum, Max, Matmul, Conv),
    *(Slice, Pad, Concat, Gather, MaxPool, RequantAdd, Quantise, Dequantise),
)
Tiny = Dialect("tiny", [Input, Constant, Output, Fusion, Yield, RangesChecked, CustomCall, *PRIMITIVES])

__all__ = [
    "PRIMITIVES", "Abs", "Add", "Along", "Amount", "Approximated", "Axes", "Broadcast", "Callee", "Cast", "Compare",
    "Concat", "Constant", "Conv", "Convert", "CustomCall", "Declaration", "Dequantise", "Div", "Elementwise", "Erf",
    "Exp", "Fusion", "Gather", "Grid", "Input", "Known", "Layout", "Log", "Matmul", "Max", "MaxPool", "Maximum",
    "Minimum", "Mul", "Name", "Neg", "Offsets", "Output", "Pad", "Pieces", "Pooling", "Product", "Quantise",
    "RangesChecked", "Reduction", "Relation", "Requant", "RequantAdd", "Reshape", "Round", "Shl", "Shr", "Sigmoid",
    "Slice", "Slide", "Sliding", "Sqrt", "Steps", "StopGradient", "Sub", "Sum", "Tanh", "Test", "Tiny", "TinyOp",
    "Transpose", "Values", "Weights", "Where", "Wrap", "Yield", "ZeroPoint",
]  # fmt: skip
