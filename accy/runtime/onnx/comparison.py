"""Compares a model's outputs with onnxruntime's, and finds the first layer that differs."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from accy.frontends.onnx.graph import Graph, Node
from accy.runtime.checking.checker import Checker
from accy.runtime.checking.verdict import Comparison, Status
from accy.runtime.onnx.session import Runtime, Unavailable
from accy.runtime.programs import Program
from accy.support.comparison import ANY_TARGET
from accy.support.diagnostics import Error, Span, note
from accy.support.dtypes import Array

if TYPE_CHECKING:
    from accy.runtime.onnx.model import Model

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


def compare(model: "Model", checker: Checker, outputs: Arrays, run: Runner) -> Comparison | None:
    """None, after a note on the reason, if onnxruntime cannot run the model.

    After a mismatch, `run` gives the outputs of the same model with every layer written out.
    """
    try:
        comparison = _Comparison(model, {**model.given, **checker.inputs})
        theirs = comparison.runtime.run(comparison.inputs)
    except Unavailable as error:
        note(f"the outputs are not compared with onnxruntime's: {error.message}")
        return None
    gaps = [comparison.gap(name, outputs[name], theirs[name]) for name in model.graph.outputs]
    worst = max(gaps, key=lambda gap: (gap.is_excessive, gap.widest))

    def outcome(status: Status, message: str, notes: Iterable[str] = (), span: Span | None = None) -> Comparison:
        return Comparison("onnxruntime", status, message, worst.name, worst.widest, worst.allowed, span, [*notes])

    if not worst.is_excessive:
        near = f"up to {worst.widest:.2g} from onnxruntime, where up to {worst.allowed:.2g} is allowed"
        return outcome(Status.PASSED, near if worst.widest else "bit-identical to onnxruntime")

    failure, notes = "the outputs differ from onnxruntime's", [f"output {gap}" for gap in gaps if gap.is_excessive]
    try:
        layers = comparison.by_layer(outputs, run)
    except Error as error:
        return outcome(Status.FAILED, failure, [*notes, f"the layers cannot be compared: {error.message}"])
    for node, gap in layers:
        if gap.is_excessive:
            # The limits of this module are shares of a tensor's magnitude, which cancellation can make meaningless.
            has_shapes = all(each.ours.shape == each.theirs.shape for each in gaps)
            if has_shapes and (theirs_to_ref := checker.compare(theirs, ANY_TARGET)).status is Status.NOT_CHECKED:
                return outcome(Status.NOT_CHECKED, theirs_to_ref.message, notes)
            problem = f"the first layer that differs from onnxruntime is {node}"
            return outcome(Status.FAILED, problem, dict.fromkeys([f"its result {gap}", *notes]), model.graph.span(node))
    if not (first := next((node for node, gap in layers if gap.widest), None)):
        if comparison.has_halves:
            # Between two nodes of 16-bit floats it keeps float32, unless that tensor is an output.
            return outcome(Status.PASSED, "each layer agrees with onnxruntime, which by itself rounds less often")
        return outcome(Status.FAILED, failure, [*notes, "no layer differs when each is written out"])
    return outcome(
        Status.PASSED,
        f"each layer agrees with onnxruntime on the same operands, but floats round differently from {first} on, "
        f"which grows to {worst.widest:.2g} in '{worst.name}'",
    )


class _Comparison:
    def __init__(self, model: "Model", inputs: Arrays) -> None:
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


def _varying(fused: Graph, model: "Model") -> list[str]:
    """The tensors that depend on the program's inputs, but for dequantised ones, which fused patterns read."""
    varying, names = set(model.parameters), []
    for node in fused.nodes:
        if node.operator not in MEASURES and not varying.isdisjoint(node.inputs):
            varying.update(filter(None, node.outputs))
            names += [name for name in node.outputs if name and node.operator != "DequantizeLinear"]
    return names
