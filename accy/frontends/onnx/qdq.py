"""Rewrites float operators between DequantizeLinear and QuantizeLinear as the integer ones that they stand for."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.frontends.onnx.building import carrier
from accy.frontends.onnx.graph import Graph, Node
from accy.frontends.onnx.quantisation import BYTES
from accy.frontends.onnx.registry import MICROSOFT, OWN, objections, rewrites
from accy.frontends.onnx.statics import Statics
from accy.frontends.onnx.storage import numpy_type
from accy.frontends.onnx.tensors import F32, I32, I64, U8, ElementType
from accy.support.dtypes import Array

# Each element of the result is one of the first input's, whichever increasing function is applied to them first.
MOVERS = (
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Tile"),
    *("Gather", "Resize", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"),
)
PRODUCTS = ("Conv", "Gemm", "MatMul")
# The others that have a QLinear form: how many of their inputs are quantised, and that form's domain.
QLINEAR = {
    **dict.fromkeys(("Add", "Mul"), (2, MICROSOFT)),
    **dict.fromkeys(("LeakyRelu", "AveragePool", "GlobalAveragePool"), (1, MICROSOFT)),
    "ReduceMean": (1, OWN),
}
# The opset that brought quantisation, and that of the nodes which stand for another operator than the file's.
FIRST_OPSET, REWRITTEN_OPSET = 10, 13
# Between these, quantising undoes dequantising.
LEAST_SCALE, MOST_SCALE = 2.0**-126, 2.0**100
# A bias with a scale this near to that of the products is added as it is, as in onnxruntime.
BIAS_TOLERANCE = 0.01


class Scaling(NamedTuple):
    """A scale and a zero point for a whole tensor, or vectors of them along an axis."""

    scale: Array
    zero: Array
    axis: int | None = None

    @property
    def key(self) -> tuple[Any, ...]:
        return self.scale.tobytes(), self.zero.tobytes(), self.zero.dtype, self.axis

    def nearest(self, x: Array) -> Array:
        grid = tiny.QuantParams.of(self.scale.item(), self.zero.item())
        return grid.quantise(x, carrier(self.zero.dtype)).astype(self.zero.dtype)


class Held(NamedTuple):
    """The integers that a float tensor is dequantised from."""

    name: str
    scaling: Scaling


def _is_mover(node: Node) -> bool:
    return node.op_type in MOVERS and node.attributes.get("mode", "nearest") == "nearest"


@rewrites
def fuse(graph: Graph) -> Graph:
    return Fusion.of(graph).result if any(node.operator == "DequantizeLinear" for node in graph.nodes) else graph


class Fusion:
    """DequantizeLinear sinks past what only moves elements, and QuantizeLinear rises until it meets integers."""

    @staticmethod
    def of(graph: Graph) -> "Fusion":
        """An operator whose floats are needed as well is not worked out twice."""
        statics = Statics(graph)
        first = Fusion(graph, statics)
        kept = first.fused & {node.outputs[0] for node in first.result.nodes}
        return Fusion(graph, statics, kept) if kept else first

    def __init__(self, graph: Graph, statics: Statics, unfused: Collection[str] = ()) -> None:
        self.graph, self.statics, self.unfused = graph, statics, unfused
        self.nodes: list[Node] = []
        self.constants = dict(graph.constants)
        self.names = {*graph.inputs, *graph.constants, *(name for node in graph.nodes for name in node.outputs)}
        self.types = {name: each.dtype for name, each in graph.inputs.items()}
        self.makers: dict[str, Node] = {}
        self.held: dict[str, Held] = {}
        self.risen: dict[str, dict[tuple[Any, ...], str | None]] = {}
        # The results of the float operators that have an integer form.
        self.fused: set[str] = set()
        # The floats of each bias whose scale is not that of the products, by the result that it is added to.
        self.rescaled_biases: dict[str, Array] = {}
        for node in graph.nodes:
            is_plain = bool(node.outputs) and not node.domain and node.opset >= FIRST_OPSET and not objections(node)
            if is_plain and node.op_type == "Split" and (whole := self._bytes(node.inputs[0])):
                self._split(node, whole)
            else:
                self.nodes.append(self._visit(node) if is_plain and not any(node.outputs[1:]) else node)
        self.result = replace(graph, nodes=tuple(self._measuring_integers()), constants=self.constants).pruned()

    def _visit(self, node: Node) -> Node:
        """What takes the node's place."""
        output = node.outputs[0]
        if node.op_type == "QuantizeLinear" and (scaling := self._scaling(node, self._quantised_type(node))):
            self.types[output] = scaling.zero.dtype
            is_varying = node.inputs[0] in self.makers or node.inputs[0] in self.graph.inputs
            if scaling.axis is None and is_varying and (same := self._rise(node.inputs[0], scaling, node)):
                return replace(node, op_type="Identity", inputs=(same,), attributes={})
        elif node.op_type == "DequantizeLinear":
            source = node.inputs[0]
            array = self.statics.get(source)
            if scaling := self._scaling(node, self.types.get(source) if array is None else array.dtype):
                self.held[output] = Held(source if array is None else self._constant(array), scaling)
        elif held := self._sink(node):
            node = self._dequantiser(node, output, held)
        self.makers[output] = node
        return node

    def _measuring_integers(self) -> list[Node]:
        """The nodes, with each Shape on the integers if they come before it, so that it keeps no floats alive."""
        twins = {name: twin for name, forms in self.risen.items() for twin in forms.values() if twin}
        twins |= {name: held.name for name, held in self.held.items()}
        made, nodes = {*self.graph.inputs, *self.constants}, []
        for node in self.nodes:
            is_movable = node.operator == "Shape" and len(node.inputs) == 1 and twins.get(node.inputs[0]) in made
            nodes.append(replace(node, inputs=(twins[node.inputs[0]],)) if is_movable else node)
            made.update(node.outputs)
        return nodes

    # ---- Reading parameters ----

    def _quantised_type(self, node: Node) -> ElementType:
        return numpy_type(code) if (code := node.attributes.get("output_dtype")) else U8

    def _scaling(self, node: Node, usual: ElementType | None) -> Scaling | None:
        """`usual` is the type of the integers, where there is no zero point to tell."""
        _, scale_name, zero_name = (*node.inputs, "")[:3]
        scale, attributes = self.statics.get(scale_name), node.attributes
        zero = self.statics.get(zero_name) if zero_name else None if usual is None else np.zeros((), usual)
        code = attributes.get("precision" if node.op_type == "QuantizeLinear" else "output_dtype")
        if scale is None or zero is None or attributes.get("block_size") or (code and numpy_type(code) != F32):
            return None
        is_regular = scale.dtype == F32 and scale.ndim <= 1 and zero.size in (1, scale.size)
        if not (is_regular and zero.dtype in (*BYTES, I32) and ((scale >= LEAST_SCALE) & (scale <= MOST_SCALE)).all()):
            return None
        if scale.size == 1:
            return Scaling(scale.reshape(()), zero.reshape(()))
        return Scaling(scale, np.broadcast_to(zero.ravel(), scale.shape), attributes.get("axis", 1))

    def _bytes(self, name: str, channel_axis: int | None = None) -> Held | None:
        """With one scale, or if they are constant, with one for each index of `channel_axis`."""
        held = self.held.get(name)
        if held is None or held.scaling.zero.dtype not in BYTES:
            return None
        if (axis := held.scaling.axis) is None:
            return held
        rank = self.constants[held.name].ndim if held.name in self.constants else 0
        fits = channel_axis is not None and rank > 1 and axis in (channel_axis % rank, channel_axis % rank - rank)
        return held if fits else None

    def _numbers(self, node: Node, defaults: Mapping[str, float], start: int = 1) -> Array | None:
        """Optional scalar inputs, if they are known. Before opset 11 they are the attributes that `defaults` names."""
        names = (*node.inputs[start:], *[""] * len(defaults))
        arrays = [
            self.statics.get(name) if name else np.array(node.attributes.get(attribute, usual))
            for name, (attribute, usual) in zip(names, defaults.items(), strict=False)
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

    def _parameters(self, scaling: Scaling) -> tuple[str, str]:
        return self._constant(scaling.scale), self._constant(scaling.zero)

    def _operands(self, held: Held) -> tuple[str, ...]:
        return held.name, *self._parameters(held.scaling)

    def _emit(self, like: Node, *inputs: str, **changes: Any) -> str:
        """It has the name and the place of the node that it stands for."""
        name = self._fresh(f"{like.outputs[0]}_quantised")
        if "op_type" in changes:
            changes["opset"] = REWRITTEN_OPSET
        self.nodes.append(replace(like, inputs=inputs, outputs=(name,), **changes))
        return name

    def _dequantiser(self, like: Node, output: str, held: Held) -> Node:
        self.held[output], axis = held, held.scaling.axis
        inputs, attributes = self._operands(held), {} if axis is None else {"axis": axis}
        return Node("DequantizeLinear", inputs, (output,), attributes, like.name, like.number, opset=REWRITTEN_OPSET)

    def _moved(self, node: Node, source: str, scaling: Scaling) -> str | None:
        """A mover, a Pad, a Relu or a Clip, on the integers."""
        if _is_mover(node):
            return self._emit(node, source, *node.inputs[1:])
        if node.op_type == "Pad":
            if (value := self._numbers(node, {"value": 0}, start=2)) is None:
                return None
            pads = self._constant(np.array(node.attributes["pads"], I64)) if node.opset < 11 else node.inputs[1]
            inputs = source, pads, self._constant(scaling.nearest(value[0])), *node.inputs[3:]
            mode = node.attributes.get("mode", "constant")
            return self._emit(node, *inputs, attributes={"mode": mode}, opset=max(node.opset, 11))
        if (ends := self._numbers(node, {"min": 0 if node.op_type == "Relu" else -np.inf, "max": np.inf})) is None:
            return None
        limits = carrier(scaling.zero.dtype).range
        bounds = [
            self._constant(np.asarray(end)) * (int(end) != limit)
            for end, limit in zip(scaling.nearest(ends), limits, strict=True)
        ]
        return self._emit(node, source, *bounds, op_type="Clip", attributes={}) if any(bounds) else source

    # ---- DequantizeLinear sinks ----

    def _sink(self, node: Node) -> Held | None:
        source = self.held.get(node.inputs[0]) if node.inputs else None
        if source is None or source.scaling.zero.dtype not in BYTES:
            return None
        scaling = source.scaling
        if scaling.axis is not None:
            if node.op_type != "Transpose" or (weights := self.constants.get(source.name)) is None:
                return None
            order = list(node.attributes.get("perm") or range(weights.ndim)[::-1])
            if sorted(order) != list(range(weights.ndim)) or not -weights.ndim <= scaling.axis < weights.ndim:
                return None
            axis = order.index(scaling.axis % weights.ndim)
            return Held(self._constant(weights.transpose(order)), scaling._replace(axis=axis))
        if node.op_type == "Concat":
            parts = [held.name for held in map(self.held.get, node.inputs) if held and held.scaling.key == scaling.key]
            return Held(self._emit(node, *parts), scaling) if len(parts) == len(node.inputs) else None
        fill = self._numbers(node, {"value": 0}, start=2) if node.op_type == "Pad" else None
        if node.op_type in ("ReduceMax", "ReduceMin"):
            return Held(self._emit(node, source.name, *node.inputs[1:], domain=OWN), scaling)
        if _is_mover(node) or node.op_type == "Relu" or (fill is not None and not fill.any()):
            moved = self._moved(node, source.name, scaling)
            return Held(moved, scaling) if moved else None
        return None

    def _split(self, node: Node, whole: Held) -> None:
        parts = tuple(name and self._fresh(f"{name}_quantised") for name in node.outputs)
        self.nodes.append(replace(node, inputs=(whole.name, *node.inputs[1:]), outputs=parts))
        for output, part in zip(node.outputs, parts, strict=True):
            if output:
                self.makers[output] = self._dequantiser(node, output, Held(part, whole.scaling))
                self.nodes.append(self.makers[output])

    # ---- QuantizeLinear rises ----

    def _rise(self, name: str, scaling: Scaling, quantiser: Node) -> str | None:
        """A tensor that is this one quantised, and that no floats lead to but the graph's inputs and constants."""
        forms = self.risen.setdefault(name, {})
        if scaling.key not in forms:
            forms[scaling.key] = self._integer_form(name, scaling, quantiser) if scaling.zero.dtype in BYTES else None
        return forms[scaling.key]

    def _integer_form(self, name: str, scaling: Scaling, quantiser: Node) -> str | None:
        node = self.makers.get(name)
        if node is None:
            if name not in self.graph.inputs and name not in self.graph.constants:
                return None
            return self._emit(quantiser, name, *self._parameters(scaling), attributes={})
        if held := self._bytes(name):
            if held.scaling.key == scaling.key:
                return held.name
            # Of one tensor, it only changes the scale.
            operands = *self._parameters(scaling), *self._operands(held)
            return self._emit(node, *operands, op_type="QLinearConcat", domain=MICROSOFT, attributes={"axis": 0})
        if node.op_type == "Concat":
            parts = [part for each in node.inputs if (part := self._rise(each, scaling, quantiser))]
            return self._emit(node, *parts) if len(parts) == len(node.inputs) else None
        if _is_mover(node) or node.op_type in ("Pad", "Relu", "Clip"):
            source = self._rise(node.inputs[0], scaling, quantiser)
            return self._moved(node, source, scaling) if source else None
        if node.op_type not in (*PRODUCTS, *QLINEAR) or name in self.unfused:
            return None
        result = self._qlinear(node, scaling) or self._product(node, scaling)
        if result:
            self.fused.add(name)
        return result

    def _qlinear(self, node: Node, scaling: Scaling) -> str | None:
        attributes = dict(node.attributes)
        if node.op_type not in QLINEAR or any(step != 1 for step in attributes.pop("dilations", ())):
            return None
        count, domain = QLINEAR[node.op_type]
        held = map(self._bytes, node.inputs[:count])
        sides = [each for each in held if each and each.scaling.zero.dtype == scaling.zero.dtype]
        if len(sides) < count:
            return None
        inputs = *(name for side in sides for name in self._operands(side)), *self._parameters(scaling)
        changes = {"op_type": f"QLinear{node.op_type}", "domain": domain, "attributes": attributes}
        return self._emit(node, *inputs, *node.inputs[count:], **changes)

    def _product(self, node: Node, scaling: Scaling) -> str | None:
        result = node.outputs[0]
        if node.op_type == "Add":
            # Exporters write a dense layer as a MatMul and the addition of a constant.
            factor, bias_name = sorted(node.inputs, key=self.statics.__contains__)
            if (matmul := self.makers.get(factor)) is None or matmul.op_type != "MatMul" or factor in self.unfused:
                return None
            if (addend := self.statics.get(bias_name)) is None or addend.ndim > 1:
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
        bias = self._bias(bias_name, x.scaling.scale * w.scaling.scale, result) if bias_name else ""
        if bias is None:
            return None
        factors, last = (*self._operands(x), *self._operands(w)), self._parameters(scaling)
        if node.op_type == "Gemm":
            return self._emit(node, *factors, bias, *last, op_type="QGemm", domain=MICROSOFT, attributes=attributes)
        return self._emit(node, *factors, *last, *[bias] * bool(bias), op_type=f"QLinear{node.op_type}")

    def _bias(self, name: str, unit: Array, result: str) -> str | None:
        """In i32, counted in the units of the products. Floats and integers of another scale are rounded to those."""
        held = self.held.get(name)
        if held and (whole := self.constants.get(held.name)) is not None and whole.dtype == I32:
            scale, zero, _ = held.scaling
            is_alike = (whole.ndim == 1 or scale.size == 1) and (
                scale.size == unit.size or 1 in (scale.size, unit.size)
            )
            if is_alike and not zero.any() and np.allclose(scale, unit, rtol=BIAS_TOLERANCE, atol=0):
                return held.name
        floats = self.statics.get(name)
        if floats is None or floats.dtype != F32 or (unit.size > 1 and floats.shape[-1:] not in ((), (1,), unit.shape)):
            return None
        with np.errstate(all="ignore"):
            rounded = np.asarray(np.rint(floats / unit))
        # The floats would not wrap, so there must be room for the products.
        if not (abs(rounded) <= 2**30).all():
            return None
        if held:
            self.rescaled_biases[result] = floats
        return self._constant(rounded.astype(I32))
