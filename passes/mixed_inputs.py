"""Finds the operands of matmuls that are narrow integers cast to a float, and perhaps scaled.

Such an operand is widened in the product's loads, so no pass may first materialise it in the wide type.
"""

from functools import cache
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.passes.layouts import readers
from accy.support.dtypes import DType

NARROW = (DType.I4, DType.I8, DType.U8)


class Path(NamedTuple):
    """A value, and the chain of layout operations applied to it, in order."""

    root: SSAValue
    views: tuple[tiny.Layout, ...]

    @staticmethod
    def to(value: SSAValue) -> "Path":
        views = []
        while isinstance(op := value.owner, tiny.Layout):
            views.append(op)
            value = op.operands[0]
        return Path(value, tuple(reversed(views)))

    def then(self, other: "Path") -> "Path":
        """This path, extended by the views of `other`, which start at an elementwise operation on this path's end."""
        return Path(self.root, self.views + other.views)


class MixedInput(NamedTuple):
    """`cast(elements, T)` or `cast(elements, T) * scale`. Both paths end with the shape of the matmul's operand."""

    elements: Path
    convert: tiny.Convert
    scale: Path | None = None
    multiply: tiny.Mul | None = None

    @property
    def ops(self) -> list[Operation]:
        """The operations between the two roots and the matmul."""
        scaling = (*self.scale.views, self.multiply) if self.scale and self.multiply else ()
        return [*self.elements.views, self.convert, *scaling]


def mixed_inputs(module: ModuleOp) -> dict[tuple[Operation, int], MixedInput]:
    """The module's mixed inputs, keyed by the matmul and the number of its operand."""
    operands = ((op, side) for op in module.walk() if isinstance(op, tiny.Matmul) for side in range(2))
    candidates = {(op, side): found for op, side in operands if (found := _mixed_input(op.operands[side]))}
    # Cached, since thousands of products may share one weight, and scanning its users for each is quadratic.
    only_multiplied = cache(lambda value: all(isinstance(reader, tiny.Matmul) for reader in readers(value)))
    return {
        key: mixed for key, mixed in candidates.items() if only_multiplied((mixed.multiply or mixed.convert).result)
    }


def widening_ops(module: ModuleOp) -> set[Operation]:
    """The operations of mixed inputs whose results are larger than what the loads read."""
    ops: set[Operation] = set()
    for mixed in mixed_inputs(module).values():
        ops.update(filter(None, (mixed.convert, mixed.multiply)))
        for op in mixed.ops:
            if isinstance(op, tiny.Broadcast) or op.operands[0].owner in ops:
                ops.add(op)
    return ops


def _mixed_input(operand: SSAValue) -> MixedInput | None:
    if isinstance(operand, BlockArgument) and (fusion := operand.block.parent_op()):
        operand = fusion.operands[operand.index]
    outer = Path.to(operand)
    if not isinstance(multiply := outer.root.owner, tiny.Mul):
        return _cast(outer)
    for factor, scale in (multiply.operands, multiply.operands[::-1]):
        if mixed := _cast(Path.to(factor).then(outer)):
            return mixed._replace(scale=Path.to(scale).then(outer), multiply=multiply)
    return None


def _cast(path: Path) -> MixedInput | None:
    if isinstance(op := path.root.owner, tiny.Convert) and spec_of(op.operands[0]).dtype in NARROW:
        return MixedInput(Path.to(op.operands[0]).then(path), op)
    return None
