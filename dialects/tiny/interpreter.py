"""Runs `tiny` IR with NumPy, one operation at a time and in int64."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.support.dtypes import Array, Port, compact


def operations(module: ModuleOp) -> Iterator[Operation]:
    """Every operation in the order in which it runs: a fusion comes after those inside it."""
    for op in module.ops:
        if isinstance(op, tiny.Fusion):
            yield from op.chain
        yield op


def inputs_of(module: ModuleOp) -> list[Port]:
    return [op.port for op in module.ops if isinstance(op, tiny.Input)]


def outputs_of(module: ModuleOp) -> list[Port]:
    return [op.port for op in module.ops if isinstance(op, tiny.Output)]


def apply(op: tiny.TinyOp[Any], *operands: Array) -> Array:
    """The operation's result, wrapped to its type."""
    with np.errstate(over="ignore"):
        exact = np.asarray(op.evaluate(*operands))
    if isinstance(op, tiny.Layout | tiny.Constant):
        return exact
    return np.broadcast_to(compact(exact).astype(op.spec.dtype.numpy).astype(np.int64), exact.shape)


def evaluate(module: ModuleOp, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return {
        op.record.name: np.array(value, op.port.spec.dtype.numpy, order="C")
        for op, value in results(module, inputs)
        if isinstance(op, tiny.Output)
    }


def results(module: ModuleOp, inputs: Mapping[str, Array]) -> Iterator[tuple[Operation, Array]]:
    """Each operation with its value, and each output with its operand's."""
    values: dict[SSAValue, Array] = {}
    ops = list(operations(module))
    last_reader = {operand: op for op in ops for operand in op.operands}
    for op in ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, tiny.Input):
            values[op.result] = inputs[op.record.name].astype(np.int64)
        elif isinstance(op, tiny.Output):
            yield op, operands[0]
        elif isinstance(op, tiny.Fusion):
            values[op.result] = values.pop(op.chain[-1].result)
        elif isinstance(op, tiny.TinyOp):
            values[op.result] = apply(op, *operands)
        for result in op.results:
            yield op, values[result]
        for operand in op.operands:
            if last_reader[operand] is op:
                values.pop(operand, None)
