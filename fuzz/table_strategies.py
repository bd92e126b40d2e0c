"""The strategy for a quantised activation: a byte that is a function of one other byte, which `tpu` tabulates."""

from accy.fuzz.integer_strategies import IntegerStrategies
from accy.fuzz.oracle import apply, literal
from accy.fuzz.trees import Node, Type

BYTES = (Type.I8, Type.U8)


def byte_function(strategies: IntegerStrategies, earlier: Node) -> Node:
    choose, byte = strategies.choose, strategies.bounded(earlier)
    if byte.type not in BYTES:
        byte = strategies.leaf(choose.shape(strategies.budget), constant=False, kind=choose.one_of(BYTES))
    x = apply("*", byte, literal(choose.one_of((0.013, 0.05, -0.3))))
    y = apply(choose.one_of(("tanh", "sigmoid", "erf", "abs")), x)
    y = apply("*", x, y) if choose.chance(0.4) else y
    return apply("cast", apply("*", y, literal(choose.one_of((37.5, 250.0, -90.0)))), choose.one_of(BYTES))
