"""The Hypothesis strategy for valid programs. Each statement applies one strategy to an earlier value."""

from dataclasses import replace

from hypothesis import strategies as st

from accy.fuzz.cases import Forest
from accy.fuzz.choices import Choices
from accy.fuzz.convolution_strategies import convolution
from accy.fuzz.float_strategies import FloatStrategies, SmoothStrategies
from accy.fuzz.gather_strategies import gather
from accy.fuzz.integer_strategies import IntegerStrategies
from accy.fuzz.mixed_strategies import mixed_input
from accy.fuzz.network_strategies import network
from accy.fuzz.row_strategies import row_fusion
from accy.fuzz.table_strategies import byte_function
from accy.fuzz.trees import Node, post_order

# Each budget of elements in one tensor, and its weight. The small cores make small programs cross their limits, so
# large ones, which take long to simulate, can be rare.
BUDGET_WEIGHTS = {40: 40, 300: 120, 1500: 180, 6000: 48, 20_000: 9, 70_000: 2, 530_000: 1}
BUDGETS = [budget for budget, share in BUDGET_WEIGHTS.items() for _ in range(share)]
LARGEST_TRANSFORMED = 1500
# The strategies and the transform of each kind of program.
INTEGER_KINDS = [(IntegerStrategies, "")] * 14 + [(IntegerStrategies, "vmap")]
FLOAT_KINDS = [(FloatStrategies, "")] * 6 + [
    (FloatStrategies, "vmap"),
    (SmoothStrategies, "jvp"),
    *[(SmoothStrategies, "grad")] * 2,
]
MAX_STATEMENTS = 8
CONVOLVING_SHARE, ROW_FUSION_SHARE, BYTE_FUNCTION_SHARE = 0.25, 0.25, 0.08
# The shares of the programs that have floats anyway, and of the others.
MIXED_SHARE, I4_SHARE = 0.3, 0.1
FLOAT_GATHER_SHARE, INTEGER_GATHER_SHARE = 0.2, 0.06
# A network is a whole program. Its budget lets an activation outgrow a bank of the small cores, and a few of them
# their whole scratchpad.
NETWORK_SHARE, FLOAT_NETWORK_SHARE = 0.3, 0.08
NETWORK_BUDGETS = (300, 1000, 1000, 2500, 2500, 2500, 6000, 6000, 14_000)
PREFIXES = ("v", "v", "v", "v", "_", "output", "größe_", "x_1_")


@st.composite
def programs(draw: st.DrawFn) -> Forest:
    """Draws a program."""
    choose = Choices(draw)
    kind, transform = choose.one_of(INTEGER_KINDS + FLOAT_KINDS)
    budget = choose.one_of(BUDGETS)
    strategies = kind(choose, min(budget, LARGEST_TRANSFORMED) if transform else budget, values := list[Node]())
    if strategies.budget > 20_000:
        return Forest([strategies.long_reduction()])
    is_float = isinstance(strategies, FloatStrategies)
    if choose.chance(FLOAT_NETWORK_SHARE * (3 if transform == "grad" else 1) if is_float else NETWORK_SHARE):
        budget = choose.one_of(NETWORK_BUDGETS[: 2 if is_float or transform else None])
        return Forest(network(replace(strategies, budget=budget)), transform=transform, seed=choose.below(1 << 16))
    values.append(strategies.start())
    while len(values) <= MAX_STATEMENTS and (value := draw(_statement(strategies))):
        values.append(value)
    nodes = [node for node in post_order(values) if node.operation != "literal"]
    used = {operand for node in nodes for operand in node.operands}
    ends = [node for node in dict.fromkeys(values) if node not in used and node is not values[-1]]
    unused = [node for node in ends if choose.chance(0.15)]
    shown = [values[-1], *(node for node in ends if node not in unused)]
    # A tensor whose elements are all equal says little about how it was computed, so its operand may be output too.
    hidden = [node.operands[0] for node in nodes if node.operands and _is_uniform(node)]
    shown += [node for node in hidden if node.operands and not _is_uniform(node) and choose.chance(0.7)]
    shown += [choose.one_of(nodes) for _ in range(choose.one_of((0, 0, 1, 2)))]
    outputs = [strategies.bounded(node) for node in dict.fromkeys(shown)]
    unused = [node for node in unused if node not in outputs]
    prefix, seed = choose.one_of(PREFIXES), choose.below(1 << 16)
    if choose.chance(CONVOLVING_SHARE):
        outputs.append(strategies.bounded(convolution(strategies, values[-1])))
    if choose.chance(MIXED_SHARE if is_float else I4_SHARE):
        outputs.append(strategies.bounded(mixed_input(strategies)))
    if choose.chance(FLOAT_GATHER_SHARE if is_float else INTEGER_GATHER_SHARE):
        outputs.append(strategies.bounded(gather(strategies, values[-1])))
    if choose.chance(ROW_FUSION_SHARE):
        outputs += map(strategies.bounded, row_fusion(strategies, values[-1]))
    if choose.chance(BYTE_FUNCTION_SHARE):
        outputs.append(byte_function(IntegerStrategies(choose, strategies.budget, []), values[-1]))
    return Forest(outputs, unused, prefix, transform, seed)


def _is_uniform(node: Node) -> bool:
    return bool(node.array.size > 1 and (node.array == node.array.flat[0]).all())


@st.composite
def _statement(draw: st.DrawFn, strategies: IntegerStrategies) -> Node | None:
    """Draws one statement, as a Hypothesis strategy of its own, so that the shrinker can remove it whole."""
    choose, values = Choices(draw), strategies.values
    if not choose.chance(0.97 if len(values) == 1 else 0.72):
        return None
    return replace(strategies, choose=choose).apply_any(choose.one_of(values) if choose.chance(0.25) else values[-1])
