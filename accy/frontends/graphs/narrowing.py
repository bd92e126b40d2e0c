"""Proves that int64 values fit the i32 that holds them, and that indices are in bounds.

Where a proof fails, the value's inputs get the widest ranges for which it holds. Each run checks those ranges.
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
from accy.frontends.graphs.graph import Node
from accy.support.dtypes import DType, Interval

InputRanges = dict[tiny.Input, Interval]
BITS = 32


class RangeConstraint(NamedTuple):
    value: SSAValue
    allowed: Interval
    node: Node
    role: str


def narrow_inputs(constraints: Sequence[RangeConstraint]) -> Iterator[tuple[Node, str]]:
    """Narrows the inputs' declared ranges in place, and yields an error for each constraint that no range meets."""
    analysis, solvable = _Analysis(constraints), []
    all_bounds = (analysis.all_bounds(ranges) for ranges in (analysis.declared, _clamped(analysis.declared, 0)))
    for constraint, bounds, least_bounds in zip(constraints, *all_bounds, strict=True):
        if not least_bounds.within(constraint.allowed):
            yield (
                constraint.node,
                f"has {constraint.role} that can reach {bounds}, but must lie in {constraint.allowed}",
            )
        elif not bounds.within(constraint.allowed):
            solvable.append(constraint)
    for op, interval in _widest(_Analysis(solvable)).items():
        narrowed = tiny.Input.of(tiny.Declaration(op.record.name, tuple(interval)), [], op.result.type, op.location)
        Rewriter.replace_op(op, narrowed)


class _Analysis:
    """Range analysis of the constrained values, for any ranges of the i32 inputs that they depend on."""

    def __init__(self, constraints: Sequence[RangeConstraint]) -> None:
        self.constraints = constraints
        values = _backward_slice(constraints, lambda op: op.operands)
        self.declared = {op: op.bounds() for op in _i32_inputs(values)}
        # Floats, bools and constants do not depend on any input's range, so they are analysed once.
        self.fixed = {each: Known(_leaf_range(each)) for each in values if _is_leaf(each)}
        ranges = Ranges(dict(self.fixed))
        self.fixed |= {each: ranges[each] for each in values if ranges[each].elements is not None}

    def all_bounds(self, inputs: InputRanges) -> list[Interval]:
        """The bounds on each constrained value, before any wrapping. One pass over the graph gives them all."""
        ranges = Ranges(self.fixed | {op.result: Known(interval) for op, interval in inputs.items()})
        wrapped = [(constraint.value, ranges[constraint.value].range) for constraint in self.constraints]
        return [ranges.overflows.get(value, interval) for value, interval in wrapped]

    def failures(self, inputs: InputRanges) -> list[RangeConstraint]:
        pairs = zip(self.constraints, self.all_bounds(inputs), strict=True)
        return [constraint for constraint, bounds in pairs if not bounds.within(constraint.allowed)]


def _widest(analysis: _Analysis) -> InputRanges:
    """The widest input ranges: doubles a bound on all magnitudes, and solves the constraints that each step breaks.

    The tightest constraints thus come first, so an input with a wide range cannot use up a narrow one's headroom.
    """
    limits = dict(analysis.declared)
    for bit in range(BITS):
        if failures := analysis.failures(_clamped(limits, 1 << bit)):
            broken = _Analysis(failures)
            own_limits = {op: limits[op] for op in broken.declared}
            limits |= _grown(broken, _clamped(own_limits, (1 << bit) // 2), own_limits)
    return limits


def _grown(analysis: _Analysis, start: InputRanges, limits: InputRanges) -> InputRanges:
    """A binary search for every input's range at once, from ranges that meet the constraints towards `limits`."""
    ranges = dict(start)

    def step(inputs: Iterable[tiny.Input], down: int, up: int) -> InputRanges:
        """The inputs whose bounds can move that far, and their new ranges.

        A constraint that fails has all of its inputs put back, so it holds as it did before. One that holds still
        does when some of its inputs are put back, since range analysis is monotonic.
        """
        moved = {op: _intersection(Interval(ranges[op].low - down, ranges[op].high + up), limits[op]) for op in inputs}
        if not (trial := {op: interval for op, interval in moved.items() if interval != ranges[op]}):
            return {}
        blamed = set(_i32_inputs(_backward_slice(analysis.failures(ranges | trial), _range_operands)))
        return {op: interval for op, interval in trial.items() if op not in blamed}

    # Grow both bounds together first, so that neither takes all the headroom, and then each as far as it goes.
    for down, up in ((1, 1), (0, 1), (1, 0)):
        # An input that cannot grow stays out, so that its failing steps do not hold the others back.
        growing = step(ranges, down, up)
        for bit in reversed(range(BITS)):
            ranges |= step(growing, down << bit, up << bit)
    return ranges


def _intersection(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), min(a.high, b.high))


def _clamped(ranges: InputRanges, magnitude: int) -> InputRanges:
    return {op: _intersection(interval, Interval(-magnitude, magnitude)) for op, interval in ranges.items()}


def _is_leaf(value: SSAValue) -> bool:
    """True for floats and bools, at which the analysis stops."""
    return (dtype := spec_of(value).dtype).is_float or dtype is DType.BOOL


def _leaf_range(value: SSAValue) -> Interval:
    return (DType.I32 if (dtype := spec_of(value).dtype).is_float else dtype).range


def _range_operands(op: tiny.TinyOp) -> Sequence[SSAValue]:
    """The operands that the range of `op` depends on. A gather has the range of its table, whatever the indices."""
    return op.operands[:1] if isinstance(op, tiny.Gather) else op.operands


def _backward_slice(
    constraints: Iterable[RangeConstraint], operands: Callable[[tiny.TinyOp], Sequence[SSAValue]]
) -> list[SSAValue]:
    """The constrained values, and all that `operands` leads to from them, down to the leaves. Each is listed once."""
    found = list(dict.fromkeys(constraint.value for constraint in constraints))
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
