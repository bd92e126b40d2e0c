"""A convolution, with the statements that usually come before and after one."""

import math
from typing import Any

from accy.fuzz.choices import Choices
from accy.fuzz.float_moves import FloatMoves
from accy.fuzz.integer_moves import WORK, Moves
from accy.fuzz.oracle import literal
from accy.fuzz.trees import CONVOLUTIONS, Node, Shape, Type

CHANNELS = (1, 2, 3, 3, 4, 6, 8, 12, 15, 16, 17, 32, 33)
# By the number of spatial axes.
TAPS = {1: (1, 2, 3, 3, 4, 5, 7, 16, 33), 2: (1, 1, 2, 3, 3, 3, 5, 7)}
PADS = {1: (0, 1, 1, 2, 3, 9), 2: (0, 0, 1, 1, 1, 2, 3)}


def convolution(moves: Moves, earlier: Node) -> Node:
    choose, is_float = moves.choose, isinstance(moves, FloatMoves)
    x = _signal(moves, earlier, count := choose.one_of((1, 2, 2)))
    batch, channels, *lengths = x.shape
    groups = choose.one_of([1, 1, *(each for each in (2, 3, 4, channels) if channels % each == 0)])
    settings, taps, places = _sliding(choose, lengths)
    outputs = batch * math.prod(places)
    most = min(2 * moves.room // (outputs * groups), WORK * moves.room // (outputs * channels * math.prod(taps)))
    w = moves.partner((groups * choose.size(most), channels // groups, *taps))
    if is_float and choose.chance(0.3):
        x, w = (moves.apply("cast", each, choose.one_of((Type.F16, Type.F16, Type.BF16))) for each in (x, w))
    elif not is_float and choose.chance(0.35):
        x = moves.apply("-", *choose.shuffled([x, literal(choose.one_of((3, 100, 128, -5, 300)))]))
    y = moves.apply(CONVOLUTIONS[count - 1], x, w, **settings, **{"groups": groups} if groups > 1 else {})
    by_channel = (y.shape[1], *[1] * count)
    if choose.chance(0.4):
        y = moves.apply("+", y, moves.leaf(by_channel, constant=choose.chance(0.5)))
    if not is_float and choose.chance(0.5):
        y = moves.requant(y, choose.one_of(((), by_channel)))
        y = moves.requant_add(y) if choose.chance(0.5) else y
    y = moves.any_move(y) if choose.chance(0.3) else y
    y = moves.pool(y) if count == 2 and choose.chance(0.3) else y
    return moves.apply("transpose", y, [0, *range(2, len(y.shape)), 1]) if y.shape[2:] and choose.chance(0.3) else y


def _sliding(choose: Choices, lengths: list[int]) -> tuple[dict[str, Any], Shape, Shape]:
    """The settings that are not at their defaults, the taps and the outputs."""
    count = len(lengths)

    def by_axis(options: tuple[int, ...]) -> list[int]:
        return [choose.one_of(options) for _ in lengths] if choose.chance(0.3) else [choose.one_of(options)] * count

    strides, dilations, lows = by_axis((1, 1, 1, 2, 2, 3, 7)), by_axis((1, 1, 1, 1, 2, 3, 9)), by_axis(PADS[count])
    highs = by_axis((0, 1, 4)) if choose.chance(0.25) else lows
    padded = [*map(sum, zip(lows, lengths, highs, strict=True))]
    taps = tuple(
        min(wanted, (size - 1) // dilation + 1)
        for wanted, size, dilation in zip(by_axis(TAPS[count]), padded, dilations, strict=True)
    )
    outputs = tuple(
        (size - (held - 1) * dilation - 1) // stride + 1
        for size, held, dilation, stride in zip(padded, taps, dilations, strides, strict=True)
    )
    pads = lows if lows == highs else [[*ends] for ends in zip(lows, highs, strict=True)]
    settings: dict[str, Any] = {}
    for name, values, usual in (("stride", strides, 1), ("dilation", dilations, 1), ("pad", pads, 0)):
        if values != [usual] * count:
            settings[name] = values[0] if values == [values[0]] * count and isinstance(values[0], int) else values
    return settings, taps, outputs


def _signal(moves: Moves, earlier: Node, count: int) -> Node:
    """[batch, channels, ...], with `count` spatial axes."""
    choose = moves.choose
    if earlier.array.size > 1 and choose.chance(0.3):
        shaped = moves.with_rank(earlier, count + 2)
        return moves.apply("transpose", shaped, [0, -1, *range(1, count + 1)]) if choose.chance(0.3) else shaped
    batch, channels = choose.one_of((1, 1, 1, 2, 3, 9)), choose.one_of(CHANNELS)
    room = moves.room // (batch * channels)
    rows = [choose.size(2 * math.isqrt(room)) for _ in range(count - 1)]
    return moves.leaf((batch, channels, *rows, choose.size(room // math.prod(rows))), constant=choose.chance(0.1))
