"""The `gpu` backend: compiles to `simt` IR, and assembles that into an image for the core."""

import math

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Binding, Image, Kernel, Options
from accy.backends.gpu.executable import GpuExecutable
from accy.backends.gpu.pipeline import pipeline
from accy.dialects.kernel.work import Plan
from accy.dialects.locations import span_of
from accy.dialects.simt import ops
from accy.dialects.simt.binary import Launch, assemble, disassemble
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.listing import print_listing
from accy.dialects.text import verify
from accy.dialects.tiny.sizes import check_simulated_sizes
from accy.support.diagnostics import Error


class GpuBackend:
    name, format, revision = "gpu", "SIMT bytecode", 2

    def completed(self, options: Options) -> Options:
        options.refuse_schedule(self.name)
        return options

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        check_simulated_sizes(module, self.name)
        return pipeline(module, options.opt, options.hw)

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        return [Kernel(op, op.record.name, op.record.line, _plan(op.kernel.record)) for op in ops.dispatches(module)]

    def build(self, module: ModuleOp) -> Image:
        hardware, code = _checked(module)
        return Image(
            hardware.settings,
            [Binding(op.record.input_port, op.address_range.start) for op in module.ops if isinstance(op, ops.Input)],
            [Binding(op.record.port, op.address_range.start) for op in module.ops if isinstance(op, ops.Output)],
            [(op.address_range.start, op.record.values.data) for op in module.ops if isinstance(op, ops.Constant)],
            [code],
            {"code_start": ops.data_bytes(module), "kernels": [op.record.work for op in ops.dispatches(module)]},
            module,
        )

    def load(self, image: Image) -> GpuExecutable:
        return GpuExecutable(image)

    def assembly(self, module: ModuleOp) -> str:
        """The listing, disassembled from the binary."""
        return print_listing(module, disassemble(self.binary(module)))

    def binary(self, module: ModuleOp) -> bytes:
        return _checked(module)[1]


def _plan(header: ops.Header) -> Plan:
    """The kernel's plan, or a flat one if a listing has none or has been edited since."""
    if (plan := header.plan) and (math.prod(plan.grid), math.prod(plan.block)) == (header.blocks, header.threads):
        return plan
    return Plan(grid=(header.blocks, 1, 1), block=(header.threads, 1, 1))


def _checked(module: ModuleOp) -> tuple[Hardware, bytes]:
    for op in module.ops:
        if op.dialect_name() != "simt":
            hint = "is lowered for --target tpu" if op.dialect_name() == "tpu" else "needs lower-to-simt"
            raise Error(f"{op.name} cannot run on gpu", span_of(op), [f"this program {hint}"])
        if isinstance(op, ops.Kernel) and not op.is_allocated:
            raise Error("this kernel has virtual registers; it needs simt-allocate-registers", span_of(op))
    if (hardware := ops.hardware_of(module)) is None:
        raise Error("the program does not say which hardware it is for; it needs simt-attach-core")
    verify(module)
    if not (dispatches := ops.dispatches(module)):
        raise Error("the program has no kernel")
    return hardware, assemble([_linked(op.kernel, op.record.arguments) for op in dispatches])


def _linked(kernel: ops.Kernel, arguments: tuple[int, ...]) -> Launch:
    header, code = kernel.record, tuple(instruction.linked(arguments) for instruction in kernel.code)
    return Launch(header.blocks, header.threads, header.shared_bytes, code)
