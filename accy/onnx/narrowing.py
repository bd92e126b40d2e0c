"""Proofs that int64 values fit the i32 that carries them, and that indices lie on their axes.

Where a proof fails, the inputs behind the value get the widest range for which it holds. Each run checks those.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import Known
from accy.dialects.tiny.ranges import Ranges
from accy.onnx.graph import Node
from accy.support.dtypes import DType, Interval


class Demand(NamedTuple):
    value: SSAValue
    allowed: Interval
    node: Node
    role: str


def narrow_inputs(demands: Iterable[Demand]) -> Iterator[tuple[Node, str]]:
    """Changes the inputs' operations, and gives an objection for each demand that no range meets."""
    narrowed: dict[tiny.Input, Interval] = {}
    for demand in demands:
        inputs, leaves = _behind(demand.value)
        current = {op: narrowed.get(op, op.bounds()) for op in inputs}
        if (reach := _reach(demand.value, leaves, current)).within(demand.allowed):
            continue
        if found := _widest(demand, leaves, current):
            narrowed |= found
        else:
            yield demand.node, f"has {demand.role} that can reach {reach}, but must lie in {demand.allowed}"
    for op, interval in narrowed.items():
        declared = tiny.Input.of(tiny.Declaration(op.record.name, tuple(interval)), [], op.result.type, op.location)
        Rewriter.replace_op(op, declared)


def _behind(value: SSAValue) -> tuple[list[tiny.Input], dict[SSAValue, Known]]:
    """The i32 inputs that its range depends on, and where else the analysis can stop: at floats and bools."""
    inputs, leaves, seen, wanted = [], {}, {value}, [value]
    while wanted:
        op, dtype = (each := wanted.pop()).owner, spec_of(each).dtype
        assert isinstance(op, tiny.TinyOp)
        if dtype.is_float or dtype is DType.BOOL:
            leaves[each] = Known((DType.I32 if dtype.is_float else dtype).range)
        elif isinstance(op, tiny.Input):
            inputs += [op] if dtype is DType.I32 else []
        else:
            fresh = [operand for operand in dict.fromkeys(op.operands) if operand not in seen]
            seen.update(fresh)
            wanted += fresh
    return inputs, leaves


def _reach(value: SSAValue, leaves: Mapping[SSAValue, Known], inputs: Mapping[tiny.Input, Interval]) -> Interval:
    ranges = Ranges({**leaves, **{op.result: Known(interval) for op, interval in inputs.items()}})
    known = ranges[value]
    return ranges.overflows.get(value, known.range)


def _widest(
    demand: Demand, leaves: Mapping[SSAValue, Known], current: Mapping[tiny.Input, Interval]
) -> dict[tiny.Input, Interval]:
    def cut(low: int, high: int) -> dict[tiny.Input, Interval]:
        return {op: Interval(max(each.low, low), min(each.high, high)) for op, each in current.items()}

    def fails(low: int, high: int) -> bool:
        return not _reach(demand.value, leaves, cut(low, high)).within(demand.allowed)

    if fails(0, 0):
        return {}
    # First the same on both sides, so that neither takes all the room, and then each as far as it goes.
    sizes = range(1 << 31)
    both = bisect_left(sizes, True, key=lambda size: fails(-size, size)) - 1
    high = bisect_left(sizes, True, both, key=lambda size: fails(-both, size)) - 1
    return cut(1 - bisect_left(range((1 << 31) + 1), True, both, key=lambda size: fails(-size, high)), high)
