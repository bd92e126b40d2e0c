"""The `tpu` backend: chooses the passes, and assembles `tpu` layers into an image for the core."""

from dataclasses import asdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Binding, Image, Kernel, Options
from accy.backends.tpu.executable import TpuExecutable
from accy.backends.tpu.host_conversions import Conversion
from accy.backends.tpu.pipeline import pipeline
from accy.dialects.kernel.work import Plan
from accy.dialects.locations import span_of
from accy.dialects.tiny.sizes import check_simulated_sizes
from accy.dialects.tpu import ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.hardware import Hardware
from accy.support.diagnostics import Error


class TpuBackend:
    name, format, revision = "tpu", "TPU instruction words", 2

    def completed(self, options: Options) -> Options:
        options.refuse_schedule(self.name)
        return options

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        check_simulated_sizes(module, self.name)
        return pipeline(module, options.opt, options.hw)

    def kernels(self, module: ModuleOp) -> list[Kernel]:
        side, layers = _hardware(module).array, (op for op in module.ops if isinstance(op, ops.Layer))
        return [Kernel(layer, layer.record.name, layer.record.line, _plan(layer, side)) for layer in layers]

    def build(self, module: ModuleOp) -> Image:
        assembly = assemble(module, hardware := _hardware(module))
        details: dict[str, object] = {
            "pages": [list(page) for page in assembly.pages],
            "owners": [list(each) for each in assembly.owners],
            "layers": [_reported(layer) for layer in assembly.layers],
            "milestones": [list(each) for each in assembly.milestones],
        }
        if conversions := [
            Conversion.of(op)._asdict() for op in module.ops if isinstance(op, ops.BindingOp) and op.record.host
        ]:
            details["edges"] = conversions
        inputs, outputs = (
            [_binding(op) for op in module.ops if isinstance(op, kind)] for kind in (ops.Input, ops.Output)
        )
        constants = [(_address(op), op.record.values.data) for op in module.ops if isinstance(op, ops.Constant)]
        return Image(hardware.settings, inputs, outputs, constants, [assembly.code], details, module)

    def load(self, image: Image) -> TpuExecutable:
        return TpuExecutable(image)

    def assembly(self, module: ModuleOp) -> str:
        return self.load(self.build(module)).listing()

    def binary(self, module: ModuleOp) -> bytes:
        return assemble(module, _hardware(module)).code


def _reported(layer: ops.LayerInfo) -> dict[str, object]:
    return {name: value for name, value in asdict(layer).items() if name != "disjoint"}


def _hardware(module: ModuleOp) -> Hardware:
    hardware = ops.hardware_of(module)
    if hardware is None or not any(isinstance(op, ops.Synchronised) for op in module.ops):
        raise Error(
            "the program is not ready for the tpu",
            notes=["it needs lower-to-tpu, tpu-tile, tpu-plan-memory and tpu-synchronise"],
        )
    for op in module.walk():
        if op is not module and (op.dialect_name() != "tpu" or isinstance(op, ops.KernelOp)):
            raise Error(f"{op.name} cannot be assembled for the tpu", span_of(op))
        if isinstance(op, ops.Buffer) and op.record.address is None:
            raise Error("this buffer has no address; it needs tpu-plan-memory", span_of(op))
    return hardware


def _plan(layer: ops.Layer, side: int) -> Plan:
    """A layer's launch summary: one block, of the array's cells or of only the vector unit's lanes."""
    outside = {operand for op in layer.walk() for operand in op.operands if not layer.is_ancestor(operand.owner)}
    if any(isinstance(op, ops.Matrix) for op in layer.walk()):
        return Plan(schedule="systolic", block=(side, side, 1), arguments=len(outside))
    return Plan(schedule="vector", block=(side, 1, 1), arguments=len(outside))


def _address(op: ops.BindingOp | ops.Constant) -> int:
    return ops.buffer_of(op.operands[0]).record.address or 0


def _binding(op: ops.BindingOp) -> Binding:
    return Binding(op.record.port, _address(op) + op.record.offset, op.record.view_shape, op.record.strides)
