"""Seeded random programs, on the RTL at every level, against the generator's own answers."""

from functools import partial
from random import Random

import pytest

from accy.dialects.locations import span_of
from accy.dialects.text import parse_module, print_module
from accy.fuzz.check import check_on_rtl, check_outputs, loaded
from accy.fuzz.programs import generate
from accy.passes.manager import PassManager
from accy.program import find_backend
from accy.support.diagnostics import CheckError, Source
from tests.helpers import HARDWARE_OF, program

BATCH = 20


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--programs")
        batches = [range(start, start + BATCH) for start in range(first, first + count, BATCH)]
        metafunc.parametrize("seeds", batches, ids=[f"{batch.start}-{batch.stop - 1}" for batch in batches])


@pytest.mark.parametrize("target", HARDWARE_OF)
def test_answers_and_cycles_are_exact(target, seeds):
    for seed in seeds:
        case, hw = generate(Random(seed)), HARDWARE_OF[target][seed % 4]
        with loaded(case, f"seed {seed}, --hw {hw}") as source:
            check_outputs(source.run(case.inputs, "ref"), case.outputs)
            for level in (0, 1, 2):
                check_on_rtl(source, case.inputs, case.outputs, target=target, opt=level, hw=hw, seed=seed)
            if seed % 3 == 0:
                check_on_rtl(source, case.inputs, case.outputs, target=target, hw=hw, seed=seed, stall_percent=35)


def note_stage(stages, _, module):
    unplaced = {op.name.partition(".")[2] for op in module.body.walk() if not span_of(op)}
    assert unplaced <= {"ranges_checked", "core", "synchronised", "device"}
    stages.append(print_module(module, locations=True))


@pytest.mark.parametrize("target", HARDWARE_OF)
def test_every_stage_survives_printing_and_parsing(target, seeds):
    for seed in seeds[::5]:
        with loaded(generate(Random(seed)), f"seed {seed}") as source:
            hw, stages = HARDWARE_OF[target][seed % 4], []
            manager = PassManager(True, partial(note_stage, stages))
            module = source.module.clone()
            manager.run(find_backend(target, 2).pipeline(module, 2, hw), module)
            for text in dict.fromkeys(stages):
                parsed = parse_module(Source("stage.mlir", text))
                assert print_module(parsed, locations=True) == text


def test_the_check_can_fail():
    case = generate(Random(1))
    name, answer = next(iter(case.outputs.items()))
    wrong = answer.copy()
    wrong.flat[-1] ^= 1
    with loaded(case, "") as source, pytest.raises(CheckError, match=f"output '{name}': 1 of"):
        check_on_rtl(source, case.inputs, case.outputs | {name: wrong})


def test_the_check_sees_a_wrong_prediction(monkeypatch):
    monkeypatch.setattr("accy.dialects.tpu.timing.QUEUE_CYCLES", 3)
    source = program("const c : i8[] = 1\noutput c")
    with pytest.raises(CheckError, match="but predicted"):
        check_on_rtl(source, {}, source.run({}, "ref"))
