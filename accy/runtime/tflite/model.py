"""A TFLite model as a Program."""

from collections.abc import Mapping
from pathlib import Path

from accy.frontends.graphs.translation import Translated
from accy.frontends.tflite.reading import read_graph
from accy.frontends.tflite.translation import translate
from accy.runtime.models import Model
from accy.runtime.stages.artifact import Inputs


class TfliteModel(Model):
    def _translate(self) -> Translated:
        return translate(self.graph, self.shapes, self.given)


def load(path: Path, dims: Mapping[str, int], inputs: Inputs) -> TfliteModel:
    return TfliteModel.of_graph(read_graph(path), dims, inputs)
