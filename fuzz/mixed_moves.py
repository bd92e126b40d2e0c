"""Statements with i4, and products whose narrow operand is cast to a float and scaled, often by groups."""

import math

from accy.fuzz.float_moves import FloatMoves
from accy.fuzz.integer_moves import WORK, Moves
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Node, Shape, Type

NARROW = (Type.I4, Type.I4, Type.I4, Type.I8, Type.U8)
GROUPS = (2, 1, 3, 4, 8, 8, 16, 32, 33, 64)


def mixed_input(moves: Moves) -> Node:
    if isinstance(moves, FloatMoves) and moves.choose.chance(0.85):
        return _scaled_product(moves)
    return _nibbles(Moves(moves.choose, moves.room, []))


def _nibbles(moves: Moves) -> Node:
    """An i4 goes wherever another integer can."""
    choose = moves.choose
    x = moves.leaf(choose.shape(moves.room), constant=choose.chance(0.25), kind=Type.I4)
    for _ in range(choose.one_of((1, 0, 1, 2))):
        x = moves.product(x) if choose.chance(0.3) else moves.any_move(x)
    match choose.one_of(("as it is", "as it is", "wrap", "cast")):
        case "wrap":
            return moves.apply("wrap", x, Type.I4)
        case "cast":
            return moves.apply("cast", moves.apply("clip", x, literal(-8), literal(7)), Type.I4)
    return x


def _scaled_product(moves: FloatMoves) -> Node:
    choose = moves.choose
    group = choose.one_of([size for size in GROUPS if 2 * size <= moves.room])
    depth = group * choose.one_of([count for count in (2, 1, 2, 3, 4, 5) if count * group <= moves.room])
    rows = choose.size(moves.room // depth)
    columns = choose.size(min(moves.room // max(depth, rows), WORK * moves.room // (rows * depth)))
    batch = (choose.one_of((2, 3)),) if choose.chance(0.25) else ()
    weights = _weights(moves, (*choose.stretchable(batch), rows, depth), group)
    shape = (*choose.stretchable(batch), columns, depth)
    if choose.chance(0.2):
        divisors = [size for size in range(1, depth + 1) if depth % size == 0]
        other = _weights(moves, shape, group if choose.chance(0.5) else choose.one_of(divisors))
    else:
        other = moves.partner(shape)
    left, right = choose.shuffled([weights, other])
    y = moves.apply("@", left, _turned(moves, right))
    if choose.chance(0.1):
        y = moves.apply("+", y, moves.apply("max", weights))
    return moves.any_move(y) if choose.chance(0.3) else y


def _weights(moves: FloatMoves, shape: Shape, group: int) -> Node:
    """A float of that shape, in one of the ways to spell it. Its last axis is the depth."""
    choose, (*outer, depth) = moves.choose, shape
    kind = choose.one_of((Type.BF16, Type.BF16, Type.F16, Type.F32))
    grouped = (*outer, depth // group, group)
    scaled, scales = (grouped, (*grouped[:-1], 1)) if choose.chance(0.6) else (shape, choose.stretchable(shape))
    scales = choose.stretchable(scaled) if choose.chance(0.15) else scales

    def reshaped(x: Node, sizes: Shape) -> Node:
        return x if x.shape == sizes else moves.apply("reshape", x, list(sizes))

    declared, integers = choose.one_of((shape, scaled)), Moves(choose, moves.room, [])
    is_turned = choose.chance(0.2)
    stored = (*declared[:-2], declared[-1], declared[-2]) if is_turned else declared
    if choose.chance(0.15):
        x = integers.part_of_a_leaf(stored, choose.one_of(NARROW))
    else:
        x = integers.leaf(stored, constant=choose.chance(0.4), kind=choose.one_of(NARROW))
    x = _turned(moves, x) if is_turned else x
    x = reshaped(moves.apply("cast", reshaped(x, choose.one_of((declared, scaled))), kind), scaled)
    if choose.chance(0.1):
        return reshaped(x, shape)
    sizes = choose.one_of((scales, (math.prod(scales),)))
    scale = moves.part_of_a_leaf(sizes) if choose.chance(0.15) else moves.leaf(sizes, constant=choose.chance(0.4))
    scale = reshaped(scale if scale.type is kind else moves.apply("cast", scale, kind), scales)
    return reshaped(moves.apply("*", *choose.shuffled([x, scale])), shape)


def _turned(moves: Moves, x: Node) -> Node:
    return moves.apply("transpose", x, [*range(len(x.shape) - 2), -1, -2])
