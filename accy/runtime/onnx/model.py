"""An ONNX model as a Program."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from accy.frontends.graphs.translation import Translated
from accy.frontends.onnx.reading import read_graph
from accy.frontends.onnx.translation import translate
from accy.runtime.checking.checker import Checker
from accy.runtime.checking.verdict import Comparison
from accy.runtime.models import Model
from accy.runtime.onnx.comparison import compare
from accy.runtime.peers import Arrays, Runner
from accy.runtime.stages.artifact import Inputs


class OnnxModel(Model):
    def _translate(self) -> Translated:
        return translate(self.graph, self.shapes, self.given)

    def _compared_with_peers(self, checker: Checker, outputs: Arrays, run: Runner) -> Iterable[Comparison]:
        return filter(None, [compare(self, checker, outputs, run)])


def load(path: Path, dims: Mapping[str, int], inputs: Inputs) -> OnnxModel:
    return OnnxModel.of_graph(read_graph(path), dims, inputs)
