"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, and how the QLinear operators read their parameters."""

import numpy as np
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import dequantised, quantised
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.movement import take
from accy.frontends.graphs.tensors import BYTES, CARRIED, F32, I8, NIBBLES, U8, ElementType, Tensor
from accy.frontends.onnx.registry import MICROSOFT, handles
from accy.frontends.onnx.storage import numpy_type
from accy.passes.quantisation.utils.values import Parameters, Quantised


def scalar(build: NodeBuilder, parameter: Tensor) -> Tensor:
    require(parameter.size == 1, f"needs one scale or zero point for a whole tensor, not {parameter}")
    return build.reshape(build.folded(parameter), ())


def zero_for(zero: Tensor | None, dtype: ElementType) -> Tensor:
    """The zero point for a tensor of `dtype`, which is 0 if `zero` is left out."""
    require(dtype in BYTES, f"takes int8 or uint8, not {dtype}")
    require(not zero or zero.dtype == dtype, f"has the zero point {zero} for a tensor of {dtype}")
    return zero or Tensor.of(0, dtype)


def per_tensor(build: NodeBuilder, scale: Tensor | None, zero: Tensor | None, dtype: ElementType) -> Parameters:
    """One f32 scale and one zero point, for a tensor of `dtype`."""
    if scale is None or scale.dtype != F32:
        raise VerifyException(f"needs a float32 scale for each operand and for its result, not {scale}")
    return Parameters(*(build.value(scalar(build, each)) for each in (scale, zero_for(zero, dtype))))


def operand(build: NodeBuilder, x: Tensor, scale: Tensor | None, zero: Tensor | None) -> Quantised:
    return Quantised(build.value(x), per_tensor(build, scale, zero, x.dtype))


def _broadcastable(build: NodeBuilder, parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Shapes a per-tensor, per-axis or per-block scale or zero point to broadcast over `x`."""
    if parameter.size == 1 and (parameter.rank <= 1 or not block_size):
        return build.reshape(parameter, ())
    axis = axis_of(x, axis)
    if not block_size:
        require(parameter.shape == (x.shape[axis],), f"cannot broadcast {parameter} along axis {axis} of {x}")
        return build.along_axis(parameter, axis, x.rank)
    blocks = (*x.shape[:axis], -(-x.shape[axis] // block_size), *x.shape[axis + 1 :])
    require(
        block_size > 0 and parameter.shape == blocks, f"cannot broadcast {parameter} over {x} in blocks of {block_size}"
    )
    return take(build, parameter, np.arange(x.shape[axis]) // block_size, axis)


def _float_type(code: int, scale: Tensor) -> ElementType:
    dtype = numpy_type(code) if code else scale.dtype
    require(scale.is_float and Tensor(dtype, ()).is_float, f"works in {dtype} with the scale {scale}, not in floats")
    return dtype


@handles("QuantizeLinear")
def quantize_linear(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` applies only to 8-bit floats, which are refused."""
    dtype = numpy_type(output_dtype) if output_dtype else zero.dtype if zero else U8
    require(dtype in (*BYTES, *CARRIED), f"gives {dtype}, and only integers of 4, 8 and 16 bits are supported")
    require(not zero or zero.dtype == dtype, f"gives {dtype}, but has the zero point {zero}")
    scale = build.cast(scale, _float_type(precision, scale))
    scale, zero = (_broadcastable(build, each, x, axis, block_size) for each in (scale, zero or Tensor.of(0, dtype)))
    return quantised(build, x, scale, zero)


@handles("DequantizeLinear")
def dequantize_linear(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    require(not zero or zero.dtype == x.dtype, f"takes {x}, but has the zero point {zero}")
    x, zero = (
        Tensor.of(each.array, I8) if each.array is not None and each.dtype in NIBBLES else each
        for each in (x, zero or Tensor.of(0, x.dtype))
    )
    require(x.dtype.kind in "iu" or x.dtype in NIBBLES, f"takes {x}, and only integers are supported")
    dtype = _float_type(output_dtype, scale)
    scale, zero = (_broadcastable(build, each, x, axis, block_size) for each in (scale, zero))
    return build.cast(dequantised(build, x, scale, zero), dtype)


@handles("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def contrib_conversion(
    build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    """onnxruntime's own versions, which have the types of 4 and 16 bits in any opset."""
    convert = quantize_linear if build.node.op_type == "QuantizeLinear" else dequantize_linear
    return convert(build, x, scale, zero, axis=axis)


@handles("DynamicQuantizeLinear")
def dynamic_quantize_linear(build: NodeBuilder, x: Tensor) -> list[Tensor]:
    require(x.dtype == F32, f"takes float32, not {x}")
    above, below = (build.eltwise(tiny.Maximum, build.reduce(tiny.Max, side, range(x.rank)), 0) for side in (x, -x))
    span = above + below
    # As in onnxruntime, a tensor of zeros has the scale 1.
    scale = build.where(build.compare(span, tiny.Relation.EQ, 0), 1, span / 255)
    zero = quantised(build, below, scale, Tensor.of(0, U8))
    return [quantised(build, x, scale, zero), scale, zero]
