"""A run is cut into submissions of bounded duration, between which it can be interrupted."""

import signal

import numpy as np
import pytest

from accy.backends.vulkan import devices, pacing, runtime, shaders
from accy.backends.vulkan.pacing import SUBMISSION_SECONDS, Load, Pacer
from tests.helpers import agrees_with_ref, matmul, program

CHAIN = "input a : i8[70, 50]\ninput b : i8[50, 50]\nc = requant(a @ b, 0.001, i8)\nd = c @ b\noutput d, a"


def simulated_run(pacer, workgroup_seconds):
    """Each submission's duration on a device of 64 multiprocessors, and the slices in their order."""
    durations, order = [], []
    for slices in pacer.submissions():
        seconds = [-(-len(each.workgroups) // 64) * workgroup_seconds[each.dispatch] for each in slices]
        for each, taken in zip(slices, seconds, strict=True):
            pacer.observe(each, taken)
        durations.append(sum(seconds))
        order += slices
    return durations, order


@pytest.mark.parametrize("rate", [1e8, 1e9, 1e11])
def test_submissions_are_bounded_and_few_whatever_the_devices_speed(rate):
    loads = [Load(200_000, 10**6), *[Load(500, 10**4)] * 300, Load(3, 10**7), Load(9000, 10**7)]
    pacer, workgroup_seconds = Pacer(loads, "discrete GPU"), [load.operations_per_workgroup / rate for load in loads]
    for _ in range(2):
        durations, order = simulated_run(pacer, workgroup_seconds)
        assert max(durations) < 1 and len(durations) < 8 + 2 * sum(durations) / SUBMISSION_SECONDS
        covered = [(each.dispatch, workgroup) for each in order for workgroup in each.workgroups]
        assert covered == [(number, each) for number, load in enumerate(loads) for each in range(load.workgroups)]


@pytest.fixture
def submitted(monkeypatch):
    """The slices of each submission of kernels."""
    log, submit = [], runtime.Session._submit

    def logged(session, commands):
        log.extend([session.recorded] if commands is session.work else [])
        submit(session, commands)

    monkeypatch.setattr(runtime.Session, "_submit", logged)
    return log


def test_a_short_run_is_one_submission(submitted):
    agrees_with_ref(program(CHAIN), target="vulkan")
    assert [each.dispatch for each in submitted[0]] == [0, 1, 2]


def test_the_first_submission_of_a_large_product_is_a_small_part_of_it():
    (step,) = matmul(4096, 4096, 4096, types=("f32", "f32")).prepare("vulkan").artifact().image.details["steps"]
    load = Load(np.prod(step["workgroups"]), step["operations"] * step["threads"])
    assert step["macs"] <= load.workgroups * load.operations_per_workgroup < 4 * step["macs"]
    (first,) = next(Pacer([load], "CPU").submissions())
    assert len(first.workgroups) < load.workgroups / 100


@pytest.mark.parametrize("clock_bits", [64, 0])
def test_slices_of_a_grid_of_several_rows_and_cut_copies_give_the_same_outputs(monkeypatch, submitted, clock_bits):
    monkeypatch.setattr(devices.find_device(devices.choice(None)), "clock_bits", clock_bits)
    monkeypatch.setattr(shaders, "GRID_SIDE", 7)
    monkeypatch.setattr(pacing, "SUBMISSION_BYTES", 1000)
    # Five workgroups at a time, so that slices start and end inside rows.
    monkeypatch.setattr(
        Pacer, "observe", lambda pacer, done, _: pacer.workgroup_seconds.__setitem__(done.dispatch, 0.045)
    )
    monkeypatch.setattr(pacing, "OPERATIONS_PER_SECOND", dict.fromkeys(runtime.KINDS.values(), 1))
    report = agrees_with_ref(program(CHAIN), target="vulkan", opt=0)
    assert {1, 5} <= {len(each.workgroups) for slices in submitted for each in slices}
    assert (report["kernel_seconds"] is None) == (clock_bits == 0)


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkCmdDispatchBase"])
def test_an_interrupt_stops_a_run_and_the_program_runs_again(monkeypatch, submitted, call):
    monkeypatch.setattr(pacing, "SUBMISSION_SECONDS", 1e-12)
    compiled, real = program(CHAIN).compile("vulkan", opt=0), getattr(runtime.vk, call)
    inputs = [np.random.default_rng(0).integers(-128, 128, shape) for shape in ((70, 50), (50, 50))]

    def interrupted(*arguments):
        real(*arguments)
        if len(submitted) == 3:
            signal.default_int_handler(signal.SIGINT, None)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runtime.vk, call, interrupted)
        compiled.run(inputs)
    assert len(submitted) == 3
    assert (compiled.run(inputs)["d"] == program(CHAIN).run(inputs, "ref")["d"]).all() and len(submitted) > 20
