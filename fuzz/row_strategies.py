"""The strategy for a row fusion: reductions over the same rows, the arithmetic between them, and several outputs."""

import math

from accy.fuzz.integer_strategies import IntegerStrategies
from accy.fuzz.trees import Node, Shape

# Rows that need two rounds to combine their threads' results, that no block holds, and that are split among launches.
LONG_SHAPES = ((3, 300), (2, 1026), (700, 5), (1, 5200), (2, 3, 900), (16_411,), (2, 16_400), (1100, 17))


def row_fusion(strategies: IntegerStrategies, earlier: Node) -> list[Node]:
    choose, x = strategies.choose, strategies.bounded(earlier)
    if strategies.budget >= 1500 and choose.chance(0.4):
        x = strategies.leaf(choose.one_of(LONG_SHAPES), constant=False)
        axes: Shape = (x.shape.index(max(x.shape)),)
    else:
        if x.array.size == 1 or choose.chance(0.5):
            x = strategies.leaf(choose.shape(strategies.budget) or (5,), constant=False)
        axes = tuple(axis for axis in range(len(x.shape)) if choose.chance(0.4)) or (len(x.shape) - 1,)
    values = [x]
    for _ in range(choose.one_of((1, 2, 2, 3))):
        if choose.chance(0.6):
            values.append(
                x := _elementwise(strategies, x, choose.one_of([each for each in values if each.shape == x.shape]))
            )
        total = strategies.apply(choose.one_of(("max", "sum")), x, axis=axes, keepdims=True)
        total = _elementwise(strategies, total, total) if choose.chance(0.3) else total
        x = strategies.apply(choose.one_of(("-", "-", "+")), x, total)
        values += [total, x]
    if len(x.shape) > 1 and choose.chance(0.25):
        merged = strategies.apply("reshape", x, [math.prod(x.shape[:2]), *x.shape[2:]])
        values.append(
            strategies.apply("+", merged, strategies.leaf(choose.broadcastable(merged.shape), constant=False))
        )
    last = choose.one_of((values[-1], values[-1], values[-1], total))
    outputs = list(dict.fromkeys([last, *(each for each in values[1:] if choose.chance(0.3))]))
    return [*outputs, _crossed(strategies)] if choose.chance(0.25) else outputs


def _crossed(strategies: IntegerStrategies) -> Node:
    """A near miss: a square's rows are reduced, and the results are broadcast down its columns."""
    x = strategies.leaf((strategies.choose.one_of((2, 5, 16)),) * 2, constant=False)
    return strategies.apply("-", x, strategies.apply("max", x, axis=1))


def _elementwise(strategies: IntegerStrategies, x: Node, reused: Node) -> Node:
    if strategies.choose.chance(0.5):
        return strategies.apply(strategies.choose.one_of(("+", "*", "maximum")), strategies.unary(x), reused)
    return strategies.apply(
        strategies.choose.one_of(("+", "-")), x, strategies.operand(strategies.choose.broadcastable(x.shape))
    )
