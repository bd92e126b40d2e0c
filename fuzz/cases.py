"""A test case, which is source text with arrays, and how expression trees are turned into one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accy.fuzz import oracle
from accy.fuzz.floats import converted, nearest
from accy.fuzz.quantisation_noise import SHARED_SCALES, quantised_bands
from accy.fuzz.source import Writer
from accy.fuzz.trees import CONVOLUTIONS, Array, Band, Node, Type, post_order

# The step of the finite differences, and how far from the true derivative their own rounding may take them.
STEP, SLOPE_ERROR = 1e-6, 1e-5
# Under `quantize`, the inputs whose names start with this are the calibration data.
CALIBRATION = "calibration."


class Answer(NamedTuple):
    type: Type
    band: Band

    @staticmethod
    def of(node: Node) -> "Answer":
        return Answer(node.type, converted(node, node.type))

    @staticmethod
    def exactly(array: Array) -> "Answer":
        return Answer(Type(array.dtype.type), Band(*[array.astype(np.float64)] * 3))


@dataclass(frozen=True)
class Case:
    source: str
    # The constants that the source loads from a file.
    constants: dict[str, Array]
    inputs: dict[str, Array]
    # The right answers. Under `jvp` or `grad` they are those of `jvp`, with unrounded tangents, and the source's last
    # output is a scalar.
    outputs: dict[str, Answer]
    # A pass that turns the source into the program to check.
    transform: str = ""
    # Whether the program has i4, bools, or floats other than scales.
    floats: bool = False
    operations: Counter[str] = field(default_factory=Counter)
    # The case's file, if it is saved.
    path: Path | None = None

    @property
    def statements(self) -> int:
        return sum(bool(line.partition("#")[0].strip()) for line in self.source.splitlines())

    @property
    def elements(self) -> int:
        """The number of elements in the case's largest array."""
        arrays = *self.constants.values(), *self.inputs.values(), *(each.band.true for each in self.outputs.values())
        return max(array.size for array in arrays)

    @property
    def key(self) -> tuple[str | bytes, ...]:
        arrays = *self.constants.values(), *self.inputs.values()
        return self.source, self.transform, *(array.tobytes() for array in arrays)


@dataclass(frozen=True)
class Forest:
    outputs: Sequence[Node]
    # Dead code: these nodes are written into the program, though nothing needs them.
    unused: Sequence[Node] = ()
    # Each variable's name is this prefix and a number.
    prefix: str = "v"
    # "vmap", "jvp", "grad" or "quantize", and the seed for the transform's own random choices.
    transform: str = ""
    seed: int = 0

    def case(self) -> Case:
        rng, outputs = np.random.default_rng(self.seed), list(self.outputs)
        if differentiates := self.transform in ("jvp", "grad"):
            outputs.append(_weighted_sum(outputs, rng))
        writer = Writer(outputs, self.unused, self.prefix)
        answers = {writer.name(node): Answer.of(node) for node in outputs}
        nodes = post_order([*self.unused, *outputs])
        inputs = {writer.name(node): node for node in nodes if node.operation == "input"}
        floating = any(node.band and (node.operation, node.type) != ("const", Type.F32) for node in nodes)
        floating |= any(node.type is Type.I4 for node in nodes)
        arrays = {name: node.array for name, node in inputs.items()}
        case = Case(writer.text, writer.constants, arrays, answers, "", floating, writer.operations)
        if self.transform == "vmap" and inputs and max(node.array.ndim for node in nodes) < 6:
            return _batched(case, inputs, outputs, rng)
        if differentiates and any(node.type.is_float for node in inputs.values()):
            return _differentiated(case, self.transform, inputs, outputs, rng)
        if self.transform == "quantize" and inputs:
            return _quantised(case, writer, outputs, rng)
        return case


def _with_array(node: Node, array: Array) -> Node:
    return oracle.floating("input", node.type, array) if node.band else replace(node, array=np.asarray(array))


def _batched(case: Case, inputs: dict[str, Node], outputs: list[Node], rng: np.random.Generator) -> Case:
    """The case under `vmap`, with answers from a loop. Each batch element permutes the mapped inputs' elements."""
    size = int(rng.choice((1, 2, 3, 5)))
    names = [name for name in inputs if rng.random() < 0.7] or list(inputs)
    axes = [int(rng.integers(-inputs[name].array.ndim - 1, inputs[name].array.ndim + 1)) for name in names]
    mapped = [inputs[name] for name in names]
    cases = [
        {node: _with_array(node, rng.permutation(node.array.ravel()).reshape(node.shape)) for node in mapped}
        for _ in range(size)
    ]
    stacked = {
        name: np.stack([each[inputs[name]].array for each in cases], axis)
        for name, axis in zip(names, axes, strict=True)
    }
    results = zip(*(map(Answer.of, oracle.reevaluated(outputs, each)) for each in cases), strict=True)
    answers = {
        name: Answer(each[0].type, Band(*map(np.stack, zip(*(answer.band for answer in each), strict=True))))
        for name, each in zip(case.outputs, results, strict=True)
    }
    listed = ",".join(f'"{name}"' for name in names)
    transform = f"vmap{{size={size} inputs={listed} axes={','.join(map(str, axes))}}}"
    return replace(case, inputs=case.inputs | stacked, outputs=answers, transform=transform)


def _quantised(case: Case, writer: Writer, outputs: list[Node], rng: np.random.Generator) -> Case:
    """The case under `quantize`. If it is calibrated, that is on its own inputs, so that none is clipped."""
    products = [node for node in post_order(outputs) if node.operation in SHARED_SCALES]
    options = [
        f'{option}="{writer.name(products[rng.integers(len(products))])}"'
        for option in ("wide", "keep_float")
        if products and rng.random() < 0.2
    ]
    is_calibrated = any(node.operation in CONVOLUTIONS for node in products) or rng.random() < 0.3
    samples = {CALIBRATION + name: array[None] for name, array in case.inputs.items() if is_calibrated}
    bands = zip(case.outputs.items(), quantised_bands(outputs, rng), strict=True)
    answers = {name: Answer(answer.type, band) for (name, answer), band in bands}
    return replace(case, inputs=case.inputs | samples, outputs=answers, transform=f"quantize{{{' '.join(options)}}}")


def _weighted_sum(outputs: list[Node], rng: np.random.Generator) -> Node:
    loss = oracle.literal(0.0)
    for node in outputs:
        weights = oracle.floating("const", Type.F32, rng.integers(-8, 9, node.shape) / 4)
        loss = oracle.apply("+", loss, oracle.apply("sum", oracle.apply("*", node, weights, inline=True), inline=True))
    return loss


def _differentiated(
    case: Case, transform: str, inputs: dict[str, Node], outputs: list[Node], rng: np.random.Generator
) -> Case:
    """The case under `jvp` or `grad`, by finite differences. The two sides disagree at a kink or a jump."""
    varied = {name: node for name, node in inputs.items() if node.type.is_float}
    wrt = [name for name in varied if rng.random() < 0.8] or list(varied)
    # Move off the values that a narrow type can hold, since those often tie.
    point = {name: node.array + rng.uniform(-1e-3, 1e-3, node.shape) for name, node in varied.items()}
    direction = {name: rng.standard_normal(varied[name].shape) for name in wrt}

    def at(step: float) -> list[Node]:
        moved = {node: _with_array(node, point[name] + step * direction.get(name, 0)) for name, node in varied.items()}
        # The result of stop_gradient is not perturbed.
        stopped = [node for node in post_order(outputs) if node.operation == "stop_gradient"]
        still = {node: _with_array(node, point[name]) for name, node in varied.items()}
        return oracle.reevaluated(outputs, moved | dict(zip(stopped, oracle.reevaluated(stopped, still), strict=True)))

    rounded = {node: _with_array(node, nearest(point[name], node.type)) for name, node in varied.items()}
    answers = dict(zip(case.outputs, map(Answer.of, oracle.reevaluated(outputs, rounded)), strict=True))
    for name, behind, here, ahead in zip(case.outputs, at(-STEP), at(0), at(STEP), strict=True):
        if here.type.is_float:
            left, right = (here.array - behind.array) / STEP, (ahead.array - here.array) / STEP
            slope = (left + right) / 2
            error = abs(right - left) + SLOPE_ERROR * (abs(slope).max() + abs(here.array).max() / 100 + 0.01)
            answers[f"d_{name}"] = Answer(here.type, Band(slope, slope - error, slope + error))
    listed = ",".join(f'"{name}"' for name in wrt)
    of = f' of="{list(case.outputs)[-1]}"' * (transform == "grad")
    arrays = case.inputs | point | {f"d_{name}": array for name, array in direction.items()}
    return replace(case, inputs=arrays, outputs=answers, transform=f"{transform}{{wrt={listed}{of}}}")
