"""accy-run: compile a program and run it."""

import json
import time
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from typing import Annotated

import typer

from accy.arrays import write_arrays
from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.cli.common import (
    TARGET_NAMES,
    DeviceOption,
    DimensionOption,
    HardwareOption,
    PairsCommand,
    ScheduleOption,
    VersionOption,
    check_target,
    dimension_sizes,
    hardware_settings,
    new_app,
    pairs,
    reporting_errors,
    schedule_settings,
)
from accy.cli.destinations import check_destinations
from accy.cli.inputs import InputFiles
from accy.cli.summary import summary
from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.tpu.hardware import Hardware as Tpu
from accy.driver import find_backend, is_onnx
from accy.programs import Program, load
from accy.report.exploration import Exploration
from accy.stages.artifact import Compiled
from accy.support.comparison import agreement, differences
from accy.support.diagnostics import CheckError, UsageError, note
from accy.support.dtypes import Array

CORES = {"tpu": Tpu(), "gpu": Gpu()}

app = new_app()


@app.command(cls=PairsCommand, no_args_is_help=True)
def run(
    program: Annotated[
        Path,
        typer.Argument(help="A .tiny or .onnx file, the .mlir of any stage, a .simt or an .accy.", readable=False),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            metavar=TARGET_NAMES, help="Where to run: by default tpu, or what the program is already compiled for."
        ),
    ] = None,
    level: Annotated[int | None, typer.Option("-O", metavar="0|1|2", help="Optimisation level, by default 2.")] = None,
    archives: Annotated[
        list[Path] | None,
        typer.Option("--inputs", metavar="FILE.npz", help="Inputs by name.", readable=False),
    ] = None,
    files: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=FILE.npy", help="One input.")] = None,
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
            "--check", help="Compare the outputs with ref and onnxruntime, and the cycles with the prediction."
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
        settings, given = hardware_settings(hw), InputFiles(archives or [], pairs("--input", files or ()))
        keys = schedule_settings(schedule)
        check_target(target, level)
        if target == "ref" and keys:
            note("--schedule has no effect on ref")
        if target == "ref" and settings:
            fitting = (core for core in CORES.values() if settings.keys() <= core.legal.keys())
            next(fitting, Tpu()).with_settings(settings)
            note("--hw has no effect on ref")
        written = {"--output": output, "--trace": trace, "--wave": wave}
        if estimate and (flags := [flag for flag, value in (written | {"--check": check}).items() if value]):
            raise UsageError(f"--estimate runs nothing, so it cannot go with {flags[0]}")
        if output and output.suffix.lower() == ".npy":
            raise UsageError("--output writes an archive of named arrays, so give it the suffix .npz")
        if wave_layer is not None and not wave:
            raise UsageError("--wave-layer goes with --wave")
        if seed is not None and seed < 0:
            raise UsageError("--seed cannot be negative")

        started = time.perf_counter()
        loaded = load(program, dims=dimension_sizes(dims))
        loaded = loaded.specialised(given.as_they_are(loaded.open_inputs))
        check_destinations(written | {"--report": page}, [program, *loaded.data_files, *given.paths])
        handle = find_backend(target or loaded.default_target, device, emulate=emulate)
        if (trace or wave) and handle.name not in CORES:
            raise UsageError(f"{'--trace' if trace else '--wave'} is for tpu and gpu, not for {handle.name}")
        compiled = loaded.compile(handle, level, settings, keys)
        where = compiled.device
        seconds = {"compile": time.perf_counter() - started, "run": 0.0}
        verdict = None
        if estimate:
            result = Result({}, compiled.estimate())
        else:
            reference = loaded.reference if check else None
            inputs = given.gathered(compiled, seed)
            started = time.perf_counter()
            result = compiled.measure(
                inputs, timeline=bool(page or trace), wave=wave, layer=_layer(wave_layer, compiled)
            )
            seconds["run"] = time.perf_counter() - started
            if reference:
                # This comes first, since it can name the layer that is wrong.
                again = methodcaller("run", inputs, handle, level, settings, keys)
                peer = _check_onnx(loaded, inputs, result, again) if is_onnx(program) else None
                verdict = "\n".join(filter(None, (_check(result, reference, inputs), peer)))
            if output:
                write_arrays(output, result.outputs)
        if page:
            Exploration(loaded, compiled, result).save(page)
        if trace:
            Exploration(loaded, compiled, result).save_trace(trace)

        report = {
            "target": compiled.artifact.target,
            "opt": compiled.artifact.options.opt,
            "device": where,
            "outputs": {
                port.name: {"dtype": str(port.spec.dtype), "shape": port.spec.shape} for port in compiled.outputs
            },
            "seconds": seconds,
            "host_ops": [],
        } | result.report
        print(json.dumps(report) if as_json else summary(report, {} if output else result.outputs, verdict))


def _layer(word: str | None, compiled: Compiled) -> int | str | None:
    """An ONNX node's name can be a number too, and then the name wins."""
    if word is None or not word.isdecimal() or any(kernel.work_item == word for kernel in compiled.kernels):
        return word
    return int(word)


def _check_onnx(
    model: Program, inputs: dict[str, Array], result: Result, run: Callable[[Program], dict[str, Array]]
) -> str | None:
    from accy.onnx.comparison import compare
    from accy.onnx.program import Model

    assert isinstance(model, Model)
    return compare(model, inputs, result.outputs, run)


def _check(result: Result, reference: Compiled, inputs: dict[str, Array]) -> str:
    assert isinstance(reference.executable, Reference)
    expected, verdict = reference.run(inputs), "bit-identical to ref"
    if differences(result.outputs, expected):
        allowed = reference.executable.enclosures(inputs, result.leeway)
        if found := differences(result.outputs, expected, allowed):
            raise CheckError(f"check failed: {found[0]}", notes=found[1:])
        verdict = agreement(result.outputs, expected, allowed)
    if "cycles" in result.report:
        cycles, (low, high) = result.report["cycles"], result.report["predicted_cycles"]
        if not low <= cycles <= high:
            raise CheckError(f"check failed: the run took {cycles} cycles, but the prediction was [{low}, {high}]")
    return verdict
