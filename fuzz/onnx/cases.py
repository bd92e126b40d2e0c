"""Draws the model that a seed and a number stand for: one operator or pattern, perhaps after a few others."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from onnx import defs

from accy.fuzz.onnx.drawing import GENERATORS, Draw, Refused, is_tame
from accy.fuzz.onnx.models import F32, I32, I64, RUN_TIME_TYPES, Case, Step, Value, type_code

# Importing each of these modules registers its generators.
GENERATOR_MODULES = (
    *("elementwise", "layout", "indexing", "layers", "recurrent", "attention", "control_flow"),
    *("quantised", "contrib", "patterns"),
)
for _name in GENERATOR_MODULES:
    import_module(f"accy.fuzz.onnx.{_name}")


class Subject(NamedTuple):
    """One version of an operator, or a pattern, with the opsets that it is drawn in."""

    name: str
    opsets: range


@cache
def subjects() -> tuple[Subject, ...]:
    """All subjects, each repeated as often as its generator's weight says."""
    found, schemas = [], defs.get_all_schemas_with_history()
    for name, generator in sorted(GENERATORS.items()):
        versions = {each.since_version: each.deprecated for each in schemas if (each.domain, each.name) == ("", name)}
        for first, end in pairwise([*sorted(generator.opsets or versions), defs.onnx_opset_version() + 1]):
            if not versions.get(first):
                found += [Subject(name, range(first, end))] * generator.weight
    return tuple(found)


def draw_case(seed: int, number: int, names: Collection[str] = ()) -> Case:
    """Draws one model. Consecutive numbers cycle through the subjects, or through those with the given names."""
    wanted = [each for each in subjects() if not names or each.name in names]
    subject, random = wanted[number % len(wanted)], np.random.default_rng([seed, number])
    # The first opset of a version is where a comparison of opsets is most easily off by one.
    opset = int(random.choice(subject.opsets)) if random.random() < 0.7 else subject.opsets.start
    generator = GENERATORS[subject.name]
    case = Case(
        opset,
        has_extremes=any((generator.is_data_movement, generator.is_elementwise, generator.takes_infinities))
        and random.random() < 0.3,
    )
    others = [each.name for each in subjects() if opset in each.opsets]
    before = [] if case.has_extremes else random.choice(others, random.choice([0, 0, 0, 1, 1, 2])).tolist()
    previous = None
    with suppress(Refused):
        for name in (*before, subject.name):
            previous = _step(random, case, name, previous)
    case.is_reversed = random.random() < 0.1
    return case


def _step(random: np.random.Generator, case: Case, name: str, previous: Value | None) -> Value | None:
    """Adds a step, and gives a result of it that the next step may read."""
    generator = GENERATORS[name]
    case.steps.append(step := Step(name, is_exact=generator.is_data_movement, is_elementwise=generator.is_elementwise))
    draw = Draw(random, case, step, previous, previous is None and random.random() < 0.2, name)
    generator.draw(draw)
    results = [case.values[each] for each in step.results]
    step.results = [_as_output(draw, each).name for each in results]
    return next(filter(is_tame, results), None)


def _as_output(draw: Draw, value: Value) -> Value:
    """An empty tensor shows only its shape. A constant of a type or a size that no program can hold becomes a float."""
    if not value.array.size:
        return draw.as_operator("Shape").node(value)
    is_too_wide = value.dtype == I64 and draw.is_folded and (value.array != value.array.astype(I32)).any()
    if value.dtype in RUN_TIME_TYPES and not is_too_wide:
        return value
    return draw.as_operator("Cast").node(value, to="FLOAT" if draw.opset < 6 else type_code(F32))
