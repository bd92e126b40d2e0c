"""How a kernel reads where strides cannot say it: past a tensor's edges, rounded, scaled, or by an index."""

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
    """An axis of the tensor that a point may miss: `size` elements, `stride` bytes apart.

    The point's place on it is `start` plus its coordinates times `steps`. Each `gap`-th place from 0 has an element.
    """

    steps: Strides
    start: int
    size: int
    stride: int
    gap: int = 1

    @property
    def last(self) -> int:
        return (self.size - 1) * self.gap

    def places(self, shape: Shape) -> Interval:
        reaches = [(size - 1) * step for size, step in zip(shape, self.steps, strict=True)]
        return Interval(*(self.start + sum(end(each, 0) for each in reaches) for end in (min, max)))


@dataclass(frozen=True)
class Lookup:
    """An axis of a kernel's first operand along which the second one gives the place: `size` elements, `stride` apart.

    A negative index counts from the end. One that is still off the axis takes the nearest end.
    """

    size: int
    stride: int


@dataclass(frozen=True)
class Source(View):
    """A point that misses one of the `windows` reads `fill`, or in a maximum counts for nothing. With `read_as`, each
    element is rounded to that type.

    With a `scale`, a view of that type over the same axes, it is the product of the two that is rounded. A scale for
    each group of G along a depth of K takes the reduced axes (K // G, G), and has a stride of 0 along the last.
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
        """All that it loads from."""
        return (self, self.scale) if self.scale else (self,)

    @cached_property
    def moves(self) -> Strides:
        return tuple(
            stride + sum(abs(window.steps[axis]) * window.stride for window in self.windows)
            for axis, stride in enumerate(self.strides)
        )

    def reindexed(self, change: Callable[[Strides], tuple[Sequence[int], int]]) -> Self:
        """Over other axes. From the factors of the old ones, `change` gives theirs, and what to add to the start."""
        (strides, shift), windows = change(self.strides), []
        for window in self.windows:
            steps, by = change(window.steps)
            windows.append(replace(window, steps=tuple(steps), start=window.start + by))
        if scale := self.scale:
            steps, by = change(scale.strides)
            scale = replace(scale, strides=tuple(steps), offset=scale.offset + by)
        return replace(self, strides=tuple(strides), offset=self.offset + shift, windows=tuple(windows), scale=scale)

    def require_inside(self, shape: Shape, room: int) -> None:
        for window in self.windows:
            require(len(window.steps) == len(shape), f"needs {len(shape)} steps in a window, not {len(window.steps)}")
            is_sound = min(window.size, window.gap) > 0 and window.stride >= 0 == window.stride % self.dtype.size
            require(is_sound, "needs windows of whole elements, with a size and a gap above 0")
            fits = Interval.around(*window.places(shape), window.last).within(DType.I32.range)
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
