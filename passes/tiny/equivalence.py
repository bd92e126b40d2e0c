"""Proves that a decomposition computes the same bits as a piece of a program, by comparing their expressions."""

import math
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.support.dtypes import DType, compact

# Decompositions have these only for their derivatives' sake, and they change no value, so a program may lack them.
GUARDS = (tiny.StopGradient, tiny.Maximum, tiny.Minimum)


class Element(NamedTuple):
    """A value at symbolic indices, as in x[i, j]. An axis of size 1 has the index None."""

    value: SSAValue
    indices: tuple[Hashable, ...]

    def at_source(self) -> "Element":
        """The same element, before any broadcasts, transposes, and reshapes that only add or drop axes of size 1."""
        op, indices = self.value.owner, self.indices
        if not isinstance(op, tiny.Broadcast | tiny.Transpose | tiny.Reshape):
            return self
        shape = spec_of(op.input).shape
        if isinstance(op, tiny.Transpose):
            indices = tuple(indices[op.record.axes.index(axis)] for axis in range(len(shape)))
        elif isinstance(op, tiny.Broadcast):
            aligned = zip(indices[len(indices) - len(shape) :], shape, strict=True)
            indices = tuple(index if size > 1 else None for index, size in aligned)
        elif [size for size in shape if size > 1] == [size for size in op.spec.shape if size > 1]:
            remaining = (index for index in indices if index is not None)
            indices = tuple(next(remaining) if size > 1 else None for size in shape)
        else:
            return self
        return Element(op.input, indices)


def number_of(ranges: Ranges, value: SSAValue) -> float | None:
    """The number that every element of an f32 constant is, in the fewest digits that give that f32. Else None."""
    elements = ranges[value].elements
    if elements is None or spec_of(value).dtype is not DType.F32 or compact(elements).size != 1:
        return None
    number = np.float32(elements.flat[0])
    return short if np.float32(short := float(str(number))) == number else float(number)


@dataclass
class Equivalence:
    """Compares up to layout, the order of commutative operands, repeated subexpressions, and x / 2^n for x * 2^-n."""

    ranges: Ranges
    # The operations of the decomposition.
    trial: Container[Operation]

    def matched(self, ours: SSAValue, theirs: SSAValue) -> set[Operation] | None:
        """The program's computations that correspond to the decomposition's, or None if the two values may differ."""
        indices = tuple(axis if size > 1 else None for axis, size in enumerate(spec_of(ours).shape))
        return self._match(Element(ours, indices), Element(theirs, indices), 0)

    def _match(self, ours: Element, theirs: Element, reductions: int) -> set[Operation] | None:
        """`reductions` counts those around this point, which makes the indices of a further one distinct."""
        ours, theirs = _peeled(ours), _peeled(theirs)
        op, other = ours.value.owner, theirs.value.owner
        if ours == theirs:
            return set()
        if not isinstance(op, tiny.TinyOp) or op not in self.trial or op.spec.dtype is not spec_of(theirs.value).dtype:
            return None
        if isinstance(op, tiny.Constant):
            return set() if number_of(self.ranges, ours.value) == number_of(self.ranges, theirs.value) else None
        if isinstance(other, tiny.TinyOp):
            for pairs in self._operand_pairs(op, ours, other, theirs, reductions):
                found: set[Operation] = {other}
                for pair in pairs:
                    if (part := self._match(*pair, reductions + isinstance(op, tiny.Reduction))) is None:
                        break
                    found |= part
                else:
                    return found
        return self._match(ours._replace(value=op.operands[0]), theirs, reductions) if isinstance(op, GUARDS) else None

    def _operand_pairs(
        self, op: tiny.TinyOp, ours: Element, other: tiny.TinyOp, theirs: Element, reductions: int
    ) -> list[list[tuple[Element, Element]]]:
        """Each way to pair the operands of two operations, such that the results are equal if all the pairs are."""
        left, right = _operands(op, ours, reductions), _operands(other, theirs, reductions)
        if type(op) is type(other) and isinstance(op, tiny.Reduction):
            # The indices hold the reduced sizes, which matter even where the operand is a broadcast.
            is_alike = {*left[0].indices} - {*ours.indices, None} == {*right[0].indices} - {*theirs.indices, None}
            return [[(left[0], right[0])]] * is_alike
        if type(op) is type(other) and op.record == other.record:
            orders = [right, right[::-1]] if isinstance(op, tiny.Elementwise) and op.commutative else [right]
            return [list(zip(left, order, strict=True)) for order in orders]
        if {type(op), type(other)} == {tiny.Mul, tiny.Div}:
            orders = [right, right[::-1]] if isinstance(other, tiny.Mul) else [right]
            return [[(left[0], x)] for x, factor in orders if self._are_reciprocal_powers_of_two(left[1], factor)]
        return []

    def _are_reciprocal_powers_of_two(self, *constants: Element) -> bool:
        a, b = (float(np.float32(number_of(self.ranges, each.value) or 0)) for each in constants)
        return math.frexp(a)[0] == 0.5 and a * b == 1


def _peeled(element: Element) -> Element:
    while (source := element.at_source()) is not element:
        element = source
    return element


def _operands(op: tiny.TinyOp, result: Element, reductions: int) -> Sequence[Element]:
    """The elements that an element of a reduction or of an elementwise operation is computed from."""
    if not isinstance(op, tiny.Reduction):
        return [Element(operand, result.indices) for operand in op.operands]
    kept, shape = iter(result.indices), spec_of(op.input).shape
    reduced = [axis for axis in op.record.axes if shape[axis] > 1]
    fresh = {axis: (reductions, position, shape[axis]) for position, axis in enumerate(reduced)}
    indices = tuple(fresh.get(axis) if axis in op.record.axes else next(kept) for axis in range(len(shape)))
    return [Element(op.input, indices)]
