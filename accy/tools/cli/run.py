"""accy-run: compile a program and run it."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, cast

import typer

from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.runtime.checking.verdict import NotPassedError, Verdict
from accy.runtime.driver import CORES, find_backend
from accy.runtime.stages.artifact import Compiled
from accy.support.arrays import write_arrays
from accy.support.diagnostics import UsageError, note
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

        started = time.perf_counter()
        loaded = given.loaded(program, dimension_sizes(dims))
        check_destinations(written | {"--report": page}, [program, *loaded.data_files, *given.paths])
        backend = find_backend(target or loaded.default_target, device, emulate=emulate)
        if (trace or wave) and backend.name not in CORES:
            raise UsageError(f"{'--trace' if trace else '--wave'} is for tpu and gpu, not for {backend.name}")
        compiled = loaded.compile(backend, level, settings, keys)
        # Loading counts as part of the compilation.
        _ = compiled.executable
        seconds = {"compile": time.perf_counter() - started, "run": 0.0}
        verdict = None
        if estimate:
            result = Result({}, compiled.estimate())
        else:
            if check:
                # A program that ref cannot run is refused before it runs anywhere else.
                Reference(loaded.lower("ref"))
            inputs = given.gathered(compiled)
            started = time.perf_counter()
            result = compiled.measure(inputs, timeline=bool(page or trace), wave=wave, layer=wave_layer)
            seconds["run"] = time.perf_counter() - started
            if check:
                try:
                    verdict = loaded.check(inputs, result, compiled=compiled)
                except NotPassedError as error:
                    if as_json:
                        print(json.dumps(_report(compiled, seconds, result, error.verdict)))
                    raise
            if output:
                write_arrays(output, result.outputs)
        if page:
            Exploration(loaded, compiled, result).save(page)
        if trace:
            Exploration(loaded, compiled, result).save_trace(trace)

        report = _report(compiled, seconds, result, verdict)
        shown = {} if output else result.outputs
        print(json.dumps(report) if as_json else summary(report, shown, str(verdict or "")))


def _note_unused(hw: Mapping[str, int], schedule: Mapping[str, int | str]) -> None:
    """Notes the flags that ref ignores. Hardware that no core has is still refused."""
    if schedule:
        note("--schedule has no effect on ref")
    if hw:
        next((core for core in CORES.values() if hw.keys() <= core.legal.keys()), CORES["tpu"]).with_settings(hw)
        note("--hw has no effect on ref")


def _report(compiled: Compiled, seconds: Mapping[str, float], result: Result, verdict: Verdict | None) -> RunReport:
    """The fields of `--json`."""
    report: RunReport = {
        "target": compiled.artifact.target,
        "opt": compiled.artifact.options.opt,
        "device": compiled.device,
        "outputs": {port.name: {"dtype": str(port.spec.dtype), "shape": port.spec.shape} for port in compiled.outputs},
        "seconds": seconds,
        "host_ops": [],
    }
    report |= cast(RunReport, result.report)
    if verdict:
        report["check"] = verdict.fields
    return report


if __name__ == "__main__":
    app()
