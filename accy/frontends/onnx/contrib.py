"""The float operators of com.microsoft that onnxruntime's optimiser and weight quantiser write."""

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import product
from accy.frontends.graphs.building import NodeBuilder, ir_dtype
from accy.frontends.graphs.movement import sliced
from accy.frontends.graphs.tensors import I8, U8, Tensor
from accy.frontends.onnx.activations import gelu, swish
from accy.frontends.onnx.normalisations import layer_normalisation, rms_normalisation
from accy.frontends.onnx.registry import MICROSOFT, handles
from accy.support.dtypes import Array, DType, Interval


def _sum(build: NodeBuilder, x: Tensor, *addends: Tensor | None) -> Tensor:
    """`x` plus the addends that are given, in f32 if they are narrower."""
    require(x.is_float, f"takes floats, not {x}")
    total = build.widened(x)
    for each in filter(None, addends):
        require(each.dtype == x.dtype, f"needs inputs of one type, not {x} and {each}")
        total = total + build.broadcast(build.widened(each), x.shape)
    return total


@handles("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def biased_gelu(build: NodeBuilder, x: Tensor, bias: Tensor | None = None) -> Tensor:
    approximation = "tanh" if build.node.op_type == "FastGelu" else "none"
    return build.cast(gelu(build, _sum(build, x, bias), approximate=approximation), x.dtype)


@handles("QuickGelu", domain=MICROSOFT)
def quick_gelu(build: NodeBuilder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(build, x, alpha=alpha)


handles("SimplifiedLayerNormalization", domain=MICROSOFT)(rms_normalisation)


def _skip_results(build: NodeBuilder, x: Tensor, normalised: Tensor, total: Tensor) -> list[Tensor]:
    """The second and third outputs are statistics for training, which onnxruntime's kernels may leave unwritten."""
    require(not (build.is_output_used(1) or build.is_output_used(2)), "gives statistics, which is not supported")
    return [*[build.cast(normalised, x.dtype)] * 3, build.cast(total, x.dtype)]


@handles("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalisation(
    build: NodeBuilder,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _sum(build, x, skip, bias)
    return _skip_results(build, x, layer_normalisation(build, total, gamma, beta, epsilon=epsilon)[0], total)


@handles("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalisation(
    build: NodeBuilder, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _sum(build, x, skip, bias)
    return _skip_results(build, x, rms_normalisation(build, total, gamma, epsilon=epsilon), total)


def _unpacked(build: NodeBuilder, packed: Tensor, bits: int, rows: int, count: int, role: str) -> Array:
    """`rows` rows of `count` unsigned integers. Each row fills whole bytes, from their low bits."""
    width = -(-count * bits // 8)
    require(
        packed.dtype == U8 and packed.size == rows * width, f"needs {rows} x {width} uint8 as its {role}, not {packed}"
    )
    fields = build.known(packed, role).reshape(rows, width, 1) >> np.arange(0, 8, bits, dtype=U8) & (1 << bits) - 1
    return np.array(fields.reshape(rows, -1)[:, :count], np.int16)


@handles("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    build: NodeBuilder,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    group_indices: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    """A mixed-input product: the weights stay narrow in memory, and are widened and scaled in the product's loads.

    `accuracy_level` allows a runtime to narrow `a`, and never requires it.
    """
    require(a.is_float and scales.dtype == a.dtype, f"needs floats and scales of one type, not {a} and {scales}")
    require(bits in (2, 4, 8), f"has weights of {bits} bits, and only 2, 4 and 8 are supported")
    require(not group_indices, "has a g_idx, which is not supported")
    require(min(K, N, block_size) > 0, "needs a K, an N and a block_size above 0")
    blocks = -(-K // block_size)
    integers = _unpacked(build, b, bits, N, blocks * block_size, "weights").reshape(N, blocks, block_size)
    if not (zeros and zeros.is_float):
        integers -= _unpacked(build, zeros, bits, N, blocks, "zero points")[..., None] if zeros else 1 << (bits - 1)
    narrowest = next((each for each in (DType.I4, DType.I8) if Interval.of(integers).within(each.range)), None)
    if narrowest and not a.is_constant:
        # This bypasses the builder's constant folding, which would widen the weights.
        stored = build.tensor(build.builder.constant(integers.astype(I8), narrowest))
        weights = build.op(tiny.Convert, stored, dtype=ir_dtype(a.dtype))
    else:
        weights = build.cast(Tensor.of(integers), a.dtype)
    if zeros and zeros.is_float:
        weights = weights - build.reshape(build.cast(zeros, a.dtype), (N, blocks, 1))
    weights = build.reshape(weights * build.reshape(scales, (N, blocks, 1)), (N, blocks * block_size))
    acc = product(build, a, build.transpose(sliced(build, weights, {1: range(K)}), (1, 0)))
    return build.cast(acc + build.broadcast(build.cast(bias, acc.dtype), acc.shape) if bias else acc, a.dtype)
