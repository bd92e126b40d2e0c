"""An image on a device: the check that it fits, its pipelines, and a run of it."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from accy.backends.base import Binding, Image, Result, no_estimate
from accy.backends.launches import kernel_report
from accy.backends.reports import Report
from accy.backends.vulkan.devices import runtime
from accy.dialects.spirv import isa
from accy.dialects.spirv.isa import Capability, Mode, Op
from accy.support.comparison import FloatMode
from accy.support.diagnostics import Error
from accy.support.dtypes import Array

if TYPE_CHECKING:
    from accy.backends.vulkan.runtime import Device, Limits

# Constants go to the device in chunks of this size, or of the inputs' or the outputs' size if that is larger.
STAGING_BYTES = 16 << 20


class Step(NamedTuple):
    """One dispatch, as an image's details have it."""

    entry: str
    name: str
    line: int
    macs: int
    workgroups: list[int]
    threads: int
    shared_bytes: int
    # The address and the size of each bound buffer.
    buffers: list[list[int]]
    # The most operations of `kernel` IR that one thread executes.
    operations: int

    @property
    def title(self) -> str:
        return f"kernel '{self.name}' (line {self.line})"


def check_fit(image: Image, device: "Device") -> None:
    """Refuse an image that needs more memory, threads or buffers than the device's limits allow."""

    def require(subject: str, what: str, needed: int, available: int, *notes: str) -> None:
        if needed > available:
            raise Error(f"{subject} needs {needed:,} {what}, but {device.name} allows {available:,}", notes=notes)

    limits = device.limits
    require("the program", "bytes of memory in one piece", image.details["memory_bytes"], limits.memory_bytes)
    for step in (Step(**fields) for fields in image.details["steps"]):
        kernel = step.title
        require(kernel, "threads in a block", step.threads, limits.threads, "--hw threads= sets the most")
        require(
            kernel, "bytes of shared memory", step.shared_bytes, limits.shared_bytes, "--hw shared_kib= sets the most"
        )
        require(kernel, "buffers", len(step.buffers), limits.bindings, "-O0 fuses nothing, and binds at most 4")
        require(
            kernel,
            "bytes in one buffer",
            max((size for _, size in step.buffers), default=0),
            limits.binding_bytes,
            "a value between two kernels has a buffer too, and so have the partial sums of a long reduction",
        )


class VulkanExecutable:
    def __init__(self, image: Image, device: "Device") -> None:
        check_fit(image, device)
        self.image, self.device, self.lock = image, device.name, threading.Lock()
        self.steps = [Step(**fields) for fields in image.details["steps"]]
        self.memory_bytes: int = image.details["memory_bytes"]
        self.float_controls = {name: name in device.limits.capabilities for name in isa.FLOAT_CONTROLS}
        # A relaunch has its launch's code and entry point, and so shares its pipeline.
        specialised: dict[bytes, bytes] = {}
        dispatches = []
        for step, code in zip(self.steps, image.code, strict=True):
            if code not in specialised:
                instructions = self._specialised(step, list(isa.decode(code)), device.limits)
                specialised[code] = isa.encode(instructions, isa.id_bound(code))
            ranges = [range(address, address + size) for address, size in step.buffers]
            operations = step.operations * step.threads
            dispatches.append(
                runtime().Dispatch(specialised[code], step.entry, tuple(step.workgroups), ranges, operations)
            )
        sides = (sum(len(_address_range(binding)) for binding in side) for side in (image.inputs, image.outputs))
        self.staging_bytes = max(*sides, min(self.memory_bytes, STAGING_BYTES))
        self.session = runtime().Session(device, self.memory_bytes, self.staging_bytes, dispatches)
        self._write_constants()

    def _specialised(self, step: Step, code: list[isa.Instruction], limits: "Limits") -> list[isa.Instruction]:
        """A kernel's code without the float controls that the device lacks. Any other missing feature is an error."""
        lacking = {name for name, offered in self.float_controls.items() if not offered}
        kept = [instruction for instruction in code if _feature_of(instruction) not in lacking]
        for name in (_feature_of(instruction) for instruction in kept if instruction.op is Op.Capability):
            if name not in limits.capabilities:
                raise Error(f"{step.title} needs the feature {name}, which {self.device} lacks")
        return kept

    def _write(self, address: int, data: Array) -> None:
        for start in range(0, data.size, self.staging_bytes):
            self.session.write([(address + start, data[start : start + self.staging_bytes])])

    def _write_constants(self) -> None:
        for address, data in self.image.constants:
            self._write(address, np.frombuffer(data, np.uint8))

    def scramble(self, seed: int) -> None:
        """Give all memory but the constants random contents, on which no result may depend."""
        runtime().FORK_GUARD.claim()
        self._write(0, np.frombuffer(np.random.default_rng(seed).bytes(self.memory_bytes), np.uint8))
        self._write_constants()

    def run(self, inputs: Mapping[str, Array]) -> Result:
        runtime().FORK_GUARD.claim()
        image = self.image
        given = [(each.address, each.to_bytes(inputs[each.port.name])) for each in image.inputs]
        with self.lock:
            self.session.write(given)
            seconds = self.session.run()
            fetched = self.session.read([_address_range(binding) for binding in image.outputs])
        outputs = {each.port.name: each.from_bytes(data) for each, data in zip(image.outputs, fetched, strict=True)}
        return Result(outputs, self._report(seconds), FloatMode(flushes=not self.float_controls["DenormPreserve"]))

    def estimate(self) -> Report:
        raise no_estimate("vulkan")

    def _report(self, seconds: list[float] | None) -> Report:
        facts: Report = {"device_bytes": self.memory_bytes, "float_controls": dict(self.float_controls)}
        return kernel_report(self.steps, seconds) | facts


def _feature_of(instruction: isa.Instruction) -> str | None:
    """The name of the capability or the execution mode that `instruction` declares, if any."""
    op, words = instruction
    if op is Op.Capability:
        return Capability(words[0]).name
    return Mode(words[1]).name if op is Op.ExecutionMode else None


def _address_range(binding: Binding) -> range:
    return range(binding.address, binding.address + binding.stored_size)
