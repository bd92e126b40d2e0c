"""Attention and RotaryEmbedding."""

import math
from functools import partial, reduce

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import product
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.movement import concat, gathered, padded, parts, sliced, stacked
from accy.frontends.graphs.tensors import BOOL, F32, Tensor
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.storage import numpy_type

# Swaps the axes of tokens and heads.
SWAPPED = (0, 2, 1, 3)


def _split_heads(build: NodeBuilder, x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, heads * channels] -> [batch, tokens, heads, channels]."""
    require(heads > 0 and x.shape[2] % heads == 0, f"cannot split {x} into {heads} heads")
    return build.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


@handles("Attention")
def attention(
    build: NodeBuilder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Tensor]:
    """The softmax is in f32 whatever `softmax_precision` says. `key_counts` is ONNX's `nonpad_kv_seqlen`."""
    is_packed, dtype = query.rank == 3, query.dtype
    require(query.rank == key.rank == value.rank in (3, 4), f"takes 3 axes each or 4, not {query}, {key} and {value}")
    require(Tensor(numpy_type(softmax_precision), ()).is_float, "needs a float type as its softmax_precision")
    require(qk_matmul_output_mode in range(4), f"has the unknown qk_matmul_output_mode {qk_matmul_output_mode}")
    require(min(left_window_size, right_window_size) >= -1, "needs window sizes of -1 or more")
    require(bool(past_key) == bool(past_value), "needs both past_key and past_value, or neither")
    require(not (past_key and key_counts), "has both past_key and nonpad_kv_seqlen")
    if is_packed:
        packed = (query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads)
        query, key, value = (build.transpose(_split_heads(build, *each), SWAPPED) for each in packed)
    if past_key and past_value:
        key, value = concat(build, past_key, key, axis=2), concat(build, past_value, value, axis=2)
    require(query.size > 0 < key.size and value.size > 0, "has no query or no key, which is not supported")
    (batch, _, queries, channels), keys, past = query.shape, key.shape[2], past_key.shape[2] if past_key else 0

    # Each query's position among the keys, and the conditions under which it sees a key.
    rows, columns = build.indices(np.arange(queries)[:, None] + past), build.indices(np.arange(keys))
    conditions = []
    if key_counts:
        require(key_counts.shape == (batch,), f"needs a nonpad_kv_seqlen for each of {batch} sequences")
        counts = build.reshape(key_counts, (batch, 1, 1, 1))
        rows = rows - queries + counts
        conditions.append(build.compare(columns, Relation.LT, counts))
    if left_window_size >= 0:
        conditions.append(build.compare(columns + min(left_window_size, queries + keys), Relation.GE, rows))
    if right_window_size >= 0:
        conditions.append(build.compare(columns - min(right_window_size, queries + keys), Relation.LE, rows))
    if is_causal and key_counts:
        conditions.append(build.compare(columns, Relation.LE, rows))
    mask = _joined_mask(build, mask, conditions, keys)
    record = tiny.AttentionParams(
        1 / math.sqrt(channels) if scale is None else scale, causal=past if is_causal and not key_counts else None
    )

    is_blind, safe_mask = _without_blind_queries(build, mask, record, queries) if mask else (None, None)
    stages = []
    if softcap > 0 or build.is_output_used(3):
        # The composite has no cap, and does not give its scores.
        stages = _score_stages(build, query, key, mask, record, softcap)
        scores = build.where(is_blind, 0, stages[-1]) if is_blind else stages[-1]
        weights = build.op(tiny.Softmax, scores, record=tiny.SoftmaxParams((3,)))
        stages.append(build.where(is_blind, 0, weights) if is_blind else weights)
        result = product(build, stages[-1], _for_each_query_head(build, value, query))
    else:
        masks = [build.broadcast(safe_mask, (*query.shape[:3], keys))] if safe_mask else []
        operands = query, key, value if value.dtype == dtype else build.cast(value, build.widened(query).dtype)
        result = build.op(tiny.Attention, *operands, *masks, record=record)
        result = build.where(is_blind, 0, result) if is_blind else result
    if is_packed:
        result = build.reshape(build.transpose(result, SWAPPED), (batch, queries, result.shape[1] * result.shape[3]))
    chosen = stages[qk_matmul_output_mode:][:1]
    return [build.cast(result, dtype), key, value, *(build.cast(each, dtype) for each in chosen)]


def _masked(build: NodeBuilder, scores: Tensor, mask: Tensor) -> Tensor:
    return build.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + build.cast(mask, scores.dtype)


def _joined_mask(build: NodeBuilder, mask: Tensor | None, conditions: list[Tensor], keys: int) -> Tensor | None:
    """One mask, of bool or f32, that also hides the keys for which a condition fails, and those past its own end."""
    if mask:
        require(mask.rank > 0 and mask.shape[-1] <= keys, f"has the mask {mask} for {keys} keys")
        mask = mask if mask.dtype == BOOL else build.cast(mask, F32)
        if build.node.opset < 24:
            # Only later opsets pad a short mask. Here a last axis of 1 stands for every key.
            mask = build.broadcast(mask, (*mask.shape[:-1], keys))
        elif missing := keys - mask.shape[-1]:
            hidden = Tensor.of(-math.inf if mask.is_float else False, mask.dtype)
            mask = padded(build, mask, [*[(0, 0)] * (mask.rank - 1), (0, missing)], hidden)
        if mask.is_float:
            return reduce(partial(_masked, build), conditions, mask)
        conditions = [mask, *conditions]
    return reduce(partial(build.eltwise, tiny.Minimum), conditions) if conditions else None


def _causal_mask(queries: int, keys: int, offset: int) -> Tensor:
    return Tensor.of(np.tri(queries, keys, offset, bool))


def _without_blind_queries(
    build: NodeBuilder, mask: Tensor, record: tiny.AttentionParams, queries: int
) -> tuple[Tensor | None, Tensor]:
    """Which queries see no key, if any can, and a mask under which those see every key.

    Their results must be 0. A softmax of nothing but -inf is NaN, and would make the gradients NaN too.
    """
    is_seen = build.compare(mask, Relation.NE, -math.inf) if mask.is_float else mask
    if record.causal is not None:
        is_seen = build.eltwise(tiny.Minimum, is_seen, _causal_mask(queries, mask.shape[-1], record.causal))
    is_blind = build.compare(build.max(is_seen, [is_seen.rank - 1], keep=True), Relation.EQ, 0)
    if is_blind.array is not None and not is_blind.array.any():
        return None, mask
    return is_blind, build.where(is_blind, 0 if mask.is_float else 1, mask)


def _for_each_query_head(build: NodeBuilder, x: Tensor, query: Tensor) -> Tensor:
    """Repeats each head of the keys or values for its group of query heads."""
    (batch, heads, *rest), wanted = x.shape, query.shape[1]
    require(batch == query.shape[0] and wanted % heads == 0, f"cannot share the heads of {x} among those of {query}")
    copies = build.broadcast(build.reshape(x, (batch, heads, 1, *rest)), (batch, heads, wanted // heads, *rest))
    return build.cast(build.reshape(copies, (batch, wanted, *rest)), build.widened(query).dtype)


def _score_stages(
    build: NodeBuilder, query: Tensor, key: Tensor, mask: Tensor | None, record: tiny.AttentionParams, softcap: float
) -> list[Tensor]:
    """The scores when they are scaled, capped and masked, in the order of `qk_matmul_output_mode`."""
    keys = build.transpose(_for_each_query_head(build, key, query), (0, 1, 3, 2))
    scaled = product(build, build.widened(query), keys) * record.scale
    capped = build.eltwise(tiny.Tanh, scaled / softcap) * softcap if softcap > 0 else scaled
    causal = None if record.causal is None else _causal_mask(query.shape[2], key.shape[2], record.causal)
    masks = [build.broadcast(each, scaled.shape) for each in (mask, causal) if each]
    return [scaled, capped, reduce(partial(_masked, build), masks, capped)]


@handles("RotaryEmbedding")
def rotary_embedding(
    build: NodeBuilder,
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    require(x.rank in (3, 4), f"takes 3 or 4 axes, not {x}")
    heads = build.widened(x if x.rank == 4 else _split_heads(build, x, num_heads))
    channels = heads.shape[3]
    half, is_odd = divmod(rotary_embedding_dim or channels, 2)
    require(
        not is_odd and 0 < 2 * half <= channels, f"cannot rotate {2 * half + is_odd} of {channels} channels in pairs"
    )

    def for_each_head(table: Tensor) -> Tensor:
        rows = gathered(build, table, positions, 0) if positions else table
        require(rows.rank == 3 and rows.shape[2] == half, f"needs {half} angles for each token, not {rows}")
        batch, tokens, _ = rows.shape
        rows = build.reshape(build.widened(rows), (batch, 1, tokens, half) if x.rank == 4 else (batch, tokens, 1, half))
        return build.broadcast(rows, (*heads.shape[:3], half))

    cos, sin = for_each_head(cosines), for_each_head(sines)
    *halves, rest = parts(build, heads, 3, (half, half, channels - 2 * half))
    a, b = (sliced(build, heads, {3: range(first, 2 * half, 2)}) for first in (0, 1)) if interleaved else halves
    rotated = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        rotated = [build.reshape(stacked(build, rotated, 4), (*heads.shape[:3], 2 * half))]
    return build.cast(build.reshape(concat(build, rotated[0], *rotated[1:], rest, axis=3), x.shape), x.dtype)
