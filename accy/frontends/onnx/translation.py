"""Translates an ONNX graph to a `tiny` module."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from xdsl.utils.exceptions import VerifyException

from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.dimensions import Unresolved
from accy.frontends.graphs.graph import Graph
from accy.frontends.graphs.tensors import CARRIED, Tensor
from accy.frontends.graphs.translation import Operators, Translated, translate_graph
from accy.frontends.onnx.folding import evaluated, is_foldable
from accy.frontends.onnx.registry import REWRITES, handler_for, node_errors
from accy.frontends.onnx.schemas import type_errors
from accy.support.dtypes import Array, Shape

# Importing each of these modules registers its handlers and rewrites.
HANDLER_MODULES = (
    *("functions", "gathers", "scatters", "scans", "selection", "rearrangements", "losses"),
    *("elementwise", "normalisations", "indexing", "powers", "matmul", "reductions", "resizing", "shapes", "conv_pool"),
    *("quantisation", "integer_products", "integer_elementwise", "integer_means", "legacy"),
    *("attention", "control_flow", "activations", "recurrent", "contrib"),
)
for _name in HANDLER_MODULES:
    import_module(f"accy.frontends.onnx.{_name}")

# The operators that only rearrange the elements of their first input.
LAYOUT_OPERATORS = (
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand"),
    *("Tile", "Gather", "Concat", "Pad"),
)


def translate(graph: Graph, shapes: Mapping[str, Shape | Unresolved], given: Mapping[str, Array]) -> Translated:
    for rewrite in REWRITES:
        graph = rewrite(graph.pruned())
    return translate_graph(graph, Operators(node_errors, _results, is_foldable), shapes, given)


def _results(build: NodeBuilder, operands: Sequence[Tensor | None]) -> Sequence[Tensor]:
    node = build.node
    if is_foldable(node):
        return evaluated(build, operands)
    for message in type_errors(node, operands):
        raise VerifyException(message)
    if node.op_type not in (*LAYOUT_OPERATORS, "DequantizeLinear", "Shape", "Size"):
        for each in filter(None, operands):
            require(each.is_constant or each.dtype not in CARRIED, f"computes with {each}, which is not supported")
    if node.op_type not in LAYOUT_OPERATORS and all(each.is_constant for each in operands if each):
        operands = [each and build.folded(each) for each in operands]
    results = handler_for(node.domain, node.op_type, node.opset).function(build, *operands, **node.attributes)
    return [results] if isinstance(results, Tensor) else results
