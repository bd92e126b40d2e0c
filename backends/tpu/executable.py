"""A loaded image: the core's memory, its predicted cycles, and a run of it on the RTL."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from operator import itemgetter

import numpy as np

from accy.backends.base import Image, Report, Result
from accy.backends.tpu.core import run_core
from accy.backends.tpu.edges import Edges
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.simulator import blank_memory
from accy.dialects.records import format_value
from accy.dialects.tpu.assembler import disassemble
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import WORD_BYTES, Cause, Fault, Unit
from accy.dialects.tpu.timing import Milestone, Prediction, predict
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array
from accy.support.rounding import round_up


class TpuExecutable:
    def __init__(self, image: Image) -> None:
        self.image, self.hardware = image, (hardware := Hardware(**image.hardware))
        self.stream = disassemble(image.code[0], image.details["pages"])
        self.milestones = [Milestone(*each) for each in image.details["milestones"]]
        self.edges = Edges(image)
        self.device = f"{hardware.array}x{hardware.array} systolic core, RTL under Verilator"

    @cached_property
    def prediction(self) -> Prediction:
        return predict(self.stream, self.hardware, self.milestones)

    def estimate(self) -> Report:
        return self._report(*self.prediction)

    def listing(self) -> str:
        """Each line starts with the instruction's word address."""
        stream, starts = self.stream, {word for word, layer in self.image.details["owners"] if layer >= 0}
        lines = [f"; boot: {stream.boot_words} words from word {stream.boot_word}"]
        for word, (instruction, _) in stream.instructions.items():
            if word in starts:
                lines.append(f"; {self._describe_layer(word)}")
            lines.append(f"{word:8}  {instruction.opcode.name.lower():7}{format_value(instruction)[1:-1]}".rstrip())
        return "\n".join(lines) + "\n"

    def memory_image(self, inputs: Mapping[str, Array], background: int | None = None) -> Array:
        """Device memory before a run. With a `background` seed, bytes that hold nothing yet are random."""
        code, start = self.image.code[0], self.stream.boot_word * WORD_BYTES
        size = round_up(start + len(code), self.hardware.line_bytes)
        memory = blank_memory(size, background)
        memory[start : start + len(code)] = np.frombuffer(code, np.uint8)
        self.edges.stored.fill(memory, self.edges.quantised(inputs))
        return memory

    def run(self, inputs: Mapping[str, Array]) -> Result:
        return self.run_image(self.memory_image(inputs))

    def run_image(self, memory: Array, *, stall_percent: int = 0, seed: int = 0) -> Result:
        stream, expected = self.stream, self.prediction.cycles
        counters = run_core(memory, stream, self.hardware, expected, stall_percent=stall_percent, seed=seed)
        if counters.fault:
            problem, word = Fault(counters.fault).name.lower().replace("_", " "), counters.fault_place
            raise CheckError(f"the core faulted: {problem} at word {word}, in {self._describe_layer(word)}")
        outputs = self.edges.dequantised(self.edges.stored.results(memory))
        return Result(outputs, counters.report(Cause) | self._report(counters.cycles, self._layer_finishes(counters)))

    def _layer_finishes(self, counters: Counters) -> list[int]:
        def finish(unit: Unit, count: int) -> int:
            return int(counters.events[unit][count - 1]) if count else 0

        return [max(finish(Unit.VECTOR, vectors), finish(Unit.STORE, stores)) for vectors, stores in self.milestones]

    def _report(self, cycles: int, finishes: Sequence[int]) -> Report:
        layers = self.image.details["layers"]
        macs = sum(layer["macs"] for layer in layers)
        # The cycle in which the core halts goes to the last layer.
        ends = [0, *accumulate(finishes[:-1], max), cycles]
        return {
            "host_ops": self.edges.names,
            "hw": self.hardware.settings,
            "predicted_cycles": [self.prediction.cycles] * 2,
            "macs": macs,
            "utilization": macs / (cycles * self.hardware.array**2),
            "layers": [
                layer | {"cycles": end - start} for layer, (start, end) in zip(layers, pairwise(ends), strict=False)
            ],
        }

    def _describe_layer(self, word: int) -> str:
        owners = self.image.details["owners"]
        if (
            word not in self.stream.instructions
            or (index := owners[bisect_right(owners, word, key=itemgetter(0)) - 1][1]) < 0
        ):
            return "no layer"
        layer = self.image.details["layers"][index]
        return f"layer {format_value(layer['name'])}, line {layer['line']}"
