"""A case as the check takes it, plain text and arrays, and how expression trees become one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accy.fuzz import oracle
from accy.fuzz.floats import converted, nearest
from accy.fuzz.source import Writer
from accy.fuzz.trees import Array, Band, Node, Type, in_order

# The step of the finite differences, and how far from the true slope their own rounding may take them.
STEP, SLOPE_ERROR = 1e-6, 1e-5
# The functions that `tpu` refuses even on integers.
NOT_PLAIN = {"gather"}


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
    # Those that the source loads from a file.
    constants: dict[str, Array]
    inputs: dict[str, Array]
    # For `jvp` and `grad` they are those of `jvp`, the tangents with no rounding. The source's last one is a scalar.
    outputs: dict[str, Answer]
    # A pass that turns the source into the program to check.
    transform: str = ""
    # Whether it has i4, bools, or floats other than scales.
    floats: bool = False
    operations: Counter[str] = field(default_factory=Counter)
    # Where it is saved, if it is.
    path: Path | None = None

    @property
    def is_plain(self) -> bool:
        """Whether `tpu` takes it."""
        return not self.floats and not any(f"{name}(" in self.source for name in NOT_PLAIN)

    @property
    def statements(self) -> int:
        return sum(bool(line.partition("#")[0].strip()) for line in self.source.splitlines())

    @property
    def elements(self) -> int:
        """Of the largest array."""
        arrays = *self.constants.values(), *self.inputs.values(), *(each.band.true for each in self.outputs.values())
        return max(array.size for array in arrays)

    @property
    def key(self) -> tuple[str | bytes, ...]:
        arrays = *self.constants.values(), *self.inputs.values()
        return self.source, self.transform, *(array.tobytes() for array in arrays)


@dataclass(frozen=True)
class Forest:
    outputs: Sequence[Node]
    # Written into the program, though nothing needs them.
    unused: Sequence[Node] = ()
    # Each name is this and a number.
    prefix: str = "v"
    # "vmap", "jvp" or "grad", and the seed for all else that it needs.
    transform: str = ""
    seed: int = 0

    def case(self) -> Case:
        numbers, outputs = np.random.default_rng(self.seed), list(self.outputs)
        if differentiates := self.transform in ("jvp", "grad"):
            outputs.append(_weighted_total(outputs, numbers))
        writer = Writer(outputs, self.unused, self.prefix)
        answers = {writer.name(node): Answer.of(node) for node in outputs}
        nodes = in_order([*self.unused, *outputs])
        inputs = {writer.name(node): node for node in nodes if node.operation == "input"}
        floating = any(node.band and (node.operation, node.type) != ("const", Type.F32) for node in nodes)
        floating |= any(node.type is Type.I4 for node in nodes)
        arrays = {name: node.array for name, node in inputs.items()}
        case = Case(writer.text, writer.constants, arrays, answers, "", floating, writer.operations)
        if self.transform == "vmap" and inputs and max(node.array.ndim for node in nodes) < 6:
            return _batched(case, inputs, outputs, numbers)
        if differentiates and any(node.type.is_float for node in inputs.values()):
            return _differentiated(case, self.transform, inputs, outputs, numbers)
        return case


def _holding(node: Node, array: Array) -> Node:
    return oracle.floating("input", node.type, array) if node.band else replace(node, array=np.asarray(array))


def _batched(case: Case, inputs: dict[str, Node], outputs: list[Node], numbers: np.random.Generator) -> Case:
    """The answers come from a loop. Each case has its own order of a mapped input's elements."""
    size = int(numbers.choice((1, 2, 3, 5)))
    names = [name for name in inputs if numbers.random() < 0.7] or list(inputs)
    axes = [int(numbers.integers(-inputs[name].array.ndim - 1, inputs[name].array.ndim + 1)) for name in names]
    mapped = [inputs[name] for name in names]
    cases = [
        {node: _holding(node, numbers.permutation(node.array.ravel()).reshape(node.shape)) for node in mapped}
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


def _weighted_total(outputs: list[Node], numbers: np.random.Generator) -> Node:
    total = oracle.literal(0.0)
    for node in outputs:
        weights = oracle.floating("const", Type.F32, numbers.integers(-8, 9, node.shape) / 4)
        total = oracle.apply(
            "+", total, oracle.apply("sum", oracle.apply("*", node, weights, inline=True), inline=True)
        )
    return total


def _differentiated(
    case: Case, transform: str, inputs: dict[str, Node], outputs: list[Node], numbers: np.random.Generator
) -> Case:
    """The slopes come from finite differences. Where those of the two sides disagree, there is a kink or a jump."""
    varied = {name: node for name, node in inputs.items() if node.type.is_float}
    wrt = [name for name in varied if numbers.random() < 0.8] or list(varied)
    # Off the grid of a narrow type, where values tie.
    point = {name: node.array + numbers.uniform(-1e-3, 1e-3, node.shape) for name, node in varied.items()}
    way = {name: numbers.standard_normal(varied[name].shape) for name in wrt}

    def at(step: float) -> list[Node]:
        moved = {node: _holding(node, point[name] + step * way.get(name, 0)) for name, node in varied.items()}
        # What stop_gradient gives does not move.
        stopped = [node for node in in_order(outputs) if node.operation == "stop_gradient"]
        still = {node: _holding(node, point[name]) for name, node in varied.items()}
        return oracle.reevaluated(outputs, moved | dict(zip(stopped, oracle.reevaluated(stopped, still), strict=True)))

    rounded = {node: _holding(node, nearest(point[name], node.type)) for name, node in varied.items()}
    answers = dict(zip(case.outputs, map(Answer.of, oracle.reevaluated(outputs, rounded)), strict=True))
    for name, behind, here, ahead in zip(case.outputs, at(-STEP), at(0), at(STEP), strict=True):
        if here.type.is_float:
            left, right = (here.array - behind.array) / STEP, (ahead.array - here.array) / STEP
            slope = (left + right) / 2
            error = abs(right - left) + SLOPE_ERROR * (abs(slope).max() + abs(here.array).max() / 100 + 0.01)
            answers[f"d_{name}"] = Answer(here.type, Band(slope, slope - error, slope + error))
    listed = ",".join(f'"{name}"' for name in wrt)
    of = f' of="{list(case.outputs)[-1]}"' * (transform == "grad")
    arrays = case.inputs | point | {f"d_{name}": array for name, array in way.items()}
    return replace(case, inputs=arrays, outputs=answers, transform=f"{transform}{{wrt={listed}{of}}}")
