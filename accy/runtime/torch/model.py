"""A PyTorch module or exported program as a Program."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from xdsl.rewriter import Rewriter

from accy.dialects import tiny
from accy.frontends.graphs.translation import Translated
from accy.frontends.onnx.translation import translate
from accy.frontends.torch.graph import ModuleGraph
from accy.frontends.torch.reading import read
from accy.runtime.models import Model
from accy.runtime.programs import Program
from accy.support.callers import PYTHON
from accy.support.diagnostics import Error, Source


class TorchModel(Model):
    graph: ModuleGraph

    def _translate(self) -> Translated:
        self.source = PYTHON
        self._check_sizes()
        with PYTHON.quoted_in_errors():
            translated = translate(self.graph, self.shapes, self.given)
        for op in list(translated.module.ops):
            if isinstance(op, tiny.Output) and (name := self.graph.output_names[op.record.name]) != op.record.name:
                Rewriter.replace_op(op, tiny.Output.of(tiny.OutputName(name), op.operands, None, op.location))
        return translated

    def _check_sizes(self) -> None:
        for name, shape in self.shapes.items():
            sizes = zip(self.graph.inputs[name].shape or (), shape, strict=True) if isinstance(shape, tuple) else ()
            for axis, (symbol, size) in enumerate(sizes):
                least, greatest = self.graph.size_ranges.get(str(symbol), (size, size))
                if not least <= size <= greatest:
                    problem = f"the export holds only for sizes from {least} to {greatest:.0f}"
                    raise Error(f"input {name!r} has the size {size} on axis {axis}, but {problem}")

    @cached_property
    def fixed_inputs(self) -> Mapping[str, object]:
        return {**super().fixed_inputs, **self.graph.scalars}

    @property
    def readable_source(self) -> Source:
        return PYTHON


def load(model: object, args: object, kwargs: Mapping[str, object] | None) -> Program:
    graph, example = read(model, args, kwargs)
    if not graph.default_sizes:
        # The IR has its own copy of the weights, so the program can let go of the graph and the model.
        fixed = TorchModel.of_graph(graph, {}, example)
        return Program(PYTHON, fixed.module, fixed=fixed.fixed_inputs)
    # Other shapes are translated later, by when the user may have trained the model further.
    constants = {name: array.copy() for name, array in graph.constants.items()}
    sizes = {
        symbol: size
        for name, array in example.items()
        for symbol, size in zip(graph.inputs[name].shape or (), array.shape, strict=False)
        if isinstance(symbol, str)
    }
    return TorchModel.of_graph(replace(graph, constants=constants, default_sizes=graph.default_sizes | sizes), {}, {})
