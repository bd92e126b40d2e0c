"""Affine index expressions, and the analysis of their bounds and divisibility."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from accy.dialects.kernel.launch import INDEX, GlobalId, Id
from accy.support.dtypes import DType, Interval
from accy.support.rounding import ceil_div

UNKNOWN = DType.I32.range


@dataclass(frozen=True, slots=True)
class Linear:
    """An affine expression: a constant, plus an integer multiple of each of some SSA values."""

    terms: tuple[tuple[SSAValue, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: SSAValue) -> "Linear":
        return Linear(((value, 1),))

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        if not (self.terms and other.terms):
            return Linear(self.terms or other.terms, self.constant + other.constant)
        factors = dict(self.terms)
        for value, factor in other.terms:
            factors[value] = factors.get(value, 0) + factor
        return Linear(tuple(term for term in factors.items() if term[1]), self.constant + other.constant)

    def __mul__(self, by: int) -> "Linear":
        return Linear(tuple((value, factor * by) for value, factor in self.terms if by), self.constant * by)


def constant_of(value: SSAValue) -> int | None:
    if type(op := value.owner) is arith.ConstantOp and isinstance(attribute := op.properties["value"], IntegerAttr):
        return attribute.value.data
    return None


def is_linear(op: Operation) -> bool:
    """Whether `op` adds or subtracts indices, or multiplies one by a constant."""
    kind = type(op)
    if kind not in (arith.AddiOp, arith.SubiOp, arith.MuliOp) or type(op.results[0].type) is not type(INDEX):
        return False
    return kind is not arith.MuliOp or any(constant_of(operand) is not None for operand in op.operands)


def loop_counted_by(value: SSAValue) -> scf.ForOp | None:
    loop = value.block.parent_op() if isinstance(value, BlockArgument) and value.index == 0 else None
    return loop if isinstance(loop, scf.ForOp) else None


class IndexAnalysis:
    """Affine forms, bounds and divisors of indices. Results are cached, so they hold only while values keep their
    meaning.
    """

    def __init__(self, is_opaque: Callable[[SSAValue], bool] = lambda value: False) -> None:
        self._is_opaque = is_opaque
        self._known: dict[SSAValue, Linear] = {}

    def linear(self, value: SSAValue) -> Linear:
        if (known := self._known.get(value)) is None:
            known = self._known[value] = self._analyse(value)
        return known

    def _analyse(self, value: SSAValue) -> Linear:
        op = value.owner
        if (constant := constant_of(value)) is not None:
            return Linear((), constant)
        if not isinstance(op, Operation) or not is_linear(op) or self._is_opaque(value):
            return Linear.of(value)
        left, right = map(self.linear, op.operands)
        if isinstance(op, arith.MuliOp):
            return right * left.constant if right.terms else left * right.constant
        return left + (right if isinstance(op, arith.AddiOp) else right * -1)

    def trip_count(self, loop: scf.ForOp) -> int | None:
        length, step = self.linear(loop.ub) + self.linear(loop.lb) * -1, constant_of(loop.step)
        return None if length.terms or step is None or step < 1 else max(0, ceil_div(length.constant, step))

    def bounds(self, index: Linear) -> Interval:
        low = high = index.constant
        for value, factor in index.terms:
            term = self._bounds(value).times(Interval(factor, factor))
            low, high = low + term.low, high + term.high
        return Interval(low, high) if Interval(low, high).within(UNKNOWN) else UNKNOWN

    def _bounds(self, value: SSAValue) -> Interval:
        op = value.owner
        if isinstance(op, Id | GlobalId):
            return Interval(0, op.count - 1)
        if (loop := loop_counted_by(value)) and (trip_count := self.trip_count(loop)):
            first = self.bounds(self.linear(loop.lb))
            return Interval(first.low, first.high + (trip_count - 1) * (constant_of(loop.step) or 0))
        if isinstance(op, arith.MinSIOp | arith.MaxSIOp | arith.DivUIOp | arith.RemUIOp):
            left, right = (self.bounds(self.linear(operand)) for operand in op.operands)
            if isinstance(op, arith.MinSIOp | arith.MaxSIOp):
                return Interval(*map(min if isinstance(op, arith.MinSIOp) else max, left, right))
            if left.low >= 0 and right.low > 0:
                if isinstance(op, arith.RemUIOp):
                    return Interval(0, min(left.high, right.high - 1))
                return Interval(left.low // right.high, left.high // right.low)
        return UNKNOWN

    def divisor(self, index: Linear) -> int:
        """A number that always divides `index`."""
        return math.gcd(index.constant, *(factor * self._divisor(value) for value, factor in index.terms))

    def _divisor(self, value: SSAValue) -> int:
        if loop := loop_counted_by(value):
            return math.gcd(self.divisor(self.linear(loop.lb)), self.divisor(self.linear(loop.step)))
        if isinstance(value.owner, arith.MinSIOp | arith.MaxSIOp):
            return math.gcd(*(self.divisor(self.linear(operand)) for operand in value.owner.operands))
        return 1
