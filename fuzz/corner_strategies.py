"""Short programs for the corners that a random sequence of statements reaches once in hundreds of programs.

A planted fault that is missed shows such a corner. The corners take turns, so a short campaign has them all.
"""

from collections.abc import Callable

import numpy as np
from hypothesis import strategies as st

from accy.fuzz import oracle
from accy.fuzz.cases import Forest
from accy.fuzz.choices import Choices
from accy.fuzz.float_strategies import EDGES, FloatStrategies, SmoothStrategies
from accy.fuzz.integer_strategies import IntegerStrategies
from accy.fuzz.network_corners import NETWORK_CORNERS
from accy.fuzz.oracle import literal
from accy.fuzz.quantiser_corners import QUANTISER_CORNERS
from accy.fuzz.trees import Node, Shape, Type

BUDGET = 300
# The programs whose numbers are multiples of this are corners.
CORNER_PERIOD = 5


def _normal(choose: Choices, shape: Shape, deviation: float = 1) -> Node:
    return oracle.floating("input", Type.F32, choose.rng().normal(0, deviation, shape).astype(np.float32))


def _matrix_shape(choose: Choices) -> Shape:
    return choose.one_of((2, 3, 5, 8)), choose.one_of((3, 4, 9, 17, 32))


def gradient_of_layouts(choose: Choices) -> Forest:
    """Reversed slices, among the other operations that only move elements."""
    strategies, x = SmoothStrategies(choose, BUDGET, []), _normal(choose, _matrix_shape(choose))
    steps = choose.shuffled([choose.one_of((-1, -2)), choose.one_of((1, 2, -1, -3))])
    x = strategies.apply("[]", x, tuple(slice(None, None, step) for step in steps))
    x = choose.one_of((strategies.pad, strategies.concat, strategies.transpose, strategies.index))(x)
    return Forest([x], transform="grad", seed=choose.below(1 << 16))


def composites(choose: Choices) -> Forest:
    """Composites on arguments that are wide enough to reach the tails of an activation."""
    strategies, x = FloatStrategies(choose, BUDGET, []), _normal(choose, _matrix_shape(choose), 3)
    gelu = strategies.apply("gelu", x, approximate=choose.one_of(("none", "tanh")))
    return Forest([gelu, strategies.spelled_out(x), strategies.spelled_out(x)])


def slipped_gelus(choose: Choices) -> Forest:
    """Several spelled-out GELUs, so that one is likely to have a slip."""
    strategies, x = FloatStrategies(choose, BUDGET, []), _normal(choose, (choose.size(40),))
    return Forest([strategies.spelled_gelu(x) for _ in range(3)])


def edges_of_ranges(choose: Choices) -> Forest:
    """Operations that a pass may drop for a range that starts at 0, on one that starts at or just below it."""
    strategies = IntegerStrategies(choose, BUDGET, [])
    x = Node("input", Type.I8, choose.rng().integers(-4, 5, _matrix_shape(choose)), Type.I8.limits)
    clipped = strategies.apply("clip", x, literal(choose.one_of((-1, -1, 0))), literal(127))
    edged = strategies.bounded(strategies.on_the_edge(x))
    return Forest([strategies.apply("abs", clipped), strategies.apply("relu", clipped), edged])


def zero_tiles_at_a_zero_point(choose: Choices) -> Forest:
    """Constant weights whose tiles are at, below or above their zero point."""
    strategies, rng = IntegerStrategies(choose, BUDGET, []), choose.rng()
    depth, columns, zero = choose.one_of((33, 48, 64)), choose.one_of((32, 40, 64)), choose.one_of((128, 100, 0))
    kind, tile = Type.U8 if zero else Type.I8, choose.one_of((16, 32))
    signs = rng.integers(-1, 2, (4, 4)).repeat(tile, 0).repeat(tile, 1)[:depth, :columns]
    array = zero + signs * rng.integers(0, 100, signs.shape)
    w = Node("const", kind, array, (int(array.min()), int(array.max())))
    x = strategies.leaf((choose.size(9), depth), constant=False, kind=Type.I8)
    return Forest([strategies.apply("@", x, strategies.apply("-", w, literal(zero)) if zero else w)])


def long_float_product(choose: Choices) -> Forest:
    """A float product with so few outputs that its one long sum is split, with terms left over."""
    depth = choose.one_of((257, 515, 1030, 2051))
    left, right = _normal(choose, (choose.one_of((1, 2, 3)), depth)), _normal(choose, (depth, choose.one_of((1, 2))))
    return Forest([oracle.apply("@", left, right)])


def roundings(choose: Choices) -> Forest:
    """Requantisations near ties."""
    strategies = IntegerStrategies(choose, BUDGET, [])
    x = strategies.leaf((choose.one_of((4, 7)), choose.one_of((32, 65))), constant=False)
    return Forest([strategies.near_ties(x), strategies.near_ties(x)])


def special_floats(choose: Choices) -> Forest:
    """Binary operations on pairs of NaNs, infinities, zeros and the limits of the formats."""
    rng, specials = choose.rng(), [np.nan, np.inf, 0.0] * 2 + EDGES
    shape = _matrix_shape(choose)
    a, b = (
        oracle.floating(
            "input", Type.F32, (rng.choice(specials, shape) * rng.choice((1, -1), shape)).astype(np.float32)
        )
        for _ in range(2)
    )
    names = choose.one_of(("maximum", "minimum")), choose.one_of(("+", "-", "*", "/"))
    # A driver that sees a zero may fold it away, which is wrong for a NaN, an infinity or -0.
    with_zero = [oracle.apply(name, a, literal(0.0)) for name in "*+"]
    return Forest([*(oracle.apply(name, a, b) for name in names), *with_zero])


def half_aligned_rows(choose: Choices) -> Forest:
    """A byte product that is staged in several chunks, and every other row of whose operands starts inside a word."""
    strategies, depth = IntegerStrategies(choose, BUDGET, []), choose.one_of((34, 66, 130, 258))
    left, right = (
        strategies.leaf((choose.one_of((16, 24, 33)), depth), constant=False, kind=choose.one_of((Type.I8, Type.U8)))
        for _ in range(2)
    )
    return Forest([strategies.apply("@", left, strategies.apply("transpose", right))])


def largest_byte_products(choose: Choices) -> Forest:
    """A product of unsigned bytes near 255, whose sums need every bit of a dot product's or a column's adders."""
    rng, depth = choose.rng(), choose.one_of((16, 32, 64))
    left, right = (
        Node("input", Type.U8, rng.integers(240, 256, (choose.one_of((8, 16)), depth)), Type.U8.limits)
        for _ in range(2)
    )
    return Forest([oracle.apply("@", left, oracle.apply("transpose", right))])


def indices_from_the_end(choose: Choices) -> Forest:
    """A gather of rows, by indices that are an input, half of them negative."""
    rng, shape = choose.rng(), _matrix_shape(choose)
    table = Node("input", Type.I8, rng.integers(-128, 128, shape), Type.I8.limits)
    indices = Node("input", Type.I32, rng.integers(-shape[0], shape[0], choose.one_of((7, 20))), Type.I32.limits)
    return Forest([oracle.apply("gather", table, indices)])


def row_of_prime_length(choose: Choices) -> Forest:
    """A row fusion that is split among launches, with a last part that is shorter than the others."""
    x = Node("input", Type.I8, choose.rng().integers(-128, 128, (1, 16_411)), Type.I8.limits)
    return Forest([oracle.apply("-", x, oracle.apply("sum", x, axis=1, keepdims=True))])


def transposed_float_layer(choose: Choices) -> Forest:
    """A transposed convolution with an infinite weight, which gives NaN where it meets a zero between the pixels."""
    x, weights = _normal(choose, (1, 16, 6, choose.one_of((6, 9)))), _normal(choose, (16, 16, 2, 2)).array.copy()
    weights.flat[choose.below(weights.size)] = np.inf
    return Forest([oracle.apply("conv2d", x, oracle.floating("input", Type.F32, weights), input_dilation=2)])


def independent_products(choose: Choices) -> Forest:
    """Shallow products that share no value, so that only the accumulators order each after the last one's drain."""
    strategies, products = IntegerStrategies(choose, BUDGET, []), []
    for _ in range(3):
        rows, depth, columns = choose.one_of((96, 128)), choose.one_of((3, 4, 8)), choose.one_of((32, 48))
        x, w = (strategies.leaf(shape, constant=False, kind=Type.I8) for shape in ((rows, depth), (depth, columns)))
        y = strategies.apply("@", x, w)
        # An epilogue of several passes holds its accumulator bank for longer than the next tile takes.
        for offset in (9000, 4000, 2000):
            y = strategies.apply("abs", strategies.apply("-", y, literal(offset)))
        products.append(y)
    return Forest(products)


CORNERS: list[Callable[[Choices], Forest]] = [
    gradient_of_layouts,
    composites,
    slipped_gelus,
    edges_of_ranges,
    zero_tiles_at_a_zero_point,
    long_float_product,
    roundings,
    special_floats,
    half_aligned_rows,
    largest_byte_products,
    indices_from_the_end,
    row_of_prime_length,
    transposed_float_layer,
    *NETWORK_CORNERS,
    independent_products,
    *QUANTISER_CORNERS,
]


def corner_of(seed: int, number: int) -> int | None:
    """The index in `CORNERS` of a program, if it is one of them."""
    return None if number % CORNER_PERIOD else (seed + number // CORNER_PERIOD) % len(CORNERS)


@st.composite
def corner(draw: st.DrawFn, index: int) -> Forest:
    return CORNERS[index](Choices(draw))
