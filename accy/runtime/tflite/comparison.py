"""Compares a model with LiteRT's reference kernels, layer by layer on the same operands."""

from accy.frontends.graphs.graph import Node
from accy.frontends.graphs.tensors import BYTES
from accy.frontends.tflite.reading import TfliteGraph
from accy.frontends.tflite.registry import BUILTINS
from accy.runtime.checking.verdict import Comparison, Status
from accy.runtime.models import Model
from accy.runtime.peers import Arrays, Difference, Runner, Unavailable, float_allowance, worst_of
from accy.runtime.tflite.session import run_whole_and_by_layer
from accy.support.diagnostics import Error, note
from accy.support.dtypes import Array

LITERT = "LiteRT"


def compare(model: Model, inputs: Arrays, outputs: Arrays, run: Runner) -> Comparison | None:
    """Compares each layer with LiteRT's. If that cannot run the model, prints a note and returns None.

    The layers before the outputs are ref's. If `outputs` are not, `run` gives them from the target instead, so that
    the first wrong layer can be named.
    """
    graph = model.graph
    assert isinstance(graph, TfliteGraph)
    producers = {name: node for node in graph.nodes for name in node.outputs}
    written_out = model.with_outputs(model.translated.layers)
    ours = written_out.run(inputs, "ref")
    if any(_difference(name, array, ours[name]).is_excessive for name, array in outputs.items()):
        try:
            ours = dict(run(written_out))
        except Error as error:
            note(f"the layers that are compared with LiteRT's are ref's: {error.message}")
    ours |= outputs
    # Inputs and constants that are outputs come first.
    layers = {name: ours[name] for name in sorted(ours, key=lambda name: _number(producers.get(name)))}
    try:
        alone, theirs = run_whole_and_by_layer(graph, inputs, layers)
    except Unavailable as error:
        note(f"the outputs are not compared with LiteRT's: {error.message}")
        return None
    differences = [_difference(name, array, theirs[name], producers.get(name)) for name, array in layers.items()]
    if first := next((each for each in differences if each.is_excessive), None):
        node = producers.get(first.name)
        problem = f"the first layer that differs from LiteRT is {node or repr(first.name)}"
        return first.outcome(Status.FAILED, problem, [f"its result {first}"], graph.span(node) if node else None)
    drift = worst_of(_difference(name, array, alone[name]) for name, array in outputs.items())
    return worst_of(differences).outcome(Status.PASSED, _agreement(differences, drift))


def _number(node: Node | None) -> int:
    return node.number if node else 0


def _difference(name: str, ours: Array, theirs: Array, producer: Node | None = None) -> Difference:
    """Integers must be exact, but bytes that `producer` has rounded may be one quantisation step apart."""
    if theirs.dtype.kind not in "iub":
        return Difference(LITERT, name, ours, theirs, float_allowance(theirs))
    is_rounded = producer is not None and theirs.dtype in BYTES and BUILTINS[producer.op_type].dequantises
    return Difference(LITERT, name, ours, theirs, int(is_rounded))


def _agreement(layers: list[Difference], drift: Difference) -> str:
    """Says how near the layers are, and how far the outputs `drift` when LiteRT runs on its own operands."""
    if not (drift.max_error or any(each.max_error for each in layers)):
        return "each layer is bit-identical to LiteRT's reference kernels"
    has_steps = any(each.max_error and each.theirs.dtype in BYTES for each in layers)
    near = "is within one step of" if has_steps else "agrees with"
    outputs = (
        f"'{drift.name}' differs by up to {drift.max_error:.2g}" if drift.max_error else "the outputs are identical"
    )
    return f"each layer {near} LiteRT's reference kernels on the same operands; end to end, {outputs}"
