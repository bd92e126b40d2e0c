"""A TFLite model as a Program."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from accy.frontends.graphs.translation import Translated
from accy.frontends.tflite.reading import read_graph
from accy.frontends.tflite.translation import translate
from accy.runtime.checking.checker import Checker
from accy.runtime.checking.verdict import Comparison
from accy.runtime.models import Model
from accy.runtime.peers import Arrays, Runner
from accy.runtime.stages.artifact import Inputs
from accy.runtime.tflite.comparison import compare


class TfliteModel(Model):
    def _translate(self) -> Translated:
        return translate(self.graph, self.shapes, self.given)

    def _compared_with_peers(self, checker: Checker, outputs: Arrays, run: Runner) -> Iterable[Comparison]:
        return filter(None, [compare(self, {**self.given, **checker.inputs}, outputs, run)])


def load(path: Path, dims: Mapping[str, int], inputs: Inputs) -> TfliteModel:
    return TfliteModel.of_graph(read_graph(path), dims, inputs)
