"""The Hypothesis strategy for valid programs. Each statement is one move, from a value that is already there."""

from dataclasses import replace

from hypothesis import strategies as st

from accy.fuzz.cases import Forest
from accy.fuzz.choices import Choices
from accy.fuzz.convolution_moves import convolution
from accy.fuzz.float_moves import FloatMoves, SmoothMoves
from accy.fuzz.gather_moves import gather
from accy.fuzz.integer_moves import Moves
from accy.fuzz.mixed_moves import mixed_input
from accy.fuzz.trees import Node, in_order

# The most elements in one tensor, and how often. The small cores make small programs cross their limits, so
# large ones, which take long to simulate, can be rare.
ROOM_SHARES = {40: 40, 300: 120, 1500: 180, 6000: 48, 20_000: 9, 70_000: 2, 530_000: 1}
ROOMS = [room for room, share in ROOM_SHARES.items() for _ in range(share)]
LARGEST_TRANSFORMED = 1500
# The moves and the transform of each kind of program.
INTEGER_KINDS = [(Moves, "")] * 14 + [(Moves, "vmap")]
FLOAT_KINDS = [(FloatMoves, "")] * 6 + [(FloatMoves, "vmap"), (SmoothMoves, "jvp"), *[(SmoothMoves, "grad")] * 2]
MOST_MOVES = 8
CONVOLVING_SHARE = 0.25
# Of the programs that have floats anyway, and of the others, which `tpu` then refuses.
MIXED_SHARE, I4_SHARE = 0.3, 0.1
FLOAT_GATHER_SHARE, INTEGER_GATHER_SHARE = 0.2, 0.06
PREFIXES = ("v", "v", "v", "v", "_", "output", "größe_", "x_1_")


@st.composite
def programs(draw: st.DrawFn, floats: bool = True) -> Forest:
    """Without `floats`, they are programs that `tpu` takes."""
    choose = Choices(draw)
    kind, transform = choose.one_of(INTEGER_KINDS + FLOAT_KINDS if floats else INTEGER_KINDS)
    room = choose.one_of(ROOMS)
    moves = kind(choose, min(room, LARGEST_TRANSFORMED) if transform else room, values := list[Node]())
    if moves.room > 20_000:
        return Forest([moves.long_reduction()])
    values.append(moves.start())
    while len(values) <= MOST_MOVES and (value := draw(_statement(moves))):
        values.append(value)
    nodes = [node for node in in_order(values) if node.operation != "literal"]
    used = {operand for node in nodes for operand in node.operands}
    ends = [node for node in dict.fromkeys(values) if node not in used and node is not values[-1]]
    unused = [node for node in ends if choose.chance(0.15)]
    shown = [values[-1], *(node for node in ends if node not in unused)]
    # What is the same in every element says little about how it came about.
    hidden = [node.operands[0] for node in nodes if node.operands and _is_flat(node)]
    shown += [node for node in hidden if node.operands and not _is_flat(node) and choose.chance(0.7)]
    shown += [choose.one_of(nodes) for _ in range(choose.one_of((0, 0, 1, 2)))]
    outputs = [moves.bounded(node) for node in dict.fromkeys(shown)]
    unused = [node for node in unused if node not in outputs]
    prefix, seed = choose.one_of(PREFIXES), choose.below(1 << 16)
    if choose.chance(CONVOLVING_SHARE):
        outputs.append(moves.bounded(convolution(moves, values[-1])))
    if floats and choose.chance(MIXED_SHARE if isinstance(moves, FloatMoves) else I4_SHARE):
        outputs.append(moves.bounded(mixed_input(moves)))
    if floats and choose.chance(FLOAT_GATHER_SHARE if isinstance(moves, FloatMoves) else INTEGER_GATHER_SHARE):
        outputs.append(moves.bounded(gather(moves, values[-1])))
    return Forest(outputs, unused, prefix, transform, seed)


def _is_flat(node: Node) -> bool:
    return bool(node.array.size > 1 and (node.array == node.array.flat[0]).all())


@st.composite
def _statement(draw: st.DrawFn, moves: Moves) -> Node | None:
    """A strategy of its own, so that the shrinker can take a whole statement out."""
    choose, values = Choices(draw), moves.values
    if not choose.chance(0.97 if len(values) == 1 else 0.72):
        return None
    return replace(moves, choose=choose).any_move(choose.one_of(values) if choose.chance(0.25) else values[-1])
