"""What `accy-run --check` compares a run with: ref, the predicted cycles and, for an ONNX model, onnxruntime."""

from collections.abc import Callable

from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.programs import Program
from accy.stages.artifact import Compiled
from accy.support.comparison import agreement, differences
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array


def check_with_ref(result: Result, reference: Compiled, inputs: dict[str, Array]) -> str:
    assert isinstance(reference.executable, Reference)
    expected, verdict = reference.run(inputs), "bit-identical to ref"
    if differences(result.outputs, expected):
        allowed = reference.executable.enclosures(inputs, result.leeway)
        if found := differences(result.outputs, expected, allowed):
            raise CheckError(f"check failed: {found[0]}", notes=found[1:])
        verdict = agreement(result.outputs, expected, allowed)
    if "cycles" in result.report:
        cycles, (low, high) = result.report["cycles"], result.report["predicted_cycles"]
        if not low <= cycles <= high:
            raise CheckError(f"check failed: the run took {cycles} cycles, but the prediction was [{low}, {high}]")
    return verdict


def check_with_onnxruntime(
    model: Program, inputs: dict[str, Array], result: Result, run: Callable[[Program], dict[str, Array]]
) -> str | None:
    """`run` runs another program just as the model was run."""
    from accy.onnx.comparison import compare
    from accy.onnx.program import Model

    assert isinstance(model, Model)
    return compare(model, inputs, result.outputs, run)
