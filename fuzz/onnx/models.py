"""A drawn ONNX model in plain Python, and its protobuf."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Union

import ml_dtypes
import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, ValueInfoProto, defs, helper, numpy_helper

from accy.fuzz.trees import Array

Type = np.dtype
# A Node stands for a subgraph of that one node.
Attribute = Union[int, float, str, list[int], list[float], list[str], Array, "Node"]
Attributes = dict[str, Attribute]

BOOL, I8, U8, I32, I64 = (np.dtype(each) for each in ("bool", "int8", "uint8", "int32", "int64"))
F16, BF16, F32, F64 = (np.dtype(each) for each in ("float16", ml_dtypes.bfloat16, "float32", "float64"))
FLOATS = (F32, F16, BF16, F64)
# The types of docs/ONNX.md: those that a program can hold, and the integers that only constants can have.
RUN_TIME_TYPES = (F32, F16, BF16, BOOL, I8, U8, I32, I64)
MOVABLE_TYPES = tuple(np.dtype(each) for each in ("int16", "uint16", "uint32", "uint64"))
MICROSOFT, LOCAL = "com.microsoft", "local"
IR_VERSION = 10


class Source(Enum):
    INPUT = auto()
    # An input whose dimensions are symbolic.
    SYMBOLIC = auto()
    INITIALIZER = auto()
    # An input that is not given, so that its initializer stands in.
    DEFAULT = auto()
    CONSTANT_NODE = auto()
    RESULT = auto()


class Call(Enum):
    """Whether a node is in a local function, and if so, whether its attributes are the call's or the defaults."""

    NONE = auto()
    WITH_ATTRIBUTES = auto()
    WITH_DEFAULTS = auto()


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    array: Array
    source: Source
    # Whether the results can be differentiated with respect to the value, unlike a shape or a scale.
    is_data: bool = True

    @property
    def dtype(self) -> Type:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def is_given(self) -> bool:
        return self.source in (Source.INPUT, Source.SYMBOLIC)


@dataclass(frozen=True)
class Node:
    # Where ONNX has an operator of the same name, onnxruntime's is written with its domain.
    op_type: str
    opset: int
    # After its own inputs, an If has the tensors that its branches read.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    call: Call = Call.NONE

    @property
    def domain(self) -> str:
        # onnxruntime registers one operator of its own in ONNX's domain.
        return "" if defs.has(self.op_type) or self.op_type == "SimplifiedLayerNormalization" else MICROSOFT

    @property
    def proto(self) -> NodeProto:
        inputs = self.inputs[:1] if self.op_type == "If" else self.inputs
        node = helper.make_node(self.op_type.removeprefix(f"{MICROSOFT}."), inputs, self.outputs, domain=self.domain)
        node.attribute.extend(_attribute(*each) for each in self.attributes.items())
        return node


@dataclass
class Step:
    """One operator, or one pattern that the importer may fuse. Only its `results` are outputs of the model."""

    subject: str
    nodes: list[Node] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    # Whether floats must match to the bit, and whether their error is relative to each element or to the largest.
    is_exact: bool = False
    is_elementwise: bool = False
    # How many quantisation steps a result may be off. A fraction moves the operand of the last QuantizeLinear.
    slack: float = 0
    # Whether the results rise in steps so small that finite differences would take them for a slope.
    has_fine_steps: bool = False


@dataclass
class Case:
    opset: int
    # Whether its operands hold infinities, NaNs and the ends of their types' ranges.
    has_extremes: bool = False
    # Whether the file has its nodes last first.
    is_reversed: bool = False
    values: dict[str, Value] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    # Patterns for the refusals that docs/ONNX.md allows for it, and for the one that it demands.
    allowed_refusals: list[str] = field(default_factory=list)
    required_refusal: str | None = None

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in step.nodes]

    @property
    def inputs(self) -> dict[str, Array]:
        return {name: each.array for name, each in self.values.items() if each.is_given}

    @property
    def proto(self) -> ModelProto:
        outputs = [name for step in self.steps for name in step.results]
        return model_proto(self.opset, self.values.values(), self.nodes[:: -1 if self.is_reversed else 1], outputs)


@cache
def schema_of(op_type: str, opset: int) -> defs.OpSchema | None:
    """None for onnxruntime's own operators."""
    return defs.get_schema(op_type, opset) if defs.has(op_type, opset) else None


def type_code(dtype: Type) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def model_proto(opset: int, values: Iterable[Value], nodes: Sequence[Node], outputs: Sequence[str]) -> ModelProto:
    graph = helper.make_graph([], "drawn", [], [ValueInfoProto(name=name) for name in outputs])
    for each in values:
        if each.is_given or each.source is Source.DEFAULT:
            symbols = [f"{each.name}_{axis}" for axis in range(each.rank)]
            shape = symbols if each.source is Source.SYMBOLIC else each.shape
            graph.input.append(helper.make_tensor_value_info(each.name, type_code(each.dtype), shape))
        if each.source in (Source.INITIALIZER, Source.DEFAULT):
            graph.initializer.append(numpy_helper.from_array(each.array, each.name))
        if each.source is Source.CONSTANT_NODE:
            graph.node.append(Node("Constant", opset, (), (each.name,), {"value": each.array}).proto)
    domains = {node.domain for node in nodes} | {LOCAL for node in nodes if node.call is not Call.NONE}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains - {""}))]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    for node in nodes:
        if node.call is Call.NONE:
            model.graph.node.append(node.proto)
        else:
            call, function = _as_function(node)
            function.opset_import.extend(opsets)
            model.graph.node.append(call)
            model.functions.append(function)
    return model


def _attribute(name: str, value: Attribute) -> AttributeProto:
    if isinstance(value, Node):
        outputs = [ValueInfoProto(name=each) for each in value.outputs]
        return helper.make_attribute(name, helper.make_graph([value.proto], name, [], outputs))
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, numpy_helper.from_array(value))
    return helper.make_attribute(name, value, attr_type=AttributeProto.INTS if value == [] else None)


def _as_function(node: Node) -> tuple[NodeProto, FunctionProto]:
    """Every function has the same names for its tensors, so that an inliner must keep them apart."""
    call, body = node.proto, node.proto
    call.op_type, call.domain = f"Makes_{node.outputs[0]}", LOCAL
    inputs = [f"v{position}" for position in range(len(node.inputs))]
    outputs = [f"v{position + len(inputs)}" for position, name in enumerate(node.outputs) if name]
    call.output[:], named = filter(None, node.outputs), iter(outputs)
    body.input[:], body.output[:] = inputs, [name and next(named) for name in node.outputs]
    del body.attribute[:]
    body.attribute.extend(
        AttributeProto(name=each.name, type=each.type, ref_attr_name=each.name) for each in call.attribute
    )
    function = helper.make_function(LOCAL, call.op_type, inputs, outputs, [body], [])
    if node.call is Call.WITH_DEFAULTS:
        function.attribute_proto.extend(call.attribute)
        del call.attribute[:]
    else:
        function.attribute.extend(node.attributes)
    return call, function
