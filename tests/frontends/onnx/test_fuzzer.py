"""A short run of the importer's fuzzer, and what it covers. `make fuzz-onnx` is the long run.

Where onnxruntime departs from ONNX's specification, `fuzz/onnx/departures.py` says so and gives the specified result.
"""

import shlex
from collections import Counter, defaultdict

import numpy as np
import pytest
from typer.testing import CliRunner

import accy
from accy.frontends.graphs import arithmetic
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.onnx import resizing
from accy.frontends.onnx.registry import HANDLERS, OLDER_HANDLERS, OWN, handler_for
from accy.fuzz.onnx import command, plant
from accy.fuzz.onnx.cases import draw_case, subjects
from accy.fuzz.onnx.check import Outcome
from accy.fuzz.onnx.command import Trial
from accy.fuzz.onnx.drawing import GENERATORS
from accy.fuzz.onnx.models import FLOATS, MOVABLE_TYPES, RUN_TIME_TYPES, Call, Source
from accy.fuzz.plant import PACKAGE

SEED = 0
# Each operator's domain and type, and the fuzzer's name for it.
OPERATORS = {
    (domain, op_type): f"{domain}.{op_type}" if domain and ("", op_type) in HANDLERS else op_type
    for domain, op_type in HANDLERS
    if domain != OWN
}


def test_every_version_of_every_operator():
    trials = [Trial(SEED, number) for number in range(len(subjects()))]
    outcomes = [trial.run() for trial in trials]
    failures = [
        f"{each}\n{trial.replay}" for trial, each in zip(trials, outcomes, strict=True) if isinstance(each, str)
    ]
    assert not failures, "\n\n".join(failures)
    counts = Counter(outcomes)
    assert counts[Outcome.REFUSED] < len(trials) / 15 and counts[Outcome.GRADIENTS] > len(trials) / 4


def test_every_operator_has_a_generator():
    assert not set(OPERATORS.values()) - GENERATORS.keys()


def test_every_attribute_of_every_handler_is_drawn():
    for (domain, op_type), subject in OPERATORS.items():
        handlers = [HANDLERS[domain, op_type], *OLDER_HANDLERS.get((domain, op_type), {}).values()]
        missing = {(handler.function, name) for handler in handlers for name in handler.attributes}
        for number in range(300):
            if not missing:
                break
            for node in draw_case(SEED, number, [subject]).steps[-1].nodes:
                if node.op_type == subject:
                    missing -= {(handler_for(domain, op_type, node.opset).function, name) for name in node.attributes}
        assert not missing, op_type


def test_every_type_and_way_to_give_an_operand_is_drawn():
    drawn = defaultdict(set)
    for number in range(200):
        case = draw_case(SEED, number, ["Transpose", "Cast"])
        drawn["types"] |= {each.dtype for each in case.values.values()}
        drawn["sources"] |= {each.source for each in case.values.values()}
        drawn["calls"] |= {node.call for node in case.nodes}
    assert drawn["types"] >= {*RUN_TIME_TYPES, *MOVABLE_TYPES, *FLOATS}
    assert drawn["sources"] == set(Source) and drawn["calls"] == set(Call)


def test_a_seed_decides_the_models():
    first, again, other = (draw_case(seed, 5).proto for seed in (1, 1, 2))
    assert first == again != other


def first_failure(subject):
    trials = (Trial(SEED, number, [subject]) for number in range(200))
    return next((trial, outcome) for trial in trials if isinstance(outcome := trial.run(), str))


def test_a_wrong_value_is_caught_and_can_be_replayed(monkeypatch, here):
    with monkeypatch.context() as faulty:
        faulty.setitem(resizing.ROUNDINGS, "ceil", np.floor)
        trial, problem = first_failure("Resize")
    assert "Resize gives" in problem and "elements wrong" in problem
    result = CliRunner().invoke(command.app, [*shlex.split(trial.replay)[3:], "--jobs=1"])
    assert result.exit_code == 0 and "Resize" in result.stdout and "1 models" in result.stdout
    assert accy.load("failure.onnx").run(dict(np.load("failure.npz")), "ref")


def test_a_wrong_gradient_is_caught(monkeypatch):
    right = arithmetic.hard_sigmoid
    monkeypatch.setattr(
        arithmetic, "hard_sigmoid", lambda build, x, **line: right(build, build.stop_gradient(x), **line)
    )
    assert "finite differences give" in first_failure("HardSwish")[1]


def test_a_refusal_that_the_docs_lack_is_caught(monkeypatch):
    monkeypatch.setattr(NodeBuilder, "transpose", lambda build, x, axes: build.reshape(x, [-1]))
    assert "which the docs do not allow" in first_failure("Transpose")[1]


@pytest.mark.parametrize("fault", plant.FAULTS, ids=lambda fault: fault.name)
def test_each_planted_fault_has_its_line(fault):
    assert (PACKAGE / fault.file).read_text().count(fault.right) == 1
