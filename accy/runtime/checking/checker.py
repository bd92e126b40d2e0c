"""Compares outputs with ref's: bit for bit, then within sampled tolerances, then one operation at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects.tiny.interpreter import evaluate, outputs_of
from accy.dialects.tiny.tolerance import enclosures
from accy.passes.tiny.expand_calls import expand_calls
from accy.passes.transforms.utils.graph import Graph, GraphBuilder
from accy.runtime.checking.operations import Rerun, compare_operations
from accy.runtime.checking.rounding import NoiseLevel, is_inexact
from accy.runtime.checking.sampling import Sampler
from accy.runtime.checking.tolerances import Tolerance
from accy.runtime.checking.verdict import Comparison, Status
from accy.support.comparison import STRICT, FloatMode, difference
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType
from accy.support.ieee import identical

IDENTICAL = Comparison("ref", Status.PASSED, "bit-identical to ref")
FLUSHES = "the run has subnormal floats, which ref keeps and the target may flush to zero"


class Checker:
    """Checks runs of one program on one set of inputs. Tolerances are cached, so later runs are cheap to check."""

    def __init__(self, module: ModuleOp, inputs: Mapping[str, Array]) -> None:
        """`module` has been through ref's passes, and `inputs` have their ports' types."""
        self._source, self.inputs = module, inputs
        self._dtypes = {port.name: port.spec.dtype for port in outputs_of(module)}
        self._expected = self._widened(evaluate(module, inputs))
        self._tolerances: dict[tuple[FloatMode, NoiseLevel], dict[str, Tolerance]] = {}
        self._modes_that_flushed: set[FloatMode] = set()

    def compare(
        self, outputs: Mapping[str, Array], float_mode: FloatMode = STRICT, rerun: Rerun | None = None
    ) -> Comparison:
        """Without `rerun`, a program whose roundings flip too often to sample is not checked."""
        outputs = self._widened(outputs)
        differing = {name: got for name, got in outputs.items() if not identical(got, self._expected[name]).all()}
        if not differing:
            return IDENTICAL
        with np.errstate(all="ignore"):
            found = self._sampled(differing, float_mode, NoiseLevel.USUAL)
            if found.status is Status.FAILED and self._has_inexact_operations:
                found = self._sampled(differing, float_mode, NoiseLevel.HIGH)
            elif found.status is Status.NOT_CHECKED:
                # A right output can be beyond the low level, so that level can pass an output but never fail one.
                finer = self._sampled(differing, float_mode, NoiseLevel.LOW)
                found = finer if finer.status is Status.PASSED else found
        if found.status is Status.PASSED or not rerun or not self._has_inexact_operations:
            return found
        try:
            by_operation = compare_operations(self._module, self.inputs, outputs, float_mode, rerun)
        except Error as error:
            return replace(found, notes=[*found.notes, f"its operations cannot be compared singly: {error.message}"])
        if not by_operation:
            return found
        if by_operation.status is Status.FAILED:
            return replace(by_operation, notes=[*by_operation.notes, found.message])
        flips = f"{found.output}: up to {found.worst_error:.2g} from ref, since roundings or comparisons flip"
        return replace(by_operation, message=f"{by_operation.message}\n{flips}")

    def _sampled(self, outputs: Mapping[str, Array], float_mode: FloatMode, level: NoiseLevel) -> Comparison:
        tolerances = self._tolerances_for(float_mode, level)
        found = [_compared(name, got, tolerances[name]) for name, got in outputs.items()]
        flushes = [FLUSHES] * (float_mode in self._modes_that_flushed)
        problems = [each for status in (Status.FAILED, Status.NOT_CHECKED) for each in found if each.status is status]
        if problems:
            notes, passing = [each.message for each in problems[1:]], len(tolerances) - len(problems)
            notes += [f"{passing} of {len(tolerances)} outputs pass"] * (passing > 0)
            return replace(problems[0], notes=notes + flushes * (problems[0].status is Status.NOT_CHECKED))
        worst = max(found, key=lambda each: each.worst_error)
        lines = ["within rounding error of ref", *(each.message for each in found), *flushes]
        return replace(worst, message="\n".join(lines))

    def _tolerances_for(self, float_mode: FloatMode, level: NoiseLevel) -> dict[str, Tolerance]:
        """The high level's tolerances include the usual level's samples too."""
        if (float_mode, level) not in self._tolerances:
            if level is NoiseLevel.HIGH:
                tolerances = {
                    name: each.copy() for name, each in self._tolerances_for(float_mode, NoiseLevel.USUAL).items()
                }
            else:
                bounds = enclosures(self._module, self.inputs, float_mode)
                tolerances = {
                    name: Tolerance(self._dtypes[name], x, bounds[name], float_mode)
                    for name, x in self._expected.items()
                }
            if self._has_inexact_operations or float_mode.flushes:
                for samples in (sampler := Sampler(self._module, self.inputs, float_mode, level)):
                    for name, sample in samples.items():
                        tolerances[name].admit(sample)
                if sampler.has_flushed:
                    self._modes_that_flushed.add(float_mode)
            self._tolerances[float_mode, level] = tolerances
        return self._tolerances[float_mode, level]

    @cached_property
    def _module(self) -> ModuleOp:
        """The primitives that a target runs: calls, composites and fusions are opened, and dead code is dropped."""
        expand_calls(module := self._source.clone(), lambda call: call.has_rule("expand"))
        graph, writer, copies = Graph(module).decomposed(), GraphBuilder(), dict[SSAValue, SSAValue]()
        for op, operands in graph.all_nodes:
            copies[op.result] = writer.copy(op, (copies[operand] for operand in operands), graph)
        for output, value in graph.outputs.values():
            writer.copying(output, graph).output(copies[value], output.record)
        return writer.finish(lambda _: True).module

    @cached_property
    def _has_inexact_operations(self) -> bool:
        return any(map(is_inexact, self._module.ops))

    def _widened(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {name: DType.F32.widened(outputs[name]) for name in self._dtypes}


def compare_cycles(cycles: int, predicted: Sequence[int]) -> Comparison:
    low, high = predicted
    if low <= cycles <= high:
        return Comparison("predicted cycles", Status.PASSED, "")
    prediction = " to ".join(f"{bound:,}" for bound in dict.fromkeys(predicted))
    message = f"the RTL took {cycles:,} cycles, but the prediction was {prediction}"
    return Comparison("predicted cycles", Status.FAILED, message, worst_error=max(low - cycles, cycles - high))


def _compared(name: str, got: Array, tolerance: Tolerance) -> Comparison:
    worst, limit = tolerance.worst_element(got)
    if problem := difference(got, tolerance.expected, tolerance.allowed) or tolerance.statistical_excess(got):
        status, message = Status.FAILED, f"output '{name}': {problem}"
    elif reason := tolerance.ill_conditioning(got):
        status, message = Status.NOT_CHECKED, f"output '{name}' is too ill-conditioned to judge: {reason}"
    else:
        status, message = Status.PASSED, f"{name}: up to {worst:.2g} from ref, where {limit:.2g} is allowed"
    return Comparison("ref", status, message, name, worst, limit)
