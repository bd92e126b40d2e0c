"""Rewrites products of uint8 and int8 as equal ones of uint8 alone, since onnxruntime's may saturate without VNNI."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from accy.frontends.onnx.translation import LAYOUT_OPERATORS

SIGNED, UNSIGNED = "tensor(int8)", "tensor(uint8)"
PRODUCTS = ("Conv", "Gemm", "MatMul")
# The operators that onnxruntime may move a DequantizeLinear past.
SELECTIONS = {*LAYOUT_OPERATORS, "Resize", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"} - {
    "Concat",
    "Pad",
    "Split",
}
# The positions, among an operator's inputs, of each factor and of its zero point.
FACTORS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), ((0, 2), (3, 5))),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), ((0, 2), (1, 3))),
}


class Factor(NamedTuple):
    """The index of the node that reads a product's operand, and the input positions of it and its zero point."""

    node: int
    position: int
    zero_position: int


def make_unsigned(graph: GraphProto, types_of: Callable[[Sequence[str]], Mapping[str, str]]) -> None:
    if not (products := list(_products(graph))):
        return
    names = {factor: graph.node[factor.node].input[factor.position] for pair in products for factor in pair}
    types, signed = types_of(list(dict.fromkeys(names.values()))), set()
    for left, right in products:
        found = types[names[left]], types[names[right]]
        if found == (UNSIGNED, SIGNED):
            signed.add(right)
        elif found == (SIGNED, UNSIGNED) and graph.node[left.node].op_type == "ConvInteger":
            signed.add(left)
    for factor in sorted(signed, reverse=True):
        for node in reversed(_shift(graph, factor)):
            graph.node.insert(factor.node, node)


def _products(graph: GraphProto) -> Iterator[tuple[Factor, ...]]:
    producers = {name: number for number, node in enumerate(graph.node) for name in node.output}

    def dequantiser(name: str) -> int | None:
        while name in producers and graph.node[producers[name]].op_type in SELECTIONS:
            name = graph.node[producers[name]].input[0]
        return (
            producers[name] if name in producers and graph.node[producers[name]].op_type == "DequantizeLinear" else None
        )

    for number, node in enumerate(graph.node):
        if node.op_type in FACTORS:
            yield tuple(Factor(number, *positions) for positions in FACTORS[node.op_type])
        elif node.op_type in PRODUCTS:
            left, right = map(dequantiser, node.input[:2])
            if left is not None and right is not None:
                yield Factor(left, 0, 2), Factor(right, 0, 2)


def _shift(graph: GraphProto, factor: Factor) -> list[NodeProto]:
    """Makes the node read the factor and its zero point with 128 added, and returns the nodes that add it."""
    node, added = graph.node[factor.node], []
    node.input.extend([""] * (factor.zero_position + 1 - len(node.input)))
    for position in (factor.position, factor.zero_position):
        name = f"accy:{factor.node}:{position}"
        if source := node.input[position]:
            graph.initializer.append(numpy_helper.from_array(np.array(128, np.int32), f"{name}:half"))
            added += [
                helper.make_node("Cast", [source], [f"{name}:wide"], to=TensorProto.INT32),
                helper.make_node("Add", [f"{name}:wide", f"{name}:half"], [f"{name}:sum"]),
                helper.make_node("Cast", [f"{name}:sum"], [name], to=TensorProto.UINT8),
            ]
        elif node.op_type == "DequantizeLinear":
            middle = numpy_helper.from_array(np.array([128], np.uint8))
            added += [
                helper.make_node("Shape", [node.input[1]], [f"{name}:shape"]),
                helper.make_node("ConstantOfShape", [f"{name}:shape"], [name], value=middle),
            ]
        else:
            graph.initializer.append(numpy_helper.from_array(np.array(128, np.uint8), name))
        node.input[position] = name
    return added
