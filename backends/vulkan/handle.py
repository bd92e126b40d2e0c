"""From `kernel.launch` operations to an image of SPIR-V modules."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.backends.base import Binding, Image, Kernel, Options, entry_name
from accy.backends.vulkan import devices
from accy.backends.vulkan.executable import Step, VulkanExecutable
from accy.backends.vulkan.pipeline import ALIGNMENT, Blocks, pipeline, settings_of
from accy.backends.vulkan.shaders import spirv, workgroups
from accy.dialects.kernel import memory
from accy.dialects.kernel.compute import Compute
from accy.dialects.kernel.launch import WORD_BYTES, Launch, require_apart
from accy.dialects.locations import span_of
from accy.dialects.spirv.text import disassemble
from accy.support.diagnostics import Error, ToolError
from accy.support.rounding import powers_of_two, round_up

if TYPE_CHECKING:
    from accy.backends.vulkan.runtime import Device


class Handle:
    name, format, revision = "vulkan", "SPIR-V 1.5", 1

    def __init__(self, device: int | str | None = None) -> None:
        self.wanted = devices.choice(device)

    def completed(self, options: Options) -> Options:
        if options.opt < 2:
            return options
        kind = "cpu" if (device := self._local_device()) and device.kind == "CPU" else "gpu"
        return replace(options, schedule={"kind": kind, **options.schedule})

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        most = device.limits.threads if (device := self._local_device()) else Blocks.threads
        return pipeline(module, self.completed(options), Blocks(threads=powers_of_two(min(Blocks.threads, most))[-1]))

    def _local_device(self) -> "Device | None":
        """With none, the program can only be meant for another machine."""
        try:
            return devices.find_device(self.wanted)
        except ToolError:
            if self.wanted:
                raise
            return None

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        return [Kernel(op, op.record.name, op.record.line, op.plan) for op in _launches(module).values()]

    def build(self, module: ModuleOp) -> Image:
        launches, device = _launches(module), memory.device_of(module)
        assert device is not None
        size = max((_place(op.result).stop for op in module.ops if isinstance(op, memory.Buffer)), default=0)
        return Image(
            settings_of(device),
            [Binding(op.record.input_port, _address(op)) for op in module.ops if isinstance(op, memory.Input)],
            [Binding(op.record.port, _address(op)) for op in module.ops if isinstance(op, memory.Output)],
            [(_address(op), op.record.values.data) for op in module.ops if isinstance(op, memory.Constant)],
            [spirv({entry: launch}) for entry, launch in launches.items()],
            {"memory_bytes": size, "steps": [_step(*each)._asdict() for each in launches.items()]},
            module,
        )

    def load(self, image: Image) -> VulkanExecutable:
        return VulkanExecutable(image, devices.find_device(self.wanted))

    def assembly(self, module: ModuleOp) -> str:
        return disassemble(self.binary(module))

    def binary(self, module: ModuleOp) -> bytes:
        """One module, with an entry point for each kernel."""
        return spirv(_launches(module))


def _launches(module: ModuleOp) -> dict[str, Launch]:
    for op in module.ops:
        if not isinstance(op, memory.Target | memory.Buffer | memory.HostOp | Launch):
            hints = {"tpu": "is lowered for --target tpu", "simt": "is lowered for --target gpu"}
            hint = hints.get(
                op.dialect_name(), f"needs {'kernel-expand' if isinstance(op, Compute) else 'lower-to-kernel'}"
            )
            raise Error(f"{op.name} cannot run on vulkan", span_of(op), [f"this program {hint}"])
    if not (launches := [op for op in module.ops if isinstance(op, Launch)]):
        raise Error("the program has no kernel")
    return {entry_name(index, op.record.name): op for index, op in enumerate(launches)}


def _place(buffer: SSAValue) -> range:
    """In whole words, since bytes may be read as those."""
    op = memory.buffer_of(buffer)
    if (address := op.record.address) is None or address % ALIGNMENT:
        problem = f"this buffer needs an address that is a multiple of {ALIGNMENT}"
        raise Error(
            problem, span_of(op), [f"kernel-plan-memory{{alignment={ALIGNMENT}}} gives one to each that has none"]
        )
    return range(address, address + round_up(memory.memory_bytes(buffer), WORD_BYTES))


def _address(op: memory.Bound | memory.Constant) -> int:
    return _place(op.operands[0]).start


def _step(entry: str, launch: Launch) -> Step:
    record, places = launch.record, [_place(buffer) for buffer in launch.operands]
    require_apart(launch, places)
    return Step(
        *(entry, record.name, record.line, record.macs),
        *(list(workgroups(launch)), math.prod(record.block), launch.shared_bytes),
        [[place.start, len(place)] for place in places],
    )
