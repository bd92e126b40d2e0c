"""Runs a model in onnxruntime, set up so that it uses its integer kernels and they give the same bits on any CPU."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from accy.dialects import tiny
from accy.dialects.tiny.interpreter import evaluate
from accy.dialects.tiny.quantised import fma
from accy.frontends.graphs.graph import Graph
from accy.frontends.graphs.translation import RescaledBias
from accy.frontends.onnx.registry import MICROSOFT
from accy.frontends.onnx.translation import translate
from accy.runtime.onnx.unsigned_products import make_unsigned
from accy.runtime.peers import Unavailable
from accy.support.dtypes import Array

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

SETTINGS = {
    # Otherwise int8 QDQ is converted to uint8 where it can be, and left in floats where it cannot.
    "session.qdqisint8allowed": "1",
    # Otherwise two Q-DQ pairs in a row become one with a new scale.
    "session.disable_double_qdq_remover": "1",
    # Otherwise a product with dequantised weights may quantise its float operand.
    "session.qdq_matmulnbits_accuracy_level": "1",
}
FATAL = 4
# onnxruntime computes these operators in floats, with roundings of its own.
IN_FLOATS = ("QLinearAveragePool", "QLinearSigmoid", "QLinearSoftmax")
# Shapes, axes and pads have at most this many elements.
MAX_SHAPE_ELEMENTS = 64
# The prefix of each tensor that this module adds to a model.
PREFIX = "accy:"


class Answer(NamedTuple):
    outputs: dict[str, Array]
    # The tensors that onnxruntime rounded to integers from floats that it computed itself.
    rounded: set[str]


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise Unavailable("onnxruntime is not installed", notes=["pip install onnxruntime"]) from None
    except Exception as error:  # onnxruntime's C++ raises many types.
        raise Unavailable(f"onnxruntime cannot run this model: {' '.join(str(error).split())}") from None


class Runtime:
    def __init__(self, graph: Graph, rescaled_biases: Mapping[str, RescaledBias]) -> None:
        self.graph = graph
        with _reported():
            self.model = onnx.load(graph.path, load_external_data=False)
            self._embed_shapes()
            self._respect_bias_scales(rescaled_biases)
            make_unsigned(self.model.graph, self._types)

    @property
    def tensors(self) -> set[str]:
        return {name for node in self.model.graph.node for name in node.output}

    def run(self, inputs: Mapping[str, Array], extra: Sequence[str] = ()) -> dict[str, Array]:
        """Runs the model, and returns its outputs and the `extra` tensors."""
        with _reported():
            return _run(self._exposing(extra), inputs, self.graph.path.parent)

    def run_by_layer(self, inputs: Mapping[str, Array], given: Mapping[str, Array]) -> Answer:
        """Computes each `given` tensor on its own: every node that reads one of them gets the given value instead."""
        model = self._exposing(list(given))
        for node in model.graph.node:
            node.input[:] = [PREFIX + name if name in given else name for name in node.input]
        feeds = {PREFIX + name: array for name, array in given.items()}
        model.graph.input.extend(_declared(*each) for each in feeds.items())
        with _reported(), tempfile.TemporaryDirectory() as folder:
            outputs = _run(model, {**inputs, **feeds}, self.graph.path.parent, kept := Path(folder, "optimised.onnx"))
            return Answer(outputs, _rounded(onnx.load(kept, load_external_data=False)))

    def _types(self, names: Sequence[str]) -> dict[str, str]:
        session = _session(self._exposing(names), self.graph.path.parent, optimises=False)
        return {each.name: each.type for each in session.get_outputs()}

    def _exposing(self, names: Sequence[str]) -> ModelProto:
        model = ModelProto()
        model.CopyFrom(self.model)
        present = {each.name for each in model.graph.output}
        model.graph.output.extend(ValueInfoProto(name=name) for name in names if name not in present)
        return model

    def _embed_shapes(self) -> None:
        """Embeds small external tensors in the model, since onnxruntime infers shapes before it reads external data."""
        for tensor in self.model.graph.initializer:
            array = self.graph.constants.get(tensor.name)
            if tensor.data_location == tensor.EXTERNAL and array is not None and array.size <= MAX_SHAPE_ELEMENTS:
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def _respect_bias_scales(self, biases: Mapping[str, RescaledBias]) -> None:
        """Passes rescaled biases as floats, which onnxruntime rounds as we do. It may ignore an int32 bias's scale.

        It would overflow an oversized one, which is therefore computed at run time, so that its layer stays in floats.
        """
        graph, names = self.model.graph, {bias.name for bias in biases.values()}
        floats = evaluate(translate(replace(self.graph, inputs={}, outputs=(*names,)), {}, {}).module, {})
        for position, node in reversed(list(enumerate(graph.node))):
            if node.output and (bias := biases.get(node.output[0])):
                added, array = f"{PREFIX}{node.output[0]}:bias", floats[bias.name]
                node.input[:] = [added if name == bias.name else name for name in node.input]
                graph.initializer.append(
                    numpy_helper.from_array(array, stored := added + ":default" * bias.is_oversized)
                )
                if bias.is_oversized:
                    graph.input.append(_declared(stored, array))
                    graph.node.insert(position, helper.make_node("Sum", [stored], [added]))


def _declared(name: str, array: Array) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _session(
    model: ModelProto, folder: Path, optimised: Path | None = None, *, optimises: bool = True
) -> "InferenceSession":
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    # The highest optimisation level only changes layouts, but it renames tensors as it does so.
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if optimises else levels.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = FATAL, 1
    options.optimized_model_filepath = str(optimised or "")
    for setting in (SETTINGS | {"session.model_external_initializers_file_folder_path": str(folder)}).items():
        options.add_session_config_entry(*setting)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _run(
    model: ModelProto, inputs: Mapping[str, Array], folder: Path, optimised: Path | None = None
) -> dict[str, Array]:
    session = _session(model, folder, optimised)
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    feeds = {
        name: np.asarray(array, helper.tensor_dtype_to_np_dtype(types[name]), order="C")
        for name, array in inputs.items()
        if name in types
    }
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))


def _rounded(optimised: ModelProto) -> set[str]:
    inputs, found = {each.name for each in optimised.graph.input}, set[str]()
    for node in optimised.graph.node:
        rounds = node.op_type in IN_FLOATS or (node.op_type == "QuantizeLinear" and node.input[0] not in inputs)
        if rounds or not found.isdisjoint(node.input) or (node.op_type == "QLinearAdd" and not _adds_with_fma()):
            found.update(node.output)
    return found


@cache
def _adds_with_fma() -> bool:
    """Whether QLinearAdd has the arithmetic here that it has with AVX2. These scales make many sums near ties."""
    scales, zeros = np.array([0.03, 0.07, 0.02], np.float32), np.array([3, -5, 7], np.int8)
    a, b = np.meshgrid(*[np.arange(-128, 128).astype(np.int8)] * 2)
    operands = a, scales[0], zeros[0], b, scales[1], zeros[1], scales[2], zeros[2]
    feeds = {f"x{number}": np.asarray(each) for number, each in enumerate(operands)}
    node = helper.make_node("QLinearAdd", list(feeds), ["y"], domain=MICROSOFT)
    graph = helper.make_graph([node], "add", [_declared(*each) for each in feeds.items()], [_declared("y", a)])
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(MICROSOFT, 1)]
    theirs = _run(helper.make_model(graph, opset_imports=opsets, ir_version=7), feeds, Path())["y"]
    left, right, constant = tiny.RequantAddParams.of(scales.tolist(), zeros.tolist()).coefficients
    return np.array_equal(theirs, np.clip(np.rint(fma(a, left, fma(b, right, constant))), -128, 127))
