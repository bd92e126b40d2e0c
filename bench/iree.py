"""IREE's Vulkan back end, as a peer. Its programs are written in JAX, or in linalg where that has the operation."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from iree import compiler, runtime

from accy.support.dtypes import Array

# Its default for any Vulkan device, and the GPU whose settings suit lavapipe best.
TARGETS = {"default": [], "valhall4": ["--iree-vulkan-target=valhall4"]}


class Loaded:
    """One program on the device, with its inputs already there."""

    def __init__(self, text: str, flags: Sequence[str], inputs: Sequence[Array]) -> None:
        binary = compiler.compile_str(text, extra_args=["--iree-hal-target-device=vulkan", *flags])
        self.context = runtime.SystemContext(config=_config())
        self.context.add_vm_module(module := runtime.VmModule.copy_buffer(self.context.instance, binary))
        self.main = self.context.modules[module.name].main
        self.inputs = [runtime.asdevicearray(_config().device, array) for array in inputs]

    def outputs(self) -> list[Array]:
        results = self.main(*self.inputs)
        return [_fetched(each) for each in (results if isinstance(results, tuple) else [results])]

    def seconds(self) -> float:
        started = time.perf_counter()
        self.main(*self.inputs)
        return time.perf_counter() - started


def _fetched(array: Any) -> Array:
    """Its own `to_host` fails on lavapipe, for want of a page-aligned array."""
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


@cache
def _config() -> Any:
    return runtime.Config("vulkan")


@cache
def call_seconds() -> float:
    """What a call costs with next to no work in it. Its runtime gives no timestamps, so this is taken off instead."""
    one = np.ones(1, np.float32)
    loaded = Loaded(from_jax(lambda x: x + x, [one]), [], [one])
    return min(loaded.seconds() for _ in range(200))


def variants(texts: Sequence[str], inputs: Sequence[Array]) -> Iterator[tuple[str, Loaded]]:
    """Each text with each setting, but for those that it cannot compile or load."""
    for text in texts:
        for name, flags in TARGETS.items():
            try:
                yield name, Loaded(text, flags, inputs)
            except (compiler.CompilerToolError, RuntimeError, ValueError):
                continue


def from_jax(function: Callable[..., Any], inputs: Sequence[Array]) -> str:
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
