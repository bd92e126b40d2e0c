"""A compiled program: its memory image, its predicted cycles, and a run of it on the RTL."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from accy.backends.base import Report, Result
from accy.backends.tpu.core import run_core
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.simulator import blank_memory
from accy.dialects.locations import span_of
from accy.dialects.records import format_value
from accy.dialects.tpu import ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.encoding import decode
from accy.dialects.tpu.isa import WORD_BYTES, Cause, Fault, Unit
from accy.dialects.tpu.timing import Prediction, predict
from accy.support.diagnostics import CheckError, Error
from accy.support.dtypes import Array
from accy.support.rounding import round_up


class TpuExecutable:
    def __init__(self, module: ModuleOp) -> None:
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
        self.module, self.hardware = module, hardware
        self.assembly = assemble(module, hardware)
        self.device = f"{hardware.array}x{hardware.array} systolic core, RTL under Verilator"
        self.inputs = [op.record.port for op in module.ops if isinstance(op, ops.Input)]
        self.outputs = [op.record.port for op in module.ops if isinstance(op, ops.Output)]

    @cached_property
    def prediction(self) -> Prediction:
        return predict(self.assembly.stream, self.hardware, self.assembly.milestones)

    def estimate(self) -> Report:
        return self._report(*self.prediction)

    def binary(self) -> bytes:
        return self.assembly.code

    def assembly_text(self) -> str:
        """The binary, disassembled. Each line starts with the instruction's word address."""
        assembly, layer = self.assembly, -1
        lines = [f"; boot: {assembly.stream.boot_words} words from word {assembly.stream.boot_word}"]
        for word, (_, words) in assembly.stream.instructions.items():
            if assembly.owners[word] != layer:
                layer = assembly.owners[word]
                lines.append(f"; {self._describe_layer(word)}")
            start = (word - assembly.stream.boot_word) * WORD_BYTES
            for _, instruction in decode(assembly.code[start : start + words * WORD_BYTES]):
                fields = format_value(instruction)[1:-1]
                lines.append(f"{word:8}  {instruction.opcode.name.lower():7}{fields}".rstrip())
        return "\n".join(lines) + "\n"

    def memory_image(self, inputs: Mapping[str, Array], background: int | None = None) -> Array:
        """Device memory before a run. With a `background` seed, bytes that hold nothing yet are random."""
        code, start = self.assembly.code, self.assembly.stream.boot_word * WORD_BYTES
        size = round_up(start + len(code), self.hardware.line_bytes)
        memory = blank_memory(size, background)
        memory[start : start + len(code)] = np.frombuffer(code, np.uint8)
        for op in self.module.ops:
            if isinstance(op, ops.Constant):
                data = np.frombuffer(op.record.values.data, np.uint8)
                memory[ops.buffer_of(op.operands[0]).record.address :][: data.size] = data
            elif isinstance(op, ops.Input):
                _view(memory, op)[...] = inputs[op.record.name].reshape(op.record.view_shape)
        return memory

    def run(self, inputs: Mapping[str, Array]) -> Result:
        return self.run_image(self.memory_image(inputs))

    def run_image(self, memory: Array, *, stall_percent: int = 0, seed: int = 0) -> Result:
        stream, expected = self.assembly.stream, self.prediction.cycles
        counters = run_core(memory, stream, self.hardware, expected, stall_percent=stall_percent, seed=seed)
        if counters.fault:
            problem, word = Fault(counters.fault).name.lower().replace("_", " "), counters.fault_place
            raise CheckError(f"the core faulted: {problem} at word {word}, in {self._describe_layer(word)}")
        outputs = {
            op.record.name: _view(memory, op).copy().reshape(op.record.shape)
            for op in self.module.ops
            if isinstance(op, ops.Output)
        }
        return Result(outputs, counters.report(Cause) | self._report(counters.cycles, self._layer_finishes(counters)))

    def _layer_finishes(self, counters: Counters) -> list[int]:
        def finish(unit: Unit, count: int) -> int:
            return int(counters.events[unit][count - 1]) if count else 0

        return [
            max(finish(Unit.VECTOR, vectors), finish(Unit.STORE, stores))
            for vectors, stores in self.assembly.milestones
        ]

    def _report(self, cycles: int, finishes: Sequence[int]) -> Report:
        layers = self.assembly.layers
        macs = sum(layer.macs for layer in layers)
        # The cycle in which the core halts goes to the last layer.
        ends = [0, *accumulate(finishes[:-1], max), cycles]
        return {
            "hw": asdict(self.hardware),
            "predicted_cycles": [self.prediction.cycles] * 2,
            "macs": macs,
            "utilization": macs / (cycles * self.hardware.array**2),
            "layers": [
                asdict(layer) | {"cycles": end - start}
                for layer, (start, end) in zip(layers, pairwise(ends), strict=False)
            ],
        }

    def _describe_layer(self, word: int) -> str:
        if (index := self.assembly.owners.get(word, -1)) < 0:
            return "no layer"
        layer = self.assembly.layers[index]
        return f"layer {format_value(layer.name)}, line {layer.line}"


def _view(memory: Array, op: ops.Bound) -> Array:
    binding, address = op.record, ops.buffer_of(op.operands[0]).record.address or 0
    return np.ndarray(binding.view_shape, binding.dtype.numpy, memory, address + binding.offset, binding.strides)
