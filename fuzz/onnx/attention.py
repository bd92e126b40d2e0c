"""Generators of Attention and RotaryEmbedding."""

import numpy as np

from accy.fuzz.onnx.drawing import Draw, draws
from accy.fuzz.onnx.models import BOOL, F32, Type, Value, type_code
from accy.fuzz.trees import Shape


def _mask(draw: Draw, scores: Shape, dtype: Type) -> Value:
    """A mask that may hide every key from a query. One that is short of keys is broadcast, or from opset 24 padded."""
    *outer, queries, keys = scores
    short = draw.between(1, keys) if draw.opset > 23 else 1
    shape = (*draw.narrower(tuple(outer)), queries, short if draw.chance(0.3) else keys)
    is_seen = draw.random.random(shape) < 0.7
    if draw.chance(0.5):
        return draw.given(is_seen.astype(BOOL))
    return draw.given(np.where(is_seen | draw.chance(0.5), draw.elements(shape, dtype), -np.inf).astype(dtype))


@draws("Attention", weight=5)
def attention(draw: Draw) -> None:
    dtype, is_packed = draw.type_among(draw.types()), draw.chance(0.4)
    batch, shared_heads, group = (draw.between(1, 2) for _ in range(3))
    queries, keys, channels, value_channels = (draw.between(1, 4) for _ in range(4))

    def tokens(heads: int, count: int, width: int) -> Value:
        shape = (batch, count, heads * width) if is_packed else (batch, heads, count, width)
        return draw.given(draw.elements(shape, dtype), is_main=True)

    query = tokens(shared_heads * group, queries, channels)
    key, value = (tokens(shared_heads, keys, width) for width in (channels, value_channels))
    past = draw.between(1, 3) if draw.chance(0.4) else 0
    cache = [
        draw.operand((batch, shared_heads, past, each), dtype) if past else None for each in (channels, value_channels)
    ]
    mask = _mask(draw, (batch, shared_heads * group, queries, past + keys), dtype) if draw.chance(0.6) else None
    has_counts = draw.opset > 23 and not past and draw.chance(0.4)
    counts = draw.setting(draw.random.integers(1, keys + 1, batch), varies=0.5) if has_counts else None
    attributes = draw.some(
        is_causal=draw.flag(),
        scale=draw.number(0.1, 1),
        softcap=draw.one_of((0.0, 0.0, draw.number(0.5, 3))),
        softmax_precision=type_code(F32),
        qk_matmul_output_mode=draw.between(0, 3),
        left_window_size=draw.between(-1, 2),
        right_window_size=draw.between(-1, 2),
    )
    attributes |= {"q_num_heads": shared_heads * group, "kv_num_heads": shared_heads} if is_packed else {}
    draw.nodes(draw.one_of((3, 4)) if past else 1, query, key, value, mask, *cache, counts, **attributes)


@draws("RotaryEmbedding", weight=5)
def rotary_embedding(draw: Draw) -> None:
    dtype, is_packed = draw.type_among(draw.types()), draw.chance(0.5)
    batch, heads, tokens, pairs = (draw.between(1, 3) for _ in range(4))
    shape = (batch, tokens, heads * 2 * pairs) if is_packed else (batch, heads, tokens, 2 * pairs)
    x, rotated = draw.given(draw.elements(shape, dtype), is_main=True), draw.between(1, pairs)
    attributes = draw.some(interleaved=draw.flag()) | ({"num_heads": heads} if is_packed else {})
    attributes |= draw.unless_default("rotary_embedding_dim", 2 * rotated * (rotated < pairs), 0)
    rows = tokens + 2
    positions = draw.setting(draw.random.integers(0, rows, (batch, tokens)), varies=0.5) if draw.flag() else None
    tables = (draw.operand((rows, rotated) if positions else (batch, tokens, rotated), dtype) for _ in range(2))
    draw.node(x, *tables, positions, **attributes)
