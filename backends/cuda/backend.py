"""The `cuda` backend: builds launches into an image of one PTX module, and loads it on a GPU or the emulator."""

from importlib import import_module
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Image, Kernel, Options
from accy.backends.cuda.executable import CudaExecutable
from accy.backends.cuda.machine import Machine
from accy.backends.cuda.pipeline import Architecture, pipeline
from accy.backends.cuda.ptx.module import VERSION, module_text
from accy.backends.cuda.steps import Step
from accy.backends.launches import image_of, kernels_of, launches_of
from accy.dialects.hopper.designs import MIN_SM
from accy.dialects.kernel.launch import Dispatch, Launch
from accy.dialects.kernel.memory import device_of
from accy.support.diagnostics import Error, ToolError, UsageError
from accy.support.limits import DEVICE_BYTES


class CudaBackend:
    name, format, revision = "cuda", f"PTX {VERSION}", 2

    def __init__(self, device: int | str | None = None, *, emulate: bool = False, seed: int = 0) -> None:
        """`seed` decides how the emulator interleaves concurrent work."""
        if emulate and device is not None:
            raise UsageError("--emulate uses no device, so it cannot go with --device")
        self.wanted, self.emulate, self.seed = "" if device is None else str(device), emulate, seed

    def completed(self, options: Options) -> Options:
        return options

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        return pipeline(module, options, Architecture() if self.emulate or options.hw else self._local_architecture())

    def _local_architecture(self) -> Architecture:
        """The local GPU's architecture. Without a GPU the program must be for another machine, so use the default."""
        try:
            return Architecture(sm=max(MIN_SM, self._gpu().sm))
        except ToolError:
            if self.wanted:
                raise
            return Architecture()

    def _gpu(self) -> Machine:
        return cast(Machine, import_module("accy.backends.cuda.runtime").find_device(self.wanted))

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        return kernels_of(self._launches(module))

    def _launches(self, module: ModuleOp) -> dict[str, Dispatch]:
        return launches_of(module, self.name)

    def build(self, module: ModuleOp) -> Image:
        """A relaunch shares its launch's entry, which the driver then compiles once."""
        launches, device = self._launches(module), device_of(module)
        assert device is not None
        entries = {op: entry for entry, op in launches.items() if isinstance(op, Launch)}
        steps = [Step.of(entries[op.launch], op) for op in launches.values()]
        text = module_text({entry: launch for launch, entry in entries.items()})
        return image_of(
            module, {"sm": device.sm or Architecture.sm}, [text.encode()], [step._asdict() for step in steps]
        )

    def load(self, image: Image) -> CudaExecutable:
        if self.emulate:
            if (needed := image.details["memory_bytes"]) > DEVICE_BYTES:
                problem = f"the program needs {needed:,} bytes of memory, but the emulator has {DEVICE_BYTES:,}"
                raise Error(problem, notes=["on a GPU, the limit is the GPU's free memory"])
            emulator = import_module("accy.backends.cuda.emulator").Emulator
            return CudaExecutable(image, emulator(self.seed, image.hardware["sm"]))
        if (gpu := self._gpu()).sm < MIN_SM:
            raise Error(
                f"{gpu.name} is sm_{gpu.sm}, and accy needs sm_{MIN_SM} or later", notes=["--emulate needs none"]
            )
        return CudaExecutable(image, gpu)

    def assembly(self, module: ModuleOp) -> str:
        return module_text({entry: op.launch for entry, op in self._launches(module).items()})

    def binary(self, module: ModuleOp) -> bytes:
        """The PTX text, since that is what the driver loads."""
        return self.assembly(module).encode()
