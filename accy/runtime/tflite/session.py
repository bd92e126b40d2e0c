"""Has LiteRT run a model, whole and with each layer on operands that it is given."""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from copy import copy
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from accy.frontends.tflite.flatbuffer import IDENTIFIER
from accy.frontends.tflite.graph import Operator
from accy.frontends.tflite.reading import TfliteGraph
from accy.frontends.tflite.registry import BUILTINS
from accy.runtime.peers import Arrays, Unavailable
from accy.support.dtypes import Array

# A flatbuffer, and the values of its inputs.
Job = tuple[bytes, list[Array]]


def run_whole_and_by_layer(graph: TfliteGraph, inputs: Arrays, layers: Arrays) -> tuple[Arrays, Arrays]:
    """LiteRT's outputs, and its value for each of `layers` when the operators that read one get the given value."""
    whole, by_layer = interpret([_Variant(graph).job(inputs, {}), _Variant(graph).job(inputs, layers)])
    return dict(zip(graph.outputs, whole, strict=True)), dict(zip(layers, by_layer, strict=True))


def interpret(jobs: Sequence[Job]) -> list[list[Array]]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("interpreter.py"))]
    done = subprocess.run(command, input=pickle.dumps(jobs), capture_output=True)
    if done.returncode:
        last_lines = done.stderr.decode(errors="replace").strip().splitlines()[-1:] if done.returncode > 0 else []
        raise Unavailable(f"LiteRT cannot run this model: {''.join(last_lines) or 'its reference kernels abort'}")
    results: list[list[Array]] = pickle.loads(done.stdout)
    return results


class _Variant:
    """A copy of a model's first subgraph that can be edited, without the operators that lead to no output."""

    def __init__(self, graph: TfliteGraph) -> None:
        self.graph, self.model, self.subgraph = graph, copy(graph.model), copy(graph.model.subgraphs[0])
        self.model.subgraphs, self.model.buffers = [self.subgraph], [*self.model.buffers] or [schema.BufferT()]
        self.model.signatureDefs, self.subgraph.tensors = None, [*self.subgraph.tensors]
        self.nodes = [node for node in graph.pruned().nodes if isinstance(node, Operator)]
        self.subgraph.operators = [copy(self.subgraph.operators[node.number - 1]) for node in self.nodes]

    def job(self, inputs: Arrays, layers: Arrays) -> Job:
        """The model for these inputs. If `layers` are given, they are its outputs, and further inputs."""
        indices, fed = self.graph.indices, {name: inputs[name] for name in self.graph.inputs} | dict(layers)
        sources = {indices[name]: self._add_like(indices[name], array) for name, array in fed.items()}
        for node, operator in zip(self.nodes, self.subgraph.operators, strict=True):
            operator.inputs = [sources.get(index, index) for index in operator.inputs]
            self._dequantise_weights(node, operator)
        self.subgraph.inputs = [*sources.values()]
        # An output that is an input is read from the tensor that is fed.
        self.subgraph.outputs = [
            sources[indices[name]] if name in self.graph.inputs else indices[name]
            for name in layers or self.graph.outputs
        ]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output()), [*fed.values()]

    def _add_like(self, index: int, array: Array) -> int:
        """Adds a tensor with the type of the one at `index` and the shape of `array`, and returns its index."""
        tensor = copy(self.subgraph.tensors[index])
        tensor.shape, tensor.shapeSignature, tensor.buffer = list(array.shape), None, 0
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def _dequantise_weights(self, node: Operator, operator: schema.OperatorT) -> None:
        """Gives a product of floats and quantised weights float weights, or LiteRT would quantise its input too."""
        if not (positions := BUILTINS[node.op_type].product):
            return
        x, weights = node.input_types[positions.input], node.input_types[positions.weights]
        integers = self.graph.constants.get(node.inputs[positions.weights])
        if x is None or x.quantisation or integers is None or not (weights and weights.quantisation):
            return
        scales, zeros, axis = weights.quantisation
        shape = [-1 if each == axis * (scales.size > 1) else 1 for each in range(integers.ndim)]
        floats = (integers.astype(np.float32) - zeros.reshape(shape)) * scales.reshape(shape)
        operator.inputs[positions.weights] = self._add_like(operator.inputs[positions.weights], floats)
        tensor = self.subgraph.tensors[-1]
        tensor.type, tensor.quantization, tensor.buffer = schema.TensorType.FLOAT32, None, len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=floats.ravel().view(np.uint8)))
