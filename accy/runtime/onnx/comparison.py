"""Compares a model's outputs with onnxruntime's, and finds the first layer that differs."""

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.frontends.graphs.graph import Node
from accy.runtime.checking.checker import Checker
from accy.runtime.checking.verdict import Comparison, Status
from accy.runtime.models import Model
from accy.runtime.onnx.session import Runtime
from accy.runtime.peers import Arrays, Difference, Runner, Unavailable, float_allowance, worst_of
from accy.support.comparison import ANY_TARGET
from accy.support.diagnostics import Error, note
from accy.support.dtypes import Array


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
    worst = worst_of(differences)
    if not worst.is_excessive:
        near = f"up to {worst.max_error:.2g} from onnxruntime, where up to {worst.allowed:.2g} is allowed"
        return worst.outcome(Status.PASSED, near if worst.max_error else "bit-identical to onnxruntime")

    failure, notes = (
        "the outputs differ from onnxruntime's",
        [f"output {difference}" for difference in differences if difference.is_excessive],
    )
    try:
        layers = comparison.by_layer(outputs, run)
    except Error as error:
        return worst.outcome(Status.FAILED, failure, [*notes, f"the layers cannot be compared: {error.message}"])
    for node, difference in layers:
        if difference.is_excessive:
            # These tolerances are relative to a tensor's magnitude, which cancellation can make meaningless.
            has_shapes = all(each.ours.shape == each.theirs.shape for each in differences)
            if has_shapes and (theirs_to_ref := checker.compare(theirs, ANY_TARGET)).status is Status.NOT_CHECKED:
                return worst.outcome(Status.NOT_CHECKED, theirs_to_ref.message, notes)
            problem = f"the first layer that differs from onnxruntime is {node}"
            return worst.outcome(
                Status.FAILED, problem, dict.fromkeys([f"its result {difference}", *notes]), model.graph.span(node)
            )
    if not (first := next((node for node, difference in layers if difference.max_error), None)):
        if comparison.has_halves:
            # onnxruntime keeps float32 between two nodes of 16-bit floats, unless that tensor is an output.
            return worst.outcome(Status.PASSED, "each layer agrees with onnxruntime, which by itself rounds less often")
        return worst.outcome(Status.FAILED, failure, [*notes, "no layer differs when each is written out"])
    return worst.outcome(
        Status.PASSED,
        f"each layer agrees with onnxruntime on the same operands, but floats round differently from {first} on, "
        f"which grows to {worst.max_error:.2g} in '{worst.name}'",
    )


class _Comparison:
    def __init__(self, model: Model, inputs: Arrays) -> None:
        self.model, self.inputs, self.runtime = model, inputs, Runtime(model.graph, model.translated.rescaled_biases)
        self.producers = {name: node for node in model.graph.nodes for name in node.outputs if name}
        self.dequantised = {name for name, node in self.producers.items() if node.op_type == "DequantizeLinear"}
        self.dequantised |= {
            name for name, value in _outputs(model).items() if isinstance(value.owner, tiny.Dequantise)
        }
        types = [each.dtype for each in model.graph.inputs.values()]
        types += [each.dtype for each in model.graph.constants.values()]
        self.has_halves = any(dtype.itemsize == 2 and dtype.kind not in "iu" for dtype in types)

    def difference(self, name: str, ours: Array, theirs: Array, *, rounded: bool = False) -> Difference:
        """Integers and dequantised floats must be exact. An integer that onnxruntime `rounded` may be off by one."""
        if theirs.dtype.kind in "iub":
            allowed: float = int(rounded)
        elif name in self.dequantised and theirs.itemsize > 2:
            allowed = 0
        else:
            allowed = float_allowance(theirs, has_halves=self.has_halves)
        return Difference("onnxruntime", name, ours, theirs, allowed)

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
            span_of(value.owner) if node.op_type == "QuantizeLinear" and isinstance(value.owner, tiny.TinyOp) else None
        )
        return next((each for each in self.model.graph.nodes if span and each.number == span.line), node)


def _outputs(model: Model) -> dict[str, SSAValue]:
    return {op.record.name: op.operands[0] for op in model.module.ops if isinstance(op, tiny.Output)}
