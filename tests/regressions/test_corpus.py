"""Programs that are easy to get wrong, each on every target, at every level and on large and small hardware."""

from pathlib import Path

import pytest

import accy
from accy.fuzz.failures import saved_case, saved_runs
from accy.fuzz.targets import TARGETS, Run
from accy.fuzz.trial import try_case
from tests.helpers import HARDWARE_OF, agrees_with_ref

HERE = Path(__file__).parent
# The last failure is left out until someone gives it a name.
CORPUS = sorted(HERE.rglob("[!_]*.tiny"))
PAIRS = [(path, target) for path in CORPUS for target in TARGETS]
KERNEL_TARGETS = [target for target in TARGETS if target != "tpu"]


def name_of(parameter):
    return getattr(parameter, "stem", parameter)


@pytest.mark.parametrize("size", [0, 1], ids=["default", "small"])
@pytest.mark.parametrize(("path", "target"), PAIRS, ids=name_of)
def test_program(path, size, target):
    source, hw = accy.load(path), HARDWARE_OF[target][size]
    schedules = TARGETS[target].schedules
    # -O0 runs on the default hardware, and -O1 on the small.
    agrees_with_ref(source, target=target, opt=size, hw=hw, extremes=size == 1)
    agrees_with_ref(source, target=target, hw=hw, schedule=schedules[0], saved=bool(size))
    last = schedules[-2:][size % len(schedules)]
    # Round trips through text are slow, and these targets share most of their passes, so they take turns.
    turn = KERNEL_TARGETS[CORPUS.index(path) % len(KERNEL_TARGETS)]
    round_trip = not size and target in ("tpu", turn)
    agrees_with_ref(source, target=target, hw=hw, schedule=last, stall_percent=30, round_trip=round_trip)


@pytest.mark.parametrize(
    ("path", "target"), [each for each in PAIRS if each[0].with_suffix(".npz").exists()], ids=name_of
)
def test_saved_failure(path, target):
    """Each target runs only its own saved runs, so that a machine with a GPU and no Verilator can test cuda."""
    saved = [run for run in saved_runs(path) if run.target == target] or [Run(target)]
    assert try_case(saved_case(path), [run._replace(opt=level) for run in saved for level in (0, 1, 2)]).failure is None
