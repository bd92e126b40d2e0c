"""An ONNX model as a Program."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from accy.onnx.graph import Graph
from accy.onnx.reading import read_graph
from accy.onnx.translation import translate
from accy.programs import Program
from accy.support.diagnostics import Source
from accy.support.dtypes import Array


class Model(Program):
    def __init__(self, graph: Graph, dims: Mapping[str, int], given: Mapping[str, Array]) -> None:
        self.graph, self.dims, self.given = graph, dims, given
        shapes = {
            name: given[name].shape if name in given else tuple(dims.get(size, size) for size in each.shape)
            for name, each in graph.inputs.items()
        }
        super().__init__(Source(str(graph.path), ""), translate(graph, shapes, given).module, graph.data_files)

    def with_outputs(self, names: Iterable[str]) -> "Model":
        """With those of the graph's tensors as further outputs."""
        return Model(self.graph.with_outputs(names), self.dims, self.given)


def load(path: Path, dims: Mapping[str, int], inputs: Mapping[str, Array]) -> Model:
    return Model(read_graph(path), dims, inputs)
