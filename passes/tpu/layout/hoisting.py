"""Hoists elementwise operations above the layout operations that keep them out of a window kernel's epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.passes.layouts import is_upsampling
from accy.passes.mixed_inputs import Path
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.fuse_rows import FuseRows
from accy.passes.tiny.rewriting import RangePattern
from accy.passes.tpu.layout.host import is_on_host
from accy.support.dtypes import Array, Shape, compact

fired = Rewrites("tpu-fold-layouts", "epilogue hoisted", "epilogue hoisted above a concat")


@dataclass
class HoistEpilogue(RangePattern):
    """f(views(x), c) -> views(f(x, c')), and f(concat(x, y), c) -> concat(f(x, c'), f(y, c'')).

    Here x and y come from convolutions or pools, whose epilogues f can then join.
    """

    # The results of convolutions and pools, and the elementwise functions of those.
    images: set[SSAValue] = field(default_factory=set)

    def rewrite(self, op: tiny.Conv | tiny.MaxPool | tiny.Elementwise, build: Builder) -> SSAValue | None:
        if not isinstance(op, tiny.Elementwise) or not self.images.isdisjoint(op.operands):
            self.images.add(op.result)
            return None
        hoisted = (self._above_views(op, each, build) or self._above_concat(op, each, build) for each in op.operands)
        return next(filter(None, hoisted), None) if _is_hoistable(op) else None

    def _above_views(self, op: tiny.Elementwise, operand: SSAValue, build: Builder) -> SSAValue | None:
        root, views = Path.to(operand)
        if root not in self.images:
            return None
        if any(isinstance(view, tiny.Broadcast) for view in views):
            is_wanted = any(map(is_upsampling, views)) and self._stays_narrow(operand)
        else:
            is_wanted = not _is_in_row_fusion(op, operand)
        if not is_wanted or not all(self._can_undo(each, views) for each in op.operands):
            return None
        fired("epilogue hoisted")
        operands = [self._undone(each, views, build) for each in op.operands]
        value = build.op(type(op), *operands, record=op.record, dtype=op.spec.dtype)
        for view in views:
            value = Builder(build.block, view.location, build.before).like(view, value)
        return value

    def _above_concat(self, op: tiny.Elementwise, operand: SSAValue, build: Builder) -> SSAValue | None:
        if not isinstance(concat := operand.owner, tiny.Concat):
            return None
        users, parts = {use.operation for use in operand.uses}, concat.operands
        are_fusible = all(Path.to(part).root in self.images and _only_feeds(part, concat) for part in parts)
        if not are_fusible or not all(map(_is_hoistable, users)) or not self._stays_narrow(operand):
            return None
        if not all(self.ranges[each].elements is not None or _joins_alike(each, concat) for each in op.operands):
            return None
        fired("epilogue hoisted above a concat")
        pieces = zip(*(self._parts(each, concat, build) for each in op.operands), strict=True)
        results = [build.op(type(op), *each, record=op.record, dtype=op.spec.dtype) for each in pieces]
        return Builder(build.block, concat.location, build.before).like(concat, *results)

    def _parts(self, value: SSAValue, concat: tiny.Concat, build: Builder) -> Sequence[SSAValue]:
        """A constant, or a concat like `concat`, as its parts."""
        dtype = spec_of(value).dtype
        if (array := self.ranges[value].elements) is not None:
            return [
                build.constant(part, dtype) for part in np.split(array, concat.boundaries[1:-1], concat.record.axis)
            ]
        assert isinstance(value.owner, tiny.Concat)
        return [build.cast(part, dtype) for part in value.owner.operands]

    def _stays_narrow(self, value: SSAValue) -> bool:
        """Whether hoisting all the functions of `value` alone leaves none to store that is wider than it."""
        family, found = {value}, [value]
        for member in found:
            for user in (use.operation for use in member.uses if len(found) <= FuseRows.limit):
                is_function = all(each in family or self.ranges[each].elements is not None for each in user.operands)
                # Where a function was just hoisted above a concat, the rest of its chain still follows that.
                is_joined = isinstance(user, tiny.Concat) and member is not value
                if ((_is_hoistable(user) and is_function) or is_joined) and user.results[0] not in family:
                    family.add(user.results[0])
                    found += user.results
        wide = (each for each in found if self.ranges.storage(each).size > self.ranges.storage(value).size)
        return all(use.operation.results and use.operation.results[0] in family for each in wide for use in each.uses)

    def _can_undo(self, value: SSAValue, views: Sequence[tiny.Layout]) -> bool:
        if self.ranges[value].elements is not None:
            return self._constant_before(value, views) is not None
        if _alike(Path.to(value).views[-len(views) :], views):
            return True
        # A broadcast of a computed value belongs to a row fusion, which a transpose would split.
        is_broadcast = isinstance(value.owner, tiny.Broadcast)
        return not is_broadcast and all(isinstance(view, tiny.Transpose) for view in views)

    def _undone(self, value: SSAValue, views: Sequence[tiny.Layout], build: Builder) -> SSAValue:
        """The value that `views` turn into `value`."""
        if (array := self._constant_before(value, views)) is not None:
            return build.constant(array, spec_of(value).dtype)
        if _alike(own := Path.to(value).views[-len(views) :], views):
            return own[0].input
        for view in reversed(views):
            assert isinstance(view, tiny.Transpose)
            value = build.transpose(value, np.argsort(view.record.axes).tolist())
        return value

    def _constant_before(self, value: SSAValue, views: Sequence[tiny.Layout]) -> Array | None:
        """The constant that `views` turn into `value`, if there is one that takes no more memory."""
        if (array := self.ranges[value].elements) is None:
            return None
        stored = compact(array).size
        for view in reversed(views):
            shape = spec_of(view.input).shape
            if isinstance(view, tiny.Transpose):
                array = array.transpose(np.argsort(view.record.axes))
            elif isinstance(view, tiny.Broadcast):
                padded = (1,) * (array.ndim - len(shape)) + shape
                if any(own > size for own, size in zip(compact(array).shape, padded, strict=True)):
                    return None
                array = np.broadcast_to(compact(array), padded).reshape(shape)
            else:
                array = array.reshape(shape)
        return array if compact(array).size <= stored else None


def _is_hoistable(op: Operation) -> bool:
    """A conversion at the model's edge stays where the host can do it."""
    return isinstance(op, tiny.Elementwise) and not is_on_host(op)


def _only_feeds(part: SSAValue, concat: tiny.Concat) -> bool:
    """Whether `part` need not be stored but for `concat`. Its other users can only be functions hoisted earlier."""
    return all(use.operation is concat or isinstance(use.operation, tiny.Elementwise) for use in part.uses)


def _joins_alike(value: SSAValue, concat: tiny.Concat) -> bool:
    other = value.owner
    return isinstance(other, tiny.Concat) and (other.record, other.boundaries) == (concat.record, concat.boundaries)


def _is_in_row_fusion(op: tiny.Elementwise, operand: SSAValue) -> bool:
    """Whether `op` shares its `operand` with a reduction or the like, with which it is better fused."""
    users = [use.operation for use in operand.uses]
    is_reduced = any(isinstance(use.operation, tiny.Reduction) for use in op.result.uses)
    return any(user is not op and (is_reduced or not isinstance(user, tiny.Elementwise)) for user in users)


def _alike(first: Sequence[tiny.Layout], second: Sequence[tiny.Layout]) -> bool:
    """Whether two chains of layout operations move elements in the same way."""

    def movement(op: tiny.Layout) -> tuple[type, object, Shape, Shape]:
        return type(op), op.record, spec_of(op.input).shape, op.spec.shape

    return [*map(movement, first)] == [*map(movement, second)]
