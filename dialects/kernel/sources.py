"""Reads that strides alone cannot express: padded, rounded, scaled, or gathered by an index."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from accy.dialects.tiny.base import require
from accy.dialects.views import View
from accy.support.dtypes import DType, Interval, Shape

Strides = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """A bounds-checked axis of a padded tensor: `size` elements, `stride` bytes apart.

    A point's position on the axis is `start` plus the point's coordinates times `steps`. Elements lie at each
    `dilation`-th position from 0, and all other positions are padding.
    """

    steps: Strides
    start: int
    size: int
    stride: int
    dilation: int = 1

    @property
    def last(self) -> int:
        return (self.size - 1) * self.dilation

    def positions(self, shape: Shape) -> Interval:
        """The lowest and the highest position that the points of `shape` reach."""
        extents = [(size - 1) * step for size, step in zip(shape, self.steps, strict=True)]
        return Interval(*(self.start + sum(end(each, 0) for each in extents) for end in (min, max)))


@dataclass(frozen=True)
class Lookup:
    """A gather's axis in a kernel's first operand, which the second operand indexes: `size` elements, `stride` apart.

    A negative index counts from the end. An index that is still out of bounds is clamped.
    """

    size: int
    stride: int


@dataclass(frozen=True)
class Source(View):
    """The view of a tensor that a kernel reduces.

    A point in the padding of one of the `windows` reads `fill`, or in a maximum is ignored. With `read_as`, each
    element is rounded to that type. With a `scale`, a view of that type over the same axes, the element times its scale
    is rounded instead. A scale for each group of G along a depth of K takes the reduced axes (K // G, G), and has a
    stride of 0 along the last.
    """

    windows: tuple[Window, ...] = ()
    fill: int = 0
    read_as: DType | None = None
    scale: View | None = None

    @classmethod
    def of(cls, view: View) -> Self:
        return view if isinstance(view, cls) else cls(view.buffer, view.dtype, view.strides, view.offset)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_float or self.read_as is not None

    @property
    def views(self) -> tuple[View, ...]:
        """The views that this source loads from: itself, and its scale."""
        return (self, self.scale) if self.scale else (self,)

    @cached_property
    def effective_strides(self) -> Strides:
        return tuple(
            stride + sum(abs(window.steps[axis]) * window.stride for window in self.windows)
            for axis, stride in enumerate(self.strides)
        )

    def reindexed(self, change: Callable[[Strides], tuple[Sequence[int], int]]) -> Self:
        """This source over other axes. `change` maps old strides or steps to new ones, and an offset to add."""
        (strides, shift), windows = change(self.strides), []
        for window in self.windows:
            steps, delta = change(window.steps)
            windows.append(replace(window, steps=tuple(steps), start=window.start + delta))
        if scale := self.scale:
            steps, delta = change(scale.strides)
            scale = replace(scale, strides=tuple(steps), offset=scale.offset + delta)
        return replace(self, strides=tuple(strides), offset=self.offset + shift, windows=tuple(windows), scale=scale)

    def require_inside(self, shape: Shape, room: int) -> None:
        for window in self.windows:
            require(len(window.steps) == len(shape), f"needs {len(shape)} steps in a window, not {len(window.steps)}")
            is_valid = min(window.size, window.dilation) > 0 and window.stride >= 0 == window.stride % self.dtype.size
            require(is_valid, "needs windows of whole elements, with a size and a dilation above 0")
            fits = Interval.around(*window.positions(shape), window.last).within(DType.I32.range)
            require(fits, "has a window that is too long for an index")
        require(
            self.fill == 0 or (not self.is_float and self.dtype.range.low <= self.fill <= self.dtype.range.high),
            f"cannot fill {self.read_as or self.dtype} with {self.fill}",
        )
        require(self.read_as is None or self.read_as.is_float, "can round what it reads only to a float")
        if self.scale:
            require(self.scale.dtype is self.read_as, "needs a scale of the type that its source is read as")
            require(self.dtype.is_integer and not self.windows, "can scale only integers, and not through a window")
        super().require_inside(shape, room - sum((each.size - 1) * each.stride for each in self.windows))
