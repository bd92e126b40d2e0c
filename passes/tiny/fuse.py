"""Operator fusion: the one algorithm that forms `tiny.fusion`s. A target subclasses `Fuse` to give its rule."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects import tiny
from accy.passes.dead_code import erase_dead
from accy.passes.mixed_inputs import Path, widening_ops


class Group:
    """Operations that may become a fusion, in program order, with the layout operations that lie between them."""

    def __init__(self, ops: Iterable[tiny.TinyOp]) -> None:
        self.ops = list(ops)
        self._members = set[Operation | Block](self.ops)

    def __contains__(self, op: Operation | Block) -> bool:
        return op in self._members

    @cached_property
    def computations(self) -> list[tiny.TinyOp]:
        """The operations other than layout operations."""
        return [op for op in self.ops if not isinstance(op, tiny.Layout)]

    @cached_property
    def operands(self) -> list[SSAValue]:
        return list(dict.fromkeys(value for op in self.ops for value in op.operands if value.owner not in self))

    @cached_property
    def results(self) -> list[SSAValue]:
        """The computed values that something outside reads, directly or through layout operations."""
        return [op.result for op in self.computations if self.escapes(op.result)]

    def escapes(self, value: SSAValue) -> bool:
        users = (use.operation for use in value.uses)
        return any(op not in self or (isinstance(op, tiny.Layout) and self.escapes(op.result)) for op in users)

    def backward_slice(self, last: tiny.TinyOp) -> "Group":
        """`last`, and the operations of this group that it depends on."""
        needed = set[Operation | Block]([last])
        for op in reversed(self.ops):
            if op in needed:
                needed.update(value.owner for value in op.operands)
        return Group(op for op in self.ops if op in needed)


@dataclass(frozen=True)
class Fuse(ModulePass):
    """Forms fusions of up to `limit` computations, in one sweep in program order.

    Each operation joins as many of its producers' groups as `admits` allows. The layout operations on the way are
    copied in. The cast and the scaling of a matmul's narrow operand join no group, since they belong in its loads.
    Existing fusions stay as they are.
    """

    limit: int = 12

    def is_fusible(self, op: tiny.TinyOp) -> bool:
        """Whether `op` can be in any fusion at all."""
        return isinstance(op, tiny.Product | tiny.Reduction | tiny.MaxPool | tiny.Elementwise)

    def admits(self, group: Group) -> bool:
        """Whether `group` is one kernel, or can grow into one."""
        raise NotImplementedError

    def is_complete(self, group: Group) -> bool:
        """Whether an admitted `group` is one kernel as it stands. If not, it shrinks to a backward slice that is."""
        return True

    def formed(self, group: Group) -> None:
        """Called with each group that becomes a fusion, so that the pass can count its rewrites."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        partition, widening = _Partition(self, op), widening_ops(op)
        for each in op.ops:
            if not isinstance(each, tiny.Layout):
                partition.add(each, isinstance(each, tiny.TinyOp) and each not in widening and self.is_fusible(each))
        groups = [whole for group in partition.groups() if (whole := self._completed(group))]
        for group, results in [(group, group.results) for group in groups]:
            self.formed(group)
            _outline(group, results)
        if groups:
            _sort_topologically(op.body.block)

    def _completed(self, group: Group) -> Group | None:
        def candidates() -> Iterator[Group]:
            yield group
            yield from filter(self.admits, map(group.backward_slice, reversed(group.computations)))

        is_fusion = (each for each in candidates() if len(each.ops) > 1 and each.results and self.is_complete(each))
        return next(is_fusion, None)


@dataclass(eq=False)
class _Node:
    """A group, or an operation that fuses with nothing, as a vertex of the graph of kernels.

    Every edge leads to a higher `level`, which is why that graph has no cycle. So a node can rise only while it stays
    below its `ceiling`, a lower bound on the levels of its consumers.
    """

    ops: list[tiny.TinyOp] = field(default_factory=list)
    level: int = 0
    ceiling: float = math.inf

    @property
    def priority(self) -> tuple[int, int]:
        # A product's accumulators are the widest values, so they gain the most by staying on chip. The product with
        # the most multiply-adds can hide the longest epilogue.
        return sum(op.macs for op in self.ops if isinstance(op, tiny.Product)), len(self.ops)


class _Partition:
    def __init__(self, rule: Fuse, module: ModuleOp) -> None:
        self.rule = rule
        self.position = {op: number for number, op in enumerate(module.ops)}
        self.nodes: dict[Operation | Block, _Node] = {}

    def groups(self) -> list[Group]:
        return [Group(node.ops) for node in dict.fromkeys(self.nodes.values()) if len(node.ops) > 1]

    def add(self, op: Operation, is_fusible: bool) -> None:
        # An output can wait for its value, however high that rises.
        if not op.results:
            return
        views: dict[_Node, list[tiny.Layout]] = defaultdict(list)
        for path in map(Path.to, op.operands):
            views[self.nodes[path.root.owner]] += path.views
        node = _Node(level=1 + max((producer.level for producer in views), default=-1))
        if is_fusible:
            assert isinstance(op, tiny.TinyOp)
            node = self._merged(op, views) or _Node([op], node.level)
        for member in (*node.ops, op):
            self.nodes[member] = node
        for producer in views:
            producer.ceiling = min(producer.ceiling, node.level)

    def _merged(self, op: tiny.TinyOp, views: dict[_Node, list[tiny.Layout]]) -> _Node | None:
        """`op` with the most of its producers' groups that the rule admits. `views` lead from each of those to `op`."""
        producers = sorted((each for each in views if each.ops), key=lambda each: each.priority, reverse=True)
        for count in range(len(producers), 0, -1):
            for chosen in combinations(producers, count):
                level = max(each.level + (each not in chosen) for each in views)
                if level < (ceiling := min(each.ceiling for each in chosen)):
                    members = {op, *(member for each in chosen for member in (*each.ops, *views[each]))}
                    group = Group(sorted(members, key=self.position.__getitem__))
                    if len(group.computations) <= self.rule.limit and self.rule.admits(group):
                        return _Node(group.ops, level, ceiling)
        return None


def _outline(group: Group, results: list[SSAValue]) -> None:
    """Put a fusion in the place of the group's last operation. Layout operations also stay outside, if used there."""
    after, copies, ops = InsertPoint.after(group.ops[-1]), dict[SSAValue, SSAValue](), list[tiny.TinyOp]()
    for op in group.ops:
        operands = [copies.get(value, value) for value in op.operands]
        if isinstance(op, tiny.Layout):
            ops.append(copy := op.with_operands(operands))
            copies[op.result] = copy.result
        else:
            after.block.detach_op(op)
            op.operands = operands
            ops.append(op)
    Rewriter.insert_op(tiny.Fusion.around(ops, results), after)
    erase_dead(op for op in group.ops if isinstance(op, tiny.Layout))


def _sort_topologically(block: Block) -> None:
    """Delay each operation that now precedes the fusion that it reads. Outputs keep their order."""
    ops = list(block.ops)
    outputs: list[Operation] = [op for op in ops if isinstance(op, tiny.Output)]
    previous = {later: [earlier] for earlier, later in pairwise(outputs)}
    placed, waiting = set[Operation | Block](), defaultdict[Operation | Block, list[Operation]](list)
    for op in ops:
        ready = [block.detach_op(op)]
        while ready:
            each = ready.pop()
            needed = (*(value.owner for value in each.operands), *previous.get(each, ()))
            if (missing := next((other for other in needed if other not in placed), None)) is not None:
                waiting[missing].append(each)
            else:
                block.add_op(each)
                placed.add(each)
                ready += reversed(waiting.pop(each, []))
    assert not waiting, "the levels of the groups rule out a cycle"
