"""Runs `tiny` IR with NumPy, one operation at a time in int64 or float64."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tiny.evaluator import Evaluator
from accy.dialects.tiny.fusion import operations as operations
from accy.dialects.tiny.reductions import is_unwidened
from accy.support.dtypes import Array, Port, compact

V = TypeVar("V")


def inputs_of(module: ModuleOp) -> list[Port]:
    return [op.port for op in module.ops if isinstance(op, tiny.Input)]


def outputs_of(module: ModuleOp) -> list[Port]:
    return [op.port for op in module.ops if isinstance(op, tiny.Output)]


def apply(op: tiny.TinyOp, *operands: Array) -> Array:
    """The operation's result, wrapped or rounded to its type."""
    if not op.computes:
        return op.evaluate(*operands)
    result, dtype = op.exact(*(map(compact, operands) if isinstance(op, tiny.Elementwise) else operands)), op.spec.dtype
    return np.broadcast_to(
        result if dtype.is_float else dtype.widened(compact(result).astype(dtype.numpy)), op.spec.shape
    )


def evaluate(module: ModuleOp, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return Evaluator(module, hoist=False)(inputs)


def evaluate_float64(module: ModuleOp, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Runs the program with every float in float64, which is precise enough for finite differences."""

    def step(op: tiny.TinyOp, *operands: Array) -> Array:
        return np.asarray(op.evaluate(*operands)) if op.spec.dtype.is_float else apply(op, *operands)

    with np.errstate(all="ignore"):
        return output_values(module, inputs, np.asarray, step)


def output_values(
    module: ModuleOp, inputs: Mapping[str, Array], lift: Callable[[Array], V], step: Callable[..., V]
) -> dict[str, V]:
    return {op.record.name: value for op, value in results(module, inputs, lift, step) if isinstance(op, tiny.Output)}


def _stays_unwidened(op: tiny.Constant) -> bool:
    """True for a large constant that only matmuls read, on their right. They widen it a block at a time."""
    is_weights = all(isinstance(use.operation, tiny.Matmul) and use.index == 1 for use in tiny.uses(op.result))
    return is_weights and is_unwidened(op.record.values.array)


def results(
    module: ModuleOp, inputs: Mapping[str, Array], lift: Callable[[Array], V], step: Callable[..., V]
) -> Iterator[tuple[Operation, V]]:
    """Interprets the module, and yields each operation with its value. An output has its operand's value.

    `lift` makes an input's value from its array, and `step` another operation's value from those of its operands.
    """
    values: dict[SSAValue, V] = {}
    reads = {op: list(map(tiny.definition, op.operands)) for op in operations(module)}
    last_use = {operand: op for op, read in reads.items() for operand in read}
    for op, read in reads.items():
        operands = [values[operand] for operand in read]
        if isinstance(op, tiny.Input):
            values[op.result] = lift(op.spec.dtype.widened(inputs[op.record.name]))
        elif isinstance(op, tiny.Output):
            yield op, operands[0]
        elif isinstance(op, tiny.Constant) and _stays_unwidened(op):
            values[op.result] = lift(op.array)
        elif isinstance(op, tiny.TinyOp):
            values[op.result] = step(op, *operands)
        for result in op.results:
            yield op, values[result]
        for operand in read:
            if last_use[operand] is op:
                values.pop(operand, None)
