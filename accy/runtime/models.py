"""An imported model as a Program."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from html import escape
from typing import Any, Self

from xdsl.dialects.builtin import ModuleOp

from accy.frontends.graphs.dimensions import Unresolved, input_shapes
from accy.frontends.graphs.graph import Graph
from accy.frontends.graphs.translation import Translated
from accy.runtime.checking.verdict import Verdict
from accy.runtime.programs import Outputs, Program
from accy.runtime.stages.artifact import Compiled, Inputs
from accy.support.arrays import as_array, by_name
from accy.support.diagnostics import Error, Source, suggestion
from accy.support.dtypes import Array


class Model(Program):
    """An imported model. Until its shapes, and the inputs that give shapes, are known, only `run` can be used."""

    def __init__(self, graph: Graph, dims: Mapping[str, int], given: Mapping[str, Array]) -> None:
        self.graph, self.dims, self.given = graph.with_inputs(given), dims, given
        self.source, self.data_files, self.artifact = Source(str(graph.path), ""), graph.data_files, None
        # The inputs whose values some specialisation has made constants.
        self._static_inputs: set[str] = set()
        self._translated: Translated | Unresolved
        self.shapes = input_shapes(self.graph, dims, given)
        try:
            self._translated = self._translate()
        except Unresolved as unresolved:
            self._translated = unresolved.with_traceback(None)

    @classmethod
    def of_graph(cls, graph: Graph, dims: Mapping[str, int], inputs: Inputs) -> Self:
        if not isinstance(dims, Mapping):
            raise Error(f"dims are a mapping from names to sizes, not this {type(dims).__name__}")
        inputs, names = by_name(inputs, graph.inputs, "input"), [*graph.inputs, *graph.defaulted]
        for name in inputs:
            if name not in names:
                raise Error(
                    f"the program has no input {name!r}{suggestion(str(name), names)}",
                    notes=[f"its inputs: {', '.join(graph.inputs) or 'none'}"],
                )
        return cls(graph, dict(dims), {name: _array(name, values) for name, values in inputs.items()})

    def _translate(self) -> Translated:
        """Translates the graph by its format's operators."""
        raise NotImplementedError

    @property
    def translated(self) -> Translated:
        outcome = self._translated
        if isinstance(outcome, Unresolved):
            raise Unresolved(outcome.message, outcome.span, outcome.notes)
        return outcome

    @cached_property
    def module(self) -> ModuleOp:
        return self.translated.module

    @cached_property
    def fixed_inputs(self) -> Mapping[str, Any]:
        fixed = {} if isinstance(self._translated, Unresolved) else self._translated.fixed
        return dict.fromkeys(self.graph.defaulted) | {name: array.tolist() for name, array in fixed.items()}

    @property
    def open_inputs(self) -> Collection[str]:
        return [*self.graph.inputs, *self.graph.defaulted]

    @property
    def _required_inputs(self) -> list[str]:
        if isinstance(self._translated, Translated):
            return super()._required_inputs
        return [name for name in self.graph.inputs if name not in self.given]

    @property
    def default_target(self) -> str:
        """Known before the model is translated, since a model is never lowered."""
        return "tpu"

    def __repr__(self) -> str:
        if isinstance(self._translated, Translated):
            return super().__repr__()
        inputs = ", ".join(f"{name}: {declared}" for name, declared in self.graph.inputs.items())
        return f"<Program ({inputs}) -> ({', '.join(self.graph.outputs)})>"

    def _repr_html_(self) -> str:
        return super()._repr_html_() if isinstance(self._translated, Translated) else f"<pre>{escape(repr(self))}</pre>"

    @property
    def readable_source(self) -> Source:
        """A listing with one node on each line. A node that the importer has dropped leaves its line empty."""
        nodes = {node.number: f"{node} ({', '.join(map(repr, node.inputs))})" for node in self.graph.nodes}
        return Source(self.source.name, "\n".join(nodes.get(line + 1, "") for line in range(max(nodes, default=0))))

    def specialised(self, inputs: Inputs) -> Self:
        if not (fresh := self._specialising_inputs(inputs)):
            return self
        model = type(self)(self.graph, self.dims, {**self.given, **fresh})
        if isinstance(model._translated, Translated):
            self._static_inputs.update(model._translated.fixed)
        return model

    def _specialising_inputs(self, inputs: Inputs) -> dict[str, Array]:
        inputs = by_name(inputs, self.graph.inputs, "input")
        is_open = isinstance(self._translated, Unresolved) or not self.graph.defaulted.keys().isdisjoint(inputs)
        is_open = is_open or any(
            _array(name, inputs[name]).shape != shape
            for name, shape in self.shapes.items()
            if self.graph.default_sizes and name in inputs
        )
        names = self.open_inputs if is_open else ()
        return {name: _array(name, inputs[name]) for name in names if name in inputs and name not in self.given}

    def _signature(self, inputs: Inputs) -> Hashable:
        arrays, static = self._specialising_inputs(inputs).items(), self._static_inputs
        return tuple((name, array.shape, name in static and (array.dtype, array.tobytes())) for name, array in arrays)

    def run(self, inputs: Inputs, *settings: Any, **named: Any) -> dict[str, Array]:
        inputs = by_name(inputs, self.graph.inputs, "input")
        missing = [name for name in self.graph.inputs if name not in inputs and name not in self.given]
        if missing and isinstance(self._translated, Unresolved):
            given = ", ".join(map(repr, inputs)) or "nothing"
            raise Error(f"no value is given for the input '{missing[0]}'", notes=[f"given: {given}"])
        return super().run(inputs, *settings, **named)

    def check(self, inputs: Inputs, outputs: Outputs, *, compiled: Compiled | None = None) -> Verdict:
        inputs = by_name(inputs, self.graph.inputs, "input")
        return Program.check(self.specialised(inputs), inputs, outputs, compiled=compiled)

    def with_outputs(self, names: Iterable[str]) -> Self:
        """The same model, with the named tensors as additional outputs."""
        return type(self)(self.graph.with_outputs(names), self.dims, self.given)


def _array(name: str, values: object) -> Array:
    array = as_array(values, f"input {name!r}")
    if array.dtype.kind not in "biuf" and array.dtype.type.__module__ != "ml_dtypes":
        raise Error(f"input {name!r} holds {array.dtype}, not real numbers")
    return array
