"""The `tpu-fold-layouts` pass: rewrites that leave an image's layout operations with nothing to copy."""

import math
from dataclasses import dataclass, field

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.layouts import is_upsampling
from accy.passes.mixed_inputs import Path
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.canonicalise import IdentityTranspose, MergeRepeated, MergeTransposes, SameType
from accy.passes.tiny.rewriting import Pattern, RangePattern, apply_patterns
from accy.passes.tpu.layout.axis_orders import AxisOrders
from accy.passes.tpu.layout.hoisting import HoistEpilogue
from accy.passes.tpu.layout.host import host_input
from accy.support import limits

fired = Rewrites(
    "tpu-fold-layouts",
    "gather to upsampling",
    "upsamplings merged",
    "concat extended",
    "flatten into weights",
    "shuffle into weights",
)


@dataclass(frozen=True)
class FoldLayouts(ModulePass):
    """Rearrange a program with images so that `lower-to-tpu` can turn its layout operations into addresses.

    transpose(conv(x, w)) + b        ->   transpose(conv(x, w) + transpose(b))
    reshape(image, [N, C*H*W]) @ W   ->   the image flattened as NHWC, times W with its rows permuted alike
    """

    name = "tpu-fold-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kinds = set(map(type, op.ops))
        if not kinds & {tiny.Conv, tiny.MaxPool}:
            return
        ranges = Ranges.of(op)
        merges = [kind(ranges) for kind in (MergeTransposes, IdentityTranspose, MergeRepeated, SameType)]
        apply_patterns(
            op,
            [
                *merges,
                GatherToUpsampling(ranges),
                MergeUpsamplings(),
                ShuffleIntoWeights(ranges),
                HoistEpilogue(ranges),
                ExtendConcat(),
            ],
        )
        if tiny.Matmul in kinds:
            apply_patterns(op, [FlattenInMemoryOrder(ranges, AxisOrders(op))])


class GatherToUpsampling(RangePattern):
    """gather(x, [0, 0, 1, 1, ...]) -> reshape(broadcast(reshape(x)))."""

    def rewrite(self, op: tiny.Gather, build: Builder) -> SSAValue | None:
        shape, axis, indices = spec_of(op.input).shape, op.record.axis, self.ranges[op.indices].elements
        if indices is None or len(shape) == limits.RANK or (times := indices.size // shape[axis]) < 2:
            return None
        if not np.array_equal(indices, np.arange(shape[axis]).repeat(times)):
            return None
        fired("gather to upsampling")
        stored, whole = ((*shape[: axis + 1], count, *shape[axis + 1 :]) for count in (1, times))
        return build.reshape(build.broadcast(build.reshape(op.input, stored), whole), op.spec.shape)


class MergeUpsamplings(Pattern):
    """Reshapes and broadcasts that repeat the elements of x -> one reshape(broadcast(reshape(x))).

    That broadcast keeps the axes of x and of the result apart, so that either may be in any order in memory.
    """

    def rewrite(self, op: tiny.Reshape, build: Builder) -> SSAValue | None:
        if not is_upsampling(op):
            return None
        chain: list[tiny.Reshape | tiny.Broadcast] = [op]
        while isinstance(earlier := chain[0].input.owner, tiny.Reshape | tiny.Broadcast):
            chain.insert(0, earlier)
        source = chain[0].input
        # The result's elements in row-major order, as axes that each either step through x or repeat it.
        axes = [(size, False) for size in spec_of(source).shape if size > 1]
        for step in chain:
            shape = step.spec.shape
            before = ((1,) * len(shape) + spec_of(step.input).shape)[-len(shape) :]
            for axis in reversed(range(len(shape))) if isinstance(step, tiny.Broadcast) else ():
                if shape[axis] > before[axis]:
                    if (position := _cut(axes, math.prod(shape[axis + 1 :]))) is None:
                        return None
                    axes.insert(position, (shape[axis], True))
        for axis in range(len(op.spec.shape)):
            _cut(axes, math.prod(op.spec.shape[axis:]))
        stored, whole = tuple(1 if repeats else size for size, repeats in axes), tuple(size for size, _ in axes)
        if len(axes) > limits.RANK or (spec_of(chain[-2].input).shape, chain[-2].spec.shape) == (stored, whole):
            return None
        fired("upsamplings merged")
        return build.reshape(build.broadcast(build.reshape(source, stored), whole), op.spec.shape)


def _cut(axes: list[tuple[int, bool]], inner: int) -> int | None:
    """The position in `axes` that has `inner` elements after it. It may split an axis there; None if it cannot."""
    position = len(axes)
    while inner > 1:
        size, repeats = axes[position - 1]
        if inner % size:
            if size % inner:
                return None
            axes[position - 1 : position] = (size // inner, repeats), (inner, repeats)
            return position
        inner, position = inner // size, position - 1
    return position


class ShuffleIntoWeights(RangePattern):
    """conv(x[:, p], w) -> conv(x, w[:, argsort(p)]), where reshapes and transposes make the permutation p.

    On integers, whose sums do not depend on their order, and for constant weights in one group.
    """

    def rewrite(self, op: tiny.Conv, build: Builder) -> SSAValue | None:
        (x, views), shape, weights = Path.to(op.input), spec_of(op.input).shape, self.ranges[op.weights].elements
        if weights is None or op.spec.dtype.is_float or op.record.groups > 1:
            return None
        if set(map(type, views)) != {tiny.Reshape, tiny.Transpose} or host_input(op.input):
            return None
        # An image that starts as NHWC is shuffled first, and transposed after that.
        is_transposed = spec_of(x).shape != shape
        axes = (
            last.record.axes if is_transposed and isinstance(last := views[-1], tiny.Transpose) else range(len(shape))
        )
        moved = numbers = np.arange(math.prod(shape)).reshape(spec_of(x).shape)
        if numbers.ndim != len(shape) or (plain := numbers.transpose(axes)).shape != shape:
            return None
        for view in views:
            moved = view.evaluate(moved)
        inverse = np.argsort(moved[0].reshape(shape[1], -1)[:, 0])
        if not np.array_equal(moved[:, inverse], plain):
            return None
        fired("shuffle into weights")
        return build.like(op, build.transpose(x, axes), build.constant(weights[:, inverse], spec_of(op.weights).dtype))


@dataclass
class ExtendConcat(Pattern):
    """concat(a, b, c) -> concat(concat(a, b), c), if the program has that inner concat, as a DenseNet block does.

    Each concat is then the start of the next one's buffer.
    """

    # The concats so far, by their axis and the values that they join, and their numbers of operands.
    earlier: dict[tuple[int, tuple[SSAValue, ...]], SSAValue] = field(default_factory=dict)
    counts: set[int] = field(default_factory=set)

    def rewrite(self, op: tiny.Concat, build: Builder) -> SSAValue | None:
        axis, operands = op.record.axis, tuple(op.operands)
        result = None
        for count in sorted(self.counts.intersection(range(2, len(operands))), reverse=True):
            start = self.earlier.get((axis, operands[:count]))
            if start is not None and start.first_use and spec_of(start).dtype is op.spec.dtype:
                fired("concat extended")
                result = build.like(op, start, *operands[count:])
                break
        self.counts.add(len(operands))
        self.earlier[axis, operands] = result or op.result
        return result


@dataclass
class FlattenInMemoryOrder(RangePattern):
    """reshape(x, [..., K]) @ W -> the same with K in the order that x has in memory, and the rows of W to match.

    On integers, whose sums do not depend on their order, and where the compiler or the host can permute W.
    """

    orders: AxisOrders

    def rewrite(self, op: tiny.Matmul, build: Builder) -> SSAValue | None:
        flatten, weights = op.lhs.owner, op.rhs
        if op.spec.dtype.is_float or not isinstance(flatten, tiny.Reshape) or flatten.input not in self.orders:
            return None
        shape, (*batch, depth, columns) = spec_of(flatten.input).shape, spec_of(weights).shape
        first = max((axis for axis in range(len(shape)) if math.prod(shape[axis:]) == depth), default=len(shape))
        order = [axis for axis in self.orders[flatten.input] if axis >= first]
        long_axes = [axis for axis in order if shape[axis] > 1]
        is_movable = self.ranges[weights].elements is not None or host_input(weights)
        if long_axes == sorted(long_axes) or math.prod(batch) > 1 or not is_movable or len(order) == limits.RANK:
            return None
        fired("flatten into weights")
        lhs = Builder(build.block, flatten.location, op).like(
            flatten, build.transpose(flatten.input, [*range(first), *order])
        )
        rows = build.reshape(weights, (*shape[first:], columns))
        rows = build.transpose(rows, [*(axis - first for axis in order), len(order)])
        return build.like(op, lhs, build.reshape(rows, spec_of(weights).shape))
