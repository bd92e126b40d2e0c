"""Layout assignment: the order of each value's axes in memory. The last axis is vectorised, so images are NHWC."""

from collections import defaultdict, deque
from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import operations
from accy.passes.layouts import Strided
from accy.support.dtypes import DType, Shape

# Operations that preserve axes: each axis of the result is the same axis of any operand of equal rank, but indices.
AXIS_PRESERVING = (tiny.Elementwise, tiny.Slice, tiny.Pad, tiny.Concat, tiny.Broadcast, tiny.Gather)


class AxisOrders:
    """Makes the images of convolutions and pools NHWC and their weights HWIO, and propagates those orders.

    An order spreads first through the operations that preserve axes, and then through transposes and reshapes, which
    it turns into mere views. The values around a matmul stay row-major, as do those that no order reaches.
    """

    def __init__(self, module: ModuleOp) -> None:
        # None marks a value that must stay row-major.
        self._orders: dict[SSAValue, Shape | None] = {}
        self._neighbours = defaultdict[SSAValue, list[SSAValue]](list)
        views = defaultdict[SSAValue, list[tiny.Transpose | tiny.Reshape]](list)
        images, weights, matrices = list[SSAValue](), list[SSAValue](), list[SSAValue]()
        for op in operations(module):
            operands = [*map(tiny.definition, op.operands)]
            if isinstance(op, tiny.Conv | tiny.MaxPool):
                images += operands[0], op.result
                weights += operands[1:]
            elif isinstance(op, tiny.Matmul):
                matrices += *operands, op.result
            elif isinstance(op, tiny.Transpose | tiny.Reshape):
                views[operands[0]].append(op)
                views[op.result].append(op)
            elif isinstance(op, AXIS_PRESERVING):
                for operand in operands[:1] if isinstance(op, tiny.Gather) else operands:
                    if _rank(operand) == _rank(op.result):
                        self._neighbours[operand].append(op.result)
                        self._neighbours[op.result].append(operand)
        reached = deque[SSAValue]()
        for values, last in ((images, (1,)), (weights, (1, 0))):
            for value in values:
                reached += self._spread([value], (*(axis for axis in range(_rank(value)) if axis not in last), *last))
        self._spread(matrices if reached else (), None)
        while reached:
            value = reached.popleft()
            for view in views[value]:
                is_forward = value is not view.result
                other = view.result if is_forward else tiny.definition(view.input)
                if other not in self._orders and (order := _order_across(view, self[value], is_forward=is_forward)):
                    reached += self._spread([other], order)

    def _spread(self, values: Iterable[SSAValue], order: Shape | None) -> list[SSAValue]:
        """Give `order` to those of `values` that have none, and to all that share their axes. Returns them all."""
        worklist, assigned = list(values), []
        while worklist:
            if (value := worklist.pop()) not in self._orders:
                self._orders[value] = order
                assigned.append(value)
                worklist += (each for each in self._neighbours[value] if not _gathers_lanes(value, each, order))
        return assigned

    def __contains__(self, value: SSAValue) -> bool:
        return self._orders.get(tiny.definition(value)) is not None

    def __getitem__(self, value: SSAValue) -> Shape:
        """The axes of `value` in memory order, outermost first."""
        return self._orders.get(tiny.definition(value)) or tuple(range(_rank(value)))


def _gathers_lanes(first: SSAValue, second: SSAValue, order: Shape | None) -> bool:
    """Whether one value is gathered from the other along the last axis of `order`, and so element by element.

    Constant indices are a permutation, which the array can apply to bytes.
    """
    return any(
        isinstance(op := result.owner, tiny.Gather)
        and op.input is table
        and (op.record.axis,) == (order or ())[-1:]
        and not (isinstance(op.indices.owner, tiny.Constant) and op.spec.dtype.size == 1)
        for table, result in ((first, second), (second, first))
    )


def _order_across(view: tiny.Transpose | tiny.Reshape, order: Shape, *, is_forward: bool) -> Shape | None:
    """The order of a view's result, given its operand's, or the reverse. None if no order saves a copy."""
    if isinstance(view, tiny.Transpose):
        return tuple(map(view.record.axes.index if is_forward else view.record.axes.__getitem__, order))
    shapes = spec_of(view.input).shape, view.spec.shape
    known, wanted = shapes if is_forward else shapes[::-1]
    if (layout := Strided.dense(DType.I8, known, order).reshaped(wanted)) is None:
        return None
    # A unit axis goes inside the axis before it, where a broadcast along it can merge with that axis, as in upsampling.
    keys: list[int] = []
    for stride in layout.strides:
        keys.append(stride or (keys[-1] if keys else layout.elements))
    return tuple(sorted(range(len(wanted)), key=lambda axis: -keys[axis]))


def _rank(value: SSAValue) -> int:
    return len(spec_of(value).shape)
