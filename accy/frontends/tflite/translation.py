"""Translates a TFLite graph to a `tiny` module.

A quantised operator becomes `dequantise`, its float operator and `quantise`, which `fuse-qdq` then makes integer.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module

import numpy as np

from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import dequantised, quantised
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.dimensions import Unresolved
from accy.frontends.graphs.graph import Graph, Node
from accy.frontends.graphs.tensors import BYTES, I32, Tensor
from accy.frontends.graphs.translation import Operators, Translated, translate_graph
from accy.frontends.tflite.elementwise import activation_error
from accy.frontends.tflite.graph import Operator, Quantisation, TensorType
from accy.frontends.tflite.registry import BUILTINS, Builtin, ProductOperands, current
from accy.support.dtypes import Array, Shape

# Importing each of these modules registers its handlers.
for _name in ("elementwise", "layers", "movement", "reductions", "resizing", "softmax"):
    import_module(f"accy.frontends.tflite.{_name}")


def translate(graph: Graph, shapes: Mapping[str, Shape | Unresolved], given: Mapping[str, Array]) -> Translated:
    return translate_graph(graph, Operators(_errors, _results), shapes, given)


def _errors(node: Node) -> list[str]:
    assert isinstance(node, Operator)
    if not (builtin := BUILTINS.get(node.op_type)):
        return ["is not a supported operator"]
    activation = activation_error(node.attributes.get("fused_activation_function", 0))
    return [*node.obstacles, *builtin.handler.errors(node, "option"), *filter(None, [activation])]


def _results(build: NodeBuilder, operands: Sequence[Tensor | None]) -> Sequence[Tensor]:
    node = current(build)
    builtin = BUILTINS[node.op_type]
    if builtin.dequantises:
        pairs = zip(operands, _operand_quantisations(node, builtin), strict=True)
        operands = [each and _real(build, each, quantisation) for each, quantisation in pairs]
        if node.op_type != "DEQUANTIZE" and all(each.is_constant for each in operands if each):
            operands = [each and build.folded(each) for each in operands]
    results = builtin.handler.function(build, *operands, **node.attributes)
    results = [results] if isinstance(results, Tensor) else results
    require(len(results) == len(node.outputs), f"has {len(node.outputs)} outputs, and gives {len(results)}")
    return [_stored(build, each, kind, builtin) for each, kind in zip(results, node.output_types, strict=True)]


def _operand_quantisations(node: Operator, builtin: Builtin) -> list[Quantisation | None]:
    found = [each and each.quantisation for each in node.input_types]
    if builtin.product and (bias := _bias_quantisation(node, builtin.product)):
        found[builtin.product.bias] = bias
    return found


def _bias_quantisation(node: Operator, positions: ProductOperands) -> Quantisation | None:
    """LiteRT adds an int32 bias to the accumulator as it is, whatever scale the file gives it."""
    x, weights, bias = ((*node.input_types, None, None)[position] for position in positions)
    if not (x and x.quantisation and weights and weights.quantisation and bias and bias.dtype == I32):
        return None
    require(x.quantisation.scales.size == 1, "needs one scale for the whole of its input")
    with np.errstate(all="ignore"):
        return Quantisation(x.quantisation.scales * weights.quantisation.scales, np.zeros(1, I32))


def _real(build: NodeBuilder, x: Tensor, quantisation: Quantisation | None) -> Tensor:
    """The numbers that a tensor stands for."""
    if quantisation:
        return dequantised(build, x, *_parameters(build, quantisation, x))
    require(x.dtype not in BYTES, f"takes {x} with no scale, which is not supported")
    return x


def _stored(build: NodeBuilder, result: Tensor, declared: TensorType, builtin: Builtin) -> Tensor:
    """A handler's result, in the type that the file declares for it."""
    if builtin.dequantises and declared.quantisation and result.is_float:
        return quantised(build, result, *_parameters(build, declared.quantisation, result))
    require(result.dtype == declared.dtype, f"gives {result.dtype}, but its result is declared {declared.dtype}")
    return result


def _parameters(build: NodeBuilder, quantisation: Quantisation, x: Tensor) -> list[Tensor]:
    """The scale and the zero point, shaped to broadcast over `x`."""
    scales, zeros, axis = quantisation
    fits = scales.size == 1 or x.shape[axis : axis + 1] == scales.shape
    require(fits, f"has {scales.size} scales for axis {axis} of {x}")
    zeros = zeros if np.ptp(zeros) else zeros[:1]
    return [build.along_axis(Tensor.of(each), axis, x.rank) for each in (scales, zeros)]
