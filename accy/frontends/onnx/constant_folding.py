"""Constant folding on the ONNX graph, for the rewrites that need constants before the translation."""

from contextlib import suppress

from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from accy.dialects.locations import location
from accy.dialects.tiny.builder import Builder
from accy.frontends.onnx.building import NodeBuilder, NotConstant
from accy.frontends.onnx.graph import Graph, Node
from accy.frontends.onnx.registry import node_errors
from accy.frontends.onnx.tensors import Tensor
from accy.support.diagnostics import Error
from accy.support.dtypes import Array


class ConstantFolder:
    """Folds each tensor when it is first asked for, so weights that stay integers are never dequantised."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.arrays = graph, dict(graph.constants)
        self.pending: dict[str, Node] = {}
        for node in graph.nodes:
            if all(name in self for name in node.inputs if name) and not node_errors(node):
                self.pending |= {name: node for name in node.outputs if name and name not in self}

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.pending

    def get(self, name: str) -> Array | None:
        """The tensor's value. None if it is not constant, or if its node is refused, which the translation reports."""
        if node := self.pending.pop(name, None):
            with suppress(VerifyException, NotConstant, Error):
                self._evaluate(node)
        return self.arrays.get(name)

    def _evaluate(self, node: Node) -> None:
        if any(self.get(name) is None for name in node.inputs if name):
            return
        builder = Builder(Block(), location(self.graph.span(node), node.name))
        build = NodeBuilder(node, node.opset, builder, {}, [])
        operands = [Tensor.of(self.arrays[name]) if name else None for name in node.inputs]
        for name, tensor in zip(node.outputs, build.translate(operands), strict=False):
            if name and tensor.array is not None:
                self.arrays[name] = tensor.array
