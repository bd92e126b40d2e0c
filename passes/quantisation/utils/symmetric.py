"""Symmetric quantisation with a scale per vector along one axis: of weights, and at run time of activations."""

import math
from typing import NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.values import Value
from accy.passes.quantisation.utils.folding import Constant, unbroadcast
from accy.support.dtypes import Array, DType

F32, I32 = DType.F32, DType.I32
INT8_LIMIT = 127
# The largest magnitude that the TPU's array takes in two limbs.
WIDE_LIMIT = 65535
# The scale of a vector of zeros. Its reciprocal is a normal f32.
LEAST_SCALE = 2.0**-120
# A regular Hadamard matrix, with H @ H = 16 I. Sylvester's would pile a block's mean into its first channel.
HADAMARD = np.kron(*[1 - 2 * np.eye(4, dtype=np.int8)] * 2)
BLOCK = len(HADAMARD)
# Weights are quantised in slabs of about this many elements, so that no second float copy is made.
SLAB_ELEMENTS = 1 << 20


class Scaled(NamedTuple):
    """The tensor `integers * scale`. The scale has the integers' rank, and the size 1 on the quantised axis."""

    integers: Value
    scale: Value

    def transpose(self, axes: tuple[int, ...]) -> "Scaled":
        return Scaled(self.integers.transpose(axes), self.scale.transpose(axes))


def quantise_weights(
    weights: Constant, axis: int, *, rotated: bool = False, least: float = LEAST_SCALE, run: int = 1
) -> Scaled:
    """int8 weights, with no scale below `least`. If `rotated`, they are those of each block times H / 16.

    Each `run` of adjacent weights is rounded so that its sum stays as near as it can.
    """
    vectors = np.moveaxis(weights.array, axis, -1)
    flat = vectors.reshape(-1, depth := vectors.shape[-1])
    integers, scales = np.empty(flat.shape, np.int8), np.empty((len(flat), 1), np.float32)
    for start in range(0, len(flat), step := max(1, SLAB_ELEMENTS // depth)):
        slab = np.array(flat[start : start + step], np.float32, order="C")
        if rotated:
            slab = (slab.reshape(-1, BLOCK) @ (HADAMARD / np.float32(BLOCK))).reshape(slab.shape)
        scale = scales[start : start + step] = np.maximum(abs(slab).max(1, keepdims=True) / INT8_LIMIT, least)
        integers[start : start + step] = _balanced((slab / scale).reshape(-1, run)).reshape(slab.shape)

    def placed(array: Array, dtype: DType) -> Value:
        return weights.build.constant(np.moveaxis(array.reshape(*vectors.shape[:-1], -1), -1, axis), dtype)

    return Scaled(placed(integers, DType.I8), placed(scales, F32))


def _balanced(runs: Array) -> Array:
    """Rounds to nearest, and then moves those nearest to a tie the other way until each row's errors cancel."""
    nearest: Array = np.rint(runs)
    if runs.shape[1] == 1:
        return nearest
    errors = runs - nearest
    excess = np.rint(errors.sum(1, keepdims=True))
    ranks = (errors * -np.sign(excess)).argsort(1, kind="stable").argsort(1)
    return np.asarray(np.clip(nearest + np.sign(excess) * (ranks < abs(excess)), -INT8_LIMIT, INT8_LIMIT))


def quantise_rows(x: Value, axis: int, limit: int = INT8_LIMIT, *, signed: bool = True) -> Scaled:
    """Maps the largest magnitude along `axis` to `limit`. A NaN or an infinity makes its vector's scale one too."""
    largest = x.build.max(x.apply(tiny.Abs) if signed else x, [axis], keep=True).cast(F32)
    scale = (largest * (1 / limit)).apply(tiny.Maximum, LEAST_SCALE)
    return Scaled(to_integers(x.cast(F32) * (1 / scale), limit, signed=signed), scale)


def to_integers(steps: Value, limit: int, *, signed: bool = True) -> Value:
    """Rounds to a byte if `limit` fits one, or else truncates to an i32 within it. Either is one vector pass."""
    byte = DType.I8 if signed else DType.U8
    if limit <= byte.range.high:
        return steps.build.op(tiny.Quantise, steps, record=tiny.QuantParams.of(1, 0), dtype=byte)
    return steps.cast(I32).apply(tiny.Maximum, -limit * signed).apply(tiny.Minimum, limit)


def quantise_rotated_rows(x: Value, limit: int = INT8_LIMIT) -> Scaled:
    """Quantises the rows of `x` with each block times H. The rotation is an integer product, on 17 bits."""
    wide = quantise_rows(x, last := len(x.shape) - 1, WIDE_LIMIT)
    rotated = quantise_rows(rotate(wide.integers), last, limit)
    return Scaled(rotated.integers, wide.scale * rotated.scale)


def rotate(integers: Value) -> Value:
    """Multiplies each block of the last axis by H, which is one weight tile and counts for no `macs`."""
    blocks = integers.reshape((math.prod(integers.shape) // BLOCK, BLOCK))
    hadamard = integers.build.constant(HADAMARD, DType.I8)
    return blocks.apply(tiny.Matmul, hadamard, record=tiny.Offsets(moves_only=True)).reshape(integers.shape)


def dequantised(accumulator: Value, *scales: Value) -> Value:
    result = accumulator.cast(F32)
    for scale in scales:
        result = result * unbroadcast(scale)
    return result


def widest_limit(depth: int, other: int | None = INT8_LIMIT + 1) -> int:
    """The largest limit with which `depth` products fit an i32: with factors up to `other`, or both that wide."""
    room = I32.range.high // depth
    return min(WIDE_LIMIT, room // other if other else math.isqrt(room))
