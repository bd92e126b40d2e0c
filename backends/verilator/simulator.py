"""Drives hw/sim/harness.cpp: starts a core on a memory image and waits for it."""

import ctypes
from ctypes import POINTER, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accy.backends.verilator.counters import STATUS_REGISTERS, Counters
from accy.backends.verilator.models import Design, model_library
from accy.support.diagnostics import CheckError, ToolError
from accy.support.dtypes import Array
from accy.support.progress import progress

EVENT_KINDS = 8
# Python sees an interrupt only between calls, so each one is short.
CYCLES_PER_CALL = 20_000
SPARE_CYCLES = 10_000


class PortTiming(NamedTuple):
    latency: int
    # The share of cycles in which each of the port's channels refuses to move, at random.
    stall_percent: int = 0
    # Also decides what registers and on-chip memories hold at the start.
    seed: int = 0


class Overrun(CheckError):
    # How many events of the first kind had happened.
    finished = 0


def blank_memory(size: int, background: int | None) -> Array:
    """Zeros, or with a `background` seed, random bytes."""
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
        ("accy_event_count", c_uint64, [c_void_p, c_uint32]),
        ("accy_events", POINTER(c_uint64), [c_void_p, c_uint32]),
        ("accy_close", None, [c_void_p]),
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
    patient: bool = True,
) -> Counters:
    """Changes `memory` as the program does.

    `boot` is the first instructions' address and their length in words. A core that runs past
    `expected_cycles`, or if `patient` far past, counts as hung.
    """
    harness = _harness(model_library(design))
    slowdown = 1 if port.stall_percent in (0, 100) else (100 / (100 - port.stall_percent)) ** 2
    limit = int(slowdown * expected_cycles)
    if patient:
        limit = 2 * limit + SPARE_CYCLES
    simulation = harness.accy_open(memory.ctypes.data, memory.size, *boot, *port)
    try:
        with progress("simulating", expected_cycles) as update:
            cycle = 0
            while (state := harness.accy_run(simulation, cycle := min(cycle + CYCLES_PER_CALL, limit))) == 0:
                if cycle == limit:
                    overrun = Overrun(
                        f"the core hangs: it is not done after {limit:,} cycles, and should take {expected_cycles:,}"
                    )
                    overrun.finished = harness.accy_event_count(simulation, 0)
                    raise overrun
                update(cycle)
        if state < 0:
            raise CheckError("an assertion in the core's RTL failed")
        status = [harness.accy_status(simulation, index) for index in range(STATUS_REGISTERS)]
        events = [
            np.array(harness.accy_events(simulation, kind)[: harness.accy_event_count(simulation, kind)], np.uint64)
            for kind in range(EVENT_KINDS)
        ]
        return Counters.of(status, events)
    finally:
        harness.accy_close(simulation)
