"""A compiled program: its memory image, its predicted counts, and a run of it on the RTL."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from accy.backends.base import Report, Result
from accy.backends.gpu.core import design
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.simulator import Overrun, PortTiming, blank_memory, simulate
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.locations import span_of
from accy.dialects.records import format_value
from accy.dialects.simt import ops
from accy.dialects.simt.binary import HEADER_BYTES, Launch, assemble, disassemble
from accy.dialects.simt.isa import CHUNK_BYTES, INSTRUCTION_BYTES, Cause, Fault, Instruction
from accy.dialects.simt.listing import print_listing
from accy.dialects.simt.syntax import format_instruction
from accy.dialects.simt.timing import START_CYCLES, Outcome, Prediction, predict
from accy.dialects.text import verify
from accy.support.diagnostics import CheckError, Error
from accy.support.dtypes import Array

FAULTS = {
    Fault.ILLEGAL_INSTRUCTION: "illegal instruction",
    Fault.BAD_ADDRESS: "address out of bounds or unaligned",
    Fault.WRITE_TO_READ_ONLY_REGISTER: "write to a read-only register",
    Fault.MASK_STACK: "unbalanced branch",
    Fault.BAD_LAUNCH: "bad launch",
}


class GpuExecutable:
    def __init__(self, module: ModuleOp) -> None:
        for op in module.ops:
            if op.dialect_name() != "simt":
                hint = "is lowered for --target tpu" if op.dialect_name() == "tpu" else "needs lower-to-simt"
                raise Error(f"{op.name} cannot run on gpu", span_of(op), [f"this program {hint}"])
            if isinstance(op, ops.Kernel) and not op.is_allocated:
                raise Error("this kernel has virtual registers; it needs simt-allocate-registers", span_of(op))
        if (hardware := ops.hardware_of(module)) is None:
            raise Error("the program does not say which hardware it is for; it needs simt-attach-core")
        verify(module)
        self.module, self.hardware = module, hardware
        self.kernels = [op for op in module.ops if isinstance(op, ops.Kernel)]
        if not self.kernels:
            raise Error("the program has no kernel")
        self.launches = [
            Launch(op.record.blocks, op.record.threads, op.record.shared_bytes, tuple(op.code)) for op in self.kernels
        ]
        self.code_start = ops.data_bytes(module)
        self.device = f"SIMT core of {hardware.warps} warps x {hardware.lanes} lanes, RTL under Verilator"
        self.inputs = [op.record.input_port for op in module.ops if isinstance(op, ops.Input)]
        self.outputs = [op.record.port for op in module.ops if isinstance(op, ops.Output)]

    @cached_property
    def predictions(self) -> list[Prediction]:
        predictions = []
        for kernel, launch in zip(self.kernels, self.launches, strict=True):
            try:
                predictions.append(predict(launch, self.hardware))
            except Error as error:
                raise Error(f"this kernel {error.message}", span_of(kernel)) from None
        return predictions

    @cached_property
    def bounds(self) -> tuple[Outcome, Outcome]:
        start = Outcome(START_CYCLES, 0, 0, 0)
        low, high = (
            Outcome(*map(sum, zip(start, *outcomes, strict=True)))
            for outcomes in ([each.low for each in self.predictions], [each.high for each in self.predictions])
        )
        return low, high

    def estimate(self) -> Report:
        finishes = accumulate((each.low.cycles for each in self.predictions), initial=START_CYCLES)
        return self._report(list(finishes)[1:])

    def binary(self) -> bytes:
        return assemble(self.launches)

    def assembly_text(self) -> str:
        """The binary, disassembled."""
        return print_listing(self.module, disassemble(self.binary()))

    def memory_image(self, inputs: Mapping[str, Array], background: int | None = None) -> Array:
        """Device memory before a run. With a `background` seed, bytes that hold nothing yet are random."""
        code = np.frombuffer(self.binary(), np.uint8)
        memory = blank_memory(self.code_start + code.size, background)
        memory[self.code_start :] = code
        for op in self.module.ops:
            if isinstance(op, ops.Constant):
                memory[op.place] = np.frombuffer(op.record.values.data, np.uint8)
            elif isinstance(op, ops.Input):
                _view(memory, op)[...] = inputs[op.record.name]
        return memory

    def run(self, inputs: Mapping[str, Array]) -> Result:
        return self.run_image(self.memory_image(inputs))

    def run_image(self, memory: Array, *, stall_percent: int = 0, seed: int = 0) -> Result:
        boot, longest = (self.code_start, self.launches[0].chunks), self.bounds[1].cycles
        open_ended = [kernel for kernel, each in zip(self.kernels, self.predictions, strict=True) if each.open_ended]
        port = PortTiming(self.hardware.latency, stall_percent, seed)
        try:
            counters = simulate(design(self.hardware), memory, boot, port, longest, patient=not open_ended)
        except Overrun as overrun:
            if (kernel := self.kernels[min(overrun.finished, len(self.kernels) - 1)]) not in open_ended:
                raise
            problem = f"kernel {format_value(kernel.record.name)} is still looping at the limit of {longest:,} cycles"
            raise CheckError(problem, span_of(kernel)) from None
        if counters.fault:
            raise self._fault(counters)
        outputs = {op.record.name: _view(memory, op).copy() for op in self.module.ops if isinstance(op, ops.Output)}
        measured = Outcome(counters.cycles, *counters.tallies[:3])._asdict() | counters.report(Cause)
        return Result(outputs, measured | self._report(counters.events[0].tolist()))

    def _report(self, finishes: Sequence[int]) -> Report:
        headers, lanes = [kernel.record for kernel in self.kernels], self.hardware.lanes
        at_peak = sum(header.macs * header.mac_bytes / (WORD_BYTES * lanes) for header in headers)
        return {
            "hw": self.hardware.settings,
            **{f"predicted_{name}": [low, high] for name, low, high in zip(Outcome._fields, *self.bounds, strict=True)},
            "macs": sum(header.macs for header in headers),
            "utilization": at_peak / finishes[-1],
            "layers": [
                {"name": header.name, "line": header.line, "macs": header.macs, "cycles": end - start}
                for header, (start, end) in zip(headers, pairwise([0, *finishes]), strict=True)
            ],
        }

    def _fault(self, counters: Counters) -> CheckError:
        # The core's one event is the end of a kernel.
        fault, number = Fault(counters.fault), min(len(counters.events[0]), len(self.kernels) - 1)
        kernel, start = (
            self.kernels[number],
            self.code_start + CHUNK_BYTES * sum(each.chunks for each in self.launches[:number]),
        )
        problem = f"the core faulted: {FAULTS[fault]}, in kernel {number} ({format_value(kernel.record.name)})"
        index = (counters.fault_place - start - HEADER_BYTES) // INSTRUCTION_BYTES
        if not 0 <= index < len(kernel.code):
            return CheckError(
                problem if index < 0 else f"{problem} at instruction {index}, past its end", span_of(kernel)
            )
        op, instruction = list(kernel.body.ops)[index], kernel.code[index]
        notes = [self._reach(kernel, instruction)] if fault is Fault.BAD_ADDRESS else []
        return CheckError(f"{problem} at instruction {index}: {format_instruction(instruction)}", span_of(op), notes)

    def _reach(self, kernel: ops.Kernel, instruction: Instruction) -> str:
        if instruction.uses_shared:
            room = f"the block has {kernel.record.shared_bytes:,} bytes of shared memory"
        else:
            room = f"the program has {self.code_start:,} bytes of global memory"
        size = instruction.form.size
        return room if size == 1 else f"{room}, and this address must be a multiple of {size}"


def _view(memory: Array, op: ops.Bound) -> Array:
    return memory[op.place].view(op.record.dtype.numpy).reshape(op.record.shape)
