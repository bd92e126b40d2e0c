"""The integer arithmetic of quantised operators: that of onnxruntime's kernels, to the bit."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.values import Value
from accy.passes.quantisation.utils.folding import Constant, scalar_of, unbroadcast
from accy.passes.quantisation.utils.values import Parameters, Quantised
from accy.support.dtypes import DType, Shape

F32, I32 = DType.F32, DType.I32
SMALLEST_SCALE = np.finfo(np.float32).smallest_normal
# The offsets in ulp that are tried on a scale, in the search for one that gives the same bytes as floats do.
ULP_OFFSETS = (0, 1, -1, 2, -2, 3, -3, 4, -4)


def accumulator(products: Value, bias: Value | None = None) -> Value:
    """wrap32(products + bias). Only this last sum wraps, which is the form that targets match."""
    if bias is not None and scalar_of(bias) != 0:
        products = products + bias.broadcast(products.shape)
    return products.apply(tiny.Wrap)


def requantise(acc: Value, scale: Value, zero: Value) -> Value:
    """saturate(round_half_even(f32(acc) * scale) + zero): a `requant`, unless the parameters call for floats."""
    build, offset, scale = acc.build, scalar_of(zero), unbroadcast(scale.cast(F32))
    if offset is None or not (isinstance(scale, Constant) and ((scale.array >= 0) & np.isfinite(scale.array)).all()):
        return Parameters(build.splat(1, F32), zero).quantise(acc.cast(F32) * scale.broadcast(acc.shape))
    # Raising a subnormal scale changes nothing, since every i32 rounds to 0 under either scale.
    normal = build.constant(np.maximum(scale.array, SMALLEST_SCALE), F32).broadcast(acc.shape)
    return build.op(tiny.Requant, acc, normal, record=tiny.ZeroPoint(int(offset)), dtype=zero.dtype)


def add(a: Quantised, b: Quantised, result: Parameters) -> Value:
    """a + b, for constant per-tensor parameters."""
    shape, own = broadcast_shape(a.integers.shape, b.integers.shape), a.integers.shape
    # The two operands round differently. onnxruntime puts one that is broadcast along the innermost axis second.
    innermost = max((axis for axis in range(-len(shape), 0) if shape[axis] > 1), default=None)
    if innermost is None or len(own) < -innermost or own[innermost] == 1:
        a, b = b, a
    records = [record for each in (a.parameters, b.parameters, result) if (record := each.record)]
    weights = tiny.RequantAddParams.of([each.scale.array[0] for each in records], [each.zero for each in records])
    return a.integers.build.broadcasting(tiny.RequantAdd, a.integers, b.integers, record=weights)


def multiply(a: Quantised, b: Quantised, result: Parameters) -> Value:
    """a * b. Unlike the other operators, it adds the zero point before it rounds."""
    products, scale = a.centred() * b.centred(), a.scale * b.scale / result.scale

    def in_floats(integers: Value) -> Value:
        return (integers.cast(F32) * scale + result.zero.cast(F32)).apply(tiny.Round).cast(result.zero.dtype)

    all_products = _all_centred(a).reshape((256, 1)) * _all_centred(b)
    exact_scale = _equivalent_scale(all_products, in_floats, scale, result.zero)
    return requantise(products, exact_scale, result.zero) if exact_scale else in_floats(products)


def rescale(x: Quantised, result: Parameters, factor: float = 1) -> Value | None:
    """quantise(dequantise(x) * factor) in integers, or None if ties or the parameters make that impossible."""
    if factor == 1 and result.key and x.parameters.key == result.key:
        return x.integers

    def in_floats(integers: Value) -> Value:
        return result.quantise(integers.cast(F32) * x.scale * factor)

    exact_scale = _equivalent_scale(_all_centred(x), in_floats, x.scale * factor / result.scale, result.zero)
    return exact_scale and requantise(x.centred(), exact_scale, result.zero)


def mean(x: Quantised, axes: Sequence[int], result: Parameters, divisor: Value | None = None) -> Value:
    """The sum of `x` over `axes`, divided by `divisor`, which by default is the number of terms."""
    build, count = x.integers.build, math.prod(x.integers.shape[axis] for axis in axes)
    acc = accumulator(build.sum(x.integers, axes), x.zero.cast(I32) * -count)
    return requantise(acc, x.scale / (result.scale * (divisor or count)), result.zero)


def average_pool(
    x: Quantised, sizes: Shape, dims: tuple[tiny.WindowDim, ...], divisors: Value, result: Parameters
) -> Value:
    """The sum of each window of `x` [N, C, ...], divided by its element of `divisors`."""
    build, (batch, channels, *spatial) = x.integers.build, x.integers.shape
    if list(sizes) == spatial and all(dim.low == dim.high == 0 for dim in dims):
        means = mean(x, range(2, 2 + len(sizes)), result, unbroadcast(divisors).reshape(()))
        return means.reshape((batch, channels, *[1] * len(sizes)))
    ones, depthwise = build.splat(1, DType.I8, (channels, 1, *sizes)), tiny.ConvParams(dims, channels, useful_macs=0)
    acc = accumulator(build.op(tiny.Conv, x.centred(), ones, record=depthwise))
    return requantise(acc, x.scale / (result.scale * divisors), result.zero)


def _all_centred(x: Quantised) -> Value:
    """Each of the 256 byte values minus the zero point of `x`."""
    low, high = x.zero.dtype.range
    return x.zero.build.constant(np.arange(low, high + 1), I32) - x.zero.reshape(())


def _equivalent_scale(accs: Value, in_floats: Callable[[Value], Value], scale: Value, zero: Value) -> Value | None:
    """A scale near `scale` with which `requant` gives each of `accs` the byte that `in_floats` gives it."""
    number = scalar_of(scale)
    if number is None or not SMALLEST_SCALE < number < 2**64 or not isinstance(wanted := in_floats(accs), Constant):
        return None
    for offset in ULP_OFFSETS:
        near = accs.build.constant(np.array(np.float32(number).view(np.int32) + offset, np.int32).view(np.float32), F32)
        if isinstance(found := requantise(accs, near, zero), Constant) and np.array_equal(found.array, wanted.array):
            return near
    return None
