"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import ml_dtypes
import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, axis_of, ir_dtype
from accy.frontends.onnx.indexing import take
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.storage import numpy_type
from accy.frontends.onnx.tensors import F32, I8, U8, ElementType, Tensor

BYTES = (I8, U8)
NIBBLES = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))


def is_zero(zero: Tensor) -> bool:
    return zero.array is not None and not zero.array.any()


def per_tensor_params(scale: Tensor, zero: Tensor) -> tiny.QuantParams | None:
    """Per-tensor quantisation parameters, if the scale is one constant f32 and the zero point one constant integer."""
    if scale.array is None or zero.array is None or scale.dtype != F32 or not scale.size == zero.size == 1:
        return None
    return tiny.QuantParams.of(scale.array.item(), zero.array.item())


def saturated(build: NodeBuilder, steps: Tensor, zero: Tensor) -> Tensor:
    """saturate(round_half_even(steps) + zero), in the type of `zero`."""
    rounded = build.widened(build.eltwise(tiny.Round, steps))
    return build.cast(rounded if is_zero(zero) else rounded + build.cast(zero, F32), zero.dtype)


def quantised(build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    if x.size and x.dtype == F32 and (params := per_tensor_params(scale, zero)):
        return build.op(tiny.Quantise, x, record=params, dtype=ir_dtype(zero.dtype))
    return saturated(build, build.cast(x, scale.dtype) / scale, zero)


def dequantised(build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """(x - zero) * scale, in f32."""
    if x.size and x.dtype in BYTES and (params := per_tensor_params(scale, zero)):
        return build.op(tiny.Dequantise, x, record=params)
    steps = build.cast(x, F32)
    if not is_zero(zero):
        steps = steps - build.cast(zero, F32)
    return steps * build.cast(scale, F32)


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
    require(dtype in BYTES, f"gives {dtype}, and only int8 and uint8 are supported")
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
    require(x.dtype.kind in "iu", f"takes {x}, and only integers are supported")
    dtype = _float_type(output_dtype, scale)
    scale, zero = (_broadcastable(build, each, x, axis, block_size) for each in (scale, zero))
    return build.cast(dequantised(build, x, scale, zero), dtype)


@handles("DynamicQuantizeLinear")
def dynamic_quantize_linear(build: NodeBuilder, x: Tensor) -> list[Tensor]:
    require(x.dtype == F32, f"takes float32, not {x}")
    above, below = (build.eltwise(tiny.Maximum, build.reduce(tiny.Max, side, range(x.rank)), 0) for side in (x, -x))
    span = above + below
    # As in onnxruntime, a tensor of zeros has the scale 1.
    scale = build.where(build.compare(span, tiny.Relation.EQ, 0), 1, span / 255)
    zero = quantised(build, below, scale, Tensor.of(0, U8))
    return [quantised(build, x, scale, zero), scale, zero]
