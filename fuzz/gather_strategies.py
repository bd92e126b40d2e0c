"""The strategy for a gather, with each kind of indices that the range check accepts."""

from dataclasses import replace

from accy.fuzz.integer_strategies import IntegerStrategies
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Node, Shape, Type


def gather(strategies: IntegerStrategies, earlier: Node) -> Node:
    choose, table = strategies.choose, strategies.bounded(earlier)
    if not table.shape or choose.chance(0.4):
        kind = Type.I4 if choose.chance(0.2) else None
        table = strategies.leaf(choose.shape(strategies.budget) or (3,), constant=choose.chance(0.5), kind=kind)
    rank = len(table.shape)
    size = table.shape[axis := choose.below(rank)]
    shape = choose.shape(max(2, strategies.budget * size // table.array.size))[: 7 - rank]
    indices = _indices(IntegerStrategies(choose, strategies.budget, []), shape, size)
    y = strategies.apply("gather", table, indices, **{"axis": axis - rank * choose.chance(0.3)} if axis else {})
    return strategies.apply_any(y) if choose.chance(0.5) else y


def _indices(strategies: IntegerStrategies, shape: Shape, size: int) -> Node:
    choose = strategies.choose
    x = strategies.leaf(shape, constant=choose.chance(0.25), kind=choose.one_of((Type.I32, Type.I8, Type.U8, Type.I4)))
    low, high = max(x.proved[0], -size), min(x.proved[1], size - 1)
    if low > high or choose.chance(0.3):
        return strategies.apply("clip", x, literal(-size), literal(size - 1))
    # An input keeps its wider range, which the compiler must narrow.
    x = replace(x, array=choose.elements(shape, (low, high)))
    if x.operation == "const":
        return replace(x, bounds=(low, high))
    x = strategies.apply("cast", x, Type.I32) if choose.chance(0.2) else x
    return strategies.apply("transpose", x) if choose.chance(0.3) else x
