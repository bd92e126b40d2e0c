"""Reads the first subgraph of a TFLite model into a Graph."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from accy.frontends.graphs.graph import Graph, InputType
from accy.frontends.graphs.tensors import BOOL, BYTES, F16, F32, I8, I32, I64, U8
from accy.frontends.tflite.flatbuffer import damaged, names_of, read_model
from accy.frontends.tflite.graph import Operator, Quantisation, TensorType
from accy.support.dtypes import Array

OPERATOR_NAMES, TYPE_NAMES = names_of(schema.BuiltinOperator), names_of(schema.TensorType)
# Only constants can be INT4, and they are unpacked.
DTYPES = {"FLOAT32": F32, "FLOAT16": F16, "INT8": I8, "UINT8": U8, "INT32": I32, "INT64": I64, "BOOL": BOOL, "INT4": I8}
# The tensor index of an optional input that is left out.
ABSENT = -1
# NumPy's limit.
MAX_RANK = 32


@dataclass(frozen=True)
class TfliteGraph(Graph):
    # The file's model, which LiteRT runs for a check, and the index in it of each tensor.
    model: schema.ModelT = None
    indices: dict[str, int] = field(default_factory=dict)


def read_graph(path: Path) -> TfliteGraph:
    return _Reader(read_model(path), path).graph()


class _Reader:
    def __init__(self, model: schema.ModelT, path: Path) -> None:
        self.model, self.path, self.subgraph = model, path, model.subgraphs[0]
        self.tensors = self.subgraph.tensors
        self._check_indices()
        self.names = self._tensor_names()

    def graph(self) -> TfliteGraph:
        inputs, constants, default_sizes = {}, {}, dict[str, int]()
        for index in self.subgraph.inputs:
            if not self._obstacle(index):
                name, tensor = self.names[index], self.tensors[index]
                # A converter writes -1 in the signature for an open size, and 1 in the shape.
                opened = [axis for axis, size in enumerate(tensor.shapeSignature[: len(tensor.shape)]) if size < 0]
                default_sizes |= {f"{name}[{axis}]": tensor.shape[axis] for axis in opened}
                shape = tuple(f"{name}[{axis}]" if axis in opened else size for axis, size in enumerate(tensor.shape))
                inputs[name] = InputType(self._type(index).dtype, shape)
        produced = {index for operator in self.subgraph.operators for index in operator.outputs}
        for index, name in enumerate(self.names):
            if name not in inputs and index not in produced and (array := self._constant(index)) is not None:
                constants[name] = array
        outputs = tuple(dict.fromkeys(self.names[index] for index in self.subgraph.outputs))
        return TfliteGraph(
            *(self.path, inputs, constants, tuple(self._operators()), outputs),
            default_sizes=default_sizes,
            model=self.model,
            indices={name: index for index, name in enumerate(self.names)},
        )

    def _check_indices(self) -> None:
        operators, written = self.subgraph.operators, set(self.subgraph.inputs)
        read = [index for operator in operators for index in operator.inputs if index != ABSENT]
        results = [index for operator in operators for index in operator.outputs]
        for indices, table, noun in (
            ([*self.subgraph.inputs, *self.subgraph.outputs, *read, *results], self.tensors, "tensor"),
            ([operator.opcodeIndex for operator in operators], self.model.operatorCodes, "operator code"),
            ([tensor.buffer for tensor in self.tensors if tensor.buffer], self.model.buffers, "buffer"),
        ):
            if strays := [index for index in indices if not 0 <= index < len(table)]:
                raise damaged(self.path, f"it refers to {noun} {strays[0]}, and has {len(table)}")
        if not self.subgraph.outputs:
            raise damaged(self.path, "it has no outputs")
        if len(written.union(results)) < len(written) + len(results):
            raise damaged(self.path, "it has a tensor that is written twice")
        for index, tensor in enumerate(self.tensors):
            if min(tensor.shape, default=0) < 0 or len(tensor.shape) > MAX_RANK:
                raise damaged(self.path, f"tensor {index} has the shape {tensor.shape[:MAX_RANK]}")

    # ---- Names ----

    def _tensor_names(self) -> list[str]:
        """A distinct name for each tensor. An input or an output has its name in the subgraph's signature, if any."""
        names = [_text(tensor.name) or f"tensor{index}" for index, tensor in enumerate(self.tensors)]
        ports = dict.fromkeys((*self.subgraph.inputs, *self.subgraph.outputs))
        signature = next((each for each in self.model.signatureDefs if each.subgraphIndex == 0), None)
        for entry in (*signature.outputs, *signature.inputs) if signature else ():
            if entry.tensorIndex in ports and entry.name:
                names[entry.tensorIndex] = _text(entry.name)
        # Inputs and outputs come first, so that they keep their names.
        order = [*ports, *(index for index in range(len(names)) if index not in ports)]
        distinct = dict(zip(order, _distinct(names[index] for index in order), strict=True))
        return [distinct[index] for index in range(len(names))]

    def _layer_name(self, operator: schema.OperatorT) -> str:
        """A converter names a result after the operations that it has fused, the last first, with `;` between."""
        if not operator.outputs:
            return "unnamed"
        index = operator.outputs[0]
        # An output's tensor has a name such as `StatefulPartitionedCall:0`, and the user knows it by the signature's.
        name = self.names[index] if index in self.subgraph.outputs else _text(self.tensors[index].name)
        return name.split(";")[0] or self.names[index]

    # ---- Operators ----

    def _operators(self) -> Iterator[Operator]:
        operators = self.subgraph.operators
        names = _distinct(map(self._layer_name, operators))
        for number, (operator, name) in enumerate(zip(operators, names, strict=True), 1):
            used = dict.fromkeys(index for index in (*operator.inputs, *operator.outputs) if index != ABSENT)
            obstacles = [
                f"has the tensor {self.names[each]!r}, {why}" for each in used if (why := self._obstacle(each))
            ]
            yield Operator(
                self._operator_name(self.model.operatorCodes[operator.opcodeIndex]),
                tuple("" if index == ABSENT else self.names[index] for index in operator.inputs),
                tuple(self.names[index] for index in operator.outputs),
                _options(operator.builtinOptions),
                name,
                number,
                input_types=tuple(None if index == ABSENT else self._type(index) for index in operator.inputs),
                output_types=tuple(map(self._type, operator.outputs)),
                obstacles=tuple(obstacles[:1]),
            )

    @staticmethod
    def _operator_name(code: schema.OperatorCodeT) -> str:
        # Old files have only the deprecated field, of one byte, and new ones cap it at 127.
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        if number == schema.BuiltinOperator.CUSTOM:
            return f"CUSTOM {_text(code.customCode)}"
        return OPERATOR_NAMES.get(number, f"builtin operator {number}")

    # ---- Tensors ----

    def _obstacle(self, index: int) -> str | None:
        tensor = self.tensors[index]
        type_name = TYPE_NAMES.get(tensor.type, str(tensor.type))
        if type_name not in DTYPES or (type_name == "INT4" and self._data(index) is None):
            return f"whose type {type_name} is not supported"
        for is_so, description in (
            (tensor.isVariable, "a variable"),
            (tensor.sparsity, "a sparse tensor"),
            (tensor.externalBuffer, "a constant in another file"),
            (tensor.quantization and tensor.quantization.detailsType, "quantised in blocks or in a custom way"),
        ):
            if is_so:
                return f"which is {description}, and that is not supported"
        return None

    def _type(self, index: int) -> TensorType:
        tensor = self.tensors[index]
        dtype, given = DTYPES.get(TYPE_NAMES.get(tensor.type, "")), tensor.quantization
        if dtype not in BYTES or not given or given.scale is None or not len(given.scale):
            return TensorType(F32 if dtype is None else dtype)
        scales, axis, limits = given.scale, given.quantizedDimension, np.iinfo(dtype)
        zeros = np.zeros(1, I64) if given.zeroPoint is None or not len(given.zeroPoint) else given.zeroPoint
        fits_axis = len(scales) == 1 or (axis >= 0 and tensor.shape[axis : axis + 1] == [len(scales)])
        are_in_range = (np.isfinite(scales) & (scales >= 0)).all() and limits.min <= min(zeros) <= max(
            zeros
        ) <= limits.max
        if not (fits_axis and are_in_range and len(zeros) in (1, len(scales))):
            raise damaged(self.path, f"the scales or zero points of {self.names[index]!r} do not fit that tensor")
        return TensorType(dtype, Quantisation(scales.astype(F32), zeros.astype(dtype), axis))

    def _data(self, index: int) -> Array | None:
        # Buffer 0 is always empty.
        buffer = self.tensors[index].buffer
        data: Array | None = self.model.buffers[buffer].data if buffer else None
        return data if data is not None and data.size else None

    def _constant(self, index: int) -> Array | None:
        tensor = self.tensors[index]
        if self._obstacle(index):
            # The operators that read it are refused.
            return np.empty(0, F32)
        dtype, count, data = self._type(index).dtype, math.prod(tensor.shape), self._data(index)
        if data is None and (count or math.prod(filter(None, tensor.shape)) > 1 << 40):
            return None
        if data is None:
            return np.empty(tensor.shape, dtype)
        is_packed = tensor.type == schema.TensorType.INT4
        if data.size != (needed := (count + 1) // 2 if is_packed else count * dtype.itemsize):
            raise damaged(self.path, f"the constant {self.names[index]!r} has {data.size} bytes, and needs {needed}")
        if is_packed:
            # The low nibble comes first.
            data = np.stack([(data << 4).view(I8) >> 4, data.view(I8) >> 4], 1).ravel()[:count]
        return (data != 0 if dtype == BOOL else data.copy().view(dtype)).reshape(tensor.shape)


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """The names, with `#2`, `#3` and so on after one that has come before."""
    counts: dict[str, int] = {}
    for name in names:
        distinct = name
        while distinct in counts:
            counts[name] += 1
            distinct = f"{name}#{counts[name]}"
        counts[distinct] = 1
        yield distinct


def _options(table: object) -> dict[str, object]:
    """The builtin options that differ from their defaults, under their names in the schema."""
    if table is None:
        return {}
    defaults = vars(type(table)())
    options = {
        name: tuple(each.tolist()) if isinstance(each, np.ndarray) else each for name, each in vars(table).items()
    }
    return {re.sub("[A-Z]", r"_\g<0>", name).lower(): each for name, each in options.items() if each != defaults[name]}
