"""Strategies for i4, and for products whose narrow operand is cast to a float and scaled, often by groups."""

import math

from accy.fuzz.float_strategies import FloatStrategies
from accy.fuzz.integer_strategies import MACS_PER_ELEMENT, IntegerStrategies
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Node, Shape, Type

NARROW = (Type.I4, Type.I4, Type.I4, Type.I8, Type.U8)
GROUPS = (2, 1, 3, 4, 8, 8, 16, 32, 33, 64)


def mixed_input(strategies: IntegerStrategies) -> Node:
    if isinstance(strategies, FloatStrategies) and strategies.choose.chance(0.85):
        return _scaled_product(strategies)
    return _nibbles(IntegerStrategies(strategies.choose, strategies.budget, []))


def _nibbles(strategies: IntegerStrategies) -> Node:
    """An integer expression on an i4 tensor, which may go wherever another integer can."""
    choose = strategies.choose
    x = strategies.leaf(choose.shape(strategies.budget), constant=choose.chance(0.25), kind=Type.I4)
    for _ in range(choose.one_of((1, 0, 1, 2))):
        x = strategies.product(x) if choose.chance(0.3) else strategies.apply_any(x)
    match choose.one_of(("as it is", "as it is", "wrap", "cast")):
        case "wrap":
            return strategies.apply("wrap", x, Type.I4)
        case "cast":
            return strategies.apply("cast", strategies.apply("clip", x, literal(-8), literal(7)), Type.I4)
    return x


def _scaled_product(strategies: FloatStrategies) -> Node:
    choose = strategies.choose
    group = choose.one_of([size for size in GROUPS if 2 * size <= strategies.budget])
    depth = group * choose.one_of([count for count in (2, 1, 2, 3, 4, 5) if count * group <= strategies.budget])
    rows = choose.size(strategies.budget // depth)
    columns = choose.size(
        min(strategies.budget // max(depth, rows), MACS_PER_ELEMENT * strategies.budget // (rows * depth))
    )
    batch = (choose.one_of((2, 3)),) if choose.chance(0.25) else ()
    weights = _weights(strategies, (*choose.broadcastable(batch), rows, depth), group)
    shape = (*choose.broadcastable(batch), columns, depth)
    if choose.chance(0.2):
        divisors = [size for size in range(1, depth + 1) if depth % size == 0]
        other = _weights(strategies, shape, group if choose.chance(0.5) else choose.one_of(divisors))
    else:
        other = strategies.operand(shape)
    left, right = choose.shuffled([weights, other])
    y = strategies.apply("@", left, _transposed(strategies, right))
    if choose.chance(0.1):
        y = strategies.apply("+", y, strategies.apply("max", weights))
    return strategies.apply_any(y) if choose.chance(0.3) else y


def _weights(strategies: FloatStrategies, shape: Shape, group: int) -> Node:
    """Dequantised weights of that shape, in one of the ways to spell them. The last axis is the one reduced."""
    choose, (*outer, depth) = strategies.choose, shape
    kind = choose.one_of((Type.BF16, Type.BF16, Type.F16, Type.F32))
    grouped = (*outer, depth // group, group)
    scaled, scales = (grouped, (*grouped[:-1], 1)) if choose.chance(0.6) else (shape, choose.broadcastable(shape))
    scales = choose.broadcastable(scaled) if choose.chance(0.15) else scales

    def reshaped(x: Node, sizes: Shape) -> Node:
        return x if x.shape == sizes else strategies.apply("reshape", x, list(sizes))

    declared, integers = choose.one_of((shape, scaled)), IntegerStrategies(choose, strategies.budget, [])
    is_transposed = choose.chance(0.2)
    stored = (*declared[:-2], declared[-1], declared[-2]) if is_transposed else declared
    if choose.chance(0.15):
        x = integers.sliced_leaf(stored, choose.one_of(NARROW))
    else:
        x = integers.leaf(stored, constant=choose.chance(0.4), kind=choose.one_of(NARROW))
    x = _transposed(strategies, x) if is_transposed else x
    x = reshaped(strategies.apply("cast", reshaped(x, choose.one_of((declared, scaled))), kind), scaled)
    if choose.chance(0.1):
        return reshaped(x, shape)
    sizes = choose.one_of((scales, (math.prod(scales),)))
    scale = (
        strategies.sliced_leaf(sizes) if choose.chance(0.15) else strategies.leaf(sizes, constant=choose.chance(0.4))
    )
    scale = reshaped(scale if scale.type is kind else strategies.apply("cast", scale, kind), scales)
    return reshaped(strategies.apply("*", *choose.shuffled([x, scale])), shape)


def _transposed(strategies: IntegerStrategies, x: Node) -> Node:
    return strategies.apply("transpose", x, [*range(len(x.shape) - 2), -1, -2])
