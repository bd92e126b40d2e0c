"""Checks of a node against ONNX's definition of its operator, so that handlers can rely on types."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import defs

from accy.onnx.graph import Node
from accy.onnx.tensors import Tensor

# For each kind of attribute: its Python type, and that of its items.
KINDS: dict[str, tuple[type, type | None]] = {
    "INT": (int, None),
    "FLOAT": (float, None),
    "STRING": (str, None),
    "TENSOR": (np.ndarray, None),
    "INTS": (tuple, int),
    "FLOATS": (tuple, float),
}


@cache
def _schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def is_of_kind(value: Any, kind: str) -> bool:
    whole, item = KINDS.get(kind, (object, None))
    items = value if isinstance(value, tuple) else ()
    return isinstance(value, whole) and (item is None or all(isinstance(each, item) for each in items))


def attribute_objections(node: Node, opset: int) -> Iterator[str]:
    if not (schema := _schema(node.domain, node.op_type, opset)):
        if not node.domain:
            yield f"is not in opset {opset}"
        return
    for name, value in node.attributes.items():
        if name not in schema.attributes:
            yield f"has the attribute {name!r}, which opset {opset} does not define"
            continue
        kind = str(schema.attributes[name].type).removeprefix("AttrType.")
        if not is_of_kind(value, kind):
            yield f"needs its attribute {name!r} to be of type {kind}"


def type_objections(node: Node, opset: int, operands: Sequence[Tensor | None]) -> Iterator[str]:
    schema = _schema(node.domain, node.op_type, opset)
    if not schema or not (formals := schema.inputs):
        return
    first: dict[str, Tensor] = {}
    for index, operand in enumerate(operands):
        if operand is None:
            continue
        other = first.setdefault(formals[min(index, len(formals) - 1)].type_str, operand)
        if other.dtype != operand.dtype:
            yield f"needs inputs of one type, not {other} and {operand}"
            return
