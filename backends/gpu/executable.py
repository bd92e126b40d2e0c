"""A loaded image: the core's memory, its predicted counts, and a run of it on the RTL."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from accy.backends.base import PLAIN_HOST, Core, Host, Image, Result
from accy.backends.gpu.core import design
from accy.backends.probes import NO_PROBES, Probes, Spans, Timeline
from accy.backends.reports import KernelReport, Report, with_distinct_names
from accy.backends.utilisation import utilisation, utilisation_fields
from accy.backends.verilator.counters import Counters
from accy.backends.verilator.simulator import SimulationTimeout, blank_memory, jobs_for, simulate
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.kernel.work import Work
from accy.dialects.locations import span_of
from accy.dialects.records import format_value
from accy.dialects.simt import ops
from accy.dialects.simt.binary import HEADER_BYTES, Launch, disassemble
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import CHUNK_BYTES, INSTRUCTION_BYTES, Cause, Fault, Instruction
from accy.dialects.simt.syntax import format_instruction
from accy.dialects.simt.timing import START_CYCLES, Outcome, Prediction, predict
from accy.support.diagnostics import CheckError, Error, Span
from accy.support.dtypes import Array

FAULTS = {
    Fault.ILLEGAL_INSTRUCTION: "illegal instruction",
    Fault.BAD_ADDRESS: "address out of bounds or unaligned",
    Fault.WRITE_TO_READ_ONLY_REGISTER: "write to a read-only register",
    Fault.MASK_STACK: "unbalanced branch",
    Fault.BAD_LAUNCH: "bad launch",
}


class GpuExecutable(Core):
    def __init__(self, image: Image) -> None:
        self.image, self.hardware = image, (hardware := Hardware().with_settings(image.hardware))
        self.launches = list(disassemble(image.code[0]))
        self.kernels = [Work(**fields) for fields in image.details["kernels"]]
        self.code_start: int = image.details["code_start"]
        self.device = f"SIMT core of {hardware.warps} warps x {hardware.lanes} lanes, RTL under Verilator"

    @cached_property
    def predictions(self) -> list[Prediction]:
        predictions = []
        for number, launch in enumerate(self.launches):
            try:
                predictions.append(predict(launch, self.hardware))
            except Error as error:
                raise Error(f"this kernel {error.message}", self._span(number)) from None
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

    def memory_image(self, inputs: Mapping[str, Array], background: int | None = None) -> Array:
        code = np.frombuffer(self.image.code[0], np.uint8)
        memory = blank_memory(self.code_start + code.size, background)
        memory[self.code_start :] = code
        self.image.fill(memory, inputs)
        return memory

    def run_image(self, memory: Array, host: Host = PLAIN_HOST, *, probes: Probes = NO_PROBES) -> Result:
        boot, longest = (self.code_start, self.launches[0].chunks), self.bounds[1].cycles
        open_ended = [number for number, each in enumerate(self.predictions) if each.open_ended]
        jobs = jobs_for(host, memory, boot, longest)
        try:
            counters = simulate(
                design(self.hardware), jobs, self.hardware.latency, host, allow_slack=not open_ended, probes=probes
            )
        except SimulationTimeout as overrun:
            if (number := min(overrun.finished, len(self.kernels) - 1)) not in open_ended:
                raise
            problem = f"is still looping at the limit of {longest:,} cycles"
            raise CheckError(
                f"kernel {format_value(self.kernels[number].name)} {problem}", self._span(number)
            ) from None
        counters.require_no_host_fault(Fault)
        if counters.fault:
            raise self._fault(counters)
        outputs = self.image.results(memory)
        instructions, loads, stores = counters.core_counters[:3]
        measured = Report(cycles=counters.cycles, instructions=instructions, global_loads=loads, global_stores=stores)
        report = measured | counters.report(Cause) | self._report(counters.events[0].tolist())
        if not probes.timeline:
            return Result(outputs, report)
        return Result(outputs, counters.with_breakdown(report, Cause), timeline=self._timeline(counters))

    def _timeline(self, counters: Counters) -> Timeline:
        (edges, turns), tracks = counters.activity_steps(), {}
        for warp in range(self.hardware.warps):
            own = np.flatnonzero(turns == warp + 1)
            layers = np.searchsorted(counters.events[0], edges[own], "right")
            tracks[f"warp {warp}"] = Spans(edges[own], edges[own + 1], layers)
        return Timeline(counters.cause_steps(), [cause.name.lower() for cause in Cause], tracks)

    def _report(self, finishes: Sequence[int]) -> Report:
        headers, lanes = self.kernels, self.hardware.lanes
        at_peak = [header.macs * header.mac_bytes / (WORD_BYTES * lanes) for header in headers]
        return {
            "hw": self.hardware.settings,
            "predicted_cycles": [bound.cycles for bound in self.bounds],
            "predicted_instructions": [bound.instructions for bound in self.bounds],
            "predicted_global_loads": [bound.global_loads for bound in self.bounds],
            "predicted_global_stores": [bound.global_stores for bound in self.bounds],
            "macs": sum(header.macs for header in headers),
            "utilization": utilisation(finishes[-1], sum(at_peak)),
            "layers": with_distinct_names(
                [
                    KernelReport(name=each.name, kind=each.kind, line=each.line, macs=each.macs)
                    | utilisation_fields(end - start, peak)
                    for each, (start, end), peak in zip(headers, pairwise([0, *finishes]), at_peak, strict=True)
                ]
            ),
        }

    def _fault(self, counters: Counters) -> CheckError:
        # The core's one event is the end of a kernel.
        fault, number = Fault(counters.fault), min(len(counters.events[0]), len(self.kernels) - 1)
        launch, start = self.launches[number], CHUNK_BYTES * sum(each.chunks for each in self.launches[:number])
        problem = f"the core faulted: {FAULTS[fault]}, in kernel {number} ({format_value(self.kernels[number].name)})"
        index = (counters.fault_address - self.code_start - start - HEADER_BYTES) // INSTRUCTION_BYTES
        if not 0 <= index < len(launch.code):
            where = "" if index < 0 else f" at instruction {index}, past its end"
            return CheckError(problem + where, self._span(number))
        notes = [self._address_note(launch, launch.code[index])] if fault is Fault.BAD_ADDRESS else []
        problem += f" at instruction {index}: {format_instruction(launch.code[index])}"
        return CheckError(problem, self._span(number, index), notes)

    def _address_note(self, launch: Launch, instruction: Instruction) -> str:
        if instruction.uses_shared:
            limit = f"the block has {launch.shared_bytes:,} bytes of shared memory"
        else:
            limit = f"the program has {self.code_start:,} bytes of global memory"
        size = instruction.form.size
        return limit if size == 1 else f"{limit}, and this address must be a multiple of {size}"

    def _span(self, number: int, instruction: int | None = None) -> Span | None:
        if self.image.module is None:
            return None
        # A relaunch's instructions have the locations of another layer.
        op = ops.dispatches(self.image.module)[number]
        return span_of(op if instruction is None or isinstance(op, ops.Relaunch) else list(op.body.ops)[instruction])
