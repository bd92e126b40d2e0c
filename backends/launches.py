"""From launches to an image, for the targets whose drivers compile and run them."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.backends.base import Binding, Image, Kernel, entry_name
from accy.backends.kernels import ALIGNMENT
from accy.backends.reports import KernelReport, Report
from accy.dialects.kernel import memory
from accy.dialects.kernel.compute import BodyKernel
from accy.dialects.kernel.launch import WORD_BYTES, Dispatch, require_disjoint
from accy.dialects.locations import span_of
from accy.support.diagnostics import Error
from accy.support.rounding import round_up

TARGET_OF_DIALECT = {"tpu": "tpu", "simt": "gpu", "hopper": "cuda"}


def launches_of(module: ModuleOp, target: str) -> dict[str, Dispatch]:
    """The module's launches and relaunches by entry point. Refuses a module that is not fully lowered for `target`."""
    for op in module.ops:
        if (meant_for := TARGET_OF_DIALECT.get(op.dialect_name(), target)) != target:
            hint = f"is lowered for --target {meant_for}"
        elif not isinstance(op, memory.Target | memory.Buffer | memory.HostOp | Dispatch):
            hint = f"needs {f'{op.dialect_name()}-expand' if isinstance(op, BodyKernel) else 'lower-to-kernel'}"
        else:
            continue
        raise Error(f"{op.name} cannot run on {target}", span_of(op), [f"this program {hint}"])
    if not (launches := [op for op in module.ops if isinstance(op, Dispatch)]):
        raise Error("the program has no kernel")
    return {entry_name(index, op.record.name): op for index, op in enumerate(launches)}


def kernels_of(launches: Mapping[str, Dispatch]) -> list[Kernel]:
    return [Kernel(op, op.record.name, op.record.line, op.launch.plan) for op in launches.values()]


def address_ranges(launch: Dispatch) -> list[range]:
    require_disjoint(launch, ranges := [_address_range(buffer) for buffer in launch.buffers])
    return ranges


def image_of(
    module: ModuleOp, hardware: Mapping[str, int], code: list[bytes], steps: Sequence[Mapping[str, object]]
) -> Image:
    size = max((_address_range(op.result).stop for op in module.ops if isinstance(op, memory.Buffer)), default=0)
    return Image(
        hardware,
        [Binding(op.record.input_port, _address(op)) for op in module.ops if isinstance(op, memory.Input)],
        [Binding(op.record.port, _address(op)) for op in module.ops if isinstance(op, memory.Output)],
        [(_address(op), op.record.values.data) for op in module.ops if isinstance(op, memory.Constant)],
        code,
        {"memory_bytes": size, "steps": steps},
        module,
    )


def _address_range(buffer: SSAValue) -> range:
    """A buffer's addresses, rounded up to whole words, since bytes may be read four at a time."""
    op = memory.buffer_of(buffer)
    if (address := op.record.address) is None or address % ALIGNMENT:
        problem = f"this buffer needs an address that is a multiple of {ALIGNMENT}"
        raise Error(
            problem, span_of(op), [f"kernel-plan-memory{{alignment={ALIGNMENT}}} gives one to each that has none"]
        )
    return range(address, address + round_up(memory.memory_bytes(buffer), WORD_BYTES))


def _address(op: memory.PortOp | memory.Constant) -> int:
    return _address_range(op.operands[0]).start


class KernelStep(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def line(self) -> int: ...

    @property
    def macs(self) -> int: ...


def kernel_report(steps: Sequence[KernelStep], seconds: list[float] | None) -> Report:
    kernels = [
        KernelReport(name=step.name, line=step.line, macs=step.macs, seconds=seconds[number] if seconds else None)
        for number, step in enumerate(steps)
    ]
    total = sum(seconds) if seconds else None
    return {"kernel_seconds": total, "macs": sum(step.macs for step in steps), "kernels": kernels}
