"""Quantised means and average pools: an exact integer sum, then one requantisation."""

from dataclasses import replace

from accy.dialects.tiny.array_builder import kept_shape
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.graph import Graph, Node
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.tensors import F32, Tensor
from accy.frontends.graphs.windows import window_counts
from accy.frontends.onnx.conv_pool import window_dims
from accy.frontends.onnx.quantisation import operand, per_tensor
from accy.frontends.onnx.registry import MICROSOFT, OWN, handles, node_errors, rewrites
from accy.passes.quantisation.utils import arithmetic
from accy.support.dtypes import Shape


@handles("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    require(x.rank > 2, f"needs a batch, channels and spatial axes, not {x}")
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    means = arithmetic.mean(operand(build, x, x_scale, x_zero), axes, per_tensor(build, y_scale, y_zero, y_zero.dtype))
    return build.reshape(build.result(means), kept_shape(x, axes))


@handles("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    build: NodeBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    x = build.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))) if channels_last else x
    source, result = operand(build, x, x_scale, x_zero), per_tensor(build, y_scale, y_zero, x.dtype)
    dims = window_dims(x, kernel_shape, auto_pad, strides, pads, ceil_mode=ceil_mode)
    # Unlike onnxruntime's float operator, this one counts the positions that ceil_mode adds as padding.
    counted = [(dim.low, dim.high) if count_include_pad else (0, 0) for dim in dims]
    counts = build.value(Tensor.of(window_counts(x, kernel_shape, dims, counted), F32))
    means = build.result(arithmetic.average_pool(source, kernel_shape, dims, counts, result))
    return build.transpose(means, (0, *range(2, x.rank), 1)) if channels_last else means


@rewrites
def count_overhang_of_quantised_pools(graph: Graph) -> Graph:
    """Marks each AveragePool that onnxruntime makes a QLinearAveragePool, so that it counts its padding likewise."""
    dequantised = {name for node in graph.nodes if node.operator == "DequantizeLinear" for name in node.outputs}
    floats = {
        *graph.outputs,
        *(name for node in graph.nodes if node.operator != "QuantizeLinear" for name in node.inputs),
    }

    def is_fused(node: Node) -> bool:
        if node.operator != "AveragePool" or node_errors(node) or set(node.attributes.get("dilations", ())) - {1}:
            return False
        return node.inputs[0] in dequantised and floats.isdisjoint(node.outputs)

    return replace(graph, nodes=tuple(replace(node, domain=OWN) if is_fused(node) else node for node in graph.nodes))
