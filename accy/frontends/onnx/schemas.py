"""Checks of a node against ONNX's definition of its operator, so that handlers can rely on types."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from onnx import defs

from accy.frontends.graphs.graph import Node, Subgraph
from accy.frontends.graphs.tensors import Tensor

# The handlers follow every version of their operators up to this opset. A later version may mean anything.
NEWEST_OPSET = 29
# The Python type of each kind of attribute, and the type of its items.
KINDS: dict[str, tuple[type, type | None]] = {
    "INT": (int, None),
    "FLOAT": (float, None),
    "STRING": (str, None),
    "TENSOR": (np.ndarray, None),
    "INTS": (tuple, int),
    "FLOATS": (tuple, float),
    "STRINGS": (tuple, str),
    "GRAPH": (Subgraph, None),
}


@cache
def schema_of(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    """The operator's schema, or None. Only the operators of ONNX's own domain have one."""
    return defs.get_schema(op_type, opset) if not domain and opset > 0 and defs.has(op_type, opset) else None


def since_version(domain: str, op_type: str, opset: int) -> int | None:
    """The version of the operator that is in force in `opset`, if it has a schema there."""
    return schema.since_version if (schema := schema_of(domain, op_type, opset)) else None


def version_error(node: Node) -> str | None:
    """The error, if the node's opset has no version of its operator that a handler was written for."""
    if node.domain:
        return None
    if not node.opset:
        return "is in ONNX's own domain, for which the model imports no opset"
    if not (schema := schema_of(node.domain, node.op_type, node.opset)) or schema.deprecated:
        return f"is not in opset {node.opset}"
    if schema.since_version > NEWEST_OPSET:
        return (
            f"was redefined in opset {schema.since_version}, and accy knows the definitions up to {NEWEST_OPSET}; "
            "export the model with an older opset, or upgrade accy"
        )
    return None


def is_of_kind(value: object, kind: str) -> bool:
    container, item = KINDS.get(kind, (object, None))
    items = value if isinstance(value, tuple) else ()
    return isinstance(value, container) and (item is None or all(isinstance(each, item) for each in items))


def attribute_kind(schema: defs.OpSchema, name: str) -> str:
    return str(schema.attributes[name].type).removeprefix("AttrType.")


def attribute_errors(node: Node) -> Iterator[str]:
    if not (schema := schema_of(node.domain, node.op_type, node.opset)):
        return
    for name, value in node.attributes.items():
        if name not in schema.attributes:
            yield f"has the attribute {name!r}, which opset {node.opset} does not define"
            continue
        if not is_of_kind(value, kind := attribute_kind(schema, name)):
            yield f"needs its attribute {name!r} to be of type {kind}"


def type_errors(node: Node, operands: Sequence[Tensor | None]) -> Iterator[str]:
    schema = schema_of(node.domain, node.op_type, node.opset)
    # Tile of opset 1 declares its count and axis as floats, and describes them as int64.
    if not schema or not (formals := schema.inputs) or (node.op_type, schema.since_version) == ("Tile", 1):
        return
    first: dict[str, Tensor] = {}
    for index, operand in enumerate(operands):
        if operand is None:
            continue
        if operand.dtype.hasobject:
            yield f"takes {'strings' if operand.dtype.kind == 'O' else 'sequences'}, which are not supported"
            return
        formal = formals[min(index, len(formals) - 1)]
        other = first.setdefault(formal.type_str, operand) if formal.is_homogeneous else operand
        if other.dtype != operand.dtype:
            yield f"needs inputs of one type, not {other} and {operand}"
            return
