"""Folds a node of constants whose operator has no handler, with onnx's reference evaluator."""

import warnings
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto, NodeProto, TypeProto, defs, helper, numpy_helper, shape_inference
from xdsl.utils.exceptions import VerifyException

from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, require_within_limits
from accy.frontends.graphs.graph import Node
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import HANDLERS
from accy.frontends.onnx.schemas import attribute_kind, schema_of
from accy.frontends.onnx.storage import numpy_type
from accy.support.dtypes import Array

RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# A constant sequence travels from one folded node to the next as a scalar of this type.
SEQUENCE = np.dtype([("sequence", object)])
# Shape inference is given the elements of operands up to this size, since those may be shapes or axes.
MAX_SHAPE_ELEMENTS = 64

Constant = Array | list[Array]


def is_foldable(node: Node) -> bool:
    """Whether the node is the reference evaluator's: a deterministic operator of ONNX's own that has no handler."""
    if (node.domain, node.op_type) in HANDLERS or node.op_type in RANDOM or node.subgraphs:
        return False
    has_attributes = all(each is not None for each in node.attributes.values())
    return has_attributes and schema_of(node.domain, node.op_type, node.opset) is not None


def evaluated(build: NodeBuilder, operands: Sequence[Tensor | None]) -> list[Tensor]:
    """The results of the builder's node, whose operands are constants."""
    # Loading the evaluator's operators takes a third of a second, and most models need none.
    from onnx.reference import ReferenceEvaluator

    node, schema = build.node, schema_of(build.node.domain, build.node.op_type, build.node.opset)
    assert schema
    inputs = [f"x{position}" if each else "" for position, each in enumerate(operands)]
    feeds = {
        name: _unwrapped(build.known(each, "operand")) for name, each in zip(inputs, operands, strict=True) if each
    }
    outputs = [f"y{position}" for position in range(len(node.outputs))]
    try:
        proto = helper.make_node(node.op_type, inputs, outputs)
        proto.attribute.extend(_attribute(schema, *each) for each in node.attributes.items())
        types = _checked_types(schema, proto, node.opset, feeds)
        sources, sinks = (
            [helper.make_value_info(name, types.get(name, TypeProto())) for name in each] for each in (feeds, outputs)
        )
        graph = helper.make_graph([proto], "folded", sources, sinks)
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds)
        assert isinstance(results, list)
        return [_wrapped(result, types.get(name, TypeProto())) for name, result in zip(outputs, results, strict=True)]
    except VerifyException:
        raise
    except Exception as error:  # The evaluator's NumPy code raises many types.
        raise VerifyException(f"cannot be folded: {' '.join(str(error).split()):.300}") from None


def _attribute(schema: defs.OpSchema, name: str, value: Array | str | float | tuple[float, ...]) -> AttributeProto:
    require(name in schema.attributes, f"has the attribute {name!r}, which ONNX does not define")
    stored = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
    kind = AttributeProto.AttributeType.Value(attribute_kind(schema, name))
    return helper.make_attribute(name, stored, attr_type=kind)


def _checked_types(
    schema: defs.OpSchema, node: NodeProto, opset: int, feeds: dict[str, Constant]
) -> dict[str, TypeProto]:
    """The types of the node's tensors. Inferring them checks the node, which the evaluator does not."""
    arrays = {name: each for name, each in feeds.items() if isinstance(each, np.ndarray)}
    if len(arrays) < len(feeds):
        return {}
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in arrays.items()
    }
    small = {name: numpy_helper.from_array(each) for name, each in arrays.items() if each.size <= MAX_SHAPE_ELEMENTS}
    results = shape_inference.infer_node_outputs(
        schema, node, types, small, opset_imports=[helper.make_opsetid("", opset)]
    )
    for each in results.values():
        require_within_limits([size.dim_value for size in each.tensor_type.shape.dim])
    return types | results


def _unwrapped(array: Array) -> Constant:
    return list(array.item()[0]) if array.dtype == SEQUENCE else array


def _wrapped(result: Constant, inferred: TypeProto) -> Tensor:
    if isinstance(result, list):
        return Tensor.of((result,), SEQUENCE)
    return Tensor.of(result, numpy_type(code) if (code := inferred.tensor_type.elem_type) else None)
