"""accy-run: compile a program and run it."""

import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, cast

import typer

from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.backends.reports import Report
from accy.runtime.checking.verdict import NotPassedError, Verdict
from accy.runtime.driver import CORES, find_backend
from accy.runtime.programs import Program
from accy.runtime.stages.artifact import Compiled
from accy.runtime.stages.each import run_each
from accy.support.arrays import write_arrays
from accy.support.diagnostics import UsageError, note
from accy.support.dtypes import Array
from accy.support.jobs import check_workers, cores
from accy.tools.cli.common import (
    TARGET_NAMES,
    ArchivesOption,
    DeviceOption,
    DimensionOption,
    HardwareOption,
    InputOption,
    LevelOption,
    PairsCommand,
    ScheduleOption,
    VersionOption,
    check_target,
    dimension_sizes,
    hardware_settings,
    new_app,
    reporting_errors,
    schedule_settings,
)
from accy.tools.cli.destinations import check_destinations
from accy.tools.cli.inputs import InputFiles
from accy.tools.cli.summary import RunReport, summary
from accy.tools.report.exploration import Exploration

app = new_app()


@app.command(cls=PairsCommand, no_args_is_help=True)
def run(
    program: Annotated[
        Path,
        typer.Argument(
            help="A .tiny, .onnx or .tflite file, the .mlir of any stage, a .simt or an .accy.", readable=False
        ),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            metavar=TARGET_NAMES, help="Where to run: by default tpu, or what the program is already compiled for."
        ),
    ] = None,
    level: LevelOption = None,
    archives: ArchivesOption = None,
    files: InputOption = None,
    dims: DimensionOption = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Draw the inputs that are not given from this seed.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write the outputs here.", readable=False)
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="Run every sample: each input has one more leading axis, as has each output.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", help="With --each: local processes, by default one a core, or one for a GPU."),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="With --each: use a Dask scheduler's workers.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Compare the outputs with ref and onnxruntime or LiteRT, and the cycles with the prediction.",
        ),
    ] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Predict the cycles, and run nothing.")] = False,
    hw: HardwareOption = None,
    schedule: ScheduleOption = None,
    device: DeviceOption = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="For cuda: run the PTX in the emulator.")] = False,
    page: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE.html", help="Write a page of where the cycles go.", readable=False),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write a core's timeline, for Perfetto.", readable=False)
    ] = None,
    wave: Annotated[
        Path | None, typer.Option(metavar="FILE.fst|vcd", help="Write a core's waveforms.", readable=False)
    ] = None,
    wave_layer: Annotated[
        str | None, typer.Option(metavar="NAME|N", help="Only those of this layer. Layers count from 0.")
    ] = None,
    version: VersionOption = False,
) -> None:
    """Compile a program and run it."""
    with reporting_errors():
        settings, given = hardware_settings(hw), InputFiles.of(archives, files, seed)
        keys = schedule_settings(schedule)
        check_target(target, level)
        if target == "ref":
            _note_unused(settings, keys)
        written = {"--output": output, "--trace": trace, "--wave": wave}
        if estimate and (flags := [flag for flag, value in (written | {"--check": check}).items() if value]):
            raise UsageError(f"--estimate runs nothing, so it cannot go with {flags[0]}")
        if output and output.suffix.lower() == ".npy":
            raise UsageError("--output writes an archive of named arrays, so give it the suffix .npz")
        if wave_layer is not None and not wave:
            raise UsageError("--wave-layer goes with --wave")
        if each:
            single = {"--estimate": estimate, "--report": page, "--trace": trace, "--wave": wave}
            _check_each(given, [flag for flag, value in single.items() if value])
            check_workers(jobs, cluster)
        elif jobs is not None or cluster is not None:
            raise UsageError(f"{'--jobs' if cluster is None else '--cluster'} goes with --each")

        started = time.perf_counter()
        loaded = given.loaded(program, dimension_sizes(dims), each=each)
        check_destinations(written | {"--report": page}, [program, *loaded.data_files, *given.paths])
        backend = find_backend(target or loaded.default_target, device, emulate=emulate)
        if (trace or wave) and backend.name not in CORES:
            raise UsageError(f"{'--trace' if trace else '--wave'} is for tpu and gpu, not for {backend.name}")
        compiled = loaded.compile(backend, level, settings, keys)
        # Loading counts as part of the compilation. A cluster's workers may have a device that this machine lacks.
        device = "" if cluster else compiled.device
        seconds = {"compile": time.perf_counter() - started, "run": 0.0}
        if check:
            # A program that ref cannot run is refused before it runs anywhere else.
            Reference(loaded.lower("ref"))
        verdict = None
        if estimate:
            result = Result({}, compiled.estimate())
        elif each:
            if jobs is None and cluster is None:
                jobs = 1 if backend.name in ("vulkan", "cuda") and not emulate else cores()
            data, checks = given.data_set(compiled), _SampleChecks(loaded, compiled)
            started = time.perf_counter()
            try:
                outputs, device, first, cycles = run_each(compiled, data, jobs, cluster, checks if check else None)
            except NotPassedError as error:
                if as_json:
                    print(json.dumps(_report(compiled, device, seconds, checks.last, error.verdict)))
                raise
            seconds["run"] = time.perf_counter() - started
            totals = {"samples": len(data)} | ({"total_cycles": cycles} if "cycles" in first else {})
            result, verdict = Result(outputs, cast(Report, {**first, **totals})), checks.verdict
        else:
            inputs = given.gathered(compiled)
            started = time.perf_counter()
            result = compiled.measure(inputs, timeline=bool(page or trace), wave=wave, layer=wave_layer)
            seconds["run"] = time.perf_counter() - started
            if check:
                try:
                    verdict = loaded.check(inputs, result, compiled=compiled)
                except NotPassedError as error:
                    if as_json:
                        print(json.dumps(_report(compiled, device, seconds, result, error.verdict)))
                    raise
        if output:
            write_arrays(output, result.outputs)
        if page:
            Exploration(loaded, compiled, result).save(page)
        if trace:
            Exploration(loaded, compiled, result).save_trace(trace)

        report = _report(compiled, device, seconds, result, verdict)
        shown = {} if output else result.outputs
        print(json.dumps(report) if as_json else summary(report, shown, str(verdict or "")))


def _check_each(given: InputFiles, single_run_flags: Sequence[str]) -> None:
    if single_run_flags:
        raise UsageError(f"{single_run_flags[0]} is about one run, so it cannot go with --each")
    if given.seed is not None or not given.paths:
        raise UsageError("--each draws no inputs: give every input's samples with --inputs or --input, and no --seed")


class _SampleChecks:
    """Checks each sample of a data set, and keeps the verdict on all so far."""

    def __init__(self, program: Program, compiled: Compiled) -> None:
        self._check = partial(program.check, compiled=compiled)
        self.verdict: Verdict | None = None
        self.last = Result({})

    def __call__(self, inputs: Mapping[str, Array], result: Result) -> None:
        self.last = result
        verdict = self._check(inputs, result)
        self.verdict = self.verdict.merged(verdict) if self.verdict else verdict


def _note_unused(hw: Mapping[str, int], schedule: Mapping[str, int | str]) -> None:
    """Notes the flags that ref ignores. Hardware that no core has is still refused."""
    if schedule:
        note("--schedule has no effect on ref")
    if hw:
        next((core for core in CORES.values() if hw.keys() <= core.legal.keys()), CORES["tpu"]).with_settings(hw)
        note("--hw has no effect on ref")


def _report(
    compiled: Compiled, device: str, seconds: Mapping[str, float], result: Result, verdict: Verdict | None
) -> RunReport:
    """The fields of `--json`."""
    shapes = {name: array.shape for name, array in result.outputs.items()}
    report: RunReport = {
        "target": compiled.artifact.target,
        "opt": compiled.artifact.options.opt,
        "device": device,
        "outputs": {
            port.name: {"dtype": str(port.spec.dtype), "shape": shapes.get(port.name, port.spec.shape)}
            for port in compiled.outputs
        },
        "seconds": seconds,
        "host_ops": [],
    }
    report |= cast(RunReport, result.report)
    if verdict:
        report["check"] = verdict.fields
    return report


if __name__ == "__main__":
    app()
