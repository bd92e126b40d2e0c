"""The versions of operators, all from before opset 11, whose form or meaning a later version changed.

Each handler restates its node for the handler of the current version. onnx's version converter is not used: it changes
the meaning of some nodes, and which ones depends on the release.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import prelu
from accy.frontends.graphs.building import NodeBuilder, axis_of
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.movement import concat
from accy.frontends.graphs.tensors import F32, I64, Tensor
from accy.frontends.onnx.elementwise import cast, clip
from accy.frontends.onnx.indexing import pad, slice_of, split_tensor
from accy.frontends.onnx.matmul import gemm
from accy.frontends.onnx.normalisations import batch_normalisation
from accy.frontends.onnx.registry import HANDLERS, handles
from accy.frontends.onnx.resizing import resize
from accy.frontends.onnx.shapes import dropout, reshape, tile
from accy.support.dtypes import Shape

FLOAT_MAX = float(np.finfo(np.float32).max)


def _int64_vector(numbers: Sequence[int]) -> Tensor:
    return Tensor.of(numbers, I64)


def _like(build: NodeBuilder, number: float, x: Tensor) -> Tensor:
    """A float attribute as a constant with the type of `x`."""
    return build.cast(Tensor.of(number, F32), x.dtype)


def _as_integers(build: NodeBuilder, tensor: Tensor, role: str) -> Tensor:
    """Converts counts to int64. In opset 1 they have the data's type, which is a float type."""
    integers = build.cast(Tensor.of(array := build.known(tensor, role)), I64)
    require(np.array_equal(build.known(integers, role), array), f"needs whole numbers as its {role}")
    return integers


def _require_test_mode(is_test: int) -> None:
    require(bool(is_test), "is in training mode, which is not supported: before opset 7, inference needs is_test = 1")


# ---- Broadcasting, which follows NumPy only from opset 7 ----


@handles("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", before=7)
def binary(build: NodeBuilder, a: Tensor, b: Tensor, *, axis: int | None = None, broadcast: int = 0) -> Tensor:
    """Broadcasts `b` to the shape of `a`. Its axes line up with those of `a` from `axis`, or with the last ones."""
    require(bool(broadcast) or a.shape == b.shape, f"needs broadcast = 1 to combine {a} and {b} before opset 7")
    if broadcast and axis is not None and b.size != 1:
        require(0 <= axis <= a.rank - b.rank, f"cannot broadcast {b} to {a} from axis {axis}")
        b = build.reshape(b, (*b.shape, *[1] * (a.rank - b.rank - axis)))
    require(broadcast_shape(a.shape, b.shape) == a.shape, f"cannot broadcast {b} to {a}")
    result = HANDLERS["", build.node.op_type].function(build, a, b)
    assert isinstance(result, Tensor)
    return result


@handles("Gemm", before=7)
def gemm_with_flag(
    build: NodeBuilder,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: int = 0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(build, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    require(bool(broadcast) or not beta or c.shape == y.shape, f"needs broadcast = 1 to add {c} to {y} before opset 7")
    return y


@handles("PRelu", before=7)
def prelu_by_channel(build: NodeBuilder, x: Tensor, slope: Tensor) -> Tensor:
    """Before opset 7, a vector of slopes has one for each channel."""
    if slope.size == 1:
        slope = build.reshape(slope, ())
    elif slope.rank == 1 and x.rank > 1:
        require(slope.size == x.shape[1], f"needs a slope for each channel of {x}, not {slope}")
        slope = build.along_axis(slope, 1, x.rank)
    return prelu(build, x, slope)


# ---- Training and inference ----


@handles("BatchNormalization", before=7)
def batch_normalisation_with_flag(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Tensor:
    _require_test_mode(is_test)
    return batch_normalisation_by_activation(build, x, scale, bias, mean, variance, epsilon=epsilon, spatial=spatial)


@handles("BatchNormalization", before=9)
def batch_normalisation_by_activation(
    build: NodeBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Tensor:
    """If `spatial` is 0, the parameters may have a value for each element of a sample, not just for each channel."""
    parameters = [scale, bias, mean, variance]
    if spatial or scale.rank < 2:
        return batch_normalisation(build, x, *parameters, epsilon=epsilon)
    for each in parameters:
        require(each.shape == x.shape[1:], f"needs a value for each activation of {x}, not {each}")
    rows, vectors = (
        build.reshape(x, (x.shape[0], scale.size)),
        [build.reshape(each, (each.size,)) for each in parameters],
    )
    return build.reshape(batch_normalisation(build, rows, *vectors, epsilon=epsilon), x.shape)


@handles("Dropout", before=7)
def dropout_with_flag(build: NodeBuilder, x: Tensor, *, is_test: int = 0, ratio: float = 0.5) -> Tensor:
    """Test mode leaves the mask unfilled, so a node whose mask is read is refused."""
    _require_test_mode(is_test or not ratio)
    return x


@handles("Dropout", before=10)
def dropout_with_float_mask(build: NodeBuilder, x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    y, mask = dropout(build, x)
    return [y, build.cast(mask, x.dtype)]


# ---- Attributes that became inputs, or changed their type or default ----


@handles("Cast", before=6)
def cast_by_name(build: NodeBuilder, x: Tensor, *, to: str) -> Tensor:
    codes = dict(TensorProto.DataType.items())
    require(to in codes, f"casts to {to!r}, which is not the name of a type")
    return cast(build, x, to=codes[to])


@handles("Clip", before=6)
def clip_without_defaults(build: NodeBuilder, x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return clip(build, x, _like(build, min, x), _like(build, max, x))


@handles("Clip", before=11)
def clip_with_attributes(build: NodeBuilder, x: Tensor, *, min: float = -FLOAT_MAX, max: float = FLOAT_MAX) -> Tensor:
    return clip_without_defaults(build, x, min=min, max=max)


@handles("Concat", before=4)
def concat_with_default(build: NodeBuilder, first: Tensor, *others: Tensor, axis: int = 1) -> Tensor:
    return concat(build, first, *others, axis=axis)


@handles("Pad", before=2)
def pad_with_paddings(
    build: NodeBuilder, x: Tensor, *, paddings: Shape, mode: str = "constant", value: float = 0.0
) -> Tensor:
    """ONNX's text orders `paddings` as all beginnings, then all ends, but its example as a pair for each axis."""
    require(
        paddings == paddings[::2] + paddings[1::2],
        "has paddings whose order opset 1 leaves ambiguous; export the model with a later opset",
    )
    return pad_with_attributes(build, x, pads=paddings, mode=mode, value=value)


@handles("Pad", before=11)
def pad_with_attributes(
    build: NodeBuilder, x: Tensor, *, pads: Shape, mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(build, x, _int64_vector(pads), _like(build, value, x), mode=mode)


@handles("Reshape", before=5)
def reshape_with_attribute(build: NodeBuilder, x: Tensor, *, shape: Shape) -> Tensor:
    return reshape(build, x, _int64_vector(shape))


@handles("Slice", before=10)
def slice_with_attributes(build: NodeBuilder, x: Tensor, *, starts: Shape, ends: Shape, axes: Numbers = None) -> Tensor:
    return slice_of(build, x, _int64_vector(starts), _int64_vector(ends), None if axes is None else _int64_vector(axes))


@handles("Split", before=2)
def split_with_floats(
    build: NodeBuilder, x: Tensor, split_input: Tensor | None = None, *, axis: int = 0, split: Numbers = None
) -> list[Tensor]:
    return split_tensor(build, x, split_input and _as_integers(build, split_input, "sizes"), axis=axis, split=split)


@handles("Tile", before=6)
def tile_one_axis(build: NodeBuilder, x: Tensor, tiles: Tensor, axis: Tensor) -> Tensor:
    (count,), (tiled,) = (
        build.integers(_as_integers(build, build.reshape(each, ()), role), role)
        for each, role in ((tiles, "count"), (axis, "axis"))
    )
    repeats = [1] * x.rank
    repeats[axis_of(x, tiled)] = count
    return tile(build, x, _int64_vector(repeats))


# ---- Resizing ----


@handles("Resize", before=11)
def resize_asymmetrically(build: NodeBuilder, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """Resize before opset 11. ONNX defines no coordinate transformation for it, so this follows onnxruntime.

    The nearest element is the one below on an axis that grows, and the one above on an axis that shrinks. Scales that
    change no size change no element either.
    """
    resized = partial(resize, build, coordinate_transformation_mode="asymmetric", mode=mode)
    if mode == "nearest":
        factors = build.known(scales, "scales")
        shrunk = resized(x, scales=Tensor.of(np.minimum(factors, 1)), nearest_mode="ceil")
        y = resized(shrunk, scales=Tensor.of(np.maximum(factors, 1)), nearest_mode="floor")
    else:
        y = resized(x, scales=scales)
    return x if y.shape == x.shape else y


@handles("Upsample")
def upsample(build: NodeBuilder, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    factors = build.known(scales, "scales")
    require(bool((factors >= 1).all()), f"needs scales of at least 1, not {factors.tolist()}")
    return resize_asymmetrically(build, x, scales, mode=mode)


@handles("Upsample", before=9)
def upsample_with_attribute(build: NodeBuilder, x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return upsample(build, x, Tensor.of(scales, F32), mode=mode)


@handles("Upsample", before=7)
def upsample_image(
    build: NodeBuilder, x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Tensor:
    scales = Tensor.of([1, 1, height_scale, width_scale], F32)
    return upsample(build, x, scales, mode="linear" if mode == "bilinear" else mode)
