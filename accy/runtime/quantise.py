"""Makes i4 weights and their scales from floats, and converts i4 values to and from their packed bytes."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from accy.support.arrays import conform
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType, Port, TensorSpec
from accy.support.packing import packed, unpacked

FLOATS = (DType.F32, DType.F16, DType.BF16)


def pack_i4(values: ArrayLike) -> Array:
    """Packs values in [-8, 7] two to a uint8, which halves the last axis. The earlier is in the low four bits."""
    array = _checked(values, DType.I4, "pack_i4")
    if (length := array.shape[-1]) % 2:
        raise Error(f"pack_i4 needs an even number of values along the last axis, not {length}")
    return packed(array).reshape(*array.shape[:-1], -1)


def unpack_i4(data: ArrayLike) -> Array:
    """The inverse of `pack_i4`: int8 values, with the last axis doubled."""
    array = _checked(data, DType.U8, "unpack_i4")
    return unpacked(array).reshape(*array.shape[:-1], -1)


def quantize_i4(weights: ArrayLike, group: int, dtype: DType = DType.BF16) -> tuple[Array, Array]:
    """Quantises `weights` to int8 values in [-7, 7], with a scale for each `group` along the last axis.

    A scale is its group's largest magnitude over 7, rounded to the float type `dtype`, in which it is returned.
    """
    if (kind := next((each for each in FLOATS if each == dtype), None)) is None:
        raise Error(f"the scales of quantize_i4 are accy.f32, accy.f16 or accy.bf16, not {dtype!r}")
    array = _checked(weights, DType.F32, "quantize_i4").astype(np.float64)
    if not isinstance(group, Integral) or isinstance(group, bool) or group < 1 or array.shape[-1] % group:
        raise Error(f"quantize_i4 needs a group size that divides the last axis, of {array.shape[-1]}, not {group!r}")
    groups, limit = array.reshape(*array.shape[:-1], -1, group), DType.I4.range.high
    if not np.isfinite(groups).all():
        raise Error("quantize_i4 needs finite weights")
    scales = kind.rounded(abs(groups).max(axis=-1, keepdims=True) / limit)
    if np.isinf(scales).any():
        raise Error(f"a weight of {abs(groups).max():g} needs a scale that is too large for {kind}")
    values = np.clip(np.rint(groups / np.where(scales, scales, np.inf)), -limit, limit)
    return values.astype(np.int8).reshape(array.shape), scales[..., 0].astype(kind.numpy)


def _checked(values: ArrayLike, dtype: DType, function: str) -> Array:
    subject = f"the argument of {function}"
    try:
        shape = np.shape(values)
    except ValueError as error:
        raise Error(f"{subject} is not an array: {error}") from None
    if not shape or 0 in shape:
        raise Error(f"{subject} needs at least one axis and one element, but has shape {list(shape)}")
    return conform(values, Port("", TensorSpec(dtype, shape)), subject)
