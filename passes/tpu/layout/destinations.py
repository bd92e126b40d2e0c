"""Destination passing: where a kernel can store a value so that a later concat, pad or upsampling need not copy it."""

import math
from collections.abc import Callable, Container, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.layouts import Tensor, is_upsampling
from accy.support.dtypes import Shape

# A kernel stores a value at most this many times, which covers upsampling by 2 x 2. Each costs its epilogue a pass.
MOST_REPLICAS = 4
# How many views may lie between a value and the operation that copies it. From -O1, longer chains are merged.
MOST_VIEWS = 8
# A pad with fewer elements than this for each of its borders is filled whole, by one kernel, and not border by border.
BORDER_ELEMENTS = 4096


class Destination(NamedTuple):
    """The tensors to store a value to. They are where `copy`, an operation and its operand's number, would put it."""

    tensors: list[Tensor]
    copy: tuple[Operation, int] | None = None


class Destinations:
    """The places where later operations need a value."""

    def __init__(self, allocate: Callable[[tiny.TinyOp], Destination], fused: Container[Operation]) -> None:
        """`allocate` places the result of such an operation. The layout operations in `fused` copy nothing anyway."""
        self._allocate, self._fused = allocate, fused

    def of(self, value: SSAValue, views: int = MOST_VIEWS) -> Iterator[Destination]:
        for op, number in ((use.operation, use.index) for use in value.uses if use.operation not in self._fused):
            if isinstance(op, tiny.Concat):
                yield Destination([concat_part(op, number, *self._allocate(op).tensors)], (op, number))
            elif isinstance(op, tiny.Pad) and number == 0 and pad_borders(op) is not None:
                (result,) = self._allocate(op).tensors
                yield Destination([result.sliced(op.record, spec_of(value).shape)], (op, number))
            elif isinstance(op, tiny.Layout | tiny.Cast) and views:
                later = (
                    [self._allocate(op)._replace(copy=(op, 0))] if is_upsampling(op) else self.of(op.result, views - 1)
                )
                for tensors, copy in later:
                    if 0 < len(before := _before(op, tensors)) <= MOST_REPLICAS:
                        yield Destination(before, copy)


def _before(op: tiny.Layout | tiny.Cast, tensors: list[Tensor]) -> list[Tensor]:
    """The tensors to store the operand of `op` to, so that `tensors` hold its result. Empty if there are none."""
    shape = spec_of(op.input).shape
    if isinstance(op, tiny.Transpose):
        return [each.transposed(np.argsort(op.record.axes).tolist()) for each in tensors]
    if isinstance(op, tiny.Broadcast):
        part = (1,) * (len(op.spec.shape) - len(shape)) + shape
        counts = [whole // size for whole, size in zip(op.spec.shape, part, strict=True)]
        if math.prod(counts) > MOST_REPLICAS:
            return []
        regions = [tiny.SliceParams(starts, (1,) * len(part)) for starts in product(*map(range, counts))]
        tensors = [each.sliced(region, part) for each in tensors for region in regions]
    layout = tensors[0].layout.reshaped(shape)
    return [each._replace(layout=layout) for each in tensors] if layout else []


def concat_part(op: tiny.Concat, number: int, result: Tensor) -> Tensor:
    """The part of a concat's `result` that holds its operand `number`."""
    shape = spec_of(op.operands[number]).shape
    starts = tuple(op.boundaries[number] * (axis == op.record.axis) for axis in range(len(shape)))
    return result.sliced(tiny.SliceParams(starts, (1,) * len(shape)), shape)


def pad_borders(op: tiny.Pad) -> list[tuple[tiny.SliceParams, Shape]] | None:
    """The boxes that make up a pad's padding, as slices and their shapes. None if it is better filled whole."""
    inner, outer, starts = spec_of(op.input).shape, op.spec.shape, op.record.starts
    if set(op.record.steps) != {1}:
        return None
    borders = [
        (
            tiny.SliceParams((*starts[:axis], side.start, *[0] * len(outer[axis + 1 :])), op.record.steps),
            (*inner[:axis], len(side), *outer[axis + 1 :]),
        )
        for axis, start in enumerate(starts)
        for side in (range(start), range(start + inner[axis], outer[axis]))
        if side
    ]
    return borders if math.prod(inner) >= BORDER_ELEMENTS * (len(borders) - 1) else None
