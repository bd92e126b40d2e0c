"""The generator's expression trees. Each node has its value, by the oracle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypedDict

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bounds = tuple[int, int]
Shape = tuple[int, ...]
Axes = int | tuple[int, ...] | None
# A window's setting: one number, or one for each spatial axis. Pads may also be a pair for each axis.
PerAxis = int | Sequence[int]
Pads = PerAxis | Sequence[Sequence[int]]


class Window(TypedDict, total=False):
    stride: PerAxis
    pad: Pads


class Convolution(Window, total=False):
    dilation: PerAxis
    groups: int
    input_dilation: PerAxis


# The convolutions, by their number of spatial axes, from 1.
CONVOLUTIONS = ("conv1d", "conv2d")


class Type(Enum):
    I4 = ml_dtypes.int4
    I8 = np.int8
    U8 = np.uint8
    I32 = np.int32
    BOOL = np.bool_
    F32 = np.float32
    F16 = np.float16
    BF16 = ml_dtypes.bfloat16

    @property
    def is_float(self) -> bool:
        return self in (Type.F32, Type.F16, Type.BF16)

    @property
    def limits(self) -> Bounds:
        found = ml_dtypes.iinfo(self.value)
        return int(found.min), int(found.max)

    def holds(self, bounds: Bounds) -> bool:
        return self.limits[0] <= bounds[0] and bounds[1] <= self.limits[1]

    def __repr__(self) -> str:
        return self.name.lower()


class Band(NamedTuple):
    """A tolerance band, in float64: the value with no rounding, and the least and the most that a target may give.

    A band from -inf to inf allows anything, NaN too.
    """

    true: Array
    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class Node:
    # The name of one of the oracle's operations, or "input", "const" or "literal".
    operation: str
    type: Type
    array: Array
    # None if the value may not fit i32. Only its low 32 bits mean anything then, and only `wrap` can show them.
    bounds: Bounds | None
    arguments: tuple[object, ...] = ()
    keywords: Mapping[str, object] = field(default_factory=dict)
    # Whether the expression is written out wherever it is used, and not given a name.
    inline: bool = False
    # Floats, and all values computed from them, have a band in place of `bounds`.
    band: Band | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def operands(self) -> list["Node"]:
        return [argument for argument in self.arguments if isinstance(argument, Node)]

    @property
    def proved(self) -> Bounds:
        assert self.bounds is not None
        return self.bounds


def pad_pairs(pad: Pads, count: int) -> Array:
    """The low and the high pad of each of `count` axes."""
    return np.broadcast_to(np.reshape(pad, (count, -1)) if np.ndim(pad) else pad, (count, 2))


def im2col(x: Array, kernel: PerAxis, fill: float, stride: PerAxis, pad: Pads = 0, dilation: PerAxis = 1) -> Array:
    """im2col: patches as [batch, channel, kernel position, *outputs]. A setting is one number, or one per axis."""
    count = x.ndim - 2
    sizes, strides, dilations = (np.resize(each, count) for each in (kernel, stride, dilation))
    padded = np.pad(x, np.array([(0, 0), (0, 0), *pad_pairs(pad, count)]), constant_values=fill)
    starts = padded.shape[2:] - (sizes - 1) * dilations
    firsts = (offset * dilations for offset in np.ndindex(*sizes))
    return np.stack([padded[:, :, *map(slice, first, first + starts, strides)] for first in firsts], 2)


def conv_as_matmul(
    x: Array,
    w: Array,
    stride: PerAxis = 1,
    pad: Pads = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    input_dilation: PerAxis = 1,
) -> tuple[Array, Array, Shape]:
    """A convolution as a matmul that gives [batch, group, filter, position]: its operands, and the NCHW shape."""
    steps = np.resize(input_dilation, x.ndim - 2)
    spread = np.zeros((*x.shape[:2], *(np.subtract(x.shape[2:], 1) * steps + 1)), x.dtype)
    spread[:, :, *(slice(None, None, step) for step in steps)] = x
    patches = im2col(spread, w.shape[2:], 0, stride, pad, dilation)
    filters = w.reshape(groups, len(w) // groups, -1)
    return filters, patches.reshape(len(x), groups, filters.shape[-1], -1), (len(x), len(w), *patches.shape[3:])


def pooled(x: Array, size: PerAxis, least: float, stride: PerAxis | None = None, pad: Pads = 0) -> Array:
    return im2col(x, size, least, stride or size, pad)


def padded(x: Array, widths: Sequence[Sequence[int]], value: Array | float = 0) -> Array:
    return np.pad(x, widths, constant_values=value) if x.ndim else x


def post_order(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots` once, in post-order: each after its operands."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for operand in node.operands:
                visit(operand)
            ordered[node] = None

    for root in roots:
        visit(root)
    return list(ordered)
