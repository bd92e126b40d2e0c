"""A loaded image: the core's memory, its predicted cycles, and a run of it on the RTL."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from operator import itemgetter

import numpy as np

from accy.backends.base import PLAIN_HOST, Core, Host, Image, Result
from accy.backends.probes import NO_PROBES, Probes, Spans, Timeline
from accy.backends.reports import Report, with_distinct_names
from accy.backends.tpu.core import run_core
from accy.backends.tpu.host_conversions import HostConversions
from accy.backends.utilisation import utilisation, utilisation_fields
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.simulator import blank_memory
from accy.dialects.records import format_value
from accy.dialects.tpu.assembler import disassemble
from accy.dialects.tpu.bottlenecks import without
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import WORD_BYTES, Cause, Fault, Job, Matrix, Unit
from accy.dialects.tpu.timing import Milestone, Prediction, Timing, predict
from accy.support.comparison import FloatMode
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array
from accy.support.rounding import round_up

FLOAT_MODE = FloatMode(flushes=True)


class TpuExecutable(Core):
    def __init__(self, image: Image) -> None:
        self.image, self.hardware = image, (hardware := Hardware(**image.hardware))
        self.stream = disassemble(image.code[0], image.details["pages"])
        self.milestones = [Milestone(*each) for each in image.details["milestones"]]
        self.conversions = HostConversions(image)
        self.device = f"{hardware.array}x{hardware.array} systolic core, RTL under Verilator"

    @cached_property
    def prediction(self) -> Prediction:
        return predict(self.stream, self.hardware, self.milestones)

    def estimate(self) -> Report:
        return self._report(*self.prediction)

    def layer_cycles_without(self, bottlenecks: Collection[str]) -> list[int]:
        """Each layer's predicted cycles, if the same instructions ran on a core without `bottlenecks`."""
        stream, hardware = self.stream, self.hardware
        timing = without(bottlenecks, Timing.of(stream, hardware), stream, self._useful_shares)
        return _layer_cycles(*predict(stream, hardware, self.milestones, timing))

    @cached_property
    def _useful_shares(self) -> dict[int, float]:
        """The share of its layer's busy cycles that is not padding, for each matrix instruction by word address."""
        owners, busy = {}, Counter[int]()
        for word, runs in Counter(self.stream.path()).items():
            if isinstance(job := self.stream.instructions[word].instruction, Matrix):
                owners[word] = self._layer_at(word)
                busy[owners[word]] += runs * job.busy_cycles
        layers, peak = self.image.details["layers"], self.hardware.array**2
        return {word: utilisation(busy[layer], layers[layer]["macs"] / peak) for word, layer in owners.items()}

    def listing(self) -> str:
        """The disassembly, with each instruction's word address at the start of its line."""
        stream, starts = self.stream, {word for word, layer in self.image.details["owners"] if layer >= 0}
        lines = [f"; boot: {stream.boot_words} words from word {stream.boot_word}"]
        for word, (instruction, _) in stream.instructions.items():
            if word in starts:
                lines.append(f"; {self._describe_layer(word)}")
            lines.append(f"{word:8}  {instruction.opcode.name.lower():7}{format_value(instruction)[1:-1]}".rstrip())
        return "\n".join(lines) + "\n"

    def memory_image(self, inputs: Mapping[str, Array], background: int | None = None) -> Array:
        code, start = self.image.code[0], self.stream.boot_word * WORD_BYTES
        size = round_up(start + len(code), self.hardware.line_bytes)
        memory = blank_memory(size, background)
        memory[start : start + len(code)] = np.frombuffer(code, np.uint8)
        self.conversions.stored.fill(memory, self.conversions.quantised(inputs))
        return memory

    def run_image(self, memory: Array, host: Host = PLAIN_HOST, *, probes: Probes = NO_PROBES) -> Result:
        stream, hardware, expected = self.stream, self.hardware, self.prediction.cycles
        counters = run_core(memory, stream, hardware, expected, host, probes=probes)
        counters.require_no_host_fault(Fault)
        if counters.fault:
            problem, word = Fault(counters.fault).name.lower().replace("_", " "), counters.fault_address
            raise CheckError(f"the core faulted: {problem} at word {word}, in {self._describe_layer(word)}")
        outputs = self.conversions.dequantised(self.conversions.stored.results(memory))
        report = counters.report(Cause) | self._report(counters.cycles, self._layer_finishes(counters))
        if not probes.timeline:
            return Result(outputs, report, FLOAT_MODE)
        return Result(outputs, counters.with_breakdown(report, Cause), FLOAT_MODE, self._timeline(counters))

    def _timeline(self, counters: Counters) -> Timeline:
        # The core loads its first page by itself.
        layers: dict[Unit, list[int]] = {unit: [0] * (unit is Unit.LOAD) for unit in Unit}
        for word in self.stream.path():
            if isinstance(job := self.stream.instructions[word].instruction, Job):
                layers[job.unit].append(self._layer_at(word))
        tracks = {}
        for unit in Unit:
            starts, finishes = counters.events[len(Unit) + unit] - 1, counters.events[unit]
            # A unit starts an instruction while the last one is still in its pipeline.
            ends = np.minimum(finishes, np.append(starts[1:], counters.cycles))
            tracks[unit.name.lower()] = Spans(starts, ends, np.array(layers[unit], np.int64))
        return Timeline(counters.cause_steps(), [cause.name.lower() for cause in Cause], tracks)

    def _layer_finishes(self, counters: Counters) -> list[int]:
        def finish(unit: Unit, count: int) -> int:
            return int(counters.events[unit][count - 1]) if count else 0

        return [max(finish(Unit.VECTOR, vectors), finish(Unit.STORE, stores)) for vectors, stores in self.milestones]

    def _report(self, cycles: int, finishes: Sequence[int]) -> Report:
        layers = self.image.details["layers"]
        macs, peak = sum(layer["macs"] for layer in layers), self.hardware.array**2
        layer_cycles = list(zip(layers, _layer_cycles(cycles, finishes), strict=False))
        on_lanes = sum(own for layer, own in layer_cycles if layer["float_product"])
        return {
            "host_ops": self.conversions.names,
            "hw": self.hardware.settings,
            "predicted_cycles": [self.prediction.cycles] * 2,
            "macs": macs,
            "utilization": utilisation(cycles, macs / peak),
            "float_product_share": on_lanes / cycles,
            "layers": with_distinct_names(
                [layer | utilisation_fields(own, layer["macs"] / peak) for layer, own in layer_cycles]
            ),
        }

    def _layer_at(self, word: int) -> int:
        owners: list[list[int]] = self.image.details["owners"]
        return owners[bisect_right(owners, word, key=itemgetter(0)) - 1][1]

    def _describe_layer(self, word: int) -> str:
        if word not in self.stream.instructions or (index := self._layer_at(word)) < 0:
            return "no layer"
        layer = self.image.details["layers"][index]
        return f"layer {format_value(layer['name'])}, line {layer['line']}"


def _layer_cycles(cycles: int, finishes: Sequence[int]) -> list[int]:
    """Each layer's cycles, from the previous layer's finish to its own. The last layer also gets the halt cycle."""
    return [end - start for start, end in pairwise([0, *accumulate(finishes[:-1], max), cycles])]
