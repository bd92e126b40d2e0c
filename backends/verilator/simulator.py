"""Drives hw/sim/harness.cpp: starts a core on a memory image and waits for it."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_char, c_int, c_uint32, c_uint64, c_void_p
from dataclasses import replace
from enum import IntEnum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accy.backends.base import DEFAULT_BASE, Host
from accy.backends.probes import NO_PROBES, Probes
from accy.backends.verilator.counters import LOGS, STATUS_REGISTERS, Counters
from accy.backends.verilator.models import Design, model_library
from accy.support.diagnostics import CheckError, ToolError
from accy.support.dtypes import Array
from accy.support.files import atomic_path
from accy.support.progress import progress

# Python sees an interrupt only between calls, so each one is short.
CYCLES_PER_CALL, WAVE_CYCLES_PER_CALL = 20_000, 2_000
SPARE_CYCLES = 10_000
NEVER = (1 << 64) - 1


class Job(NamedTuple):
    """One run of a core. The program's stores change `memory` in place."""

    memory: Array
    # The first instructions' address in `memory`, and their length in words.
    boot: tuple[int, int]
    expected_cycles: int
    # Where the core finds `memory`. Any access outside it is an error.
    base: int = DEFAULT_BASE
    abort_cycle: int | None = None


class _State(IntEnum):
    """The harness's `State`."""

    RUNNING = 0
    DONE = auto()
    FAILED = auto()
    OUTSIDE_WINDOW = auto()
    DONE_EARLY = auto()
    ACTIVE_AFTER_DONE = auto()


VIOLATIONS = {
    _State.FAILED: "an assertion in the core's RTL failed",
    _State.OUTSIDE_WINDOW: "bad device: the core used an address outside its window of memory",
    _State.DONE_EARLY: "bad device: the core signalled done while memory still owed it a response",
    _State.ACTIVE_AFTER_DONE: "bad device: the core did not stay silent after it signalled done",
}


class SimulationTimeout(CheckError):
    # How many times bit 0 of `events_o` had pulsed by the timeout.
    finished = 0


def blank_memory(size: int, background: int | None) -> Array:
    """A memory of zeros, or of random bytes if `background` gives a seed."""
    if background is None:
        return np.zeros(size, np.uint8)
    return np.random.default_rng(background).integers(256, size=size, dtype=np.uint8)


@cache
def _harness(library: Path) -> ctypes.CDLL:
    try:
        harness = ctypes.CDLL(str(library))
    except OSError as error:
        raise ToolError(
            f"cannot load the cached model: {error}", notes=[f"delete {library} to build it again"]
        ) from None
    for name, result, arguments in (
        ("accy_open", c_void_p, [c_uint32] * 3),
        ("accy_start", None, [c_void_p, c_void_p, *[c_uint32] * 4, c_uint64]),
        ("accy_linger", c_int, [c_void_p]),
        ("accy_run", c_int, [c_void_p, c_uint64]),
        ("accy_status", c_uint64, [c_void_p, c_uint32]),
        ("accy_watch", None, [c_void_p]),
        ("accy_log_size", c_uint64, [c_void_p, c_uint32]),
        ("accy_log", c_void_p, [c_void_p, c_uint32]),
        ("accy_close", c_int, [c_void_p]),
    ):
        function = getattr(harness, name)
        function.restype, function.argtypes = result, arguments
    return harness


def jobs_for(host: Host, memory: Array, boot: tuple[int, int], expected_cycles: int) -> list[Job]:
    """The run that `host` asks for, after any earlier one, which has a copy of the memory at another base."""
    job = Job(memory, boot, expected_cycles, host.base, host.abort_cycle)
    if host.earlier_cycles is None:
        return [job]
    return [Job(memory.copy(), boot, expected_cycles, 0 if host.base else DEFAULT_BASE, host.earlier_cycles), job]


def simulate(
    design: Design,
    jobs: Sequence[Job],
    latency: int,
    host: Host,
    *,
    allow_slack: bool = True,
    probes: Probes = NO_PROBES,
) -> Counters:
    """Runs `jobs` on one core, each from the cycle in which the one before is done, and returns the last's counters.

    `host` gives the stalls and the seed. A core that runs past a job's `expected_cycles`, or far past them with
    `allow_slack`, counts as hung.
    """
    wave = probes.wave
    harness = _harness(model_library(replace(design, wave=wave.format) if wave else design))
    slowdown = 1 if host.stall_percent in (0, 100) else (100 / (100 - host.stall_percent)) ** 2
    stride = WAVE_CYCLES_PER_CALL if wave else CYCLES_PER_CALL
    with ExitStack() as stack:
        wave_path = stack.enter_context(atomic_path(wave.path)) if wave else ""
        simulation = harness.accy_open(latency, host.stall_percent, host.seed)
        stack.callback(_close, harness, simulation)
        if probes.timeline:
            harness.accy_watch(simulation)
        for number, job in enumerate(jobs, 1):
            limit = int(slowdown * job.expected_cycles)
            if allow_slack:
                limit = 2 * limit + SPARE_CYCLES
            abort_cycle = NEVER if job.abort_cycle is None else job.abort_cycle
            harness.accy_start(simulation, job.memory.ctypes.data, job.memory.size, job.base, *job.boot, abort_cycle)
            if wave and number == len(jobs):
                cycles = range(limit) if wave.cycles is None else wave.cycles
                harness.accy_wave(
                    c_void_p(simulation), os.fsencode(wave_path), c_uint64(cycles.start), c_uint64(cycles.stop)
                )
            with progress("simulating", job.expected_cycles) as update:
                now = 0
                while not (state := harness.accy_run(simulation, now := min(now + stride, limit))) and now < limit:
                    update(now)
            if state != _State.DONE:
                break
        else:
            state = harness.accy_linger(simulation)
        status = [harness.accy_status(simulation, index) for index in range(STATUS_REGISTERS)]
        counters = Counters.of(status, [_log(harness, simulation, log) for log in range(LOGS)])
    # Raise only now that the waveform file is saved: it is most useful when the run goes wrong.
    if state in VIOLATIONS:
        raise CheckError(VIOLATIONS[state])
    if state == _State.RUNNING:
        timeout = SimulationTimeout(
            f"the core hangs: it is not done after {limit:,} cycles, and should take {job.expected_cycles:,}"
        )
        timeout.finished = len(counters.events[0])
        raise timeout
    return counters


def _close(harness: ctypes.CDLL, simulation: int) -> None:
    if number := harness.accy_close(simulation):
        raise OSError(number, os.strerror(number))


def _log(harness: ctypes.CDLL, simulation: int, log: int) -> Array:
    size = np.dtype(np.int64).itemsize * harness.accy_log_size(simulation, log)
    return np.frombuffer(bytes((c_char * size).from_address(harness.accy_log(simulation, log) or 0)), np.int64)
