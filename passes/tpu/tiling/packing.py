"""Packs a kernel's DAG into the fewest passes through the vector unit.

A pass is a chain of nodes that take rising sections of the lane, each feeding the next. A node with several users
ends its chain and is kept in a temporary. That leaves trees, which dynamic programming covers at the least cost.
Where all of a node's users can recompute it within their own passes, that is tried too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.dag import LEAVES, ROW_REDUCTIONS, Kind, Node
from accy.dialects.tpu.lane import OPERANDS, PLACEMENTS, LaneControl, Op, Section
from accy.dialects.views import View

# The axes of a kernel's `shape` along which a value varies. It is computed and kept only along those.
Domain = frozenset[int]

# Each node's placements. The table and the write follow the lane's own sections.
_TABLE, _WRITE = len(Section), len(Section) + 1
_WAYS: dict[Op | Kind, Sequence[tuple[int, int, Mapping[str, int], Sequence[str]]]] = {
    **{op: PLACEMENTS[op] for op in Op},
    Kind.LOOKUP: [(_TABLE, _TABLE, {}, ["a"])],
    Kind.WRITE: [(_WRITE, _WRITE, {}, ["a"])],
}


class Pass(NamedTuple):
    """One sweep over a tile, which gives the node `root`. A row reduction has only its arguments, as `operands`."""

    root: int
    # The nodes that the lane's operands take, in order. Any value will do for a None.
    operands: tuple[int | None, ...]
    control: LaneControl = LaneControl()
    # The lookup node, if the pass has one.
    lookup: int | None = None

    @property
    def inputs(self) -> list[int]:
        return [node for node in dict.fromkeys(self.operands) if node is not None]


class Packing(NamedTuple):
    passes: tuple[Pass, ...]
    # One for each node.
    domains: tuple[Domain, ...]


def pack(kernel: kernels.Kernel, *, reduces_source: bool) -> Packing:
    """Packs a kernel's DAG of lane operations into vector passes.

    With `reduces_source`, the pass that reads the source node computes it, by reducing a stream.
    """

    def varying(view: View) -> Domain:
        return frozenset(axis for axis in range(len(kernel.shape)) if view.strides[axis])

    is_plain_map = isinstance(kernel, kernels.Map) and not kernel.reduce
    domains: list[Domain] = []
    for op, args, number in kernel.nodes:
        domain = Domain().union(*(domains[arg] for arg in args))
        if op is Kind.SOURCE:
            domain = varying(kernel.sources[0]) if is_plain_map else Domain(range(len(kernel.shape)))
        elif op in (Kind.READ, Kind.WRITE):
            domain |= varying((kernel.reads if op is Kind.READ else kernel.outputs)[number])
        elif op in ROW_REDUCTIONS:
            domain -= {len(kernel.shape) - 1}
        domains.append(domain)
    return Packing(_cover(kernel.nodes, tuple(map(len, domains)), reduces_source), tuple(domains))


class _Chain(NamedTuple):
    # The node in each operand, and the value of each field of the control word.
    operands: Mapping[str, int]
    fields: Mapping[str, int]
    lookup: int | None = None


@lru_cache(maxsize=1024)
def _cover(nodes: tuple[Node, ...], ranks: tuple[int, ...], reduces_source: bool) -> tuple[Pass, ...]:
    best, recomputed = _Cover(nodes, ranks, frozenset(), reduces_source=reduces_source), frozenset[int]()
    # Recomputing a value could repeat the reduction that it depends on.
    for value in () if reduces_source else _chainable_by_all_users(nodes):
        trial = _Cover(nodes, ranks, recomputed | {value}, reduces_source=False)
        if trial.cost < best.cost:
            best, recomputed = trial, recomputed | {value}
    return best.passes


def _chainable_by_all_users(nodes: Sequence[Node]) -> list[int]:
    """The operations with several users, each of which could take it as the running value in a later section."""
    chainable = defaultdict[int, list[bool]](list)
    for op, args, _ in nodes:
        for index, arg in enumerate(args):
            end = min((last for _, last, *_ in _WAYS.get(nodes[arg].op, ())), default=_WRITE)
            chainable[arg].append(any(places[index] == "a" and first > end for first, *_, places in _WAYS.get(op, ())))
    return sorted(value for value, uses in chainable.items() if len(uses) > 1 and all(uses))


class _Cover:
    def __init__(
        self, nodes: Sequence[Node], ranks: Sequence[int], recomputed: frozenset[int], *, reduces_source: bool
    ) -> None:
        """Each user of a value in `recomputed` may have that value in its own chain."""
        self.nodes, self.uses = nodes, Counter(arg for node in nodes for arg in node.args)
        self.uses.subtract({value: self.uses[value] - 1 for value in recomputed})
        source = next((at for at, node in enumerate(nodes) if node.op is Kind.SOURCE and reduces_source), None)
        readers = [node for node in nodes if source in node.args]
        # The leaves that need a pass of their own: a reduced source that several passes would read, or that would leave
        # an operation too few streams, and a constant that is reduced, or for which no immediate is left.
        self.copied = {node.args[0] for node in nodes if self._immediates(self._data(node)) > isa.VECTOR_IMMEDIATES}
        rows = (arg for node in nodes if node.op in ROW_REDUCTIONS for arg in node.args)
        self.copied.update(arg for arg in rows if nodes[arg].op is Kind.CONSTANT)
        if source is not None and (len(readers) > 1 or any(len(self._data(each)) == len(OPERANDS) for each in readers)):
            self.copied.add(source)
        self.reduced = None if source in self.copied else source
        # For each node: its best pass, and the cost of that and of the passes that only it needs.
        self.best: dict[int, Pass] = {leaf: Pass(leaf, (leaf,)) for leaf in self.copied}
        self.costs = [0] * len(nodes)
        for root, node in enumerate(nodes):
            if node.op in ROW_REDUCTIONS:
                self.best[root] = Pass(root, node.args)
            elif node.op not in LEAVES:
                chains = filter(self._is_legal, self._chains(root, _Chain({}, {}), _WRITE + 1))
                chain = min(chains, key=self._cost)
                operands = tuple(map(chain.operands.get, OPERANDS))
                self.best[root] = Pass(root, operands, LaneControl(**chain.fields), chain.lookup)  # type: ignore[arg-type]
                # A pass is taken to be four times as long for each axis that it sweeps.
                self.costs[root] = 4 ** ranks[root] + self._cost(chain)
        self.passes = self._needed_passes()
        self.cost = sum(4 ** ranks[each.root] for each in self.passes)

    def _needed_passes(self) -> tuple[Pass, ...]:
        needed = {root for root, node in enumerate(self.nodes) if node.op is Kind.WRITE}
        for root in sorted(self.best, reverse=True):
            if root in needed:
                needed.update(self.best[root].inputs)
        return tuple(self.best[root] for root in sorted(needed & self.best.keys()))

    def _data(self, node: Node) -> list[int]:
        """The arguments of a lane operation that go to operands."""
        places = PLACEMENTS[node.op][0].arguments if isinstance(node.op, Op) else ()
        return [arg for arg, place in zip(node.args, places, strict=False) if place in OPERANDS]

    def _immediates(self, values: Sequence[int]) -> int:
        return len({self.nodes[each].number for each in values if self.nodes[each].op is Kind.CONSTANT} - {0})

    def _chains(self, position: int, after: _Chain, limit: int) -> Iterator[_Chain]:
        """Each chain that has the node at `position` in sections before `limit`, and goes on as `after`."""
        node = self.nodes[position]
        for first, last, own_fields, places in _WAYS.get(node.op, ()):
            bound = dict(zip(places, node.args, strict=True))
            running = bound.pop("a")
            operands = {place: arg for place, arg in bound.items() if place in OPERANDS}
            if last >= limit or any(after.operands.get(place, arg) != arg for place, arg in operands.items()):
                continue
            constants = {place: self.nodes[arg].number for place, arg in bound.items() if place not in OPERANDS}
            lookup = position if node.op is Kind.LOOKUP else after.lookup
            chain = _Chain({**after.operands, **operands}, {**after.fields, **own_fields, **constants}, lookup)
            if self.uses[running] == 1:
                yield from self._chains(running, chain, first)
            yield chain._replace(operands={**chain.operands, "a": running})

    def _is_legal(self, chain: _Chain) -> bool:
        values = set(chain.operands.values())
        streams = [each for each in values if self.nodes[each].op is not Kind.CONSTANT or each in self.copied]
        # The last stream of an instruction that reduces may be needed for the coordinates of a window.
        most_streams = isa.VECTOR_SOURCES - (self.reduced in values)
        return len(streams) <= most_streams and self._immediates([*values - self.copied]) <= isa.VECTOR_IMMEDIATES

    def _cost(self, chain: _Chain) -> int:
        return sum(self.costs[each] for each in chain.operands.values() if self.uses[each] == 1)
