"""The strategy for a convolution, with the statements that usually come before and after one."""

import math
from typing import NamedTuple

from accy.fuzz.choices import Choices
from accy.fuzz.float_strategies import FloatStrategies
from accy.fuzz.integer_strategies import MACS_PER_ELEMENT, IntegerStrategies
from accy.fuzz.oracle import literal
from accy.fuzz.trees import CONVOLUTIONS, Node, Shape, Type

CHANNELS = (1, 2, 3, 3, 4, 6, 8, 12, 15, 16, 17, 32, 33)
# Kernel sizes and pads, by the number of spatial axes.
KERNEL_SIZES = {1: (1, 2, 3, 3, 4, 5, 7, 16, 33), 2: (1, 1, 2, 3, 3, 3, 5, 7)}
PADS = {1: (0, 1, 1, 2, 3, 9), 2: (0, 0, 1, 1, 1, 2, 3)}


class Window(NamedTuple):
    # The convolution's keyword arguments.
    settings: dict[str, object]
    kernel: Shape
    outputs: Shape


def convolution(strategies: IntegerStrategies, earlier: Node) -> Node:
    choose, is_float = strategies.choose, isinstance(strategies, FloatStrategies)
    x = _conv_input(strategies, earlier, count := choose.one_of((1, 2, 2)))
    batch, channels, *lengths = x.shape
    groups = choose.one_of([1, 1, *(each for each in (2, 3, 4, channels) if channels % each == 0)])
    groups = channels if choose.chance(0.15) else groups
    settings, kernel, output_sizes = window(choose, lengths)
    outputs = batch * math.prod(output_sizes)
    max_filters = min(
        2 * strategies.budget // (outputs * groups),
        MACS_PER_ELEMENT * strategies.budget // (outputs * channels * math.prod(kernel)),
    )
    filters = 1 if groups == channels and choose.chance(0.7) else choose.size(max_filters)
    w = strategies.operand((groups * filters, channels // groups, *kernel))
    if is_float and choose.chance(0.3):
        x, w = (strategies.apply("cast", each, choose.one_of((Type.F16, Type.F16, Type.BF16))) for each in (x, w))
    elif not is_float and choose.chance(0.35):
        x = strategies.apply("-", *choose.shuffled([x, literal(choose.one_of((3, 100, 128, -5, 300)))]))
    y = strategies.apply(CONVOLUTIONS[count - 1], x, w, **settings, **{"groups": groups} if groups > 1 else {})
    by_channel = (y.shape[1], *[1] * count)
    if choose.chance(0.4):
        y = strategies.apply("+", y, strategies.leaf(by_channel, constant=choose.chance(0.5)))
    if not is_float and choose.chance(0.5):
        y = strategies.requant(y, choose.one_of(((), by_channel)))
        y = strategies.requant_add(y) if choose.chance(0.5) else y
    y = strategies.apply_any(y) if choose.chance(0.3) else y
    y = strategies.pool(y) if count == 2 and choose.chance(0.3) else y
    return (
        strategies.apply("transpose", y, [0, *range(2, len(y.shape)), 1]) if y.shape[2:] and choose.chance(0.3) else y
    )


def window(choose: Choices, lengths: list[int]) -> Window:
    """Draws a window over axes of those lengths. Its settings leave out those that are at their defaults."""
    count = len(lengths)

    def by_axis(options: tuple[int, ...]) -> list[int]:
        return [choose.one_of(options) for _ in lengths] if choose.chance(0.3) else [choose.one_of(options)] * count

    strides, dilations, lows = by_axis((1, 1, 1, 2, 2, 3, 7)), by_axis((1, 1, 1, 1, 2, 3, 9)), by_axis(PADS[count])
    highs = by_axis((0, 1, 4)) if choose.chance(0.25) else lows
    padded = [*map(sum, zip(lows, lengths, highs, strict=True))]
    kernel = tuple(
        min(wanted, (size - 1) // dilation + 1)
        for wanted, size, dilation in zip(by_axis(KERNEL_SIZES[count]), padded, dilations, strict=True)
    )
    outputs = tuple(
        (size - (kernel_size - 1) * dilation - 1) // stride + 1
        for size, kernel_size, dilation, stride in zip(padded, kernel, dilations, strides, strict=True)
    )
    pads = lows if lows == highs else [[*ends] for ends in zip(lows, highs, strict=True)]
    settings: dict[str, object] = {}
    for name, values, default in (("stride", strides, 1), ("dilation", dilations, 1), ("pad", pads, 0)):
        if values != [default] * count:
            settings[name] = values[0] if values == [values[0]] * count and isinstance(values[0], int) else values
    return Window(settings, kernel, outputs)


def _conv_input(strategies: IntegerStrategies, earlier: Node, count: int) -> Node:
    """A convolution's input in NCW or NCHW layout, with `count` spatial axes."""
    choose = strategies.choose
    if earlier.array.size > 1 and choose.chance(0.3):
        shaped = strategies.with_rank(earlier, count + 2)
        return strategies.apply("transpose", shaped, [0, -1, *range(1, count + 1)]) if choose.chance(0.3) else shaped
    batch, channels = choose.one_of((1, 1, 1, 2, 3, 9)), choose.one_of(CHANNELS)
    budget = strategies.budget // (batch * channels)
    rows = [choose.size(2 * math.isqrt(budget)) for _ in range(count - 1)]
    return strategies.leaf(
        (batch, channels, *rows, choose.size(budget // math.prod(rows))), constant=choose.chance(0.1)
    )
