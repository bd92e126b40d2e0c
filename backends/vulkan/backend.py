"""The `vulkan` backend: from `kernel.launch` operations to an image of SPIR-V modules."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Image, Kernel, Options
from accy.backends.launches import address_ranges, image_of, kernels_of, launches_of
from accy.backends.vulkan import devices
from accy.backends.vulkan.executable import Step, VulkanExecutable
from accy.backends.vulkan.pipeline import Blocks, pipeline, settings_of
from accy.backends.vulkan.shaders import operations, spirv, workgroups
from accy.dialects.kernel.launch import Dispatch, Launch
from accy.dialects.kernel.memory import device_of
from accy.dialects.spirv.text import disassemble
from accy.support.diagnostics import ToolError
from accy.support.rounding import powers_of_two

if TYPE_CHECKING:
    from accy.backends.vulkan.runtime import Device


class VulkanBackend:
    name, format, revision = "vulkan", "SPIR-V 1.5", 2

    def __init__(self, device: int | str | None = None) -> None:
        self.wanted = devices.choice(device)

    def completed(self, options: Options) -> Options:
        if options.opt < 2:
            return options
        kind = "cpu" if (device := self.local_device()) and device.kind == "CPU" else "gpu"
        return replace(options, schedule={"kind": kind, **options.schedule})

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        max_threads = device.limits.threads if (device := self.local_device()) else Blocks.threads
        return pipeline(
            module, self.completed(options), Blocks(threads=powers_of_two(min(Blocks.threads, max_threads))[-1])
        )

    def local_device(self) -> "Device | None":
        """This machine's Vulkan device. Without one, a program can only be meant for another machine."""
        try:
            return devices.find_device(self.wanted)
        except ToolError:
            if self.wanted:
                raise
            return None

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        return kernels_of(launches_of(module, self.name))

    def build(self, module: ModuleOp) -> Image:
        launches, device = launches_of(module, self.name), device_of(module)
        assert device is not None
        entries = {op: entry for entry, op in launches.items() if isinstance(op, Launch)}
        code = {launch: spirv({entry: launch}) for launch, entry in entries.items()}
        counts = {launch: operations(launch.body) for launch in entries}
        steps = [_step(op, entries[op.launch], counts[op.launch])._asdict() for op in launches.values()]
        return image_of(module, settings_of(device), [code[op.launch] for op in launches.values()], steps)

    def load(self, image: Image) -> VulkanExecutable:
        return VulkanExecutable(image, devices.find_device(self.wanted))

    def assembly(self, module: ModuleOp) -> str:
        return disassemble(self.binary(module))

    def binary(self, module: ModuleOp) -> bytes:
        """One SPIR-V module, with an entry point for each kernel."""
        return spirv({entry: op.launch for entry, op in launches_of(module, self.name).items()})


def _step(op: Dispatch, entry: str, operation_count: int) -> Step:
    record, launch = op.record, op.launch
    return Step(
        *(entry, record.name, record.line, record.macs),
        *(list(workgroups(launch)), math.prod(launch.record.block), launch.shared_bytes),
        [[extent.start, len(extent)] for extent in address_ranges(op)],
        operation_count,
    )
