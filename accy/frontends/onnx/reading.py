"""Reads an .onnx file into a Graph."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, ValueInfoProto, helper

from accy.frontends.graphs.graph import Graph, InputType, Node, Subgraph, live_nodes, topologically_sorted
from accy.frontends.onnx.inlining import Inlined, InlinedGraph, inlined_nodes, nested_nodes
from accy.frontends.onnx.registry import MICROSOFT
from accy.frontends.onnx.storage import Storage, numpy_type
from accy.support.diagnostics import Error
from accy.support.dtypes import Array

# Protobuf's own limit.
MAX_FILE_BYTES = 1 << 31


def read_graph(path: Path) -> Graph:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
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
    if not all(isinstance(text, str) for text in _names(model)):
        raise Error(f"{path} is damaged: it has a name that is not UTF-8")
    graph, inlined, storage = model.graph, inlined_nodes(model, path), Storage(path)
    _require_known_opset(inlined, path)
    if graph.sparse_initializer:
        raise Error(f"{path} has sparse initializers, which are not supported")
    constants = {tensor.name: storage.array(tensor) for tensor in graph.initializer}
    declared = {each.name: _declared(each, path) for each in graph.input}
    inputs = {name: each for name, each in declared.items() if name not in constants}
    defaulted = {name: each for name, each in declared.items() if name in constants}
    nodes = _sorted_nodes(enumerate(inlined, 1), constants, storage)
    outputs = tuple(dict.fromkeys(each.name for each in graph.output))
    return Graph(path, inputs, constants, nodes, outputs, tuple(storage.files), defaulted)


def _sorted_nodes(
    numbered: Iterable[tuple[int, Inlined]], constants: dict[str, Array], storage: Storage
) -> tuple[Node, ...]:
    """The nodes in topological order. The tensors of Constant nodes are added to `constants` instead."""
    nodes = []
    for number, each in numbered:
        node = _node(each, number, storage)
        value = node.attributes.get("value") if node.operator == "Constant" and len(node.attributes) == 1 else None
        if isinstance(value, np.ndarray) and len(node.outputs) == 1:
            constants[node.outputs[0]] = value
        else:
            nodes.append(node)
    return topologically_sorted(nodes, storage.model)


def _subgraph(graph: InlinedGraph, number: int, storage: Storage) -> Subgraph:
    """A subgraph's nodes have the number of the node that it belongs to."""
    constants = {name: storage.array(tensor) for name, tensor in graph.initializers.items()}
    nodes = _sorted_nodes(((number, each) for each in graph.nodes), constants, storage)
    return Subgraph(graph.inputs, constants, live_nodes(nodes, graph.outputs), graph.outputs)


def _names(model: ModelProto) -> Iterator[object]:
    """Every name in the model. Protobuf gives bytes for a name that is not valid UTF-8."""
    graph = model.graph
    yield from (each.domain for each in model.opset_import)
    yield from (each.name for each in (*graph.input, *graph.output, *graph.initializer))
    yield from (size.dim_param for each in graph.input for size in each.type.tensor_type.shape.dim)
    yield from (name for function in model.functions for name in (*function.input, *function.output))
    for node in nested_nodes((*graph.node, *(node for function in model.functions for node in function.node))):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (each.name for each in node.attribute)


def _require_known_opset(nodes: Iterable[Inlined], path: Path) -> None:
    """Refuses an opset that the installed onnx does not know, since checking a node needs its schema."""
    opset, newest = max((node.opset for node in nodes if not node.domain), default=0), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise Error(f"{path} has opset {opset}, and the installed onnx knows up to {newest}", notes=["upgrade onnx"])


def _declared(value: ValueInfoProto, path: Path) -> InputType:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise Error(f"the input {value.name!r} of {path} must be a tensor, not of {kind or 'no type'}")
    tensor = value.type.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else _symbol(size.dim_param, value, axis)
        for axis, size in enumerate(tensor.shape.dim)
    )
    return InputType(numpy_type(tensor.elem_type), sizes if tensor.HasField("shape") else None)


def _symbol(name: str, value: ValueInfoProto, axis: int) -> str:
    """The name of a symbolic dimension. One with no name of its own is named after its input and axis."""
    return name if name not in ("", "?") else f"{value.name}[{axis}]"


def _node(node: Inlined, number: int, storage: Storage) -> Node:
    attributes = {
        name: _subgraph(each, number, storage) if isinstance(each, InlinedGraph) else _attribute(each, storage)
        for name, each in node.attributes.items()
    }
    if not node.domain and node.opset < 6:
        # A hint about which buffers may be reused, with no effect on any result.
        attributes.pop("consumed_inputs", None)
    # onnxruntime registers this operator of its own in ONNX's domain.
    domain = node.domain or (MICROSOFT if node.op_type == "SimplifiedLayerNormalization" else "")
    return Node(node.op_type, node.inputs, node.outputs, attributes, node.name, number, domain, node.opset)


def _attribute(attribute: AttributeProto, storage: Storage) -> Array | str | float | tuple[float | str, ...] | None:
    """The attribute's value in plain Python, or None for the kinds that no handler takes, such as sparse tensors."""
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
        case AttributeProto.STRINGS:
            return tuple(each.decode(errors="replace") for each in attribute.strings)
    return None
