"""QDQ fusion: rewrites float operators between DequantizeLinear and QuantizeLinear as integer operators."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.frontends.onnx.building import ir_dtype
from accy.frontends.onnx.constant_folding import ConstantFolder
from accy.frontends.onnx.graph import Graph, Node
from accy.frontends.onnx.quantisation import BYTES
from accy.frontends.onnx.registry import MICROSOFT, OWN, node_errors, rewrites
from accy.frontends.onnx.storage import numpy_type
from accy.frontends.onnx.tensors import F32, I32, I64, U8, ElementType
from accy.support.dtypes import Array

# These operators only select elements of their first input, so they commute with any increasing function.
DATA_MOVEMENT = (
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Tile"),
    *("Gather", "Resize", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"),
)
PRODUCTS = ("Conv", "Gemm", "MatMul")
# The other operators that have a QLinear form: how many of their inputs are quantised, and that form's domain.
QLINEAR = {
    **dict.fromkeys(("Add", "Mul"), (2, MICROSOFT)),
    **dict.fromkeys(("LeakyRelu", "AveragePool", "GlobalAveragePool"), (1, MICROSOFT)),
    "ReduceMean": (1, OWN),
}
# The opset that introduced quantisation, and the opset of the nodes whose operator the fusion changes.
FIRST_OPSET, REWRITTEN_OPSET = 10, 13
# For scales in this range, quantising undoes dequantising exactly.
MIN_SCALE, MAX_SCALE = 2.0**-126, 2.0**100
# A bias whose scale is this close to the accumulator's is added as it is, as in onnxruntime.
BIAS_TOLERANCE = 0.01

# Quantisation parameters in a form that can be hashed and compared.
ParamsKey = tuple[bytes, bytes, ElementType, int | None]


class Quantisation(NamedTuple):
    """Quantisation parameters: a scale and a zero point for a whole tensor, or vectors of them along an axis."""

    scale: Array
    zero: Array
    axis: int | None = None

    @property
    def key(self) -> ParamsKey:
        return self.scale.tobytes(), self.zero.tobytes(), self.zero.dtype, self.axis

    def quantise(self, x: Array) -> Array:
        per_tensor = tiny.QuantParams.of(self.scale.item(), self.zero.item())
        return per_tensor.quantise(x, ir_dtype(self.zero.dtype)).astype(self.zero.dtype)


class QuantisedTensor(NamedTuple):
    """The integer tensor that a float tensor is dequantised from, with its quantisation parameters."""

    name: str
    params: Quantisation


def _is_data_movement(node: Node) -> bool:
    return node.op_type in DATA_MOVEMENT and node.attributes.get("mode", "nearest") == "nearest"


@rewrites
def fuse(graph: Graph) -> Graph:
    return Fusion.of(graph).result if any(node.operator == "DequantizeLinear" for node in graph.nodes) else graph


class Fusion:
    """Sinks each DequantizeLinear past data movement, and hoists each QuantizeLinear until it meets integers."""

    @staticmethod
    def of(graph: Graph) -> "Fusion":
        """Fuses the graph. An operator whose float result is needed too stays unfused, so it is not computed twice."""
        folder = ConstantFolder(graph)
        first = Fusion(graph, folder)
        kept = first.fused & {node.outputs[0] for node in first.result.nodes}
        return Fusion(graph, folder, kept) if kept else first

    def __init__(self, graph: Graph, folder: ConstantFolder, unfused: Collection[str] = ()) -> None:
        self.graph, self.folder, self.unfused = graph, folder, unfused
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.names = {*graph.inputs, *graph.constants, *(name for node in graph.nodes for name in node.outputs)}
        self.types = {name: each.dtype for name, each in graph.inputs.items()}
        self.producers: dict[str, Node] = {}
        # The integers that each dequantised tensor comes from, and the integer forms found for each float tensor.
        self.sources: dict[str, QuantisedTensor] = {}
        self.hoisted: dict[str, dict[ParamsKey, str | None]] = {}
        # The results of the float operators that have an integer form.
        self.fused: set[str] = set()
        # The float values of each bias whose scale is not the accumulator's, by the result that it is added to.
        self.rescaled_biases: dict[str, Array] = {}
        for node in graph.nodes:
            is_valid = bool(node.outputs) and not node.domain and node.opset >= FIRST_OPSET and not node_errors(node)
            if is_valid and node.op_type == "Split" and (source := self._bytes(node.inputs[0])):
                self._split(node, source)
            else:
                self.nodes.append(self._visit(node) if is_valid and not any(node.outputs[1:]) else node)
        self.result = replace(graph, nodes=tuple(self._with_integer_shapes()), constants=self.constants).pruned()

    def _visit(self, node: Node) -> Node:
        """Returns the node that replaces `node`, which may be the same one."""
        output = node.outputs[0]
        if node.op_type == "QuantizeLinear" and (params := self._params_of(node, self._quantised_type(node))):
            self.types[output] = params.zero.dtype
            is_varying = node.inputs[0] in self.producers or node.inputs[0] in self.graph.inputs
            if params.axis is None and is_varying and (same := self._hoist(node.inputs[0], params, node)):
                return replace(node, op_type="Identity", inputs=(same,), attributes={})
        elif node.op_type == "DequantizeLinear":
            source = node.inputs[0]
            array = self.folder.get(source)
            if params := self._params_of(node, self.types.get(source) if array is None else array.dtype):
                self.sources[output] = QuantisedTensor(source if array is None else self._constant(array), params)
        elif quantised := self._sink(node):
            node = self._dequantiser(node, output, quantised)
        self.producers[output] = node
        return node

    def _with_integer_shapes(self) -> list[Node]:
        """The nodes, with each Shape reading the quantised tensor if that comes first, so it keeps no floats alive."""
        integer_forms = {name: form for name, forms in self.hoisted.items() for form in forms.values() if form}
        integer_forms |= {name: quantised.name for name, quantised in self.sources.items()}
        defined, nodes = {*self.graph.inputs, *self.constants}, []
        for node in self.nodes:
            is_movable = (
                node.operator == "Shape" and len(node.inputs) == 1 and integer_forms.get(node.inputs[0]) in defined
            )
            nodes.append(replace(node, inputs=(integer_forms[node.inputs[0]],)) if is_movable else node)
            defined.update(node.outputs)
        return nodes

    # ---- Reading parameters ----

    def _quantised_type(self, node: Node) -> ElementType:
        return numpy_type(code) if (code := node.attributes.get("output_dtype")) else U8

    def _params_of(self, node: Node, default: ElementType | None) -> Quantisation | None:
        """The node's parameters, if they allow fusion. `default` is the integers' type if there is no zero point."""
        _, scale_name, zero_name = (*node.inputs, "")[:3]
        scale, attributes = self.folder.get(scale_name), node.attributes
        zero = self.folder.get(zero_name) if zero_name else None if default is None else np.zeros((), default)
        code = attributes.get("precision" if node.op_type == "QuantizeLinear" else "output_dtype")
        if scale is None or zero is None or attributes.get("block_size") or (code and numpy_type(code) != F32):
            return None
        is_regular = scale.dtype == F32 and scale.ndim <= 1 and zero.size in (1, scale.size)
        if not (is_regular and zero.dtype in (*BYTES, I32) and ((scale >= MIN_SCALE) & (scale <= MAX_SCALE)).all()):
            return None
        if scale.size == 1:
            return Quantisation(scale.reshape(()), zero.reshape(()))
        return Quantisation(scale, np.broadcast_to(zero.ravel(), scale.shape), attributes.get("axis", 1))

    def _bytes(self, name: str, channel_axis: int | None = None) -> QuantisedTensor | None:
        """The bytes behind a float tensor, if they have one scale, or are constant with scales along `channel_axis`."""
        quantised = self.sources.get(name)
        if quantised is None or quantised.params.zero.dtype not in BYTES:
            return None
        if (axis := quantised.params.axis) is None:
            return quantised
        rank = self.constants[quantised.name].ndim if quantised.name in self.constants else 0
        fits = channel_axis is not None and rank > 1 and axis in (channel_axis % rank, channel_axis % rank - rank)
        return quantised if fits else None

    def _scalar_inputs(self, node: Node, defaults: Mapping[str, float], start: int = 1) -> Array | None:
        """The node's optional scalar inputs, if constant. Before opset 11 they are the attributes in `defaults`."""
        names = (*node.inputs[start:], *[""] * len(defaults))
        arrays = [
            self.folder.get(name) if name else np.array(node.attributes.get(attribute, default))
            for name, (attribute, default) in zip(names, defaults.items(), strict=False)
        ]
        numbers = [float(array.item()) for array in arrays if array is not None and array.size == 1]
        return np.array(numbers) if len(numbers) == len(arrays) and not np.isnan(numbers).any() else None

    # ---- Making nodes ----

    def _fresh(self, name: str) -> str:
        while name in self.names:
            name = f"{name}_{len(self.names)}"
        self.names.add(name)
        return name

    def _constant(self, array: Array) -> str:
        self.constants[name := self._fresh("constant")] = array
        return name

    def _param_inputs(self, params: Quantisation) -> tuple[str, str]:
        return self._constant(params.scale), self._constant(params.zero)

    def _operands(self, quantised: QuantisedTensor) -> tuple[str, ...]:
        return quantised.name, *self._param_inputs(quantised.params)

    def _emit(self, like: Node, *inputs: str, **changes: Any) -> str:
        """Adds a copy of `like`, with its name and source location but new inputs, and returns the copy's output."""
        name = self._fresh(f"{like.outputs[0]}_quantised")
        if "op_type" in changes:
            changes["opset"] = REWRITTEN_OPSET
        self.nodes.append(replace(like, inputs=inputs, outputs=(name,), **changes))
        return name

    def _dequantiser(self, like: Node, output: str, quantised: QuantisedTensor) -> Node:
        self.sources[output], axis = quantised, quantised.params.axis
        inputs, attributes = self._operands(quantised), {} if axis is None else {"axis": axis}
        return Node("DequantizeLinear", inputs, (output,), attributes, like.name, like.number, opset=REWRITTEN_OPSET)

    def _on_integers(self, node: Node, source: str, params: Quantisation) -> str | None:
        """Emits a data movement operator, a Pad, a Relu or a Clip on the integer tensor `source`."""
        if _is_data_movement(node):
            return self._emit(node, source, *node.inputs[1:])
        if node.op_type == "Pad":
            if (value := self._scalar_inputs(node, {"value": 0}, start=2)) is None:
                return None
            pads = self._constant(np.array(node.attributes["pads"], I64)) if node.opset < 11 else node.inputs[1]
            inputs = source, pads, self._constant(params.quantise(value[0])), *node.inputs[3:]
            mode = node.attributes.get("mode", "constant")
            return self._emit(node, *inputs, attributes={"mode": mode}, opset=max(node.opset, 11))
        ends = self._scalar_inputs(node, {"min": 0 if node.op_type == "Relu" else -np.inf, "max": np.inf})
        if ends is None:
            return None
        limits = ir_dtype(params.zero.dtype).range
        bounds = [
            self._constant(np.asarray(end)) * (int(end) != limit)
            for end, limit in zip(params.quantise(ends), limits, strict=True)
        ]
        return self._emit(node, source, *bounds, op_type="Clip", attributes={}) if any(bounds) else source

    # ---- Sinking DequantizeLinear ----

    def _sink(self, node: Node) -> QuantisedTensor | None:
        source = self.sources.get(node.inputs[0]) if node.inputs else None
        if source is None or source.params.zero.dtype not in BYTES:
            return None
        params = source.params
        if params.axis is not None:
            if node.op_type != "Transpose" or (weights := self.constants.get(source.name)) is None:
                return None
            order = list(node.attributes.get("perm") or range(weights.ndim)[::-1])
            if sorted(order) != list(range(weights.ndim)) or not -weights.ndim <= params.axis < weights.ndim:
                return None
            axis = order.index(params.axis % weights.ndim)
            return QuantisedTensor(self._constant(weights.transpose(order)), params._replace(axis=axis))
        if node.op_type == "Concat":
            parts = [each.name for each in map(self.sources.get, node.inputs) if each and each.params.key == params.key]
            return QuantisedTensor(self._emit(node, *parts), params) if len(parts) == len(node.inputs) else None
        fill = self._scalar_inputs(node, {"value": 0}, start=2) if node.op_type == "Pad" else None
        if node.op_type in ("ReduceMax", "ReduceMin"):
            return QuantisedTensor(self._emit(node, source.name, *node.inputs[1:], domain=OWN), params)
        if _is_data_movement(node) or node.op_type == "Relu" or (fill is not None and not fill.any()):
            moved = self._on_integers(node, source.name, params)
            return QuantisedTensor(moved, params) if moved else None
        return None

    def _split(self, node: Node, source: QuantisedTensor) -> None:
        parts = tuple(name and self._fresh(f"{name}_quantised") for name in node.outputs)
        self.nodes.append(replace(node, inputs=(source.name, *node.inputs[1:]), outputs=parts))
        for output, part in zip(node.outputs, parts, strict=True):
            if output:
                self.producers[output] = self._dequantiser(node, output, QuantisedTensor(part, source.params))
                self.nodes.append(self.producers[output])

    # ---- Hoisting QuantizeLinear ----

    def _hoist(self, name: str, params: Quantisation, quantiser: Node) -> str | None:
        """The quantised form of `name`, if it can be computed with no floats but the graph's inputs and constants."""
        forms = self.hoisted.setdefault(name, {})
        if params.key not in forms:
            forms[params.key] = self._integer_form(name, params, quantiser) if params.zero.dtype in BYTES else None
        return forms[params.key]

    def _integer_form(self, name: str, params: Quantisation, quantiser: Node) -> str | None:
        node = self.producers.get(name)
        if node is None:
            if name not in self.graph.inputs and name not in self.graph.constants:
                return None
            return self._emit(quantiser, name, *self._param_inputs(params), attributes={})
        if quantised := self._bytes(name):
            if quantised.params.key == params.key:
                return quantised.name
            # A QLinearConcat of a single tensor only requantises it.
            operands = *self._param_inputs(params), *self._operands(quantised)
            return self._emit(node, *operands, op_type="QLinearConcat", domain=MICROSOFT, attributes={"axis": 0})
        if node.op_type == "Concat":
            parts = [part for each in node.inputs if (part := self._hoist(each, params, quantiser))]
            return self._emit(node, *parts) if len(parts) == len(node.inputs) else None
        if _is_data_movement(node) or node.op_type in ("Pad", "Relu", "Clip"):
            source = self._hoist(node.inputs[0], params, quantiser)
            return self._on_integers(node, source, params) if source else None
        if node.op_type not in (*PRODUCTS, *QLINEAR) or name in self.unfused:
            return None
        result = self._qlinear(node, params) or self._product(node, params)
        if result:
            self.fused.add(name)
        return result

    def _qlinear(self, node: Node, params: Quantisation) -> str | None:
        attributes = dict(node.attributes)
        if node.op_type not in QLINEAR or any(step != 1 for step in attributes.pop("dilations", ())):
            return None
        count, domain = QLINEAR[node.op_type]
        quantised = map(self._bytes, node.inputs[:count])
        sides = [each for each in quantised if each and each.params.zero.dtype == params.zero.dtype]
        if len(sides) < count:
            return None
        inputs = *(name for side in sides for name in self._operands(side)), *self._param_inputs(params)
        changes = {"op_type": f"QLinear{node.op_type}", "domain": domain, "attributes": attributes}
        return self._emit(node, *inputs, *node.inputs[count:], **changes)

    def _product(self, node: Node, params: Quantisation) -> str | None:
        result = node.outputs[0]
        if node.op_type == "Add":
            # Exporters write a dense layer as a MatMul and the addition of a constant.
            factor, bias_name = sorted(node.inputs, key=self.folder.__contains__)
            if (matmul := self.producers.get(factor)) is None or matmul.op_type != "MatMul" or factor in self.unfused:
                return None
            if (addend := self.folder.get(bias_name)) is None or addend.ndim > 1:
                return None
            node = replace(matmul, op_type="Gemm", inputs=(*matmul.inputs, bias_name))
        if node.op_type not in PRODUCTS:
            return None
        attributes, bias_name = dict(node.attributes), (*node.inputs, "")[2]
        channel_axis = 0 if node.op_type == "Conv" or attributes.get("transB") else -1
        x, w = self._bytes(node.inputs[0]), self._bytes(node.inputs[1], channel_axis)
        alpha, beta = attributes.get("alpha", 1), attributes.pop("beta", 1)
        if not (x and w) or (bias_name and not alpha == beta == 1):
            return None
        bias = self._bias(bias_name, x.params.scale * w.params.scale, result) if bias_name else ""
        if bias is None:
            return None
        factors, last = (*self._operands(x), *self._operands(w)), self._param_inputs(params)
        if node.op_type == "Gemm":
            return self._emit(node, *factors, bias, *last, op_type="QGemm", domain=MICROSOFT, attributes=attributes)
        return self._emit(node, *factors, *last, *[bias] * bool(bias), op_type=f"QLinear{node.op_type}")

    def _bias(self, name: str, acc_scale: Array, result: str) -> str | None:
        """The bias as i32 at the accumulator's scale. Floats, and integers of another scale, are rounded to that."""
        quantised = self.sources.get(name)
        if quantised and (integers := self.constants.get(quantised.name)) is not None and integers.dtype == I32:
            scale, zero, _ = quantised.params
            is_alike = (integers.ndim == 1 or scale.size == 1) and (
                scale.size == acc_scale.size or 1 in (scale.size, acc_scale.size)
            )
            if is_alike and not zero.any() and np.allclose(scale, acc_scale, rtol=BIAS_TOLERANCE, atol=0):
                return quantised.name
        floats = self.folder.get(name)
        if (
            floats is None
            or floats.dtype != F32
            or (acc_scale.size > 1 and floats.shape[-1:] not in ((), (1,), acc_scale.shape))
        ):
            return None
        with np.errstate(all="ignore"):
            rounded = np.asarray(np.rint(floats / acc_scale))
        # The float model would not wrap, so the accumulator must have headroom for the products.
        if not (abs(rounded) <= 2**30).all():
            return None
        if quantised:
            self.rescaled_biases[result] = floats
        return self._constant(rounded.astype(I32))
