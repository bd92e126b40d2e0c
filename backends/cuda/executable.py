"""A compiled image loaded on a GPU or the emulator: its PTX module, its device memory, and running it."""

import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Generic

import numpy as np

from accy.backends.base import Image, Result, no_estimate
from accy.backends.cuda.machine import Call, LoadedModule, Machine
from accy.backends.cuda.steps import Step
from accy.backends.launches import kernel_report
from accy.backends.reports import Report
from accy.dialects.hopper.designs import HOPPER, TMA_ALIGNMENT
from accy.support.comparison import FloatMode
from accy.support.diagnostics import Error
from accy.support.dtypes import Array

# Device addresses, by the name of the input or output.
Addresses = Mapping[str, int]


class CudaExecutable(Generic[LoadedModule]):
    def __init__(self, image: Image, machine: Machine[LoadedModule]) -> None:
        self.image, self.machine, self.device, self.lock = image, machine, machine.name, threading.Lock()
        self.steps = [Step(**fields) for fields in image.details["steps"]]
        precisions = {step.schedule["precision"] for step in self.steps if step.schedule}
        if precisions and machine.sm != HOPPER:
            problem = f"this program has kernels for sm_90a, which {machine.name} (sm_{machine.sm}) cannot run"
            raise Error(problem, notes=[f"--hw sm={machine.sm} compiles it for that GPU"])
        self.float_mode = FloatMode(tensor_cores=bool(precisions), tf32="tf32" in precisions)
        self.module = machine.load(image.code[0].decode())
        buffers = [(each.address, each.stored_size) for each in (*image.inputs, *image.outputs)]
        buffers += [(address, len(data)) for address, data in image.constants]
        self.memory = _Memory(
            machine, [*buffers, *((start, size) for step in self.steps for start, size in step.buffers)]
        )
        self._resident: dict[str, int] = {}
        self._write_constants()

    def _write_constants(self) -> None:
        for address, data in self.image.constants:
            self.machine.write(self.memory.on_device(address), np.frombuffer(data, np.uint8))

    def scramble(self, seed: int) -> None:
        """Fill all memory but the constants with random bytes, since a GPU's may still hold an earlier run's answer."""
        for region in self.memory.regions:
            noise = np.frombuffer(np.random.default_rng(seed).bytes(len(region)), np.uint8)
            self.machine.write(self.memory.on_device(region.start), noise)
        self._write_constants()

    def run(self, inputs: Mapping[str, Array]) -> Result:
        return self.run_in_place(inputs, {}, {})

    def run_in_place(self, inputs: Mapping[str, Array], reads: Addresses, writes: Addresses) -> Result:
        """Runs the program. Inputs in `reads` and outputs in `writes` are dense device tensors, used without a copy."""
        image, machine, supplied = self.image, self.machine, dict[int, int]()
        for bindings, addresses in ((image.inputs, reads), (image.outputs, writes)):
            for binding in (each for each in bindings if each.port.name in addresses):
                if (address := addresses[binding.port.name]) % TMA_ALIGNMENT:
                    raise Error(
                        f"'{binding.port.name}' must start at a multiple of {TMA_ALIGNMENT} bytes on the device"
                    )
                if supplied.setdefault(binding.address, address) != address:
                    raise Error(
                        f"'{binding.port.name}' is the same value as another output, so it cannot have its own buffer"
                    )

        def on_device(address: int) -> int:
            return supplied.get(address) or self.memory.on_device(address)

        # A thread of the parent may have held the lock when this process was forked.
        machine.require_usable()
        with self.lock:
            # This allocates, so a program that does not fit the GPU is refused before any input is copied.
            calls = [self._limit_grid(step, step.call(on_device)) for step in self.steps]
            for binding in (each for each in image.inputs if each.port.name not in reads):
                machine.write(on_device(binding.address), binding.to_bytes(inputs[binding.port.name]))
            seconds = machine.run(self.module, calls)
            outputs = {
                binding.port.name: binding.from_bytes(machine.read(on_device(binding.address), binding.stored_size))
                for binding in image.outputs
                if binding.port.name not in writes
            }
        report = kernel_report(self.steps, seconds) | {"device_bytes": image.details["memory_bytes"]}
        for kernel, step in zip(report["kernels"], self.steps, strict=True):
            kernel["schedule"] = dict(step.schedule) if step.schedule else None
        return Result(outputs, report | {"emulated": seconds is None}, self.float_mode)

    def _limit_grid(self, step: Step, call: Call) -> Call:
        """Limits a persistent kernel's grid to the clusters that can be resident at once."""
        if not step.schedule:
            return call
        if step.entry not in self._resident:
            self._resident[step.entry] = self.machine.resident_clusters(self.module, call)
        if not self._resident[step.entry]:
            raise Error(f"{self.device} has no room for a cluster of kernel '{step.name}' (line {step.line})")
        return call._replace(blocks=min(call.blocks, self._resident[step.entry] * call.cluster))

    def estimate(self) -> Report:
        raise no_estimate("cuda")


class _Memory:
    """Maps the image's addresses to device allocations, one for each set of overlapping buffers.

    Each is allocated at its first use, so a buffer that the caller supplies costs nothing.
    """

    def __init__(self, machine: Machine[LoadedModule], buffers: Iterable[tuple[int, int]]) -> None:
        self.machine, self.regions = machine, list[range]()
        for start, size in sorted(buffers):
            if self.regions and start < (last := self.regions[-1]).stop:
                self.regions[-1] = range(last.start, max(last.stop, start + size))
            else:
                self.regions.append(range(start, start + size))
        self.allocated: dict[range, int] = {}

    def on_device(self, address: int) -> int:
        region = self.regions[bisect_right(self.regions, address, key=lambda each: each.start) - 1]
        if region not in self.allocated:
            self.allocated[region] = start = self.machine.allocate(len(region))
            # The driver frees everything at process exit anyway.
            weakref.finalize(self, self.machine.free, start).atexit = False
        return self.allocated[region] + address - region.start
