"""Compares a model's outputs with onnxruntime's, and finds the first layer that differs."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.frontends.graphs.graph import Node
from accy.runtime.checking.checker import Checker
from accy.runtime.checking.verdict import Comparison, Status
from accy.runtime.models import Model
from accy.runtime.onnx.session import Runtime, Unavailable
from accy.runtime.programs import Program
from accy.support.comparison import ANY_TARGET
from accy.support.diagnostics import Error, Span, note
from accy.support.dtypes import Array

# A float's tolerance, relative to its tensor's largest magnitude: with only f32 on the way to it, or with 16-bit
# floats.
F32_TOLERANCE, F16_TOLERANCE = 1e-3, 2e-2
# The absolute tolerance, for a tensor of zeros.
ABSOLUTE_TOLERANCE = 1e-6

Arrays = Mapping[str, Array]
Runner = Callable[[Program], Arrays]


class Difference(NamedTuple):
    """The difference between one of our tensors and onnxruntime's."""

    name: str
    ours: Array
    theirs: Array
    allowed: float

    @property
    def errors(self) -> Array:
        if self.ours.shape != self.theirs.shape:
            return np.array(np.inf)
        ours, theirs = (np.asarray(each, np.float64) for each in (self.ours, self.theirs))
        with np.errstate(all="ignore"):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            return np.where(is_same, 0, np.nan_to_num(abs(ours - theirs), nan=np.inf, posinf=np.inf))

    @property
    def max_error(self) -> float:
        return float(self.errors.max())

    @property
    def is_excessive(self) -> bool:
        return self.max_error > self.allowed

    def __str__(self) -> str:
        if self.ours.shape != self.theirs.shape:
            return f"'{self.name}' has the shape {list(self.ours.shape)}, and in onnxruntime {list(self.theirs.shape)}"
        errors = self.errors
        worst = np.unravel_index(errors.argmax(), errors.shape)
        return (
            f"'{self.name}': {np.count_nonzero(errors > self.allowed)} of {errors.size} elements differ"
            + f" by more than {self.allowed:.2g}" * bool(self.allowed)
            + f"; the worst is at {[*map(int, worst)]}: {self.ours[worst]!s}, "
            + f"where onnxruntime gives {self.theirs[worst]!s}"
        )


def compare(model: Model, checker: Checker, outputs: Arrays, run: Runner) -> Comparison | None:
    """Compares `outputs` with onnxruntime's. If that cannot run the model, prints a note and returns None.

    After a mismatch, `run` gives the outputs of the same model with every layer written out.
    """
    try:
        comparison = _Comparison(model, {**model.given, **checker.inputs})
        theirs = comparison.runtime.run(comparison.inputs)
    except Unavailable as error:
        note(f"the outputs are not compared with onnxruntime's: {error.message}")
        return None
    differences = [comparison.difference(name, outputs[name], theirs[name]) for name in model.graph.outputs]
    worst = max(differences, key=lambda difference: (difference.is_excessive, difference.max_error))

    def outcome(status: Status, message: str, notes: Iterable[str] = (), span: Span | None = None) -> Comparison:
        return Comparison("onnxruntime", status, message, worst.name, worst.max_error, worst.allowed, span, [*notes])

    if not worst.is_excessive:
        near = f"up to {worst.max_error:.2g} from onnxruntime, where up to {worst.allowed:.2g} is allowed"
        return outcome(Status.PASSED, near if worst.max_error else "bit-identical to onnxruntime")

    failure, notes = (
        "the outputs differ from onnxruntime's",
        [f"output {difference}" for difference in differences if difference.is_excessive],
    )
    try:
        layers = comparison.by_layer(outputs, run)
    except Error as error:
        return outcome(Status.FAILED, failure, [*notes, f"the layers cannot be compared: {error.message}"])
    for node, difference in layers:
        if difference.is_excessive:
            # This module's tolerances are relative to a tensor's magnitude, which cancellation can make meaningless.
            has_shapes = all(each.ours.shape == each.theirs.shape for each in differences)
            if has_shapes and (theirs_to_ref := checker.compare(theirs, ANY_TARGET)).status is Status.NOT_CHECKED:
                return outcome(Status.NOT_CHECKED, theirs_to_ref.message, notes)
            problem = f"the first layer that differs from onnxruntime is {node}"
            return outcome(
                Status.FAILED, problem, dict.fromkeys([f"its result {difference}", *notes]), model.graph.span(node)
            )
    if not (first := next((node for node, difference in layers if difference.max_error), None)):
        if comparison.has_halves:
            # onnxruntime keeps float32 between two nodes of 16-bit floats, unless that tensor is an output.
            return outcome(Status.PASSED, "each layer agrees with onnxruntime, which by itself rounds less often")
        return outcome(Status.FAILED, failure, [*notes, "no layer differs when each is written out"])
    return outcome(
        Status.PASSED,
        f"each layer agrees with onnxruntime on the same operands, but floats round differently from {first} on, "
        f"which grows to {worst.max_error:.2g} in '{worst.name}'",
    )


class _Comparison:
    def __init__(self, model: Model, inputs: Arrays) -> None:
        self.model, self.inputs, self.runtime = model, inputs, Runtime(model.graph, model.translated.rescaled_biases)
        self.producers = {name: node for node in model.graph.nodes for name in node.outputs if name}
        self.dequantised = {name for name, node in self.producers.items() if node.operator == "DequantizeLinear"}
        self.dequantised |= {
            name for name, value in _outputs(model).items() if isinstance(value.owner, tiny.Dequantise)
        }
        types = [each.dtype for each in model.graph.inputs.values()]
        types += [each.dtype for each in model.graph.constants.values()]
        self.has_halves = any(dtype.itemsize == 2 and dtype.kind not in "iu" for dtype in types)

    def difference(self, name: str, ours: Array, theirs: Array, *, rounded: bool = False) -> Difference:
        """Integers and dequantised floats must be exact. An integer that onnxruntime `rounded` may be off by one."""
        if theirs.dtype.kind in "iub":
            return Difference(name, ours, theirs, int(rounded))
        if name in self.dequantised and theirs.itemsize > 2:
            return Difference(name, ours, theirs, 0)
        largest = float(abs(theirs[np.isfinite(theirs)]).max(initial=0))
        return Difference(
            name,
            ours,
            theirs,
            largest * (F16_TOLERANCE if self.has_halves or theirs.itemsize == 2 else F32_TOLERANCE)
            + ABSOLUTE_TOLERANCE,
        )

    def by_layer(self, outputs: Arrays, run: Runner) -> list[tuple[Node, Difference]]:
        """Compares each layer. onnxruntime gets our operands, so a layer that rounds differently hides no later one."""
        known = self.runtime.tensors
        names = [name for name in self.model.translated.layers if name in known]
        ours = run(written_out := self.model.with_outputs(names))
        # This run only gives the types, since we hold an int64 as an i32.
        typed = self.runtime.run(self.inputs, names)
        theirs, rounded = self.runtime.run_by_layer(
            self.inputs, {name: ours[name].astype(typed[name].dtype) for name in names}
        )
        layers = [(name, ours[name]) for name in names if name not in outputs] + [*outputs.items()]
        order = {name: position for position, name in enumerate(self.producers)}
        values = _outputs(written_out)
        return [
            (self._layer(name, values[name]), self.difference(name, array, theirs[name], rounded=name in rounded))
            for name, array in sorted(layers, key=lambda layer: order.get(layer[0], -1))
        ]

    def _layer(self, name: str, value: SSAValue) -> Node:
        """The file's node that produces a tensor. For a fused pattern's output, it is the one that does the work."""
        node = self.producers.get(name, Node("output", (), (name,), {}, name, 0))
        while isinstance(value.owner, tiny.Extremum | tiny.Reshape) and value.owner.operands[0].has_one_use():
            value = value.owner.operands[0]
        span = (
            span_of(value.owner) if node.operator == "QuantizeLinear" and isinstance(value.owner, tiny.TinyOp) else None
        )
        return next((each for each in self.model.graph.nodes if span and each.number == span.line), node)


def _outputs(model: Model) -> dict[str, SSAValue]:
    return {op.record.name: op.operands[0] for op in model.module.ops if isinstance(op, tiny.Output)}
