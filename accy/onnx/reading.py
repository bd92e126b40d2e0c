"""From an .onnx file to a Graph."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, NodeProto, ValueInfoProto, helper, inliner

from accy.onnx.graph import Declared, Graph, Node
from accy.onnx.storage import Storage, numpy_type
from accy.support.diagnostics import Error

OLDEST_OPSET = 11
# Protobuf's own limit.
LARGEST_FILE = 1 << 31


def read_graph(path: Path) -> Graph:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise Error(f"{path} is larger than an ONNX file can be; weights past 2 GiB are kept as external data")
        model = ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise Error(f"{path} is not an ONNX model, or it is cut short") from None
    return graph_of(model, path)


def graph_of(model: ModelProto, path: Path) -> Graph:
    if not (model.ir_version and model.graph.output and (model.opset_import or model.ir_version < 3)):
        raise Error(f"{path} is not an ONNX model, or it is cut short: it lacks a version, an opset or outputs")
    if not all(isinstance(text, str) for text in _texts(model)):
        raise Error(f"{path} is damaged: it has a name that is not UTF-8")
    model = _supported_version(_inlined(model, path), path)
    graph, opsets, storage = model.graph, _opsets(model), Storage(path)
    if graph.sparse_initializer:
        raise Error(f"{path} has sparse initializers, which are not supported")
    constants = {tensor.name: storage.array(tensor) for tensor in graph.initializer}
    declared = {each.name: _declared(each, path) for each in graph.input}
    inputs = {name: each for name, each in declared.items() if name not in constants}
    defaulted = {name: each for name, each in declared.items() if name in constants}
    nodes = []
    for number, proto in enumerate(graph.node, 1):
        node = _node(proto, number, storage)
        value = node.attributes.get("value") if node.operator == "Constant" and len(node.attributes) == 1 else None
        if isinstance(value, np.ndarray) and len(node.outputs) == 1:
            constants[node.outputs[0]] = value
        else:
            nodes.append(node)
    outputs = tuple(dict.fromkeys(each.name for each in graph.output))
    return Graph(path, opsets, inputs, constants, tuple(nodes), outputs, tuple(storage.files), defaulted)


def _texts(model: ModelProto) -> Iterator[object]:
    """Protobuf gives bytes for those that it cannot decode."""
    graph = model.graph
    yield from (each.domain for each in model.opset_import)
    yield from (each.name for each in (*graph.input, *graph.output, *graph.initializer))
    yield from (size.dim_param for each in graph.input for size in each.type.tensor_type.shape.dim)
    for node in (*graph.node, *(node for function in model.functions for node in function.node)):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (each.name for each in node.attribute)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(model: ModelProto) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in model.opset_import} or {"": 1}


def _inlined(model: ModelProto, path: Path) -> ModelProto:
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # Its C++ raises many kinds.
        raise Error(f"onnx cannot inline the functions of {path}", notes=[str(error)]) from None


def _supported_version(model: ModelProto, path: Path) -> ModelProto:
    opset, newest = _opsets(model).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise Error(f"{path} has opset {opset}, and the installed onnx knows up to {newest}", notes=["upgrade onnx"])
    if opset >= OLDEST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # Its C++ raises many kinds.
        raise Error(
            f"{path} has opset {opset}, and onnx cannot convert it to opset {OLDEST_OPSET}", notes=[str(error)]
        ) from None


def _declared(value: ValueInfoProto, path: Path) -> Declared:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise Error(f"the input {value.name!r} of {path} must be a tensor, not of {kind or 'no type'}")
    tensor = value.type.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else _symbol(size.dim_param, value, axis)
        for axis, size in enumerate(tensor.shape.dim)
    )
    return Declared(numpy_type(tensor.elem_type), sizes if tensor.HasField("shape") else None)


def _symbol(name: str, value: ValueInfoProto, axis: int) -> str:
    """A dimension with no name of its own is called after its place."""
    return name if name not in ("", "?") else f"{value.name}[{axis}]"


def _node(proto: NodeProto, number: int, storage: Storage) -> Node:
    name = proto.name or next(filter(None, proto.output), "")
    attributes = {each.name: _attribute(each, storage) for each in proto.attribute}
    return Node(proto.op_type, tuple(proto.input), tuple(proto.output), attributes, name, number, _domain(proto.domain))


def _attribute(attribute: AttributeProto, storage: Storage) -> Any:
    """None for the kinds that no handler takes, such as graphs."""
    match attribute.type:
        case AttributeProto.TENSOR:
            return storage.array(attribute.t)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.INTS | AttributeProto.FLOATS if not attribute.ref_attr_name:
            return tuple(helper.get_attribute_value(attribute))
    return None
