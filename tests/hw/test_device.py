"""Both cores as devices: any base address, aborts, faults, and runs that follow each other with no reset.

In every run the harness itself checks that the core keeps to its window, and is silent from `done_o` on.
"""

import numpy as np
import pytest

from accy.backends.base import Host
from accy.backends.gpu import core as gpu
from accy.backends.tpu import core as tpu
from accy.backends.verilator.simulator import Job, simulate
from accy.dialects.simt import isa as simt_isa
from accy.dialects.simt.binary import HEADER_BYTES
from accy.dialects.tpu import isa as tpu_isa
from accy.support.diagnostics import CheckError
from accy.support.sampling import sample_inputs
from tests.helpers import matmul

FAULTS = {"tpu": tpu_isa.Fault, "gpu": simt_isa.Fault}
# The cycles in which a core stops, besides the memory's latency.
STOP_CYCLES = 3


class Device:
    def __init__(self, target):
        self.faults, compiled = FAULTS[target], matmul(24, 40, 36, "relu(A @ B)").compile(target)
        self.executable = executable = compiled.executable
        self.memory = executable.memory_image(sample_inputs(compiled.inputs, 0), background=1)
        self.cycles, self.latency = executable.estimate()["predicted_cycles"][0], executable.hardware.latency
        if target == "tpu":
            self.design = tpu.design(executable.hardware)
            self.boot = executable.stream.boot_word * tpu_isa.WORD_BYTES, executable.stream.boot_words
            self.last_instruction = max(executable.stream.instructions) * tpu_isa.WORD_BYTES
        else:
            self.design = gpu.design(executable.hardware)
            self.boot = executable.code_start, executable.launches[0].chunks
            before_last = simt_isa.INSTRUCTION_BYTES * (len(executable.launches[0].code) - 1)
            self.last_instruction = executable.code_start + HEADER_BYTES + before_last
        self.finished, self.counters = self.run(self.job())

    def job(self, **settings):
        return Job(self.memory.copy(), self.boot, self.cycles)._replace(**settings)

    def run(self, *jobs, **host):
        return jobs[-1].memory, simulate(self.design, jobs, self.latency, Host(**host))

    def runs_as_new(self, *jobs, stall_percent=0, seed=0):
        memory, counters = self.run(*jobs, stall_percent=stall_percent, seed=seed)
        same = ["fault", "bytes_read", "bytes_written", "core_counters"] + ["cycles", "causes"] * (not stall_percent)
        assert {key: getattr(counters, key) for key in same} == {key: getattr(self.counters, key) for key in same}
        assert (memory == self.finished).all()


@pytest.fixture(scope="module", params=list(FAULTS))
def device(request):
    return Device(request.param)


def test_a_program_runs_at_any_base(device):
    assert (device.counters.fault, device.counters.cycles) == (0, device.cycles)
    for base in (0, 16, 0x1234_5670, (1 << 32) - device.memory.size):
        device.runs_as_new(device.job(base=base))


def test_a_bad_window_is_refused_before_any_access(device):
    past_the_top = (1 << 32) - device.memory.size + 16
    for job in (device.job(base=8), device.job(base=past_the_top), device.job(memory=device.memory[:-4].copy())):
        _, counters = device.run(job)
        assert (device.faults(counters.fault).name, counters.bytes_read) == ("BAD_BASE", 0)
        device.runs_as_new(job, device.job())


@pytest.mark.parametrize("stall_percent", [0, 60])
def test_a_second_run_needs_no_reset(device, stall_percent):
    device.runs_as_new(device.job(base=64), device.job(), stall_percent=stall_percent)


@pytest.mark.parametrize("stall_percent", [0, 60])
def test_a_run_after_an_abort_at_any_time_is_as_new(device, stall_percent):
    for seed, cycle in enumerate([1, 2, *np.linspace(3, device.cycles - 1, 14, dtype=int).tolist()]):
        device.runs_as_new(device.job(abort_cycle=cycle), device.job(), stall_percent=stall_percent, seed=seed)


def test_an_abort_waits_only_for_what_is_on_the_bus(device):
    written = set()
    for cycle in np.linspace(1, device.cycles - 1, 24, dtype=int).tolist():
        memory, counters = device.run(device.job(abort_cycle=cycle))
        assert device.faults(counters.fault).name == "ABORTED"
        assert cycle < counters.cycles <= cycle + device.latency + STOP_CYCLES
        # Whatever was written is right, and is counted.
        changed = memory != device.memory
        assert (memory == device.finished)[changed].all() and changed.sum() <= counters.bytes_written
        written.add(counters.bytes_written)
    assert len(written) > 2


def test_an_abort_is_reported(device):
    with pytest.raises(CheckError, match="the run was aborted"):
        device.executable.run_image(device.memory.copy(), Host(abort_cycle=100))


@pytest.mark.parametrize("stall_percent", [0, 60])
def test_a_run_after_a_fault_is_as_new(device, stall_percent):
    broken = device.job()
    # The program's last instruction becomes cleared memory, which is illegal on both cores.
    broken.memory[device.last_instruction :] = 0
    _, counters = device.run(broken._replace(memory=broken.memory.copy()), stall_percent=stall_percent)
    assert device.faults(counters.fault).name == "ILLEGAL_INSTRUCTION"
    device.runs_as_new(broken, device.job(), stall_percent=stall_percent)
