"""Imports a drawn model, runs it on `ref`, and compares its values and gradients with the oracle's."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import ModelProto

from accy.fuzz.onnx.models import BF16, F16, F32, F64, FLOATS, I32, I64, Case, Node, Source, Step, Value, model_proto
from accy.fuzz.onnx.oracle import evaluate
from accy.fuzz.trees import Array
from accy.runtime.programs import Program, load
from accy.support.diagnostics import CheckError, Error, ToolError

Arrays = Mapping[str, Array]

# The error that a result of each type may have, relative to its size, or for a sum to the largest result's.
TOLERANCES = {F32: 2e-5, F16: 2**-9, BF16: 2**-6}
# onnxruntime's approximations of Tanh, Erf and Sigmoid are off by this much near zero.
ABSOLUTE_TOLERANCE = 1e-6
# What docs/ONNX.md says of an int64 that may not fit the i32 which carries it.
INT64_REFUSALS = r"int64 values.* (can reach|do not fit i32)|is outside (its|the) range"
# The types that outputs have in place of those which NumPy's files or the IR lack.
RETURNED = {I64: I32, BF16: F32}
# The step of the finite differences, and the share by which they may disagree where the function counts as smooth.
STEP, SMOOTH = 2**-9, 0.02


class Outcome(Enum):
    REFUSED = "refused as documented"
    VALUES = "right in value"
    GRADIENTS = "right in value and gradient"


class Mismatch(Exception):
    """The importer is wrong about a model."""


def check_case(case: Case, random: np.random.Generator) -> Outcome:
    """Checks one model, and raises Mismatch if it is wrong. `random` draws the directions of the finite differences."""
    try:
        outputs = _imported(case.proto).run(case.inputs, "ref")
    except (CheckError, ToolError):
        raise
    except Error as error:
        _check_refusal(case, "\n".join((error.message, *error.notes)))
        return Outcome.REFUSED
    if case.required_refusal:
        raise Mismatch(f"the model is imported, but should be refused with {case.required_refusal!r}")
    # Each step is judged on the operands that it really got, so that roundings do not add up or flip a comparison.
    arrays = {name: each.array for name, each in case.values.items()}
    for step in case.steps:
        _check_values(step, arrays, outputs)
        arrays |= {name: outputs[name].astype(arrays[name].dtype) for name in step.results}
    has_gradient = not case.has_extremes and _check_gradient(case, case.steps[-1], arrays, random)
    return Outcome.GRADIENTS if has_gradient else Outcome.VALUES


def _imported(model: ModelProto, inputs: Arrays | None = None) -> Program:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(model.SerializeToString())
        return load(file.name, inputs=inputs)


def _check_refusal(case: Case, message: str) -> None:
    allowed = [*case.allowed_refusals, *filter(None, [case.required_refusal])]
    if _may_overflow(case):
        allowed.append(INT64_REFUSALS)
    if not any(re.search(pattern, message) for pattern in allowed):
        raise Mismatch(f"the model is refused, which the docs do not allow: {message}")


def _may_overflow(case: Case) -> bool:
    """One operator on small int64 inputs must be imported. After others, the importer may know little of a range.

    The settings of a node that leads to no output are never read, so they stay inputs and must fit i32 like any other.
    """
    read = {name for step in case.steps for name in step.results} | {
        name for node in case.nodes for name in node.inputs
    }
    has_unread_node = any(read.isdisjoint(node.outputs) for node in case.nodes)
    has_int64 = any(each.dtype == I64 and (each.is_data or has_unread_node) for each in case.values.values())
    return has_int64 and (case.has_extremes or len(case.nodes) > 1)


# ---- Values ----


def _evaluated(nodes: list[Node], arrays: Arrays) -> dict[str, Array]:
    found = dict(arrays)
    for node in nodes:
        found |= evaluate(node, found)
    return found


def _check_values(step: Step, arrays: Arrays, outputs: Arrays) -> None:
    expected = _evaluated(step.nodes, arrays)
    for name in step.results:
        ours, theirs = outputs[name], expected[name]
        if (ours.shape, ours.dtype) != (theirs.shape, RETURNED.get(theirs.dtype, theirs.dtype)):
            found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (ours, theirs))
            raise Mismatch(f"{step.subject} gives {name} as {found}, and it should be {wanted}")
        low, high = _bounds(step, expected, name)
        wide = ours.astype(low.dtype)
        if (wrong := ~(((low <= wide) & (wide <= high)) | ((wide != wide) & (low != low)))).any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            raise Mismatch(
                f"{step.subject} gives {name} with {wrong.sum()} of {wrong.size} elements wrong: "
                f"at {list(index)} it has {ours[index]}, and should have {theirs[index]}"
            )


def _bounds(step: Step, expected: Arrays, name: str) -> tuple[Array, Array]:
    """The least and the most that each element of a result may be."""
    result = expected[name]
    if result.dtype in FLOATS:
        wide = result.astype(F64)
        sizes = np.where(np.isfinite(wide), abs(wide), 0)
        scale = sizes if step.is_elementwise else max(sizes.max(), 1)
        error = 0 if step.is_exact else TOLERANCES[result.dtype] * scale + ABSOLUTE_TOLERANCE
        return wide - error, wide + error
    if not step.slack % 1 or result.dtype == I64:
        return result.astype(I64) - int(step.slack), result.astype(I64) + int(step.slack)
    floats, scale = (quantiser := step.nodes[-1]).inputs[:2]
    low, high = (
        evaluate(quantiser, {**expected, floats: (expected[floats] + shift * expected[scale]).astype(F32)})[name]
        for shift in (-step.slack, step.slack)
    )
    return low, high


# ---- Gradients ----


def _check_gradient(case: Case, step: Step, arrays: Arrays, random: np.random.Generator) -> bool:
    """Compares the gradient of a weighted sum of the results with finite differences, for each operand in turn.

    False if there is nothing to compare.
    """
    produced = {name for node in step.nodes for name in node.outputs}
    read = [case.values[name] for name in dict.fromkeys(name for node in step.nodes for name in node.inputs) if name]
    operands = [
        replace(each, array=arrays[each.name], source=Source.INPUT) if each.source is Source.RESULT else each
        for each in read
        if each.name not in produced
    ]
    varied = [each for each in operands if each.is_data and each.is_given and each.dtype in FLOATS and each.array.size]
    results = [name for name in step.results if arrays[name].dtype in FLOATS]
    # A constant of an earlier step is an input here, which the importer may refuse.
    if not (varied and results) or case.allowed_refusals or step.has_fine_steps:
        return False
    directions = {each.name: random.uniform(0.5, 1, each.shape) * random.choice([-1, 1], each.shape) for each in varied}
    slopes = {name: _slopes(step, arrays, name, direction, results) for name, direction in directions.items()}
    # Near an overflow of the narrowest type, or at a NaN, no derivative can be expected.
    limit = min(float(ml_dtypes.finfo(arrays[name].dtype).max) for name in (*results, *directions)) / 64
    measured = [each for by_result in slopes.values() for pair in by_result.values() for each in pair]
    if not all((abs(each.astype(F64)) < limit).all() for each in (*measured, *(arrays[name] for name in results))):
        return False
    weights = {}
    for name in results:
        # A result at a kink or a jump has no derivative, and is left out of the sum.
        pairs = [by_result[name] for by_result in slopes.values()]
        is_smooth = np.all([doubt <= SMOOTH * (abs(slope) + 0.5) for slope, doubt in pairs], axis=0)
        weights[name] = np.asarray(random.uniform(0.5, 1.5, is_smooth.shape) * is_smooth).astype(arrays[name].dtype)
    gradients = _gradients(case.opset, step, operands, weights, list(directions))
    tolerance = max(2e-4, *(2 * TOLERANCES[arrays[name].dtype] for name in (*results, *directions)))
    for name, direction in directions.items():
        terms, theirs, allowed = gradients[name].astype(F64) * direction, 0.0, 0.0
        for result, (slope, doubt) in slopes[name].items():
            theirs += (weights[result].astype(F64) * slope).sum()
            # The roundings of many results mostly cancel, and a bound on their sum would hide a wrong slope.
            allowed += 2 * np.linalg.norm(weights[result].astype(F64) * (doubt + tolerance * (abs(slope) + 1)))
        if not abs(terms.sum() - theirs) <= allowed + tolerance * np.linalg.norm(terms):
            raise Mismatch(
                f"{step.subject} has the slope {terms.sum():.6g} along a random direction of {name}, "
                f"and finite differences give {theirs:.6g} within {allowed:.2g}"
            )
    return any(each.any() for each in weights.values())


def _slopes(
    step: Step, arrays: Arrays, name: str, direction: Array, results: list[str]
) -> dict[str, tuple[Array, Array]]:
    """Each result's central differences along a direction of one operand, and how far off they may be."""
    wide = {key: each.astype(F32) if each.dtype in (F16, BF16) else each for key, each in arrays.items()}
    samples = [
        _evaluated(step.nodes, {**wide, name: np.asarray(wide[name] + count * STEP * direction, F32)})
        for count in range(-2, 3)
    ]
    found = {}
    for result in results:
        heights = np.array([each[result] for each in samples], F64)
        with np.errstate(invalid="ignore"):
            one_sided = np.diff(heights, axis=0) / STEP
            rounding = float(ml_dtypes.finfo(samples[0][result].dtype).eps) * abs(heights[2]) / STEP
            found[result] = one_sided[1:3].mean(axis=0), np.ptp(one_sided, axis=0) + rounding
    return found


def _gradients(opset: int, step: Step, operands: list[Value], weights: Arrays, names: list[str]) -> Arrays:
    """The importer's gradient of the sum of the step's results times their weights."""
    nodes, values = list(step.nodes), list(operands)
    for name, array in weights.items():
        values.append(Value(f"{name}_weights", array.astype(F32), Source.INITIALIZER))
        nodes.append(Node("Cast", opset, (name,), (f"{name}_wide",), {"to": "FLOAT" if opset < 6 else 1}))
        nodes.append(Node("Mul", opset, (f"{name}_wide", f"{name}_weights"), (f"{name}_terms",)))
        nodes.append(Node("ReduceSum", opset, (f"{name}_terms",), (f"{name}_sum",), {"keepdims": 0}))
    nodes.append(Node("Sum", opset, tuple(f"{name}_sum" for name in weights), ("loss",)))
    inputs = {each.name: each.array for each in operands if each.is_given}
    program = _imported(model_proto(opset, values, nodes, ["loss"]), inputs)
    return program.grad(names).run({name: inputs[name] for name in program.parameters}, "ref")
