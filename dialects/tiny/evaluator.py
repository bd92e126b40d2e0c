"""Runs `tiny` IR with NumPy, with each value in its own element type. This is the `ref` target.

It gives the bits of `interpreter.apply`, which keeps every value in int64 or float64 for the analyses.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.fusion import operations
from accy.support.dtypes import Array, DType, as_type, compact

# NumPy's arithmetic on these is slow, and may round twice.
_EMULATED = (DType.F16, DType.BF16)
SMALL_BYTES = 1 << 16


def compute(op: tiny.TinyOp, *operands: Array) -> Array:
    """The operation's result in its own element type, from operands in theirs. An i4 is held as an i8."""
    dtype = op.spec.dtype
    if isinstance(op, tiny.Constant):
        return _converted(op.array, dtype)
    if isinstance(op, tiny.Composite):
        return op.interpret(compute, *operands)
    if not op.computes:
        mixes_types = isinstance(op, tiny.Pad | tiny.Concat)
        return op.evaluate(*((_converted(each, dtype) for each in operands) if mixes_types else operands))
    sources = [spec_of(operand).dtype for operand in op.operands]
    if is_elementwise := isinstance(op, tiny.Elementwise):
        operands = tuple(map(compact, operands))
    if not op.takes_narrow or (not isinstance(op, tiny.Product) and any(each in _EMULATED for each in sources)):
        operands = tuple(map(DType.widened, sources, operands))
    elif is_elementwise and dtype is DType.I32:
        operands = tuple(each if each.dtype.kind == "f" else _converted(each, dtype) for each in operands)
    result = np.asarray(op.evaluate(*operands))
    if dtype is DType.BF16:
        result = dtype.rounded(result)
    return np.broadcast_to(_converted(as_type(result, dtype.numpy), dtype), op.spec.shape)


def _converted(array: Array, dtype: DType) -> Array:
    return as_type(array, dtype.unpacked.numpy)


class _Step(NamedTuple):
    op: tiny.TinyOp
    operands: list[SSAValue]
    # The values that nothing reads after this step.
    dead: list[SSAValue]


def _scheduled(ops: Iterable[tiny.TinyOp], kept: set[SSAValue]) -> list[_Step]:
    """A step for each operation. Every value but the `kept` ones is freed after its last use."""
    steps = [_Step(op, list(map(tiny.definition, op.operands)), []) for op in ops]
    last_use = {value: step for step in steps for value in (*step.operands, step.op.result)}
    for value, step in last_use.items():
        if value not in kept:
            step.dead.append(value)
    return steps


def _run(steps: list[_Step], values: dict[SSAValue, Array]) -> dict[SSAValue, Array]:
    with np.errstate(all="ignore"):
        for op, operands, dead in steps:
            values[op.result] = compute(op, *(values[operand] for operand in operands))
            for value in dead:
                del values[value]
    return values


def _worth_hoisting(ops: Iterable[tiny.TinyOp]) -> dict[tiny.TinyOp, int]:
    """The constant expressions, with the bytes that each keeps. One that expands its operands is left out if large.

    So dequantised weights, which would take several times the model's memory, exist one layer at a time.
    """
    kept: dict[tiny.TinyOp, int] = {}
    for op in ops:
        sources = [tiny.definition(operand).owner for operand in op.operands]
        if not isinstance(op, tiny.CustomCall) and all(source in kept for source in sources):
            given = sum(kept[source] for source in sources if isinstance(source, tiny.TinyOp))
            size = op.spec.elements * op.spec.dtype.size if op.computes else given
            if isinstance(op, tiny.Constant):
                kept[op] = op.record.values.array.nbytes
            elif size <= max(given, SMALL_BYTES):
                kept[op] = size
    return kept


class Evaluator:
    """A module that is scheduled once and run many times. With `hoist`, its constant expressions run once too."""

    def __init__(self, module: ModuleOp, *, hoist: bool = True) -> None:
        ops = list(operations(module))
        self._inputs = [op for op in ops if isinstance(op, tiny.Input)]
        self._outputs = {op.record.name: tiny.definition(op.value) for op in ops if isinstance(op, tiny.Output)}
        computed = [op for op in ops if isinstance(op, tiny.TinyOp) and not isinstance(op, tiny.Input)]
        constant = _worth_hoisting(computed) if hoist else {}
        outputs = set(self._outputs.values())
        self._steps = _scheduled((op for op in computed if op not in constant), outputs)
        self._hoisted = _scheduled(constant, outputs.union(*(step.operands for step in self._steps)))

    @cached_property
    def _constants(self) -> dict[SSAValue, Array]:
        return _run(self._hoisted, {})

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        given = {op.result: _converted(np.asarray(inputs[op.record.name]), op.spec.dtype) for op in self._inputs}
        values = _run(self._steps, self._constants | given)
        return {
            name: np.array(values[value], spec_of(value).dtype.numpy, order="C")
            for name, value in self._outputs.items()
        }
