"""The iteration space of a row fusion: elementwise operations, and reductions that all reduce the same rows."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.layouts import Strided
from accy.support.dtypes import Shape

ROW_OPS = (tiny.Elementwise, tiny.Reduction, tiny.Reshape, tiny.Broadcast, tiny.StopGradient)


@dataclass(frozen=True)
class RowSpace:
    """Each value of a row fusion has one element for each point of `domain`, or one for each row, in row-major order.

    `domain` splits the axes finely enough that every shape of the first kind merges some of them, and `shape` does the
    same for the second kind. So reshapes change nothing. A graph without reductions has rows of one element.
    """

    domain: Shape
    reduced: tuple[int, ...]
    shape: Shape

    @staticmethod
    def of(ops: Sequence[tiny.TinyOp]) -> "RowSpace | None":
        """The space of `ops`, or None if they are not a row fusion."""
        if not all(isinstance(op, ROW_OPS) for op in ops):
            return None
        shapes = {spec_of(value).shape for op in ops for value in (op.operands[0], op.result)}
        *rows, points = sorted(set(map(math.prod, shapes)))
        if len(rows) > 1 or (domain := _refined(each for each in shapes if math.prod(each) == points)) is None:
            return None
        choices = {axes for op in ops if (axes := _axes_changed_by(op, domain))}
        if len(choices) > 1 or len(choices) != len(rows):
            return None
        reduced = choices.pop() if choices else ()
        kept = tuple(size for axis, size in enumerate(domain) if axis not in reduced)
        shape = _refined([kept, *(each for each in shapes if math.prod(each) < points)])
        return None if shape is None else RowSpace(domain, reduced, shape)

    @property
    def reduce(self) -> Shape:
        return tuple(self.domain[axis] for axis in self.reduced)

    def is_per_row(self, shape: Shape) -> bool:
        return math.prod(shape) < math.prod(self.domain)

    def laid_out(self, layout: Strided) -> Strided:
        """The layout of one of the fusion's values over the axes of `shape`, and then those of `reduce`."""
        if self.is_per_row(layout.shape):
            strides = _split(layout, self.shape).strides
            return Strided(layout.dtype, self.shape + self.reduce, strides + (0,) * len(self.reduce))
        kept = [axis for axis in range(len(self.domain)) if axis not in self.reduced]
        return _split(_split(layout, self.domain).transposed([*kept, *self.reduced]), self.shape + self.reduce)


def is_reducing(op: tiny.TinyOp) -> bool:
    """Whether `op` is a reduction that combines elements. One along unit axes only reshapes."""
    return isinstance(op, tiny.Reduction) and op.spec.elements < spec_of(op.input).elements


def _split(layout: Strided, shape: Shape) -> Strided:
    split = layout.reshaped(shape)
    assert split is not None, "strides can always split an axis"
    return split


def _refined(shapes: Iterable[Shape]) -> Shape | None:
    """The coarsest shape, without unit axes, that splits the axes of all of `shapes`. None if there is none."""
    cuts = sorted({math.prod(shape[axis:]) for shape in shapes for axis in range(len(shape) + 1)}, reverse=True)
    is_nested = not any(outer % inner for outer, inner in pairwise(cuts))
    return tuple(outer // inner for outer, inner in pairwise(cuts)) if is_nested else None


def _axes_changed_by(op: tiny.TinyOp, domain: Shape) -> tuple[int, ...]:
    """The axes of `domain` that `op` reduces, or broadcasts along."""
    if isinstance(op, tiny.Reduction) and is_reducing(op):
        return _axes_within(spec_of(op.input).shape, op.record.axes, domain)
    if isinstance(op, tiny.Broadcast):
        shape, source = op.spec.shape, spec_of(op.input).shape
        source = (1,) * (len(shape) - len(source)) + source
        return _axes_within(shape, [axis for axis, size in enumerate(shape) if size != source[axis]], domain)
    return ()


def _axes_within(shape: Shape, axes: Collection[int], domain: Shape) -> tuple[int, ...]:
    """The axes of `domain` into which the given axes of `shape` are split."""
    extents = [range(math.prod(shape[axis + 1 :]), math.prod(shape[axis:])) for axis in axes]
    return tuple(axis for axis in range(len(domain)) if any(math.prod(domain[axis + 1 :]) in each for each in extents))
