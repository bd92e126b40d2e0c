"""`fuse-rows`: the fusion rule for elementwise graphs, and for the reductions among them."""

import math
from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.layouts import root_of
from accy.passes.rewrites import Rewrites
from accy.passes.rows import RowSpace, is_reducing
from accy.passes.tiny.fuse import Fuse, Group
from accy.support.dtypes import DType

fired = Rewrites(
    "fuse-rows", "elementwise graph", "producer of a reduction", "several reductions", "several results", "reshape"
)

# About how many instructions or cycles an operation takes for each element, where that is far more than one.
COSTS: dict[type, int] = {
    **dict.fromkeys((tiny.Exp, tiny.Log, tiny.Tanh, tiny.Erf, tiny.Sigmoid), 40),
    **dict.fromkeys((tiny.Div, tiny.Sqrt, tiny.Round, tiny.Quantise, tiny.RequantAdd), 14),
}
# The most that a fusion may cost for each element, which bounds its code size.
MAX_COST = 600
# About what it costs to store an element and load it again.
COST_OF_STORING = 6
# A row in registers needs a copy of the code for each of a thread's elements, so past this cost fewer elements fit.
HELD_COST = 60
# A block that reads across rows to coalesce its loads must hold at least this many.
STRIDED_ROWS = 4


@dataclass(frozen=True)
class FuseRows(Fuse):
    """Group elementwise operations and the reductions over the same rows, to run as one kernel with several results.

        e = exp(x - max(x, axis=1, keepdims=True));  y = e / sum(e, axis=1, keepdims=True)   ->   y = fusion { ... }

    A fusion has up to `limit` operations, and reads and writes up to `buffers` tensors. A row that does not fit on chip
    is read again after each reduction. If `on_chip` is set, a fusion with longer rows ends where that would repeat
    much arithmetic. If `loads_widen`, the conversion of a stored 16-bit float to f32 is left to its readers' loads.
    """

    name = "fuse-rows"
    limit: int = 48
    buffers: int = 16
    on_chip: int | None = None
    loads_widen: bool = True

    def is_fusible(self, op: tiny.TinyOp) -> bool:
        return isinstance(op, tiny.Elementwise | tiny.Reduction) and not self._is_cast_in_loads(op)

    def _is_cast_in_loads(self, op: tiny.TinyOp) -> bool:
        """Whether `op` casts a tensor in memory in a way that each reader's loads do for free."""
        source = op.operands[0]
        widens = isinstance(op, tiny.Convert) and spec_of(source).dtype.is_float and op.spec.dtype is DType.F32
        is_stored = not isinstance(root_of(source).owner, tiny.Elementwise | tiny.Reduction)
        return is_stored and ((widens and self.loads_widen) or isinstance(op, tiny.Cast))

    def admits(self, group: Group) -> bool:
        if (space := RowSpace.of(group.ops)) is None:
            return False
        # Without a reduction, a broadcast would have its producers computed again for every element.
        if space.reduced and not any(map(is_reducing, group.ops)):
            return False
        tensors = {root for value in group.operands if not _is_splat(root := root_of(value))}
        once, repeated = _costs(group, space)
        if len(tensors) + len(group.results) > self.buffers or once + repeated > MAX_COST:
            return False
        elements = math.prod(space.reduce) * (1 if len(space.domain) - 1 in space.reduced else STRIDED_ROWS)
        is_held = self.on_chip is None or elements * max(1, once / HELD_COST) <= self.on_chip
        return is_held or repeated <= COST_OF_STORING

    def formed(self, group: Group) -> None:
        reductions = list(filter(is_reducing, group.ops))
        fired("elementwise graph", not reductions)
        fired("producer of a reduction", any(op.operands[0].owner in group for op in reductions))
        fired("several reductions", len(reductions) > 1)
        fired("several results", len(group.results) > 1)
        fired("reshape", any(isinstance(op, tiny.Reshape) for op in group.ops))


def _costs(group: Group, space: RowSpace) -> tuple[int, int]:
    """The cost of computing each of the group's values once, and the extra cost if each sweep recomputes them."""
    # The first sweep over the row in which each value is known, and all of the sweeps that need it.
    first, needed = defaultdict[SSAValue, int](int), defaultdict[SSAValue, set[int]](set)
    for op in group.ops:
        first[op.result] = max(first[value] for value in op.operands) + is_reducing(op)
    for value in group.results:
        needed[value].add(first[value])
    once = repeated = 0
    for op in reversed(group.ops):
        sweeps = {first[op.operands[0]]} if is_reducing(op) else needed[op.result]
        is_per_row = space.is_per_row(op.spec.shape)
        if is_reducing(op) or not is_per_row:
            for value in op.operands:
                needed[value] |= sweeps
        if isinstance(op, tiny.Elementwise):
            once += (cost := COSTS.get(type(op), 1))
            repeated += 0 if is_per_row else cost * len(list(sweeps)[1:])
    return once, repeated


def _is_splat(value: SSAValue) -> bool:
    return isinstance(value.owner, tiny.Constant) and value.owner.record.values.array.size == 1
