"""Layout assignment: the order of each value's axes in memory. The last axis is vectorised, so images are NHWC."""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import operations
from accy.support.dtypes import Shape

# Operations that preserve axes: each axis of the result is the same axis of any operand of equal rank.
AXIS_PRESERVING = (tiny.Elementwise, tiny.Slice, tiny.Pad, tiny.Concat, tiny.Broadcast)


class AxisOrders:
    """Makes the images of convolutions and pools NHWC and their weights HWIO, and propagates those orders."""

    def __init__(self, module: ModuleOp) -> None:
        self._orders: dict[SSAValue, Shape] = {}
        neighbours, images, weights = defaultdict[SSAValue, list[SSAValue]](list), list[SSAValue](), list[SSAValue]()
        for op in operations(module):
            if isinstance(op, tiny.Conv | tiny.MaxPool):
                images += tiny.definition(op.operands[0]), op.result
                weights += map(tiny.definition, op.operands[1:])
            elif isinstance(op, AXIS_PRESERVING):
                for operand in map(tiny.definition, op.operands):
                    if _rank(operand) == _rank(op.result):
                        neighbours[operand].append(op.result)
                        neighbours[op.result].append(operand)
        for worklist, last in ((images, (1,)), (weights, (1, 0))):
            while worklist:
                if (value := worklist.pop()) not in self._orders:
                    self._orders[value] = (*(axis for axis in range(_rank(value)) if axis not in last), *last)
                    worklist += neighbours[value]

    def __contains__(self, value: SSAValue) -> bool:
        return tiny.definition(value) in self._orders

    def __getitem__(self, value: SSAValue) -> Shape:
        """The axes of `value` in memory order, outermost first."""
        return self._orders.get(tiny.definition(value)) or tuple(range(_rank(value)))


def _rank(value: SSAValue) -> int:
    return len(spec_of(value).shape)
