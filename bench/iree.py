"""IREE's Vulkan backend, as a baseline. Its programs are written in JAX, or in linalg where that has the operation."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
from iree import compiler, runtime

from accy.support.dtypes import Array

T = TypeVar("T")

# IREE's default for any Vulkan device, and a GPU target whose settings can suit lavapipe better.
TARGETS: list[list[str]] = [[], ["--iree-vulkan-target=valhall4"]]
IDLE_CALLS = 200


class Peer:
    """IREE's runtime, in a process that is stopped between measurements.

    On lavapipe two of its threads poll without a pause, and take processor time from any kernel, its own too.
    With `calm`, those threads get only the time that nothing else wants.
    """

    def __init__(self, *, calm: bool) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.pool.submit(os.getpid).result()
        inputs = [np.ones(1, np.float32)]
        self.load(next(binaries([from_jax(lambda x: x + x, inputs)])), inputs)
        if calm:
            self._call(_calm)
        # IREE's runtime gives no timestamps, so the time of an almost empty call is subtracted instead.
        self.call_seconds = min(self._call(_seconds, 0) for _ in range(IDLE_CALLS))

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        os.kill(self.pid, signal.SIGCONT)
        try:
            return self.pool.submit(function, *arguments).result()
        finally:
            os.kill(self.pid, signal.SIGSTOP)

    def load(self, binary: bytes, inputs: Sequence[Array]) -> tuple[int, list[Array]]:
        """Loads a program and its inputs, which stay on the device. Returns an id for the program, and its outputs."""
        return self._call(_load, binary, inputs)

    def seconds(self, number: int) -> float:
        return self._call(_seconds, number) - self.call_seconds

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self.pool.shutdown()


_loaded: list[tuple[Callable[..., object], list[runtime.DeviceArray]]] = []


@cache
def _config() -> runtime.Config:
    return runtime.Config("vulkan")


def _load(binary: bytes, inputs: Sequence[Array]) -> tuple[int, list[Array]]:
    context = runtime.SystemContext(config=_config())
    context.add_vm_module(module := runtime.VmModule.copy_buffer(context.instance, binary))
    main, given = context.modules[module.name].main, [runtime.asdevicearray(_config().device, each) for each in inputs]
    _loaded.append((main, given))
    results = main(*given)
    return len(_loaded) - 1, [_fetched(each) for each in (results if isinstance(results, tuple) else [results])]


def _seconds(number: int) -> float:
    (main, given), started = _loaded[number], time.perf_counter()
    main(*given)
    return time.perf_counter() - started


def _calm() -> None:
    time.sleep(0.2)
    for thread in Path("/proc/self/task").iterdir():
        if (thread / "stat").read_text().rpartition(")")[2].split()[0] == "R" and int(thread.name) != os.getpid():
            os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))


def _fetched(array: runtime.DeviceArray) -> Array:
    """Copies an array to the host. IREE's own `to_host` fails on lavapipe, for want of a page-aligned array."""
    device, source = _config().device, array._buffer_view.get_buffer()
    kind = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
    usage = runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED
    staging, done = (
        device.allocator.allocate_buffer(int(kind), int(usage), source.byte_length()),
        device.create_semaphore(0),
    )
    device.queue_copy(source, staging, [(done, 0)], [(done, 1)])
    runtime.HalFence.create_at(done, 1).wait()
    return np.array(staging.map().asarray(array._buffer_view.shape, array.dtype))


def binaries(texts: Sequence[str]) -> Iterator[bytes]:
    """Compiles each text for each of `TARGETS`, and skips the combinations that IREE cannot compile."""
    for text in texts:
        for flags in TARGETS:
            with suppress(compiler.CompilerToolError):
                yield compiler.compile_str(text, extra_args=["--iree-hal-target-device=vulkan", *flags])


def from_jax(function: Callable[..., object], inputs: Sequence[Array]) -> str:
    text: str = jax.jit(function).lower(*inputs).as_text()
    return text


def linalg_softmax(rows: int, columns: int) -> str:
    kind = f"tensor<{rows}x{columns}xf32>"
    return f"""func.func @main(%x: {kind}) -> {kind} {{
      %empty = tensor.empty() : {kind}
      %y = linalg.softmax dimension(1) ins(%x : {kind}) outs(%empty : {kind}) -> {kind}
      return %y : {kind}
    }}"""


def linalg_conv1d(channels: int, filters: int, length: int, taps: int, pad: int, dilation: int) -> str:
    shapes = (1, channels, length), (1, channels, length + 2 * pad), (filters, channels, taps)
    outputs = 1, filters, length + 2 * pad - dilation * (taps - 1)
    x, padded, w, y = (f"tensor<{'x'.join(map(str, shape))}xf32>" for shape in (*shapes, outputs))
    return f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %zero = arith.constant 0.0 : f32
      %padded = tensor.pad %x low[0, 0, {pad}] high[0, 0, {pad}] {{
      ^bb0(%n: index, %c: index, %t: index):
        tensor.yield %zero : f32
      }} : {x} to {padded}
      %empty = tensor.empty() : {y}
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
      %y = linalg.conv_1d_ncw_fcw {{dilations = dense<{dilation}> : tensor<1xi64>, strides = dense<1> : tensor<1xi64>}}
        ins(%padded, %w : {padded}, {w}) outs(%zeros : {y}) -> {y}
      return %y : {y}
    }}"""
