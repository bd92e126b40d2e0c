"""Drives hw/sim/harness.cpp: starts a core on a memory image and waits for it."""

import ctypes
import os
from contextlib import ExitStack
from ctypes import c_char, c_int, c_uint32, c_uint64, c_void_p
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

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


class PortTiming(NamedTuple):
    latency: int
    # The share of cycles in which each of the port's channels stalls, at random.
    stall_percent: int = 0
    # Seeds the stalls, and the initial contents of registers and on-chip memories.
    seed: int = 0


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
        ("accy_open", c_void_p, [c_void_p, *[c_uint32] * 6]),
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


def simulate(
    design: Design,
    memory: Array,
    boot: tuple[int, int],
    port: PortTiming,
    expected_cycles: int,
    *,
    allow_slack: bool = True,
    probes: Probes = NO_PROBES,
) -> Counters:
    """Runs the core until it is done. The program's stores change `memory` in place.

    `boot` is the first instructions' address and their length in words. A core that runs past
    `expected_cycles`, or far past them with `allow_slack`, counts as hung.
    """
    wave = probes.wave
    harness = _harness(model_library(replace(design, wave=wave.format) if wave else design))
    slowdown = 1 if port.stall_percent in (0, 100) else (100 / (100 - port.stall_percent)) ** 2
    limit = int(slowdown * expected_cycles)
    if allow_slack:
        limit = 2 * limit + SPARE_CYCLES
    with ExitStack() as stack:
        wave_path = stack.enter_context(atomic_path(wave.path)) if wave else ""
        simulation = harness.accy_open(memory.ctypes.data, memory.size, *boot, *port)
        stack.callback(_close, harness, simulation)
        if probes.timeline:
            harness.accy_watch(simulation)
        if wave:
            cycles = range(limit) if wave.cycles is None else wave.cycles
            harness.accy_wave(
                c_void_p(simulation), os.fsencode(wave_path), c_uint64(cycles.start), c_uint64(cycles.stop)
            )
        with progress("simulating", expected_cycles) as update:
            cycle, stride = 0, WAVE_CYCLES_PER_CALL if wave else CYCLES_PER_CALL
            while not (state := harness.accy_run(simulation, cycle := min(cycle + stride, limit))) and cycle < limit:
                update(cycle)
        status = [harness.accy_status(simulation, index) for index in range(STATUS_REGISTERS)]
        counters = Counters.of(status, [_log(harness, simulation, log) for log in range(LOGS)])
    # Raise only now that the waveform file is saved: it is most useful when the run goes wrong.
    if state < 0:
        raise CheckError("an assertion in the core's RTL failed")
    if state == 0:
        timeout = SimulationTimeout(
            f"the core hangs: it is not done after {limit:,} cycles, and should take {expected_cycles:,}"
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
