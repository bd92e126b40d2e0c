"""Compares a model's outputs with onnxruntime's, and finds the first layer that differs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from accy.onnx.graph import Graph, Node
from accy.onnx.program import Model
from accy.onnx.runtime import Runtime, Unavailable
from accy.programs import Program
from accy.support.diagnostics import CheckError, Error, note
from accy.support.dtypes import Array

# A float may be off by this share of its tensor's largest magnitude, by the narrowest float type on the way to it.
SINGLE, HALF = 1e-3, 2e-2
# And by this much in any case, for a tensor of zeros.
FLOOR = 1e-6
MEASURES = ("Shape", "Size")

Arrays = Mapping[str, Array]
Runner = Callable[[Program], Arrays]


class Gap(NamedTuple):
    """Between a tensor and onnxruntime's."""

    name: str
    ours: Array
    theirs: Array
    allowed: float

    @property
    def distances(self) -> Array:
        if self.ours.shape != self.theirs.shape:
            return np.array(np.inf)
        ours, theirs = (np.asarray(each, np.float64) for each in (self.ours, self.theirs))
        with np.errstate(all="ignore"):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            return np.where(is_same, 0, np.nan_to_num(abs(ours - theirs), nan=np.inf, posinf=np.inf))

    @property
    def widest(self) -> float:
        return float(self.distances.max())

    @property
    def is_excessive(self) -> bool:
        return self.widest > self.allowed

    def __str__(self) -> str:
        if self.ours.shape != self.theirs.shape:
            return f"'{self.name}' has the shape {list(self.ours.shape)}, and in onnxruntime {list(self.theirs.shape)}"
        distances = self.distances
        worst = np.unravel_index(distances.argmax(), distances.shape)
        return (
            f"'{self.name}': {np.count_nonzero(distances > self.allowed)} of {distances.size} elements differ"
            + f" by more than {self.allowed:.2g}" * bool(self.allowed)
            + f"; the worst is at {[*map(int, worst)]}: {self.ours[worst]!s}, "
            + f"where onnxruntime gives {self.theirs[worst]!s}"
        )


def compare(model: Model, inputs: Arrays, outputs: Arrays, run: Runner | None = None) -> str | None:
    """How the outputs agree, or None after a note on why they cannot be compared. Raises CheckError if they differ.

    After a mismatch, `run` gives the outputs of the same model with every layer written out. By default `ref` does.
    """
    try:
        comparison = _Comparison(model, {**model.given, **inputs})
        theirs = comparison.runtime.run(comparison.inputs)
    except Unavailable as error:
        note(f"the outputs are not compared with onnxruntime's: {error.message}")
        return None
    gaps = [comparison.gap(name, outputs[name], theirs[name]) for name in model.graph.outputs]
    widest = max(gaps, key=lambda gap: gap.widest)
    if not (wrong := [gap for gap in gaps if gap.is_excessive]):
        if not widest.widest:
            return "bit-identical to onnxruntime"
        return f"up to {widest.widest:.2g} from onnxruntime, where up to {widest.allowed:.2g} is allowed"

    failure, notes = "check failed: the outputs differ from onnxruntime's", [f"output {gap}" for gap in wrong]
    try:
        layers = comparison.by_layer(outputs, run or (lambda program: program.run(inputs, "ref")))
    except Error as error:
        raise CheckError(failure, notes=[*notes, f"the layers cannot be compared: {error.message}"]) from None
    for node, gap in layers:
        if gap.is_excessive:
            problem = f"check failed: the first layer that differs from onnxruntime is {node}"
            raise CheckError(problem, model.graph.span(node), dict.fromkeys([f"its result {gap}", *notes]))
    if not (first := next((node for node, gap in layers if gap.widest), None)):
        raise CheckError(failure, notes=[*notes, "no layer differs when each is written out"])
    return (
        f"each layer agrees with onnxruntime on the same operands, but floats round differently from {first} on, "
        f"which grows to {widest.widest:.2g} in '{widest.name}'"
    )


class _Comparison:
    def __init__(self, model: Model, inputs: Arrays) -> None:
        self.model, self.inputs, self.runtime = model, inputs, Runtime(model.graph)
        self.fused = self.runtime.fusion.result
        self.makers = {name: node for node in self.fused.nodes for name in node.outputs if name}
        types = [each.dtype for each in model.graph.inputs.values()]
        types += [each.dtype for each in model.graph.constants.values()]
        self.has_halves = any(dtype.itemsize == 2 and dtype.kind not in "iu" for dtype in types)

    def gap(self, name: str, ours: Array, theirs: Array, *, rounded: bool = False) -> Gap:
        """Integers, and floats that only stand for integers, are exact unless onnxruntime `rounded` floats for them."""
        if theirs.dtype.kind in "iub":
            return Gap(name, ours, theirs, int(rounded))
        if name in self.makers and self.makers[name].operator == "DequantizeLinear" and theirs.itemsize > 2:
            return Gap(name, ours, theirs, 0)
        largest = float(abs(theirs[np.isfinite(theirs)]).max(initial=0))
        return Gap(name, ours, theirs, largest * (HALF if self.has_halves or theirs.itemsize == 2 else SINGLE) + FLOOR)

    def by_layer(self, outputs: Arrays, run: Runner) -> list[tuple[Node, Gap]]:
        """onnxruntime gets our operands for each layer, so that one which rounds differently hides none after it."""
        known = self.runtime.tensors
        names = [name for name in _varying(self.fused, self.model) if name in known]
        ours = run(self.model.with_outputs(names))
        # For the types: an int64 is an i32 to us.
        usual = self.runtime.run(self.inputs, names)
        theirs, rounded = self.runtime.run_apart(
            self.inputs, {name: ours[name].astype(usual[name].dtype) for name in names}
        )
        layers = [(name, ours[name]) for name in names if name not in outputs] + [*outputs.items()]
        order = {name: place for place, name in enumerate(self.makers)}
        return [
            (self._layer(name), self.gap(name, array, theirs[name], rounded=name in rounded))
            for name, array in sorted(layers, key=lambda layer: order.get(layer[0], -1))
        ]

    def _layer(self, name: str) -> Node:
        """The file's node that makes a tensor. For the end of a fused pattern, it is the one that does the work."""
        node = self.makers.get(name, Node("output", (), (name,), {}, name, 0))
        while node.operator in ("Identity", "Clip") and (before := self.makers.get(node.inputs[0])):
            if before.outputs[0] in self.runtime.tensors:
                break
            node = before
        return next((each for each in self.model.graph.nodes if each.number == node.number), node)


def _varying(fused: Graph, model: Model) -> list[str]:
    """The tensors that depend on the program's inputs, but for dequantised ones, which fused patterns read."""
    varying, names = set(model.parameters), []
    for node in fused.nodes:
        if node.operator not in MEASURES and not varying.isdisjoint(node.inputs):
            varying.update(filter(None, node.outputs))
            names += [name for name in node.outputs if name and node.operator != "DequantizeLinear"]
    return names
