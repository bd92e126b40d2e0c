"""A backend for tests: it delegates to another backend, and counts the calls."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Backend, Executable, Image, Kernel, Options
from accy.runtime.driver import find_backend


class RecordingBackend:
    def __init__(self, target: str | Backend = "ref") -> None:
        self.inner = inner = find_backend(target)
        self.name, self.format, self.revision = inner.name, inner.format, inner.revision
        self.preparations = self.creations = self.loads = 0

    def completed(self, options: Options) -> Options:
        return self.inner.completed(options)

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        self.preparations += 1
        return self.inner.pipeline(module, options)

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        return self.inner.kernels(module)

    def build(self, module: ModuleOp) -> Image:
        self.creations += 1
        return self.inner.build(module)

    def load(self, image: Image) -> Executable:
        self.loads += 1
        return self.inner.load(image)

    def assembly(self, module: ModuleOp) -> str:
        return self.inner.assembly(module)

    def binary(self, module: ModuleOp) -> bytes:
        return self.inner.binary(module)
