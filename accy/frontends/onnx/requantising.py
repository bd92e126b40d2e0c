"""What quantised operators share: the i32 accumulator, and its requantisation to a byte."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.base import require
from accy.frontends.onnx.building import NodeBuilder, ir_dtype
from accy.frontends.onnx.quantisation import BYTES, is_zero, saturated
from accy.frontends.onnx.tensors import F32, I32, ElementType, Tensor
from accy.support.dtypes import DType

SMALLEST_SCALE = np.finfo(np.float32).smallest_normal
# The offsets in ulp that are tried on a scale, in the search for one that gives the same bytes as floats do.
ULP_OFFSETS = (0, 1, -1, 2, -2, 3, -3, 4, -4)


class AccumulatorBuilder(NodeBuilder):
    """Builds an accumulator in the form that targets match: the weights stay bytes, and only the final sum wraps."""

    @staticmethod
    def within(build: NodeBuilder) -> "AccumulatorBuilder":
        return AccumulatorBuilder(**vars(build))

    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: Tensor,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
    ) -> Tensor:
        return self.tensor(self.builder.op(kind, *map(self.ssa, operands), record=record, dtype=dtype, shape=shape))

    def centred(self, x: Tensor, zero: Tensor | None) -> Tensor:
        require(x.dtype in BYTES, f"takes int8 or uint8, not {x}")
        require(not zero or zero.dtype == x.dtype, f"takes {x}, but has the zero point {zero}")
        if not zero or is_zero(zero):
            return x
        return self.op(tiny.Sub, x, self.broadcast(_scalar_if_uniform(zero), x.shape))

    def finish(self, products: Tensor, bias: Tensor | None = None) -> Tensor:
        require(not bias or bias.dtype == I32, f"needs an int32 bias, not {bias}")
        if bias and not is_zero(bias):
            products = self.op(tiny.Add, products, self.broadcast(bias, products.shape))
        return self.op(tiny.Wrap, products)


def _scalar_if_uniform(parameter: Tensor) -> Tensor:
    array = parameter.array
    return (
        Tensor.of(array.flat[0]) if array is not None and array.size and (array == array.flat[0]).all() else parameter
    )


def scalar(build: NodeBuilder, parameter: Tensor) -> Tensor:
    require(parameter.size == 1, f"needs one scale or zero point for a whole tensor, not {parameter}")
    return build.reshape(parameter, ())


def zero_for(build: NodeBuilder, zero: Tensor | None, dtype: ElementType) -> Tensor:
    """The per-tensor zero point for a tensor of `dtype`, which is 0 if `zero` is left out."""
    require(dtype in BYTES and (not zero or zero.dtype == dtype), f"has the zero point {zero} for a tensor of {dtype}")
    return scalar(build, zero) if zero else Tensor.of(0, dtype)


class Quantised(NamedTuple):
    """Bytes with one scale and one zero point."""

    integers: Tensor
    scale: Tensor
    zero: Tensor

    @staticmethod
    def of(build: NodeBuilder, x: Tensor, scale: Tensor, zero: Tensor | None) -> "Quantised":
        return Quantised(x, scalar(build, scale), zero_for(build, zero, x.dtype))


def ratio(build: NodeBuilder, first: Tensor, second: Tensor, result: Tensor) -> Tensor:
    for each in (first, second, result):
        require(each.is_float and each.dtype == result.dtype, f"needs scales of one float type, not {each}")
    return build.cast(first * second / result, F32)


def requantised(build: NodeBuilder, acc: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """saturate(round_half_even(f32(acc) * scale) + zero)"""
    scale, zero = _scalar_if_uniform(scale), zero_for(build, zero, zero.dtype)
    require(broadcast_shape(scale.shape, acc.shape) == acc.shape, f"cannot scale {acc} by {scale}")
    if scale.array is None or zero.array is None or not ((scale.array >= 0) & np.isfinite(scale.array)).all():
        return saturated(build, build.cast(acc, F32) * scale, zero)
    # Raising a subnormal scale changes nothing, since every i32 rounds to 0 under either scale.
    normal = build.broadcast(Tensor.of(np.maximum(scale.array, SMALLEST_SCALE)), acc.shape)
    return build.op(tiny.Requant, acc, normal, record=tiny.ZeroPoint(int(zero.array)), dtype=ir_dtype(zero.dtype))


def equivalent_scale(
    build: NodeBuilder, accumulators: Tensor, wanted: Tensor, scale: Tensor, zero: Tensor
) -> Tensor | None:
    """A scale near `scale` that requantises each accumulator to its `wanted` byte, so that no floats are needed."""
    if wanted.array is None or scale.array is None or not SMALLEST_SCALE < scale.array < 2**64:
        return None
    for offset in ULP_OFFSETS:
        near = Tensor.of((scale.array.view(np.int32) + np.int32(offset)).view(F32))
        if np.array_equal(build.known(requantised(build, accumulators, near, zero), "bytes"), wanted.array):
            return near
    return None
