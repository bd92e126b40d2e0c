"""A convolution, with the statements that usually come before and after one."""

from typing import Any

from accy.fuzz.float_moves import FloatMoves
from accy.fuzz.integer_moves import WORK, Moves
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Node, Type


def convolution(moves: Moves, earlier: Node) -> Node:
    choose, is_float = moves.choose, isinstance(moves, FloatMoves)
    x = _signal(moves, earlier)
    batch, channels, length = x.shape
    groups = choose.one_of([1, 1, *(count for count in (2, 3, 4, channels) if channels % count == 0)])
    stride, dilation = choose.one_of((1, 1, 1, 2, 3, 7)), choose.one_of((1, 1, 1, 2, 3, 9))
    low = choose.one_of((0, 1, 1, 2, 3, 9))
    high = choose.one_of((0, 1, 4)) if choose.chance(0.25) else low
    taps = min(choose.one_of((1, 2, 3, 3, 4, 5, 7, 16, 33)), (low + length + high - 1) // dilation + 1)
    outputs = batch * ((low + length + high - (taps - 1) * dilation - 1) // stride + 1)
    most = min(2 * moves.room // (outputs * groups), WORK * moves.room // (outputs * channels * taps))
    w = moves.partner((groups * choose.size(most), channels // groups, taps))
    if is_float and choose.chance(0.3):
        x, w = (moves.apply("cast", each, choose.one_of((Type.F16, Type.F16, Type.BF16))) for each in (x, w))
    elif not is_float and choose.chance(0.35):
        x = moves.apply("-", *choose.shuffled([x, literal(choose.one_of((3, 100, 128, -5, 300)))]))
    settings: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    settings = {name: value for name, value in settings.items() if value > 1}
    y = moves.apply("conv1d", x, w, **settings, **{"pad": low if low == high else [[low, high]]} if low or high else {})
    if choose.chance(0.4):
        y = moves.apply("+", y, moves.leaf((y.shape[1], 1), constant=choose.chance(0.5)))
    y = moves.any_move(y) if choose.chance(0.4) else y
    return moves.apply("transpose", y, [0, 2, 1]) if len(y.shape) == 3 and choose.chance(0.3) else y


def _signal(moves: Moves, earlier: Node) -> Node:
    """[batch, channels, length]."""
    choose = moves.choose
    if earlier.array.size > 1 and choose.chance(0.3):
        *others, channels, length = 1, 1, *earlier.shape
        shaped = moves.apply("reshape", earlier, [-1, channels, length]) if len(others) != 3 else earlier
        return moves.apply("transpose", shaped, [0, 2, 1]) if choose.chance(0.3) else shaped
    batch, channels = choose.one_of((1, 1, 1, 2, 3, 9)), choose.one_of((1, 2, 3, 4, 6, 8, 12, 17, 32))
    return moves.leaf((batch, channels, choose.size(moves.room // (batch * channels))), constant=choose.chance(0.1))
