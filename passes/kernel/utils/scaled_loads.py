"""A matmul whose operands are scaled in its loads: the strides of each one's elements, and of its scale.

`reshape(cast(A, T) * scale, [M, K])` repeats each scale along a part of K, which no one stride can express.
So an axis is followed through the layout operations as a series of runs, each a size and a stride, and a depth of two
runs becomes two reduced axes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.kernel.sources import Source
from accy.dialects.tensors import spec_of
from accy.passes.layouts import IterationSpace, Strided, Tensor, merge_axes
from accy.passes.mixed_inputs import MixedInput, Path
from accy.support.dtypes import DType, Shape


class Run(NamedTuple):
    size: int
    stride: int


# The runs of one axis, outermost first. An axis of one element has none.
Runs = tuple[Run, ...]


class Access(NamedTuple):
    """A matmul's access pattern to a tensor: a stride for each axis but the depth, and runs along the depth."""

    tensor: Tensor
    strides: tuple[int, ...]
    depth: Runs

    def over(self, shape: Shape, reduce: Shape) -> Tensor:
        """The tensor over the axes `shape` and then `reduce`. Of two reduced axes, the last runs within a group."""
        strides = [run.stride for run in self.depth] or [0]
        if len(strides) < len(reduce):
            strides.insert(0, strides[0] * reduce[-1])
        layout = Strided(self.tensor.layout.dtype, shape + reduce, (*self.strides, *strides))
        return self.tensor._replace(layout=layout)


class Factor(NamedTuple):
    elements: Access
    scale: Access | None = None

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (self.elements, self.scale) if self.scale else (self.elements,)

    @property
    def groups(self) -> set[int]:
        """The group sizes into which this factor needs the depth to be split."""
        return {access.depth[-1].size for access in self.accesses if len(access.depth) > 1}


def plain_factor(tensor: Tensor, side: int) -> Factor:
    access = _access(tensor, (), side)
    assert access is not None
    return Factor(access)


def scaled_factor(mixed: MixedInput, side: int, tensor_of: Callable[[SSAValue], Tensor]) -> Factor | None:
    """The factor for a mixed input. None if it has no scale, or if strides cannot express its elements and scales."""
    if mixed.scale is None:
        return None
    elements, scale = (_access(tensor_of(path.root), path.views, side) for path in (mixed.elements, mixed.scale))
    return factor if elements and scale and len((factor := Factor(elements, scale)).groups) <= 1 else None


def scaled_space(op: tiny.Product, left: Factor, right: Factor, others: Sequence[Tensor]) -> IterationSpace:
    """The iteration space of a scaled matmul. If both factors have groups, they must be of the same size."""
    *batch, rows, columns = op.spec.shape
    reduce = next(((op.depth // group, group) for group in left.groups | right.groups), (op.depth,))
    lefts, rights = (
        [access.over((*batch, size), reduce) for access in factor.accesses]
        for factor, size in ((left, rows), (right, columns))
    )
    space = IterationSpace.of_factors(lefts, rights, others)
    views, sources = iter(space.views), []
    for factor in (left, right):
        source = Source.of(next(views))
        sources.append(replace(source, scale=(scale := next(views)), read_as=scale.dtype) if factor.scale else source)
    return space._replace(views=[*sources, *views])


def summed_axes(path: Path, side: int) -> range | None:
    """The axes of the path's root that together are the depth of the operand at its end."""
    shape = spec_of(path.root).shape
    axes = _runs_after(Strided.rows(DType.I8, shape), path.views)
    if axes is None or len(axes[-1 - side]) != 1:
        return None
    ((size, stride),) = axes[-1 - side]
    # The number of elements in each suffix of the shape.
    tails = [*accumulate(reversed(shape), mul, initial=1)][::-1]
    return range(tails.index(size * stride), tails.index(stride)) if {size * stride, stride} <= set(tails) else None


def _access(tensor: Tensor, views: Sequence[tiny.Layout], side: int) -> Access | None:
    if (axes := _runs_after(tensor.layout, views)) is None:
        return None
    depth = axes.pop(-1 - side)
    if len(depth) > 2 or any(len(runs) > 1 for runs in axes):
        return None
    return Access(tensor, tuple(runs[0].stride if runs else 0 for runs in axes), depth)


def _runs_after(layout: Strided, views: Sequence[tiny.Layout]) -> list[Runs] | None:
    axes = [_merged([run]) for run in map(Run, layout.shape, layout.strides)]
    for op in views:
        shape = op.spec.shape
        if isinstance(op, tiny.Transpose):
            axes = [axes[axis] for axis in op.record.axes]
        elif not isinstance(op, tiny.Reshape):
            old = [()] * (len(shape) - len(axes)) + axes
            axes = [runs or _merged([Run(size, 0)]) for runs, size in zip(old, shape, strict=True)]
        elif (reshaped := _reshaped(axes, shape)) is None:
            return None
        else:
            axes = reshaped
    return axes


def _reshaped(axes: Sequence[Runs], shape: Shape) -> list[Runs] | None:
    """The runs of each axis after a reshape. None if a new axis ends inside a run that it does not divide."""
    remaining, reshaped = list(_merged([run for runs in axes for run in runs])), list[Runs]()
    for size in reversed(shape):
        runs: Runs = ()
        while size > 1:
            run = remaining.pop()
            taken = min(size, run.size)
            if max(size, run.size) % taken:
                return None
            if taken < run.size:
                remaining.append(Run(run.size // taken, run.stride * taken))
            runs, size = (Run(taken, run.stride), *runs), size // taken
        reshaped.insert(0, runs)
    return reshaped


def _merged(runs: Sequence[Run]) -> Runs:
    sizes, (strides,) = merge_axes(tuple(run.size for run in runs), [[run.stride for run in runs]])
    return tuple(map(Run, sizes, strides))
