"""The order in which each value's axes lie in memory. Lanes run along the last, so images have their channels there."""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import operations
from accy.support.dtypes import Shape

# Each axis of their result is the same axis of an operand that has as many.
AXIS_BY_AXIS = (tiny.Elementwise, tiny.Slice, tiny.Pad, tiny.Concat, tiny.Broadcast)


class Orders:
    """What a convolution or a pool reads or makes has its channels last, and so has all that is laid out like it."""

    def __init__(self, module: ModuleOp) -> None:
        self._orders: dict[SSAValue, Shape] = {}
        alike, images, weights = defaultdict[SSAValue, list[SSAValue]](list), list[SSAValue](), list[SSAValue]()
        for op in operations(module):
            if isinstance(op, tiny.Conv | tiny.MaxPool):
                images += op.operands[0], op.result
                weights += op.operands[1:]
            elif isinstance(op, (tiny.Fusion, *AXIS_BY_AXIS)):
                for operand in [op.chain[-1].result] if isinstance(op, tiny.Fusion) else op.operands:
                    if _rank(operand) == _rank(op.result):
                        alike[operand].append(op.result)
                        alike[op.result].append(operand)
        for waiting, last in ((images, (1,)), (weights, (1, 0))):
            while waiting:
                if (value := waiting.pop()) not in self._orders:
                    self._orders[value] = (*(axis for axis in range(_rank(value)) if axis not in last), *last)
                    waiting += alike[value]

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._orders

    def __getitem__(self, value: SSAValue) -> Shape:
        """Outermost first."""
        return self._orders.get(value) or tuple(range(_rank(value)))


def _rank(value: SSAValue) -> int:
    return len(spec_of(value).shape)
