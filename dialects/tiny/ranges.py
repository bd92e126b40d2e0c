"""Range analysis: one interval for each tensor, and the elements of those that are constant."""

from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny import Known
from accy.dialects.tiny.interpreter import operations
from accy.support.dtypes import Array, DType, Interval, compact

# A constant expression that is larger than its operands is folded only up to this many elements.
FOLD_GROWTH_LIMIT = 1 << 16
INT64 = Interval(-(1 << 63), (1 << 63) - 1)


@dataclass
class Ranges:
    # Each range lies within the value's type: a value that may wrap has the whole type's.
    known: dict[SSAValue, Known] = field(default_factory=dict)
    # The bounds on the exact value, for each value that may not fit its type.
    overflows: dict[SSAValue, Interval] = field(default_factory=dict)

    @staticmethod
    def of(module: ModuleOp) -> "Ranges":
        ranges = Ranges()
        for op in operations(module):
            if isinstance(op, tiny.TinyOp):
                ranges.add(op)
        return ranges

    def __getitem__(self, value: SSAValue) -> Known:
        # A rewrite may have made this value, and a long chain behind it, after the analysis ran.
        worklist = [value := tiny.definition(value)]
        while worklist and worklist[-1] not in self.known:
            op = worklist[-1].owner
            assert isinstance(op, tiny.TinyOp)
            operands = map(tiny.definition, op.operands)
            if (missing := next((each for each in operands if each not in self.known), None)) is not None:
                worklist.append(missing)
            else:
                self.add(op)
                worklist.pop()
        return self.known[value]

    def uniform_bits(self, value: SSAValue) -> int | None:
        """The 32-bit pattern of a value whose elements are all equal, or None. A float's is that of an f32."""
        known = self[value]
        if spec_of(value).dtype.is_integer:
            return known.range.low if known.range.low == known.range.high else None
        if known.constant is None:
            return None
        patterns = compact(known.constant).astype(np.float32).view(np.int32)
        return int(patterns.flat[0]) if (patterns == patterns.flat[0]).all() else None

    def storage(self, value: SSAValue) -> DType:
        """The narrowest element type that can store `value`."""
        dtype = spec_of(value).dtype
        return dtype if dtype.is_float else DType.narrowest(self[value].range)

    def add(self, op: tiny.TinyOp) -> None:
        operands = [self[operand] for operand in op.operands]
        dtype = op.spec.dtype
        if (stored := _stored_result(op, operands)) is not None:
            self.known[op.result] = Known(op.bounds(*operands) if dtype.is_integer else DType.I32.range, stored, dtype)
            return
        if not dtype.is_integer:
            self.known[op.result] = Known(DType.I32.range, _constant_result(op, operands))
            return
        bounds = op.bounds(*operands)
        constant = _constant_result(op, operands) if bounds.within(INT64) else None
        if constant is not None and not isinstance(op, tiny.Layout):
            bounds = Interval.of(compact(constant))
        if not bounds.within(dtype.range):
            self.overflows[op.result] = bounds
            if constant is not None:
                constant = np.broadcast_to(compact(constant).astype(dtype.numpy).astype(np.int64), constant.shape)
            bounds = dtype.range if constant is None else Interval.of(compact(constant))
        self.known[op.result] = Known(bounds, constant)


def _stored_result(op: tiny.TinyOp, operands: list[Known]) -> Array | None:
    """The elements of a constant, or of a broadcast or transpose of one, as a view in their own type."""
    if isinstance(op, tiny.Constant):
        return op.array
    if isinstance(op, tiny.Broadcast | tiny.Transpose) and operands[0].stored_dtype:
        assert operands[0].elements is not None
        return op.evaluate(operands[0].elements)
    return None


def _constant_result(op: tiny.TinyOp, operands: list[Known]) -> Array | None:
    if isinstance(op, tiny.Input | tiny.CustomCall) or any(operand.elements is None for operand in operands):
        return None
    arrays = [array for operand in operands if (array := operand.constant) is not None]
    if isinstance(op, tiny.Broadcast | tiny.Transpose | tiny.StopGradient | tiny.Slice):
        return op.evaluate(*arrays)
    stored = [compact(array) for array in arrays]
    if isinstance(op, tiny.Elementwise):
        arrays, elements = stored, np.broadcast(*stored).size
    else:
        elements = op.spec.elements
    sizes = {operand: array.size for operand, array in zip(op.operands, stored, strict=True)}.values()
    # These hold all of their operands, so only what they add counts as growth.
    keeps_operands = isinstance(op, tiny.Pad | tiny.Concat)
    if elements > (FOLD_GROWTH_LIMIT + sum(sizes) if keeps_operands else max(FOLD_GROWTH_LIMIT, *sizes)):
        return None
    return np.broadcast_to(op.exact(*arrays), op.spec.shape)
