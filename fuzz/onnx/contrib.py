"""Generators of the float operators that onnxruntime's optimiser and weight quantiser write."""

from accy.fuzz.onnx.drawing import Draw, draws
from accy.fuzz.onnx.layout import NOT_SCALAR
from accy.fuzz.onnx.models import F16, F32, MICROSOFT, U8, Value
from accy.fuzz.onnx.quantised import BESIDE, integers, scale_of

TYPES = (F32, F16)


@draws(f"{MICROSOFT}.Gelu", "BiasGelu", "FastGelu", "QuickGelu", opsets=BESIDE)
def gelu(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR, TYPES)
    has_bias = draw.op_type == "BiasGelu" or (draw.op_type == "FastGelu" and draw.chance(0.6))
    attributes = draw.some(alpha=draw.number()) if draw.op_type == "QuickGelu" else {}
    draw.node(x, draw.operand(x.shape[-1:], x.dtype) if has_bias else None, **attributes)


@draws("SimplifiedLayerNormalization", opsets=BESIDE)
def rms_normalisation(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR, TYPES)
    attributes = draw.some(axis=draw.axis(x.rank), epsilon=draw.number(1e-3, 0.5), stash_type=1)
    axis = attributes.get("axis", -1)
    assert isinstance(axis, int)
    draw.node(x, draw.operand(x.shape[axis:], x.dtype), **attributes)


@draws("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", opsets=BESIDE)
def skip_normalisation(draw: Draw) -> None:
    x = draw.first((2, 3), TYPES)
    skip = draw.operand(draw.one_of((x.shape, x.shape, x.shape[-2:])), x.dtype)
    count = 2 if draw.op_type == "SkipLayerNormalization" else 1
    addends = (draw.operand(x.shape[-1:], x.dtype) if draw.chance(0.6) else None for _ in range(count))
    operands = x, skip, draw.operand(x.shape[-1:], x.dtype), *addends
    # The last output is the sum that was normalised. The default epsilon is too small for a row of equal elements.
    draw.nodes(draw.one_of((1, 4)), *operands, epsilon=draw.number(1e-3, 0.5))


@draws("MatMulNBits", weight=3, opsets=BESIDE)
def matmul_n_bits(draw: Draw) -> None:
    dtype, bits, block_size = draw.type_among(TYPES), draw.one_of((2, 4, 4, 8)), draw.one_of((16, 32))
    depth, columns = draw.between(1, 70), draw.between(1, 4)
    blocks = -(-depth // block_size)
    a = draw.given(draw.elements((*draw.shape((1, 2)), depth), dtype), is_main=True)
    weights = draw.setting(integers(draw, (columns, blocks, block_size * bits // 8), U8), U8)
    zeros: Value | None = None
    if draw.chance(0.5):
        zeros = draw.setting(integers(draw, (columns, -(-blocks * bits // 8)), U8), U8)
    elif bits == 4 and draw.chance(0.4):
        zeros = draw.setting(draw.random.uniform(0, 15, (columns, blocks)), dtype)
    scales = scale_of(draw, (columns, blocks), 2.0**-bits, dtype)
    bias = draw.operand((columns,), dtype) if draw.chance(0.5) else None
    # A higher accuracy_level lets onnxruntime round the activations.
    attributes = draw.unless_default("bits", bits, 4) | draw.some(accuracy_level=draw.flag())
    draw.node(a, weights, scales, zeros, None, bias, K=depth, N=columns, block_size=block_size, **attributes)
