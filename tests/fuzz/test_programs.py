"""The generator, and a quick seeded run of its programs through every check."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

from accy.dialects import tiny
from accy.fuzz import coverage
from accy.fuzz.campaign import try_program
from accy.fuzz.floats import is_single
from accy.fuzz.programs import programs
from accy.fuzz.search import drawn
from accy.fuzz.targets import TARGETS
from accy.fuzz.trial import loaded, planned_runs, try_case

BATCH = 10


@pytest.mark.parametrize("first", range(1, 41, BATCH))
def test_every_check_passes(first):
    for number in range(first, first + BATCH):
        outcome = try_program(0, list(TARGETS), number)
        assert outcome.failure is None, f"accy-fuzz --seed 0 --first {number} --programs 1"


@settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(programs())
def test_the_simple_programs_that_shrinking_reaches_are_valid_too(forest):
    assert try_case(forest.case(), []).failure is None


def test_every_operation_type_and_rank_appears():
    cases = [drawn(1, number).case() for number in range(400)]
    found = coverage.tables({"operations": sum((case.operations for case in cases), Counter())}, ["ref"])
    assert all(found["operations"].values())
    ops = [op for case in cases for op in loaded(case).module.ops if isinstance(op, tiny.TinyOp)]
    assert {type(op) for op in ops} >= set(tiny.PRIMITIVES) - {tiny.Quantise, tiny.Dequantise}
    assert {len(op.spec.shape) for op in ops} == set(range(7))


def test_the_float_bounds_are_tight():
    """A check that allows anything cannot fail."""
    cases = [case for number in range(400) if (case := drawn(1, number).case()).floats]
    exact = [case for case in cases if not case.transform.startswith(("jvp", "grad", "quantize"))]
    bands = [each.band for case in exact for each in case.outputs.values()]
    with np.errstate(invalid="ignore"):
        single = [is_single(band).mean() for band in bands]
        narrow = [(is_single(band) | (band.high - band.low < abs(band.low) / 100)).mean() for band in bands]
    assert np.mean(single) > 0.4 and np.mean(narrow) > 0.9


def test_a_program_depends_only_on_its_seed_and_number():
    assert drawn(3, 5).case().key == drawn(3, 5).case().key
    assert len({drawn(seed, number).case().key for seed in range(4) for number in range(5)}) == 20
    assert planned_runs(3, 5, ["gpu"]) == planned_runs(3, 5, ["tpu", "gpu"])[3:]
