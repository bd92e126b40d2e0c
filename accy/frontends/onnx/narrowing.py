"""Proofs that int64 values fit the i32 that carries them, and that indices lie on their axes.

Where a proof fails, the inputs behind the value get the widest range for which it holds. Each run checks those.
All inputs are searched at once, so the number of passes over the graph has a bound that does not depend on its size.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import Known
from accy.dialects.tiny.ranges import Ranges
from accy.frontends.onnx.graph import Node
from accy.support.dtypes import DType, Interval

InputRanges = dict[tiny.Input, Interval]
BITS = 32


class Demand(NamedTuple):
    value: SSAValue
    allowed: Interval
    node: Node
    role: str


def narrow_inputs(demands: Sequence[Demand]) -> Iterator[tuple[Node, str]]:
    """Changes the inputs' operations, and gives an objection for each demand that no range meets."""
    analysis, solvable = _Analysis(demands), []
    reaches = (analysis.reaches(ranges) for ranges in (analysis.declared, _cut(analysis.declared, 0)))
    for demand, reach, least_reach in zip(demands, *reaches, strict=True):
        if not least_reach.within(demand.allowed):
            yield demand.node, f"has {demand.role} that can reach {reach}, but must lie in {demand.allowed}"
        elif not reach.within(demand.allowed):
            solvable.append(demand)
    for op, interval in _widest(_Analysis(solvable)).items():
        narrowed = tiny.Input.of(tiny.Declaration(op.record.name, tuple(interval)), [], op.result.type, op.location)
        Rewriter.replace_op(op, narrowed)


class _Analysis:
    """Range analysis of the values that some demands are about, for any ranges of the i32 inputs behind them."""

    def __init__(self, demands: Sequence[Demand]) -> None:
        self.demands = demands
        values = _behind(demands, lambda op: op.operands)
        self.declared = {op: op.bounds() for op in _i32_inputs(values)}
        # What no input's range changes is worked out once: floats, bools and constants.
        self.fixed = {each: Known(_leaf_range(each)) for each in values if _is_leaf(each)}
        ranges = Ranges(dict(self.fixed))
        self.fixed |= {each: ranges[each] for each in values if ranges[each].constant is not None}

    def reaches(self, inputs: InputRanges) -> list[Interval]:
        """For each demand, the bounds on its exact value. One pass over the graph gives them all."""
        ranges = Ranges(self.fixed | {op.result: Known(interval) for op, interval in inputs.items()})
        wrapped = [(demand.value, ranges[demand.value].range) for demand in self.demands]
        return [ranges.overflows.get(value, interval) for value, interval in wrapped]

    def failures(self, inputs: InputRanges) -> list[Demand]:
        pairs = zip(self.demands, self.reaches(inputs), strict=True)
        return [demand for demand, reach in pairs if not reach.within(demand.allowed)]


def _widest(analysis: _Analysis) -> InputRanges:
    """Doubles a bound on all inputs' magnitudes, and settles the demands that each doubling breaks.

    The tightest demands thus come first, so an input with a wide range cannot take the room of one with a narrow range.
    """
    limits = dict(analysis.declared)
    for bit in range(BITS):
        if failures := analysis.failures(_cut(limits, 1 << bit)):
            broken = _Analysis(failures)
            own_limits = {op: limits[op] for op in broken.declared}
            limits |= _grown(broken, _cut(own_limits, (1 << bit) // 2), own_limits)
    return limits


def _grown(analysis: _Analysis, start: InputRanges, limits: InputRanges) -> InputRanges:
    """A binary search for every input's range at once, from ranges that meet the demands out towards `limits`."""
    ranges = dict(start)

    def step(inputs: Iterable[tiny.Input], down: int, up: int) -> InputRanges:
        """The inputs whose ends can move that far, and their new ranges.

        A demand that fails has all of its inputs put back, so it holds as it did before. A demand that holds still
        does when some of its inputs are put back, since range analysis is monotonic.
        """
        moved = {op: _common(Interval(ranges[op].low - down, ranges[op].high + up), limits[op]) for op in inputs}
        if not (trial := {op: interval for op, interval in moved.items() if interval != ranges[op]}):
            return {}
        blamed = set(_i32_inputs(_behind(analysis.failures(ranges | trial), _range_operands)))
        return {op: interval for op, interval in trial.items() if op not in blamed}

    # First the same on both sides, so that neither takes all the room, and then each as far as it goes.
    for down, up in ((1, 1), (0, 1), (1, 0)):
        # An input with no room left stays out, so that its failing steps do not hold the others back.
        growing = step(ranges, down, up)
        for bit in reversed(range(BITS)):
            ranges |= step(growing, down << bit, up << bit)
    return ranges


def _common(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), min(a.high, b.high))


def _cut(ranges: InputRanges, magnitude: int) -> InputRanges:
    return {op: _common(interval, Interval(-magnitude, magnitude)) for op, interval in ranges.items()}


def _is_leaf(value: SSAValue) -> bool:
    """True for floats and bools, at which the analysis stops."""
    return (dtype := spec_of(value).dtype).is_float or dtype is DType.BOOL


def _leaf_range(value: SSAValue) -> Interval:
    return (DType.I32 if (dtype := spec_of(value).dtype).is_float else dtype).range


def _range_operands(op: tiny.TinyOp) -> Sequence[SSAValue]:
    """The operands that its result's range depends on. A gather has the range of its table, whatever the indices."""
    return op.operands[:1] if isinstance(op, tiny.Gather) else op.operands


def _behind(demands: Iterable[Demand], operands: Callable[[tiny.TinyOp], Sequence[SSAValue]]) -> list[SSAValue]:
    """The demands' values, and all that `operands` leads to from them before a leaf. Each is listed once."""
    found = list(dict.fromkeys(demand.value for demand in demands))
    seen = set(found)
    for value in found:
        assert isinstance(value.owner, tiny.TinyOp)
        for operand in () if _is_leaf(value) else operands(value.owner):
            if operand not in seen:
                seen.add(operand)
                found.append(operand)
    return found


def _i32_inputs(values: Iterable[SSAValue]) -> list[tiny.Input]:
    return [op for value in values if isinstance(op := value.owner, tiny.Input) and op.spec.dtype is DType.I32]
