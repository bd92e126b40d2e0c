"""A kernel's elementwise part: a DAG of lane operations on 32-bit words, in topological order.

    [source, read<0>, add(0, 1), constant<0>, max(2, 3), write<0>(4)]

This one adds the kernel's first read to its source, applies a ReLU, and writes its first output. A node's arguments
are the positions of earlier nodes. Nodes may have any number of users.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from xdsl.parser import AttrParser

from accy.dialects.tiny.base import require
from accy.dialects.tpu.lane import OPERANDS, PLACEMENTS, LaneControl, Op

T = TypeVar("T", bound=Hashable)


class Kind(Enum):
    """The nodes that are not lane operations."""

    # What the kernel itself gives at each point: a product, a reduction, or an element of a map's source.
    SOURCE = auto()
    # An element of the kernel's read `number`. An i8 is sign-extended, and other narrow types are zero-extended.
    READ = auto()
    # The word `number`, as a signed integer.
    CONSTANT = auto()
    # (x): the entry of the kernel's table `number` that the low byte of x picks, extended as a read is.
    LOOKUP = auto()
    # (x): puts the low bytes of x into the kernel's output `number`. It has no value.
    WRITE = auto()
    # (x): reductions along the kernel's last axis, whose result is broadcast along it. ROW_FSUM may take (x, y), and is
    # then the sum of x * y by fused multiply-adds.
    ROW_SUM = auto()
    ROW_MAX = auto()
    ROW_FSUM = auto()
    ROW_FMAX = auto()


ROW_REDUCTIONS = frozenset([Kind.ROW_SUM, Kind.ROW_MAX, Kind.ROW_FSUM, Kind.ROW_FMAX])
LEAVES = frozenset([Kind.SOURCE, Kind.READ, Kind.CONSTANT])
_NUMBERED = frozenset([Kind.READ, Kind.CONSTANT, Kind.LOOKUP, Kind.WRITE])
_OPS: dict[str, Op | Kind] = {op.name.lower(): op for op in (*Op, *Kind)}


class Node(NamedTuple):
    op: Op | Kind
    args: tuple[int, ...] = ()
    number: int = 0

    def __str__(self) -> str:
        number = f"<{self.number}>" if self.op in _NUMBERED else ""
        return self.op.name.lower() + number + (f"({', '.join(map(str, self.args))})" if self.args else "")

    @staticmethod
    def parse(parser: AttrParser) -> "Node":
        start, name, number = parser.pos, parser.parse_identifier(), 0
        if name not in _OPS:
            parser.raise_error(f"expected one of {', '.join(_OPS)}", start, start + len(name))
        if _OPS[name] in _NUMBERED:
            with parser.in_angle_brackets():
                number = parser.parse_integer(allow_boolean=False)
        args = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_integer)
        return Node(_OPS[name], tuple(args or ()), number)


def signed_word(number: int) -> int:
    return (number + (1 << 31)) % (1 << 32) - (1 << 31)


COPY = Node(Kind.SOURCE), Node(Kind.WRITE, (0,))


def check(nodes: Sequence[Node], reads: int, tables: int, outputs: int) -> None:
    """Verify a DAG whose kernel has these numbers of reads, tables and outputs."""
    for position, node in enumerate(nodes):
        subject = f"has a node {position}, {node}, that"
        require(len(node.args) in _arities(node.op), f"{subject} takes another number of arguments")
        are_values = all(0 <= arg < position and nodes[arg].op is not Kind.WRITE for arg in node.args)
        require(are_values, f"{subject} must take earlier values")
        if node.op is Kind.CONSTANT:
            require(node.number == signed_word(node.number), f"{subject} is not a signed 32-bit word")
        elif node.op in (Kind.READ, Kind.LOOKUP):
            require(0 <= node.number < (reads if node.op is Kind.READ else tables), f"{subject} names no view")
        elif isinstance(node.op, Op):
            for place, arg in zip(PLACEMENTS[node.op][0].arguments, node.args, strict=True):
                fits = place in OPERANDS or (nodes[arg].op is Kind.CONSTANT and _fits(place, nodes[arg].number))
                require(fits, f"{subject} needs a constant that fits `{place}`")
    written = sorted(node.number for node in nodes if node.op is Kind.WRITE)
    require(written == list(range(outputs)), "must write each output once")
    require(sum(node.op is Kind.SOURCE for node in nodes) == 1, "needs exactly one source node")


def _arities(op: Op | Kind) -> tuple[int, ...]:
    if isinstance(op, Op):
        return (len(PLACEMENTS[op][0].arguments),)
    return (1, 2) if op is Kind.ROW_FSUM else (0,) if op in LEAVES else (1,)


def _fits(name: str, number: int) -> bool:
    """Whether a signed word fits a field of the lane's control word."""
    metadata = LaneControl.__dataclass_fields__[name].metadata
    return bool(metadata["signed"] or 0 <= number < 1 << metadata["bits"])


class Dag(NamedTuple, Generic[T]):
    """Nodes, with the tensors that their numbers name."""

    nodes: tuple[Node, ...]
    reads: tuple[T, ...]
    tables: tuple[T, ...]
    outputs: tuple[T, ...]

    def with_source(self, tensor: T) -> "Dag[T]":
        """This DAG, whose source is its last node and so unused, with one of its reads as the source instead."""
        chosen = self.reads.index(tensor)
        renumbered = {
            Node(Kind.READ, (), each): Node(Kind.READ, (), each - 1) for each in range(chosen, len(self.reads))
        }
        renumbered[Node(Kind.READ, (), chosen)] = Node(Kind.SOURCE)
        nodes = tuple(renumbered.get(node, node) for node in self.nodes[:-1])
        return self._replace(nodes=nodes, reads=self.reads[:chosen] + self.reads[chosen + 1 :])

    def with_bias(self, tensor: T, add: Op) -> "Dag[T]":
        """This DAG, with `tensor` added to its source by the integer or float sum `add`."""
        source = self.nodes.index(Node(Kind.SOURCE))
        added = Node(Kind.READ, (), len(self.reads)), Node(add, (source, source + 1))
        later = (
            node._replace(args=tuple(arg + len(added) * (arg >= source) for arg in node.args))
            for node in self.nodes[source + 1 :]
        )
        return self._replace(nodes=(*self.nodes[: source + 1], *added, *later), reads=(*self.reads, tensor))


@dataclass
class DagBuilder(Generic[T]):
    """Builds a DAG over tensors of type T. A value is its node's position, and equal nodes are made only once."""

    nodes: list[Node] = field(default_factory=list)
    _positions: dict[Node, int] = field(default_factory=dict)
    _tensors: dict[T, int] = field(default_factory=dict)

    def emit(self, op: Op | Kind, *args: int, number: int = 0) -> int:
        node = Node(op, args, number)
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def source(self) -> int:
        return self.emit(Kind.SOURCE)

    def constant(self, word: int) -> int:
        """A 32-bit word, given as a signed or an unsigned integer."""
        return self.emit(Kind.CONSTANT, number=signed_word(word))

    def read(self, tensor: T) -> int:
        return self.emit(Kind.READ, number=self._number(tensor))

    def lookup(self, value: int, table: T) -> int:
        """`table` has 256 bytes. An i8 value of -1 picks the last."""
        return self.emit(Kind.LOOKUP, value, number=self._number(table))

    def write(self, value: int, tensor: T) -> None:
        self.emit(Kind.WRITE, value, number=self._number(tensor))

    def constant_of(self, value: int) -> int | None:
        """The signed word that `value` is, if it is a constant."""
        return self.nodes[value].number if self.nodes[value].op is Kind.CONSTANT else None

    def finish(self) -> Dag[T]:
        """The source and the nodes that the writes need, and their tensors."""
        live = {self.source()}
        for position, node in reversed(list(enumerate(self.nodes))):
            if node.op is Kind.WRITE or position in live:
                live.update((position, *node.args))
        positions = {old: new for new, old in enumerate(sorted(live))}
        numbers: dict[Op | Kind, dict[int, int]] = {Kind.READ: {}, Kind.LOOKUP: {}, Kind.WRITE: {}}
        nodes, tensors = [], list(self._tensors)
        for op, args, number in map(self.nodes.__getitem__, positions):
            renumbered = numbers[op].setdefault(number, len(numbers[op])) if op in numbers else number
            nodes.append(Node(op, tuple(positions[arg] for arg in args), renumbered))
        reads, tables, outputs = (tuple(tensors[old] for old in each) for each in numbers.values())
        return Dag(tuple(nodes), reads, tables, outputs)

    def _number(self, tensor: T) -> int:
        return self._tensors.setdefault(tensor, len(self._tensors))
